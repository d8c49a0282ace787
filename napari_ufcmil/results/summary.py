"""Moved to `ruling` and `reports.wording`."""

from types import SimpleNamespace

from ..reports.wording.maps import describe_patch, describe_sets, inherited_name
from ..reports.wording.verdicts import (
    OUTCOME_COLOURS,
    describe_confidence,
    in_one_line,
    slide_headline,
    verdict_promise,
)
from ..reports.wording.vocabulary import percent
from ..reports.wording.warnings import all_warnings
from .result import ModelRecord, Result, SlideScores
from .ruling import NEEDS_REVIEW, WITHOUT_VERDICT, Outcome, outcome, shown_probability, verdict_name

__all__ = ["describe_patch", "in_one_line", "inherited_name", "percent", "shown_probability"]
__all__ += ["NEEDS_REVIEW", "OUTCOME_COLOURS", "WITHOUT_VERDICT", "Outcome", "all_warnings"]


def describe_model(model: ModelRecord) -> str:
    return model.label


def headline(result: SlideScores) -> tuple[str, Outcome]:
    return slide_headline(result), outcome(result)


def summarise(result: Result) -> SimpleNamespace:
    return SimpleNamespace(
        verdict=verdict_name(result) if result.calibration else slide_headline(result),
        confidence=describe_confidence(result),
        promise=verdict_promise(result),
        flags=" ".join(describe_sets(result)),
        ruled_out="",
    )
