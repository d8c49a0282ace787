"""Writes one slide's result folder."""

from pathlib import Path

from ..base.files import replaced_together
from ..results.result import Result
from ..results.storage import RESULT_NAME, write_result
from ..slide.slide import WholeSlide
from .geojson import write_regions
from .proposal_tables import DEPOSITS_NAME, NODES_NAME, write_proposals
from .slide_report import REPORT_NAME, write_report
from .tables import write_patches

PATCHES_NAME, _REGIONS_NAME = "patches.csv", "regions.geojson"
_NAMES = (REPORT_NAME, _REGIONS_NAME, DEPOSITS_NAME, NODES_NAME, PATCHES_NAME, RESULT_NAME)


def write_result_folder(folder: Path, slide: WholeSlide | None, result: Result) -> None:
    """Write a result's tables, regions, report and file; without a slide, its patches alone."""
    with replaced_together(folder, _NAMES) as draft:
        if slide:
            write_report(draft / REPORT_NAME, slide, result)
            write_regions(draft / _REGIONS_NAME, result.slide.bounds_origin, result)
            write_proposals(draft, slide, result)
            write_result(draft, result)
        write_patches(draft / PATCHES_NAME, result)
