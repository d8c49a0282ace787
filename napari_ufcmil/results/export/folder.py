"""One slide's result folder."""

from pathlib import Path

from ...slide.slide import Slide
from ..result import Result
from ..storage import RESULT_NAME, write_result
from .geojson import write_regions
from .report import REPORT_NAME, write_report
from .tables import write_patches

PATCHES_NAME, _REGIONS_NAME = "patches.csv", "regions.geojson"


def write_result_folder(folder: Path, slide: Slide | None, result: Result) -> None:
    """Write a result's table, regions, report and file; without a slide, its table alone."""
    if slide:  # first, since reading the slide is what can fail
        write_report(folder / REPORT_NAME, slide, result)
    write_patches(folder / PATCHES_NAME, result)
    if slide is None:
        for name in (RESULT_NAME, _REGIONS_NAME, REPORT_NAME):  # an earlier result's
            (folder / name).unlink(missing_ok=True)
        return
    write_regions(folder / _REGIONS_NAME, result)
    write_result(folder, result)  # last, because it is what marks the folder as a result
