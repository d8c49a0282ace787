"""The paths and choices that the viewer used last, kept in `recent.json` in the cache.

The file names slides and readers, so it belongs in that private folder rather than in QSettings.
Little is lost with it, so a file that cannot be read or written is ignored.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread

from ...base.errors import UfcmilError
from ...base.files import cache_dir, write_text
from ...model.included import LYMPH_NODE, model_path

_VERSION = 1
_PATIENCE_SECONDS = 3


def remember(name: str, value: str | Path) -> None:
    text = str(value.absolute() if isinstance(value, Path) else value)
    with suppress(UfcmilError):
        write_text(_file(), json.dumps(_read() | {"version": _VERSION, name: text}))


def recall(name: str) -> str | None:
    value = _read().get(name)
    return value if isinstance(value, str) else None


def recall_path(name: str) -> Path | None:
    """The path remembered under that name, if it still exists and its drive answers."""
    if not (text := recall(name)):
        return None
    answers: SimpleQueue[bool] = SimpleQueue()
    # Unlike Path's, this `exists` never raises.
    Thread(target=lambda: answers.put(os.path.exists(text)), daemon=True).start()  # noqa: PTH110
    with suppress(Empty):
        return Path(text) if answers.get(timeout=_PATIENCE_SECONDS) else None
    return None


def remember_model(path: Path | None) -> None:
    """The included model goes by its name, since an update moves its file."""
    remember("model", LYMPH_NODE if path == model_path(Path(LYMPH_NODE)) else path or "")


def recall_model() -> Path | None:
    return Path(LYMPH_NODE) if recall("model") == LYMPH_NODE else recall_path("model")


def slides_folder() -> Path:
    """The folder in which a dialog for opening starts."""
    return recall_path("folder") or Path.home()


def exports_folder() -> Path:
    """The folder in which a dialog for saving starts."""
    return recall_path("exports") or slides_folder()


def _file() -> Path:
    return cache_dir() / "recent.json"


def _read() -> dict[str, object]:
    try:
        content = json.loads(_file().read_bytes())
        return content if content["version"] == _VERSION else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}
