"""A comparison from its label table to its report."""

import logging

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.tables.csv_file import write_csv

from ..cohort.cohort import Cohort
from ..cohort.labels import gives_splits
from ..cohort.options import Inputs
from ..evaluation.reports.names import REPORT_NAME
from ..fitting.recipe import Recipe
from ..steps import Run
from .plan import Plan
from .report import write_comparison
from .running import Comparison, Findings

_log = logging.getLogger("ufcmil")
_FOLDS = 5


def usual_folds(inputs: Inputs) -> int:
    """The default number of folds: one for a table that gives its own splits."""
    given = gives_splits(inputs.table, inputs.split_column, inputs.slide_table, inputs.label_column)
    return 1 if given else _FOLDS


def compare_on(steps: Run, inputs: Inputs, recipe: Recipe, plan: Plan) -> Cohort:
    folder = steps.folder
    if steps.model_file.exists():
        raise UfcmilError(f"{folder}: holds a training run. Give the comparison its own --out.")
    cohort = steps.extract(inputs, recipe)
    findings = Comparison(folder, plan, recipe, steps.device, steps.progress).run(cohort)
    steps.progress("Writing the report", 0, 0)
    _write_splits(steps, findings)
    print("\n\n".join(table.as_markdown() for table in write_comparison(folder, findings)))
    for note in findings.notes:
        _log.warning(note)
    _log.info(f"All figures: {folder / REPORT_NAME}")
    steps.finish()
    return cohort


def _write_splits(steps: Run, findings: Findings) -> None:
    rows = (
        (member.slide_id, member.patient_id, name, division.repeat, division.fold)
        for division in findings.divisions
        for name, members in division.splits.items()
        for member in members
    )
    write_csv(
        steps.folder / "splits.csv", ("slide_id", "patient_id", "split", "repeat", "fold"), rows
    )
