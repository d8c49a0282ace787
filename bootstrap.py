"""Set up napari-ufcmil in .venv, with nothing but Python, and then run it.

python bootstrap.py demo [OPTIONS]   train on generated slides and open the viewer
python bootstrap.py test [OPTIONS]   lint, types, import rules and tests (options go to pytest)
python bootstrap.py install          only set up
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
SITE_PACKAGES = "[lL]ib/**/site-packages"

QT_LIBRARIES = [
    *("libgl1", "libgl1-mesa-dri", "libglx-mesa0", "libegl1", "libxkbcommon-x11-0"),
    *("libdbus-1-3", "libfontconfig1", "libglib2.0-bin", "libxcb-cursor0", "libxcb-icccm4"),
    *("libxcb-image0", "libxcb-keysyms1", "libxcb-randr0", "libxcb-render-util0"),
    *("libxcb-shape0", "libxcb-xfixes0", "libxcb-xinerama0"),
]
VIRTUAL_SCREEN = ["xvfb", "xauth"]
EMULATOR = ["qemu-user"]  # for the int8 test of an older processor
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
PCI_DEVICES, NVIDIA = Path("/sys/bus/pci/devices"), "0x10de"


def run(*command: object, **environment: str) -> None:
    words = [str(word) for word in command]
    # Nothing is compiled at install, so without a cache each process would compile torch anew.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    if status := subprocess.run(words, env=environment, check=False).returncode:
        print(f"Failed: {' '.join(words)}", file=sys.stderr)
        sys.exit(status)


def install_debian_packages(packages: list[str]) -> None:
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


def make_venv() -> None:
    if not shutil.which("pip", path=BIN):
        if not find_spec("ensurepip"):
            install_debian_packages(["python3-venv"])
        run(sys.executable, "-m", "venv", VENV)
        # The pip that comes with Python 3.11 takes twice as long over these packages.
        run(BIN / "python", "-m", "pip", "install", "--quiet", "--upgrade", "pip")


def has_nvidia_gpu() -> bool:
    vendors = (each.read_text().strip() for each in PCI_DEVICES.glob("*/vendor"))
    return bool(shutil.which("nvidia-smi")) or NVIDIA in vendors


def install_torch_for_the_cpu(pip: list[object]) -> None:
    """Spare a computer without a GPU the CUDA libraries that PyPI's torch brings on Linux."""
    wanted = sys.platform == "linux" and not has_nvidia_gpu()
    index = os.environ.get("UFCMIL_TORCH_INDEX") or (CPU_TORCH_INDEX if wanted else "pypi")
    if index == "pypi" or any(VENV.glob(f"{SITE_PACKAGES}/torch")):
        return
    print(f"Taking PyTorch from {index}.", flush=True)
    # What torch needs comes from the usual index, with all the rest.
    options = ["--no-deps", "--retries", "1", "--index-url", index, "torch", "torchvision"]
    if subprocess.run([*map(str, pip), *options], check=False).returncode:
        print("That failed, so it comes from the usual index, and may be 4 GB larger.", flush=True)


def install(extras: str) -> None:
    """Install once for each state of pyproject.toml."""
    stamp = VENV / f"installed-{extras}"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    make_venv()
    print(f"Installing into {VENV}. PyTorch is large: this takes some minutes, once.", flush=True)
    # Most installed modules are never imported; the others are compiled when they first are.
    pip: list[object] = [BIN / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    install_torch_for_the_cpu(pip)
    # setuptools' boxed note on editable installs reads like a failure.
    run(*pip, "--editable", f"{ROOT}[{extras}]", PYTHONWARNINGS="ignore:Editable installation")
    stamp.write_text(wanted)


def install_newer_napari() -> Path:
    """The Python of a second environment: the first one's packages, with napari 0.10 on top."""
    folder = VENV / "newer-napari"
    python, stamp = folder / BIN.name / "python", folder / "installed"
    if not stamp.exists():
        run(BIN / "python", "-m", "venv", "--without-pip", folder)
        first, second = (next(each.glob(SITE_PACKAGES)) for each in (VENV, folder))
        (second / "first.pth").write_text(f"import site; site.addsitedir({str(first)!r})")
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", "napari==0.10.*")
        stamp.touch()
    return python


def set_up_viewer() -> None:
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        install_debian_packages(QT_LIBRARIES)
    install("pyqt5")


def test(options: list[str]) -> None:
    make_venv()  # first, since it may need apt too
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
    first = ("tests/viewer", "tests/training", "tests/uncertainty")  # about half of the work
    parts = [
        ("pyqt5", *first),
        ("pyqt5", *(f"--ignore={folder}" for folder in first)),
        ("pyqt6", "tests/viewer", "-m", "not one_binding"),
    ]
    # On one core each: processes whose threads share cores crawl. While mypy runs, the first part
    # compiles the libraries for the others.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = [pool.submit(run, BIN / "mypy")] + [
            pool.submit(run_pytest, binding, 100 * n, "-q", *tests, OMP_NUM_THREADS="1")
            for n, (binding, *tests) in enumerate(parts, 1)
        ]
    for each in runs:
        each.result()


def run_pytest(binding: str, display: int, *options: str, **environment: str) -> None:
    """It looks for a free display from `display` on, so that two never take the same."""
    xvfb = ["xvfb-run", "-n", display, "-a", "-s", "-screen 0 1600x1000x24"]
    screen = xvfb if shutil.which("xvfb-run") else []
    pytest = (
        [BIN / "pytest"] if binding == "pyqt5" else [install_newer_napari(), "-P", "-m", "pytest"]
    )
    run(*screen, *pytest, *options, QT_API=binding, PYTEST_QT_API=binding, **environment)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this script is what an older Python meets first)
        sys.exit("napari-ufcmil needs Python 3.11 or newer.")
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
    main(sys.argv[1:])
