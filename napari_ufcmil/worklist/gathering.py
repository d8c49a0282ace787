"""A folder's slides with all their reviews and results, read without a window or any change."""

from pathlib import Path
from typing import NamedTuple

from ..base.errors import UfcmilError, some_of
from ..base.progress import Progress, counted
from ..base.text import plain
from ..reviews.entry import Entry
from ..reviews.reads import CONSENSUS, Read, owner_of
from ..reviews.storage.folders import slide_folders_below
from ..tables.file_names import distinct_names
from .stored import look_up, result_folders
from .worklist import Model, Worklist, entries_in, offer_results

_NOBODY = "\0"  # a name that no reader can type


class Stray(NamedTuple):
    """A review whose slide is gone, or was replaced by another scan."""

    name: str
    read: Read


class Gathered(NamedTuple):
    """`problems` are files that cannot be read."""

    worklist: Worklist
    strays: list[Stray]
    warnings: list[str]
    problems: list[str]


def gathered(
    folder: Path,
    table: Path | None,
    results: Path | None,
    model: Path | None,
    reader: str | None,
    progress: Progress,
) -> Gathered:
    worklist = Worklist()
    worklist.reader, worklist.model = reader or _NOBODY, Model.read(model) if model else None
    try:
        entries, warnings = entries_in(folder)
    except UfcmilError as error:
        if not slide_folders_below(folder):
            raise
        entries, warnings = [], [str(error)]
    worklist.replace(entries, folder)
    if results and not offer_results(entries, result_folders(results)):
        raise UfcmilError(
            f"{results}: holds no result named after a slide in {folder}. "
            "Give the --out folder of `ufcmil predict`."
        )
    warnings += worklist.group_by(table, store=False) if table and entries else []
    for entry in counted(entries, progress, "Reading reviews"):
        entry.settle(look_up(entry, worklist.model_sha256))
    worklist.store.index.refresh()
    strays, problems = find_strays(worklist)
    reads = [read for entry in entries for read in entry.reads] + [each.read for each in strays]
    _require_reviews(folder, reader, reads, problems)
    warnings += filter(None, (_describe_conflicts(entries), *{entry.notice for entry in entries}))
    problems += filter(None, [worklist.problem])
    return Gathered(worklist, strays, warnings, problems)


def find_strays(worklist: Worklist) -> tuple[list[Stray], list[str]]:
    """The reviews that belong to no entry of a settled worklist; and all that cannot be read."""
    worklist.unlisted = unlisted = worklist.find_unlisted()
    listed = [entry.path for entry in worklist.entries]
    paths = list(dict.fromkeys([*listed, *(each.slide for each in unlisted)]))
    names = dict(zip(paths, distinct_names(paths), strict=True))
    strays = [Stray(names[each.slide], read) for each in unlisted for read in each.reads]
    logs = [entry.review_log for entry in worklist.entries if entry.review_log]
    problems = [problem for log in logs for problem in (*log.problems, *log.others_problems)]
    problems += (problem for each in unlisted for problem in each.problems)
    return strays, list(dict.fromkeys(problems))


def _require_reviews(folder: Path, reader: str | None, reads: list[Read], bad: list[str]) -> None:
    if not (reads or bad):
        raise UfcmilError(
            f"{folder}: none of its slides has a review. Diagnose some in `ufcmil view` first."
        )
    if reader and owner_of(reader) not in {read.owner for read in reads}:
        names = sorted({read.title for read in reads if read.owner != CONSENSUS})
        raise UfcmilError(f"{folder}: has no review by “{reader}”. Its readers: {some_of(names)}.")


def _describe_conflicts(entries: list[Entry]) -> str:
    conflicts = [
        f"{entry.name} (as {entry.patient})"
        for entry in entries
        if {plain(read.review.patient) for read in entry.reads} - {"", plain(entry.patient)}
    ]
    return (
        f"A reader gave another patient to slides that are taken so: {some_of(conflicts)}. "
        "To go by her ids, name her with --reader."
    ) * bool(conflicts)
