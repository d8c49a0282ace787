"""Writes `cases.csv`: a row for each patient, from the results of `ufcmil predict`."""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ...base import units
from ...base.errors import OtherStainError, SlideError, UfcmilError
from ...base.file_format import read_if_valid
from ...base.settings import Classes
from ...features.store import FeatureStore
from ...model.card import ModelCard
from ...reports.tables import PREDICTIONS_NAME, Row, slides_not_scored, write_rows
from ...reports.wording.verdicts import case_verdict_promise, case_why_review
from ...reports.wording.warnings import all_warnings
from ...results.case_verdict import judge_case
from ...results.regions import largest_focus_um
from ...results.result import Result
from ...results.ruling import NEEDS_REVIEW
from ...results.slide_lookup import checked_against_slide, slide_of
from ...results.storage import RESULT_NAME, load_result
from ...results.warnings import WarningKind
from ...slide.slide import open_slide
from ...slide.stains.names import names_other_stain
from ...slide.stains.recognition import stain_of_slide
from ...tables.cases import read_cases, slide_names
from ...tables.problems import a_few

CASES_NAME = "cases.csv"
_LATER_COLUMNS = (
    *("positive_slides", "slides_to_review", "slides_without_result", "largest_focus_mm"),
    *("slide_ids", "alpha", "rule", "calibrated_on", "promise", "note", "places"),
    "other_stains",
)

_log = logging.getLogger("ufcmil")


class CaseTable:
    """The cases of a batch. Slides that an earlier run with this model left in `out` count too.

    `stains` has those that the table gives, by the slide's id.
    """

    def __init__(
        self, table: Path, slides: dict[str, Path], out: Path, store: FeatureStore
    ) -> None:
        self.path, self._out, self._given = out / CASES_NAME, out, set(slides)
        self._store = store
        if table.resolve() == self.path.resolve():
            raise UfcmilError(
                f"{table}: would be replaced by the output. Rename it, or change --out."
            )
        if CASES_NAME in map(str.casefold, slides):
            raise UfcmilError(f"{self.path}: would be a slide's result folder. Rename that slide.")
        self._ids = {path: name for name, path in slides.items()}
        names = {path: own | {self._ids[path]} for path, own in slide_names(self._ids).items()}
        earlier = {path.parent.name for path in out.glob(f"*/{RESULT_NAME}")}
        statuses = slides_not_scored(out / PREDICTIONS_NAME)
        self._left_out = {name for name, each in statuses.items() if each == OtherStainError.status}
        for name in ((earlier - statuses.keys()) | self._left_out) - self._given:
            self._ids[out / name], names[out / name] = name, {name}
        self._patients, labels, warnings = read_cases(table, names)
        self.stains = {self._id(slide): each.stain for slide, each in labels.items() if each.stain}
        for warning in warnings:
            _log.warning(warning)

    def write(
        self,
        card: ModelCard,
        model_sha256: str,
        done: Iterable[str] | None,
        other_stains: Collection[str] = (),
    ) -> list[str]:
        """Write the table, and return its promises.

        `done` has the ids that this run has analysed. With None, no slide has a result yet.
        `other_stains` has those that it has left out for their stain.
        """
        earlier = {*self._ids.values()} - self._given - self._left_out
        classes, usable = card.classes, set() if done is None else earlier | {*done}
        header = [
            *("patient_id", "slides", "verdict", "prediction_set"),
            *(f"p_{name}" for name in classes.names),
            *_LATER_COLUMNS,
        ]
        rows = []
        for patient, slides in self._patients.items():
            listed = list(map(self._id, slides))
            others = [e for e in listed if e in other_stains or self._was_other_stain(e, card)]
            ids = [name for name in listed if name not in others]
            results = [self._result(name, model_sha256) if name in usable else None for name in ids]
            row = _row(classes, ids, results) | {"other_stains": ";".join(others)}
            if others:
                row["note"] = f"{row['note']} Not H&E, and not counted: {a_few(others)}.".strip()
            rows.append({"patient_id": patient} | row)
        write_rows(self.path, header, rows)
        return list(dict.fromkeys(str(row["promise"]) for row in rows if "promise" in row))

    def _id(self, slide: Path | str) -> str:
        return self._ids[slide] if isinstance(slide, Path) else slide

    def _was_other_stain(self, name: str, card: ModelCard) -> bool:
        """Whether a slide that this run has not judged is of a stain that the model leaves out."""
        if not card.h_and_e:
            return False
        if name in self.stains or name in self._given:
            return names_other_stain(self.stains.get(name, ""))
        if name in self._left_out:
            return True
        # An earlier release scored any stain. This one warns when it is told to.
        result = read_if_valid(load_result, folder := self._out / name)
        if result and not (
            result.slide.seen_as_h_and_e or result.has_warning(WarningKind.UNUSUAL_COLOURS)
        ):
            with suppress(SlideError), open_slide(slide_of(folder, result), result.slide.mpp) as e:
                return names_other_stain(stain_of_slide(e))
        return False

    def _result(self, name: str, model_sha256: str) -> Result | None:
        result = read_if_valid(load_result, self._out / name)
        if result is None or result.model.sha256 != model_sha256:
            return None
        return checked_against_slide(self._out / name, result, self._store)


def _row(classes: Classes, ids: list[str], results: list[Result | None]) -> Row:
    notes = [
        f"{name}: {warning}"
        for name, result in zip(ids, results, strict=True)
        for warning in (all_warnings(result) if result else ())
    ]
    # The result of another file is no finding either.
    changed = WarningKind.FILE_CHANGED
    results = [None if each and each.has_warning(changed) else each for each in results]
    lacking = [name for name, result in zip(ids, results, strict=True) if result is None]
    if lacking:
        notes.insert(0, f"No result for {a_few(lacking)}.")
    row: Row = {
        "slides": len(ids),
        "verdict": NEEDS_REVIEW if ids else "",
        "prediction_set": ";".join(classes.names) if ids else "",
        "slides_without_result": len(lacking),
        "slide_ids": ";".join(ids),
        "note": " ".join(notes),
    }
    if (case := judge_case(results)) is None:
        return row
    row |= zip((f"p_{name}" for name in classes.names), case.probabilities.tolist(), strict=True)
    row |= {
        "verdict": case.verdict_name,
        "prediction_set": ";".join(case.possible_classes),
        "promise": case_verdict_promise(case),
        "note": " ".join([case_why_review(case), *notes]).strip(),
        "places": "" if case.places is None else case.places,
    }
    if calibration := case.card.calibration:
        positive = (each for n, each in enumerate(results) if each and n in case.positives)
        focus = max(map(largest_focus_um, positive), default=0)
        row |= {
            "positive_slides": "" if classes.negative is None else len(case.positives),
            "slides_to_review": case.slides_to_review,
            "largest_focus_mm": units.millimetres(focus) or "",
            "alpha": calibration.alpha,
            "rule": calibration.rule,
            "calibrated_on": "whole cases" if case.calibrated_on_cases else "single slides",
        }
    return row
