"""Writes `cases.csv`: a row for each patient, from the results of `ufcmil predict`."""

import logging
from collections.abc import Iterable
from pathlib import Path

from ...base import units
from ...base.errors import UfcmilError
from ...base.file_format import read_if_valid
from ...base.settings import Classes
from ...features.store import FeatureStore
from ...reports.tables import PREDICTIONS_NAME, Row, failed_slides, write_rows
from ...reports.wording.verdicts import case_verdict_promise, case_why_review
from ...reports.wording.warnings import all_warnings
from ...results.case_verdict import judge_case
from ...results.regions import largest_focus_um
from ...results.result import Result
from ...results.ruling import NEEDS_REVIEW
from ...results.slide_lookup import checked_against_slide
from ...results.storage import RESULT_NAME, load_result
from ...results.warnings import WarningKind
from ...tables.cases import read_cases, slide_names
from ...tables.problems import a_few

CASES_NAME = "cases.csv"
_LATER_COLUMNS = (
    *("positive_slides", "slides_to_review", "slides_without_result", "largest_focus_mm"),
    *("slide_ids", "alpha", "rule", "calibrated_on", "promise", "note", "places"),
)

_log = logging.getLogger("ufcmil")


class CaseTable:
    """The cases of a batch. Slides that an earlier run with this model left in `out` count too."""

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
        for name in earlier - failed_slides(out / PREDICTIONS_NAME) - self._given:
            self._ids[out / name], names[out / name] = name, {name}
        self._patients, warnings = read_cases(table, names)
        for warning in warnings:
            _log.warning(warning)

    def write(self, classes: Classes, model_sha256: str, done: Iterable[str] | None) -> list[str]:
        """Write the table, and return its promises.

        `done` has the ids that this run has analysed. With None, no slide has a result yet.
        """
        usable = set() if done is None else {*self._ids.values()} - self._given | {*done}
        header = [
            *("patient_id", "slides", "verdict", "prediction_set"),
            *(f"p_{name}" for name in classes.names),
            *_LATER_COLUMNS,
        ]
        rows = []
        for patient, slides in self._patients.items():
            ids = [self._ids[each] if isinstance(each, Path) else each for each in slides]
            results = [self._result(name, model_sha256) if name in usable else None for name in ids]
            rows.append({"patient_id": patient} | _row(classes, ids, results))
        write_rows(self.path, header, rows)
        return list(dict.fromkeys(str(row["promise"]) for row in rows if "promise" in row))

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
        "verdict": NEEDS_REVIEW,
        "prediction_set": ";".join(classes.names),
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
