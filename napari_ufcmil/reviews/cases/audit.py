"""The audit, which tests a model's guarantee against blind diagnoses, case by case."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...model.card import ModelCard
from ...results.case_verdict import CaseVerdict
from ...results.ruling import reasons_against_negative
from ...results.warnings import Reason
from ...slide.fingerprint import fingerprint_in
from ...uncertainty.conformal import Calibration
from ...uncertainty.monitoring import FALSE_ALARM_RATE, alarm_raised, clopper_pearson
from ...uncertainty.slide_rules import SlideRule, Support
from ...uncertainty.true_error_rate import TrueErrorRate
from ..review import UNSURE
from .case import Case
from .case_read import CaseRead


class Alarm(IntEnum):
    """Whether errors exceed the promised rate, and by more than calibration noise explains."""

    NONE = 0
    ABOVE_PROMISE = 1
    BEYOND_LUCK = 2


class AuditGroup(NamedTuple):
    """A group of cases whose errors are counted together, such as the truly negative ones."""

    promised: bool
    name: str
    label: int | None = None  # their class, if the promise is for each class


class ErrorRate(NamedTuple):
    """The errors in one group. `warned_at` is the number of cases at its first warning."""

    group: AuditGroup
    cases: int
    errors: int
    undecided: int
    alarm: Alarm
    warned_at: int | None

    @property
    def interval(self) -> tuple[float, float]:
        return clopper_pearson(self.errors, self.cases)


class Audit(NamedTuple):
    """The error rates of one model under one calibration."""

    model: str
    card: ModelCard
    calibration: Calibration
    rates: list[ErrorRate]
    case_count: int
    without_patient: int
    entry_ids: frozenset[int]

    @property
    def alarm(self) -> Alarm:
        return max(rate.alarm for rate in self.rates)


class AuditSummary(NamedTuple):
    """A worklist's audits, the largest first. `left_out` counts the other cases by reason."""

    each: list[Audit]
    left_out: Counter[str]

    @property
    def alarm(self) -> Alarm:
        return max((each.alarm for each in self.each), default=Alarm.NONE)


class _AuditedCase(NamedTuple):
    at: str
    case: Case
    answer: CaseVerdict
    label: int


def audit(
    cases: Sequence[Case], model: ModelCard | None = None, only_own: bool = False
) -> AuditSummary:
    """Compare the models' verdicts with each case's first blind read.

    `model` is the card from the model's file, which lists the slides and patients that it was
    fitted and calibrated on. With `only_own`, colleagues' reads are ignored. So is any slide of a
    stain that the model does not score, and what a reader found on it.
    """
    counted: dict[tuple[object, ...], list[_AuditedCase]] = defaultdict(list)
    left_out: Counter[str] = Counter()
    seen = {*model.fitted_on, *model.calibrated_on} if model else set()
    for case in (each.scored for each in cases if each.scored.entries):
        reads = [case.own] if only_own else case.reads
        if not any(read.diagnosis or read.as_read_blind.diagnosis for read in reads):
            continue
        blind = [read.as_read_blind for read in reads if all(read.as_read_blind.answers)]
        first, answer = min(blind, key=lambda read: read.answered_at, default=None), case.answer
        if reason := _reason_to_leave_out(case, first) or _seen_in_training(case, model, seen):
            left_out[reason] += 1
        elif first and answer and (own := answer.card.calibration):
            label = answer.card.classes.names.index(first.diagnosis)
            each = _AuditedCase(first.answered_at, case, answer, label)
            counted[answer.model.sha256, own.alpha, own.rule].append(each)
    audits = (_audit(sorted(each, key=lambda e: (e.at, e.case.name))) for each in counted.values())
    return AuditSummary(sorted(audits, key=lambda each: -each.case_count), left_out)


def alarms(
    errors: np.ndarray, calibration: Calibration, label: int | None, joined: Collection[int] = ()
) -> np.ndarray:
    """The `Alarm` level after each case, for boolean `errors` of shape `[..., cases]`.

    A class-conditional rule is tested for each class (`label`), and the tests share the chance of a
    false warning. For the higher alarm, half of that chance covers the randomness of the
    calibration set. `joined` has the slide counts of the negative cases that were judged slide by
    slide.
    """
    by_class = calibration.rule == SlideRule.CLASS_CONDITIONAL
    chance = FALSE_ALARM_RATE / (len(calibration.class_scores) if by_class else 1)
    bases = [each for each in (calibration, calibration.of_cases) if each and not each.abstains]
    supports = [each.support if label is None else Support(each.patients[label]) for each in bases]
    several = (Support(calibration.patients[label or 0], slides) for slides in joined)
    supports += (each for each in several if each.patients >= each.needed(calibration.alpha))
    confidence = 1 - chance / 2 / max(len(supports), 1)
    luck = max(
        (TrueErrorRate(each, calibration.alpha).limit(confidence) for each in supports), default=1
    )
    above = alarm_raised(errors, calibration.alpha, chance)
    return above.astype(int) + (above & alarm_raised(errors, luck, chance / 2))


def _reason_to_leave_out(case: Case, read: CaseRead | None) -> str:
    answer = case.answer
    if read is None:
        return "not all read blind"
    if answer is None or case.waiting or case.absent or answer.card.calibration is None:
        return "without a verdict on all slides"
    if read.diagnosis == UNSURE:
        return "diagnosed as unsure"
    return "" if read.diagnosis in answer.card.classes.names else "not in one of its classes"


def _seen_in_training(case: Case, model: ModelCard | None, seen: set[str]) -> str:
    scores = [entry.scores for entry in case.entries if entry.scores]
    used = any(Reason.KNOWN_SLIDE in reasons_against_negative(each) for each in scores)
    if model and any(each.model.sha256 == case.model_sha256 for each in scores):
        used |= any(fingerprint_in(each.slide.fingerprint, seen) for each in scores)
        used |= bool(case.patient) and model.learned_from("", case.patient)
    return "used to train or calibrate the model" * used


def _audit(counted: list[_AuditedCase]) -> Audit:
    answer = counted[0].answer
    assert answer.card.calibration
    groups = defaultdict(list)
    for each in counted:
        groups[_group_of(each.answer, each.label)].append(each)
    rates = [_rate(group, groups[group], answer.card.calibration) for group in groups]
    rates.sort(key=lambda rate: (not rate.group.promised, rate.group.name))
    cases = [each.case for each in counted]
    return Audit(
        model=answer.model.label,
        card=answer.card,
        calibration=answer.card.calibration,
        rates=rates,
        case_count=len(cases),
        without_patient=sum(not case.patient for case in cases),
        entry_ids=frozenset(entry.id for case in cases for entry in case.entries),
    )


def _group_of(answer: CaseVerdict, label: int) -> AuditGroup:
    classes, calibration = answer.card.classes, answer.card.calibration
    assert calibration
    several = len(answer.slide_sets) > 1
    joined = several and not answer.calibrated_on_cases and classes.negative is not None
    truly = f"truly “{classes.names[label]}”"
    if calibration.rule == SlideRule.FALSE_NEGATIVE:
        positive = label != classes.negative
        return AuditGroup(positive, "truly positive" if positive else truly)
    if calibration.rule != SlideRule.CLASS_CONDITIONAL:
        return AuditGroup(False, "all, several slides") if joined else AuditGroup(True, "all")
    return AuditGroup(True, truly, label)


def _rate(group: AuditGroup, counted: list[_AuditedCase], calibration: Calibration) -> ErrorRate:
    verdicts = [(each.answer.verdict, each.label) for each in counted]
    if group.promised and calibration.rule == SlideRule.FALSE_NEGATIVE:
        errors = np.array([verdict == calibration.negative for verdict, _ in verdicts])
    else:
        errors = np.array([verdict not in (None, label) for verdict, label in verdicts])
    negative = (e.answer for e in counted if e.label == group.label == calibration.negative)
    joined = {len(answer.slide_sets) for answer in negative if not answer.calibrated_on_cases} - {1}
    levels = np.zeros(1, int)
    if group.promised:
        levels = alarms(errors, calibration, group.label, joined)
    undecided = sum(verdict is None for verdict, _ in verdicts)
    first = 1 + int((levels > 0).argmax()) if levels[-1] else None
    return ErrorRate(group, len(counted), int(errors.sum()), undecided, Alarm(levels[-1]), first)
