"""The worklist: which slides are on it, in what order, and which needs the model next."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..card import MODEL_FORMAT, ModelCard
from ..errors import UfcmilError
from ..files import file_sha256
from ..result import Result, load_result
from ..review import ReviewState
from ..settings import Zoom
from ..slide.formats import find_slides, slide_id
from ..summary import Outcome
from .case import Case, Held
from .stored import result_folders, slide_of, written_at


@dataclass(frozen=True)
class Model:
    path: Path
    sha256: str
    card: ModelCard

    @classmethod
    def read(cls, path: Path) -> "Model":
        card, _ = MODEL_FORMAT.read(path)
        return cls(path, file_sha256(path), card)


def outcome_of(case: Case) -> Outcome | None:
    return case.held.standing.outcome if case.held else None


def _doubt(case: Case) -> tuple[int, float]:
    """Needs review, then failed, then unfamiliar, then the rest; the least confident first."""
    if case.held is None:
        return (1 if case.error else 4, 0)
    standing = case.held.standing
    group = 0 if standing.outcome == Outcome.NEEDS_REVIEW else 2 if standing.unfamiliar else 3
    return group, standing.confidence


_OUTCOMES = (Outcome.POSITIVE, Outcome.NEEDS_REVIEW, Outcome.NEGATIVE, None)
ORDERS: dict[str, Callable[[Case], tuple[float, ...]]] = {
    "Doubtful first": _doubt,
    "Positive first": lambda case: (_OUTCOMES.index(outcome_of(case)),),
    "By name": lambda case: (),
}
FILTERS: dict[str, Callable[[Case], bool]] = {
    "All": lambda case: True,
    "Needs review": lambda case: outcome_of(case) == Outcome.NEEDS_REVIEW,
    "Positive": lambda case: outcome_of(case) == Outcome.POSITIVE,
    "Negative": lambda case: outcome_of(case) == Outcome.NEGATIVE,
    "No result": lambda case: case.result is None,
    "Not reviewed": lambda case: case.review.state != ReviewState.REVIEWED,
    "Reviewed": lambda case: case.review.state == ReviewState.REVIEWED,
}


class Worklist:
    def __init__(self) -> None:
        self.cases: list[Case] = []
        self.current: Case | None = None
        self.model: Model | None = None
        self.zoom = Zoom.FULL
        self._alphas: dict[str, float] = {}  # as chosen for this list, by the model's SHA-256
        self.order, self.filter, self.search = next(iter(ORDERS)), next(iter(FILTERS)), ""

    def replace(self, cases: list[Case]) -> None:
        self.cases, self.current, self._alphas = cases, None, {}
        self._name_cases()
        cases.sort(key=lambda case: case.name.casefold())

    def add(self, slide: Path) -> Case:
        """The slide's case, which is new unless the slide is listed."""
        real = slide.resolve()
        case = next((case for case in self.cases if case.path.resolve() == real), None)
        if case is None:
            self.cases.append(case := Case(slide, ""))
            self._name_cases()
        return case

    def ordered(self) -> list[Case]:
        return sorted(self.cases, key=lambda case: (ORDERS[self.order](case), case.name.casefold()))

    def rows(self) -> list[Case]:
        """The open slide is always among them, so that "next" has somewhere to start."""
        wanted, text = FILTERS[self.filter], self.search.casefold()
        return [
            case
            for case in self.ordered()
            if case is self.current or (wanted(case) and text in case.name.casefold())
        ]

    def neighbour(self, step: int) -> Case | None:
        """Round and round, since rows move up past the open one as their results come in."""
        rows = self.rows()
        if self.current not in rows:
            return next(iter(rows), None)
        return rows[(rows.index(self.current) + step) % len(rows)]

    def first(self, needs: Callable[[Case], bool]) -> Case | None:
        """The open slide before all others."""
        return next((case for case in (self.current, *self.cases) if case and needs(case)), None)

    def is_outdated(self, case: Case) -> bool:
        """Whether its result is another model's than the chosen one."""
        return bool(self.model and case.result and case.result.model.sha256 != self.model.sha256)

    def would_redo(self, case: Case) -> bool:
        """Whether its result is another model's, or guided while full zoom is chosen."""
        guided = case.result is not None and case.result.card.zoom == Zoom.GUIDED
        return self.is_outdated(case) or bool(self.model and guided and self.zoom == Zoom.FULL)

    def needs_analysis(self, case: Case) -> bool:
        lacking = case.result is None or (self.would_redo(case) and not case.chosen)
        return lacking and case.error is None

    def needs_exploring(self, case: Case) -> bool:
        return bool(case.to_explore and self.model and not self.is_outdated(case))

    def set_alpha(self, alpha: float, model_sha256: str) -> None:
        """For all of a model's slides at once: an α chosen slide by slide promises nothing."""
        self._alphas[model_sha256] = alpha
        for case in self.cases:
            self.apply_alpha(case)

    def apply_alpha(self, case: Case, otherwise: float | None = None) -> None:
        """Bring a case's result to the α that was chosen for its model."""
        if case.held and (calibration := (brief := case.held.brief).calibration):
            alpha = self._alphas.get(brief.model.sha256, otherwise)
            if alpha and alpha != calibration.alpha and calibration.supports(alpha):
                case.held, case.needs_saving = replace(case.held, brief=brief.at_alpha(alpha)), True

    def take(self, case: Case, result: Result) -> None:
        """A new result. It gets the α that the model's others were given on an earlier day."""
        earlier = (
            other.calibration.alpha
            for other in (each.result for each in self.cases)
            if other
            and other.first_alpha
            and other.calibration
            and other.model.sha256 == result.model.sha256
        )
        alpha, before = next(earlier, None), case.result
        if before and before.calibration and before.model.sha256 == result.model.sha256:
            # A guided result is completed under the promise that it was made with.
            first_alpha = before.first_alpha or before.calibration.alpha
            card = result.card.at_alpha(first_alpha, before.calibration.rule)
            result = replace(result, card=card)
        case.held, case.needs_saving = Held.of(result), True
        case.chosen, case.notice, case.error, case.to_explore = None, "", None, []
        self.apply_alpha(case, alpha)

    def _name_cases(self) -> None:
        """The slide's id, or as much of its path as tells it from the others."""
        ids = Counter(slide_id(case.path.name) for case in self.cases)
        files = Counter(case.path.name for case in self.cases)
        for case in self.cases:
            file = case.path.name
            in_folder = file if files[file] == 1 else f"{case.path.parent.name}/{file}"
            case.name = slide_id(file) if ids[slide_id(file)] == 1 else in_folder


def cases_in(folder: Path, mpp: float | None = None) -> tuple[list[Case], list[str]]:
    """A folder's slides, or else its results' slides; and what had to be left out."""
    results = result_folders(folder)
    try:
        cases = [Case(path, "", mpp) for path in find_slides(folder)]
    except UfcmilError:
        if not results:
            raise
        return _cases_of(results)
    offer_results(cases, results)
    return cases, []


def offer_results(cases: list[Case], folders: list[Path]) -> list[Case]:
    """Give each case the folders named after its slide. Returns the cases that got some."""
    by_name = defaultdict(list)
    for folder in folders:
        by_name[folder.name].append(folder)
    offered = []
    for case in cases:
        if named := by_name[slide_id(case.path.name)] + by_name[case.path.name]:
            case.candidates = named + case.candidates
            offered.append(case)
    return offered


def _cases_of(results: list[Path]) -> tuple[list[Case], list[str]]:
    """A slide with several results gets the newest."""
    cases, problems = {}, []
    for folder in sorted(results, key=written_at):
        try:
            slide = slide_of(folder, load_result(folder))
            cases[slide] = Case(slide, "", chosen=folder)
        except UfcmilError as error:
            problems.append(str(error))
    if not cases:
        raise UfcmilError(problems[0])
    return list(cases.values()), problems
