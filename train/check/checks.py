"""Runs the checks on a cohort, and collects their results in a `CheckReport`."""

import logging
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from napari_ufcmil.base.child_process import allowed_cores
from napari_ufcmil.base.device import choose_device, warn_if_gpu_is_idle
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.features.encoders.backends import choose_precision
from napari_ufcmil.features.encoders.catalogue import DEFAULT_ENCODER
from napari_ufcmil.features.encoders.resolve import describe_encoder
from napari_ufcmil.features.imported.importer import FeatureImporter
from napari_ufcmil.reports.wording.guarantees import rule_shortfall
from napari_ufcmil.slide.scale import require_plausible
from napari_ufcmil.tables.problems import Problem, ProblemsError, summarise
from napari_ufcmil.uncertainty.quantiles import default_alpha, smallest_alpha
from napari_ufcmil.uncertainty.slide_rules import SlideRule, require_rule

from ..calibration.alpha import support_of
from ..cohort.annotations.folder import store_annotations
from ..cohort.cohort import LabelledSlide
from ..cohort.inspection import FileInspection
from ..cohort.label_table.matching import match_rows
from ..cohort.loader import CohortLoader
from ..cohort.options import CohortOptions
from ..cohort.splitting.splits import patients_per_class, split_patients
from ..cohort.stains import keep_to_stain
from ..fitting.settings import SharedTrainingSettings
from .contact_sheet import require_sheet_name, write_contact_sheet
from .cost import encoder_cost, training_seconds
from .files import (
    OutOfTime,
    PatchEstimate,
    exact_copies,
    inspect_features,
    inspect_slides,
    with_time_limit,
)

_ANNOTATION_SECONDS = 10
_BYTES_PER_FEATURE = 2


@dataclass
class CheckReport:
    """The results, as `check --json` prints them. `problems` would stop a run.

    The counts are of the slides that have a file. `splits` has the patients of each class in each
    split, for each fold. `affected` maps a problem's or warning's text to the ids it concerns.
    """

    version: int = 1
    slides: int = 0
    patients: int = 0
    classes: dict[str, int] = field(default_factory=dict)
    negative_class: str | None = None
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    ids_without_files: list[str] = field(default_factory=list)
    files_without_ids: list[str] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)
    missing_scales: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    other_stains: list[str] = field(default_factory=list)
    conflicting_patients: dict[str, list[str]] = field(default_factory=dict)
    splits: list[dict[str, dict[str, int]]] = field(default_factory=list)
    alpha: float | None = None
    smallest_alpha: float | None = None
    sampled_slides: int = 0
    patches: int | None = None
    disk_bytes: int | None = None
    encoding_seconds: float | None = None
    training_seconds: float | None = None
    affected: dict[str, list[str]] = field(default_factory=dict)

    def add(self, messages: list[str], problems: Iterable[Problem]) -> None:
        for text, ids in problems:
            messages.append(text)
            if ids:
                self.affected[text] = list(ids)


class CohortCheck:
    """Checks a cohort as a run would, but reports all problems instead of stopping at one."""

    def __init__(
        self,
        options: CohortOptions,
        settings: SharedTrainingSettings,
        device: str,
        progress: Progress,
    ) -> None:
        self._options, self._settings, self._progress = options, settings, progress
        self._device = choose_device(device)
        warn_if_gpu_is_idle(device)
        self._report = CheckReport()
        self._to_draw: tuple[list[LabelledSlide], Tiling] | None = None

    @cached_property
    def _loader(self) -> CohortLoader:
        return CohortLoader.for_training(self._options, self._progress)

    def run(self, rule: SlideRule, contact_sheet: Path | None) -> CheckReport:
        """Run all checks. `contact_sheet` is only validated here, and is written by `draw`."""
        with _collecting_warnings(self._report):
            self._run(rule, contact_sheet)
        return self._report

    def _run(self, rule: SlideRule, contact_sheet: Path | None) -> None:
        options, folder = self._options, self._loader.folder
        if contact_sheet and isinstance(folder, FeatureImporter):
            raise UfcmilError("--contact-sheet shows slides. Give --slides, not --features.")
        if contact_sheet:
            require_sheet_name(contact_sheet)
        require_plausible(options.mpp)
        slides = self._match_files()
        if not slides:
            return
        tiling, width = options.tiling, None
        if isinstance(folder, FeatureImporter):
            expected = folder.infer_pipeline(options.mpps, options.patch_size)
            inspection, estimate = inspect_features(slides, folder, expected, self._progress)
            tiling, width = expected.pipeline.tiling, expected.feature_dim
        else:
            inspection, estimate = inspect_slides(slides, tiling, self._progress)
        self._record_file_faults(inspection)
        usable = [slide for slide in slides if slide not in inspection.unreadable]
        if isinstance(folder, Path):
            kept = keep_to_stain(usable, self._loader.h_and_e, self._progress)
            left_out = {each.slide_id for each in usable} - {each.slide_id for each in kept}
            usable, self._report.other_stains = kept, sorted(left_out)
        with self._recording_errors():
            self._check_annotations(usable)
        with self._recording_errors():
            self._check_splits(usable, rule)
        with self._recording_errors():
            self._estimate_cost(estimate, tiling, width)
        self._to_draw = slides, tiling

    def draw(self, contact_sheet: Path, progress: Progress) -> None:
        """Write the contact sheet of the slides that `run` found. This reads them all."""
        if self._to_draw:
            slides, tiling = self._to_draw
            write_contact_sheet(contact_sheet, slides, self._loader.classes, tiling, progress)

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        """Record an error in the block as a problem, so that the later checks still run."""
        try:
            yield
        except ProblemsError as error:
            self._report.add(self._report.problems, error.problems)
        except UfcmilError as error:
            self._report.problems.append(str(error))

    def _match_files(self) -> list[LabelledSlide]:
        options, report, loader = self._options, self._report, self._loader
        classes = loader.classes
        matching = match_rows(options.table, loader.rows, classes, loader.folder, options.mpp)
        slides, copies = matching.slides, exact_copies(matching.slides)
        counts = Counter(slide.label for slide in slides)
        report.slides, report.patients = len(slides), len({slide.patient_id for slide in slides})
        report.classes = {name: counts[label] for label, name in enumerate(classes.names)}
        report.negative_class = classes.negative_name
        report.ids_without_files = matching.missing
        report.files_without_ids = list(map(str, matching.unlisted))
        report.duplicates = matching.duplicates + [copy.slide_id for _, copy in copies]
        report.conflicting_patients = _conflicting_labels(slides, classes)
        copied = [
            (b.slide_id, f"{b.path} is an exact copy of {a.path}. Delete one of their rows.")
            for a, b in copies
        ]
        report.add(report.problems, matching.problems + summarise(copied))
        return slides

    def _record_file_faults(self, inspection: FileInspection) -> None:
        report, warnings = self._report, inspection.warnings
        for slide in sorted(inspection.unreadable, key=lambda slide: slide.slide_id):
            report.unreadable.append(slide.slide_id)
            message = f"Would be left out: {inspection.unreadable[slide]}"
            warnings.add(slide.slide_id, slide.path, message)
        report.missing_scales = inspection.unscaled
        report.add(report.problems, inspection.errors.problems)
        report.add(report.warnings, warnings.problems)

    def _check_annotations(self, slides: Sequence[LabelledSlide]) -> None:
        if masks := self._options.annotations:
            limited = with_time_limit(_ANNOTATION_SECONDS, self._progress)
            classes, tiling = self._loader.classes, self._options.tiling
            with tempfile.TemporaryDirectory() as store:
                try:
                    store_annotations(slides, masks, classes, tiling, Path(store), limited)
                except OutOfTime:
                    self._report.warnings.append(
                        "There was no time to read every annotation. A run reads them all before "
                        "it encodes anything."
                    )

    def _check_splits(self, slides: list[LabelledSlide], rule: SlideRule) -> None:
        classes, report = self._loader.classes, self._report
        require_rule(rule, classes.negative)
        folds = split_patients(slides, classes, self._settings)
        report.splits = [
            {
                name: dict(zip(classes.names, patients_per_class(part, classes), strict=True))
                for name, part in splits.items()
            }
            for splits in folds
        ]
        support, per_class = support_of([each["calibration"] for each in folds], classes, rule)
        report.alpha = self._settings.alpha or default_alpha(*support)
        report.smallest_alpha = smallest_alpha(*support)
        if support.patients < support.needed(report.alpha):
            reason = rule_shortfall(rule, support, per_class, report.alpha, classes)
            report.warnings.append(f"The model would abstain on every slide. {reason}")

    def _estimate_cost(self, estimate: PatchEstimate, tiling: Tiling, width: int | None) -> None:
        options, report, device = self._options, self._report, self._device
        self._progress("Timing this machine", 0, 0)
        if width is None:
            spec, _ = describe_encoder(options.encoder or DEFAULT_ENCODER)
            precision = choose_precision(spec, options.precision, device)
            width, seconds = encoder_cost(spec, tiling.patch_px, precision, device, allowed_cores())
            report.encoding_seconds = estimate.patches * seconds
        report.sampled_slides, report.patches = estimate.sampled_slides, estimate.patches
        report.disk_bytes = estimate.patches * width * _BYTES_PER_FEATURE
        if report.splits and estimate.patches:
            trained = sum(sum(each["train"].values()) for each in report.splits) / report.patients
            folds, levels = len(report.splits), len(tiling.mpps)
            patches = estimate.patches * trained / folds
            report.training_seconds = folds * training_seconds(
                patches, width, levels, self._settings
            )
        store = self._loader.store.folder.absolute()
        free = shutil.disk_usage(next(p for p in (store, *store.parents) if p.exists())).free
        if report.disk_bytes > free:
            report.warnings.append(
                f"{store}: has {free / 1e9:.1f} GB free, too little for all the features. "
                "Free some space, or choose another --store."
            )


@contextmanager
def _collecting_warnings(report: CheckReport) -> Iterator[None]:
    """Add logged warnings to the report, instead of printing them."""

    def passes(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        ids = record.msg.ids if isinstance(record.msg, Problem) else ()
        report.add(report.warnings, [Problem(record.getMessage(), ids)])
        return False

    log = logging.getLogger("ufcmil")
    log.addFilter(passes)
    try:
        try:
            yield
        finally:
            log.removeFilter(passes)
    except UfcmilError:  # there will be no report, and they may explain the error
        for warning in report.warnings:
            log.warning(warning)
        raise


def _conflicting_labels(slides: Sequence[LabelledSlide], classes: Classes) -> dict[str, list[str]]:
    labels = defaultdict(set)
    for slide in slides:
        labels[slide.patient_id].add(classes.names[slide.label])
    return {patient: sorted(own) for patient, own in sorted(labels.items()) if len(own) > 1}
