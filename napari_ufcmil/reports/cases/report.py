"""A case's report: the reader's findings first, and two lines of the model's at the end.

Once it is signed, it shows what was signed, and all that came later stands apart.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

from ...base.errors import count_with_noun, short_list
from ...reviews.cases.audit import AuditSummary
from ...reviews.cases.case import Case
from ...reviews.cases.case_read import CaseRead
from ...reviews.sign_out import Opinion, ReportFindings, SignOut
from ..page import Block, Page
from ..wording.findings import SIZE_RULES, lead_of, node_table, slide_diagnosis
from ..wording.verdicts import NO_OPINION
from . import audit_wording
from .pictures import report_pictures
from .signing import opinion_of

_MOST_NEGATIVE_ROWS = 12
_PICTURE_MM = 76


def case_page(case: Case, read: CaseRead, audits: AuditSummary | None) -> Page:
    """The report of one reader's read of a case.

    Without `audits`, it is for a blind reader, and has neither the model's nor colleagues' answers.
    """
    last = read.last_sign_out
    signed = last if last and last.findings else None
    findings = (signed and signed.findings) or read.findings
    opinion = None if audits is None else signed.opinion if signed else opinion_of(case)
    title = f"Case {findings.patient}" if findings.patient else findings.slides[0].name
    page = Page(title)
    page.blocks += _diagnosis(read, findings)
    if findings.count.nodes:
        names = [each.name for each in findings.slides]
        page.blocks.append(Block("heading", "Lymph nodes"))
        page.blocks.append(Block("table", rows=node_table(findings.count, names)))
        page.blocks.append(Block("fine", SIZE_RULES))
    page.blocks += _slides(findings)
    pictures, problems = report_pictures(case, read, findings, signed)
    page.blocks.append(Block("heading", "Pictures"))
    keys = {
        "Teal outlines are nodes.": findings.count.nodes,
        "Orange outlines are roughly where tumour was confirmed.": findings.count.deposits,
        "Black outlines are tumour outside the nodes.": findings.count.nodes
        and findings.count.outside,
    }
    page.blocks.append(Block("fine", " ".join(text for text, shown in keys.items() if shown)))
    page.add_pictures(pictures, 2, _PICTURE_MM)
    page.blocks += (Block("warning", problem) for problem in problems)
    page.blocks.append(Block("heading", "The model's opinion"))
    page.blocks += _two_lines(opinion) if opinion else [Block("text", NO_OPINION)]
    if audits and (later := list(_unsigned_context(case, read, audits, signed))):
        page.blocks.append(Block("heading", "Not part of the signed report" if signed else "Also"))
        page.blocks += later
    return page


def local_time(at: str) -> str:
    return f"{datetime.fromisoformat(at).astimezone():%Y-%m-%d %H:%M}"


def _diagnosis(read: CaseRead, findings: ReportFindings) -> Iterator[Block]:
    yield Block("heading", f"Diagnosis by {read.title}")
    headline, details = lead_of(findings)
    yield Block("lead", strong=headline)
    yield Block("lead", details)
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
    said = [old.label(old.diagnosis), *old.counts] if old else []
    said += [f"“{earlier.comment}”"] * bool(earlier.comment)
    replaced = f"It replaces the report of {local_time(earlier.at)}"
    replaced += f" ({'; '.join(filter(None, said))})" * bool(said)
    return f"{'; '.join(changes)}. " * bool(changes) + f"{replaced}."


def _two_lines(opinion: Opinion) -> list[Block]:
    return [Block("text", opinion.said), Block("fine", opinion.basis)]


def _slides(findings: ReportFindings) -> Iterator[Block]:
    """A row for each slide. In a large case, the plainly negative ones are only counted."""
    large = len(findings.slides) > _MOST_NEGATIVE_ROWS
    negative = findings.label(findings.classes.negative_name or "")
    rows, plain = [["Slide", "Block", "Stain", "Diagnosis", "Other measurements", "Note"]], 0
    for n, slide in enumerate(findings.slides):
        answer = slide_diagnosis(findings, n)
        if large and answer == negative and not (slide.measured or slide.note):
            plain += 1
            continue
        rows.append([slide.name, slide.block, slide.stain_name, answer, slide.measured, slide.note])
    yield Block("heading", "Slides")
    if rows[1:]:
        filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
        yield Block("table", rows=list(zip(*filled, strict=True)))
    if plain:
        rest = f"{'other ' * bool(rows[1:])}{count_with_noun(plain, 'slide')}"
        yield Block("text", f"On the {rest}, the diagnosis is “{negative}”.")


def _unsigned_context(
    case: Case, read: CaseRead, audits: AuditSummary, signed: SignOut | None
) -> Iterator[Block]:
    """The current state of other reads and of the audit, and an opinion that was not signed."""
    for other in filter(None, (*case.reads, case.consensus)):
        if other.owner != read.owner:
            yield Block("text", _summary(other, read), f"{other.title}:")
    if signed and not signed.opinion and (now := opinion_of(case)):
        yield from _two_lines(now)
    for audit in audits.each:
        if audit.alarm and case.answer and audit.model == case.answer.model.label:
            yield Block("fine", f"Audit of the model: {audit_wording.conclusion(audit)}")


def _summary(other: CaseRead, read: CaseRead) -> str:
    counts = f" ({'; '.join(other.counts)})" if other.counts else ""
    pairs = list(zip(other.slides, other.answers, read.slides, read.answers, strict=True))
    differing = [
        f"{slide.name} is “{other.label(said)}”"
        for slide, said, _, own in pairs
        if said not in (own, "")
    ]
    differing += (
        f"{slide.name} is read at {slide.mpp:g} µm/px"
        for slide, _, own, _ in pairs
        if slide.mpp and slide.mpp != own.mpp
    )
    diagnosis = other.label(other.diagnosis) or "no diagnosis yet"
    summary = f"{diagnosis}{counts}{', read blind' * other.counted_blind}."
    return summary + f" In this read {'; '.join(differing)}." * bool(differing)
