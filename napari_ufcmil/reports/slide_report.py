"""A slide's report: one page of HTML with the reader's diagnosis and the model's opinion."""

from collections.abc import Sequence
from pathlib import Path

from ..base import units
from ..results.proposals import propose_deposit
from ..results.regions import Region, ranked_regions
from ..results.result import Result
from ..results.ruling import outcome
from ..reviews.cases.counting import count_on_slide
from ..reviews.diagnosis import diagnosis_label
from ..reviews.marks.rulers import ruler_length, ruler_px
from ..reviews.marks.strokes import COLOURS
from ..reviews.review import CLASSES_WITHOUT_MODEL, Review
from ..slide.discovery import slide_id
from ..slide.renderer import SlideRenderer
from ..slide.slide import WholeSlide
from .drawing import marked_picture, with_map, with_outlines
from .page import Block, Page
from .patch_maps import ColourScale, PatchMap, colour_on_tissue, maps_by_kind
from .wording.guarantees import EACH_BY_ITSELF, familiarity_promise
from .wording.maps import MapKind, map_label, region_label
from .wording.model_facts import model_facts
from .wording.verdicts import (
    NO_OPINION,
    OUTCOME_COLOURS,
    describe_confidence,
    slide_headline,
    stain_label,
    verdict_promise,
)
from .wording.vocabulary import CLINICAL
from .wording.warnings import all_warnings

REPORT_NAME = "report.html"
_LARGE_PX, _SMALL_PX, _REGION_PX = 720, 480, 240
_LARGE_MM, _SMALL_MM, _REGION_MM, _FULL_PAGE_MM = 48, 32, 24, 180
_REGIONS = 6


def write_report(
    path: Path,
    slide: WholeSlide,
    result: Result | None,
    review: Review | None = None,
    of_nodes: bool = False,
) -> None:
    """Write a slide's report. Either the result or the review may be absent."""
    page = Page(slide_id(slide.path.name))
    pictures, review = SlideRenderer(slide), review or Review()
    if review.has_findings or not result:
        classes = result.card.classes if result else review.classes or CLASSES_WITHOUT_MODEL
        answer = diagnosis_label(review.answer_among(classes), classes, of_nodes)
        _add_diagnosis(page, pictures, slide.scale.mpp, review, answer)
    if result is None:
        _add_findings(page, pictures, slide, review, [], None)
        page.blocks.append(Block("fine", NO_OPINION))
    else:
        maps, regions = maps_by_kind(result), ranked_regions(result, _REGIONS)
        findings = maps.get(MapKind.SETS, maps[MapKind.PROBABILITY])[-1]
        page.blocks += _opinion(result)
        _add_findings(page, pictures, slide, review, regions, (result, findings))
        _add_uncertainty(page, pictures, result, maps[MapKind.UNCERTAINTY])
        _add_regions(page, pictures, result, review, regions)
        page.blocks += _about_model(result)
    page.write_html(path)


def _add_diagnosis(
    page: Page, pictures: SlideRenderer, mpp: float | None, review: Review, answer: str
) -> None:
    by = f" by {review.reader}" if review.reader else ""
    date = f", {review.saved[:10]}" if review.saved else ""
    details = [f"Patient {review.patient}."] if review.patient else []
    details += [f"Stain: {stain_label(review.stain)}."] * bool(review.stain)
    count = count_on_slide(review, mpp)
    if found := count.summary:
        details.append(f"On this slide: {'; '.join(found)}.")
    if review.rulers:
        details.append(f"Measured: {', '.join(ruler_length(each, mpp) for each in review.rulers)}.")
    page.blocks += [
        Block("heading", f"Diagnosis{by}{date}"),
        Block("lead", " ".join(details), answer or "No diagnosis yet"),
        Block("text", review.note),
    ]
    outside = count.rulers_outside(0)
    views = [
        (marked_picture(pictures, box, mpp, review, outside), _width(box[2] - box[0], mpp))
        for box in review.pictures
    ]
    page.add_pictures(views, height_mm=_SMALL_MM)


def _opinion(result: Result) -> list[Block]:
    colours = OUTCOME_COLOURS[outcome(result)]
    return [
        Block("heading", "The model's opinion"),
        Block("lead", describe_confidence(result), slide_headline(result), colours),
        *(Block("warning", each) for each in all_warnings(result, CLINICAL)),
        Block("text", verdict_promise(result, CLINICAL)),
    ]


def _add_findings(
    page: Page,
    pictures: SlideRenderer,
    slide: WholeSlide,
    review: Review,
    regions: Sequence[Region],
    mapped: tuple[Result, PatchMap] | None,
) -> None:
    """Add the slide with its regions and outlines, and beside it the `mapped` result, if any."""
    whole, box = pictures.whole(_LARGE_PX), (0, 0, *slide.size)
    outlines = [each.outline for each in regions]
    outside = count_on_slide(review, slide.scale.mpp).rulers_outside(0)
    outlined = with_outlines(whole, box, slide.scale.mpp, outlines, review, outside, numbered=True)
    caption = "The top regions" if mapped else "The slide"
    if width := _width(slide.size[0], slide.scale.mpp):
        caption += f"; the picture is {width}"
    drawn = {stroke.kind for stroke in review.unmeasured_strokes}
    strokes = Block("legend", rows=[each for each in COLOURS.items() if each[0] in drawn])
    page.blocks.append(Block("heading", "Findings"))
    if mapped is None:
        page.add_pictures([(outlined, caption)], 1, _FULL_PAGE_MM)
        page.blocks.append(strokes)
        return
    result, patch_map = mapped
    label = patch_map.name if patch_map.kind == MapKind.PROBABILITY else map_label(patch_map.kind)
    page.add_pictures([(outlined, caption), (with_map(whole, *mapped), label)], 2, _LARGE_MM)
    page.blocks += [strokes, _legend(result, patch_map), Block("fine", patch_map.description)]


def _add_uncertainty(
    page: Page, pictures: SlideRenderer, result: Result, maps: list[PatchMap]
) -> None:
    whole = pictures.whole(_SMALL_PX)
    levels = [
        (with_map(whole, result, each), units.format_magnification(each.level.mpp)) for each in maps
    ]
    page.blocks.append(Block("heading", "Where the model is unsure"))
    page.add_pictures(levels, len(levels), _SMALL_MM)
    page.blocks.append(_legend(result, maps[0]))


def _add_regions(
    page: Page, pictures: SlideRenderer, result: Result, review: Review, regions: Sequence[Region]
) -> None:
    mpp, heading = result.slide.mpp, "Top regions"
    if result.evidence and result.evidence.places > len(regions):
        heading = f"The first {len(regions)} of {result.evidence.places} places"
    shown = []
    for number, region in enumerate(regions, 1):
        proposal = propose_deposit(result, region)
        caption = (
            f"{number}: {region_label(region.kind)}, {units.format_score(region.score or 0)}\n"
            f"{units.format_area(units.square_millimetres(proposal.outline.area, mpp))}, "
            f"{units.format_size(ruler_px(proposal.ruler) * mpp)}\n"
            f"{review.decision(region)}"
        )
        picture = pictures.shown(region.square, _REGION_PX)
        outlined = with_outlines(picture, region.square, mpp, [proposal.outline])
        shown.append((outlined, caption.strip()))
    note = (
        "Highest patch score, and the area and greatest extent of the outline that the model "
        "proposes. None of these has a guarantee."
    )
    page.blocks.append(Block("heading", heading))
    page.add_pictures(shown, _REGIONS, _REGION_MM)
    page.blocks.append(Block("fine", note))


def _about_model(result: Result) -> list[Block]:
    slide = f"{result.slide.mpp:.4g} µm/px, SHA-256 {result.slide.fingerprint[:16]}"
    facts = [("File", result.model.label), *model_facts(result.card, CLINICAL), ("Slide", slide)]
    promises = EACH_BY_ITSELF
    if result.calibration:
        promises += f" {familiarity_promise(result.calibration, CLINICAL)}"
    return [Block("heading", "Model"), Block("facts", rows=facts), Block("fine", promises)]


def _legend(result: Result, patch_map: PatchMap) -> Block:
    """Return the key to a map, and to the hatching that `with_map` draws over it."""
    legend = patch_map.legend
    hatching = [("not assessed", "hatch")]
    if result.obscured_share:
        hatching.append(("obscured", "crossed"))
    if result.unfamiliar_patches:
        hatching.append(("unfamiliar", "lined"))
    if result.encoded:
        hatching.append((CLINICAL.not_zoomed, "dots"))
    if isinstance(legend, ColourScale):
        scale = (legend.high, *map(colour_on_tissue, legend.colours[::9]))
        return Block("legend", legend.low, rows=[scale, *hatching])
    return Block(
        "legend", rows=[*((label, colour_on_tissue(ink)) for label, ink in legend), *hatching]
    )


def _width(base_px: float, mpp: float | None) -> str:
    return f"{units.format_length(base_px * mpp)} wide" if mpp else ""
