"""The decoding process, in which every slide is opened and read."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...base import limits
from ...base.child_process import SendNote, give_back_memory, serve, share_freed_memory
from ...base.errors import DecodeError, SlideError, as_installation_error
from ..decoder import Decoder
from ..formats import DECODERS
from ..unsupported_formats import why_unread

_MOST_THREADS = 64
# By handle. The last is current; after a reopen, threads may still be reading the earlier ones.
_decoders: dict[int, list[Decoder]] = {}


def open_decoder(path: Path) -> Decoder:
    """Open a file with the decoder that claims it.

    Its errors give the cause and the remedy. The caller names the file.
    """
    signature = b""
    if not path.is_dir():
        with path.open("rb") as file:
            signature = file.read(4)
    kind = next((kind for kind in DECODERS if kind.claims(path, signature)), None)
    if kind is None:
        raise SlideError(
            why_unread(path.name)
            or "not in a known slide format, or incomplete. Use a scanner format that OpenSlide "
            "reads (with its data folder, if it has one), DICOM, TIFF, OME-TIFF, OME-Zarr, VSI, "
            "iSyntax, DeepZoom, JPEG or PNG."
        )
    source = kind(path)
    width, height = source.info.level_sizes[0]
    if not 0 < min(width, height) <= max(width, height) <= limits.SLIDE_SIDE_PX:
        source.close()
        raise SlideError(
            f"it claims {width:,} x {height:,} px, and a side may have 1 to "
            f"{limits.SLIDE_SIDE_PX:,}. Copy or export it again."
        )
    return source


def _work(send_note: SendNote, handle: int, task: Path | Callable | None, arguments: Any) -> object:
    """Open a path, call a function on its decoder, or, for None, close it."""
    try:
        if isinstance(task, Path):
            source = open_decoder(task)
            _decoders.setdefault(handle, []).append(source)
            return source.info
        if task:
            return task(_decoders[handle][-1], *arguments)
        _close(handle)
        return None
    except Exception as error:  # each decoder has exceptions of its own
        raise _as_slide_error(error, opening=isinstance(task, Path)) from None


def _close(handle: int) -> None:
    sources = _decoders.pop(handle)
    while sources:
        sources.pop().close()
    gc.collect()  # a decoder's tables of tiles lie in cycles, and little else here starts this
    give_back_memory()


def _as_slide_error(error: Exception, opening: bool) -> SlideError:
    if isinstance(error, SlideError):
        return error
    if failure := as_installation_error(error):  # slides of other formats may not need it
        return SlideError(str(failure))
    if isinstance(error, MemoryError):
        return SlideError("memory ran out while it was decoded. Export it as a tiled TIFF.")
    if isinstance(error, OSError) and error.errno:
        return SlideError(f"cannot be read ({error.strerror}). Check the file and its disk.")
    cause = str(error) or type(error).__name__
    if opening:
        return SlideError(f"cannot be opened as a slide ({cause}). Copy or export it again.")
    return DecodeError(
        f"part of the image cannot be decoded ({cause}). Copy, export or scan the slide again."
    )


if __name__ == "__main__":
    gc.freeze()  # so that collections pass over the libraries
    share_freed_memory()
    serve(_work, _MOST_THREADS)
