"""The tables of all readers' reviews. Each `*_table` function returns a header and rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...base import units
from ...reviews.cases.agreement import Agreement, Difference, readers_in
from ...reviews.cases.audit import AuditSummary
from ...reviews.cases.case import Case
from ...reviews.cases.case_read import CaseRead
from ...reviews.history import describe_conflicts
from ...reviews.marks.rulers import ruler_line, ruler_px
from ...reviews.node_count import EXTENSION, CountedDeposit, NodeCount, NodeState
from ...reviews.reads import MODEL, Read, edits_in_order
from ...reviews.storage.store import UnlistedReviews
from ...tables.file_names import distinct_names
from ..wording.findings import node_names
from .audit_wording import ALARM_NAMES

Table = tuple[Sequence[str], Iterable[Sequence[object]]]


class SlideReview(NamedTuple):
    """A review, with its slide's name, patient, scale and model verdict if the slide is `found`."""

    slide: str
    read: Read
    patient: str = ""
    mpp: float | None = None
    verdict: str = ""
    found: bool = False


def all_reviews(cases: Sequence[Case], unlisted: Sequence[UnlistedReviews]) -> list[SlideReview]:
    listed = [
        SlideReview(entry.name, read, entry.patient, entry.scale_for(read.review), verdict, True)
        for case in cases
        for entry, verdict in zip(case.entries, case.slide_verdicts, strict=True)
        for read in entry.reads
    ]
    paths = [entry.path for case in cases for entry in case.entries]
    paths = list(dict.fromkeys([*paths, *(each.slide for each in unlisted)]))
    names = dict(zip(paths, distinct_names(paths), strict=True))
    listed += (SlideReview(names[each.slide], read) for each in unlisted for read in each.reads)
    return sorted(listed, key=lambda each: (each.slide.casefold(), each.read.title.casefold()))


def reviews_table(listed: Sequence[SlideReview]) -> Table:
    header = (
        *("slide_id", "reader", "verdict", "blind", "note", "patient_id", "blind_verdict"),
        *("longest_ruler_mm", "outlines", "regions_confirmed", "regions_rejected"),
        *("model_verdict", "saved", "slide_found", "conflict"),
    )
    return header, map(_review_row, listed)


def history_table(listed: Sequence[SlideReview]) -> Table:
    rows = (
        (e.at, listed[n].slide, listed[n].read.title, e.by, e.account, e.what, e.before, e.after)
        for e, n in edits_in_order(each.read for each in listed)
    )
    return ("time", "slide_id", "review", "by", "account", "what", "before", "after"), rows


def cases_table(cases: Sequence[Case], reports: dict[Case, str]) -> Table:
    header = (
        *("patient_id", "reader", "verdict", "blind", "slides", "positive_slides"),
        *("largest_focus_mm", "signed_out", "comment", "model_verdict", "slide_ids", "report"),
        *("amendments", "nodes_examined", "nodes_positive", "nodes_isolated_cells"),
        *("nodes_undetermined", "size_class", "extranodal_extension", "deposits_outside"),
        "other_stains",
    )
    rows = (
        _case_row(case, read, reports.get(case, ""))
        for case in cases
        for read in filter(None, (*case.reads, case.consensus))
    )
    return header, rows


def findings_table(reads: Iterable[CaseRead]) -> Table:
    """A row for each deposit, and one for each node that has none."""
    header = (
        *("patient_id", "reader", "slide_id", "block", "stain", "node", "node_state", "sections"),
        *("x", "y", "length_mm", "size_class", "extranodal_extension", "signed_out"),
    )
    return header, (row for read in reads for row in _findings_rows(read))


def agreement_table(agreements: Sequence[Agreement]) -> Table:
    header = (
        *("first", "second", "unit", "compared", "agreed", "blind", "undecided"),
        *("kappa", "kappa_low", "kappa_high"),
    )
    return header, ((*each[:-1], *(each.kappa or ("", "", ""))) for each in agreements)


def differences_table(differences: Sequence[Difference]) -> Table:
    readers = readers_in(differences)
    header = ("slide_id", "patient_id", "readers_differ", "consensus", "model_verdict")
    rows = (
        (
            *(each.name, each.patient, each.between_readers, each.consensus),
            *(each.answers.get(name, "") for name in (MODEL, *readers)),
        )
        for each in differences
    )
    return (*header, *(f"by_{name}" for name in readers)), rows


def audit_table(audits: AuditSummary) -> Table:
    header = (
        *("model", "rule", "group", "promised", "cases", "wrong", "needs_review"),
        *("observed", "observed_low", "observed_high", "warning", "warned_at_case"),
    )
    rows = (
        (
            *(audit.model, audit.calibration.rule, rate.group.name),
            audit.calibration.alpha if rate.group.promised else "",
            *(rate.cases, rate.errors, rate.undecided, rate.errors / rate.cases),
            *(*rate.interval, ALARM_NAMES[rate.alarm], rate.warned_at or ""),
        )
        for audit in audits.each
        for rate in audit.rates
    )
    return header, rows


def _case_row(case: Case, read: CaseRead, report: str) -> Sequence[object]:
    counted = [each.name for n, each in enumerate(read.slides) if n not in read.other_stains]
    counted += (name for name in case.absent if name not in case.absent_stains)
    return (
        *(case.patient, read.title, read.diagnosis, read.blind, len(counted)),
        "" if case.classes.negative is None else read.positive_slides,
        _millimetres(read.count.largest),
        *((read.signed.at, read.signed.comment) if read.signed else ("", "")),
        *(case.answer.verdict_name if case.answer else "", ";".join(counted), report),
        read.last_sign_out.amendment if read.last_sign_out else "",
        *_node_cells(read.count),
        ";".join([*(read.slides[n].name for n in read.other_stains), *case.absent_stains]),
    )


def _millimetres(deposit: CountedDeposit | None) -> float | str:
    return units.millimetres(deposit.size_um) if deposit and deposit.size_um else ""


def _node_cells(count: NodeCount) -> Sequence[object]:
    if not count.nodes:
        return [""] * 7
    return (
        *(len(count.nodes), len(count.positive)),
        *map(count.with_state, (NodeState.ISOLATED_CELLS, NodeState.UNDETERMINED)),
        count.largest.state.label if count.largest else "",
        EXTENSION[count.extension] if count.positive or count.extension else "",
        len(count.outside),
    )


def _findings_rows(read: CaseRead) -> Iterator[Sequence[object]]:
    count, slides = read.count, read.findings.slides
    signed, names = read.signed.at if read.signed else "", [each.name for each in slides]

    def row(slide: int, node: Sequence[object], deposit: Sequence[object]) -> Sequence[object]:
        where = (slides[slide].name, slides[slide].block, slides[slide].stain_name)
        return (read.patient, read.title, *where, *node, *deposit, signed)

    def cells(deposit: CountedDeposit, in_node: bool) -> Sequence[object]:
        centre = map(round, ruler_line(deposit.ruler).centroid.coords[0])
        classed = (deposit.state.label, EXTENSION[deposit.extension]) if in_node else ("", "")
        return (*centre, _millimetres(deposit), *classed)

    for number, node in enumerate(count.nodes, 1):
        own = (number, node.state.label, node_names(node, names))
        yield from (row(each.slide, own, cells(each, True)) for each in node.deposits)
        if not node.deposits:
            yield row(node.names[0].slide, own, [""] * 5)
    for state, deposits in (
        ("outside" * bool(count.nodes), count.outside),
        ("unassigned", count.unassigned),
    ):
        yield from (row(each.slide, ("", state, ""), cells(each, False)) for each in deposits)


def _review_row(listed: SlideReview) -> Sequence[object]:
    review, mpp = listed.read.review, listed.read.review.mpp or listed.mpp
    longest = max(map(ruler_px, review.rulers), default=0) * (mpp or 0)
    return (
        *(listed.slide, listed.read.title, review.answer, review.blind, review.note),
        *(review.patient.strip() or listed.patient, review.blind_answer),
        units.millimetres(longest) or "",
        *(len(review.strokes), review.regions_confirmed, review.regions_rejected),
        *(listed.verdict, review.saved, listed.found, " ".join(describe_conflicts(review))),
    )
