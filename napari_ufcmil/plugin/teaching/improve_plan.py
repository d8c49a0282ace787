"""The plan for calibrating or training on the reader's diagnoses, shown before it starts."""

from dataclasses import dataclass

from ufcmil_train.cohort.splitting.diagnoses import (
    DiagnosedSlide,
    DiagnosedSplits,
    OutlinedSlide,
    diagnoses_needed,
    split_diagnosed,
)
from ufcmil_train.process.messages import TeachingInputs

from ...base.errors import short_list
from ...base.settings import Classes
from ...reports.wording.vocabulary import in_100
from ...reviews.entry import Entry, common_classes
from ...reviews.review import CLASSES_WITHOUT_MODEL
from ...slide.stains.names import mostly_h_and_e
from ...uncertainty.quantiles import USUAL_ALPHAS
from ...worklist.views import SlideView
from ...worklist.worklist import Worklist

_MOST_NAMES = 4


@dataclass(frozen=True)
class ImprovePlan:
    """The slides to use, and what to tell the reader. With an `obstacle`, nothing can start."""

    inputs: TeachingInputs
    trains: bool
    classes: Classes
    slides: tuple[DiagnosedSlide, ...]
    text: str
    warnings: list[str]
    obstacle: str


def outlined_slide(slide: SlideView | Entry) -> OutlinedSlide:
    """A slide with the reader's outlines and decisions, as the training process takes it."""
    findings = (slide.patient, slide.review.all_strokes, slide.review.exhaustive)
    return OutlinedSlide(slide.path.absolute(), slide.given_mpp, *findings, slide.stain)


def make_plan(worklist: Worklist, inputs: TeachingInputs, trains: bool) -> ImprovePlan:
    """Plan to train a new model or, unless it `trains`, to calibrate the chosen one."""
    if worklist.card:
        classes = worklist.card.classes
    else:
        classes = CLASSES_WITHOUT_MODEL if inputs.outlined else common_classes(worklist.entries)
    answered = [entry for entry in worklist.entries if entry.review.answer]
    if worklist.card and not trains:
        of_h_and_e = worklist.card.h_and_e
    else:
        of_h_and_e = mostly_h_and_e(entry.stain for entry in worklist.entries)
    reasons = {entry: _unusable(entry, classes, of_h_and_e) for entry in answered}
    usable = {entry: _diagnosed(entry, classes) for entry in answered if not reasons[entry]}
    split = split_diagnosed([*usable.values()], classes, worklist.card, inputs.outlined, trains)
    learned = {slide.name for slide in split.learned}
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
    obstacle = _obstacle(worklist, inputs, split, classes)
    slides, text = tuple(usable.values()), _describe(split, classes)
    return ImprovePlan(inputs, trains, classes, slides, text, warnings, obstacle)


def _unusable(entry: Entry, classes: Classes, of_h_and_e: bool) -> str:
    """Why a diagnosed slide is left out; nothing if it can be used."""
    review, verdict = entry.review, entry.review.verdict_among(classes)
    if of_h_and_e and entry.stain:
        return "they are not H&E"
    if verdict is None:
        return "you were unsure"
    if verdict not in classes.names:
        return "your verdict is none of the model's classes"
    if entry.error:
        return "they cannot be analysed"
    return "negative, yet with lesion outlined" if review.contradicts_itself else ""


def _diagnosed(entry: Entry, classes: Classes) -> DiagnosedSlide:
    label = classes.names.index(entry.review.verdict_among(classes) or "")
    fingerprint = entry.scores.slide.fingerprint if entry.scores else ""
    return DiagnosedSlide(str(entry.path), outlined_slide(entry), label, fingerprint)


def _describe(split: DiagnosedSplits, classes: Classes) -> str:
    counts = zip(classes.names, split.patients, strict=True)
    lines = [f"Patients you have diagnosed: {', '.join(f'{n} “{name}”' for name, n in counts)}."]
    if learned := {each.patient for each in split.learned}:
        use = "serve only for training" if split.trains else "cannot be used"
        lines.append(f"Another {len(learned)} {use}, since the model has learned from them.")
    needs = ((in_100(alpha), diagnoses_needed(alpha, split.trains)) for alpha in USUAL_ALPHAS)
    rates = (f"An accepted error rate of {rate} needs {n} of each." for rate, n in needs)
    lines.append("\n".join(rates))
    if split.alpha:
        size = {name: len({each.patient for each in part}) for name, part in split.splits.items()}
        trained = f"{size['train'] + size['validation']} patients train it, " * split.trains
        lines.append(
            f"The new model will promise {in_100(split.alpha)}: {trained}{size['calibration']} set "
            f"its thresholds, and {size['test']} are held back to compare it with the present one."
        )
    return "\n\n".join(lines)


def _obstacle(
    worklist: Worklist, inputs: TeachingInputs, split: DiagnosedSplits, classes: Classes
) -> str:
    if not worklist.settled:
        return "Your reviews are still being read."
    if not (split.trains or inputs.model or inputs.outlined):
        return "There is no model to calibrate. Choose one, teach one by drawing, or train one."
    if split.alpha:
        return ""
    least = diagnoses_needed(USUAL_ALPHAS[-1], split.trains)
    counts = zip(classes.names, split.patients, strict=True)
    more = " and ".join(f"{least - n} more “{name}”" for name, n in counts if n < least)
    return f"There are too few patients. First diagnose {more}."


def _names(entries: list[Entry]) -> str:
    return short_list([entry.name for entry in entries], _MOST_NAMES)
