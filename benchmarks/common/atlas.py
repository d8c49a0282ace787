"""The atlas as a cohort: its staged slides, their outlines, and three folds by case.

The outlines in atlas_outlines/ are model-labelled, partial, and in µm from the slide's corner.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely
from shapely.affinity import scale

from benchmarks.common.rows import read_rows
from napari_ufcmil.results.outlines import Outline, repair_shape
from napari_ufcmil.reviews.outlines.qupath import read_qupath
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.tables.csv_file import write_csv

CARCINOMA, EPITHELIUM, NODE, CLEAN = "Carcinoma", "Unfamiliar", "Tissue", "Normal"
OUTLINES = Path(__file__).with_name("atlas_outlines")
# These have no outlines: mucosa or liver is nearly all that they show.
BIOPSIES = (
    *("coeliac", "ischaemic-colitis", "melanosis"),
    *("helicobacter", "metaplasia", "liver-granuloma"),
)
# Each slide stands for its case. Every choice of design was made on the first fold.
FOLDS = (
    (
        *("pancreas-resection", "lung-core-1", "omentum-carcinoma"),
        *("spleen", "appendicitis", "keloid", "cholesterol-polyp", "coeliac", "helicobacter"),
    ),
    (
        *("venous-invasion", "pancreas-core-1", "pancreas-undifferentiated"),
        *("morphea", "cholecystitis", "gallbladder-sinuses", "liver-granuloma", "melanosis"),
    ),
    (
        *("colon-mucinous", "adenosquamous", "anthracosis-2", "fat-necrosis"),
        *("appendix-worms", "ganglioneuroma", "ischaemic-colitis", "metaplasia"),
    ),
)


@dataclass(frozen=True)
class AtlasSlide:
    """A staged slide. Its `outlines` are in its own pixels."""

    name: str
    case: str
    label: str
    path: Path
    fold: int
    outlines: tuple[Outline, ...]

    def outlined(self, name: str) -> shapely.Geometry:
        """The union of the outlines whose class starts with `name`."""
        return shapely.union_all([o.shape for o in self.outlines if o.name.startswith(name)])


def read_atlas(staged: Path) -> list[AtlasSlide]:
    rows = read_rows(staged / "labels.csv")
    fold_of = {
        row["patient_id"]: number
        for row in rows
        for number, names in enumerate(FOLDS, 1)
        if row["slide_id"] in names
    }
    slides = []
    for row in rows:
        name, case = row["slide_id"], row["patient_id"]
        path = staged / "slides" / f"{name}.tif"
        slides.append(AtlasSlide(name, case, row["label"], path, fold_of[case], _outlines(path)))
    return slides


def write_cohort(folder: Path, slides: Sequence[AtlasSlide]) -> None:
    """Write `labels.csv` and `masks/` for `ufcmil-train`."""
    (folder / "masks").mkdir(parents=True, exist_ok=True)
    for slide in slides:
        features = [
            {
                "type": "Feature",
                "geometry": shapely.geometry.mapping(outline.shape),
                "properties": {"objectType": "annotation", "classification": outline.name},
            }
            for outline in slide.outlines
        ]
        (folder / "masks" / f"{slide.name}.geojson").write_text(json.dumps(features))
    rows = [(slide.name, slide.case, slide.label, "no") for slide in slides]
    write_csv(folder / "labels.csv", ("slide_id", "patient_id", "label", "exhaustive"), rows)


def _outlines(path: Path) -> tuple[Outline, ...]:
    with open_slide(path) as slide:
        size, mpp = slide.size, slide.mpp
    if path.stem in BIOPSIES:
        return (Outline(EPITHELIUM, shapely.box(0, 0, *size)),)
    return read_outlines(OUTLINES / f"{path.stem}.geojson", mpp)


def read_outlines(file: Path, mpp: float) -> tuple[Outline, ...]:
    """Outlines that a file has in µm, in pixels of this size."""
    return tuple(
        Outline(each.name, scale(repair_shape(each.shape), 1 / mpp, 1 / mpp, origin=(0, 0)))
        for each in read_qupath(file)
    )
