"""Turns `--dataset` and `--data` into a label table and a folder of slides."""

from dataclasses import replace

from napari_ufcmil.base.errors import UfcmilError
from napari_ufcmil.base.files import cache_dir, text_digest
from napari_ufcmil.tables.csv_file import write_csv

from ..options import CohortOptions
from .bcnb import read_bcnb
from .camelyon16 import read_camelyon16
from .dhmc import read_dhmc


def with_dataset(inputs: CohortOptions) -> CohortOptions:
    """Replace `--dataset` by a cached label table, the slides' folder and the annotations."""
    dataset, folder, imported = inputs.dataset, inputs.data, bool(inputs.features)
    if not (dataset or folder):
        return inputs
    if not (dataset and folder):
        raise UfcmilError("--dataset and --data go together. Give both, or neither.")
    if inputs.labels or inputs.slides or inputs.slide_table or inputs.label_column:
        raise UfcmilError(
            "--dataset brings its own labels and slides. Leave out --labels, --slides, "
            "--slide-table and --label-column."
        )
    if not folder.is_dir():
        raise UfcmilError(f"{folder}: there is no such folder. Check --data.")
    if dataset == "bcnb" and not (inputs.mpp or imported):
        raise UfcmilError(f"{folder}: BCNB's JPEG files state no scale. Give theirs with --mpp.")
    listing = {"camelyon16": read_camelyon16, "dhmc": read_dhmc, "bcnb": read_bcnb}[dataset](folder)
    if not listing.rows:
        raise UfcmilError(f"{folder}: its table lists no slides. Use the dataset's own, unchanged.")
    rows = listing.rows
    if imported:
        rows = [row | {"slide_id": row["slide_id"].rpartition("/")[2]} for row in rows]
    table = cache_dir() / "tables" / f"{dataset}-{text_digest(rows)[:8]}.csv"
    write_csv(table, list(rows[0]), [list(row.values()) for row in rows])
    if not imported:
        inputs = replace(inputs, slides=folder, annotations=inputs.annotations or listing.masks)
    if dataset == "camelyon16":
        inputs = replace(inputs, lymph_nodes=True)
    negative = inputs.negative or listing.negative
    return replace(inputs, labels=table, negative=negative, dataset=None, data=None)
