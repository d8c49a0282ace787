"""Atomic writes, locks, file digests, and the cache and data folders."""

import ctypes
import errno
import hashlib
import json
import locale
import os
import re
import shutil
import socket
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import count
from pathlib import Path

import psutil
from filelock import SoftFileLease, Timeout

from .errors import MissingSlideError, SlideError, UfcmilError
from .user_folders import CACHE, DATA, make_folder_for, make_private

_SAMPLES, _SAMPLE_BYTES = 16, 2**16
_ABANDONED_SECONDS = 24 * 3600
_LEASE_SECONDS, _WAIT_SECONDS = 20, 30
_ONE_LOCALE_FOR_ALL_THREADS = 2
_WINDOWS_TICKS_IN_1970 = 116_444_736 * 10**9  # of 100 ns, since 1601
_LONGEST_WINDOWS_PATH = 247  # of a folder, unless an administrator has allowed longer ones

_lease: ContextVar[SoftFileLease | None] = ContextVar("lease", default=None)
if sys.platform == "win32":
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateFileW.restype = ctypes.c_void_p


def cache_dir() -> Path:
    """The folder for everything that can be computed again."""
    return CACHE.secured_path()


def data_dir() -> Path:
    """The folder for the user's own work, when that cannot be saved beside the slides."""
    return DATA.secured_path()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block completes."""
    try:
        private = make_folder_for(path)
        with _scratch_in(path.parent) as scratch:
            if private:
                make_private(scratch)
            yield (draft := scratch / "partial")
            if private:
                make_private(draft)
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if (lease := _lease.get()) and not lease.is_lock_held_by_us:
                raise UfcmilError(
                    f"{path}: another process took it over while this one was suspended, and "
                    "what that wrote is kept. Run the command again."
                )
            _retry_on_windows(partial(draft.replace, path))
    except OSError as error:
        raise _cannot_write(path, error) from error


@contextmanager
def replaced_together(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a temporary folder, whose files replace `names` in `folder` if the block completes.

    Old and new files are never mixed, and the last name exists only while the set is complete.
    """
    try:
        with _scratch_in(folder) as scratch:
            try:
                yield scratch
            except UfcmilError as error:
                raise type(error)(str(error).replace(str(scratch), str(folder))) from error
            with locked(folder / names[-1]):
                _swap(folder, scratch, names)
    except OSError as error:
        raise _cannot_write(Path(error.filename or folder), error) from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on a file against other processes, on any machine.

    The lock of a killed or suspended process expires, and its `atomic_path` then refuses to write.
    """
    require_writable(path.parent)  # on Windows, filelock mistakes a refusal for a held lock
    lock_file = path.with_name(f".{path.name}.lock")
    lease = SoftFileLease(
        lock_file, lease_duration=_LEASE_SECONDS, timeout=_WAIT_SECONDS, mode=0o644
    )
    try:
        with lease:
            token = _lease.set(lease)
            try:
                yield
            finally:
                _lease.reset(token)
    except Timeout as error:
        raise UfcmilError(
            f"{path}: another process is writing it. Try again later. If none is running, delete "
            f"{lock_file}."
        ) from error
    except OSError as error:
        raise _cannot_write(path, error) from error


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_path(path) as draft:
        draft.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "replace"))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def unused_path(folder: Path, name: str, suffix: str = "") -> Path:
    """The first of name, name-2, name-3 and so on that is not there yet."""
    paths = (folder / (f"{name}-{n}{suffix}" if n > 1 else name + suffix) for n in count(1))
    return next(path for path in paths if not path.exists())


def require_writable(folder: Path) -> None:
    """Fail now if a folder cannot be written, rather than after hours of work."""
    try:
        with _scratch_in(folder) as scratch:
            (scratch / "probe").write_bytes(b"?")
    except OSError as error:
        raise _cannot_write(folder, error) from error


def require_size(path: Path, most_bytes: int, way_out: str) -> None:
    """Refuse a file that is too large to read whole, and a pipe or a device, which never ends."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise UfcmilError(f"{path}: not a plain file. Save it as one.")
    if (size := size_if_present(path)) > most_bytes:
        raise UfcmilError(
            f"{path}: at {size / 1e6:,.0f} MB it is over the limit of {most_bytes / 1e6:,.0f} MB. "
            f"{way_out}"
        )


def use_utf8_paths() -> None:
    """Let a C++ library open a path such as Müller.

    Some hand their paths to Windows' C runtime as UTF-8, which takes them for the ANSI code page.
    """
    if sys.platform == "win32":
        # For their own threads too: shapely's GEOS may have given this one a locale of its own.
        ctypes.CDLL("ucrtbase")._configthreadlocale(_ONE_LOCALE_FOR_ALL_THREADS)
        if not locale.setlocale(locale.LC_CTYPE).endswith(".utf8"):  # other threads may be reading
            locale.setlocale(locale.LC_CTYPE, ".UTF8")


def size_if_present(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sample_digest(path: Path) -> str:
    """A digest of a file's size and 1 MB of it, which tells scans apart at once."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for sample in range(_SAMPLES):
            file.seek(size * sample // _SAMPLES)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def text_digest(*parts: object) -> str:
    """A 32-character digest of the parts' `repr`, for use as a cache key or file name."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def change_stamp(path: Path) -> str:
    """A digest that changes when the file is rewritten or replaced, and costs no read."""
    stat = path.stat()
    return text_digest(
        str(path.resolve()), stat.st_size, stat.st_ino, stat.st_mtime_ns, change_time(path, stat)
    )


def change_time(path: Path | str, stat: os.stat_result) -> int:
    """When a file or its status last changed, in nanoseconds since 1970.

    This shows a file that was copied again, which keeps its size and its modification time.
    """
    if sys.platform == "win32":  # where st_ctime is the time of creation
        read_attributes, share_all, existing, folders_too = 0x80, 7, 3, 0x02000000
        how = (read_attributes, share_all, None, existing, folders_too, None)
        handle = ctypes.c_void_p(_kernel.CreateFileW(str(path), *how))
        basic_info = (ctypes.c_int64 * 5)()
        _kernel.GetFileInformationByHandleEx(handle, 0, basic_info, ctypes.sizeof(basic_info))
        _kernel.CloseHandle(handle)
        if ticks := basic_info[3]:  # ChangeTime, or 0 on a disk that keeps none
            return (ticks - _WINDOWS_TICKS_IN_1970) * 100
    return stat.st_ctime_ns


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """A temporary folder, since some libraries put files of their own beside what they write."""
    folder.mkdir(parents=True, exist_ok=True)
    _clear_leftovers(folder)
    scratch = folder / f".{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}.part"
    try:
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@lru_cache(maxsize=256)
def _clear_leftovers(folder: Path) -> None:
    """Remove the scratch folders of killed processes; another machine's only if they are old."""
    for scratch in folder.glob(".*.part"):
        if named := re.fullmatch(r"\.([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]{8}\.part", scratch.name):
            with suppress(OSError):
                dead = named[1] == _machine() and not psutil.pid_exists(int(named[2]))
                if dead or time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(scratch)


@lru_cache(maxsize=1)
def _machine() -> str:
    """A name for this machine, or for this container, whose processes are counted apart."""
    return text_digest(socket.gethostname(), os.path.realpath("/proc/self/ns/pid")[-12:])[:8]


def _swap(folder: Path, scratch: Path, names: Sequence[str]) -> None:
    """Move the old files out and the new ones in. If one cannot be moved, all go back."""
    moves = [(folder / name, scratch / f"{name}.old") for name in reversed(names)]
    moves += [(scratch / name, folder / name) for name in names]
    with ExitStack() as undo:
        for source, target in moves:
            if source.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(source))
            if source.exists():
                _retry_on_windows(partial(source.replace, target))
                undo.callback(target.replace, source)
        undo.pop_all()


def _retry_on_windows(change: Callable[[], object]) -> None:
    # Windows refuses for as long as another program is reading the old file.
    for _ in range(20 if os.name == "nt" else 0):
        with suppress(PermissionError):
            change()
            return
        time.sleep(0.1)
    change()


def is_folder_away(folder: Path) -> bool:
    """Whether a folder is gone, or is empty like the mount point of a disconnected drive."""
    try:
        with os.scandir(folder) as children:
            return next(children, None) is None
    except OSError as error:
        return not isinstance(error, PermissionError)


def missing_slide_error(slide: Path) -> MissingSlideError:
    """The error for a slide whose file is not there."""
    if is_folder_away(slide.parent):
        return MissingSlideError(
            f"{slide}: there is no such file, and its folder is gone or empty. "
            "Its drive may be disconnected. Connect it, or check the path."
        )
    return MissingSlideError(f"{slide}: there is no such file. Check the path.")


def changed_slide_error(slide: Path | None = None) -> SlideError:
    """A decoder gives no path, since its caller names the file."""
    named = f"{slide}: " if slide else ""
    return SlideError(f"{named}the file changed while it was read. Run it again.")


def missing_path_error(path: Path, kind: str = "file or folder") -> UfcmilError:
    return UfcmilError(
        f"{path}: there is no such {kind}. Check the path. Its drive may be disconnected."
    )


def unreadable_slide_error(slide: Path, error: OSError) -> SlideError:
    """The error for a slide whose file cannot be read."""
    if is_folder_away(slide.parent):
        return missing_slide_error(slide)
    kind = MissingSlideError if isinstance(error, FileNotFoundError) else SlideError
    return kind(f"{slide}: cannot be read ({error.strerror}). Check the file and its disk.")


def _cannot_write(path: Path, error: OSError) -> UfcmilError:
    way_out = "Choose a folder that you may write to, on a disk with free space."
    if isinstance(error, PermissionError) and os.path.isfile(path):  # noqa: PTH113 (never raises)
        way_out = f"If it is open in another program, such as Excel, close it. {way_out}"
    longest = max(len(str(Path(each).absolute())) for each in (path, error.filename or path))
    if sys.platform == "win32" and longest > _LONGEST_WINDOWS_PATH:
        way_out = "Its path may be too long for Windows. Choose a folder with a shorter one."
    return UfcmilError(f"{path}: cannot be written ({error.strerror or error}). {way_out}")
