"""Where readers differ from each other and from the model, and how well they agree."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from ...results.ruling import NEEDS_REVIEW
from ...uncertainty.kappa import Kappa, cohens_kappa
from ..reads import MODEL
from ..review import UNSURE
from .case import Case

ABOUT_KAPPA = (
    "κ is 1 for full agreement and 0 for that of chance. It takes each reader's blind answer where "
    "there is one, and leaves out “unsure” and “needs review”. Two readers agree only if their "
    "counts of nodes and their size classes do. Its interval counts patients."
)
_UNDECIDED = (UNSURE, NEEDS_REVIEW)


class Agreement(NamedTuple):
    """How well two readers, or a reader and the model, agree. `unit` is slides or cases.

    Of the `compared` pairs of answers, `agreed` are equal and `blind` were both read blind. The
    `undecided` pairs are not compared.
    """

    first: str
    second: str
    unit: str
    compared: int
    agreed: int
    blind: int
    undecided: int
    kappa: Kappa | None

    @property
    def kappa_in_words(self) -> str:
        return "{:.2f} ({:.2f} to {:.2f})".format(*self.kappa) if self.kappa else "not defined"


class Difference(NamedTuple):
    """A slide on which answers differ. `answers` has each reader's, and then the model's."""

    entry_id: int
    name: str
    patient: str
    answers: dict[str, str]
    between_readers: bool
    consensus: str


class _Answer(NamedTuple):
    answer: str
    blind: bool = True
    tally: str = ""


def agreements(cases: Sequence[Case]) -> list[Agreement]:
    """The agreement of each pair of readers, and of each reader with the model.

    It is counted by slide, and also by case if any case has several slides.
    """
    model, units = _commonest_model(cases), ["slides"]
    units += ["cases"] * any(case.slide_count > 1 for case in cases)
    pairs: dict[tuple[str, str, str], list[list[tuple[_Answer, _Answer]]]] = defaultdict(list)
    for case in cases:
        for unit in units if case.reads else ():
            said = _first_answers(case, unit, model)
            for first, second in combinations(said, 2):
                both = zip(said[first], said[second], strict=True)
                if given := [pair for pair in both if all(each.answer for each in pair)]:
                    pairs[first, second, unit].append(given)
    order = sorted(pairs, key=lambda key: (key[1] == MODEL, key[:2], units.index(key[2])))
    return [_agreement(*key, pairs[key]) for key in order]


def differences(cases: Sequence[Case]) -> list[Difference]:
    """The slides whose current answers differ. The model's “needs review” differs from none."""
    model, found = _commonest_model(cases), []
    for case in (case for case in cases if case.reads):
        for n, verdict in enumerate(_verdicts(case, model)):
            entry = case.entries[n]
            answers = {read.title: read.answers[n] for read in case.reads if read.answers[n]}
            readers, disputed = set(answers.values()), entry in case.disputed
            if disputed or (readers and len((readers | {verdict}) - {"", NEEDS_REVIEW}) > 1):
                if disputed and len(readers) == 1:
                    tallied = (read for read in case.reads if read.tallies[n])
                    answers |= {e.title: f"{e.answers[n]} ({e.tallies[n]})" for e in tallied}
                consensus = case.consensus.answers[n] if case.consensus else ""
                answers |= {MODEL: verdict} if verdict else {}
                slide = (entry.id, entry.name, case.patient)
                found.append(Difference(*slide, answers, disputed, consensus))
    return sorted(found, key=lambda each: not each.between_readers)


def readers_in(differences: Sequence[Difference]) -> list[str]:
    return sorted({name for each in differences for name in each.answers} - {MODEL})


def _commonest_model(cases: Sequence[Case]) -> str | None:
    answers = (case.answer for case in cases if case.answer and case.answer.card.calibration)
    models = Counter(answer.model.sha256 for answer in answers)
    return max(models, key=models.__getitem__, default=None)


def _verdicts(case: Case, model: str | None) -> list[str]:
    """That model's verdict on each slide, or an empty string."""
    answer = case.answer
    if answer is None or answer.model.sha256 != model:
        return [""] * len(case.entries)
    return case.slide_verdicts


def _first_answers(case: Case, unit: str, model: str | None) -> dict[str, list[_Answer]]:
    """Each reader's and the model's answers for a case. A blind answer replaces a later one."""
    reads = {read.title: read.as_first_read for read in case.reads}
    if unit == "slides":
        return {
            title: [
                _Answer(answer, read.reviews[n].blind, read.tallies[n])
                for n, answer in enumerate(read.answers)
            ]
            for title, read in reads.items()
        } | {MODEL: [*map(_Answer, _verdicts(case, model))]}
    ours = case.answer and case.answer.model.sha256 == model and not case.waiting
    return {title: [_Answer(e.diagnosis, e.blind, e.tally)] for title, e in reads.items()} | {
        MODEL: [_Answer(case.answer.verdict_name if case.answer and ours else "")]
    }


def _agreement(
    first: str, second: str, unit: str, patients: list[list[tuple[_Answer, _Answer]]]
) -> Agreement:
    decided = [
        [pair for pair in pairs if not any(each.answer in _UNDECIDED for each in pair)]
        for pairs in patients
    ]
    pairs = [pair for each in decided for pair in each]
    categories = [[_categories(*pair) for pair in each] for each in decided]
    return Agreement(
        first,
        second,
        unit,
        len(pairs),
        sum(one == other for each in categories for one, other in each),
        sum(one.blind and other.blind for one, other in pairs),
        sum(map(len, patients)) - len(pairs),
        cohens_kappa(categories),
    )


def _categories(one: _Answer, other: _Answer) -> tuple[str, str]:
    """Two answers as categories for κ, which are equal only if their counts are too.

    The counts themselves are no categories: agreeing by chance would then seem almost impossible.
    """
    tallies = {one.tally, other.tally} - {""}
    if len(tallies) < 2 or one.answer != other.answer:
        return one.answer, other.answer
    return one.answer, f"{other.answer}, with another count"
