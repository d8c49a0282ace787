"""Splitting by site, so that a model is tested on sites that it has never seen."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_ufcmil.base.errors import UfcmilError, short_list

from ..cohort import AnySlide

_RESTARTS = 30
# A part without some class costs more than any imbalance can.
_MISSING_CLASS_COST = 1e6


def split_sites(
    slides: Sequence[AnySlide], class_count: int, shares: Sequence[float], seed: int
) -> list[list[AnySlide]] | None:
    """Divide whole sites into parts, each class near the `shares`; None if a part lacks a class."""
    group_of = _site_groups(slides)
    counts = np.zeros((group_of.max() + 1, class_count))
    cases = {(group, s.label, s.patient_id) for group, s in zip(group_of, slides, strict=True)}
    for group, label, _ in cases:
        counts[group, label] += 1
    counts /= counts.sum(0).clip(1)
    wanted, random = np.array(shares)[:, None] / sum(shares), np.random.default_rng(seed)
    cost, part_of = min(
        (_hill_climb(counts, wanted, random) for _ in range(_RESTARTS)), key=lambda t: t[0]
    )
    if cost >= _MISSING_CLASS_COST:
        return None
    places = list(zip(slides, part_of[group_of], strict=True))
    return [[slide for slide, place in places if place == part] for part in range(len(shares))]


def _site_groups(slides: Sequence[AnySlide]) -> np.ndarray:
    """Number each slide's group of sites. Sites that share a patient form one group."""
    if lacking := [slide.slide_id for slide in slides if "site" not in dict(slide.groups)]:
        raise UfcmilError(
            f"--sites-apart needs each slide's site, and the label table has none for "
            f"{short_list(lacking)}. Fill in a column headed site."
        )
    sites = np.unique([dict(slide.groups)["site"] for slide in slides], return_inverse=True)[1]
    patients = np.unique([slide.patient_id for slide in slides], return_inverse=True)[1]
    visits = coo_array((np.ones(len(slides)), (sites, patients)))
    return connected_components(visits @ visits.T)[1][sites]


def _hill_climb(
    counts: np.ndarray, wanted: np.ndarray, random: np.random.Generator
) -> tuple[float, np.ndarray]:
    """From a random assignment, move one site at a time for as long as the cost falls."""
    parts = np.eye(len(wanted))

    def cost(held: np.ndarray) -> np.ndarray:
        return ((held - wanted) ** 2 / wanted + _MISSING_CLASS_COST * (held < 1e-9)).sum((-2, -1))

    part_of = random.integers(len(parts), size=len(counts))
    while True:
        held = parts[part_of].T @ counts
        moves = (parts - parts[part_of][:, None])[..., None] * counts[:, None, None]
        costs = cost(held + moves)
        group, part = np.unravel_index(costs.argmin(), costs.shape)
        if costs[group, part] > cost(held) - 1e-6:
            return float(cost(held)), part_of
        part_of[group] = part
