"""Reads and checks all annotations of the `--masks` folder, before anything is encoded."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import shapely
from shapely.affinity import translate

from napari_ufcmil.base.errors import SlideError, UfcmilError, short_list
from napari_ufcmil.base.progress import Progress, batch_progress, with_progress
from napari_ufcmil.base.settings import Classes, Tiling
from napari_ufcmil.base.text import normalise_name
from napari_ufcmil.features.tissue import grid_shape
from napari_ufcmil.results.outlines import UNCLASSIFIED, UNGROUPED, Outline, split_outline
from napari_ufcmil.reviews.outlines.qupath import read_qupath
from napari_ufcmil.slide.decoder import SlideMetadata
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.tables.problems import Problem, ProblemGroups, a_few

from ..cohort import LabelledSlide
from ..lesion_grid import LesionGrid, SlideGeometry, store_grid
from ..options import AnnotationOptions, Origin
from .label_images import choose_coding, count_values, image_grid, possible_extents, read_values
from .matching import IMAGE_SUFFIXES, match_annotation_files
from .on_tissue import MISSES, TissueOverlap, measure_overlap, require_standard_axes
from .origin import OriginCandidates, choose_extent, choose_origin, scanned_patches
from .outlines import OutlineRole, lesion_of, outline_grid, roles_of
from .xml_outlines import is_ndpa, ndpa_to_pixels, read_xml_outlines

_log = logging.getLogger("ufcmil")
_READING = "Reading annotations"


def store_annotations(
    slides: Sequence[LabelledSlide],
    masks: AnnotationOptions,
    classes: Classes,
    tiling: Tiling,
    store: Path,
    progress: Progress,
) -> list[LabelledSlide]:
    """Store each slide's annotation as a grid in `store`, and return the slides with its name."""
    files = match_annotation_files(slides, masks)
    loader = AnnotationLoader(masks, classes, files, tiling, progress)
    stored, empty, errors = {}, [], ProblemGroups()
    for slide in loader.each_slide():
        path, negative = files[slide], slide.label == classes.negative
        with errors.catching(slide.slide_id, path):
            grid = loader.read(slide, slide.exhaustive)
            if not grid.lesion.any():
                empty += [slide] * (not negative)
                if negative and grid.unfamiliar is not None:
                    stored[slide] = store_grid(store, grid)
                continue
            if negative:
                raise UfcmilError(
                    f"{path}: marks lesion ({loader.meaning}), but slide {slide.slide_id} is "
                    f"labelled “{classes.names[slide.label]}”. Correct one of them, or set "
                    "--mask-lesion."
                )
            # A label image does not record which of its background was examined.
            clean = grid.clean * (slide.exhaustive or not _is_image(path))
            stored[slide] = store_grid(store, replace(grid, clean=clean))
    errors.require_none()
    if not stored:
        raise UfcmilError(
            f"{masks.folder}: no file marks any lesion ({loader.meaning}). "
            "Say what does with --mask-lesion, or leave out --masks."
        )
    done, positive = (sum(s.label != classes.negative for s in each) for each in (stored, slides))
    _log.info(
        f"{masks.folder}: lesion is annotated on {done} of {positive} slides that hold "
        f"some; {loader.meaning}. --mask-lesion and --mask-ignore change that."
    )
    if empty:
        Problem(
            f"{len(empty)} files are not used, as they mark no lesion on a slide that has some: "
            f"{a_few([files[slide].name for slide in empty])}.",
            [slide.slide_id for slide in empty],
        ).warn()
    return [replace(slide, annotation=stored.get(slide, "")) for slide in slides]


class AnnotationLoader:
    """Reads the annotation files of a cohort, in any format.

    The constructor scans all `files` to infer which values and names are lesion, and the origin of
    their coordinates. A slide that cannot be opened is passed over.
    """

    def __init__(
        self,
        masks: AnnotationOptions,
        classes: Classes,
        files: Mapping[LabelledSlide, Path],
        tiling: Tiling,
        progress: Progress,
    ) -> None:
        self._masks, self._files, self._warnings = masks, files, ProblemGroups()
        self._tiling, self._progress = tiling, progress
        self._overlaps: dict[Path, TissueOverlap] = {}
        self._extents: dict[LabelledSlide, list[Origin]] = {}
        self._geometries: dict[LabelledSlide, SlideGeometry] = {}
        self._infos: dict[LabelledSlide, SlideMetadata] = {}
        pixels: Counter[int] = Counter()
        found: dict[str, Path] = {}
        errors = ProblemGroups()
        for slide, path in with_progress(files.items(), progress, "Looking through annotations"):
            self._read_geometry(slide)
            with errors.catching(slide.slide_id, path):
                if _is_image(path):
                    pixels += count_values(path, values := read_values(path))
                    if slide in self._geometries:
                        geometry = self._geometries[slide]
                        self._extents[slide] = possible_extents(path, values.shape, geometry)
                    continue
                drawn = self._named_outlines(path)
                with_area = [outline for outline in drawn if split_outline(outline)]
                found = {outline.name: path for outline in with_area} | found
                if skipped := len(drawn) - len(with_area):
                    self._warn(slide, f"{skipped} points or lines have no area, and are skipped.")
        errors.require_none()
        self._numbers = {slide: number for number, slide in enumerate(self._geometries)}
        self._coding = choose_coding(masks, pixels) if pixels else None
        self._roles = roles_of(found, masks, classes)
        self._origin = masks.mask_origin or self._infer_origin()
        self._extent = masks.mask_origin or self._infer_extent()

    @property
    def meaning(self) -> str:
        """A sentence for the user that says which values and names were taken as lesion."""
        parts = [f"in label images {self._coding}"] if self._coding else []
        for role in OutlineRole:
            if names := sorted(name for name in self._roles if self._roles[name] == role):
                parts.append(f"outlines called {short_list(names)} are {role.value}")
        return "; ".join(parts) or "there are no outlines"

    def each_slide(self) -> Iterator[LabelledSlide]:
        """Yield the slides to `read`. Afterwards, check their axes together and log warnings."""
        yield from with_progress(self._geometries, self._progress, _READING)
        require_standard_axes(self._overlaps)
        self._warnings.warn()

    def read(self, slide: LabelledSlide, exhaustive: bool) -> LesionGrid:
        """Read a slide's annotation. Unless `exhaustive`, tissue without an outline is unknown."""
        is_image = _is_image(self._files[slide])
        grid = self._read_image(slide) if is_image else self._read_drawn(slide, exhaustive)
        if grid.lesion.any():
            with suppress(SlideError):  # extraction reports it, and goes on without it
                return self._checked_against_tissue(slide, grid)
        return grid

    def _checked_against_tissue(self, slide: LabelledSlide, grid: LesionGrid) -> LesionGrid:
        path, geometry = self._files[slide], self._geometries[slide]
        progress = batch_progress(
            self._progress, _READING, self._numbers[slide], len(self._geometries)
        )
        overlap = measure_overlap(grid.lesion, slide, geometry, self._tiling, progress)
        self._overlaps[path] = overlap
        if overlap.inverted and _is_image(path) and not self._masks.mask_lesion:
            raise UfcmilError(
                f"{path}: its lesion covers nearly all the glass ({self._coding}), so that may be "
                "its background. Name the lesion's value with --mask-lesion."
            )
        if not overlap.misplaced:
            return grid
        self._warn(
            slide,
            f"{overlap}, so the rest of its slide counts as unknown, not as clean. Check that the "
            "file is this slide's, in full-resolution pixels from the top left corner. If the "
            "tissue is too pale to be found, the lesion counts as missed.",
        )
        # The lesion stays, since tissue that is not found must count against the model.
        return LesionGrid(grid.lesion, 0 * grid.clean, grid.outline)

    def _read_image(self, slide: LabelledSlide) -> LesionGrid:
        assert self._coding
        path, geometry, extents = self._files[slide], self._geometries[slide], self._extents[slide]
        covers = self._extent if self._extent in extents else extents[0]
        grid = image_grid(path, self._coding, geometry, covers)
        if grid.lesion[scanned_patches(geometry)].sum() < MISSES * grid.lesion.sum():
            raise UfcmilError(
                f"{path}: laid over the whole slide, most of its lesion lies outside the scanned "
                "bounds. If it covers only those, as QuPath's do, give --mask-origin bounds."
            )
        return grid

    def _read_drawn(self, slide: LabelledSlide, exhaustive: bool) -> LesionGrid:
        path, geometry = self._files[slide], self._geometries[slide]
        outlines = self._areas(path)
        if is_ndpa(path):
            info = self._infos[slide]
            outlines = [replace(o, shape=ndpa_to_pixels(path, o.shape, info)) for o in outlines]
        elif _is_geojson(path) and self._origin == "bounds":
            corner = geometry.bounds_origin
            outlines = [replace(o, shape=translate(o.shape, *corner)) for o in outlines]
        grid = outline_grid(path, outlines, self._roles, geometry, exhaustive)
        shapely.prepare(grid.outline)
        if self._roles.get(UNGROUPED) == OutlineRole.CUT_OUT and any(
            each.name == UNGROUPED and not shapely.intersects(grid.outline, each.shape)
            for each in outlines
        ):
            self._warn(
                slide,
                "an outline without a group lies apart from the lesion, and counts as clean. "
                "If it is lesion, put it in the lesion's group.",
            )
        return grid

    def _warn(self, slide: LabelledSlide, text: str) -> None:
        path = self._files[slide]
        self._warnings.add(slide.slide_id, path, f"{path}: {text}")

    def _read_geometry(self, slide: LabelledSlide) -> None:
        # Extraction reports a slide that cannot be used, and goes on without it.
        with suppress(SlideError), open_slide(slide.path, slide.given_mpp) as opened:
            grid_shape(opened, self._tiling)
            side, info = self._tiling.patch_um / opened.mpp, opened.source.info
            self._geometries[slide] = SlideGeometry(
                opened.size, side, info.bounds_origin, info.bounds_size
            )
            self._infos[slide] = replace(info, icc_profile=None)

    def _infer_origin(self) -> Origin:
        evidence = []
        for slide in with_progress(self._geometries, self._progress, "Placing annotations"):
            path, geometry = self._files[slide], self._geometries[slide]
            if _is_geojson(path) and geometry.bounds_origin != (0, 0):
                lesion = lesion_of(self._areas(path), self._roles)
                if lesion.area:
                    evidence.append(OriginCandidates.of_outline(path, slide, geometry, lesion))
        return choose_origin(evidence, self._tiling, self._progress)

    def _infer_extent(self) -> Origin:
        evidence, shown = [], set()
        for slide in with_progress(self._extents, self._progress, "Placing annotations"):
            path, geometry = self._files[slide], self._geometries[slide]
            first, *others = self._extents[slide]
            if others and self._coding:
                evidence.append(OriginCandidates.of_image(path, slide, geometry, self._coding))
            elif geometry.has_margin:
                shown.add(first)
        return choose_extent(evidence, shown, self._tiling, self._progress)

    def _areas(self, path: Path) -> list[Outline]:
        return [area for outline in self._named_outlines(path) for area in split_outline(outline)]

    def _named_outlines(self, path: Path) -> list[Outline]:
        outlines = read_outlines(path)
        # In an option, "unclassified" means every outline without a class, whatever its name.
        if UNCLASSIFIED in map(normalise_name, self._masks.mask_lesion + self._masks.mask_ignore):
            return [o if o.classified else replace(o, name=UNCLASSIFIED) for o in outlines]
        return outlines


def read_outlines(path: Path) -> list[Outline]:
    """Read a GeoJSON, XML or NDPA file's outlines, in that file's own coordinates."""
    return read_qupath(path) if _is_geojson(path) else read_xml_outlines(path)


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES)


def _is_geojson(path: Path) -> bool:
    return path.suffix.lower() in (".geojson", ".json", ".gz", ".zip")
