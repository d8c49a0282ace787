"""Set up napari-ufcmil in .venv, with nothing but Python, and then run it.

python bootstrap.py demo [OPTIONS]   train on generated slides and open the viewer
python bootstrap.py test [OPTIONS]   lint, types, import rules and tests (options go to pytest)
python bootstrap.py install          only set up
"""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from installer import environment, torch_build
from installer.environment import QT_LIBRARIES, ROOT, SITE_PACKAGES, VERSIONS, run

VENV = ROOT / ".venv"
BIN = VENV / environment.BIN

VIRTUAL_SCREEN = ["xvfb", "xauth"]
EMULATOR = ["qemu-user"]  # for the int8 test of an older processor


def install_debian_packages(packages: list[str]) -> None:
    if sys.platform != "linux":
        return
    if not (shutil.which("apt-get") and shutil.which("dpkg-query")):
        return
    query = ["dpkg-query", "--show", "--showformat=${Package}:${db:Status-Status} ", *packages]
    states = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    missing = [package for package in packages if f"{package}:installed" not in states]
    if not missing:
        return
    if os.geteuid() != 0 and not shutil.which("sudo"):
        sys.exit(f"As root, run: apt-get install {' '.join(missing)}")
    print(f"Installing system packages: {' '.join(missing)}", flush=True)
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    run(*sudo, *apt, "update")
    run(*sudo, *apt, "install", "--yes", "--no-install-recommends", *missing)


def install_ensurepip() -> None:
    if not find_spec("ensurepip"):
        install_debian_packages(["python3-venv"])


def install(extras: str) -> None:
    """Install once for each state of the requirements, and for each choice of torch."""
    stamp = VENV / f"installed-{extras}"
    state = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", VERSIONS))
    wanted = hashlib.sha256(state).hexdigest() + os.environ.get(torch_build.VARIABLE, "")
    if stamp.exists() and stamp.read_text("utf-8").startswith(wanted):
        return
    install_ensurepip()
    print(f"Installing into {VENV}. PyTorch is large: this takes some minutes, once.", flush=True)
    # Most installed modules are never imported; the others are compiled when they first are.
    environment.install(environment.get_uv(VENV / "uv"), VENV, ROOT, extras, "--editable")
    stamp.write_text(wanted, "utf-8")


def install_newer_napari() -> Path:
    """The Python of a second environment: the first one's packages, with napari 0.10 on top."""
    folder = VENV / "newer-napari"
    python, stamp = folder / BIN.name / "python", folder / "installed"
    if not stamp.exists():
        run(BIN / "python", "-m", "venv", "--without-pip", folder)
        first, second = (next(each.glob(SITE_PACKAGES)) for each in (VENV, folder))
        (second / "first.pth").write_text(f"import site; site.addsitedir({str(first)!a})")
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", "napari==0.10.*")
        stamp.touch()
    return python


def set_up_viewer() -> None:
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        install_debian_packages(QT_LIBRARIES)
    install("pyqt5")


def test(options: list[str]) -> None:
    install_ensurepip()  # first, since it may need apt too
    with ThreadPoolExecutor() as pool:
        system = pool.submit(install_debian_packages, QT_LIBRARIES + VIRTUAL_SCREEN + EMULATOR)
        install("pyqt5,pyqt6,dev")
    system.result()
    os.chdir(ROOT)
    run(BIN / "ruff", "check")
    run(BIN / "ruff", "format", "--check")
    run(BIN / "lint-imports", "--no-cache")
    if options:
        run(BIN / "mypy")
        run_pytest("pyqt5", 100, *options)
        return
    first = ("tests/viewer", "tests/training")  # about half of the work
    parts = [
        ("pyqt5", *first),
        ("pyqt5", *(f"--ignore={folder}" for folder in first)),
        ("pyqt6", "tests/viewer", "-m", "not one_binding"),
    ]
    # On one core each: processes whose threads share cores crawl. While mypy runs, the first part
    # compiles the libraries for the others.
    # Without virtual screens, their windows would take the focus from each other.
    with ThreadPoolExecutor(os.cpu_count() if shutil.which("xvfb-run") else 1) as pool:
        runs = [pool.submit(run, BIN / "mypy")] + [
            pool.submit(run_pytest, binding, 100 * n, "-q", *tests, OMP_NUM_THREADS="1")
            for n, (binding, *tests) in enumerate(parts, 1)
        ]
    for each in runs:
        each.result()


def run_pytest(binding: str, display: int, *options: str, **variables: str) -> None:
    """It looks for a free display from `display` on, so that two never take the same."""
    xvfb = ["xvfb-run", "-n", display, "-a", "-s", "-screen 0 1600x1000x24"]
    screen = xvfb if shutil.which("xvfb-run") else []
    pytest = (
        [BIN / "pytest"] if binding == "pyqt5" else [install_newer_napari(), "-P", "-m", "pytest"]
    )
    run(*screen, *pytest, *options, folder=ROOT, QT_API=binding, PYTEST_QT_API=binding, **variables)


def main(arguments: list[str]) -> None:
    # Nothing is compiled at install, so without a cache each process would compile torch anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    command, *options = arguments or [""]
    if command == "test":
        test(options)
    elif command == "demo":
        set_up_viewer()
        run(BIN / "ufcmil", "demo", *options)
    elif command == "install":
        set_up_viewer()
        script = str(BIN / "activate")
        activate = script if os.name == "nt" else f"source {shlex.quote(script)}"
        print(f"Installed. To use ufcmil, ufcmil-viewer and ufcmil-train, first run: {activate}")
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        print(f"Failed: {' '.join(error.cmd)}", file=sys.stderr)
        sys.exit(error.returncode)
