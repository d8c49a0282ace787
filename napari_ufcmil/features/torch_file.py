"""Reads what `torch.save` wrote, in either of its layouts, without running any code in it."""

import io
import pickletools
from collections import deque
from pathlib import Path
from typing import Any
from zipfile import ZipFile

_BYTES_PER_VALUE = {
    f"torch {kind}Storage": size
    for size, kinds in {
        1: ("Bool", "Byte", "Char"),
        2: ("BFloat16", "Half", "Short"),
        4: ("Float", "Int"),
        8: ("Double", "Long"),
    }.items()
    for kind in kinds
}


def load_torch_file(path: Path) -> Any:
    import torch

    with path.open("rb") as file:
        is_archive = file.read(4) == b"PK\x03\x04"
    source = path if is_archive else _as_archive(path.read_bytes())
    return torch.load(source, map_location="cpu", weights_only=True)


def _as_archive(data: bytes) -> io.BytesIO:
    """Repack the layout of before torch 1.6, which torch 2.16 reads only by running its code.

    That is three pickles of headers, the content, a list of the storages' keys, and the storages.
    The pickles are only scanned here, so the archive gets all of torch's checks.
    """
    old, packed = io.BytesIO(data), io.BytesIO()
    for _ in range(3):
        deque(pickletools.genops(old), maxlen=0)
    content, sizes = _content(data, old)
    keys = [value for _, value, _ in pickletools.genops(old) if isinstance(value, str)]
    with ZipFile(packed, "w") as archive:
        archive.writestr("old/version", "3")
        archive.writestr("old/data.pkl", content)
        for key in keys:
            old.read(8)  # its length, again
            if len(storage := old.read(sizes[key])) != sizes.pop(key):
                raise EOFError("the file is cut short")
            archive.writestr(f"old/data/{key}", storage)
    packed.seek(0)
    return packed


def _content(data: bytes, old: io.BytesIO) -> tuple[bytes, dict[str, int]]:
    """The next pickle as an archive would hold it, and the size in bytes of each storage."""
    start, parts, sizes, memo = old.tell(), [], {}, {}
    recent: deque[tuple[Any, Any]] = deque(maxlen=6)
    for code, value, position in pickletools.genops(old):
        if code.name.endswith("PUT"):
            memo[value] = recent[-1][0]
        elif code.name == "BINPERSID":
            # A storage is named by a tuple, which no longer ends with None.
            (kind, _), (key, _), _, (count, _), (_, none_at), _ = recent
            if data[none_at : none_at + 1] != b"N":
                raise ValueError("a view of a storage, from before torch 0.4")
            sizes[key] = count * _BYTES_PER_VALUE[kind]
            parts.append(data[start:none_at])
            start = none_at + 1
        else:
            recent.append((memo[value] if code.name.endswith("GET") else value, position))
    return b"".join([*parts, data[start : old.tell()]]), sizes
