"""A cohort: labelled slides matched to their files, then to their stored features."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from napari_ufcmil.container import Format
from napari_ufcmil.device import choose_device, require_precision
from napari_ufcmil.errors import ScaleError, SlideError, UfcmilError, some_of
from napari_ufcmil.features.bag import Bag
from napari_ufcmil.features.extractor import Extractor, require_fine_enough
from napari_ufcmil.features.store import BagKey, FeatureStore, read_bag
from napari_ufcmil.files import text_digest
from napari_ufcmil.progress import Progress
from napari_ufcmil.settings import Classes, Pipeline, Tiling
from napari_ufcmil.slide.formats import find_slides, open_slide, slide_id
from napari_ufcmil.workers import Workers, require_shared

from .annotations.grid import LesionGrid, read_grid
from .labels import LabelRow
from .recipe import Sources

_log = logging.getLogger("ufcmil")


@dataclass(frozen=True)
class LabelledSlide:
    slide_id: str
    patient_id: str
    label: int
    path: Path
    given_mpp: float | None
    annotation: str = ""
    exhaustive: bool = True


@dataclass(frozen=True)
class Member:
    """A slide whose features are in the store, as is its `annotation`, if it names one.

    `exhaustive` says that all of its lesion is annotated.
    """

    slide_id: str
    patient_id: str
    label: int
    fingerprint: str
    slide_mpp: float
    annotation: str = ""
    exhaustive: bool = True


@dataclass(frozen=True)
class Cohort:
    classes: Classes
    pipeline: Pipeline
    store: str
    members: tuple[Member, ...]
    left_out: tuple[str, ...] = ()
    generated_tissue: bool = False

    def bag(self, member: Member) -> Bag:
        key = BagKey(member.fingerprint, member.slide_mpp, self.pipeline)
        return read_bag(FeatureStore(Path(self.store)).path(key))

    def lesion_grid(self, member: Member) -> LesionGrid | None:
        return read_grid(Path(self.store), member.annotation) if member.annotation else None


COHORT_FORMAT = Format("cohort", 3, Cohort, "Run `ufcmil-train extract` with this --out first.")


def digest_of(members: Iterable[Member]) -> str:
    """Changes with these slides' pixels, labels or scales. Masks may be added after a fit."""
    return text_digest(sorted((m.fingerprint, m.label, float(m.slide_mpp)) for m in members))


def match_slides(
    table: Path, rows: list[LabelRow], classes: Classes, folder: Path, mpp: float | None
) -> list[LabelledSlide]:
    """Pair each row with exactly one file. `mpp` overrides the table's and the files' own."""
    by_name = defaultdict(list)
    for path in find_slides(folder):
        relative = path.relative_to(folder).as_posix()
        for name in {path.name, slide_id(path.name), relative, slide_id(relative)}:
            by_name[name].append(path)
    if missing := [f"{row.slide} (row {row.number})" for row in rows if row.slide not in by_name]:
        raise UfcmilError(
            f"{table}: {len(missing)} of {len(rows)} ids match no slide in {folder}: "
            f"{some_of(missing)}. Correct them (a spreadsheet may have dropped leading zeros), "
            "or delete their rows."
        )
    slides: dict[str, LabelledSlide] = {}
    for row in rows:
        where, (path, *others) = f"{table}, row {row.number}", by_name[row.slide]
        if others:
            raise UfcmilError(
                f"{where}: {row.slide} matches both {path} and {others[0]}. "
                "Give the file's whole name, or rename one."
            )
        name = slide_id(path.name)
        if name in slides:
            raise UfcmilError(f"{where}: the slide id {name} is listed twice. Keep one row.")
        label = classes.names.index(row.label)
        slides[name] = LabelledSlide(
            name, row.patient or name, label, path, mpp or row.mpp, exhaustive=row.exhaustive
        )
    return [slides[name] for name in sorted(slides)]


def check_scales(slides: list[LabelledSlide], tiling: Tiling, progress: Progress) -> None:
    """Stop now for a scale that would otherwise stop a slide hours into the extraction."""
    problems = {}
    for index, labelled in enumerate(slides):
        progress("Checking slides", index, len(slides))
        try:
            with open_slide(labelled.path, labelled.given_mpp) as slide:
                require_fine_enough(slide, tiling)
                for warning in slide.warnings:
                    _log.warning(f"{slide.path}: {warning}")
        except ScaleError as error:
            problems[labelled.slide_id] = error
        except SlideError:
            continue  # extraction reports it, and goes on without it
    if problems:
        first, *others = problems
        also = f" Other slides without a usable scale: {some_of(others)}." if others else ""
        raise UfcmilError(f"{problems[first]}{also}")


def encode_cohort(
    slides: list[LabelledSlide],
    classes: Classes,
    sources: Sources,
    pipeline: Pipeline,
    workers: Workers,
    progress: Progress,
) -> Cohort:
    store = FeatureStore(FeatureStore(sources.store).folder.resolve())
    device = "cpu" if pipeline.precision == "int8" else workers.ask(choose_device, str)
    levels = ", ".join(f"{mpp:g}" for mpp in pipeline.tiling.mpps)
    _log.info(
        f"Encoding {len(slides)} slides with {pipeline.encoder.name} on {device} at "
        f"{pipeline.precision}, in {pipeline.tiling.patch_px} px patches at {levels} µm/px. "
        f"Features are kept in {store.folder}."
    )
    weights = sources.encoder_weights and sources.encoder_weights.absolute()
    make = partial(_extractor, pipeline, store, weights)
    jobs = [replace(slide, path=slide.path.absolute()) for slide in slides]
    members: dict[str, Member] = {}
    for index, key in workers.each(make, _encode, jobs, progress, "Encoding slides"):
        if isinstance(key, SlideError):
            _log.warning(f"Left out: {key}")
        else:
            require_shared(store.path(key), "--store")
            _join(members, slides[index], key)
    if not members:
        raise UfcmilError(f"{sources.slides}: none of its slides could be used; see above.")
    by_id = {member.slide_id: member for member in members.values()}
    kept = tuple(by_id[slide.slide_id] for slide in slides if slide.slide_id in by_id)
    left_out = tuple(slide.slide_id for slide in slides if slide.slide_id not in by_id)
    return Cohort(classes, pipeline, str(store.folder), kept, left_out)


def _extractor(
    pipeline: Pipeline, store: FeatureStore, weights: Path | None, device: str
) -> Extractor:
    chosen = choose_device(device)
    require_precision(pipeline.precision, chosen)  # a cluster's workers may differ
    return Extractor(pipeline, chosen, store, weights)


def _encode(extractor: Extractor, labelled: LabelledSlide, progress: Progress) -> BagKey:
    with open_slide(labelled.path, labelled.given_mpp) as slide:
        key = extractor.key(slide, progress)
        for _ in extractor.bags(slide, key, progress):
            pass
    return key


def _join(members: dict[str, Member], labelled: LabelledSlide, key: BagKey) -> None:
    if twin := members.get(key.fingerprint):
        raise UfcmilError(
            f"{labelled.path} is an exact copy of slide {twin.slide_id}, and could land on "
            "both sides of a split. Delete one of their rows from the label table."
        )
    members[key.fingerprint] = Member(
        labelled.slide_id,
        labelled.patient_id,
        labelled.label,
        key.fingerprint,
        key.slide_mpp,
        labelled.annotation,
        labelled.exhaustive,
    )
