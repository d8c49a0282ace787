"""One slide's result folder."""

from pathlib import Path

from ..result import RESULT_NAME, Result
from .geojson import write_regions
from .report import REPORT_NAME
from .tables import write_patches

PATCHES_NAME, _REGIONS_NAME = "patches.csv", "regions.geojson"


def write_result_folder(folder: Path, result: Result) -> None:
    write_patches(folder / PATCHES_NAME, result)
    write_regions(folder / _REGIONS_NAME, result)
    # Last, because it is what marks the folder as a result.
    result.save(folder)


def write_table_only(folder: Path, result: Result) -> None:
    """For a result without a slide. An earlier one's maps must not stand beside its table."""
    write_patches(folder / PATCHES_NAME, result)
    for name in (RESULT_NAME, _REGIONS_NAME, REPORT_NAME):
        (folder / name).unlink(missing_ok=True)
