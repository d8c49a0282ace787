"""Warped and restained copies of a slide, with points whose true places are known."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from skimage.color import hed_from_rgb, rgb_from_hed

from napari_ufcmil.slide.slide import open_slide
from napari_ufcmil.slide.tissue.glass import on_white_glass, optical_density

# A copy shows all pieces; or a part of the slide; or all twice; or all beside a control tissue.
KINDS = ("pieces", "crop", "twice", "control")
_SIDE_PX, _GLASS, _POINTS = 2400, 240, 400


@dataclass(frozen=True)
class WarpedCopy:
    """`points` are x and y on the slide, then on the copy. `foreign` lie on the copy's control."""

    points: np.ndarray
    foreign: np.ndarray
    mpp: float


def write_copy(slide: Path, control: Path, out: Path, kind: str, seed: int) -> WarpedCopy:
    """Turn, flip, scale, bend and restain a slide, and move each of its pieces by itself.

    The copy's stated scale is right, wrong by a factor of two, or missing, by turns of the seed.
    """
    rng = np.random.default_rng(seed)
    picture, cell_px, mpp, corner = _read(slide, kind == "crop", rng)
    factor = rng.uniform(0.7, 1.1) * np.exp(2j * np.pi * rng.random())
    flip = rng.random() < 0.5
    copy, pairs = _warped(picture, factor, flip, rng)
    foreign = np.zeros((0, 2))
    if kind == "twice":
        second, more = _warped(picture, factor, flip, rng)
        pairs = np.vstack([pairs, np.add(more, (0, 0, copy.shape[1], 0))])
        copy = _beside(copy, second)
    elif kind == "control":
        second, more = _warped(_read(control, False, rng)[0][::2, ::2], factor, flip, rng)
        foreign, copy = np.add(more[:, 2:], (copy.shape[1], 0)), _beside(copy, second)
    mpp /= abs(factor)
    stated = (mpp, mpp * 2, None, mpp / 2)[seed % 4]
    scale = {"resolution": (1e4 / stated,) * 2, "resolutionunit": "CENTIMETER"} if stated else {}
    tifffile.imwrite(out, _restained(copy, rng), tile=(256, 256), compression="jpeg", **scale)
    return WarpedCopy(np.hstack([pairs[:, :2] * cell_px + corner, pairs[:, 2:]]), foreign, mpp)


def _read(
    path: Path, crop: bool, rng: np.random.Generator
) -> tuple[np.ndarray, float, float, np.ndarray]:
    """A picture, the base pixels and the µm in each of its pixels, and its corner."""
    with open_slide(path) as slide:
        size, corner = np.array(slide.size), np.zeros(2)
        if crop:
            cell_px = size.max() / 200
            small = slide.read_downsampled(0, 0, cell_px, tuple((size / cell_px).astype(int)))
            share = ndimage.uniform_filter(_tissue(on_white_glass(small)) * 1.0, 40)
            centre = rng.choice(np.argwhere(share > 0.7 * share.max()))[::-1] * cell_px
            part = (size * rng.uniform(0.3, 0.5)).astype(int)
            size, corner = part, np.clip(centre - part / 2, 0, size - part).round()
        cell_px = max(size.max() / _SIDE_PX, 2)
        picture = slide.read_downsampled(*corner, cell_px, tuple((size / cell_px).astype(int)))
        return on_white_glass(picture), cell_px, cell_px * slide.mpp, corner


def _tissue(picture: np.ndarray) -> np.ndarray:
    red, green, _ = optical_density(picture)
    return (green > 0.1) & (green > 1.15 * red)


def _warped(
    picture: np.ndarray, factor: complex, flip: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The moved picture, and pairs of points. Positions are x + iy while they are worked on."""
    tissue = _tissue(picture)
    pieces = ndimage.label(ndimage.maximum_filter(tissue, 9))[0]
    sizes = np.bincount(pieces[tissue], minlength=pieces.max() + 1)
    pieces[sizes[pieces] < 0.02 * sizes.sum()] = 0
    distance, nearest = ndimage.distance_transform_edt(pieces == 0, return_indices=True)
    pieces = np.where(distance < 30, pieces[tuple(nearest)], 0)
    side, moves = max(tissue.shape), []
    for number in np.unique(pieces)[1:]:
        own = np.argwhere(pieces[::4, ::4] == number) @ [4j, 4]
        centre = own.mean()
        place = 1.3 * centre + 0.02 * side * complex(*rng.normal(size=2))
        place = factor * (place.conjugate() if flip else place)
        turn = factor * np.exp(1j * np.radians(rng.uniform(-25, 25)))
        moved = place + turn * ((own - centre).conj() if flip else own - centre)
        moves.append((number, centre, place, turn, np.column_stack([moved.real, moved.imag])))
    everywhere, margin = np.vstack([move[-1] for move in moves]), 0.03 * side
    origin = everywhere.min(0) - margin
    width, height = (np.ptp(everywhere, axis=0) + 2 * margin).astype(int)
    y, x = np.ogrid[:height, :width]
    bent = (x + 1j * y + complex(*origin)).astype(np.complex64)
    for _ in range(4):  # each wave stretches the tissue by up to 3%
        wave = 2 * np.pi / (side * rng.uniform(0.25, 0.8)) * np.exp(2j * np.pi * rng.random())
        phase = (wave.real * x + wave.imag * y + rng.uniform(0, 7)).astype(np.float32)
        bent += np.complex64(0.03 / abs(wave) * np.exp(2j * np.pi * rng.random())) * np.sin(phase)
    source = np.full((2, height, width), -9, np.float32)
    for number, centre, place, turn, moved in moves:
        (left, top), (right, bottom) = moved.min(0) - origin, moved.max(0) - origin
        box = np.s_[
            max(int(top - margin), 0) : int(bottom + margin),
            max(int(left - margin), 0) : int(right + margin),
        ]
        back = (bent[box] - place) / turn
        back = centre + (back.conj() if flip else back)
        rows_columns = np.array([back.imag, back.real])
        inside = ndimage.map_coordinates(pieces, rows_columns, order=0) == number
        source[:, *box][:, inside] = rows_columns[:, inside]
    copy, shown = np.full((height, width, 3), 243, np.uint8), source[0] >= 0
    for channel in range(3):
        copy[shown, channel] = ndimage.map_coordinates(
            picture[..., channel], source[:, shown], order=1
        )
    on_tissue = np.argwhere(shown)[ndimage.map_coordinates(tissue, source[:, shown], order=0)]
    rows, columns = rng.choice(on_tissue, _POINTS).T
    return copy, np.column_stack([*source[::-1, rows, columns], columns, rows]) + 0.5


def _beside(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    height = max(len(left), len(right))
    pads = [((0, height - len(each)), (0, 0), (0, 0)) for each in (left, right)]
    return np.hstack(
        [np.pad(a, pad, constant_values=243) for a, pad in zip((left, right), pads, strict=True)]
    )


def _restained(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As an immunostain: a paler counterstain, little trace of eosin, and brown in patches."""
    density = np.moveaxis(optical_density(picture), 0, -1)
    blue, pink, _ = np.moveaxis(density @ hed_from_rgb.astype(np.float32), -1, 0).clip(0)
    patches = Image.fromarray(rng.normal(size=(40, 40)).astype(np.float32))
    positive = np.asarray(patches.resize(picture.shape[1::-1], Image.Resampling.BICUBIC)) > 0.9
    counterstain = rng.uniform(0.3, 0.8) * blue ** rng.uniform(0.9, 1.3) + 0.1 * pink
    brown = positive * 2 * (blue + pink) * (blue + pink > 0.1) + 0.1 * pink
    stains = np.stack([counterstain, brown], -1) @ rgb_from_hed[::2].astype(np.float32)
    noise = 2 * rng.standard_normal(stains.shape[:2], np.float32)[..., None]
    return (_GLASS * np.exp(-stains) + noise).clip(0, 255).astype(np.uint8)
