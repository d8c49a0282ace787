"""The fast way to a patch's pixels, against OpenSlide and against hand-worked places."""

from dataclasses import replace

import numpy as np
import openslide
import pytest
import simplejpeg
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from support import spoil_tile, write_aperio, write_tiff

from napari_ufcmil.base.errors import DecodeError
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.slide.decoder import ImagePyramid, SlideMetadata
from napari_ufcmil.slide.generated import generate_slide
from napari_ufcmil.slide.process.server import open_decoder
from napari_ufcmil.slide.resampling import patches
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue import focus

PIXELS = generate_slide(0, 1, (600, 520)).pixels
YCBCR = {"compression": "jpeg", "compressionargs": {"level": 90}}
RGB = {"compression": "jpeg", "compressionargs": {"level": 90, "outcolorspace": "RGB"}}


def require_openslides_pixels(path, monkeypatch, corner):
    source = open_decoder(path)
    source.read_shrunk(0, 1, 0, 0, 8, 8)
    monkeypatch.setattr(source, "read", None)  # nothing more goes through the format's decoder
    with openslide.OpenSlide(path) as slide:
        whole = slide.read_region(corner, 0, (400, 320)).convert("RGB")
    for shrink, most in ((1, 0), (2, 3), (4, 3), (8, 3)):
        box = np.array([*corner, 400, 320]) // shrink
        pixels = source.read_shrunk(0, shrink, *box.tolist()).astype(int)
        assert np.abs(pixels - np.asarray(whole.reduce(shrink))).mean() <= most


@pytest.mark.parametrize("write", [write_tiff, write_aperio])
@pytest.mark.parametrize("coding", [YCBCR, RGB])
def test_jpeg_tiles_give_openslides_pixels_at_every_scale(write, coding, tmp_path, monkeypatch):
    require_openslides_pixels(write(tmp_path / "a.tiff", PIXELS, **coding), monkeypatch, (96, 104))


def test_a_real_scanners_jpeg_tiles_give_openslides_pixels(public_data, monkeypatch):
    path = public_data / "slides" / "CMU-1-Small-Region.svs"
    require_openslides_pixels(path, monkeypatch, (904, 1200))


def test_each_tile_is_decoded_once(tmp_path, monkeypatch):
    source, calls = open_decoder(write_aperio(tmp_path / "a.svs", PIXELS, **YCBCR)), []
    source.read_shrunk(0, 8, 0, 0, 1, 1)
    decode = simplejpeg.decode_jpeg
    monkeypatch.setattr(
        simplejpeg, "decode_jpeg", lambda *a, **k: calls.append(1) or decode(*a, **k)
    )
    boxes = [(0, (x, y, x + 96, y + 96)) for y in range(0, 480, 96) for x in range(0, 480, 96)]
    patches(source, boxes, (48, 48))
    assert len(calls) == 4 * 4


def test_tiles_whose_own_header_belies_their_colours_are_left_to_their_decoder(
    tmp_path, monkeypatch
):
    source = open_decoder(write_tiff(tmp_path / "a.tiff", PIXELS, **YCBCR))
    decode = simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *a, **k: decode(*a, **k)[..., ::-1])
    np.testing.assert_equal(
        source.read_shrunk(0, 1, 9, 9, 300, 300), source.read(0, 9, 9, 300, 300)
    )


def test_a_tile_that_is_garbled_within_is_damage_and_its_neighbours_are_untouched(tmp_path):
    paths = [write_aperio(tmp_path / f"{name}.svs", PIXELS, **YCBCR) for name in "abc"]
    spoil_tile(paths[1], 6)
    with tifffile.TiffFile(paths[2]) as file:
        middle = file.pages[0].dataoffsets[6] + file.pages[0].databytecounts[6] // 2
    with paths[2].open("r+b") as file:
        file.seek(middle)
        file.write(b"\xff\xd3" * 40)
    places, sound = [(256, 256, 1.0), (128, 128, 1.0)], None
    for path in paths:
        with open_slide(path) as opened:
            slide = opened.as_read_for(Tiling())
            if sound is None:
                sound = slide.read_patches(places, (64, 64))
                continue
            with pytest.raises(DecodeError):
                slide.read_patches(places, (64, 64))
            slide, salvage = slide.tolerating_damage()
            whole, lost = slide.read_patches(places, (64, 64))
            assert ((lost == 255).all(), salvage.lost) == (True, ((128, 128, 256, 256),))
            np.testing.assert_equal(whole, sound[0])


def test_other_formats_are_averaged_and_old_models_keep_their_filter(tmp_path):
    with open_slide(write_tiff(tmp_path / "a.tiff", PIXELS)) as slide:
        new, old = (
            slide.as_read_for(replace(Tiling(), reading=n)).read_patches([(64, 32, 1)], (50, 50))[0]
            for n in (2, 1)
        )
    means = PIXELS[32:132, 64:164].reshape(50, 2, 50, 2, 3).mean((1, 3))
    assert np.abs(new - means).max() <= 0.5
    bicubic = Image.fromarray(PIXELS).resize((50, 50), Image.Resampling.BICUBIC, (64, 32, 164, 132))
    np.testing.assert_equal(old, np.asarray(bicubic))


class Ramp(ImagePyramid):
    """A slide whose red is a quarter of x, and whose green a quarter of y."""

    info = SlideMetadata("ramp", ((1000, 1000),))

    def read(self, level, x, y, width, height):
        rows, columns = np.mgrid[y : y + height, x : x + width] // 4
        return np.dstack([columns, rows, 0 * rows]).astype(np.uint8)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.floats(0.8, 12), st.floats(20, 500), st.floats(20, 500))
def test_a_patch_shows_its_own_place_at_any_scale(downsample, x, y):
    side = 32 * downsample
    (patch,) = 4 * patches(Ramp(), [(0, (x, y, x + side, y + side))], (32, 32)).astype(float) + 2
    assert patch[..., :2].mean((0, 1)) == pytest.approx((x + side / 2, y + side / 2), abs=4)
    assert np.ptp(patch[..., 0]) == pytest.approx(side * 31 / 32, abs=6)


def test_the_focus_is_measured_as_by_a_filter():
    green = np.random.default_rng(0).integers(256, size=(24, 36), dtype=np.uint8)
    squares = [
        sum(ndimage.correlate1d(green.astype(float), weights, axis) ** 2 for axis in (0, 1))
        for weights in ([1, -2, 1], np.repeat([1, -2, 1], 3) / 3)
    ]
    expected = np.reshape(squares, (2, 2, 12, 3, 12)).mean((2, 4))
    np.testing.assert_allclose(focus.sharpness(green, 12), expected, rtol=1e-5)
