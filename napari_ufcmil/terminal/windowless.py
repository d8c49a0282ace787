"""Runs a command that has no terminal, such as one started from a Windows shortcut."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO

from ..base.files import cache_dir
from ..base.user_folders import make_folder_for

_SHOWN_CHARACTERS = 3000


def run_without_terminal(command: Callable[[], None]) -> None:
    """Send the output to a log file, and show it in a message box on an error or for --help."""
    with _open_log() as log, redirect_stdout(log), redirect_stderr(log):
        try:
            command()
        except SystemExit as stop:
            if stop.code or "--help" in sys.argv:
                log.seek(0)
                _show(log.read()[-_SHOWN_CHARACTERS:])
            raise
        except Exception as error:
            _show(f"Unexpected {type(error).__name__}: {error}")
            raise


def _open_log() -> TextIO:
    path = cache_dir() / "viewer.log"
    try:
        make_folder_for(path)
        path.touch(0o600)
        return path.open("w+", 1, "utf-8", "replace")
    except OSError:
        return Path(os.devnull).open("w+", encoding="utf-8", errors="replace")


def _show(text: str) -> None:
    if sys.platform == "win32":  # not through Qt, since the error may be that Qt is missing
        import ctypes

        ctypes.windll.user32.MessageBoxW(None, text, "UFC-MIL", 0)
