"""`ufcmil-train compare`: from a label table to the comparison's report."""

import logging

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.tables.csv_file import write_csv

from ..cohort.cohort import Cohort
from ..cohort.label_table.rows import gives_splits
from ..cohort.options import CohortOptions
from ..evaluation.reports.page import REPORT_NAME
from ..fitting.settings import TrainingSettings
from ..pipeline.run import Run
from .comparison import Comparison
from .options import ComparisonOptions
from .report import write_comparison

_log = logging.getLogger("ufcmil")
_FOLDS = 5


def default_folds(inputs: CohortOptions) -> int:
    """The default number of folds, which is 1 if the label table gives its own splits."""
    given = gives_splits(inputs.table, inputs.split_column, inputs.slide_table, inputs.label_column)
    return 1 if given else _FOLDS


def run_comparison(
    run: Run, inputs: CohortOptions, settings: TrainingSettings, options: ComparisonOptions
) -> Cohort:
    """Extract the cohort, run the studies, write the report, and print its main tables."""
    folder = run.files.folder
    if run.files.model.exists():
        raise UfcmilError(f"{folder}: holds a training run. Give the comparison its own --out.")
    cohort = run.extract(inputs, settings)
    results = Comparison(run, options, settings).run(cohort)
    run.progress("Writing the report", 0, 0)
    rows = (
        (slide.slide_id, slide.patient_id, name, fold.repeat, fold.number)
        for fold in results.folds
        for name, slides in fold.splits.items()
        for slide in slides
    )
    write_csv(run.files.splits, ("slide_id", "patient_id", "split", "repeat", "fold"), rows)
    print("\n\n".join(table.as_markdown() for table in write_comparison(folder, results)))
    for note in results.notes:
        _log.warning(note)
    _log.info(f"All figures: {folder / REPORT_NAME}")
    run.release_features()
    return cohort
