"""What calibrating or training on the worklist's diagnoses would use, said before it starts."""

from dataclasses import dataclass

from ufcmil_train.process.client import Course
from ufcmil_train.process.diagnoses import Deal, Diagnosed, deal, needed

from ..base.errors import some_of
from ..base.settings import Classes
from ..reports.wording.promises import in_100
from ..reviews.entry import Entry
from ..uncertainty.ranks import USUAL_ALPHAS
from ..worklist.worklist import Worklist
from .teaching import marked

_NAMED = 4


@dataclass(frozen=True)
class Plan:
    """The slides to use, and what to tell the reader. With an `obstacle`, nothing can start."""

    slides: tuple[Diagnosed, ...]
    text: str
    warnings: list[str]
    obstacle: str


def make_plan(worklist: Worklist, classes: Classes, course: Course, trains: bool) -> Plan:
    answered = [entry for entry in worklist.entries if entry.review.answer]
    reasons = {entry: _unusable(entry, classes) for entry in answered}
    usable = {entry: _diagnosed(entry, classes) for entry in answered if not reasons[entry]}
    dealt = deal([*usable.values()], classes, worklist.card, course.lessons, trains)
    learned = {slide.name for slide in dealt.learned}
    used = [entry for entry, slide in usable.items() if trains or slide.name not in learned]
    warnings = []
    if sighted := [entry for entry in used if not entry.review.blind]:
        warnings.append(
            f"You diagnosed {len(sighted)} of these {len(used)} slides with another answer in "
            f"sight ({_names(sighted)}). Such diagnoses lean towards the model, which then looks "
            "better than it is, and its promise may not hold. “Read blind” hides its answers."
        )
    if unnamed := [entry for entry in used if not entry.patient]:
        warnings.append(
            f"Without a patient id, each of {len(unnamed)} slides counts as a patient of its own "
            f"({_names(unnamed)}). If some share a patient, group them first, or the promise "
            "is void."
        )
    for reason in dict.fromkeys(filter(None, reasons.values())):
        left_out = [entry for entry in answered if reasons[entry] == reason]
        warnings.append(f"Left out, as {reason}: {_names(left_out)}.")
    obstacle = _obstacle(worklist, course, dealt, classes)
    return Plan(tuple(usable.values()), _describe(dealt, classes), warnings, obstacle)


def _unusable(entry: Entry, classes: Classes) -> str:
    review, verdict = entry.review, entry.review.verdict_among(classes)
    if verdict is None:
        return "you were unsure"
    if verdict not in classes.names:
        return "your verdict is none of the model's classes"
    if entry.error:
        return "they cannot be analysed"
    return "negative, yet with lesion outlined" if review.contradicts_itself else ""


def _diagnosed(entry: Entry, classes: Classes) -> Diagnosed:
    label = classes.names.index(entry.review.verdict_among(classes) or "")
    fingerprint = entry.scores.slide.fingerprint if entry.scores else ""
    return Diagnosed(str(entry.path), marked(entry), label, fingerprint)


def _describe(dealt: Deal, classes: Classes) -> str:
    counts = zip(classes.names, dealt.patients, strict=True)
    lines = [f"Patients you have diagnosed: {', '.join(f'{n} “{name}”' for name, n in counts)}."]
    if learned := {each.patient for each in dealt.learned}:
        use = "serve only for training" if dealt.trains else "cannot be used"
        lines.append(f"Another {len(learned)} {use}, since the model has learned from them.")
    needs = (
        f"An accepted error rate of {in_100(alpha)} needs {needed(alpha, dealt.trains)} of each."
        for alpha in USUAL_ALPHAS
    )
    lines.append("\n".join(needs))
    if dealt.alpha:
        size = {name: len({each.patient for each in part}) for name, part in dealt.splits.items()}
        trained = f"{size['train'] + size['validation']} patients train it, " * dealt.trains
        lines.append(
            f"The new model will promise {in_100(dealt.alpha)}: {trained}{size['calibration']} set "
            f"its thresholds, and {size['test']} are held back to compare it with the present one."
        )
    return "\n\n".join(lines)


def _obstacle(worklist: Worklist, course: Course, dealt: Deal, classes: Classes) -> str:
    if not worklist.settled:
        return "Your reviews are still being read."
    if not (dealt.trains or course.model or course.lessons):
        return "There is no model to calibrate. Choose one, teach one by drawing, or train one."
    if dealt.alpha:
        return ""
    least = needed(USUAL_ALPHAS[-1], dealt.trains)
    counts = zip(classes.names, dealt.patients, strict=True)
    more = " and ".join(f"{least - n} more “{name}”" for name, n in counts if n < least)
    return f"There are too few patients. First diagnose {more}."


def _names(entries: list[Entry]) -> str:
    return some_of([entry.name for entry in entries], _NAMED)
