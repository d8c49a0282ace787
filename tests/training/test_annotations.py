import json
import logging

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from shapely.geometry import mapping
from support import TILING, slide_pixels, write_tiff

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import silent
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.slide.tree import build_tree
from ufcmil_train.cohort.annotations import label_images
from ufcmil_train.cohort.annotations.folder import annotate
from ufcmil_train.cohort.annotations.grid import Frame, LesionGrid, read_grid
from ufcmil_train.cohort.annotations.label_images import Coding, choose_coding, image_grid
from ufcmil_train.cohort.annotations.outlines import Outline, Role, outline_grid
from ufcmil_train.cohort.annotations.qupath import read_qupath
from ufcmil_train.cohort.cohort import LabelledSlide
from ufcmil_train.cohort.options import Masks

CLASSES = Classes(("normal", "melanoma"), 0)
OUTER, HOLE = shapely.box(16, 32, 96, 96), shapely.box(64, 64, 80, 96)
CORNER = shapely.box(0, 0, 32, 32)
# The top left corner of a grid of 32 px patches, for OUTER without HOLE.
EXPECTED = [[0, 0, 0, 0], [0.5, 1, 1, 0], [0.5, 1, 0.5, 0]]


def geojson(*outlines, **properties):
    features = [
        {
            "type": "Feature",
            "geometry": mapping(shape),
            "properties": ({"classification": {"name": name}} if name else {}) | properties,
        }
        for name, shape in outlines
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def asap(*outlines):
    text = ""
    for group, shape in outlines:
        points = list(enumerate(shape.exterior.coords[:-1]))
        points[:2] = points[1::-1]
        listed = "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in points)
        text += (
            f'<Annotation PartOfGroup="{group}"><Coordinates>{listed}</Coordinates></Annotation>'
        )
    return f"<ASAP_Annotations><Annotations>{text}</Annotations></ASAP_Annotations>"


def pixels(lesion=1, background=0):
    values = np.full((384, 512, *np.shape(lesion)), background, np.uint8)
    values[32:96, 16:96], values[64:96, 64:80] = lesion, background
    return values


@pytest.fixture
def read(tmp_path):
    """Annotate the positive slide a and the negative slide b; return a's grid."""
    path, folder = write_tiff(tmp_path / "a.tiff", slide_pixels()), tmp_path / "masks"
    folder.mkdir()

    def run(files, exhaustive=True, **words):
        for name, content in files.items():
            if isinstance(content, str):
                (folder / name).write_text(content)
            elif name.endswith(".tif"):
                tifffile.imwrite(folder / name, content)
            else:
                Image.fromarray(content).save(folder / name)
        slides = [
            LabelledSlide("a", "a", 1, path, None, exhaustive=exhaustive),
            LabelledSlide("b", "b", 0, write_tiff(tmp_path / "b.tiff", slide_pixels()), None),
        ]
        first, _ = annotate(slides, Masks(folder, **words), CLASSES, TILING, tmp_path, silent)
        return read_grid(tmp_path, first.annotation)

    return run


@pytest.fixture
def said(caplog, monkeypatch):
    # The commands keep their messages from the root logger.
    monkeypatch.setattr(logging.getLogger("ufcmil"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "ufcmil")
    return caplog


SAME_LESION = {
    "ones": {"a.png": pixels()},
    "white": {"a_mask.PNG": pixels(255)},
    "one bit": {"a.png": pixels().astype(bool)},
    "red": {"a.png": pixels((255, 0, 0))},
    "transparent": {"a.png": pixels((9, 200, 9, 255), (255, 255, 255, 0))},
    "reduced": {"a.tif": pixels()[::16, ::16].astype(np.float32)},
    "twos on ones": {"a.png": pixels(2, 1), "b.png": pixels(1, 1)},
    "hole": {"a.geojson": geojson(("Tumor", OUTER - HOLE), ("Stroma", HOLE))},
    "own class": {"a.tiff.geojson": geojson(("MELANOMA", OUTER), ("Normal", HOLE))},
    "unclassified": {"a.json": geojson((None, OUTER - HOLE), (None, shapely.Point(1, 1)))},
    "derived": {"a.json": geojson((None, OUTER - HOLE), classification={"names": ["Tumor", "G3"]})},
    "inside normal": {"a.json": geojson(("Tumor", OUTER - HOLE), ("Normal", OUTER.buffer(9)))},
    "stroma": {"a.json": geojson(("Tumor", OUTER), ("Stroma", HOLE), ("Region*", OUTER))},
    "collection": {
        "a.json": geojson(
            ("Tumor", shapely.GeometryCollection([OUTER - HOLE, shapely.Point(1, 1)]))
        )
    },
    "camelyon": {"a.xml": asap(("_0", OUTER), ("_2", HOLE))},
    "commas": {"a.xml": asap(("Tumor", OUTER), ("Exclusion", HOLE)).replace(".", ",")},
}


@pytest.mark.parametrize("files", SAME_LESION.values(), ids=SAME_LESION)
def test_every_format_gives_the_same_lesion(read, files):
    grid = read(files)
    assert (grid.lesion[:3, :4].tolist(), grid.lesion.sum()) == (EXPECTED, 4.5)
    np.testing.assert_allclose(grid.lesion + grid.clean, np.ones((12, 16)))


def test_what_is_ignored_is_neither_lesion_nor_clean_and_the_choice_is_said(read, said):
    values = pixels(2, 1)
    values[:16, :32] = 255
    grid = read({"a.png": values, "stray.png": values})
    assert (grid.lesion[0, 0], grid.clean[0, 0]) == (0, 0.5)
    assert "2 is lesion, 255 is ignored" in said.text
    assert "stray.png" in said.text


def test_outside_a_partial_annotation_nothing_is_clean(read):
    grid = read({"a.png": pixels()}, exhaustive=False)
    assert (grid.lesion.sum(), grid.clean.sum()) == (4.5, 0)


def test_the_user_names_the_lesion(read):
    files = {
        "a.json": geojson(("DCIS", OUTER), ("Tumor", CORNER), ("Fold", HOLE), ("Ignore*", CORNER))
    }
    grid = read(files, mask_lesion=("dcis",), mask_ignore=("Fold",))
    assert (grid.lesion[:3, :4].tolist(), grid.clean[2, 2], grid.clean[0, 0]) == (EXPECTED, 0, 0)


def test_spacing_in_a_name_does_not_matter_and_a_misspelling_is_said(read, said):
    files = {"a.json": geojson(("In\N{NO-BREAK SPACE}situ", OUTER - HOLE), ("Invasive", CORNER))}
    assert read(files, mask_lesion=("in situ", "Invasiv")).lesion.sum() == 4.5
    assert "no outline is called invasiv." in said.text


def test_a_pixel_value_leaves_the_outlines_names_alone(read):
    files = {"a.json": geojson(("Tumor", OUTER - HOLE))}
    assert read(files, mask_lesion=("1",)).lesion.sum() == 4.5


def test_a_palette_is_read_by_index_unless_its_zero_looks_painted(tmp_path):
    image = Image.fromarray(pixels())
    image.putpalette([255, 255, 255, 255, 0, 0])
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(label_images.read_values(tmp_path / "a.png"), pixels())
    image.putpalette([255, 0, 0, 255, 255, 255])
    image.save(tmp_path / "a.png")
    with pytest.raises(UfcmilError, match="gives the value 0 a colour"):
        label_images.read_values(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("values", "words", "lesion", "ignored"),
    [
        ({0, 255}, {}, {255}, set()),
        ({0, 1, 255}, {}, {1}, {255}),
        ({0, 1, 2, 3}, {}, {3}, set()),
        ({0, 1, 2, 255}, {"mask_lesion": ("1", "2", "Tumor")}, {1, 2}, {255}),
        ({0, 128, 255}, {"mask_lesion": ("255",)}, {255}, set()),
        ({0, 1, 2, 255}, {"mask_lesion": ("1",), "mask_ignore": ("none",)}, {1}, set()),
        ({0, 1, 255}, {"mask_lesion": ("Tumor",), "mask_ignore": ("Fold",)}, {1}, {255}),
        ({0, 1, 2}, {"mask_ignore": ("2",)}, {1}, {2}),
    ],
)
def test_label_values(tmp_path, values, words, lesion, ignored):
    assert choose_coding(Masks(tmp_path, **words), dict.fromkeys(values, 9)) == Coding(
        lesion, ignored
    )


def test_a_colour_can_be_named(read):
    assert (
        read({"a.png": pixels((255, 0, 0), (0, 9, 0))}, mask_lesion=("#FF0000",)).lesion.sum()
        == 4.5
    )


ENTITY = '<!DOCTYPE a [<!ENTITY e "x">]><ASAP_Annotations>&e;</ASAP_Annotations>'
FLAWED = {
    "no file is named after a slide": {"c.png": pixels(), "a.jpg": pixels()},
    "both annotate slide a": {"a.png": pixels(), "a.xml": asap(("_0", OUTER))},
    "is labelled “normal”": {"a.png": pixels(), "b.png": pixels()},
    "no file marks any lesion": {"a.png": pixels(0)},
    "does not have the shape": {"a.png": pixels()[:, :384]},
    "too many for labels": {"a.png": slide_pixels()[..., 0]},
    "without smoothing": {"a.png": np.asarray(Image.fromarray(pixels(255)).resize((128, 96)))},
    "b.json: it is unclear": {
        "a.json": geojson(("Tumor", OUTER)),
        "b.json": geojson((None, OUTER)),
    },
    "unclear which are lesion": {"a.png": pixels((255, 0, 0), (0, 9, 0))},
    "one whole number": {"a.tif": pixels() / 2},
    "cannot be read as a label image": {"a.png": "text"},
    "called DCIS are lesion": {"a.json": geojson(("DCIS", OUTER), ("Tumor", HOLE))},
    "called unclassified": {"a.xml": asap(("None", OUTER), ("Tumor", HOLE))},
    "outside the slide": {"a.json": geojson(("Tumor", shapely.box(400, 300, 900, 900)))},
    "only detections": {"a.json": geojson(("Tumor", OUTER), objectType="cell")},
    "not GeoJSON": {"a.json": geojson(("Tumor", OUTER))[:-9]},
    "not a position": {"a.json": geojson(("Tumor", OUTER)).replace("16.0", "1e300")},
    "starts with <Annotations>": {"a.xml": "<Annotations/>"},
    "EntitiesForbidden": {"a.xml": ENTITY},
}


@pytest.mark.parametrize("message", FLAWED)
def test_a_flawed_annotation_is_a_clear_error(read, message):
    with pytest.raises(UfcmilError, match="masks") as error:
        read(FLAWED[message])
    assert message in str(error.value)


def test_qupath_counts_from_the_scanned_bounds(tmp_path):
    (tmp_path / "a.json").write_text(geojson(("Tumor", OUTER)))
    (outline,) = read_qupath(tmp_path / "a.json", (100, 7))
    assert outline.shape.bounds == (116, 39, 196, 103)


def test_an_outline_that_crosses_itself_keeps_both_loops(tmp_path):
    bow = Outline("t", shapely.Polygon([(0, 0), (64, 32), (64, 0), (0, 32)]))
    grid = outline_grid(tmp_path, [bow], {"t": Role.LESION}, Frame((64, 32), 32))
    assert grid.lesion.tolist() == [[0.5, 0.5]]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(9, 70), st.integers(0, 40), st.integers(0, 30), st.sampled_from([1, 3, 8]))
def test_pixels_and_outlines_agree_at_any_patch_size(tmp_path_factory, side, x, y, reduction):
    values, path = np.zeros((50, 70), np.uint8), tmp_path_factory.getbasetemp() / "values.png"
    values[y : y + 20, x : x + 30] = 1
    Image.fromarray(values).save(path)
    frame = Frame((70 * reduction, 50 * reduction), side)
    drawn = Outline("t", shapely.box(*reduction * np.array([x, y, x + 30, y + 20])))
    from_pixels = image_grid(path, Coding({1}, set()), frame)
    from_outline = outline_grid(path, [drawn], {"t": Role.LESION}, frame)
    np.testing.assert_allclose(from_pixels.lesion, from_outline.lesion, atol=1e-5)
    np.testing.assert_allclose(from_pixels.clean, from_outline.clean, atol=1e-5)


def test_of_a_pyramid_too_large_for_memory_a_coarser_level_is_read(tmp_path, monkeypatch):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for step in (1, 2, 4):
            writer.write(
                pixels()[::step, ::step], tile=(64, 64), subfiletype=int(step > 1), metadata=None
            )
    monkeypatch.setattr(label_images, "_MAX_PIXELS", 256 * 192)
    assert label_images.read_values(tmp_path / "a.tif").shape == (192, 256)
    monkeypatch.setattr(label_images, "_MAX_PIXELS", 100)
    with pytest.raises(UfcmilError, match="too large"):
        label_images.read_values(tmp_path / "a.tif")


def test_shares_follow_the_tree_and_skip_glass():
    lesion = np.array([[1, 0, 0.5], [1, 0, 0]])
    tree = build_tree(np.array([[True, False, True], [True, True, False]]), TILING, 0.5)
    levels = LesionGrid(lesion, 1 - lesion).by_level(tree)
    assert [level.lesion.tolist() for level in levels] == [[2.5 / 16], [0.5, 0.125], [1, 1, 0, 0.5]]
