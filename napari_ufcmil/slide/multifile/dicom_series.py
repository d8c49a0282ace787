"""Which of a folder's DICOM files make up one slide."""

import warnings
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ...base.files import change_stamp
from .zarr_folder import is_zarr

DICOM_SUFFIXES = (".dcm", ".dicom")
_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_TOTAL_ROWS = 0x00480007


class DicomSeries(NamedTuple):
    """A DICOM slide: its pyramid's `scans`, finest first, and `others` such as the label."""

    scans: tuple[Path, ...] = ()
    others: tuple[Path, ...] = ()
    damaged: tuple[Path, ...] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        return (*self.scans, *self.others, *self.damaged)


class _Instance(NamedTuple):
    """One file of a series, which DICOM calls an instance. `order` sorts the finest first."""

    series: str
    is_scan: bool
    order: tuple[int, str]


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM: by its ending, or by its content if it has none."""
    if path.name.startswith("."):
        return False
    if path.suffix.lower() in DICOM_SUFFIXES:
        return path.is_file()
    if (path.suffix and not path.suffix[1:].isdigit()) or not path.is_file():
        return False
    import pydicom.misc  # slow to import, and seldom needed

    try:
        return pydicom.misc.is_dicom(path)
    except OSError:
        return False


def series_in(folder: Path) -> list[DicomSeries]:
    """A folder's series. A damaged file joins the only one, or else is one of its own."""
    by_series, damaged = defaultdict(list), []
    for path in sorted(filter(is_dicom, folder.iterdir())):
        try:
            if instance := _read_instance(path, change_stamp(path)):
                by_series[instance.series].append((instance.order, instance.is_scan, path))
        except Exception:  # pydicom has no exception type of its own
            damaged.append(path)
    found = [
        DicomSeries(
            tuple(path for _, is_scan, path in sorted(files) if is_scan),
            tuple(path for _, is_scan, path in sorted(files) if not is_scan),
        )
        for files in by_series.values()
    ]
    if len(found) == 1:
        return [found[0]._replace(damaged=tuple(damaged))]
    return [*found, *(DicomSeries(damaged=(path,)) for path in damaged)]


def series_of(path: Path) -> DicomSeries | None:
    """A folder's only series, or the one that a file belongs to."""
    if path.is_dir():
        found = [] if is_zarr(path) else series_in(path)
        return found[0] if len(found) == 1 else None
    if not is_dicom(path):
        return None
    return next((series for series in series_in(path.parent) if path in series.files), None)


def read_header(path: Path, last_tag: int) -> Any:
    """Read the start of a DICOM file, since the rest can take seconds to parse."""
    from pydicom.filereader import read_partial  # slow to import, and seldom needed

    with path.open("rb") as file:
        return read_partial(file, lambda tag, *_, **__: tag > last_tag)


@lru_cache(maxsize=2**16)
def _read_instance(path: Path, stamp: str) -> _Instance | None:
    with warnings.catch_warnings(action="ignore"):
        header = read_header(path, _TOTAL_ROWS)
        if header.file_meta.MediaStorageSOPClassUID != _WHOLE_SLIDE_IMAGE:
            return None
        # Not by name, so that a renamed series keeps its digests.
        area = header.TotalPixelMatrixColumns * header.TotalPixelMatrixRows
        order = (-area, str(header.SOPInstanceUID))
        return _Instance(str(header.SeriesInstanceUID), header.ImageType[2] == "VOLUME", order)
