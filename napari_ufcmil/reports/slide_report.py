"""A slide's report: one page of HTML that needs no other file."""

from pathlib import Path

import numpy as np

from ..base import units
from ..base.files import write_text
from ..results.maps import Ramp, maps_by_kind, on_tissue
from ..results.regions import Ranking, ranked_regions
from ..results.result import Result
from ..results.ruling import outcome
from ..reviews.review import Review, ruler_length
from ..reviews.strokes import COLOURS
from ..slide.finding import slide_id
from ..slide.pictures import Pictures
from ..slide.slide import Slide
from .drawing import chosen_picture, region_picture, with_map, with_outlines, with_strokes
from .page import as_address, as_jpeg
from .templates import templates_in
from .wording.maps import MapKind, map_label, region_label
from .wording.model_facts import model_facts
from .wording.promises import familiarity_promise
from .wording.verdicts import OUTCOME_COLOURS, describe_confidence, slide_headline, verdict_promise
from .wording.vocabulary import CLINICAL
from .wording.warnings import all_warnings

REPORT_NAME = "report.html"
_LARGE_PX, _SMALL_PX, _REGION_PX = 720, 480, 240
_REGIONS = 6

_templates = templates_in(Path(__file__).parent)
_templates.filters |= {
    function.__name__: function
    for function in (
        map_label,
        region_label,
        on_tissue,
        units.length,
        units.area,
        units.power,
        units.score,
    )
}
_templates.tests["ramp"] = lambda legend: isinstance(legend, Ramp)


def write_report(
    path: Path, slide: Slide, result: Result | None, review: Review | None = None
) -> None:
    """Write the reader's diagnosis and the model's opinion. Either may be absent."""
    pictures, review, mpp = Pictures(slide), review or Review(), slide.scale.mpp
    whole, box = pictures.whole(_LARGE_PX), (0, 0, *slide.size)
    regions = ranked_regions(result, Ranking.SUSPICION, _REGIONS) if result else []
    tissue = with_strokes(with_outlines(whole, box, regions, numbered=True), box, review)
    kinds = {stroke.kind for stroke in review.all_strokes}
    page = _templates.get_template("report.html.jinja").render(
        name=slide_id(slide.path.name),
        result=result,
        review=review,
        answer=review.verdict_among(result.card.classes) if result else review.verdict,
        width=mpp and slide.size[0] * mpp,
        tissue=_embedded(tissue),
        drawn=[(kind, colour) for kind, colour in COLOURS.items() if kind in kinds],
        chosen=[
            (_embedded(chosen_picture(pictures, each, review)), mpp and (each[2] - each[0]) * mpp)
            for each in review.pictures
        ],
        rulers=[ruler_length(ruler, mpp) for ruler in review.rulers],
        regions=[(each, _embedded(region_picture(pictures, each, _REGION_PX))) for each in regions],
        **(_of_model(pictures, whole, result) if result else {}),
    )
    write_text(path, page)


def _of_model(pictures: Pictures, whole: np.ndarray, result: Result) -> dict[str, object]:
    maps, small = maps_by_kind(result), pictures.whole(_SMALL_PX)
    findings = maps.get(MapKind.SETS, maps[MapKind.PROBABILITY])[-1]
    return {
        "mpp": result.slide.mpp,
        "headline": slide_headline(result),
        "colours": OUTCOME_COLOURS[outcome(result)],
        "confidence": describe_confidence(result),
        "promise": verdict_promise(result, CLINICAL),
        "familiarity": familiarity_promise(result.calibration, CLINICAL)
        if result.calibration
        else "",
        "warnings": all_warnings(result, CLINICAL),
        "findings": (findings, _embedded(with_map(whole, result, findings))),
        "doubts": [
            (each, _embedded(with_map(small, result, each))) for each in maps[MapKind.UNCERTAINTY]
        ],
        "model": result.model.label,
        "facts": model_facts(result.card, CLINICAL),
    }


def _embedded(pixels: np.ndarray) -> str:
    return as_address(as_jpeg(pixels))
