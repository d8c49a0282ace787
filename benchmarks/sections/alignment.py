"""Aligning sections: the error on real pairs and on warped copies, refusals, and the time taken.

The landmarks in landmarks.csv are model-labelled, from pictures of the two slides
before any alignment. The method was designed on the real pairs, and on copies and unrelated pairs
of the `DESIGN` slides. The rule for pale stains came from copies of the other slides, with
`--seed 1000`; the default seed was only measured.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.common.atlas import FOLDS
from benchmarks.common.rows import read_rows
from benchmarks.sections.warped_copies import KINDS, write_copy
from napari_ufcmil.slide.alignment.mapping import Alignment
from napari_ufcmil.slide.alignment.register import AlignmentError, align
from napari_ufcmil.slide.slide import open_slide

LANDMARKS = Path(__file__).with_name("landmarks.csv")
STAINS = {
    "adenosquamous-ck7": "adenosquamous",
    "helicobacter-ihc": "helicobacter",
    "melanosis-pas": "melanosis",
    "metaplasia-trypsin": "metaplasia",
}
DESIGN = {*FOLDS[0], "liver-granuloma", "ischaemic-colitis", "fat-necrosis", "morphea"}
# It has three sections of one biopsy, so a point has more than one right place on a copy.
SEVERAL_SECTIONS = "morphea"
PARTS = ("real", "copies", "unrelated")
FAR_UM = 200


class Aligner:
    """Aligns staged slides by name, and keeps the seconds and the CPU seconds of each pair."""

    def __init__(self, staged: Path) -> None:
        self.paths = {path.stem: path for path in staged.glob("s*/*.tif")}
        self.case = {row["slide_id"]: row["patient_id"] for row in read_rows(staged / "labels.csv")}
        self.slides = sorted(self.case.keys() - STAINS.keys())
        self.case |= {stain: self.case[slide] for stain, slide in STAINS.items()}
        self.times: list[tuple[float, float]] = []

    def __call__(self, fixed: str, moving: str, factor: float = 1) -> Alignment | None:
        """`factor` makes the moving slide's stated scale wrong."""
        with open_slide(self.paths[fixed]) as first, open_slide(self.paths[moving]) as second:
            stated = second if factor == 1 else second.with_mpp(second.mpp * factor)
            start = np.array([time.perf_counter(), time.process_time()])
            try:
                return align(first, stated)
            except AlignmentError:
                return None
            finally:
                self.times.append((time.perf_counter(), time.process_time()) - start)

    def mpp(self, name: str) -> float:
        with open_slide(self.paths[name]) as slide:
            return slide.mpp


def errors_um(alignment: Alignment, pairs: np.ndarray, mpp: float) -> np.ndarray:
    return np.linalg.norm(alignment.to_moving(pairs[:, :2]) - pairs[:, 2:], axis=1) * mpp


def real(aligner: Aligner, _: argparse.Namespace) -> Iterator[str]:
    rows, columns = read_rows(LANDMARKS), ("fixed_x", "fixed_y", "moving_x", "moving_y")
    for stain, slide in STAINS.items():
        pairs = np.array([[r[c] for c in columns] for r in rows if r["moving"] == stain], float)
        for fixed, moving, factor in ((slide, stain, 1), (stain, slide, 1), (slide, stain, 2)):
            title = f"{fixed} to {moving}{', its scale stated twice too large' * (factor > 1)}"
            found = aligner(fixed, moving, factor)
            if not (found and len(pairs)):
                yield f"{title}: {'aligned, with no landmarks' if found else 'could not align'}"
                continue
            own = pairs if fixed == slide else np.roll(pairs, 2, 1)
            errors = errors_um(found, own, aligner.mpp(moving))
            yield (
                f"{title}: median {np.median(errors):.0f} µm, worst {errors.max():.0f} µm; "
                f"{found.covers(own[:, :2]).sum()} of {len(own)} landmarks on matched tissue"
            )


def copies(aligner: Aligner, options: argparse.Namespace) -> Iterator[str]:
    names = [n for n in aligner.slides if (n in DESIGN) == options.design and n != SEVERAL_SECTIONS]
    medians, matched, far, foreign, back = [], [], [], [], []
    for number, name in enumerate(names):
        other = next(n for n in np.roll(names, -number) if aligner.case[n] != aligner.case[name])
        for turn, kind in enumerate((KINDS[0], KINDS[1 + number % 3])):
            with tempfile.TemporaryDirectory() as folder:
                aligner.paths["copy"] = path = Path(folder, "copy.tif")
                seed = options.seed + number + 101 * turn
                copy = write_copy(aligner.paths[name], aligner.paths[other], path, kind, seed)
                found = aligner(name, "copy")
            if not found:
                medians.append(np.inf)
                yield f"{name}, {kind}: could not align"
                continue
            foreign += list(found.inverted().covers(copy.foreign))
            pairs, mpp = copy.points, copy.mpp
            if kind != "twice":
                own = pairs[found.covers(pairs[:, :2]), :2]
                there_and_back = np.hstack([found.to_moving(own), own])
                back += list(errors_um(found.inverted(), there_and_back, aligner.mpp(name)) < 5)
            else:  # only the way back has one right answer
                found, pairs, mpp = found.inverted(), np.roll(pairs, 2, 1), aligner.mpp(name)
            errors, covered = errors_um(found, pairs, mpp), found.covers(pairs[:, :2])
            medians.append(np.median(errors))
            matched += list(covered)
            far += list(errors[covered] > FAR_UM)
            yield (
                f"{name}, {kind}: median {medians[-1]:.0f} µm, 90% within "
                f"{np.percentile(errors, 90):.0f} µm, {covered.mean():.0%} on matched tissue"
            )
    yield (
        f"{len(medians)} copies: {np.isinf(medians).sum()} refused, "
        f"{np.less_equal(medians, 25).sum()} within 25 µm, median {np.median(medians):.1f} µm. "
        f"On the aligned ones, {np.mean(matched):.1%} of points are called matched; of those, "
        f"{np.mean(far):.1%} are over {FAR_UM} µm off, "
        f"and {np.mean(back):.1%} come back within 5 µm. "
        f"Of the points on controls, {np.mean(foreign):.1%} are called matched."
    )


def unrelated(aligner: Aligner, options: argparse.Namespace) -> Iterator[str]:
    names = [name for name in aligner.slides if (name in DESIGN) == options.design]
    cores = [n for n in aligner.case if "core" in n or n.startswith(("adenosq", "liver"))]
    groups = {
        "H&E against H&E": list(combinations(names, 2)),
        "H&E against another stain": [(name, stain) for name in names for stain in STAINS],
        "cores against cores": list(combinations(sorted(cores), 2)),
    }
    for title, pairs in groups.items():
        pairs = [(a, b) for a, b in pairs if aligner.case[a] != aligner.case[b]]
        chosen = np.random.default_rng(options.seed).permutation(pairs)[: options.pairs]
        wrong = [f"{a} with {b}" for a, b in chosen if aligner(a, b)]
        yield f"{title}: {len(chosen) - len(wrong)} of {len(chosen)} refused. " + "; ".join(wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("atlas", type=Path, help="the staged atlas, with slides/ and stains/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--design", action="store_true", help="use the slides it was designed on")
    parser.add_argument("--pairs", type=int, default=40, help="unrelated pairs of each kind")
    parser.add_argument("--seed", type=int, default=2000)
    options = parser.parse_args()
    for part in options.parts:
        aligner = Aligner(options.atlas)
        measure = {"real": real, "copies": copies, "unrelated": unrelated}[part]
        for line in measure(aligner, options):
            print(line, flush=True)
        for title, times in zip(("Time", "CPU time"), np.transpose(aligner.times), strict=True):
            print(f"{title}: median {np.median(times):.1f} s, at most {times.max():.1f} s")
        print()
