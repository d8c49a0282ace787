"""The `--masks` folder: each slide's file, read and checked before anything is encoded."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_ufcmil.base.errors import SlideError, UfcmilError, some_of
from napari_ufcmil.base.progress import Progress, counted
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue import grid_shape

from ..cohort import LabelledSlide
from ..options import Masks
from .asap import read_asap
from .grid import Frame, LesionGrid, store_grid
from .label_images import choose_coding, image_grid, values_in
from .outlines import Outline, Role, areas, outline_grid, roles_of
from .qupath import read_qupath

_log = logging.getLogger("ufcmil")

_IMAGES = (".png", ".ome.tiff", ".ome.tif", ".tiff", ".tif")
_SUFFIXES = (*_IMAGES, ".geojson", ".json", ".xml")
_ENDINGS = ("", "_mask", "-mask", "_labels", "-labels")


def annotate(
    slides: Sequence[LabelledSlide],
    masks: Masks,
    classes: Classes,
    tiling: Tiling,
    store: Path,
    progress: Progress,
) -> list[LabelledSlide]:
    """Store the slides' annotations, and return the slides with their grids' names."""
    files = _match_files(slides, masks)
    reader = _Reader(masks, classes, list(files.values()), progress)
    stored, empty = {}, []
    for slide, path in counted(files.items(), progress, "Reading annotations"):
        try:
            with open_slide(slide.path, slide.given_mpp) as opened:
                grid_shape(opened, tiling)
                side = tiling.patch_px * tiling.mpps[-1] / opened.mpp
                frame = Frame(opened.size, side, opened.source.info.bounds_origin)
        except SlideError:
            continue  # extraction reports it, and goes on without it
        grid, negative = reader.read(path, frame), slide.label == classes.negative
        if negative and grid.lesion.any():
            raise UfcmilError(
                f"{path}: marks lesion ({reader.meaning}), but slide {slide.slide_id} is labelled "
                f"“{classes.names[slide.label]}”. Correct one of them, or set --mask-lesion."
            )
        if grid.lesion.any():
            clean = grid.clean if slide.exhaustive else np.zeros_like(grid.clean)
            stored[slide] = store_grid(store, replace(grid, clean=clean))
        elif not negative:
            empty.append(path.name)
    if not stored:
        raise UfcmilError(
            f"{masks.folder}: no file marks any lesion ({reader.meaning}). "
            "Say what does with --mask-lesion, or leave out --masks."
        )
    positive = sum(slide.label != classes.negative for slide in slides)
    _log.info(
        f"{masks.folder}: lesion is annotated on {len(stored)} of {positive} slides that hold "
        f"some; {reader.meaning}. --mask-lesion and --mask-ignore change that."
    )
    if empty:
        _log.warning(
            f"Not used, as they mark no lesion on a slide that has some: {some_of(empty)}."
        )
    return [replace(slide, annotation=stored.get(slide, "")) for slide in slides]


class _Reader:
    """Reads any kind of file, after a first look at all of them to see what their labels mean."""

    def __init__(
        self, masks: Masks, classes: Classes, paths: Sequence[Path], progress: Progress
    ) -> None:
        pixels: Counter[int] = Counter()
        found: dict[str, Path] = {}
        for path in counted(paths, progress, "Looking through annotations"):
            if _is_image(path):
                pixels += values_in(path)
                continue
            drawn = _read_outlines(path, (0, 0))
            with_area = [outline for outline in drawn if areas(outline)]
            found = {outline.name: path for outline in with_area} | found
            if skipped := len(drawn) - len(with_area):
                _log.warning(f"{path}: {skipped} points or lines have no area, and are skipped.")
        self._coding = choose_coding(masks, pixels) if pixels else None
        self._roles = roles_of(found, masks, classes)

    @property
    def meaning(self) -> str:
        parts = [f"in label images {self._coding}"] if self._coding else []
        for role in Role:
            if names := sorted(name for name in self._roles if self._roles[name] == role):
                parts.append(f"outlines called {some_of(names)} are {role.value}")
        return "; ".join(parts) or "there are no outlines"

    def read(self, path: Path, frame: Frame) -> LesionGrid:
        if self._coding and _is_image(path):
            return image_grid(path, self._coding, frame)
        outlines = [a for drawn in _read_outlines(path, frame.bounds_origin) for a in areas(drawn)]
        return outline_grid(path, outlines, self._roles, frame)


def _read_outlines(path: Path, bounds_origin: tuple[int, int]) -> list[Outline]:
    return read_asap(path) if path.suffix.lower() == ".xml" else read_qupath(path, bounds_origin)


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith(_IMAGES)


def _match_files(slides: Sequence[LabelledSlide], masks: Masks) -> dict[LabelledSlide, Path]:
    folder = masks.folder
    if not folder.is_dir():
        raise UfcmilError(f"{folder}: there is no such folder of annotations. Check --masks.")
    by_name = {
        stem + ending: slide
        # An exact id wins over another slide's id with an ending.
        for ending in reversed(_ENDINGS)
        for slide in slides
        for stem in (slide.path.name, slide.slide_id)
    }
    slide_files = {slide.path.resolve() for slide in slides}
    files: dict[LabelledSlide, Path] = {}
    unused = []
    for path in sorted(folder.rglob(f"*{masks.suffix}")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if hidden or not path.is_file() or path.resolve() in slide_files:
            continue
        suffix = next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), None)
        slide = by_name.get(path.name[: -len(suffix)]) if suffix else None
        if slide is None:
            unused.append(path.name)
        elif files.setdefault(slide, path) != path:
            raise UfcmilError(
                f"{files[slide]} and {path} both annotate slide {slide.slide_id}. Keep one."
            )
    if not files:
        raise UfcmilError(
            f"{folder}: no file is named after a slide, as {slides[0].slide_id}.geojson would be. "
            "Give each slide's annotation its id, and end it in .geojson, .xml, .png or .tif."
        )
    if unused:
        _log.warning(
            f"{folder}: not used, as they are not GeoJSON, XML, PNG or TIFF files named after a "
            f"slide in the table: {some_of(unused)}."
        )
    return files
