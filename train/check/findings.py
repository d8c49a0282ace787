"""Everything that can be known of a cohort in a minute."""

import logging
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from napari_ufcmil.base.device import allowed_cores, choose_device, say_if_gpu_is_idle
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import Progress
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.features.encoders.backends import precision_for
from napari_ufcmil.features.encoders.catalogue import DEFAULT_ENCODER
from napari_ufcmil.features.encoders.resolve import describe_encoder
from napari_ufcmil.features.imported.importer import Importer
from napari_ufcmil.reports.wording.promises import rule_shortfall
from napari_ufcmil.slide.scale import require_plausible
from napari_ufcmil.tables.faults import Finding, FindingsError, Tally, once
from napari_ufcmil.uncertainty.ranks import default_alpha, smallest_alpha
from napari_ufcmil.uncertainty.slide_rules import SlideRule, require_rule

from ..calibration.thresholds import support_of
from ..cohort.annotations.folder import annotate
from ..cohort.cohort import LabelledSlide
from ..cohort.intake import Intake
from ..cohort.matching import match_rows
from ..cohort.options import Inputs
from ..cohort.splits import patients_per_class, plan_splits
from ..fitting.recipe import Training
from .contact_sheet import require_sheet_name, write_contact_sheet
from .cost import encoder_cost, training_seconds
from .files import Look, OutOfTime, exact_copies, look_at_features, look_at_slides, until

_ANNOTATION_SECONDS = 10
_BYTES_PER_FEATURE = 2


@dataclass
class Checked:
    """What `check --json` prints. `problems` would stop a run; `warnings` would not.

    The counts are of the slides that have a file. `splits` has patients by class, for each fold.
    `affected` has all the ids that a problem or a warning concerns, by its text.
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

    def add(self, messages: list[str], findings: Iterable[Finding]) -> None:
        for text, ids in findings:
            messages.append(text)
            if ids:
                self.affected[text] = list(ids)


class Check:
    def __init__(self, inputs: Inputs, recipe: Training, device: str, progress: Progress) -> None:
        self._inputs, self._recipe, self._progress = inputs, recipe, progress
        self._device = choose_device(device)
        say_if_gpu_is_idle(device)
        self._found = Checked()
        self._drawable: tuple[list[LabelledSlide], Tiling] | None = None

    @cached_property
    def _intake(self) -> Intake:
        return Intake.for_training(self._inputs, self._progress)

    @property
    def _classes(self) -> Classes:
        return self._intake.classes

    def run(self, rule: SlideRule, contact_sheet: Path | None) -> Checked:
        with _keeping_warnings(self._found):
            return self._run(rule, contact_sheet)

    def _run(self, rule: SlideRule, contact_sheet: Path | None) -> Checked:
        inputs, folder = self._inputs, self._intake.folder
        if contact_sheet and isinstance(folder, Importer):
            raise UfcmilError("--contact-sheet shows slides. Give --slides, not --features.")
        if contact_sheet:
            require_sheet_name(contact_sheet)
        require_plausible(inputs.mpp)
        slides = self._matched()
        if not slides:
            return self._found
        tiling, width = inputs.tiling, None
        if isinstance(folder, Importer):
            survey = folder.survey(inputs.mpps, inputs.patch_size)
            look = look_at_features(slides, folder, survey, self._progress)
            tiling, width = survey.pipeline.tiling, survey.feature_dim
        else:
            look = look_at_slides(slides, tiling, self._progress)
        self._note(look, slides)
        usable = [slide for slide in slides if slide.slide_id not in look.unreadable]
        with self._noting():
            self._annotations(usable)
        with self._noting():
            self._splits(usable, rule)
        with self._noting():
            self._cost(look, len(usable), tiling, width)
        self._drawable = slides, tiling
        return self._found

    def draw(self, contact_sheet: Path, progress: Progress) -> None:
        """Draw the masks of the slides that `run` found. This reads them all, and so takes long."""
        if self._drawable:
            slides, tiling = self._drawable
            write_contact_sheet(contact_sheet, slides, self._classes, tiling, progress)

    @contextmanager
    def _noting(self) -> Iterator[None]:
        """Note a block's error as a problem, so that it does not hide the next."""
        try:
            yield
        except FindingsError as error:
            self._found.add(self._found.problems, error.findings)
        except UfcmilError as error:
            self._found.problems.append(str(error))

    def _matched(self) -> list[LabelledSlide]:
        inputs, classes, found, intake = self._inputs, self._classes, self._found, self._intake
        matching = match_rows(inputs.table, intake.rows, classes, intake.folder, inputs.mpp)
        slides, copies = matching.slides, exact_copies(matching.slides)
        counts = Counter(slide.label for slide in slides)
        found.slides, found.patients = len(slides), len({slide.patient_id for slide in slides})
        found.classes = {name: counts[label] for label, name in enumerate(classes.names)}
        found.negative_class = classes.negative_name
        found.ids_without_files = matching.missing
        found.files_without_ids = list(map(str, matching.unlisted))
        found.duplicates = matching.duplicates + [copy.slide_id for _, copy in copies]
        found.conflicting_patients = _conflicts(slides, classes)
        copied = [
            (
                copy.slide_id,
                f"{copy.path} is an exact copy of {first.path}. Delete one of their rows.",
            )
            for first, copy in copies
        ]
        found.add(found.problems, matching.problems + ([once(copied)] if copied else []))
        return slides

    def _note(self, look: Look, slides: Sequence[LabelledSlide]) -> None:
        found, problems, warnings = self._found, Tally(), Tally()
        found.missing_scales, found.unreadable = list(look.unscaled), sorted(look.unreadable)
        for slide in slides:
            name, path = slide.slide_id, slide.path
            if name in look.unscaled:
                problems.add(name, path, look.unscaled[name])
            if name in look.unreadable:
                warnings.add(name, path, f"Would be left out: {look.unreadable[name]}")
            for warning in look.warnings.get(name, ()):
                warnings.add(name, path, f"{path}: {warning}")
        found.add(found.problems, problems.findings)
        found.add(found.warnings, warnings.findings)

    def _annotations(self, slides: Sequence[LabelledSlide]) -> None:
        if masks := self._inputs.annotations:
            watched = until(_ANNOTATION_SECONDS, self._progress)
            with tempfile.TemporaryDirectory() as store:
                try:
                    annotate(
                        slides, masks, self._classes, self._inputs.tiling, Path(store), watched
                    )
                except OutOfTime:
                    self._found.warnings.append(
                        "There was no time to read every annotation. A run reads them all before "
                        "it encodes anything."
                    )

    def _splits(self, slides: list[LabelledSlide], rule: SlideRule) -> None:
        classes, found = self._classes, self._found
        require_rule(rule, classes.negative)
        folds = plan_splits(slides, classes, self._recipe)
        found.splits = [
            {
                name: dict(zip(classes.names, patients_per_class(part, classes), strict=True))
                for name, part in splits.items()
            }
            for splits in folds
        ]
        support, per_class = support_of([each["calibration"] for each in folds], classes, rule)
        found.alpha, found.smallest_alpha = (
            self._recipe.alpha or default_alpha(*support),
            smallest_alpha(*support),
        )
        if support.patients < support.needed(found.alpha):
            reason = rule_shortfall(rule, support, per_class, found.alpha, classes)
            found.warnings.append(f"The model would abstain on every slide. {reason}")

    def _cost(self, look: Look, slides: int, tiling: Tiling, width: int | None) -> None:
        inputs, recipe, found, device = self._inputs, self._recipe, self._found, self._device
        self._progress("Timing this machine", 0, 0)
        if width is None:
            spec, _ = describe_encoder(inputs.encoder or DEFAULT_ENCODER)
            precision = precision_for(spec, inputs.precision, device)
            width, seconds = encoder_cost(spec, tiling.patch_px, precision, device, allowed_cores())
            found.encoding_seconds = look.patches * seconds
        found.sampled_slides, found.patches = look.sampled, look.patches
        found.disk_bytes = look.patches * width * _BYTES_PER_FEATURE
        if found.splits and look.patches:
            trained = sum(sum(each["train"].values()) for each in found.splits) / found.patients
            folds, levels = len(found.splits), len(tiling.mpps)
            patches = look.patches * trained / folds
            found.training_seconds = folds * training_seconds(
                patches, width, levels, recipe, device
            )
        store = self._intake.store.folder.absolute()
        free = shutil.disk_usage(next(p for p in (store, *store.parents) if p.exists())).free
        if found.disk_bytes > free:
            found.warnings.append(
                f"{store}: has {free / 1e9:.1f} GB free, too little for all the features. "
                "Free some space, or choose another --store."
            )


@contextmanager
def _keeping_warnings(found: Checked) -> Iterator[None]:
    """Put what a run would log as a warning among the findings, and not in the log as well."""

    def passes(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        ids = record.msg.ids if isinstance(record.msg, Finding) else ()
        found.add(found.warnings, [Finding(record.getMessage(), ids)])
        return False

    log = logging.getLogger("ufcmil")
    log.addFilter(passes)
    try:
        try:
            yield
        finally:
            log.removeFilter(passes)
    except UfcmilError:  # there will be no report, and they may explain the error
        for warning in found.warnings:
            log.warning(warning)
        raise


def _conflicts(slides: Sequence[LabelledSlide], classes: Classes) -> dict[str, list[str]]:
    labels = defaultdict(set)
    for slide in slides:
        labels[slide.patient_id].add(classes.names[slide.label])
    return {patient: sorted(own) for patient, own in sorted(labels.items()) if len(own) > 1}
