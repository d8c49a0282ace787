"""A command that has no standard output, as a program started from a Windows shortcut."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO

from ..base.files import cache_dir
from ..base.private import make_folder_for

_SHOWN_LETTERS = 3000


def run_without_terminal(command: Callable[[], None]) -> None:
    """Send the command's output to a log. If it fails, or only prints its help, show that."""
    with _log() as log, redirect_stdout(log), redirect_stderr(log):
        try:
            command()
        except SystemExit as stop:
            if stop.code or "--help" in sys.argv:
                log.seek(0)
                _show(log.read()[-_SHOWN_LETTERS:])
            raise
        except Exception as error:
            _show(f"Unexpected {type(error).__name__}: {error}")
            raise


def _log() -> TextIO:
    path = cache_dir() / "viewer.log"
    try:
        make_folder_for(path)
        path.touch(0o600)
        return path.open("w+", 1, "utf-8", "replace")
    except OSError:
        return Path(os.devnull).open("w+", encoding="utf-8", errors="replace")


def _show(text: str) -> None:
    if sys.platform == "win32":  # not through Qt, whose absence may be the very error
        import ctypes

        ctypes.windll.user32.MessageBoxW(None, text, "UFC-MIL", 0)
