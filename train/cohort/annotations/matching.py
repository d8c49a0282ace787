"""Matches the files of the `--masks` folder to slides, by name."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.slide.multifile.dzi_tiles import walk_skipping_tiles
from napari_ufcmil.tables.problems import Problem, a_few, require_none, summarise

from ..cohort import LabelledSlide
from ..options import AnnotationOptions

IMAGE_SUFFIXES = (".png", ".ome.tiff", ".ome.tif", ".tiff", ".tif")
_PREFERRED = (*IMAGE_SUFFIXES, ".geojson", ".json", ".xml")
# Used only if the slide has none of the files above, which may be exported from these.
_FALLBACK = (".ndpa", ".geojson.gz", ".json.gz", ".gz", ".geojson.zip", ".json.zip", ".zip")
_ENDINGS = ("", "_mask", "-mask", "_labels", "-labels", "-regions")


def match_annotation_files(
    slides: Sequence[LabelledSlide], masks: AnnotationOptions
) -> dict[LabelledSlide, Path]:
    """Return the annotation file of each slide that has one, and warn about unused files."""
    folder = masks.folder
    if not folder.is_dir():
        raise UfcmilError(f"{folder}: there is no such folder of annotations. Check --masks.")
    by_name = {
        stem + ending: slide
        # An exact id takes precedence over another slide's id with an ending.
        for ending in reversed(_ENDINGS)
        for slide in slides
        for stem in (slide.path.name, slide.slide_id)
    }
    slide_files = {slide.path.resolve() for slide in slides}
    listed, named = [], defaultdict(list)
    found = (parent / name for parent, names in walk_skipping_tiles(folder) for name in names)
    for path in sorted(path for path in found if path.match(f"*{masks.suffix}")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if hidden or not path.is_file() or path.resolve() in slide_files:
            continue
        listed.append(path)
        suffix = next(filter(path.name.lower().endswith, _PREFERRED + _FALLBACK), None)
        if suffix and (slide := by_name.get(path.name[: -len(suffix)])):
            named[slide].append(path)
    if not named:
        raise UfcmilError(
            f"{folder}: no file is named after a slide, as {slides[0].slide_id}.geojson would be. "
            "Give each slide's annotation its id, and end it in .geojson, .geojson.gz, .zip, .xml, "
            ".ndpa, .png or .tif."
        )
    files, doubled = {}, []
    for slide, paths in named.items():
        files[slide], *more = [p for p in paths if p.name.lower().endswith(_PREFERRED)] or paths
        if more:
            both = f"{files[slide]} and {more[0]} both annotate slide {slide.slide_id}. Keep one."
            doubled.append((slide.slide_id, both))
    require_none(summarise(doubled))
    used = set(files.values())
    if unused := [path.name for path in listed if path not in used]:
        Problem(
            f"{folder}: {len(unused)} files are not used, as they are not annotations named after "
            f"a slide in the table, or that slide has another: {a_few(unused)}.",
            unused,
        ).warn()
    return files
