"""The worklist: which slides are on it, in what order, and which needs the model next."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..base.errors import UfcmilError
from ..base.files import file_sha256
from ..base.settings import Classes, Zoom
from ..results.locating import slide_of
from ..results.result import Result
from ..results.review import CLASSES_WITHOUT_MODEL, ReviewState
from ..results.review_file import login_name
from ..results.storage import load_result
from ..results.summary import WITHOUT_VERDICT, Outcome
from ..slide.finding import find_slides, slide_id
from ..trained.card import MODEL_FORMAT, ModelCard
from .entry import Entry
from .stored import result_folders, written_at


@dataclass(frozen=True)
class Model:
    path: Path
    sha256: str
    card: ModelCard

    @classmethod
    def read(cls, path: Path) -> "Model":
        card, _ = MODEL_FORMAT.read(path)
        return cls(path, file_sha256(path), card)


def outcome_of(entry: Entry) -> Outcome | None:
    return entry.held.standing.outcome if entry.held else None


def _doubt(entry: Entry) -> tuple[int, float]:
    """The sort key: needs review, failed, unfamiliar, the rest; the least confident first."""
    if entry.held is None:
        return (1 if entry.error else 4, 0)
    standing = entry.held.standing
    group = 0 if standing.outcome in WITHOUT_VERDICT else 2 if standing.unfamiliar else 3
    return group, standing.confidence


BY_NAME, BLIND_FILTERS = "By name", ("All", "Not reviewed", "Reviewed")
_OUTCOMES = (Outcome.POSITIVE, Outcome.NEEDS_REVIEW, Outcome.NOT_CALIBRATED, Outcome.NEGATIVE, None)
ORDERS: dict[str, Callable[[Entry], tuple[float, ...]]] = {
    "Doubtful first": _doubt,
    "Positive first": lambda entry: (_OUTCOMES.index(outcome_of(entry)),),
    BY_NAME: lambda entry: (),
}
FILTERS: dict[str, Callable[[Entry], bool]] = {
    "All": lambda entry: True,
    "Needs review": lambda entry: outcome_of(entry) in WITHOUT_VERDICT,
    "Positive": lambda entry: outcome_of(entry) == Outcome.POSITIVE,
    "Negative": lambda entry: outcome_of(entry) == Outcome.NEGATIVE,
    "No result": lambda entry: entry.scores is None,
    "Not reviewed": lambda entry: entry.review.state != ReviewState.REVIEWED,
    "Reviewed": lambda entry: entry.review.state == ReviewState.REVIEWED,
}


class Worklist:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.current: Entry | None = None
        self.model: Model | None = None
        self.zoom = Zoom.FULL
        self.reader = login_name()
        self.blind = False  # then neither the order nor a filter tells of the model's answers
        self._alphas: dict[str, float] = {}  # as chosen for this list, by the model's SHA-256
        self.order, self.filter, self.search = next(iter(ORDERS)), next(iter(FILTERS)), ""

    def replace(self, entries: list[Entry]) -> None:
        self.entries, self.current, self._alphas = entries, None, {}
        self._name_entries()
        entries.sort(key=lambda entry: entry.name.casefold())

    def add(self, slide: Path) -> Entry:
        """The slide's entry, which is new unless the slide is listed."""
        real = slide.resolve()
        entry = next((entry for entry in self.entries if entry.path.resolve() == real), None)
        if entry is None:
            self.entries.append(entry := Entry(slide))
            self._name_entries()
        return entry

    def set_reader(self, reader: str) -> None:
        self.reader = reader
        for entry in self.entries:
            entry.read_by(reader)

    def ordered(self) -> list[Entry]:
        order = ORDERS[BY_NAME if self.blind else self.order]
        return sorted(self.entries, key=lambda entry: (order(entry), entry.name.casefold()))

    def rows(self) -> list[Entry]:
        """The entries to list. The open one is always there, so that "next" has a start."""
        wanted = FILTERS["All" if self.blind and self.filter not in BLIND_FILTERS else self.filter]
        text = self.search.casefold()
        return [
            entry
            for entry in self.ordered()
            if entry is self.current or (wanted(entry) and text in entry.name.casefold())
        ]

    def neighbour(self, step: int) -> Entry | None:
        """The row so many steps on. It goes round, since rows move as their results come in."""
        rows = self.rows()
        if self.current not in rows:
            return next(iter(rows), None)
        return rows[(rows.index(self.current) + step) % len(rows)]

    def first(self, needs: Callable[[Entry], bool]) -> Entry | None:
        """The first entry that needs something, with the open slide before all others."""
        return next(
            (entry for entry in (self.current, *self.entries) if entry and needs(entry)), None
        )

    def is_outdated(self, entry: Entry) -> bool:
        """Whether its result is another model's than the chosen one."""
        return bool(self.model and entry.scores and entry.scores.model.sha256 != self.model.sha256)

    def would_redo(self, entry: Entry) -> bool:
        """Whether its result is another model's, or guided while full zoom is chosen."""
        guided = entry.scores is not None and entry.scores.card.zoom == Zoom.GUIDED
        return self.is_outdated(entry) or bool(self.model and guided and self.zoom == Zoom.FULL)

    def needs_analysis(self, entry: Entry) -> bool:
        lacking = entry.scores is None or (self.would_redo(entry) and not entry.chosen)
        return lacking and entry.error is None

    def needs_exploring(self, entry: Entry) -> bool:
        return bool(entry.to_explore and self.model and not self.is_outdated(entry))

    def set_alpha(self, alpha: float, model_sha256: str) -> None:
        """Set α for all of a model's slides: one chosen slide by slide promises nothing."""
        self._alphas[model_sha256] = alpha
        for entry in self.entries:
            self.apply_alpha(entry)

    def apply_alpha(self, entry: Entry, otherwise: float | None = None) -> None:
        """Bring an entry's result to the α that was chosen for its model."""
        if entry.scores and (alpha := self._alphas.get(entry.scores.model.sha256, otherwise)):
            entry.set_alpha(alpha)

    def take(self, entry: Entry, result: Result) -> None:
        """Give an entry a new result, at the α that the model's other results were given."""
        earlier = (
            other.calibration.alpha
            for other in (each.scores for each in self.entries)
            if other
            and other.first_alpha
            and other.calibration
            and other.model.sha256 == result.model.sha256
        )
        alpha, before = next(earlier, None), entry.scores
        if before and before.calibration and before.model.sha256 == result.model.sha256:
            # A guided result is completed under the promise that it was made with.
            first_alpha = before.first_alpha or before.calibration.alpha
            card = result.card.at_alpha(first_alpha, before.calibration.rule)
            result = replace(result, card=card)
        entry.take(result)
        self.apply_alpha(entry, alpha)

    def _name_entries(self) -> None:
        """Name each entry by its slide's id, or as much of its path as tells it apart."""
        ids = Counter(slide_id(entry.path.name) for entry in self.entries)
        files = Counter(entry.path.name for entry in self.entries)
        for entry in self.entries:
            entry.read_by(self.reader)
            file = entry.path.name
            in_folder = file if files[file] == 1 else f"{entry.path.parent.name}/{file}"
            entry.rename(slide_id(file) if ids[slide_id(file)] == 1 else in_folder)


def common_classes(entries: Iterable[Entry]) -> Classes:
    """The classes that most verdicts were given among. A model's go before those without one."""
    given = Counter(each.review.classes for each in entries if each.review.verdict)
    named = (each for each, _ in given.most_common() if each not in (None, CLASSES_WITHOUT_MODEL))
    return next(named, None) or CLASSES_WITHOUT_MODEL


def entries_in(folder: Path, mpp: float | None = None) -> tuple[list[Entry], list[str]]:
    """A folder's slides, or else its results' slides; and what had to be left out."""
    results = result_folders(folder)
    try:
        entries = [Entry(path, mpp=mpp) for path in find_slides(folder)]
    except UfcmilError:
        if not results:
            raise
        return _entries_of(results)
    offer_results(entries, results)
    return entries, []


def offer_results(entries: list[Entry], folders: list[Path]) -> list[Entry]:
    """Give each entry the folders named after its slide. Returns the entries that got some."""
    by_name = defaultdict(list)
    for folder in folders:
        by_name[folder.name].append(folder)
    offered = []
    for entry in entries:
        if named := by_name[slide_id(entry.path.name)] + by_name[entry.path.name]:
            entry.offer(named)
            offered.append(entry)
    return offered


def _entries_of(results: list[Path]) -> tuple[list[Entry], list[str]]:
    """An entry for each result's slide, which gets the newest if it has several."""
    entries, problems = {}, []
    for folder in sorted(results, key=written_at):
        try:
            slide = slide_of(folder, load_result(folder))
            entries[slide] = Entry(slide, chosen=folder)
        except UfcmilError as error:
            problems.append(str(error))
    if not entries:
        raise UfcmilError(problems[0])
    return list(entries.values()), problems
