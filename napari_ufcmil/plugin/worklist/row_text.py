"""The text of a slide's or a case's row. Making it records any answer in it as seen."""

from typing import NamedTuple

from ...base.errors import MissingSlideError, NoTissueError, ScaleError, count_with_noun
from ...base.settings import Classes, Zoom
from ...reports.wording.verdicts import (
    OUTCOME_COLOURS,
    case_counts,
    case_headline,
    describe_places,
    slide_headline,
    stain_label,
)
from ...reports.wording.vocabulary import in_100, percent
from ...results import ruling
from ...results.ruling import WITHOUT_VERDICT, Outcome
from ...reviews.node_count import NodeState
from ...reviews.review import UNSURE, ReviewState
from ...worklist.views import CaseView, SlideRow, SlideView
from ..common.widgets import FAILED_COLOURS, WAITING_COLOURS, Colours
from .analysis_queue import AnalysisQueue

_DONE_COLOURS = ("#2b3a33", "#9fd8b5")
_STAIN_COLOURS = ("#3a3f55", "#d3d7ee")
_FAILURES = {
    MissingSlideError.status: "File missing",
    NoTissueError.status: "No tissue",
    ScaleError.status: "Check the scale",
}


class Badge(NamedTuple):
    """A few words on a coloured ground."""

    text: str
    colours: Colours = WAITING_COLOURS


class RowText(NamedTuple):
    """A row's three lines: the name, the badge with a detail beside it, and remarks."""

    name: str
    badge: Badge
    detail: str
    remarks: str

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.name, self.badge.text, self.detail, self.remarks)))


def slide_text(
    slide: SlideView,
    analysis: AnalysisQueue,
    classes: Classes,
    blind: bool,
    places_left: int | None,
) -> RowText:
    """A slide's row. In a `blind` read, it warns if an answer has already been seen.

    `places_left` is known only for a slide that has been open.
    """
    row, detail = slide.reveal_row(), ""
    if slide.is_unreachable:
        badge = badge_without_result(slide, analysis)
    elif row.scores and (summary := row.summary):
        badge = Badge(slide_headline(row.scores), OUTCOME_COLOURS[summary.outcome])
        if (evidence := row.scores.evidence) and places_left:
            badge = badge._replace(text=describe_places(places_left))
        elif evidence and slide.review.answer:  # not "Done": later teaching may add a place
            badge, decided = Badge("Diagnosed", _DONE_COLOURS), len(slide.review.regions)
            if places_left is None and decided < evidence.places:
                detail = f"{decided} of {evidence.places} decided"
        elif evidence and evidence.places and places_left == 0:
            badge = badge._replace(text="To diagnose")
        if summary.confidence is not None:
            # Without a verdict, a bare percentage would not say of what.
            named = f" {summary.likeliest}" if summary.outcome in WITHOUT_VERDICT else ""
            detail = f"{percent(summary.confidence)}{named}"
    else:
        badge = Badge("Hidden") if slide.has_result else badge_without_result(slide, analysis)
        if slide.is_unscored_stain and places_left is not None:
            clusters = count_with_noun(places_left, "cluster") if places_left else "No cluster"
            detail = f"{clusters} to check"
    return RowText(slide.name, badge, detail, _slide_remarks(slide, row, classes, blind))


def case_text(case: CaseView, analysis: AnalysisQueue, places_left: int) -> RowText:
    """A case's row. `places_left` is the sum of the places that its slides' rows count."""
    shown, own = case.reveal_answer(), case.own
    is_read = all(own.answers) and (own.signed or not places_left)
    if shown and is_read and shown.outcome == Outcome.NOT_CALIBRATED:
        badge = Badge("Signed out" if own.signed else "To sign out", _DONE_COLOURS)
    elif shown and shown.outcome:
        badge = Badge(case_headline(shown.answer), OUTCOME_COLOURS[shown.outcome])
        counts_places = shown.answer.places is not None and not shown.answer.card.calibration
        if counts_places and (places_left or shown.answer.places):
            done = "Not all analysed" if shown.answer.slides_without_result else "To diagnose"
            badge = badge._replace(text=describe_places(places_left) if places_left else done)
    elif case.has_answer and not shown:
        badge = Badge("Hidden")
    elif case.other_stains == case.slide_count:
        badge = Badge("No H&E", _STAIN_COLOURS)
    elif case.waiting:
        badge = _waiting(analysis, own.unsettled)
    else:
        badge = Badge("Needs review", OUTCOME_COLOURS[Outcome.NEEDS_REVIEW])
    read = sum(map(bool, own.answers))
    nodes = own.count.nodes
    found = _in_short(own.diagnosis, own.classes, own.of_nodes)
    found = f"{len(own.count.positive)} of {len(nodes)} nodes" if nodes else found
    found += ", undetermined" * bool(own.count.with_state(NodeState.UNDETERMINED))
    found += ", tumour outside" * bool(nodes and own.count.outside)
    progress = f"✓ {found}" if own.diagnosis and all(own.answers) else f"{read} read"
    missing = f"⚠ {len(own.absent)} missing · " if own.absent else ""
    name = f"{case.patient} · {count_with_noun(case.slide_count, 'slide')}"
    detail = case_counts(shown.answer) if shown else ""
    return RowText(name, badge, detail, f"{missing}{progress} · {own.sign_out_state}")


def badge_without_result(slide: SlideView, analysis: AnalysisQueue) -> Badge:
    if slide.error:
        return Badge(_FAILURES.get(slide.error.status, "Failed"), FAILED_COLOURS)
    if slide.is_set_aside or (slide.is_other_stain and not analysis.model):
        return Badge(stain_label(slide.stain), _STAIN_COLOURS)
    if slide.id == analysis.analysing:
        return Badge("Analysing…")
    return _waiting(analysis, slide.is_loading)


def _waiting(analysis: AnalysisQueue, is_loading: bool) -> Badge:
    will_run = is_loading or (analysis.model and not analysis.paused)
    return Badge("Waiting" if will_run else "Not analysed")


def _in_short(answer: str, classes: Classes, of_nodes: bool) -> str:
    if of_nodes and answer in classes.names and len(classes.names) == 2:
        return "negative" if answer == classes.negative_name else "positive"
    return answer


def _slide_remarks(slide: SlideView, row: SlideRow, classes: Classes, blind: bool) -> str:
    review, scores = slide.review, row.scores
    answer = _in_short(review.verdict_among(classes) or UNSURE, classes, slide.is_of_nodes)
    alpha = scores.calibration.alpha if scores and scores.calibration else None
    misfit = scores and ruling.size_mismatch(scores)
    remarks = {
        "⚠ lesion marked": slide.contradicts_itself,
        f"✓ {answer}": review.answer,
        stain_label(slide.stain): slide.is_other_stain and slide.has_result,
        "⚠ unfamiliar": row.summary and row.summary.unfamiliar,
        f"⚠ {misfit}": misfit,
        # With thresholds, the verdict takes this into account. A count of places cannot.
        "⚠ partly assessed": scores and scores.evidence and ruling.is_partly_read(scores),
        "⚠ given two ways": review.conflicts,
        "⚠ not blind": blind and slide.cannot_be_blind,
        "consensus" if row.has_consensus else count_with_noun(row.other_reads, "other read"): (
            row.other_reads
        ),
        "earlier review": slide.has_unnamed_review,
        "demo": scores and scores.card.generated_tissue,
        "quick scan": scores and scores.card.zoom == Zoom.GUIDED,
        in_100(alpha or 0): scores and scores.first_alpha,
        "other model": slide.is_outdated,
        "⚠ review not saved": slide.review_unsaved,
    }
    said = " · ".join(remark for remark, applies in remarks.items() if applies)
    return said or "review started" * (review.state == ReviewState.STARTED)
