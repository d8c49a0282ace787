"""Reduced levels that are filled up to whole tiles."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from slide_files import padded, reduced, section, write_pages, write_zarr

from napari_ufcmil.slide.formats.common.level import StoredLevel
from napari_ufcmil.slide.formats.common.padding import unpadded
from napari_ufcmil.slide.process.server import open_decoder
from napari_ufcmil.slide.slide import open_slide

NOISE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


def write_ome(path, levels):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for n, level in enumerate(levels):
            own = {"subfiletype": 1} if n else {"subifds": len(levels) - 1}
            writer.write(level, tile=(128, 128), photometric="rgb", compression="jpeg", **own)
    return path


WRITERS = {
    "a.ome.tif": write_ome,
    "flagged.tif": write_pages,
    "unflagged.tif": lambda path, levels: write_pages(path, levels, flagged=False),
    "a.svs": lambda path, levels: write_pages(path, levels, description="Aperio\n|MPP = 0.5"),
    "a.zarr": write_zarr,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("size", [(1152, 640), (640, 640)])
def test_a_padded_level_shows_tissue_where_the_finest_does(tmp_path, name, size):
    pixels = section(size, [(400, 380, 630, 630)])
    levels = [pixels, *(padded(reduced(pixels, factor)) for factor in (2, 4))]
    with open_slide(WRITERS[name](tmp_path / name, levels), 0.5) as slide:
        info = slide.source.info
        assert (info.level_sizes[0], info.unread_images) == (size, 0)
        assert info.correction == "padded-levels" * (len(info.level_sizes) > 1)
        for factor in (2, 4):
            seen = slide.read_downsampled(0, 0, factor, (size[0] // factor, size[1] // factor))
            assert np.abs(seen.astype(int) - reduced(pixels, factor)).mean() < 1.5


@pytest.mark.parametrize(
    "sides", [(1024, 256), (512, 256, 128), (768, 256), (1000, 512), (900, 500)]
)
def test_a_level_of_whole_tiles_that_is_not_padded_keeps_its_size(tmp_path, sides):
    image = Image.fromarray(section((sides[0],) * 2, [(500, 500, 760, 760)]))
    levels = [np.asarray(image.resize((side, side), Image.Resampling.BOX)) for side in sides]
    info = open_decoder(write_pages(tmp_path / "a.tif", levels)).info
    assert (info.level_sizes, info.correction) == (tuple((side, side) for side in sides), "")


@pytest.mark.parametrize("seed", range(12))
def test_any_pyramid_gets_its_true_sizes(seed):
    def level(pixels):
        def read(x, y, width, height):
            return pixels[y : y + height, x : x + width]

        return StoredLevel(read, pixels.shape[1::-1], (64, 64))

    random = np.random.default_rng(seed)
    width, height = random.integers(300, 900, 2).tolist()
    pixels = section((width, height), [(width // 3, height // 2, width - 9, height - 9)], seed=seed)
    factors = np.cumprod(random.choice([2, 4], 2)).tolist()
    true = [pixels, *(reduced(pixels, factor) for factor in factors)]
    stored = [pixels, *(padded(each, 64, 255 * (seed % 2)) for each in true[1:])]
    for given in (true, stored):
        found = [each.size for each in unpadded(list(map(level, given)))]
        assert found == [each.shape[1::-1] for each in true]


def test_a_plausible_size_stays_where_no_size_fits(tmp_path):
    tile = np.asarray(Image.fromarray(NOISE).resize((256, 256)))
    with tifffile.TiffWriter(path := tmp_path / "a.tiff") as writer:
        writer.write(np.tile(tile, (4, 4, 1)), tile=(256, 256))
        writer.write(tile, tile=(256, 256), subfiletype=1)
    with open_slide(path) as slide:
        assert slide.source.info.level_sizes == ((1024, 1024), (256, 256))
