"""The file format of models, results and features: safetensors with a versioned JSON header."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import TypeAdapter

from .errors import UfcmilError
from .files import atomic_path, require_size

Header = TypeVar("Header")
Content = TypeVar("Content")
Arrays = dict[str, np.ndarray]
# Changes a header, as parsed JSON, in place.
Migration = Callable[[dict[str, Any]], None]

# safetensors orders several metadata keys at random; one key keeps files byte-identical.
_METADATA_KEY = "ufcmil"
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Format(Generic[Header]):
    """Reads and writes one kind of stored file: a dataclass header, arrays and their checksum.

    Attributes:
        kind: The name that is stored in the file and shown in errors, such as "model".
        version: The version that is written.
        way_out: What an error tells the user to do about an unusable file.
        migrations: The step from each release to the next, by (old version, new version). They run
            as a file is read. A version from which no step leads is refused.
        most_bytes: The size above which a file is refused.
    """

    kind: str
    version: int
    header_type: type[Header]
    way_out: str
    migrations: Mapping[tuple[int, int], Migration] = field(default_factory=dict)
    most_bytes: int | None = None

    @cached_property
    def _adapter(self) -> TypeAdapter[Header]:
        return TypeAdapter(self.header_type)

    def write(self, path: Path, header: Header, arrays: Arrays) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        content = self._adapter.dump_python(header, mode="json")
        envelope = {
            "kind": self.kind,
            "version": self.version,
            "sha256": checksum(content, arrays),
            "content": content,
        }
        with atomic_path(path) as partial:
            _save(partial, arrays, {_METADATA_KEY: json.dumps(envelope)})

    def read(self, path: Path) -> tuple[Header, Arrays]:
        if not path.is_file():
            raise UfcmilError(f"{path}: there is no such {self.kind} file. {self.way_out}")
        if self.most_bytes:
            require_size(path, self.most_bytes, self.way_out)
        try:
            with safetensors.safe_open(path, "np") as file:
                envelope = json.loads(file.metadata()[_METADATA_KEY])
                if envelope["kind"] != self.kind:
                    raise self.damaged(path, f"it is a {envelope['kind']} file")
                migrations = self._migrations_from(envelope["version"], path)
                arrays = {name: file.get_tensor(name) for name in list(file.keys())}
            is_intact = checksum(content := envelope["content"], arrays) == envelope["sha256"]
        except OSError as error:
            raise UfcmilError(f"{path}: cannot be read ({error}). {self.way_out}") from error
        except (safetensors.SafetensorError, *_MALFORMED) as error:
            raise self.damaged(path, "it is cut short, or another kind of file") from error
        if not is_intact:
            raise self.damaged(path, "its content does not match its checksum")
        try:
            for migrate in migrations:
                migrate(content)
            return self._adapter.validate_python(content), arrays
        except (UfcmilError, ArithmeticError, *_MALFORMED) as error:
            raise self.damaged(path, "its settings are not valid") from error

    def damaged(self, path: Path, cause: str) -> UfcmilError:
        """The error for a file of this kind that cannot be used."""
        return UfcmilError(f"{path}: not a usable {self.kind} file: {cause}. {self.way_out}")

    def _migrations_from(self, version: int, path: Path) -> list[Migration]:
        require_readable_version(path, self.kind, version, self.version)
        steps = {old: (new, migrate) for (old, new), migrate in self.migrations.items()}
        migrations, reached = [], version
        while reached != self.version:
            if reached not in steps:
                raise UfcmilError(
                    f"{path}: this {self.kind} file has format version {version}, which this "
                    f"release does not read. {self.way_out}"
                )
            reached, migrate = steps[reached]
            migrations.append(migrate)
        return migrations


def add_defaults(**values: Any) -> Migration:
    """A migration that gives new settings the values that older files implied.

    A dictionary value applies to the nested header of that name, or to each in a list of them.
    """

    def migrate(content: dict[str, Any]) -> None:
        for name, value in values.items():
            if not (isinstance(value, dict) and value):
                content.setdefault(name, value)
            elif part := content[name]:
                for each in part if isinstance(part, list) else [part]:
                    add_defaults(**value)(each)

    return migrate


class NewerFormatError(UfcmilError):
    """A file of a later release, which must not be replaced as if it were damaged."""


def read_if_valid(read: Callable[[Path], Content], path: Path) -> Content | None:
    """Read a file, or return None if it is absent or damaged. A newer file still raises."""
    try:
        return read(path)
    except NewerFormatError:
        raise
    except UfcmilError:
        return None


def require_readable_version(path: Path, kind: str, found: int, newest: int) -> None:
    """Refuse a file whose version, `found`, is later than the `newest` that this release reads."""
    if found > newest:
        raise NewerFormatError(
            f"{path}: this {kind} file has format version {found}, and this release reads up to "
            f"{newest}. Upgrade napari-ufcmil."
        )


def _save(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    """Write straight to the file, since as bytes a large bag would be in memory three times."""
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(arrays, path, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(str(error).rpartition(": ")[2]) from error
    with suppress(OSError):  # safetensors makes the file private; some disks have no modes
        path.chmod(usual_mode)


def checksum(content: object, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}:{array.dtype.str}:{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
