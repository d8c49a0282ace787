import gzip
import io
import json
import logging
import math
import zipfile
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from shapely.geometry import mapping
from support import TILING, TINY_ENCODER, slide_pixels, ufcmil_train, write_tiff

from napari_ufcmil.base import limits
from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.progress import no_progress
from napari_ufcmil.base.settings import Classes
from napari_ufcmil.results.outlines import Outline
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tree import build_tree
from ufcmil_train.cohort.annotations import folder as masks_folder
from ufcmil_train.cohort.annotations import label_images
from ufcmil_train.cohort.annotations.folder import read_outlines, store_annotations
from ufcmil_train.cohort.annotations.label_images import PixelCoding, choose_coding, image_grid
from ufcmil_train.cohort.annotations.outlines import OutlineRole, outline_grid
from ufcmil_train.cohort.cohort import COHORT_FORMAT, LabelledSlide
from ufcmil_train.cohort.lesion_grid import LesionGrid, SlideGeometry, read_grid
from ufcmil_train.cohort.options import AnnotationOptions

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


def feature(shape, *children, **properties):
    properties |= {"childObjects": list(children)} if children else {}
    return {"type": "Feature", "geometry": shape and mapping(shape), "properties": properties}


def named(*outlines):
    return json.dumps([feature(shape, name=name) for name, shape in outlines])


def zipped(**members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.geojson", text)
    return packed.getvalue()


def region(shape, kind=0, negative=0, text=""):
    points = shape if isinstance(shape, list) else shape.exterior.coords
    listed = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in points)
    return (
        f'<Region Type="{kind}" Text="{text}" NegativeROA="{negative}">'
        f"<Vertices>{listed}</Vertices></Region>"
    )


def imagescope(*layers):
    text = "".join(
        f'<Annotation Id="{n}" Name="{name}"><Regions>{"".join(regions)}</Regions></Annotation>'
        for n, (name, *regions) in enumerate(layers, 1)
    )
    return f"<Annotations>{text}</Annotations>"


def freehand(shape, closed=1, colour="#ff0000"):
    """For pixels of 500 nm, and the glass's centre at (-1000, 200) px."""
    points = "".join(
        f"<point><x>{500 * (x + 1000)}</x><y>{500 * (y - 200)}</y></point>"
        for x, y in shape.exterior.coords[:-1]
    )
    return (
        f'<annotation type="freehand" color="{colour}"><closed>{closed}</closed>'
        f"<pointlist>{points}</pointlist></annotation>"
    )


def ndpa(*drawn):
    states = "".join(f"<ndpviewstate><title>{t}</title>{each}</ndpviewstate>" for t, each in drawn)
    return f"<annotations>{states}</annotations>"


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
            elif isinstance(content, bytes):
                (folder / name).write_bytes(content)
            elif name.endswith(".tif"):
                tifffile.imwrite(folder / name, content)
            else:
                Image.fromarray(content).save(folder / name)
        slides = [
            LabelledSlide("a", "a", 1, path, None, exhaustive=exhaustive),
            LabelledSlide("b", "b", 0, write_tiff(tmp_path / "b.tiff", slide_pixels()), None),
        ]
        first, _ = store_annotations(
            slides, AnnotationOptions(folder, **words), CLASSES, TILING, tmp_path, no_progress
        )
        return read_grid(tmp_path, first.annotation)

    return run


@pytest.fixture
def stating(monkeypatch):
    """Make every slide state these facts of itself, as a scanner's own format would."""

    def state(**facts):
        @contextmanager
        def opened(*arguments):
            with open_slide(*arguments) as slide:
                slide.source.info = replace(slide.source.info, **facts)
                yield slide

        monkeypatch.setattr(masks_folder, "open_slide", opened)

    return state


@pytest.fixture
def said(caplog, monkeypatch):
    # The commands keep their messages from the root logger.
    monkeypatch.setattr(logging.getLogger("ufcmil"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "ufcmil")
    return caplog


TUMOUR = geojson(("Tumor", OUTER - HOLE))
NESTED = feature(
    None,
    feature(
        OUTER.buffer(9),
        feature(OUTER, feature(HOLE, classification="Stroma"), classification="Tumor"),
        feature(CORNER, objectType="cell"),
        classification="Region*",
    ),
    objectType="root",
)
RULER = region([(0, 0), (99, 99)], kind=4)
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
    "camelyon's None": {"a.xml": asap(("Tumor", OUTER), ("None", HOLE))},
    "all ungrouped": {"a.xml": asap(("None", OUTER - HOLE))},
    "ungrouped but for holes": {"a.xml": asap(("None", OUTER), ("Exclusion", HOLE))},
    "names only": {"a.json": named(("Tumor 2", OUTER), ("Stroma", HOLE), ("Normal", CORNER))},
    "numbers only": {"a.json": named(("Annotation 1", OUTER - HOLE), ("ROI_2", OUTER - HOLE))},
    "class over name": {"a.json": geojson(("Tumor", OUTER - HOLE), name="Stroma")},
    "nested": {"a.json": json.dumps(NESTED)},
    "another key": {"a.json": json.dumps([feature(OUTER, a="Tumor"), feature(HOLE, a="Stroma")])},
    "one number": {"a.json": geojson((None, OUTER - HOLE), label=1)},
    "gzip": {"a.geojson.gz": gzip.compress(TUMOUR.encode())},
    "zip": {"a.zip": zipped(a=TUMOUR)},
    "export beside its original": {"a.json": TUMOUR, "a.tiff.ndpa": ndpa()},
    "negative pen": {
        "a.xml": imagescope(
            ("Tumor", region(OUTER), region(HOLE, negative=1), RULER),
            ("Stroma", region(CORNER), region(OUTER, negative=1)),
        )
    },
    "one unnamed layer": {
        "a.xml": imagescope(("", region([(96, 96), (16, 32)], 1), region(HOLE, 1, negative=1)))
    },
    "a layer of holes": {"a.xml": imagescope(("", region(OUTER)), ("", region(HOLE, negative=1)))},
    "regions' own texts": {
        "a.xml": imagescope(("", region(OUTER, text="tumour"), region(HOLE, text="necrosis")))
    },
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
    assert choose_coding(
        AnnotationOptions(tmp_path, **words), dict.fromkeys(values, 9)
    ) == PixelCoding(lesion, ignored)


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
    "called unclassified": {"a.xml": asap(("None", OUTER), ("Melanoma", HOLE))},
    "from: DCIS, Fat": {"a.json": named(("DCIS", OUTER), ("Fat", HOLE))},
    "from: Fat, Gland": {"a.json": json.dumps([feature(OUTER, a="Gland"), feature(HOLE, a="Fat")])},
    "from: 1, 2": {"a.json": json.dumps([feature(OUTER, classId=1), feature(HOLE, classId=2)])},
    "from: Layer 1, Layer 2": {"a.xml": imagescope(("", region(OUTER)), ("", region(HOLE)))},
    "from: #00ff00, #ff0000": {
        "a.ndpa": ndpa(("", freehand(OUTER)), ("", freehand(HOLE, colour="#00FF00")))
    },
    "unknown type 9": {"a.xml": imagescope(("Tumor", region(OUTER, kind=9)))},
    "does not state where that is": {"a.ndpa": ndpa(("Tumor", freehand(OUTER)))},
    "EOFError": {"a.json.gz": gzip.compress(TUMOUR.encode())[:-20]},
    "holds 2 GeoJSON files": {"a.zip": zipped(a=TUMOUR, b=TUMOUR)},
    "outside the slide": {"a.json": geojson(("Tumor", shapely.box(400, 300, 900, 900)))},
    "only detections": {"a.json": geojson(("Tumor", OUTER), objectType="cell")},
    "not GeoJSON": {"a.json": geojson(("Tumor", OUTER))[:-9]},
    "not a position": {"a.json": geojson(("Tumor", OUTER)).replace("16.0", "1e300")},
    "starts with <svg>": {"a.xml": "<svg/>"},
    "EntitiesForbidden": {"a.xml": ENTITY},
}


@pytest.mark.parametrize("message", FLAWED)
def test_a_flawed_annotation_is_a_clear_error(read, message):
    with pytest.raises(UfcmilError, match="masks") as error:
        read(FLAWED[message])
    assert message in str(error.value)


@pytest.mark.parametrize("pack", [lambda t: gzip.compress(t.encode()), lambda t: zipped(a=t)])
def test_no_more_than_the_limit_is_unpacked(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "ANNOTATION_BYTES", 5000)
    (tmp_path / "a.gz").write_bytes(pack(TUMOUR + " " * 5000))
    with pytest.raises(UfcmilError, match="unpacked, it is over the limit"):
        read_outlines(tmp_path / "a.gz")


def test_unclassified_still_names_all_outlines_without_a_class(read):
    files = {"a.json": named(("left node", OUTER - HOLE), ("right node", CORNER))}
    assert read(files, mask_lesion=("unclassified",)).lesion.sum() == 5.5


def test_an_ungrouped_outline_that_cuts_nothing_is_said(read, said):
    far = shapely.box(200, 200, 232, 232)
    assert read({"a.xml": asap(("_0", OUTER - HOLE), ("None", far))}).lesion.sum() == 4.5
    assert "without a group lies apart from the lesion" in said.text


def test_imagescopes_ellipse_fills_its_box_and_an_island_in_a_hole_stays(tmp_path):
    island = region(shapely.box(66, 66, 70, 70))
    layers = ("a", region([(90, 10), (10, 50)], 2)), ("b", region(HOLE, negative=1), island)
    (tmp_path / "a.xml").write_text(imagescope(*layers))
    ellipse, kept = (outline.shape for outline in read_outlines(tmp_path / "a.xml"))
    assert (ellipse.bounds, kept.area) == (pytest.approx((10, 10, 90, 50)), 16)
    assert ellipse.area == pytest.approx(math.pi * 40 * 20, rel=1e-3)


def test_ndpa_counts_nanometres_from_the_centre_of_the_glass(read, stating, said):
    stating(glass_centre=(-1000, 200), mpp_xy=(0.5, 0.5))
    circle = '<annotation type="circle"><x>620000</x><y>4000</y><radius>8000</radius></annotation>'
    pin = '<annotation type="pin"><x>1</x><y>2</y></annotation>'
    drawn = (freehand(OUTER), freehand(CORNER, closed=0), circle, pin, "")
    grid = read({"a.tiff.ndpa": ndpa(*(("Tumor", d) for d in drawn), ("Stroma", freehand(HOLE)))})
    assert grid.lesion[:3, :4].tolist() == EXPECTED
    assert (grid.lesion[6, 7], grid.lesion.sum() - 4.5) == pytest.approx([math.pi / 4] * 2, 1e-3)
    assert "2 points or lines have no area" in said.text


def square(x, y, width=32):
    return geojson(("Tumor", shapely.box(x, y, x + width, y + 32)))


FAR = {"bounds_origin": (256, 192), "bounds_size": (128, 128)}
NEAR = {"bounds_origin": (128, 96), "bounds_size": (384, 288)}


@pytest.mark.parametrize(
    ("bounds", "drawn", "origin", "corner", "words"),
    [
        (FAR, (32, 0), None, (288, 192), "(--mask-origin bounds)"),
        (FAR, (288, 192), None, (288, 192), "(--mask-origin slide)"),
        (NEAR, (288, 224), None, (288, 224), "lie on tissue"),
        (NEAR, (128, 96), None, (256, 192), "their places do not show it"),
        (NEAR, (128, 96), "slide", (128, 96), ""),
    ],
)
def test_the_origin_of_geojson(read, stating, said, bounds, drawn, origin, corner, words):
    stating(**bounds)
    assert read({"a.json": square(*drawn)}, mask_origin=origin).outline.bounds[:2] == corner
    assert words in said.text


def test_an_origin_that_is_wrong_or_in_doubt_stops(read, stating, tmp_path):
    stating(**FAR)
    with pytest.raises(UfcmilError, match=r"outside the slide's scan.*--mask-origin"):
        read({"a.json": square(288, 192)}, mask_origin="bounds")
    with pytest.raises(UfcmilError, match=r"a.json counts from the scanned.*b.json from the whole"):
        read({"a.json": square(32, 0), "b.json": square(288, 192)})
    (tmp_path / "masks" / "b.json").unlink()
    stating(**NEAR)
    with pytest.raises(UfcmilError, match=r"not clearly. Give --mask-origin"):
        read({"a.json": square(128, 96, 160)})


GLASS_BOX = shapely.box(64, 288, 128, 352)  # the mirror image of a box on tissue


def painted(box, size=(512, 384), inside=1, outside=0):
    values, (left, top, right, bottom) = (
        np.full(size[::-1], outside, np.uint8),
        map(int, box.bounds),
    )
    values[top:bottom, left:right] = inside
    return values


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", geojson(("Tumor", GLASS_BOX))),
        ("a.xml", asap(("Tumor", GLASS_BOX))),
        ("a.xml", imagescope(("Tumor", region(GLASS_BOX)))),
        ("a.ndpa", ndpa(("Tumor", freehand(GLASS_BOX)))),
        ("a.png", painted(GLASS_BOX)),
    ],
    ids=["geojson", "asap", "imagescope", "ndpa", "image"],
)
def test_lesion_on_glass_is_said_and_makes_no_tissue_clean(read, stating, said, name, content):
    stating(glass_centre=(-1000, 200), mpp_xy=(0.5, 0.5))
    grid = read({name: content})
    assert (grid.lesion[9:11, 2:4].sum(), grid.clean.sum()) == (4, 0)
    assert f"{name}: its lesion lies on no tissue, but would fit if y counts up" in said.text


def test_outlines_in_microns_are_told_by_where_they_would_fit(tmp_path, said):
    path = write_tiff(tmp_path / "a.tiff", slide_pixels()[::-1, ::-1])
    (tmp_path / "a.json").write_text(geojson(("Tumor", shapely.box(96, 64, 160, 128))))
    slides = [LabelledSlide("a", "a", 1, path, None)]
    store_annotations(
        slides, AnnotationOptions(tmp_path), CLASSES, TILING, tmp_path / "store", no_progress
    )
    assert "lies on no tissue, but would fit if its positions are in µm" in said.text


def test_a_loose_outline_is_not_taken_for_a_misplaced_one(read, said):
    grid = read({"a.json": geojson(("Tumor", shapely.box(288, 192, 416, 288)))})
    assert (grid.clean.sum(), "tissue" in said.text) == (12 * 16 - 12, False)


def test_several_files_that_fit_only_upside_down_stop_the_run(tmp_path):
    path, upright = (
        write_tiff(tmp_path / "slide.tiff", slide_pixels()),
        shapely.box(256, 32, 320, 96),
    )
    slides = [LabelledSlide(name, name, 1, path, None) for name in "abcd"]

    def run(*boxes):
        for name, box in zip("abcd", boxes, strict=True):
            (tmp_path / f"{name}.json").write_text(geojson(("Tumor", box)))
        return store_annotations(
            slides, AnnotationOptions(tmp_path), CLASSES, TILING, tmp_path / "store", no_progress
        )

    assert all(slide.annotation for slide in run(GLASS_BOX, GLASS_BOX, upright, upright))
    with pytest.raises(UfcmilError, match=r"y counts up from the bottom.*2 files: a.json, b.json"):
        run(GLASS_BOX, GLASS_BOX, upright, shapely.box(0, 160, 64, 224))


def test_files_that_fit_only_upside_down_teach_no_model(tmp_path, capsys):
    slides, masks, out = tmp_path / "slides", tmp_path / "masks", tmp_path / "out"
    slides.mkdir()
    masks.mkdir()
    for name in "ab":
        write_tiff(slides / f"{name}.tiff", slide_pixels())
        (masks / f"{name}.json").write_text(geojson(("Tumor", GLASS_BOX)))
    given = ("--slides", slides, "--masks", masks, "--mpps", 1, "--patch-size", TILING.patch_px)
    assert ufcmil_train("teach", *given, "--out", out, "--device", "cpu") == 2
    assert "applies to 2 files: a.json, b.json" in " ".join(capsys.readouterr().err.split())
    assert not (out / "model.ufcmil").exists()


def test_a_label_image_whose_lesion_is_black_on_white_is_asked_about(read):
    files = {"a.png": pixels(0, 255)}
    with pytest.raises(UfcmilError, match="covers nearly all the glass"):
        read(files)
    assert read(files, mask_lesion=("0",)).lesion.sum() == 4.5


ALIKE = {"bounds_origin": (48, 32), "bounds_size": (256, 192)}
SQUARE = {"bounds_origin": (48, 32), "bounds_size": (256, 256)}
IN_SCAN, ON_SLIDE = shapely.box(176, 128, 240, 160), shapely.box(224, 160, 288, 192)


@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize(
    ("bounds", "values", "origin"),
    [
        (ALIKE, painted(IN_SCAN, (256, 192)), "bounds"),
        (ALIKE, painted(IN_SCAN, (256, 192)), None),
        (ALIKE, painted(ON_SLIDE), "slide"),
        (SQUARE, painted(IN_SCAN, (256, 256)), None),
        (SQUARE, painted(ON_SLIDE), None),
        (SQUARE, painted(ON_SLIDE), "bounds"),
    ],
)
def test_a_label_image_may_cover_only_the_scan(read, stating, bounds, values, origin, step):
    stating(**bounds)
    grid = read({"a.png": values[::step, ::step]}, mask_origin=origin)
    assert (grid.lesion[5, 7:9].tolist(), grid.lesion.sum()) == ([1, 1], 2)
    np.testing.assert_allclose(grid.lesion + grid.clean, np.ones((12, 16)))


def test_a_label_image_that_may_cover_either_or_misses_the_scan_is_said(read, stating, said):
    stating(**ALIKE)
    assert read({"a.png": painted(shapely.box(64, 32, 96, 64), (256, 192))}).lesion[2, 4] == 1
    assert "They are laid over the whole slide. Give --mask-origin" in said.text
    with pytest.raises(UfcmilError, match=r"shape both of its slide and.*bounds.*--mask-origin"):
        read({"a.png": painted(shapely.box(112, 32, 192, 64), (256, 192))})
    with pytest.raises(UfcmilError, match=r"outside the scanned bounds.*--mask-origin bounds"):
        read({"a.png": painted(IN_SCAN, (256, 192))}, mask_origin="slide")


def test_extracting_again_uses_todays_reading_of_an_unchanged_file(
    tmp_path, tiny_weights, monkeypatch
):
    for seed, name in enumerate("ab"):
        write_tiff(tmp_path / f"{name}.tiff", slide_pixels(seed=seed)[:192, :256])
    (tmp_path / "a.json").write_text(json.dumps(NESTED))
    (tmp_path / "labels.csv").write_text("slide,label\na,tumour\nb,normal")
    options = ["--labels", tmp_path / "labels.csv", "--slides", tmp_path, "--masks", tmp_path]
    options += ["--encoder", TINY_ENCODER, "--encoder-weights", tiny_weights, "--device", "cpu"]
    options += ["--patch-size", 32, "--store", tmp_path / "store", "--out", tmp_path / "run"]

    def extracted():
        assert ufcmil_train("extract", *options, "--mask-origin", "slide") == 0
        cohort, _ = COHORT_FORMAT.read(tmp_path / "run" / "cohort.safetensors")
        return cohort.lesion_grid(cohort.members[0]).lesion.sum()

    with monkeypatch.context() as patch:
        patch.setattr(masks_folder, "read_qupath", lambda _: [Outline("Tumor", CORNER)])
        assert extracted() == 1
    assert extracted() == 4.5
    assert 'mask_origin = "slide"' in (tmp_path / "run" / "settings.toml").read_text("utf-8")


def test_an_outline_that_crosses_itself_keeps_both_loops(tmp_path):
    bow = Outline("t", shapely.Polygon([(0, 0), (64, 32), (64, 0), (0, 32)]))
    grid = outline_grid(tmp_path, [bow], {"t": OutlineRole.LESION}, SlideGeometry((64, 32), 32))
    assert grid.lesion.tolist() == [[0.5, 0.5]]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(9, 70), st.integers(0, 40), st.integers(0, 30), st.sampled_from([1, 3, 8]))
def test_pixels_and_outlines_agree_at_any_patch_size(tmp_path_factory, side, x, y, reduction):
    values, path = np.zeros((50, 70), np.uint8), tmp_path_factory.getbasetemp() / "values.png"
    values[y : y + 20, x : x + 30] = 1
    Image.fromarray(values).save(path)
    frame = SlideGeometry((70 * reduction, 50 * reduction), side)
    drawn = Outline("t", shapely.box(*reduction * np.array([x, y, x + 30, y + 20])))
    from_pixels = image_grid(path, PixelCoding({1}, set()), frame)
    from_outline = outline_grid(path, [drawn], {"t": OutlineRole.LESION}, frame)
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
