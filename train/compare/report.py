"""The report that compares models, calibration methods, ablations, and slides with patches."""

from dataclasses import replace
from pathlib import Path

from napari_ufcmil.reports.wording.guarantees import NO_PATCH_GUARANTEE

from ..evaluation.reports import plots, slide_tables
from ..evaluation.reports.page import Plot, ReportSection, write_report
from ..evaluation.reports.slide_tables import LEARNING_NOTE, METRIC_NAMES, REVIEW_NOTE
from ..evaluation.reports.tables import ReportTable
from .comparison import ComparisonResults, SlidePatchGaps
from .tables import GAP_NAMES, StudyTables, gap_estimates, gap_table, gap_tests

_ABOUT = {
    "Models": "Each model has its temperature. The baselines are not their authors' code.",
    "Calibration": "Each method stands alone, on the model without SRLS and without a temperature.",
    "Ablations": "Of the paper's model, without a temperature.",
    "Parts": "The default model without each of the paper's parts; no temperature.",
    "Position": "The paper's model with each way to tell it where patches lie; no temperature.",
}
_GAP = (
    f"A threshold set on slides is applied to their patches, with {NO_PATCH_GUARANTEE}. The gap is "
    "the slides' metric minus the patches'. Coverage is under the marginal rule, and the "
    "false-negative rate under the rule of that name."
)
_GENERATED_BAGS = "These bags are generated vectors, not tissue."
_PRINTED = ("", "differences", "maps", "t-tests")


def write_comparison(folder: Path, results: ComparisonResults) -> list[ReportTable]:
    """Write a comparison's report, and return its main tables."""
    cohort, folds = results.cohort, results.folds
    studies = [_study(StudyTables(results, title), results) for title in results.tables]
    gaps = [_gaps(name, each) for name, each in results.gaps.items()]
    warnings = slide_tables.cohort_warnings(cohort, cohort.left_out, folds[0].splits)
    sections = [_method(results), *studies, *gaps]
    write_report(folder, "Comparison", warnings + results.notes, sections)
    main = (table for section in sections for table in section.tables)
    return [table for table in main if table.title.partition(": ")[2] in _PRINTED]


def _method(results: ComparisonResults) -> ReportSection:
    slides, last = results.cohort.members, results.folds[-1]
    patients = len({slide.patient_id for slide in slides})
    texts = [
        f"{len(slides)} slides of {patients} patients. Folds: {last.number}. "
        f"Repeats: {last.repeat}. α = {results.alpha:g}. Every row has the same splits, seeds and "
        "learning rate. Those settings were chosen for UFC-MIL, and none is tuned on this cohort. "
        "A metric pools the test slides of all folds, and is the mean of the repeats. "
        "Plots and lists of slides are of the first repeat.",
        f"{slide_tables.KEY} Intervals and tests allow for the choice of test patients, but not "
        "for chance in training: for that, add --repeats and read each split's metrics.",
    ]
    return ReportSection("Method", texts)


def _study(study: StudyTables, results: ComparisonResults) -> ReportSection:
    title, rows, classes = study.title, study.first_repeat, results.cohort.classes
    slides = [s for each in results.folds if each.repeat == 1 for s in each.splits["test"]]
    intervals = {METRIC_NAMES[key]: study.estimates(key) for key in ("auc", "accuracy", "ece")}
    drawn = [
        Plot(f"{title}: intervals", plots.estimates(list(rows), intervals)),
        Plot(f"{title}: ROC", plots.roc(rows, classes.names), "One class against the rest."),
        Plot(f"{title}: accuracy against share reviewed", plots.review_curves(rows), REVIEW_NOTE),
        Plot(f"{title}: reliability", plots.reliability_diagrams(rows)),
    ]
    tables = [study.metrics(), study.differences(), study.maps(), study.coverage()]
    if curves := {name: own[0].curve for name, own in study.entries.items() if own[0].curve}:
        name, first = next(iter(rows.items()))
        drawn += [
            Plot(f"Confusion of {name}", plots.confusion_matrix(first, classes.names)),
            Plot("Learning curves", plots.learning_curves(curves), f"First fold. {LEARNING_NOTE}"),
        ]
        own = slide_tables.by_group(slides, first, classes)
        own.append(slide_tables.worst_mistakes(slides, first, classes))
        tables += [replace(each, title=f"{name}: {each.title.lower()}") for each in own]
    tables.append(study.by_split())
    return ReportSection(title, [_ABOUT[title.split()[0]]], [t for t in tables if t.rows], drawn)


def _gaps(name: str, gaps: SlidePatchGaps) -> ReportSection:
    table = gap_table(name, gaps)
    panels = {
        f"Gap in {words}": gap_estimates(gaps, f"{key}_gap") for key, words in GAP_NAMES.items()
    }
    figure = Plot(table.title, plots.estimates(list(gaps.runs), panels, mark=0))
    texts = [_GAP, *[_GENERATED_BAGS] * gaps.generated]
    return ReportSection(table.title, texts, [table, gap_tests(name, gaps)], [figure])
