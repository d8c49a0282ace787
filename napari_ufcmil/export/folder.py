"""One slide's result folder."""

from pathlib import Path

from ..result import Result
from .geojson import write_regions
from .tables import write_patches


def write_result_folder(folder: Path, result: Result) -> None:
    write_patches(folder / "patches.csv", result)
    write_regions(folder / "regions.geojson", result)
    # Last, because it is what marks the folder as a result.
    result.save(folder)
