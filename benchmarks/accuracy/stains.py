"""Telling H&E from other stains: real slides, crops, and recoloured copies, with the margins.

A slide's strength is that of its strongest sign of another stain. From 1 it is set aside, and from
0.75 it is doubtful. The signs were designed on these slides, apart from the crops and pen marks.
"""

import argparse
import io
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.color import hed_from_rgb, rgb_from_hed

from benchmarks.common.node_mosaics import write_pyramid
from napari_ufcmil.slide.generated import generate_slide
from napari_ufcmil.slide.slide import WholeSlide, open_slide
from napari_ufcmil.slide.stains.fields import sample_fields
from napari_ufcmil.slide.stains.recognition import Staining, StainSigns, signs_in

# From `[H, W, 3]` optical densities, and an `[H, W, 1]` pattern of 0 to 1 on the slide.
Change = Callable[[np.ndarray, np.ndarray], np.ndarray]
Source = tuple[str, Path, float | None]
_GLASS = 243
_COUNTERSTAIN, _DAB, _RED = np.array([(0.68, 0.66, 0.35), (0.4, 0.57, 0.72), (0.21, 0.85, 0.48)])
_BLOOD, _PIGMENT = np.array([(0.4, 2.6, 2), (0.9, 1.3, 1.7)])
_CROPS_EACH, _CROP_UM = 10, (500, 3000)
_MOSAICS, _MOSAIC_SIDE = 40, 8


def scaled(haematoxylin: float, eosin: float) -> Change:
    factors = (haematoxylin, eosin, (haematoxylin + eosin) / 2)
    return lambda density, _: (density @ hed_from_rgb * factors) @ rgb_from_hed


def cast(*transmitted: float) -> Change:
    return lambda density, _: density - np.log(transmitted)


def overlaid(colour: np.ndarray, share: float) -> Change:
    return lambda density, at: np.where(
        at < share, 0.3 * density + colour * _amount(density), density
    )


def restained(chromogen: np.ndarray, share: float) -> Change:
    def change(density: np.ndarray, at: np.ndarray) -> np.ndarray:
        nuclei = (density @ hed_from_rgb)[..., :1].clip(0)
        return 0.7 * nuclei * _COUNTERSTAIN + (at < share) * 2.5 * _amount(density) * chromogen

    return change


def _amount(density: np.ndarray) -> np.ndarray:
    return density.mean(-1, keepdims=True).clip(0, 0.8)


STILL_H_AND_E = {
    "faded to 0.4": scaled(0.4, 0.4),
    "darkened to 1.6": scaled(1.6, 1.6),
    "eosin 0.4": scaled(1, 0.4),
    "haematoxylin 0.4": scaled(0.4, 1),
    "blue cast": cast(0.88, 0.95, 1),
    "green cast": cast(0.92, 1, 0.92),
    "yellow cast": cast(1, 0.97, 0.85),
    "a third blood": overlaid(_BLOOD, 1 / 3),
    "half pigment": overlaid(_PIGMENT, 0.5),
}
RESTAINED = {
    "haematoxylin alone": restained(_DAB, 0),
    "40% DAB": restained(_DAB, 0.4),
    "5% red": restained(_RED, 0.05),
    "40% red": restained(_RED, 0.4),
}


@dataclass(frozen=True)
class Altered(WholeSlide):
    """A slide that is recoloured, or cropped to a square (x, y, side), as it is read."""

    change: Change | None = None
    square: tuple[int, int, int] | None = None

    @property
    def size(self) -> tuple[int, int]:
        return (self.square[2],) * 2 if self.square else super().size

    def read_downsampled(
        self, x: float, y: float, downsample: float, size: tuple[int, int]
    ) -> np.ndarray:
        left, top, _ = self.square or (0, 0, 0)
        pixels = super().read_downsampled(x + left, y + top, downsample, size)
        if not self.change:
            return pixels
        across, down = (
            (start + downsample * np.arange(side)) * self.mpp // 200
            for start, side in zip((x, y), size, strict=True)
        )
        pattern = (0.755 * across + 0.57 * down[:, None])[..., None] % 1
        density = self.change(np.log(_GLASS / pixels.clip(1)), pattern)
        return (_GLASS * np.exp(-density)).clip(0, 255).round().astype(np.uint8)


def whole(sources: Iterable[Source], change: Change | None = None) -> Iterator[tuple[str, Altered]]:
    for name, path, mpp in sources:
        with open_slide(path, mpp) as slide:
            yield name, Altered(**vars(slide), change=change)


def crops(sources: Iterable[Source]) -> Iterator[tuple[str, Altered]]:
    """Squares of 0.5 to 3 mm, around random points of tissue."""
    random = np.random.default_rng(0)
    for name, path, mpp in sources:
        with open_slide(path, mpp) as slide:
            picture = slide.read_downsampled(0, 0, 64, tuple(np.array(slide.size) // 64))
            for y, x in random.choice(np.argwhere(picture.min(-1) < 215) * 64, _CROPS_EACH):
                side = round(random.uniform(*_CROP_UM) / slide.mpp)
                square = (int(x - side // 2), int(y - side // 2), side)
                yield f"{name} {square}", Altered(**vars(slide), square=square)


def mosaics(archive: Path, folder: Path) -> Iterator[Source]:
    """Mosaics of PatchCamelyon's patches of like colour, which stand for those of one slide."""
    with zipfile.ZipFile(archive) as file:
        names = [name for name in file.namelist() if name.endswith(".jpg")][::3]
        patches = np.stack([Image.open(io.BytesIO(file.read(name))) for name in names])
    colours = patches.mean((1, 2))
    for n, colour in enumerate(np.random.default_rng(0).choice(colours, _MOSAICS)):
        alike = patches[np.linalg.norm(colours - colour, axis=1).argsort()[: _MOSAIC_SIDE**2]]
        rows = map(np.hstack, np.split(alike, _MOSAIC_SIDE))
        write_pyramid(path := folder / f"pcam-{n}.tiff", Image.fromarray(np.vstack([*rows])))
        yield path.stem, path, None


def generated(folder: Path) -> Iterator[Source]:
    for seed in range(6):
        generate_slide(seed, seed % 3).save(path := folder / f"generated-{seed}.ome.tiff")
        yield path.stem, path, None


def report(title: str, slides: Iterable[tuple[str, Altered]], is_other: bool = False) -> None:
    signs: dict[str, StainSigns] = {}
    seconds = []
    for name, slide in slides:
        start = time.perf_counter()
        signs[name] = signs_in(sample_fields(slide))
        seconds.append(time.perf_counter() - start)
    counts = (f"{sum(e.staining == kind for e in signs.values())} {kind}" for kind in Staining)
    name = (min if is_other else max)(signs, key=lambda each: max(signs[each]))
    worst = f"{'weakest' if is_other else 'strongest'} {max(signs[name]):.2f} ({name})"
    print(f"{title}: {', '.join(counts)}; {worst}; median {np.median(seconds):.2f} s", flush=True)


def _listed(folder: Path, pattern: str, mpp: float | None = None) -> list[Source]:
    return [(path.stem, path, mpp) for path in sorted(folder.glob(pattern))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("atlas", type=Path, help="holds the staged slides/ and stains/")
    parser.add_argument("data", type=Path, help="holds ocelot/, pcam/, pen/ and slides/")
    options = parser.parse_args()
    atlas, stains = (_listed(options.atlas / each, "*.tif") for each in ("slides", "stains"))
    ocelot = _listed(options.data / "ocelot" / "slides", "*.jpg", 0.778)
    for each in stains:
        report(each[0], whole([each]), is_other=True)
    with tempfile.TemporaryDirectory() as folder:
        groups = {
            "atlas": atlas,
            "OCELOT": ocelot,
            "pen marks": _listed(options.data / "pen", "*.jpg", 20),
            "CMU-1": _listed(options.data / "slides", "[Cc][Mm][Uu]-[1j]*", 0.499),
            "PCam mosaics": [*mosaics(options.data / "pcam" / "train.zip", Path(folder))],
            "generated": [*generated(Path(folder))],
        }
        for title, sources in groups.items():
            report(title, whole(sources))
        report("pen marks, without a scale", whole(_listed(options.data / "pen", "*.jpg")))
        report("crops of the atlas's H&E", crops(atlas))
        report("crops of its other stains", crops(stains), is_other=True)
        some = [*atlas, *ocelot[::6], *groups["pen marks"][::3], *groups["PCam mosaics"][::2]]
        for title, change in STILL_H_AND_E.items():
            report(title, whole(some, change))
    for title, change in RESTAINED.items():
        report(f"atlas restained, {title}", whole(atlas, change), is_other=True)
