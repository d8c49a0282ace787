"""`ufcmil reviews`: the tables of all reviews, the agreement, the audit and each case's report."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...base.errors import UfcmilError, count_with_noun, short_list
from ...base.files import require_writable, text_digest
from ...base.progress import Progress, with_progress
from ...model.card import ModelCard
from ...reviews.cases.agreement import agreements, differences
from ...reviews.cases.audit import audit
from ...reviews.cases.case import Case
from ...reviews.cases.case_read import CaseRead
from ...reviews.reads import owner_of
from ...reviews.storage.store import UnlistedReviews
from ...tables.csv_file import write_csv
from . import audit_wording, review_tables
from .report import case_page

_REPORTS = "reports"
_LONGEST_NAME = 60
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class WrittenReviews(NamedTuple):
    summary: list[str]
    problems: list[str]


def write_reviews(
    out: Path,
    cases: Sequence[Case],
    unlisted: Sequence[UnlistedReviews],
    card: ModelCard | None,
    reader: str | None,
    progress: Progress,
) -> WrittenReviews:
    """Write the tables, and a report for each case, to the folder `out`.

    `unlisted` are the reviews of slides that are gone, and `card` is the chosen model's. With a
    `reader`, only that reader's cases get reports.
    """
    require_writable(out)
    cases = sorted(cases, key=lambda case: case.name.casefold())
    audits = audit(cases, card)
    agreed, differing = agreements(cases), differences(cases)
    leading = {case: read for case in cases if (read := _leading_read(case, reader))}
    names, listed = _report_names(list(leading)), review_tables.all_reviews(cases, unlisted)
    tables = {
        "reviews": review_tables.reviews_table(listed),
        "case_reviews": review_tables.cases_table(cases, names),
        "findings": review_tables.findings_table(e for case in cases for e in case.reads),
        "history": review_tables.history_table(listed),
        "agreement": review_tables.agreement_table(agreed),
        "differences": review_tables.differences_table(differing),
        "audit": review_tables.audit_table(audits),
    }
    for name, table in tables.items():
        write_csv(out / f"{name}.csv", *table)
    problems = []
    for case in with_progress(list(leading), progress, "Writing reports"):
        try:
            page = case_page(case, leading[case], audits)
            for suffix in (".html", ".pdf"):
                page.write(out / _REPORTS / f"{names[case]}{suffix}")
        except UfcmilError as error:
            problems.append(str(error))

    readers = sorted({read.title for case in cases for read in case.reads})
    summary = [
        f"{count_with_noun(len(listed), 'review')}, "
        f"by {short_list(readers) or 'readers of slides that are gone'}."
    ]
    if gone := sum(not each.found for each in listed):
        summary.append(f"{gone} are of slides that are gone or replaced.")
    summary += (
        f"{each.first} and {each.second} agree on {each.agreed} of {each.compared} {each.unit}; "
        f"Cohen's κ with its 95% interval: {each.kappa_in_words}."
        for each in agreed
    )
    summary += audit_wording.describe(audits)
    if stale := sorted({path.stem for path in (out / _REPORTS).glob("[!.]*")} - {*names.values()}):
        summary.append(f"These reports are an earlier run's, and not renewed: {short_list(stale)}.")
    where = f"The tables and {count_with_noun(len(names), 'report')} are in {out}."
    return WrittenReviews([*summary, where], problems)


def report_name(case: Case) -> str:
    """A case's name as a file name that is valid on any system."""
    safe = re.sub(r"[^\w.-]+", "_", case.name)[:_LONGEST_NAME].strip("._-")
    if safe == case.name and not _WINDOWS_DEVICES.match(safe):
        return safe
    return f"case-{safe}-{text_digest(case.name)[:6]}"


def _report_names(cases: list[Case]) -> dict[Case, str]:
    times: Counter[str] = Counter()
    names = {}
    for case in cases:
        name = report_name(case)
        times[key := name.casefold()] += 1
        names[case] = name if times[key] == 1 else f"{name}~{times[key]}"
    return names


def _leading_read(case: Case, reader: str | None) -> CaseRead | None:
    """That reader's read; or else the one that was signed last, or that is most complete."""
    if reader:
        return next((read for read in case.reads if read.owner == owner_of(reader)), None)

    def rank(read: CaseRead) -> tuple[str, int, bool]:
        return read.signed.at if read.signed else "", sum(map(bool, read.answers)), bool(read.owner)

    return max(case.reads, key=rank, default=None)
