"""The slides that the default model learns from, each with the members that have not seen it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_ufcmil.features.bag import Bag
from napari_ufcmil.networks.layers.attention import Windows
from napari_ufcmil.networks.rows import BLOCK, Rows, StandardisedRows
from napari_ufcmil.networks.ufcmil.committee import EVERYONE
from napari_ufcmil.networks.ufcmil.network import UfcMil
from napari_ufcmil.slide.tree import PatchTree

from ...cohort.annotations.grid import PatchShares
from ...cohort.bags import Bags
from ...cohort.cohort import Member

NO_FOLD = -1


@dataclass(frozen=True, eq=False)
class Slide:
    """A slide to learn from. `fold` is the member that never sees it. `annotated` is by level."""

    member: Member
    fold: int
    tree: PatchTree
    neighbours: tuple[Tensor, ...]
    annotated: tuple[PatchShares, ...] | None

    @property
    def label(self) -> int:
        return self.member.label

    @property
    def judges(self) -> slice:
        return EVERYONE if self.fold == NO_FOLD else slice(self.fold, self.fold + 1)

    def windows(self, n: int) -> Windows:
        return Windows.on_grid(torch.from_numpy(self.tree[n].places))


def labels_of(slides: Sequence[Slide]) -> np.ndarray:
    return np.array([slide.label for slide in slides])


def folds_of(members: Sequence[Member], count: int, seed: int) -> list[int]:
    """Whole patients, each class spread evenly. A class too small for that is never held out."""
    labels: dict[str, set[int]] = {}
    for member in members:
        labels.setdefault(member.patient_id, set()).add(member.label)
    patients = np.bincount([label for own in labels.values() for label in own])
    shuffled = np.random.default_rng(seed).permutation(sorted(labels)).tolist()
    shuffled.sort(key=lambda patient: sorted(labels[patient]))
    fold_of = {
        patient: place % count if patients[list(labels[patient])].min() >= count else NO_FOLD
        for place, patient in enumerate(shuffled)
    }
    return [fold_of[member.patient_id] for member in members]


def slides_of(bags: Bags, members: Sequence[Member], folds: Sequence[int]) -> list[Slide]:
    slides = []
    for member, fold, bag in zip(members, folds, bags.each(members), strict=True):
        grid = bags.cohort.lesion_grid(member)
        annotated = grid.by_level(bag.tree) if grid else None
        neighbours = tuple(torch.from_numpy(level.neighbours()).int() for level in bag.tree)
        slides.append(Slide(member, fold, bag.tree, neighbours, annotated))
    return slides


class Reader:
    """Passes over the slides' features, which need not fit in memory together."""

    def __init__(self, bags: Bags, network: UfcMil) -> None:
        self.network, self._bags = network, bags

    def each(self, slides: Sequence[Slide]) -> Iterator[tuple[Slide, Bag]]:
        return zip(slides, self._bags.each([slide.member for slide in slides]), strict=True)

    def rows(self, n: int, features: np.ndarray) -> Rows:
        """Features standardised, on the network's device."""
        mean, std = self.network.feature_mean[n], self.network.feature_std[n]
        rows = StandardisedRows(torch.from_numpy(features).to(mean.device), mean, std)
        return rows[:] if len(rows) <= BLOCK else rows

    @torch.no_grad()
    def held_out(self, slides: Sequence[Slide], n: int) -> list[Tensor]:
        """Each slide's `[N, C]` logits at a level, by members that have not seen it, on the CPU."""
        committee = self.network.committee_of(n).eval()
        return [
            committee.logits(self.rows(n, bag.features[n]), slide.judges).cpu()
            for slide, bag in self.each(slides)
        ]
