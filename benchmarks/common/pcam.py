"""PatchCamelyon's lymph-node patches, with their stain and their ResNet-18 features."""

import io
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import scale

from napari_ufcmil.base.device import choose_device
from napari_ufcmil.base.files import atomic_path, cache_dir, file_sha256
from napari_ufcmil.features.encoders.encoder import load_encoder
from napari_ufcmil.features.encoders.resolve import resolve_encoder
from ufcmil_train.tuning.labelled_patches import stain_of

PATCH_PX, MPP = 96, 0.972
REDUCTIONS = (4, 2, 1)
_BATCH = 64
_STAIN_GROUPS = 200


@dataclass(frozen=True, eq=False)
class Patches:
    """`stains` is `[N, 3]`. `features` is `[levels, N, D]`: each patch at each of `REDUCTIONS`."""

    archive: Path
    names: np.ndarray
    stains: np.ndarray
    features: np.ndarray

    @cached_property
    def tumour(self) -> np.ndarray:
        return np.char.startswith(self.names, "tumour")

    @cached_property
    def standardised(self) -> np.ndarray:
        return scale(self.features[-1].astype(np.float64)).astype(np.float32)

    @cached_property
    def likeness(self) -> np.ndarray:
        """How much each patch looks like tumour, to a probe that knows every patch's label."""
        probe = RidgeClassifier(len(self.names)).fit(self.standardised, self.tumour)
        return probe.decision_function(self.standardised)

    def only(self, chosen: np.ndarray) -> "Patches":
        return Patches(
            self.archive, self.names[chosen], self.stains[chosen], self.features[:, chosen]
        )

    def split_by_stain(self, seed: int) -> tuple["Patches", "Patches"]:
        """Four fifths and one. Slides are not known, and alike stains stand in for them."""
        groups = KMeans(_STAIN_GROUPS, random_state=0).fit_predict(self.stains)
        held_out = np.random.default_rng(seed).permutation(_STAIN_GROUPS)[groups] % 5 == 0
        return self.only(~held_out), self.only(held_out)

    def pixels(self, indices: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(indices, return_inverse=True)
        return _read(self.archive, self.names[distinct])[places]


def load_patches(archive: Path) -> Patches:
    """The patches are encoded once, and kept in the cache."""
    stored = cache_dir() / "pcam" / f"{file_sha256(archive)[:32]}.npz"
    if not stored.exists():
        with zipfile.ZipFile(archive) as file:
            names = np.array(sorted(name for name in file.namelist() if name.endswith(".jpg")))
        pixels = _read(archive, names)
        stains, features = np.array(list(map(stain_of, pixels))), _encoded(pixels)
        with atomic_path(stored) as partial, partial.open("wb") as file:
            np.savez(file, names=names, stains=stains, features=features)
    return Patches(archive, **np.load(stored))


def _read(archive: Path, names: np.ndarray) -> np.ndarray:
    with zipfile.ZipFile(archive) as file:
        return np.array([Image.open(io.BytesIO(file.read(name))).convert("RGB") for name in names])


def _encoded(pixels: np.ndarray) -> np.ndarray:
    encoder, levels = load_encoder(resolve_encoder("resnet18", None), choose_device()), []
    for factor in REDUCTIONS:
        reduced = np.array([Image.fromarray(patch).reduce(factor) for patch in pixels])
        batches = np.split(reduced, range(_BATCH, len(reduced), _BATCH))
        levels.append(np.concatenate([encoder.encode(batch, "fp32") for batch in batches]))
    return np.array(levels)
