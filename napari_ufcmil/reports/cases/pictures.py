"""Which pictures a case's report has, and the drawing of them."""

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...base.errors import UfcmilError
from ...reviews.cases.case import Case
from ...reviews.cases.case_read import CaseRead
from ...reviews.marks.rulers import ruler_line, ruler_px
from ...reviews.node_count import CountedDeposit
from ...reviews.review import Review, positive_answers
from ...reviews.sign_out import ReportFindings, SignOut
from ...slide.decoder import Box
from ...slide.renderer import SlideRenderer
from ...slide.slide import open_slide
from ..drawing import marked_picture
from ..wording.findings import node_names

_MOST_OVERVIEWS, _MOST_DEPOSITS = 4, 6
# A deposit is shown in a field of so many times its size, and of at least this width.
_ROOM, _LEAST_FIELD_UM, _ASPECT = 1.5, 500, 0.8


class ReportView(NamedTuple):
    """A picture of a slide, by its index. Without a `box`, it shows the whole slide."""

    slide: int
    box: Box | None
    caption: str
    chosen: bool = False


def views_of(findings: ReportFindings) -> list[ReportView]:
    """The slides that matter most, the largest deposits, and the views that the reader chose."""
    slides, count = findings.slides, findings.count
    names = [each.name for each in slides]
    chosen = [
        ReportView(n, box, f"Slide “{slide.name}”: a view that the reader chose", True)
        for n, slide in enumerate(slides)
        for box in slide.pictures
    ]
    positive = positive_answers((each.answer for each in slides), findings.classes)
    with_nodes = [each.slide for node in count.nodes for each in node.names]
    whole = list(dict.fromkeys([*positive, *with_nodes])) or [0]
    overviews = [
        ReportView(n, None, f"Slide “{names[n]}”") for n in sorted(whole[:_MOST_OVERVIEWS])
    ]
    nodes = sorted(
        (e for e in count.nodes if e.deposits), key=lambda e: -(e.deposits[0].size_um or 0)
    )
    deposits = [
        (each, f"{node_names(node, names)}: {each.state.label}, {each.size}")
        for node in nodes[:_MOST_DEPOSITS]
        for each in node.deposits[:1]
    ]
    kind = "tumour outside nodes" if count.nodes else "the largest focus"
    deposits += (
        (each, f"Slide “{names[each.slide]}”: {kind}, {each.size}") for each in count.outside[:1]
    )
    return [
        *overviews,
        *(
            ReportView(each.slide, _field_around(each, slides[each.slide].mpp), caption)
            for each, caption in deposits
        ),
        *chosen,
    ]


def report_pictures(
    case: Case, read: CaseRead, findings: ReportFindings, signed: SignOut | None
) -> tuple[list[tuple[np.ndarray, str]], list[str]]:
    """The report's pictures with their captions, and why any is lacking."""
    listed = {slide.digest[:16]: n for n, slide in enumerate(read.slides)}
    found, problems = [], {}
    for index, views in groupby(views_of(findings), lambda each: each.slide):
        slide = findings.slides[index]
        try:
            if (place := listed.get(slide.digest)) is None:
                raise UfcmilError(slide.name)
            marks = _marks(read.reviews[place], signed)
            outside = findings.count.rulers_outside(index)
            with open_slide(case.entries[place].path) as opened:
                renderer = SlideRenderer(opened)
                for view in views:
                    # Among nodes, a plain ruler could be taken for a deposit's size.
                    rulers = slide.rulers if view.chosen or not findings.count.nodes else ()
                    box, shown = view.box or (0, 0, *opened.size), replace(marks, rulers=rulers)
                    picture = marked_picture(renderer, box, slide.mpp, shown, outside)
                    found.append((picture, view.caption))
        except UfcmilError:
            problems[index] = f"{slide.name} cannot be read, so there is no picture of it."
    return found, list(problems.values())


def _marks(review: Review, signed: SignOut | None) -> Review:
    """A review's outlines, nodes and deposits as they were signed, if they were."""
    if signed is None:
        return review
    if signed.covers:
        return review.legacy or review
    own = next((each for each in review.sign_outs if each.at == signed.at), SignOut(signed.at))
    return Review(strokes=own.outlines, sections=own.sections, deposits=own.deposits)


def _field_around(deposit: CountedDeposit, mpp: float | None) -> Box:
    length, (x, y) = ruler_px(deposit.ruler), ruler_line(deposit.ruler).centroid.coords[0]
    half = max(_ROOM * length, _LEAST_FIELD_UM / (mpp or 1)) / 2
    return x - half, y - _ASPECT * half, x + half, y + _ASPECT * half
