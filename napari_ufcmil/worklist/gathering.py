"""A folder's slides with all their reviews and results, read without a window or any change."""

from pathlib import Path
from typing import NamedTuple

from ..base.errors import UfcmilError, some_of
from ..base.places import REVIEWS, folders_for
from ..base.progress import Progress, counted
from ..base.text import plain
from ..reviews.review_folder import CONSENSUS, Read, listing, owner_of, read_review
from ..slide.deep_zoom.files import walk_past_tiles
from .entry import Entry
from .stored import look_up, result_folders
from .worklist import Model, Worklist, entries_in, offer_results

_NOBODY = "(nobody)"


class Stray(NamedTuple):
    """A review whose slide is gone, or was replaced by another scan."""

    slide: str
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
    kept = [parent for parent, _ in walk_past_tiles(folder) if parent.name == REVIEWS]
    try:
        entries, warnings = entries_in(folder)
    except UfcmilError as error:
        if not kept:
            raise
        entries, warnings = [], [str(error)]
    worklist.replace(entries)
    if results and not offer_results(entries, result_folders(results)):
        raise UfcmilError(
            f"{results}: holds no result named after a slide in {folder}. "
            "Give the --out folder of `ufcmil predict`."
        )
    warnings += worklist.group_by(table, store=False) if table and entries else []
    for entry in counted(entries, progress, "Reading reviews"):
        entry.settle(look_up(entry, worklist.model_sha256))
    strays, problems = find_strays(entries, kept)
    reads = [read for entry in entries for read in entry.reads] + [each.read for each in strays]
    _require_reviews(folder, reader, reads, problems)
    warnings += filter(None, (_describe_conflicts(entries), *{entry.notice for entry in entries}))
    problems += filter(None, [worklist.problem])
    return Gathered(worklist, strays, warnings, problems)


def find_strays(entries: list[Entry], folders: list[Path]) -> tuple[list[Stray], list[str]]:
    """The reviews in these folders and the entries' own that belong to no entry; and problems."""
    one_each = {entry.path.parent: entry.path for entry in entries}.values()
    folders = [*folders, *(each for slide in one_each for each in folders_for(slide, REVIEWS))]
    files = [entry.review_file for entry in entries if entry.review_file]
    taken = {(file.digest[:8], read.owner) for file in files for read in file.reads}
    strays, problems = [], [problem for file in files for problem in file.others.problems]
    for filed in (e for folder in dict.fromkeys(folders) for e in listing(folder).all()):
        if (filed.digest, filed.owner) not in taken:
            try:
                read = Read(filed.owner, read_review(filed.path), filed.path)
                strays.append(Stray(filed.slide, read))
            except UfcmilError as error:
                problems.append(str(error))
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
