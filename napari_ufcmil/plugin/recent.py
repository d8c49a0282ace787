"""What the viewer had open last. Losing it costs two clicks, so no fault here is an error."""

import json
from contextlib import suppress
from pathlib import Path

from ..errors import UfcmilError
from ..files import cache_dir, write_text

_VERSION = 1


def recall(name: str) -> Path | None:
    """The path last remembered under that name, if it is still there."""
    value = _read().get(name)
    with suppress(OSError, ValueError):
        return Path(value) if isinstance(value, str) and Path(value).exists() else None
    return None


def remember(name: str, path: Path) -> None:
    content = _read() | {"version": _VERSION, name: str(path.absolute())}
    with suppress(UfcmilError):
        write_text(cache_dir() / "recent.json", json.dumps(content))


def _read() -> dict[str, object]:
    try:
        content = json.loads((cache_dir() / "recent.json").read_bytes())
        return content if content["version"] == _VERSION else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}
