"""The batch of `ufcmil predict`: analyses slides, and writes their folders and tables."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...base.errors import OtherStainError, SlideError, UfcmilError, count_with_noun
from ...base.file_format import read_if_valid
from ...base.files import require_writable, unused_path
from ...base.locations import remember_result
from ...base.progress import Progress
from ...base.settings import Classes
from ...model.card import ModelCard
from ...reports.folder import PATCHES_NAME, write_result_folder
from ...reports.tables import PREDICTIONS_NAME, Row, failure_row, prediction_row, write_predictions
from ...reports.wording.guarantees import all_promises
from ...reports.wording.verdicts import describe_verdict
from ...reports.wording.warnings import all_warnings, describe_warning, zoom_warnings
from ...results import ruling
from ...results.result import ModelRecord
from ...results.storage import is_result_folder, load_result
from ...uncertainty.sizes import SizeMismatch
from .case_table import CASES_NAME, CaseTable
from .given_slides import GivenSlide
from .look_ahead import Opener
from .workers import Workers, require_shared

if TYPE_CHECKING:  # the first slide is surveyed while it imports torch
    from ..analyser import Analyser

_log = logging.getLogger("ufcmil")
_SAVE_EVERY_SECONDS = 1


def new_analyser(model_file: Path, device: str, **options: Any) -> "Analyser":
    from ..analyser import Analyser

    return Analyser(model_file, device, **options)


def predict_slides(
    workers: Workers,
    make: Callable[[str], "Analyser"],
    opener: Opener[GivenSlide] | None,
    slides: list[GivenSlide],
    out: Path,
    progress: Progress,
    cases: CaseTable | None = None,
) -> int:
    """Write a folder for each slide and one table for all; return how many failed.

    `make` builds the analyser for a device. With no `opener`, the paths are those of imported
    features. A slide that is left out for its stain has not failed.
    """
    card, model, of_model, speed_note = workers.ask(
        make, attrgetter("card", "model", "warnings", "speed_note")
    )
    general_warnings = [*(describe_warning(each, card) for each in of_model), *zoom_warnings(card)]
    require_writable(out)
    for warning in filter(None, (speed_note, *general_warnings)):
        _log.warning(warning)
    task = partial(_predict, opener)
    if cases:  # or a killed run would leave the verdicts of the one before
        cases.write(card, model.sha256, None)
    elif (out / CASES_NAME).is_file():
        _log.warning(f"{out / CASES_NAME} is an earlier run's. Give --cases to update it.")
    analysed: dict[str, _SlideOutput] = {}
    case_promises, other_stains = [], []
    table = _PredictionTable(out / PREDICTIONS_NAME, card.classes, [s.folder.name for s in slides])
    try:
        for index, done in workers.each(make, task, slides, progress, "Analysing slides"):
            given = slides[index]
            if isinstance(done, SlideError):
                table.add(_without_result(given, done))
                other_stains += [given.folder.name] * isinstance(done, OtherStainError)
                continue
            require_shared(given.folder / PATCHES_NAME, "--out")
            if opener:
                remember_result(given.path, given.folder)
            table.add(done.row)
            analysed[given.folder.name] = done
            _log.info(f"{given.folder.name}: {done.summary}")
            for warning in done.warnings:
                if warning not in general_warnings:
                    _log.warning(f"{given.folder.name}: {warning}")
    finally:  # an interrupted batch keeps the rows that it has
        try:
            table.finish()
        finally:
            if cases:
                case_promises = cases.write(card, model.sha256, analysed, other_stains)
    table.log_other_rows(model)
    if analysed:
        promises = _promises(card, [each.mismatch for each in analysed.values()], case_promises)
        _log.info("\n".join([*promises, f"Results are in {out}."]))
    return len(slides) - len(analysed) - len(other_stains)


def _promises(
    card: ModelCard, mismatches: list[SizeMismatch | None], of_cases: list[str]
) -> list[str]:
    """Return the promises of a batch, given each analysed slide's mismatch in size."""
    promises = all_promises(
        card.calibration, card.classes, mismatches[0] if all(mismatches) else None
    )
    if any(mismatches) and not all(mismatches):
        slides = count_with_noun(len(mismatches) - mismatches.count(None), "slide")
        promises.append(f"These promises do not cover the {slides} of another size, named above.")
    return promises + [f"Cases: {each}" for each in of_cases[:3] if card.calibration]


@dataclass
class _PredictionTable:
    """`predictions.csv`, saved as rows arrive so that it keeps up with the result folders."""

    path: Path
    classes: Classes
    order: list[str]
    others: list[Row] = field(default_factory=list)
    _unsaved: list[Row] = field(default_factory=list)
    _due: float = 0

    def add(self, row: Row) -> None:
        self._unsaved.append(row)
        if time.monotonic() >= self._due:
            with suppress(UfcmilError):  # a spreadsheet may hold it open for a while
                self.save()
            self._due = time.monotonic() + _SAVE_EVERY_SECONDS

    def save(self) -> None:
        if self._unsaved:
            self.others = write_predictions(self.path, self.classes, self._unsaved, self.order)
            self._unsaved.clear()

    def finish(self) -> None:
        """Save the last rows. If the table takes none, they go to a file beside it."""
        try:
            self.save()
        except UfcmilError as error:
            beside = unused_path(self.path.parent, "predictions.new", ".csv")
            write_predictions(beside, self.classes, self._unsaved, self.order)
            raise UfcmilError(
                f"{error} It is out of date: the rows that it lacks are in {beside.name}."
            ) from error

    def log_other_rows(self, model: ModelRecord) -> None:
        """Say how many rows of earlier runs the table keeps, and warn of those of other models."""
        if self.others:
            _log.info(
                f"{self.path} also keeps {count_with_noun(len(self.others), 'row')} of earlier "
                "runs."
            )
        if mixed := sum(r["status"] == "ok" and r.get("model") != model.label for r in self.others):
            _log.warning(
                f"{self.path} has rows that are not this model's: {mixed}. See the column “model”."
            )


class _SlideOutput(NamedTuple):
    row: Row
    summary: str
    warnings: list[str]
    mismatch: SizeMismatch | None


def _predict(
    opener: Opener[GivenSlide] | None, analyser: "Analyser", given: GivenSlide, progress: Progress
) -> _SlideOutput:
    with opener(given, progress) if opener else nullcontext() as slide:
        read_if_valid(load_result, given.folder)  # refuses to replace a newer format
        result = analyser.analyse(slide, progress, given.folder.name, given.stain)
        write_result_folder(given.folder, slide, result)
    row = prediction_row(given.folder.name, result)
    return _SlideOutput(
        row, describe_verdict(result), all_warnings(result), ruling.size_mismatch(result)
    )


def _without_result(given: GivenSlide, error: SlideError) -> Row:
    if is_result_folder(given.folder):
        error = type(error)(f"{error} {given.folder} still holds an earlier result.")
    _log.log(logging.WARNING if isinstance(error, OtherStainError) else logging.ERROR, error)
    return failure_row(given.folder.name, error)
