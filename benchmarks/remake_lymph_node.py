"""Remake the included model, lymph-node, from PatchCamelyon's training patches and the atlas."""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

from atlas import AtlasSlide, read_atlas, write_cohort
from pcam import MPP

from napari_ufcmil.base.files import atomic_path
from napari_ufcmil.trained.shipped import LYMPH_NODE, model_path
from ufcmil_train import cli

PATCH_STEPS, JOINT_STEPS = 14_000, 12_000
CREDIT = (
    "lymph-node patches of PatchCamelyon (Veeling et al., MICCAI 2018; CC0), cut from CAMELYON16 "
    "(Ehteshami Bejnordi et al., JAMA 2017); and slides of Patoloji Atlası (Serdar Balcı, Memorial "
    "Pathology and contributors; MIT, CC BY 4.0), with model-labelled outlines"
)


def made(pcam: Path, slides: Sequence[AtlasSlide], out: Path, name: str) -> Path:
    """Make the model `name` of these slides. All models in `out` share a start from the patches."""
    patches = {"patches": pcam / "train.zip", "patch-mpp": MPP, "encoder": "small-net"}
    start = _tuned(out / "patches", patches | {"tune-steps": PATCH_STEPS})
    write_cohort(cohort := out / f"{name}-cohort", slides)
    given = {
        "encoder-weights": start,
        "tune-steps": JOINT_STEPS,
        "labels": cohort / "labels.csv",
        "masks": cohort / "masks",
        "slides": slides[0].path.parent,
        "credit": CREDIT,
    }
    return _tuned(out / name, patches | given)


def _tuned(out: Path, options: dict[str, object]) -> Path:
    model, given = out / "model.ufcmil", (f"--{name}={value}" for name, value in options.items())
    try:
        if not model.exists():
            cli.main(["run", "--tune", "--first-look", *given, f"--out={out}"])
    except SystemExit as stop:
        if stop.code:
            raise
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pcam", type=Path, help="holds train.zip")
    parser.add_argument("atlas", type=Path, help="holds the staged slides/ and labels.csv")
    parser.add_argument("out", type=Path, help="a folder for the runs, which can be resumed")
    options = parser.parse_args()
    model = made(options.pcam, read_atlas(options.atlas), options.out, "all")
    with atomic_path(target := model_path(Path(LYMPH_NODE))) as partial:
        shutil.copyfile(model, partial)
    print(f"{target}: {target.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
