"""Each guarantee in one plain sentence, for the viewer, the exports and the commands."""

import math

from ...base.settings import Classes
from ...uncertainty.conformal import Calibration, CaseScores, PatchRule
from ...uncertainty.familiarity import WARNING_LEVEL
from ...uncertainty.luck import Luck
from ...uncertainty.ranks import exact, patients_needed, smallest_alpha
from ...uncertainty.sizes import Misfit, SizeRange
from ...uncertainty.slide_rules import SLIDE_RULES, SlideRule, Support

NO_PATCH_GUARANTEE = "no patch-level guarantee"
NOT_CALIBRATED = (
    "This model is not calibrated, so it promises nothing: it gives no verdict, and flags and "
    "rules out nothing. `ufcmil-train calibrate` sets its thresholds on your own labelled slides."
)
NO_NEGATIVE_CLASS = "The model has no negative class: its maps carry no guarantee."
UNFAMILIAR = (
    "This slide is unlike those the model was trained on (another stain, scanner or organ, or "
    "blur), so its {}."
)

_LIKE = "like those it was calibrated on, on average at most"
_BOTH_WAYS = (
    "Of truly {positive} cases {like} {rate} are called {negative}; likewise the other way round."
)
_JOINED = "A case is {{negative}} only if every slide is. {misses} {alarms}"
_ALARMS = (
    "Of truly {negative} cases with such slides, on average at most {rate} are called {positive}."
)
_NO_ALARMS = (
    "A case of {slides} slides is never called {{positive}}, and needs review instead: to bound "
    "its false alarms takes {more} more {{negative}} calibration patients."
)
_MISSES = "Of truly {positive} cases with slides {like} {rate} are called {negative}."
_NO_MISSES = "Under this rule nothing bounds the missed cases."
_PATCH_PROMISES = {
    PatchRule.FLAGGED: (
        "Of truly {negative} slides {like} {rate} show any flag; nothing bounds false flags on "
        "other slides."
    ),
    PatchRule.FLAGGED_AREA: (
        "On truly {negative} slides {like} {share} of the tissue is marked; nothing bounds false "
        "marks on other slides."
    ),
    PatchRule.LOOK_HERE: (
        "Of truly {positive} slides {like} {rate} show no highlight; a highlight need not be on "
        "the lesion."
    ),
    PatchRule.CANNOT_RULE_OUT: (
        "On truly {positive} slides {like} {share} of a slide's lesion lies in what is ruled out "
        "or not assessed; on one slide it can be all of it."
    ),
}
_WITHHELD = "Nothing is promised of this on a slide much {} than those of the calibration."
_FOCI = "Likewise, on average at most {share} of a slide's foci lie wholly there."
_NO_FOCI = (
    "A small focus beside a large one counts for little: for a promise about foci, run "
    "`ufcmil-train calibrate` again."
)
# What happens without a threshold, and whose patients are lacking.
_UNSUPPORTED = {
    PatchRule.FLAGGED: ("No patch can be flagged", "{negative}"),
    PatchRule.FLAGGED_AREA: ("No area can be marked", "{negative}"),
    PatchRule.LOOK_HERE: ("Every patch is highlighted", "{positive}"),
    PatchRule.CANNOT_RULE_OUT: ("No tissue is ruled out", "fully annotated {positive}"),
}


def all_promises(
    calibration: Calibration | None, classes: Classes, misfit: Misfit | None = None
) -> list[str]:
    """One line for each rule, under its name. `misfit` is that of the slide at hand, if any."""
    if calibration is None:
        return [NOT_CALIBRATED]
    patches = [
        f"{rule.replace('_', ' ').capitalize()}: "
        f"{patch_promise(rule, calibration, classes, misfit)}"
        for rule in PatchRule
    ]
    return [
        f"Verdict: {slide_promise(calibration, classes)}",
        *([NO_NEGATIVE_CLASS] if classes.negative is None else patches),
        familiarity_promise(calibration),
    ]


def slide_promise(calibration: Calibration, classes: Classes) -> str:
    if calibration.abstains:
        reason = rule_shortfall(
            calibration.rule, calibration.support, calibration.patients, calibration.alpha, classes
        )
        return f"The model abstains on every slide. {reason}"
    two_sided = len(classes.names) == 2 and classes.negative is not None
    both_ways = two_sided and calibration.rule == SlideRule.CLASS_CONDITIONAL
    template = _BOTH_WAYS if both_ways else SLIDE_RULES[calibration.rule].promise
    promise = _filled(template, calibration, classes)
    return f"{promise} This is not the chance that this verdict is right."


def case_promise(calibration: Calibration, classes: Classes, slides: int) -> str:
    """What a verdict promises for a patient with so many slides."""
    if calibration.abstains:
        return slide_promise(calibration, classes)
    cases = calibration.cases
    if whole := calibration.for_case_of(slides):
        return f"Calibrated on whole cases. {slide_promise(whole, classes)}"
    basis = "Calibrated on single slides."
    if cases and calibration.of_cases and calibration.of_cases.abstains:
        basis = "Calibrated on single slides, as there were too few whole cases."
    elif cases:
        basis = f"Calibrated on single slides: its whole cases had {_span(cases)}, not {slides}."
    return f"{basis} {joined_promise(calibration, classes, slides)}"


def joined_promise(calibration: Calibration, classes: Classes, slides: int) -> str:
    """The promise for a case whose set is joined from those of its slides."""
    if slides == 1 or classes.negative is None:
        return slide_promise(calibration, classes)
    misses = _MISSES if SLIDE_RULES[calibration.rule].bounds_misses else _NO_MISSES
    needed = patients_needed(exact(calibration.alpha) / slides)
    more = needed - calibration.patients[classes.negative]
    alarms = _NO_ALARMS.format(slides=slides, more=more) if more > 0 else _ALARMS
    return _filled(_JOINED.format(misses=misses, alarms=alarms), calibration, classes)


def cases_promise(calibration: Calibration, classes: Classes) -> str:
    """What verdicts promise for patients with several slides."""
    if (cases := calibration.cases) and calibration.for_case_of(cases.most):
        whole = case_promise(calibration, classes, cases.most)
        return f"{whole} That holds for cases of {_span(cases)}; others go by their single slides."
    return case_promise(calibration, classes, cases.most if cases else 2)


def _span(cases: CaseScores) -> str:
    return f"{cases.fewest} to " * (cases.fewest < cases.most) + f"{cases.most} slides"


def describe_luck(calibration: Calibration) -> str:
    """How far the draw of calibration patients may have moved the verdict's error rate."""
    if calibration.abstains:
        return ""
    luck = Luck(calibration.support, calibration.alpha)
    whose = SLIDE_RULES[calibration.rule].whose
    above = (
        f"the true rate exceeds {100 * calibration.alpha:g}% in {luck.chance_above:.0%} of "
        "calibrations, and "
    )
    return (
        f"With {luck.support.patients} {whose}, "
        f"{above if luck.support.tests == 1 else 'the true rate '}"
        f"is below {math.ceil(100 * luck.limit())}% with 95% confidence."
    )


def patch_promise(
    rule: PatchRule, calibration: Calibration, classes: Classes, misfit: Misfit | None = None
) -> str:
    """The rule's guarantee, or why there is none."""
    if classes.negative is None:
        return NO_NEGATIVE_CLASS
    if calibration.patch_threshold(rule) is not None:
        promise = _PATCH_PROMISES[rule]
        if rule == PatchRule.CANNOT_RULE_OUT:
            promise += f" {_FOCI if calibration.counts_foci else _NO_FOCI}"
        elif misfit:
            return _WITHHELD.format(misfit)
        return _filled(promise, calibration, classes)
    (outcome, whose), alpha = _UNSUPPORTED[rule], calibration.alpha
    if rule != PatchRule.FLAGGED and not calibration.has_every_rule:
        return f"{outcome}: the model predates this rule. Run `ufcmil-train calibrate` again."
    patients, needed = calibration.patch_patients(rule), patients_needed(alpha)
    if patients >= needed:
        lost, what = calibration.missed_lesion, "lesion"
        if lost.threshold(alpha) is not None:
            lost, what = calibration.missed_foci, "foci"
        return (
            f"{outcome}: {100 * lost.unavoidable:.3g}% of the annotated {what} lay on what was "
            f"taken as glass, too much for α = {alpha:g} with {patients} patients."
        )
    return (
        f"{outcome}: α = {alpha:g} needs {needed} {_filled(whose, calibration, classes)} "
        f"calibration patients, and there are {patients}."
    )


def size_warning(misfit: Misfit, patches: int, sizes: SizeRange, classes: Classes) -> str:
    flags = "" if classes.negative is None else ", and nothing is promised of its flags"
    return (
        f"This slide is much {misfit} than those the model was calibrated on: {patches:,} finest "
        f"patches against {size_range(sizes)}. Its guarantees may not hold{flags}. Calibrate the "
        "model on slides of this size."
    )


def size_range(sizes: SizeRange) -> str:
    span = f"{sizes.fewest:,} to " * (sizes.fewest < sizes.most) + f"{sizes.most:,}"
    return f"an estimated {span}" if sizes.estimated else span


def familiarity_promise(calibration: Calibration) -> str:
    patients, needed = len(calibration.distances), patients_needed(WARNING_LEVEL)
    if patients >= needed:
        return (
            f"The unfamiliar-slide warning is false for at most {in_100(WARNING_LEVEL)} ordinary "
            "slides on average; its absence does not prove that a slide is ordinary."
        )
    reason = (
        f"that takes {needed} calibration patients, and there are {patients}"
        if patients
        else "that takes full zoom, and a model of a recent release"
    )
    return (
        "Whether a slide is unlike the training slides is not checked at a known error rate: "
        f"{reason}."
    )


def shortfall(patients: tuple[int, ...], alpha: float, classes: Classes) -> str:
    """How many more patients class-conditional sets need, and which α the present ones support."""
    needed = patients_needed(alpha)
    missing = ", ".join(
        f"{needed - count} more “{name}”"
        for name, count in zip(classes.names, patients, strict=True)
        if count < needed
    )
    return (
        f"α = {alpha:g} needs {needed} calibration patients per class: {missing}. "
        f"{_supported(Support(min(patients)))}"
    )


def rule_shortfall(
    rule: SlideRule, support: Support, per_class: tuple[int, ...], alpha: float, classes: Classes
) -> str:
    if rule == SlideRule.CLASS_CONDITIONAL:
        return shortfall(per_class, alpha, classes)
    needed, whose = support.needed(alpha), "positive " * (rule == SlideRule.FALSE_NEGATIVE)
    return (
        f"α = {alpha:g} needs {needed} {whose}calibration patients for the rule {rule}: "
        f"{needed - support.patients} more. {_supported(support)}"
    )


def _supported(support: Support) -> str:
    alpha = smallest_alpha(*support)
    return f"The present ones support {f'α = {alpha:g} or more' if alpha else 'no α'}."


def _filled(template: str, calibration: Calibration, classes: Classes) -> str:
    quoted = [f"“{name}”" for name in classes.names]
    negative = "" if classes.negative is None else quoted.pop(classes.negative)
    return template.format(
        like=_LIKE,
        rate=in_100(calibration.alpha),
        share=f"{100 * calibration.alpha:g}%",
        negative=negative,
        positive=quoted[0] if len(quoted) == 1 else "positive",
    )


def in_100(alpha: float) -> str:
    return f"{100 * alpha:g} in 100"
