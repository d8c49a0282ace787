"""Each dataset by the name that `--dataset` takes."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from napari_ufcmil.errors import UfcmilError
from napari_ufcmil.files import cache_dir, text_digest

from ..recipe import Features, Inputs


class Dataset(StrEnum):
    CAMELYON16 = "camelyon16"
    DHMC = "dhmc"
    BCNB = "bcnb"


def of_dataset(dataset: Dataset, folder: Path, inputs: Inputs) -> Inputs:
    """With the dataset's labels and splits, as a table in the cache, and its annotations."""
    from napari_ufcmil.export.csv_file import write_csv

    from .bcnb import read_bcnb
    from .camelyon16 import read_camelyon16
    from .dhmc import read_dhmc

    imported = isinstance(inputs.slides, Features)
    if not folder.is_dir():
        raise UfcmilError(f"{folder}: there is no such folder. Check --data.")
    if dataset == Dataset.BCNB and not (inputs.mpp or imported):
        raise UfcmilError(f"{folder}: BCNB's JPEG files state no scale. Give theirs with --mpp.")
    readers = {"camelyon16": read_camelyon16, "dhmc": read_dhmc, "bcnb": read_bcnb}
    listing = readers[dataset](folder)
    if not listing.rows:
        raise UfcmilError(f"{folder}: its table lists no slides. Use the dataset's own, unchanged.")
    rows = listing.rows
    if imported:
        rows = [row | {"slide_id": row["slide_id"].rpartition("/")[2]} for row in rows]
    table = cache_dir() / "tables" / f"{dataset}-{text_digest(rows)[:8]}.csv"
    write_csv(table, list(rows[0]), [list(row.values()) for row in rows])
    masks = inputs.masks or (None if imported else listing.masks)
    return replace(inputs, labels=table, negative=inputs.negative or listing.negative, masks=masks)
