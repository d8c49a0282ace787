"""What the viewer had open last. Losing it costs two clicks, so no fault here is an error."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..base.errors import UfcmilError
from ..base.files import cache_dir, write_text

_VERSION = 1

Choice = TypeVar("Choice", bound=str)


def recall(name: str) -> Path | None:
    """The path last remembered under that name, if it is still there."""
    with suppress(OSError, ValueError):
        return Path(text) if (text := recall_text(name)) and Path(text).exists() else None
    return None


def recall_text(name: str) -> str | None:
    value = _read().get(name)
    return value if isinstance(value, str) else None


def start_of_dialogs() -> str:
    return str(recall("folder") or Path.home())


def folder_for_exports() -> Path:
    return recall("exports") or Path(start_of_dialogs())


def remember(name: str, path: Path) -> None:
    remember_choice(name, str(path.absolute()))


def recall_choice(name: str, choices: Sequence[Choice]) -> Choice:
    """The remembered choice, or else the first."""
    value = _read().get(name)
    return next((choice for choice in choices if choice == value), choices[0])


def remember_choice(name: str, value: str) -> None:
    content = _read() | {"version": _VERSION, name: value}
    with suppress(UfcmilError):
        write_text(cache_dir() / "recent.json", json.dumps(content))


def _read() -> dict[str, object]:
    try:
        content = json.loads((cache_dir() / "recent.json").read_bytes())
        return content if content["version"] == _VERSION else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}
