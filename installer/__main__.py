"""Installs or updates the viewer for this user.

Each run makes a new environment beside the last, and the icons lead to it only once it works.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory

from . import environment
from .environment import BIN, QT_LIBRARIES, ROOT, run

PROJECT_FOLDERS = ("installer", "napari_ufcmil", "train")
PROJECT_FILES = ("LICENSE", "README.md", "napari.yaml", "pyproject.toml")
# Apart, as in the product: torch does not load after Qt.
_ANALYSIS = """import napari_ufcmil.features  # first, since it turns onnxruntime's telemetry off
import torch, timm, onnxruntime, openslide, imagecodecs, ufcmil_train.cli
gpu = torch.cuda.is_available() or torch.backends.mps.is_available()
print("PyTorch", torch.__version__, "finds a GPU." if gpu else "will work without a GPU.")"""
_WINDOW = """from napari_ufcmil.plugin import launch
from qtpy.QtWidgets import QApplication
launch.show_qt5_its_plugins()
application = QApplication([])
import napari_ufcmil.plugin.panel"""


def home_folder() -> Path:
    """The program's folder, which holds none of the user's work. The start scripts name it too."""
    if sys.platform == "win32":
        return Path(os.environ["LOCALAPPDATA"], "Programs", "UFC-MIL")
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/UFC-MIL"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "UFC-MIL")


def install(home: Path) -> None:
    venv = home / f"v-{token_hex(4)}"  # short, for Windows' limit on a path
    try:
        with _step("1 of 3: Downloading", "Check the network, and that the disk has 7 GB free."):
            _fill(venv)
        with _step("2 of 3: Checking that it runs", _remedy_for_a_failed_start()):
            _check(venv)
    except BaseException:
        shutil.rmtree(venv, ignore_errors=True)
        raise
    with _step("3 of 3: Making the icons", "Restart the computer."):
        run(venv / BIN / "python", "-I", shutil.copy(ROOT / "installer/desktop.py", venv), "add")


def _fill(venv: Path) -> None:
    with TemporaryDirectory() as scratch:
        # Building writes beside the source, and the download may be read-only.
        project = Path(scratch, "project")
        for name in PROJECT_FOLDERS:
            shutil.copytree(ROOT / name, project / name, copy_function=shutil.copyfile)
        for name in PROJECT_FILES:
            shutil.copyfile(ROOT / name, project / name)
        uv = Path(os.environ.get("UV") or environment.get_uv(Path(scratch, "uv")))
        print("It is quiet for a minute or two at the end, to speed the first start.", flush=True)
        environment.install(uv, venv, project, "pyqt5", "--compile-bytecode")
    shutil.copyfile(ROOT / "installer/icon.png", venv / "icon.png")


def _check(venv: Path) -> None:
    python = [venv / BIN / "python", "-I", "-W", "ignore", "-c"]
    run(*python, _ANALYSIS)
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    run(*python, _WINDOW)


def _remedy_for_a_failed_start() -> str:
    if sys.platform == "linux":
        return f"If Qt lacks libraries, ask for these packages: {' '.join(QT_LIBRARIES)}."
    return "Ask whether a virus scanner or a policy blocks programs in your own folders."


@contextmanager
def _step(title: str, remedy: str) -> Iterator[None]:
    print(f"\nStep {title}", flush=True)
    try:
        yield
    except (CalledProcessError, OSError) as error:
        cause = error if isinstance(error, OSError) else "The lines above say why."
        sys.exit(
            f"\nThe installation failed. {cause}\n{remedy} Then run the installer again.\n"
            "If UFC-MIL was already installed, it still works."
        )


@contextmanager
def _alone(home: Path) -> Iterator[None]:
    """Keep a second installer out, since each deletes the environments that it did not make."""
    with (home / "lock").open("a") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            sys.exit("The installer is already running in another window.")
        yield


def main() -> None:
    home = home_folder()
    home.mkdir(parents=True, exist_ok=True)
    # The cache stays until a run succeeds, so that the next one goes on where this one stopped.
    os.environ.setdefault("UV_CACHE_DIR", str(home / "cache"))
    with _alone(home):
        print(f"Installing UFC-MIL into {home}\nThis takes some minutes. Leave this window open.")
        install(home)
    print("\nUFC-MIL is installed. Open it with its icon. You can delete the download.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("\nStopped. Run the installer again to finish.")
