"""The `--masks` folder: each slide's file, read and checked before anything is encoded."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from shapely.affinity import translate

from napari_ufcmil.base.errors import SlideError, UfcmilError, some_of
from napari_ufcmil.base.progress import Progress, counted
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.base.text import plain
from napari_ufcmil.results.outlines import UNCLASSIFIED, UNGROUPED, Outline, areas
from napari_ufcmil.reviews.qupath import read_qupath
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.source import SourceInfo
from napari_ufcmil.slide.tissue import grid_shape
from napari_ufcmil.tables.faults import Finding, Tally, a_few

from ..cohort import LabelledSlide
from ..options import Masks, Origin
from .asap import read_asap
from .grid import Frame, LesionGrid, store_grid
from .imagescope import ROOT_TAG, read_imagescope
from .label_images import choose_coding, image_grid, values_in
from .ndpa import in_pixels, read_ndpa
from .origin import Drawn, choose_origin
from .outlines import Role, lesion_of, outline_grid, roles_of
from .pairing import IMAGES, pair_files
from .xml_file import root_tag

_log = logging.getLogger("ufcmil")


def annotate(
    slides: Sequence[LabelledSlide],
    masks: Masks,
    classes: Classes,
    tiling: Tiling,
    store: Path,
    progress: Progress,
) -> list[LabelledSlide]:
    """Store the slides' annotations, and return the slides with their grids' names."""
    files = pair_files(slides, masks)
    reader = Annotations(masks, classes, files, tiling, progress)
    stored, empty, faults = {}, [], Tally()
    for slide in counted(reader.frames, progress, "Reading annotations"):
        path, negative = files[slide], slide.label == classes.negative
        with faults.catching(slide.slide_id, path):
            grid = reader.read(slide, slide.exhaustive)
            if not grid.lesion.any():
                empty += [slide] * (not negative)
                if negative and grid.unfamiliar is not None:
                    stored[slide] = store_grid(store, grid)
                continue
            if negative:
                raise UfcmilError(
                    f"{path}: marks lesion ({reader.meaning}), but slide {slide.slide_id} is "
                    f"labelled “{classes.names[slide.label]}”. Correct one of them, or set "
                    "--mask-lesion."
                )
            # A label image cannot say which of its background was looked at.
            clean = grid.clean * (slide.exhaustive or not _is_image(path))
            stored[slide] = store_grid(store, replace(grid, clean=clean))
    reader.warnings.warn()
    faults.require_none()
    if not stored:
        raise UfcmilError(
            f"{masks.folder}: no file marks any lesion ({reader.meaning}). "
            "Say what does with --mask-lesion, or leave out --masks."
        )
    done, positive = (sum(s.label != classes.negative for s in each) for each in (stored, slides))
    _log.info(
        f"{masks.folder}: lesion is annotated on {done} of {positive} slides that hold "
        f"some; {reader.meaning}. --mask-lesion and --mask-ignore change that."
    )
    if empty:
        Finding(
            f"{len(empty)} files are not used, as they mark no lesion on a slide that has some: "
            f"{a_few([files[slide].name for slide in empty])}.",
            [slide.slide_id for slide in empty],
        ).warn()
    return [replace(slide, annotation=stored.get(slide, "")) for slide in slides]


class Annotations:
    """A reader of any kind of file, after a first look at all of them to see what they mean."""

    def __init__(
        self,
        masks: Masks,
        classes: Classes,
        files: Mapping[LabelledSlide, Path],
        tiling: Tiling,
        progress: Progress,
    ) -> None:
        self._masks, self._files, self.warnings = masks, files, Tally()
        self.frames: dict[LabelledSlide, Frame] = {}
        self._infos: dict[LabelledSlide, SourceInfo] = {}
        pixels: Counter[int] = Counter()
        found: dict[str, Path] = {}
        faults = Tally()
        for slide, path in counted(files.items(), progress, "Looking through annotations"):
            self._measure(slide, tiling)
            with faults.catching(slide.slide_id, path):
                if _is_image(path):
                    pixels += values_in(path)
                    continue
                drawn = self._as_written(path)
                with_area = [outline for outline in drawn if areas(outline)]
                found = {outline.name: path for outline in with_area} | found
                if skipped := len(drawn) - len(with_area):
                    self._warn(slide, f"{skipped} points or lines have no area, and are skipped.")
        faults.require_none()
        self._coding = choose_coding(masks, pixels) if pixels else None
        self._roles = roles_of(found, masks, classes)
        self._origin = masks.mask_origin or self._evident_origin(tiling, progress)

    @property
    def meaning(self) -> str:
        parts = [f"in label images {self._coding}"] if self._coding else []
        for role in Role:
            if names := sorted(name for name in self._roles if self._roles[name] == role):
                parts.append(f"outlines called {some_of(names)} are {role.value}")
        return "; ".join(parts) or "there are no outlines"

    def read(self, slide: LabelledSlide, exhaustive: bool) -> LesionGrid:
        """Unless outlines are `exhaustive`, only what they cut out of lesion is clean."""
        path, frame = self._files[slide], self.frames[slide]
        if self._coding and _is_image(path):
            return image_grid(path, self._coding, frame)
        outlines = self._areas(path)
        if _is_ndpa(path):
            info = self._infos[slide]
            outlines = [replace(o, shape=in_pixels(path, o.shape, info)) for o in outlines]
        elif _is_geojson(path) and self._origin == "bounds":
            outlines = [
                replace(o, shape=translate(o.shape, *frame.bounds_origin)) for o in outlines
            ]
        grid = outline_grid(path, outlines, self._roles, frame, exhaustive)
        if self._roles.get(UNGROUPED) == Role.CUT_OUT and any(
            each.name == UNGROUPED and not each.shape.intersects(grid.outline) for each in outlines
        ):
            self._warn(
                slide,
                "an outline without a group lies apart from the lesion, and counts as clean. "
                "If it is lesion, put it in the lesion's group.",
            )
        return grid

    def _warn(self, slide: LabelledSlide, text: str) -> None:
        path = self._files[slide]
        self.warnings.add(slide.slide_id, path, f"{path}: {text}")

    def _measure(self, slide: LabelledSlide, tiling: Tiling) -> None:
        # Extraction reports a slide that cannot be used, and goes on without it.
        with suppress(SlideError), open_slide(slide.path, slide.given_mpp) as opened:
            grid_shape(opened, tiling)
            side, info = tiling.patch_um / opened.mpp, opened.source.info
            self.frames[slide] = Frame(opened.size, side, info.bounds_origin, info.bounds_size)
            self._infos[slide] = replace(info, icc_profile=None)

    def _evident_origin(self, tiling: Tiling, progress: Progress) -> Origin:
        evidence = []
        for slide, frame in counted(self.frames.items(), progress, "Placing annotations"):
            path = self._files[slide]
            if _is_geojson(path) and frame.bounds_origin != (0, 0):
                lesion = lesion_of(self._areas(path), self._roles)
                evidence += [Drawn(path, slide, frame, lesion)] * (lesion.area > 0)
        return choose_origin(evidence, tiling, progress)

    def _areas(self, path: Path) -> list[Outline]:
        return [area for outline in self._as_written(path) for area in areas(outline)]

    def _as_written(self, path: Path) -> list[Outline]:
        outlines = read_outlines(path)
        # A user who speaks of the unclassified means all of them, whatever they are called.
        if UNCLASSIFIED in map(plain, self._masks.mask_lesion + self._masks.mask_ignore):
            return [o if o.classified else replace(o, name=UNCLASSIFIED) for o in outlines]
        return outlines


def read_outlines(path: Path) -> list[Outline]:
    """Any file's outlines, in its own coordinates."""
    if _is_geojson(path):
        return read_qupath(path)
    if _is_ndpa(path):
        return read_ndpa(path)
    return read_imagescope(path) if root_tag(path) == ROOT_TAG else read_asap(path)


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith(IMAGES)


def _is_ndpa(path: Path) -> bool:
    return path.suffix.lower() == ".ndpa"


def _is_geojson(path: Path) -> bool:
    return path.suffix.lower() in (".geojson", ".json", ".gz", ".zip")
