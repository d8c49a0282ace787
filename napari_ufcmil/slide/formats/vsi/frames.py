"""The name, size and scale that a .vsi file states for each of its stacks.

After its TIFF header the file is a tree of volumes. Each is a chain of tagged fields.
"""

import struct
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from ..common.scenes import ImageMetadata

_VOLUME, _FIELD = struct.Struct("<8xqI4x"), struct.Struct("<Ii2I")
_FIRST_VOLUME, _MOST_BYTES, _MOST_DEPTH, _MOST_FIELDS = 8, 2**28, 32, 10**6
_HAS_SECOND_TAG, _IS_NESTED, _IS_INLINE, _KIND = 1 << 27, 1 << 28, 1 << 30, 2**24 - 1
_VOLUMES, _ONE_VOLUME, _UTF_16 = 0, (1, 2), 8192
_FRAME, _EXTERNAL_PIXELS, _NAME, _BOUNDARY, _SCALE = 2002, 2018, 2030, 2053, 2019
_AFTER_THE_FRAMES = (2062, 2109)

# tag, kind, content
Field = tuple[int, int, bytes]


def read_frames(path: Path) -> list[ImageMetadata]:
    """The frames whose pixels lie in stacks, in order, as far as the file can be read."""
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES)
    frames: list[dict[int, Field]] = []
    own: dict[int, Field] = {}
    before = 0
    with suppress(struct.error):
        for field, _ in zip(_fields(data, _FIRST_VOLUME, 0), range(_MOST_FIELDS), strict=False):
            tag, _, content = field
            if (before, tag) == (_FRAME, _EXTERNAL_PIXELS):
                frames.append(own := {})
            elif tag in _AFTER_THE_FRAMES:
                own = {}
            elif content:
                own.setdefault(tag, field)
            before = tag
    return [_metadata_of(frame) for frame in frames if len(_content(frame, _BOUNDARY)) >= 16]


def _fields(data: bytes, start: int, depth: int) -> Generator[Field, None, int]:
    """Yield a volume's fields and all below them, and return where it ends."""
    first, count = _VOLUME.unpack_from(data, start)
    at = start + first
    for _ in range(count % 2**28 if depth < _MOST_DEPTH and first > 0 else 0):
        flags, tag, following, length = _FIELD.unpack_from(data, at)
        at, kind = at + _FIELD.size + 4 * bool(flags & _HAS_SECOND_TAG), flags & _KIND
        if tag < 0:
            break
        if flags & _IS_NESTED and kind in (_VOLUMES, *_ONE_VOLUME):
            yield tag, kind, b""
            end = at + (length if kind == _VOLUMES else 1)
            while at < end:
                at = max((yield from _fields(data, at, depth + 1)), at + _VOLUME.size)
        else:
            length *= not flags & _IS_INLINE
            yield tag, kind, data[at : at + min(length, 1024)]
            at += length
        if not following:
            break
        at = start + following
    return at


def _content(frame: dict[int, Field], tag: int) -> bytes:
    return frame[tag][2] if tag in frame else b""


def _metadata_of(frame: dict[int, Field]) -> ImageMetadata:
    is_wide = _NAME in frame and frame[_NAME][1] == _UTF_16
    name = _content(frame, _NAME).decode("utf-16-le" if is_wide else "latin-1", "replace")
    (mpp,) = struct.unpack_from("<d", _content(frame, _SCALE).ljust(8, b"\0"))
    size = struct.unpack_from("<8x2i", _content(frame, _BOUNDARY))
    return ImageMetadata(name.strip("\0 "), size, mpp if mpp > 0 else None)
