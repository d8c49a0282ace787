"""Tiles that a file lacks: made from a finer level, lost, or glass."""

import numpy as np
import pytest
import zarr
from slide_files import (
    drop_tiles,
    reduced,
    section,
    write_ets,
    write_pages,
    write_sparse_dicom,
    write_vsi,
    write_zarr,
)
from support import write_dicom

from napari_ufcmil.analysis.analyser import Analyser
from napari_ufcmil.base.errors import SlideError
from napari_ufcmil.base.settings import Tiling
from napari_ufcmil.features.tissue import find_tissue
from napari_ufcmil.results import ruling
from napari_ufcmil.slide.process.server import open_decoder
from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.uncertainty.slide_rules import SlideRule

# Of 8 x 4 tiles of 128 px, the one at (2, 6) holds an island of tissue.
SECTION = section()
ISLAND, ISLAND_BOX = (2, 6), ((768, 256, 896, 384),)
LEVELS = [reduced(SECTION, 2**n) for n in range(3)]
APERIO = "Aperio Image Library\n|AppMag = 20|MPP = 0.5"


def philips_header():
    def attribute(name, value):
        return f'<Attribute Name="{name}">{value}</Attribute>'

    def array(name, kind, items):
        objects = "".join(f'<DataObject ObjectType="{kind}">{each}</DataObject>' for each in items)
        return attribute(name, f"<Array>{objects}</Array>")

    spacings = [attribute("DICOM_PIXEL_SPACING", f'"{mm}" "{mm}"') for mm in (5e-4, 1e-3, 2e-3)]
    levels = array("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacings)
    scan = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0] + levels
    images = array("PIM_DP_SCANNED_IMAGES", "DPScannedImage", [scan])
    return f'<DataObject ObjectType="DPUfsImport">{images}</DataObject>'


def write(kind, folder, absent):
    """The section, without the tiles at each (level, row, column)."""
    by_level = [[tile[1:] for tile in absent if tile[0] == n] for n in range(3)]
    if kind == "dicom":
        for n, level in enumerate(LEVELS):
            write_sparse_dicom(folder / "a" / f"{n}.dcm", level, 0.5 * 2**n, by_level[n])
        return folder / "a"
    if kind == "vsi":
        stack = folder / "_a_/stack10001/frame_t.ets"
        write_ets(stack, SECTION, keep=lambda *place: place[:3] not in absent, codec=0)
        return write_vsi(folder / "a.vsi", ("20x", (1024, 512), 0.5))
    if kind == "zarr":
        path = write_zarr(folder / "a.zarr", LEVELS)
        for level, row, column in absent:
            for chunk in path.glob(f"{level}/?.{row}.{column}"):
                chunk.unlink()
        return path
    options = {
        "tiff": {},
        "jpeg": {"compression": "jpeg", "compressionargs": {"level": 95}},
        "aperio": {"description": APERIO},
        "philips": {"description": philips_header(), "software": "Philips DP v1.0"},
    }[kind]
    path = write_pages(folder / "a.tif", LEVELS, **options)
    for page, tiles in enumerate(by_level):
        if tiles:
            drop_tiles(path, page, *tiles)
    return path


def read_all(path):
    """Each level as an analysis sees it, what that has lost, and the file's correction."""
    with open_slide(path, 0.5) as slide:
        whole, salvage = slide.tolerating_damage()
        sizes = slide.source.info.level_sizes
        levels = [whole.read_level(n, 0, 0, *size) for n, size in enumerate(sizes)]
        return levels, salvage.lost, "absent-tiles" in slide.source.info.correction


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()


KINDS = ["tiff", "jpeg", "aperio", "philips", "zarr", "dicom", "vsi"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_absent_reduced_tile_is_made_from_the_level_below(tmp_path, kind):
    path = write(kind, tmp_path, [(1, 1, 3), (2, 0, 1)])
    levels, lost, corrected = read_all(path)
    assert (lost, corrected) == ((), kind != "aperio")  # OpenSlide always made those
    for level, expected in zip(levels, LEVELS, strict=False):
        assert difference(level, expected) < 1.5
    with open_slide(path, 0.5) as slide:
        assert find_tissue(slide, Tiling())[1, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_an_absent_finest_tile_is_lost_where_a_coarser_level_shows_tissue(tmp_path, kind):
    _, lost, corrected = read_all(write(kind, tmp_path, [(0, *ISLAND), (0, 0, 5)]))
    assert (lost, corrected) == (ISLAND_BOX, True)


@pytest.mark.parametrize("kind", KINDS)
def test_tiles_that_were_never_scanned_stay_glass(tmp_path, kind):
    absent = [(0, row, column) for row in (0, 1) for column in range(4, 8)] + [(1, 0, 2), (1, 0, 3)]
    levels, lost, corrected = read_all(write(kind, tmp_path, absent))
    assert (lost, corrected, levels[0][:256, 512:].min()) == ((), False, 255)


def test_a_tile_that_no_level_of_a_tiff_has_is_glass(tmp_path):
    beneath = [(0, row, column) for row in range(4) for column in range(4, 8)]
    path = write(
        "tiff", tmp_path, [*beneath, *((1, r, c) for r in (0, 1) for c in (2, 3)), (2, 0, 1)]
    )
    assert read_all(path)[1:] == ((), False)
    assert open_decoder(path).info.bounds_size is None


def test_an_empty_reduced_level_is_passed_over(tmp_path):
    info = open_decoder(write("tiff", tmp_path, [(2, 0, 0), (2, 0, 1)])).info
    assert (info.level_sizes, info.correction) == (((1024, 512), (512, 256)), "absent-tiles")


def test_lost_tissue_is_found_among_many_absent_tiles(tmp_path):
    blank = [
        (row, column) for row in range(8) for column in range(8, 16) if (row, column) != (5, 13)
    ]
    levels = [reduced(SECTION.repeat(2, 0).repeat(2, 1), n) for n in (1, 4)]
    levels[0] = np.array(levels[0])
    tissue = [(4, 12), (4, 13), (5, 12)]
    path = write_pages(tmp_path / "a.tif", levels)
    drop_tiles(path, 0, *(tile for tile in blank if tile not in tissue))
    assert open_decoder(path).info.correction == ""
    assert open_decoder(drop_tiles(path, 0, (5, 13))).info.correction == "absent-tiles"


@pytest.mark.parametrize("fill", [0, 255])
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_chunks_that_a_zarr_writer_omits_are_glass(tmp_path, fill, version, count):
    pixels = np.full_like(SECTION, fill)
    pixels[:490, :500], pixels[260:380, 780:890] = SECTION[:490, :500], SECTION[260:380, 780:890]
    levels = [reduced(pixels, 2**n) for n in range(count)]
    path = write_zarr(tmp_path / "a.zarr", levels, version, fill=fill)
    assert zarr.open_array(path / "0").nchunks_initialized < zarr.open_array(path / "0").nchunks
    assert read_all(path)[1:] == ((), False)


@pytest.mark.parametrize("fill", [0, 255])
@pytest.mark.parametrize("channels", ["?", "1"])
@pytest.mark.parametrize(("count", "copied"), [(3, 2), (3, 1), (3, 0), (1, 0)])
def test_a_zarr_that_lacks_its_tissue_at_any_levels_has_lost_it(
    tmp_path, fill, channels, count, copied
):
    path = write_zarr(tmp_path / "a.zarr", LEVELS[:count], fill=fill)
    for level in range(count - copied):
        for chunk in path.glob(f"{level}/{channels}.{2 >> level}.{6 >> level}"):
            chunk.unlink()
    assert read_all(path)[1] == ISLAND_BOX


def test_tissue_that_runs_up_to_an_absent_chunk_is_lost(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", [section(glass=255)], fill=255)
    for chunk in path.glob("0/?.0.1"):
        chunk.unlink()
    assert read_all(path)[1] == ((128, 0, 256, 128),)


@pytest.mark.parametrize("fill", [0, 255])
def test_a_zarr_whose_glass_breaks_off_at_every_level_is_not_taken_as_whole(tmp_path, fill):
    path = write_zarr(tmp_path / "a.zarr", LEVELS[:2], fill=fill)
    for chunk in (*path.glob("0/?.?.[67]"), *path.glob("1/?.?.3")):
        chunk.unlink()
    assert ISLAND_BOX[0] in read_all(path)[1]


def test_glass_that_lacks_one_channel_is_not_taken_for_tissue(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", LEVELS)
    (path / "0" / "1.0.5").unlink()
    levels, lost, _ = read_all(path)
    assert (lost, levels[0][:128, 640:768].min()) == ((), 255)


@pytest.mark.parametrize("fault", ["absent", "empty", "cut short", "never written"])
def test_a_bad_shard_is_lost(tmp_path, fault):
    path = write_zarr(tmp_path / "a.zarr", LEVELS, version=3)
    if fault == "never written":
        zarr.open_array(path / "0")[:, 256:384, 768:896] = 0
    for shard in path.glob("0/c/?/1/3") if fault != "never written" else ():
        data = shard.read_bytes()
        shard.unlink()
        if fault != "absent":
            shard.write_bytes(data[: len(data) // 2 * (fault != "empty")])
    lost = read_all(path)[1]
    assert ISLAND_BOX[0] in lost
    assert all(left >= 768 and top >= 256 for left, top, _, _ in lost)


@pytest.mark.parametrize("levels", [(0,), (0, 1), (0, 1, 2)])
def test_an_incomplete_zarr_is_never_called_negative(model_file, tmp_path, levels):
    analyser = Analyser(model_file, device="cpu", rule=SlideRule.FALSE_NEGATIVE, store=tmp_path)
    path = write("zarr", tmp_path, [(n, 2 >> n, 6 >> n) for n in levels])
    with open_slide(path) as slide:
        result = analyser.analyse(slide)
    assert result.lost == ISLAND_BOX
    assert ruling.verdict(result) != 0


def test_dicom_tiles_off_the_grid_are_refused(tmp_path):
    with pytest.raises(SlideError, match="do not lie on one grid"):
        open_decoder(write_sparse_dicom(tmp_path / "a.dcm", LEVELS[1], 0.5, shift=8))


@pytest.mark.parametrize("kept", [0, 1])
def test_half_of_a_dicom_level_in_two_files_is_not_the_whole(tmp_path, kept):
    tiles = LEVELS[1].reshape(2, 128, 4, 128, 3).swapaxes(1, 2)
    part = {"ConcatenationUID": "1.9", "SOPInstanceUIDOfConcatenationSource": "1.8"}
    part |= {"InConcatenationNumber": kept + 1, "ConcatenationFrameOffsetNumber": 4 * kept}
    part |= {"NumberOfFrames": 4, "PixelData": tiles[kept].tobytes()}
    write_dicom(tmp_path / "a.dcm", LEVELS[1], **part)
    with pytest.raises(SlideError), open_slide(tmp_path) as slide:
        slide.read_level(0, 0, 0, *slide.size)
