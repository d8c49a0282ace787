"""What the worklist says of a slide and of a case. A blind reader gets no answer but her own."""

from typing import NamedTuple

from ...base.errors import MissingSlideError, NoTissueError, ScaleError, number_of
from ...base.settings import Zoom
from ...reports.wording.promises import in_100
from ...results import ruling
from ...results.summary import OUTCOME_COLOURS, WITHOUT_VERDICT, Outcome, percent
from ...reviews.case import Case
from ...reviews.entry import Entry, State
from ...reviews.reads import CONSENSUS, NAMELESS
from ...reviews.review import UNSURE, ReviewState
from ...worklist.arranging import DISPUTED
from ..session import Session
from ..widgets import FAILED_COLOURS, WAITING_COLOURS

Colours = tuple[str, str]
_FAILURES = {
    MissingSlideError.status: "File missing",
    NoTissueError.status: "No tissue",
    ScaleError.status: "Check the scale",
}


class RowWords(NamedTuple):
    """A row's three lines. It `tells` if they give away a model's or a colleague's answer."""

    name: str
    state: str
    colours: Colours
    detail: str
    remarks: str
    tells: bool

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.name, self.state, self.detail, self.remarks)))


def words_of(row: Case | Entry, session: Session) -> RowWords:
    blind = session.worklist.blind
    if isinstance(row, Case):
        counts = row.answer.counts if row.answer and not blind else ""
        name = f"{row.patient} · {number_of(row.slides, 'slide')}"
        tells = bool(row.answer) and not blind
        return RowWords(name, *state_of_case(row, session), counts, _case_remarks(row), tells)
    confidence, readers = _confidence(row, session), "" if blind else _readers(row)
    remarks = _remarks(row, session, readers)
    tells = not blind and bool(row.held or (readers and session.worklist.filter == DISPUTED))
    return RowWords(row.name, *state_of(row, session), confidence, remarks, tells)


def state_of(entry: Entry, session: Session) -> tuple[str, Colours]:
    """A few words, with their background and ink."""
    if entry.held and session.worklist.blind:
        return "Hidden", WAITING_COLOURS
    if entry.held:
        return entry.held.standing.headline, OUTCOME_COLOURS[entry.held.standing.outcome]
    if entry.error:
        return _FAILURES.get(entry.error.status, "Failed"), FAILED_COLOURS
    if entry is session.background.analysing:
        return "Analysing…", WAITING_COLOURS
    return _waiting(session, entry.state == State.NEW), WAITING_COLOURS


def state_of_case(case: Case, session: Session) -> tuple[str, Colours]:
    if case.answer and session.worklist.blind:
        return "Hidden", WAITING_COLOURS
    if case.answer and case.outcome:
        return case.answer.headline[0], OUTCOME_COLOURS[case.outcome]
    if not case.waiting:
        return "Needs review", OUTCOME_COLOURS[Outcome.NEEDS_REVIEW]
    return _waiting(session, case.unsettled), WAITING_COLOURS


def cannot_be_blind(entry: Entry) -> bool:
    """Whether the reader has seen an answer for a slide that she has still to diagnose."""
    return bool(entry.review_log and entry.review_log.sighted and not entry.review.answer)


def _waiting(session: Session, is_new: bool) -> str:
    waits = is_new or (session.worklist.model and not session.background.paused)
    return "Waiting" if waits else "Not analysed"


def _confidence(entry: Entry, session: Session) -> str:
    if entry.held is None or session.worklist.blind:
        return ""
    standing = entry.held.standing
    if standing.confidence is None:
        return ""
    # Without a verdict, a bare percentage would not say of what.
    named = f" {standing.likeliest}" if standing.outcome in WITHOUT_VERDICT else ""
    return f"{percent(standing.confidence)}{named}"


def _readers(entry: Entry) -> str:
    """That others have read a slide, but not what they say."""
    others = entry.review_log.others if entry.review_log else ()
    answered = [each for each in others if each.review.answer and each.owner != NAMELESS]
    if any(each.owner == CONSENSUS for each in answered):
        return "consensus"
    return number_of(len(answered), "other read") if answered else ""


def _remarks(entry: Entry, session: Session, readers: str) -> str:
    review, held = entry.review, None if session.worklist.blind else entry.held
    result, answer = held.scores if held else None, review.verdict_among(session.classes) or UNSURE
    states = {ReviewState.REVIEWED: f"✓ {answer}", ReviewState.STARTED: "review started"}
    alpha = result.calibration.alpha if result and result.calibration else None
    misfit = result and ruling.misfit(result)
    remarks = {
        "⚠ unfamiliar": held and held.standing.unfamiliar,
        f"⚠ {misfit}": misfit,
        # With thresholds, the verdict takes this in. A count of places cannot.
        "⚠ partly assessed": result and result.evidence and ruling.is_partly_read(result),
        states.get(review.state, "not reviewed"): True,
        "⚠ given two ways": review.conflicts,
        "⚠ not blind": session.worklist.blind and cannot_be_blind(entry),
        readers: readers,
        "earlier review": entry.review_log and entry.review_log.nameless,
        "demo": result and result.card.generated_tissue,
        "quick scan": result and result.card.zoom == Zoom.GUIDED,
        in_100(alpha or 0): result and result.first_alpha,
        "other model": session.worklist.is_outdated(entry),
        "⚠ review not saved": entry.review_log and entry.review_log.unsaved,
    }
    return " · ".join(remark for remark, holds in remarks.items() if holds)


def _case_remarks(case: Case) -> str:
    own = case.own
    read = sum(map(bool, own.answers))
    progress = f"✓ {own.diagnosis}" if own.diagnosis and all(own.answers) else f"{read} read"
    return f"⚠ {len(case.absent)} missing · " * bool(case.absent) + f"{progress} · {own.standing}"
