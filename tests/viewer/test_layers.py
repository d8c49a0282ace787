"""What the viewer shows, tested on napari's model without a window."""

import shutil
from dataclasses import replace

import npe2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from napari.components import ViewerModel
from support import (
    SWAPPED_RED_AND_BLUE,
    hand_made_result,
    slide_pixels,
    spoil_tile,
    ufcmil,
    write_huge_tiff,
    write_tiff,
)

from napari_ufcmil.base.errors import SlideError, UfcmilError
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.plugin.canvas import layers
from napari_ufcmil.plugin.canvas.lazy_level import LazyLevel
from napari_ufcmil.plugin.canvas.slide_maps import SlideMaps
from napari_ufcmil.plugin.canvas.viewport import Viewport
from napari_ufcmil.plugin.napari_reader import get_reader, read_layers
from napari_ufcmil.results.result import SlideRecord
from napari_ufcmil.slide.discovery import SUFFIXES
from napari_ufcmil.slide.process.remote import RemoteDecoder
from napari_ufcmil.slide.slide import open_slide

pytestmark = pytest.mark.one_binding

PIXELS = slide_pixels("tumour")
INDEX = st.integers(-384, 383) | st.slices(384)


def test_the_manifest_is_found_and_every_command_imports():
    manifest = npe2.PluginManifest.from_distribution("napari-ufcmil")
    manifest.validate_imports()
    (reader,) = manifest.contributions.readers
    assert set(reader.filename_patterns) == {f"*.{s.rpartition('.')[2]}" for s in SUFFIXES}


def test_the_reader_takes_only_slides_and_results(tmp_path):
    assert get_reader("a.SVS")
    assert not any(get_reader(path) for path in ("a.csv", str(tmp_path), ["a.svs", "b.npy"]))


@settings(derandomize=True, deadline=None)
@given(
    st.tuples(INDEX) | st.tuples(INDEX, INDEX) | st.tuples(INDEX, st.just(...), st.integers(0, 2))
)
def test_a_lazy_level_indexes_like_an_array(key):
    level = LazyLevel(lambda x, y, w, h: PIXELS[y : y + h, x : x + w], (512, 384))
    np.testing.assert_array_equal(level[key], PIXELS[key])


def test_an_unreadable_tile_is_grey_and_the_rest_shows():
    def read(x, y, width, height):
        if x <= 1500 < x + width:
            raise SlideError("bad tile")
        return np.zeros((height, width, 3), np.uint8)

    row = LazyLevel(read, (2048, 100))[:50][0, :, 0]
    assert np.flatnonzero(row).tolist() == list(range(1024, 1536))


def test_only_the_damaged_tile_of_a_slide_is_grey(tmp_path):
    path = spoil_tile(write_tiff(tmp_path / "a.tiff", PIXELS, compression="lzw"), 5)
    expected = PIXELS.copy()
    expected[128:256, 128:256] = 128
    (levels, _, _), *_ = read_layers(path)
    np.testing.assert_array_equal(levels[0], expected)


@pytest.fixture(scope="module")
def huge_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("huge") / "huge.tiff"
    return write_huge_tiff(path, (100_000, 80_000), 0.2431, ())


def test_a_huge_flat_slide_opens_without_being_decoded(huge_file, monkeypatch):
    monkeypatch.setattr(RemoteDecoder, "apply", lambda *_: pytest.fail("decoded on opening"))
    viewer = ViewerModel()
    (layer,) = layers.add_layers(viewer, read_layers(huge_file))
    assert [level.shape[1] for level in layer.data] == [100_000, 25_000, 6250, 1563]
    assert [str(unit) for unit in layer.units] == ["micrometer"] * 2


def test_every_map_lines_up_at_the_far_corner_of_a_huge_slide(huge_file):
    lesion = np.full((151, 189), np.nan)
    lesion[-1, -1] = 0.9
    with open_slide(huge_file) as slide:
        record = SlideRecord("", "", slide.size, slide.mpp)
        result = hand_made_result(lesion, slide=record, tiling=Tiling())
        viewer = ViewerModel()
        slide_layer, *maps = layers.add_layers(viewer, layers.slide_layers(slide, result))
    assert len(maps) == 6
    for layer, span in zip(maps, (4, 2, 1, 1, 1, 1), strict=True):
        (cell,) = np.argwhere(np.nan_to_num(layer.data) > 0)
        corner = slide_layer.world_to_data(layer.data_to_world(cell - 0.5)) + 0.5
        expected = np.array([150, 188]) // span * span * 128 / 0.2431
        assert corner == pytest.approx(expected, abs=0.1)
        assert layer.units == slide_layer.units

    # The panel paints every map on one layer.
    (viewed,) = layers.open_slides(viewer)
    set_maps(viewer, viewed, result)
    for pinned, span in enumerate((4, 2, 1)):
        viewed.choice = replace(viewed.choice, kind="Probability", pinned=pinned)
        layers.show_chosen_map(viewer, viewed)
        _, layer = viewer.layers
        cell = np.argwhere(layer.data[..., 3]).min(0)
        corner = slide_layer.world_to_data(layer.data_to_world(cell - 0.5)) + 0.5
        expected = np.array([150, 188]) // span * span * 128 / 0.2431
        assert corner == pytest.approx(expected, abs=0.1)
        assert layer.units == slide_layer.units


def set_maps(viewer, viewed, result):
    viewed.result, viewed.maps = result, SlideMaps.of(result, None, False, ())
    layers.show_chosen_map(viewer, viewed)


def test_a_new_scale_moves_the_slide_to_microns_and_drops_its_maps(tmp_path):
    viewer = ViewerModel()
    (layer,) = layers.add_layers(viewer, read_layers(write_tiff(tmp_path / "a.tiff", PIXELS, None)))
    (viewed,) = layers.open_slides(viewer)
    assert str(layer.units[0]) == "pixel"
    layers.set_scale(viewer, viewed, 0.5)
    viewer.scene.camera.zoom = 0.2  # at high power the map needs no layer
    set_maps(viewer, viewed, hand_made_result(np.full((4, 4), 0.5)))
    assert (str(layer.units[0]), tuple(layer.scale), len(viewer.layers)) == (
        "micrometer",
        (0.5, 0.5),
        2,
    )
    layers.set_scale(viewer, viewed, 0.25)
    assert (list(viewer.layers), viewed.result) == ([layer], None)


def test_a_result_folder_opens_only_on_the_slide_it_was_made_from(model_file, tmp_path):
    slide = write_tiff(tmp_path / "a.tiff", PIXELS, None)
    assert (
        ufcmil("predict", slide, "--mpp", 0.5, "--model", model_file, "--out", tmp_path / "out")
        == 0
    )
    folder = tmp_path / "out" / "a"
    assert len(get_reader(str(folder))(str(folder))) == 10
    shutil.move(slide, tmp_path / "kept.tiff")
    with pytest.raises(UfcmilError, match="no longer at"):
        read_layers(folder)
    write_tiff(slide, slide_pixels("normal"), None)
    with pytest.raises(UfcmilError, match="has changed"):
        read_layers(folder)
    shutil.move(tmp_path / "kept.tiff", tmp_path / "out" / "a.tiff")
    assert read_layers(folder)[0][1]["scale"] == (0.5, 0.5)


@pytest.fixture
def view(tmp_path):
    viewer = ViewerModel()
    (layer,) = layers.add_layers(viewer, read_layers(write_tiff(tmp_path / "a.tiff", PIXELS)))
    (viewed,) = layers.open_slides(viewer)
    lesion = np.full((12, 16), 0.1)
    lesion[5, 10] = 0.9
    set_maps(viewer, viewed, hand_made_result(lesion))
    return Viewport(viewer, layer, viewed)


def map_at(view, power, **choices):
    view.viewed.choice = replace(view.viewed.choice, **choices)
    view.viewer.scene.camera.zoom = power / 10
    layers.show_chosen_map(view.viewer, view.viewed)
    return [layer.name for layer in view.viewer.layers[1:] if layer.visible]


def test_the_map_follows_the_zoom_unless_it_is_pinned(view):
    powers = (0.5, 5, 8, 10, 17, 20, 80)
    combined = [[*map_at(view, power), view.viewed.shown_map.level.mpp] for power in powers]
    assert combined[:3] == [["Suspicion and doubt at 2 µm/px", 2]] * 3
    assert combined[3:] == [[1], [1], [0.5], [0.5]]  # only its outlines are left
    names = [map_at(view, power, kind="Uncertainty")[0] for power in powers]
    assert [name.split()[2] for name in names] == ["2", "2", "2", "1", "1", "0.5", "0.5"]
    assert map_at(view, 40, pinned=0) == ["Entropy at 2 µm/px"]
    assert map_at(view, 2, pinned=1, kind="Probability") == ["Lesion probability at 1 µm/px"]
    assert map_at(view, 2, kind="Conformal sets") == ["Conformal sets"]
    # This model has no such map.
    assert map_at(view, 2, kind="Look here") == ["Suspicion and doubt at 1 µm/px"]
    assert map_at(view, 2, hidden=True) == []


def test_the_probability_map_is_the_finest_at_low_power_too(view):
    assert map_at(view, 0.5, kind="Probability") == ["Lesion probability"]


def test_during_an_analysis_the_finest_plain_map_shows_at_any_zoom(view):
    set_maps(view.viewer, view.viewed, replace(view.viewed.result, provisional=True))
    assert map_at(view, 0.5, kind="Uncertainty") == ["Entropy at 0.5 µm/px"]
    assert map_at(view, 0.5, pinned=0) == ["Entropy at 2 µm/px"]


def test_a_point_on_the_slide_has_its_place_on_screen_however_napari_is_turned(view):
    view.viewer.canvas.size = (200, 400)
    view.move_to((100, 50), 2)
    assert view.centre == pytest.approx((100, 50))
    assert view.visible_box() == pytest.approx((0, 0, 200, 100))
    assert view.to_screen() @ (110, 55, 1) == pytest.approx((220, 110, 1))
    view.viewer.scene.camera.orientation2d = ("up", "left")
    assert view.to_screen() @ (110, 55, 1) == pytest.approx((180, 90, 1))
    view.viewer.scene.camera.orientation2d = ("down", "right")
    view.viewer.dims.transpose()
    view.move_to((100, 50), 2)
    assert view.to_screen() @ (110, 55, 1) == pytest.approx((210, 120, 1))


def test_the_screen_gets_the_profiles_colours_and_the_model_the_files(tmp_path):
    path = write_tiff(tmp_path / "a.tiff", PIXELS, iccprofile=SWAPPED_RED_AND_BLUE)
    ((levels, _, _),) = read_layers(path)
    np.testing.assert_allclose(levels[0][:384], PIXELS[..., ::-1], atol=1)
    with open_slide(path) as slide:
        np.testing.assert_array_equal(slide.read_region(0, 0, 0.5, slide.size), PIXELS)
