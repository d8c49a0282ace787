"""The audit's wording, which the window, the reports and the command line share."""

from ...base.errors import count_with_noun
from ...reviews.cases.audit import Alarm, Audit, AuditSummary, ErrorRate
from ..wording.vocabulary import in_100

COLUMNS = ("Cases", "Promised", "Observed (95% interval)", "Wrong", "Needs review", "Warning")
ABOUT = (
    "A verdict is wrong if it names another class than the case's first blind diagnosis; “needs "
    "review” is never wrong. Look as often as you like: while the promised rate holds, the chance "
    "of ever seeing a warning is at most 5%. Each interval is for one look. The audit is fair only "
    "if all cases, or a random sample of them, are read blind."
)
_NOTHING = "Nothing to audit yet: it takes cases that were read blind and have a model's verdict."
_CAUSES = {
    Alarm.ABOVE_PROMISE: "Luck in its calibration, or a change in the slides, can cause that.",
    Alarm.BEYOND_LUCK: "Luck in its calibration cannot explain that: the promise does not hold.",
}
ALARM_NAMES = {
    Alarm.NONE: "",
    Alarm.ABOVE_PROMISE: "above promise",
    Alarm.BEYOND_LUCK: "beyond luck",
}


def conclusion(audit: Audit) -> str:
    promise = in_100(audit.calibration.alpha)
    if audit.alarm:
        groups = " and ".join(rate.group.name for rate in audit.rates if rate.alarm)
        return (
            f"On {groups} cases the model is wrong more often than the promised {promise}. "
            f"{_CAUSES[audit.alarm]} Calibrate it again on your own recent cases."
        )
    cases = count_with_noun(audit.case_count, "case")
    return (
        f"No warning after {cases} read blind. That does not prove the promise of {promise}: the "
        "intervals show which error rates remain possible."
    )


def cells(audit: Audit, rate: ErrorRate) -> tuple[str, ...]:
    """An error rate as a row of a table with the `COLUMNS`."""
    low, high = rate.interval
    return (
        rate.group.name,
        f"at most {100 * audit.calibration.alpha:g}%" if rate.group.promised else "nothing",
        f"{rate.errors / rate.cases:.1%} ({low:.1%} to {high:.1%})",
        f"{rate.errors} of {rate.cases}",
        str(rate.undecided),
        f"{ALARM_NAMES[rate.alarm]}, since case {rate.warned_at}" if rate.alarm else "none",
    )


def caveats(audits: AuditSummary) -> list[str]:
    """What the figures leave out, or may wrongly take in."""
    left_out = "; ".join(f"{count} {reason}" for reason, count in audits.left_out.most_common())
    unnamed = sum(each.without_patient for each in audits.each)
    said = {
        _NOTHING: not audits.each,
        f"Diagnosed cases that are left out: {left_out}.": left_out,
        (
            f"Each slide without a patient ({unnamed} here) counts as a case. If some share a "
            "patient, group them, or the figures are void."
        ): unnamed,
        (
            "The model does not record which slides calibrated it. Keep those out of the folder, "
            "or it looks better than it is."
        ): any(each.card.calibration_slides is None for each in audits.each),
    }
    return [text for text, holds in said.items() if holds]


def describe(audits: AuditSummary) -> list[str]:
    """The audits as lines of text."""
    lines = []
    for audit in audits.each:
        lines.append(f"Audit of {audit.model}: {conclusion(audit)}")
        for words, promised, observed, wrong, *_ in (cells(audit, each) for each in audit.rates):
            lines.append(
                f"  Of {words} cases, {wrong} are wrong: {observed}; promised: {promised}."
            )
    return lines + caveats(audits)
