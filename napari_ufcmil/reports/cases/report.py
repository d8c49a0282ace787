"""A case's report: the reader's diagnosis first, then the model's opinion.

Once it is signed, it shows what was signed, and all that came later stands apart.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

import numpy as np

from ...base import units
from ...base.errors import UfcmilError, count_with_noun, short_list
from ...results.ruling import Outcome
from ...reviews.audit import AuditSummary
from ...reviews.case import Case
from ...reviews.case_read import CaseRead
from ...reviews.review import Review
from ...reviews.sign_out import Opinion, ReportFindings, SignOut
from ...slide.renderer import SlideRenderer
from ...slide.slide import open_slide
from ..drawing import chosen_picture
from ..page import Block, Page
from ..wording.verdicts import OUTCOME_COLOURS, describe_places
from . import audit_wording
from .signing import opinion_of, pictured

_PAGE_NOTE = "UFC-MIL · For research; not a medical device"
_NO_OPINION = "No model's opinion is part of this report."
_MOST_NEGATIVE_ROWS = 12


def case_page(case: Case, read: CaseRead, audits: AuditSummary | None) -> Page:
    """The report of one reader's read of a case.

    Without `audits`, it is for a blind reader, and has neither the model's nor colleagues' answers.
    """
    last = read.last_sign_out
    signed = last if last and last.findings else None
    findings = (signed and signed.findings) or read.findings
    opinion = None if audits is None else signed.opinion if signed else opinion_of(case)
    title = f"Case {findings.patient}" if findings.patient else findings.slides[0].name
    page = Page(title, _PAGE_NOTE)
    page.blocks += _diagnosis(read, findings)
    pictures, problems = _pictures(case, read, findings, signed)
    page.add_pictures(pictures)
    page.blocks += (Block("warning", problem) for problem in problems)
    page.blocks.append(Block("heading", "The model's opinion"))
    page.blocks += _verdict(opinion) if opinion else [Block("text", _NO_OPINION)]
    page.blocks += _slides(read.title, findings, opinion)
    if opinion:
        page.blocks.append(Block("heading", "Model card"))
        page.blocks += (Block("fine", f"{text}.", f"{name}:") for name, text in opinion.card)
    if audits and (later := list(_unsigned_context(case, read, audits, signed))):
        page.blocks.append(Block("heading", "Not part of the signed report" if signed else "Also"))
        page.blocks += later
    return page


def local_time(at: str) -> str:
    return f"{datetime.fromisoformat(at).astimezone():%Y-%m-%d %H:%M}"


def _diagnosis(read: CaseRead, findings: ReportFindings) -> Iterator[Block]:
    yield Block("heading", f"Diagnosis by {read.title}")
    yield Block("lead", findings.counts, findings.diagnosis or "No diagnosis yet")
    last, blind = read.last_sign_out, " Read blind." * findings.blind
    state = _when(last) if last and last.findings else read.sign_out_state.capitalize()
    yield Block("text", f"{state}.{blind}")
    if last and last.comment:
        yield Block("text", last.comment)
    if findings.absent:
        yield Block("warning", f"Slides of this case are missing: {short_list(findings.absent)}.")
    for earlier, amendment in reversed(list(pairwise(read.sign_outs))):
        yield Block("text", _amended(earlier, amendment), f"Amendment {amendment.amendment}:")
    if read.unsigned_changes:
        changes = "; ".join(read.unsigned_changes)
        yield Block("warning", f"Changed since sign-out, and not yet signed: {changes}.")


def _when(signed: SignOut) -> str:
    return f"{'Amended' if signed.amendment else 'Signed out'} {local_time(signed.at)}"


def _amended(earlier: SignOut, amendment: SignOut) -> str:
    """What an amendment changed, and the report that it replaces."""
    old, new = earlier.findings, amendment.findings
    changes = new.changes_since(old) if old and new else []
    changes += ["the comment changed"] * (earlier.comment != amendment.comment)
    said = [old.diagnosis, old.counts] if old else []
    said += [f"“{earlier.comment}”"] * bool(earlier.comment)
    replaced = f"It replaces the report of {local_time(earlier.at)}"
    replaced += f" ({'; '.join(filter(None, said))})" * bool(said)
    return f"{'; '.join(changes)}. " * bool(changes) + f"{replaced}."


def _pictures(
    case: Case, read: CaseRead, findings: ReportFindings, signed: SignOut | None
) -> tuple[list[tuple[np.ndarray, str]], list[str]]:
    """The report's pictures with their captions, and why any is lacking."""
    places = {slide.digest[:16]: n for n, slide in enumerate(read.slides)}
    found, problems = [], []
    for slide in (findings.slides[n] for n in pictured(findings)):
        problem = f"{slide.name} cannot be read, so there is no picture of it."
        if (place := places.get(slide.digest)) is None:
            problems.append(problem)
            continue
        marks = read.reviews[place]
        if signed and signed.covers:
            marks = marks.legacy or marks
        elif signed:
            outlines = next((e.outlines for e in marks.sign_outs if e.at == signed.at), ())
            marks = Review(rulers=slide.rulers, strokes=outlines)
        try:
            with open_slide(case.entries[place].path) as opened:
                renderer, mpp = SlideRenderer(opened), slide.mpp
                for box in slide.pictures or [(0, 0, *opened.size)]:
                    wide = f", {units.format_length((box[2] - box[0]) * mpp)} wide" if mpp else ""
                    found.append((chosen_picture(renderer, box, marks), f"{slide.name}{wide}"))
        except UfcmilError:
            problems.append(problem)
    return found, problems


def _verdict(opinion: Opinion) -> Iterator[Block]:
    yield Block("banner", opinion.summary, opinion.headline, OUTCOME_COLOURS[opinion.outcome])
    yield from (Block("warning", warning) for warning in opinion.warnings)
    yield Block("text", opinion.promise)
    if opinion.small_print:
        yield Block("fine", opinion.small_print)


def _slides(reader: str, findings: ReportFindings, opinion: Opinion | None) -> Iterator[Block]:
    """A row for each slide. In a large case, those that all call negative are only counted."""
    negative, large = findings.classes.negative_name, len(findings.slides) > _MOST_NEGATIVE_ROWS
    rows, plain = [], Counter[str]()
    for n, slide in enumerate(findings.slides):
        said = [slide.answer, *([opinion.slides[n]] if opinion else [])]
        is_plain = slide.answer and {*said} <= {negative, describe_places(0), ""}
        if is_plain and large and not (slide.measured or slide.note):
            plain[slide.answer] += 1
        else:
            rows.append([slide.name, *(each or "–" for each in said), slide.measured, slide.note])
    yield Block("heading", "Slides")
    header = ["Slide", reader, *["Model"] * bool(opinion), "Measured", "Note"]
    yield Block("table", rows=[header, *rows])
    whose = "reader's " if opinion and opinion.outcome == Outcome.NOT_CALIBRATED else ""
    for name, count in plain.items():
        rest = count_with_noun(count, "slide")
        yield Block("text", f"On the other {rest}, every {whose}answer is “{name}”.")


def _unsigned_context(
    case: Case, read: CaseRead, audits: AuditSummary, signed: SignOut | None
) -> Iterator[Block]:
    """The current state of other reads and of the audit, and any newer opinion of a model."""
    for other in filter(None, (*case.reads, case.consensus)):
        if other.owner != read.owner:
            yield Block("text", _summary(other, read), f"{other.title}:")
    if signed and (now := opinion_of(case)):
        then = signed.opinion
        if then is None or (then.headline, then.card) != (now.headline, now.card):
            yield Block("text", dict(now.card)["File"], "The model's opinion now:")
            yield from _verdict(now)
    for audit in audits.each:
        if case.answer and audit.model == case.answer.model.label:
            said = f"Audit: {audit_wording.conclusion(audit)}"
            yield Block("warning" if audit.alarm else "fine", said)


def _summary(other: CaseRead, read: CaseRead) -> str:
    counts = f" ({other.counts})" if other.counts else ""
    pairs = list(zip(other.slides, other.answers, read.slides, read.answers, strict=True))
    differing = [
        f"{slide.name} is “{said}”" for slide, said, _, own in pairs if said not in (own, "")
    ]
    differing += (
        f"{slide.name} is read at {slide.mpp:g} µm/px"
        for slide, _, own, _ in pairs
        if slide.mpp and slide.mpp != own.mpp
    )
    summary = f"{other.diagnosis or 'no diagnosis yet'}{counts}{', read blind' * other.blind}."
    return summary + f" In this read {'; '.join(differing)}." * bool(differing)
