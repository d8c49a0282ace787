"""GeoJSON as other programs lay it out, and the geometry that turns outlines into patches."""

import json
import math

import numpy as np
import pytest
import shapely
from shapely.affinity import rotate
from shapely.geometry import mapping

from napari_ufcmil.results.outlines import repair_shape, subtract_holes
from napari_ufcmil.reviews.outlines.qupath import read_qupath
from ufcmil_train.cohort.annotations.coverage import coverage
from ufcmil_train.cohort.lesion_grid import SlideGeometry

BOX = mapping(shapely.box(0, 0, 4, 2))
NAMES = ["Tumor", "Stroma", "Fat"]


def feature(properties=None, geometry=BOX, **beside):
    return {"type": "Feature", "geometry": geometry, "properties": properties, **beside}


def collection(*features, **beside):
    return {"type": "FeatureCollection", "features": features, **beside}


def read(tmp_path, content):
    (tmp_path / "a.geojson").write_text(json.dumps(content))
    return read_qupath(tmp_path / "a.geojson")


LAYOUTS = {
    "label.value": lambda c, n: feature({"type": "polyline", "label": {"value": c}, "group": "A"}),
    "group": lambda c, n: feature({"label": {"value": f"piece {n}"}, "group": c}),
    "type": lambda c, n: feature({"type": c}),
    "object_type": lambda c, n: feature({"object_type": c}),
    "annotation_type": lambda c, n: feature({"annotation_type": c, "name": f"piece {n}"}),
    "className": lambda c, n: feature({"classId": f"c{n}", "className": c, "name": "Normal"}),
    "term": lambda c, n: feature({"term": [{"id": n, "name": c}]}),
    "label.name": lambda c, n: feature({"label": {"name": c, "value": n}}),
    "name": lambda c, n: feature({"name": c, "label": n, "group": "Dr Lee"}),
    "user": lambda c, n: feature({"user": {"tissue": c}, "author": "unknown"}),
    "unknown key": lambda c, n: feature({"diagnosis": "carcinoma", "Gewebe": c}),
    "flattened": lambda c, n: feature({"classification": json.dumps({"name": c, "color": [n]})}),
    "dotted": lambda c, n: feature({"classification.name": c, "classification.color": "red"}),
    "beside": lambda c, n: feature(label=c),
    "bare": lambda c, n: BOX | {"label": {"name": c}},
    "collections": lambda c, n: collection(feature(), properties={"name": c}),
    "layers": lambda c, n: collection(feature({"annotation": {"name": c}})),
    "not the slide's": lambda c, n: collection(
        feature({"label": c}), properties={"class": "cancer"}
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_class_is_found_under_any_key(tmp_path, layout):
    outlines = read(tmp_path, [layout(name, n) for n, name in enumerate(NAMES)])
    assert [(each.name, each.shape.area) for each in outlines] == [(name, 8) for name in NAMES]


def test_what_only_describes_a_drawing_is_no_class(tmp_path):
    drawn = [
        feature(
            {"type": kind, "id": f"x{n}", "lineColor": f"c{n}", "group": "default", "area": n}
            | {"createdBy": f"u{n}", "isLocked": bool(n), "metadata": {"DESCRIPTION": f"see {n}"}}
        )
        for n, kind in enumerate(["polyline", "rectangle"])
    ]
    outlines = read(tmp_path, collection(*drawn, feature(geometry=None), name="slide 7"))
    assert [(each.name, each.classified) for each in outlines] == [("unclassified", False)] * 2


def test_a_flag_or_a_numbered_class_tells_outlines_apart(tmp_path):
    flags = read(tmp_path, [feature({"is_tumor": flag}) for flag in (True, False)])
    assert [each.name for each in flags] == ["is_tumor=True", "is_tumor=False"]
    (numbered,) = read(tmp_path, feature({"classification": {"name": "2"}, "name": "Tumor"}))
    assert numbered.name == "2"


def test_the_box_of_digital_slide_archives_ellipse_is_read_as_the_ellipse(tmp_path):
    box = rotate(shapely.box(0, 0, 80, 40), 30)
    drawn = feature({"type": "ellipse", "width": 80, "height": 40}, mapping(shapely.force_3d(box)))
    (outline,) = read(tmp_path, drawn)
    assert outline.shape.area == pytest.approx(math.pi * 40 * 20, rel=1e-3)
    assert box.buffer(1e-6).covers(outline.shape)


def scribbles(seed, count, reach):
    random = np.random.default_rng(seed)
    points = random.uniform(0, 100, (count, 1, 2)) + random.uniform(-reach, reach, (count, 6, 2))
    # Whole numbers put corners and edges on the patches' own.
    return [
        repair_shape(shapely.Polygon(each)) for each in (points.round(-1) if seed % 2 else points)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_coverage_equals_each_patchs_own_intersection(seed):
    frame = SlideGeometry((100, 93), (10, 7.3, 10)[seed % 3])
    shape = shapely.union_all(scribbles(seed, 8, 30)) & shapely.box(0, 0, *frame.size)
    y, x = np.indices(frame.shape) * (side := frame.patch_base_px)
    expected = shapely.area(shape & shapely.box(x, y, x + side, y + side)) / side**2
    shares = coverage(shape, frame)
    np.testing.assert_allclose(shares, expected, atol=1e-6)
    assert not shares[expected == 0].any()


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_cutting_equals_trying_every_hole(seed):
    shapes, holes = (
        scribbles(seed, 30, 8),
        [*scribbles(seed + 10, 6, 20), shapely.box(0, 0, 50, 50)],
    )
    for shape, kept in zip(shapes, subtract_holes(shapes, holes), strict=True):
        expected = shape - shapely.union_all([hole for hole in holes if not hole.covers(shape)])
        assert (kept ^ expected).area == pytest.approx(0, abs=1e-6)
