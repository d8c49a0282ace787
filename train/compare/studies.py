"""The studies of a comparison. Each yields its rows for one fold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_ufcmil.networks.paper.settings import Position
from napari_ufcmil.networks.ufcmil.settings import Part
from napari_ufcmil.uncertainty.probability import softmax

from ..evaluation.predictions import Predictions
from ..fitting.curve import Epoch
from ..fitting.settings import TrainingSettings
from .options import PAPER, settings_of
from .trials import DROPOUT_PASSES, Metrics, Trials

ENSEMBLE = 10
_LABEL_SMOOTHING = 0.1
_MEMBER_SEEDS_APART = 1000
_DELTAS, _SMOOTHINGS = (0.3, 0.4), (0.05, 0.2, 0.4)


class StudyRow(NamedTuple):
    """One row of a table, on one fold. The others are tested against a table's first row."""

    table: str
    name: str
    predictions: Predictions
    maps: Metrics | None = None
    curve: tuple[Epoch, ...] = ()


def models(trials: Trials, names: Sequence[str], keep: bool) -> Iterator[StudyRow]:
    """Try each model as it would be used, with its temperature."""
    for name in names:
        trials.label = name
        record, logits = trials.scores(settings_of(name, trials.settings), keep)
        predictions = trials.predictions(softmax(logits / record.temperature))
        yield StudyRow("Models", name, predictions, record.metrics, record.curve)


def calibration(trials: Trials, model: str) -> Iterator[StudyRow]:
    """Try each calibration method alone, as in the paper; then SRLS as it is used here."""
    plain = replace(settings_of(model, trials.settings), last_epochs="none")
    srls = replace(plain, last_epochs="SRLS")

    def of(settings: TrainingSettings, tempered: bool = False) -> np.ndarray:
        record, logits = trials.scores(settings)
        return softmax(logits / (record.temperature if tempered else 1))

    seeds = (plain.seed + _MEMBER_SEEDS_APART * member for member in range(ENSEMBLE))
    methods = {
        "none": lambda: of(plain),
        "temperature": lambda: of(plain, tempered=True),
        "label smoothing": lambda: of(replace(plain, label_smoothing=_LABEL_SMOOTHING)),
        f"MC dropout ({DROPOUT_PASSES})": lambda: trials.with_dropout(plain),
        f"ensemble ({ENSEMBLE})": lambda: np.mean([of(replace(plain, seed=s)) for s in seeds], 0),
        "UDLS": lambda: of(replace(plain, last_epochs="UDLS")),
        "SRLS": lambda: of(srls),
        "SRLS and temperature": lambda: of(srls, tempered=True),
    }
    for name, method in methods.items():
        trials.label = f"{model}, {name}"
        yield StudyRow(f"Calibration of {model}", name, trials.predictions(method()))


def ablated(whole: TrainingSettings) -> dict[str, TrainingSettings]:
    """The default network, and the same without each of the paper's parts."""
    blocks = {part: tuple(each for each in Part if each != part) for part in Part}
    return {
        "whole": whole,
        **{f"without {part}": replace(whole, parts=others) for part, others in blocks.items()},
        "without the patch-wise loss": replace(whole, delta=None),
        "without SRLS": replace(whole, last_epochs="none"),
        "without any of them": replace(whole, parts=(), last_epochs="none"),
    }


def ablations(trials: Trials) -> Iterator[StudyRow]:
    """Vary both networks, without a temperature, which would hide what SRLS does."""
    whole = settings_of(PAPER, trials.settings)
    parts = {
        "whole": whole,
        "without TNAM": replace(whole, position=Position.NONE),
        "without SRLS": replace(whole, last_epochs="none"),
        "SRLS without its standard deviation": replace(whole, srls_std=False),
        **{f"δ = {delta}": replace(whole, delta=delta) for delta in _DELTAS},
        **{f"smoothing = {each}": replace(whole, smoothing=each) for each in _SMOOTHINGS},
    }
    tables = {"Ablations": parts}
    if trials.cohort.pipeline.placed:
        tables["Parts of the default"] = ablated(trials.settings)
        tables["Position"] = {each.value: replace(whole, position=each) for each in Position}
    for table, variants in tables.items():
        for name, settings in variants.items():
            trials.label = f"{table.lower()}, {name}"
            record, logits = trials.scores(settings)
            predictions = trials.predictions(softmax(logits))
            yield StudyRow(table, name, predictions, record.metrics)
