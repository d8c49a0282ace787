"""Tiles whose tags belie them, and colours that are stored as planes."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.uid import JPEG2000, JPEGBaseline8Bit, JPEGLSLossless, RLELossless
from support import write_dicom

from napari_ufcmil.base.errors import SlideError
from napari_ufcmil.slide.process.server import open_decoder

APERIO = "Aperio Image Library\n256x256|AppMag = 20|MPP = 0.5"


def stained(side=256):
    """Smooth haematoxylin and eosin, with no glass to give the colour space away."""
    y, x = np.mgrid[:side, :side]
    density = (1.2 + 0.5 * np.sin(x / 9) * np.cos(y / 7))[..., None] * (0.35, 0.75, 0.42)
    return (245 * np.exp(-density)).astype(np.uint8)


TISSUE = stained()
GLASS = np.full_like(TISSUE, 242)


def ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def tiles(pixels):
    starts = range(0, len(pixels), 128)
    return [pixels[y : y + 128, x : x + 128].copy() for y in starts for x in starts]


def j2k(tile, mct=False, box=False):
    return imagecodecs.jpeg2k_encode(tile, codecformat="jp2" if box else "j2k", mct=mct)


def jpeg(tile, space, subsampling="444"):
    return imagecodecs.jpeg8_encode(tile, 95, outcolorspace=space, subsampling=subsampling)


def unmarked(tile):
    """A JPEG of these very samples, with no marker or component name that says what they are."""
    data = imagecodecs.jpeg8_encode(
        tile, 95, colorspace="YCbCr", outcolorspace="YCbCr", subsampling="444"
    )
    return data[:2] + data[20:]


CODERS = {
    "j2k rgb": j2k,
    "j2k rgb, transformed": lambda tile: j2k(tile, mct=True),
    "jp2 rgb": lambda tile: j2k(tile, box=True),
    "j2k ycbcr": lambda tile: j2k(ycbcr(tile)),
    "j2k ycbcr, transformed": lambda tile: j2k(ycbcr(tile), mct=True),
    "jpeg rgb": lambda tile: jpeg(tile, "RGB"),
    "jpeg rgb, unmarked": unmarked,
    "jpeg ycbcr": lambda tile: jpeg(tile, "YCbCr"),
    "jpeg ycbcr, unmarked": lambda tile: unmarked(ycbcr(tile)),
    "jpeg 420, unmarked": lambda tile: b"\xff\xd8" + jpeg(tile, "YCbCr", "420")[20:],
    "jpeg-ls rgb": imagecodecs.jpegls_encode,
    "jpeg-ls ycbcr": lambda tile: imagecodecs.jpegls_encode(ycbcr(tile)),
}


def write_coded(path, levels, coder, compression, photometric="rgb", description=None):
    with tifffile.TiffWriter(path) as writer:
        for n, pixels in enumerate(levels):
            writer.write(
                map(CODERS[coder], tiles(pixels)),
                shape=pixels.shape,
                dtype=np.uint8,
                tile=(128, 128),
                compression=compression,
                photometric="rgb",
                subfiletype=int(n > 0),
                description=description,
                metadata=None,
            )
    with tifffile.TiffFile(path, mode="r+") as file:
        for page in file.pages:
            page.tags[262].overwrite({"rgb": 2, "ycbcr": 6}[photometric])
    return path


def read(path, expected, tolerance=2):
    """What the file says of itself, once its finest level is seen to hold the expected pixels."""
    source = open_decoder(path)
    try:
        pixels = source.read(0, 0, 0, *source.info.level_sizes[0])
    finally:
        source.close()
    assert np.abs(pixels - expected.astype(float)).mean() <= tolerance
    return source.info


@pytest.mark.parametrize("pixels", [TISSUE, GLASS], ids=["tissue", "glass"])
@pytest.mark.parametrize(
    ("coder", "compression", "tag", "description", "corrected"),
    [
        ("j2k ycbcr, transformed", 33004, "rgb", None, True),  # libvips
        ("j2k rgb, transformed", 33004, "rgb", None, False),  # libvips --rgbjpeg
        ("jp2 rgb", 33003, "rgb", None, False),  # Bio-Formats
        ("jp2 rgb", 33004, "rgb", None, False),
        ("j2k ycbcr", 33003, "rgb", None, True),
        ("j2k ycbcr", 34712, "ycbcr", None, False),
        ("j2k rgb, transformed", 33005, "ycbcr", None, False),
        ("jpeg 420, unmarked", 7, "rgb", None, True),  # libvips --rgbjpeg
        ("jpeg ycbcr, unmarked", 7, "rgb", None, True),
        ("jpeg ycbcr", 7, "rgb", None, False),
        ("jpeg rgb, unmarked", 7, "rgb", None, False),
        ("jpeg rgb, unmarked", 7, "ycbcr", None, True),
        ("jpeg rgb", 7, "ycbcr", None, False),
        ("jpeg rgb, unmarked", 7, "rgb", APERIO, False),
        ("jpeg ycbcr", 7, "rgb", APERIO, True),
        ("j2k ycbcr", 33003, "rgb", APERIO, False),
        ("j2k rgb, transformed", 33005, "rgb", APERIO, False),
        ("j2k ycbcr, transformed", 33004, "rgb", APERIO, False),
    ],
)
def test_tiff_tiles_give_their_colours_whatever_the_tags(
    tmp_path, pixels, coder, compression, tag, description, corrected
):
    path = write_coded(tmp_path / "a.tif", [pixels], coder, compression, tag, description)
    info = read(path, pixels)
    assert info.correction == "ycbcr" * corrected
    if description:
        assert (info.mpp_xy, info.objective_power) == ((0.5, 0.5), 20)


@pytest.mark.parametrize(("spoil", "levels"), [(ycbcr, 1), (np.copy, 2)])
def test_levels_that_libvips_converted_twice_are_not_used(tmp_path, spoil, levels):
    pyramid = [TISSUE, spoil(TISSUE[::2, ::2].copy())]
    path = write_coded(tmp_path / "a.tif", pyramid, "j2k ycbcr, transformed", 33004)
    assert len(read(path, TISSUE).level_sizes) == levels


def write_coded_dicom(path, pixels, coder, tag, mpp=0.5):
    image = pydicom.dcmread(write_dicom(path, pixels, mpp))
    image.PhotometricInterpretation = tag
    if coder == "rle ycbcr":
        image.PixelData = ycbcr(np.vstack(tiles(pixels))).tobytes()
        image.compress(RLELossless)
    else:
        syntaxes = {"j2k": JPEG2000, "jpeg": JPEGBaseline8Bit, "jpeg-ls": JPEGLSLossless}
        image.file_meta.TransferSyntaxUID = syntaxes[coder.split()[0]]
        image.PixelData = pydicom.encaps.encapsulate([*map(CODERS[coder], tiles(pixels))])
        image["PixelData"].is_undefined_length, image["PixelData"].VR = True, "OB"
    image.save_as(path)
    return path


@pytest.mark.parametrize(
    ("coder", "tag", "corrected"),
    [
        ("jpeg ycbcr", "RGB", True),
        ("jpeg 420, unmarked", "RGB", True),
        ("jpeg ycbcr, unmarked", "RGB", True),
        ("jpeg rgb, unmarked", "RGB", False),
        ("jpeg rgb, unmarked", "YBR_FULL_422", True),
        ("jpeg rgb", "YBR_FULL_422", False),
        ("jpeg ycbcr", "YBR_FULL_422", False),
        ("j2k ycbcr", "RGB", True),
        ("j2k ycbcr", "YBR_ICT", True),
        ("j2k rgb", "YBR_ICT", False),
        ("j2k rgb, transformed", "YBR_ICT", False),
        ("j2k rgb, transformed", "RGB", False),
        ("jpeg-ls rgb", "RGB", False),
        ("jpeg-ls ycbcr", "RGB", True),
        ("rle ycbcr", "YBR_FULL", True),
    ],
)
def test_dicom_frames_give_their_colours_whatever_the_tag(tmp_path, coder, tag, corrected):
    path = write_coded_dicom(tmp_path / "a.dcm", TISSUE, coder, tag)
    assert read(path, TISSUE).correction == "ycbcr" * corrected


def test_each_dicom_level_is_judged_alone(tmp_path):
    half = TISSUE[::2, ::2].copy()
    write_coded_dicom(tmp_path / "a.dcm", TISSUE, "jpeg rgb, unmarked", "RGB")
    write_coded_dicom(tmp_path / "b.dcm", half, "jpeg ycbcr, unmarked", "RGB", 1.0)
    assert read(tmp_path, TISSUE).correction
    source = open_decoder(tmp_path)
    assert np.abs(source.read(1, 0, 0, 128, 128) - half.astype(float)).mean() < 2
    source.close()


def write_planes(path, pixels=TISSUE, order=(0, 1, 2), axes="CYX", **channel):
    planes = np.moveaxis(pixels, -1, 0)[list(order)]
    options = {"photometric": "minisblack", "tile": (64, 64), "compression": "zlib"}
    with tifffile.TiffWriter(path, ome=True) as writer:
        writer.write(planes, subifds=1, metadata={"axes": axes, "Channel": channel}, **options)
        writer.write(planes[:, ::2, ::2], subfiletype=1, **options)
    return path


@pytest.mark.parametrize(
    ("order", "channel"),
    [
        ((0, 1, 2), {}),
        ((0, 1, 2), {"Name": ["Channel 1", "Channel 2", "Channel 3"]}),
        ((2, 0, 1), {"Name": ["Blue", "red", "H&E (G)"]}),
        ((1, 2, 0), {"Color": [16711935, 65535, -16776961]}),
    ],
)
def test_three_ome_planes_are_rgb_in_the_order_that_they_state(tmp_path, order, channel):
    path = write_planes(tmp_path / "a.ome.tif", order=order, **channel)
    assert read(path, TISSUE, 0).correction == ""
    source = open_decoder(path)
    np.testing.assert_array_equal(source.read(1, 50, 9, 70, 99), TISSUE[18:216:2, 100:240:2])
    source.close()


def test_imagej_and_planar_grey_planes_are_rgb(tmp_path):
    planes = np.moveaxis(TISSUE, -1, 0)
    tables = [np.outer(np.eye(3)[n], range(256)).astype(np.uint8) for n in (2, 1, 0)]
    stated = {"axes": "CYX", "mode": "composite", "LUTs": tables}
    tifffile.imwrite(tmp_path / "a.tif", planes[::-1], imagej=True, metadata=stated)
    tifffile.imwrite(tmp_path / "b.tif", planes, photometric="minisblack", planarconfig="separate")
    for name in ("a.tif", "b.tif"):
        read(tmp_path / name, TISSUE, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pixels": TISSUE // 5}, "dark ground"),
        ({"pixels": np.where(TISSUE > 170, TISSUE, 0), "Name": [*"RGB"]}, "dark ground"),
        ({"Name": ["DAPI", "FITC", "Cy5"]}, "DAPI, FITC, Cy5"),
        ({"Color": [16777215, -16711681, -65281]}, "not coloured red"),
        ({"axes": "ZYX"}, "several planes"),
        ({"pixels": TISSUE.astype(np.uint16)}, "several planes"),
    ],
)
def test_fluorescence_and_z_stacks_of_three_planes_are_refused(tmp_path, options, cause):
    with pytest.raises(SlideError, match=cause):
        open_decoder(write_planes(tmp_path / "a.ome.tif", **options))
