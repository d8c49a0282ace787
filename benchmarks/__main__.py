"""Run one benchmark by its name: `python -m benchmarks NAME [ARGUMENTS]`."""

import argparse
import ast
import sys
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent
# Each module of these folders is a benchmark, and has a `main`.
BENCHMARKS = {
    path.stem.replace("_", "-"): path
    for pattern in ("accuracy/[a-z]*.py", "speed/[a-z]*.py", "sections/alignment.py", "gpu.py")
    for path in sorted(HERE.glob(pattern))
}


def summary(path: Path) -> str:
    """The first line of a module's docstring, read without importing torch or Qt."""
    return ast.get_docstring(ast.parse(path.read_bytes())).splitlines()[0]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = parser.add_subparsers(dest="name", metavar="NAME")
    for name, path in BENCHMARKS.items():
        names.add_parser(name, help=summary(path).replace("%", "%%"), add_help=False)
    chosen, arguments = parser.parse_known_args()
    if chosen.name is None:
        parser.print_help()
        return
    sys.argv = [chosen.name, *arguments]
    module = BENCHMARKS[chosen.name].relative_to(HERE.parent).with_suffix("")
    import_module(".".join(module.parts)).main()


if __name__ == "__main__":
    main()
