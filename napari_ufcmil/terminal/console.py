"""Runs a command, and prints its messages, progress and errors to standard error."""

import atexit
import gc
import io
import logging
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from importlib import metadata
from typing import Annotated

import rich.progress
import typer
from rich.console import Console

from ..base.errors import UfcmilError, as_installation_error, from_os_error
from ..base.progress import Progress
from ..base.stalled_reads import cancel_reads
from ..uncertainty.slide_rules import SlideRule
from .options import option

SOME_FAILED, UNUSABLE, INTERRUPTED = 1, 2, 130
_LOG_EVERY_SECONDS = 20
_LEVELS = {logging.WARNING: ("Warning: ", "yellow"), logging.ERROR: ("Error: ", "red")}

_log = logging.getLogger("ufcmil")


RuleOption = Annotated[
    SlideRule | None,
    option(
        "The conformal rule for slide verdicts, which sets the kind of error that --alpha limits. "
        "Default: the model's own rule, or class-conditional."
    ),
]

# Markup stays off: file names and labels are users' text.
_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def new_app(description: str) -> typer.Typer:
    """Create a Typer application with --version and the research-use notice."""
    app = typer.Typer(
        help=f"{description} For research; not a medical device.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_before_any_command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"napari-ufcmil {metadata.version('napari-ufcmil')}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool, option("Show the version and exit.", "--version", callback=_show_version)
    ] = False,
) -> None:
    pass


def printable(text: str) -> str:
    """Replace control characters, so that a user's text cannot send terminal escape codes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def run_app(app: typer.Typer, arguments: list[str] | None = None) -> None:
    """Run a command. This is the one place where its errors are shown."""
    _log.handlers, _log.propagate = [_ConsoleHandler()], False
    _log.setLevel(logging.INFO)
    _skip_last_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has µ and α
    try:
        with _interruptible():
            app(arguments)
    except UfcmilError as error:
        _log.error(error)
        sys.exit(UNUSABLE)
    except OSError as error:
        _log.error(from_os_error(error))
        sys.exit(UNUSABLE)
    except ImportError as error:
        _log.error(as_installation_error(error))
        sys.exit(UNUSABLE)
    except MemoryError:
        _log.error("Memory ran out. Close other programs and run it again: it carries on.")
        sys.exit(UNUSABLE)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            _log.info("Interrupted. What is finished is kept: run the same command to carry on.")
        raise


@cache
def _skip_last_collection() -> None:
    """Collecting all that torch has loaded is slow, and useless at the exit."""
    atexit.register(gc.freeze)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Make Ctrl-C also cancel other threads' reads, which the command would wait for."""

    def interrupt(*_: object) -> None:
        cancel_reads()
        raise KeyboardInterrupt

    has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not has_default_handler or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Show a progress bar for each stage; without a terminal, log a line every 20 seconds."""
    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
        rich.progress.TextColumn("left"),
        console=_console,
        transient=True,
        disable=not _console.is_terminal,
        redirect_stdout=False,
        speed_estimate_period=120,
    )
    task = bars.add_task("", total=None)
    current, logged_at = "", time.monotonic()

    def update(stage: str, done: float, total: float) -> None:
        nonlocal task, current, logged_at
        if stage != current:
            bars.remove_task(task)
            task, current = bars.add_task(stage, total=total or None), stage
        bars.update(task, completed=done)
        if bars.disable and time.monotonic() - logged_at > _LOG_EVERY_SECONDS:
            logged_at = time.monotonic()
            if (left := bars.tasks[0].time_remaining) is not None:
                _log.info(f"{stage}: {done / total:.0%}, {timedelta(seconds=left)} left")

    with bars:
        yield update


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix, style = _LEVELS.get(record.levelno, ("", None))
        _console.print(prefix + printable(record.getMessage()), style=style)
