"""The window's exports that hold a model's or a colleague's answers, which then count as seen."""

from datetime import datetime
from pathlib import Path

from ..base.files import unused_path
from ..base.progress import Progress
from ..reports.cases.report import case_page
from ..reports.cases.review_tables import findings_table
from ..reports.cases.worklist_export import write_worklist
from ..reviews.cases.audit import audit
from ..reviews.cases.case import Case
from ..reviews.cases.case_read import CaseRead
from ..reviews.entry import Entry
from ..tables.csv_file import write_csv
from .reviewed_folder import export_reviews
from .views import record_seen
from .worklist import Worklist


def write_case_report(worklist: Worklist, case: Case, blind: bool, path: Path) -> None:
    """Write the reader's report of a case. A `blind` one holds only the reader's own findings."""
    audits = None if blind else audit(worklist.cases(), worklist.card)
    case_page(case, case.own, audits).write(path)
    if not blind:
        _record_report(case)


def write_findings_table(read: CaseRead, path: Path) -> None:
    """Write one reader's nodes and deposits, which are no other's answers."""
    write_csv(path, *findings_table([read]))


def write_table(entries: list[Entry], path: Path) -> None:
    write_worklist(path, entries)
    record_seen(entry for entry in entries if entry.result)


def write_all_reviews(worklist: Worklist, parent: Path, progress: Progress) -> str:
    """Write all readers' tables and reports to a new folder, and return a message."""
    folder = unused_path(parent, f"readers-{datetime.now():%Y-%m-%d}")
    try:
        written = export_reviews(worklist, folder, None, progress)
    finally:  # the tables stay if the reports are cancelled
        for case in worklist.cases() if any(folder.glob("*.csv")) else ():
            if case.reads or case.consensus:
                _record_report(case)
    return " ".join([written.summary[-1], *written.problems])


def _record_report(case: Case) -> None:
    """Record a case as seen, if its report holds any answer other than the reader's."""
    by_colleague = case.consensus or any(read.owner != case.own.owner for read in case.reads)
    by_model = case.answer or any(signed.opinion for signed in case.own.sign_outs)
    if by_colleague or by_model:
        record_seen(case.entries)
