"""Remake the included model, lymph-node, from PatchCamelyon's training patches alone."""

import argparse
import shutil
from pathlib import Path

from pcam import MPP

from napari_ufcmil.base.files import atomic_path
from napari_ufcmil.trained.shipped import LYMPH_NODE, model_path
from ufcmil_train import cli

CREDIT = (
    "H&E lymph nodes with breast cancer metastases, from PatchCamelyon (Veeling et al., MICCAI "
    "2018; CC0), which was cut from CAMELYON16 (Ehteshami Bejnordi et al., JAMA 2017). Its "
    "accuracy has been tested only on such patches and on mosaics of them"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train.zip")
    parser.add_argument("out", type=Path, help="a folder for the run, which can be resumed")
    options = parser.parse_args()
    given = {
        "patches": options.data / "train.zip",
        "patch-mpp": MPP,
        "encoder": "small-net",
        "credit": CREDIT,
        "out": options.out,
    }
    try:
        cli.main(["run", "--tune", *(f"--{name}={value}" for name, value in given.items())])
    except SystemExit as stop:
        if stop.code:
            raise
    with atomic_path(target := model_path(Path(LYMPH_NODE))) as partial:
        shutil.copyfile(options.out / "model.ufcmil", partial)
    print(f"{target}: {target.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
