"""Features as other tools store them. A positive slide has two patches that stand out."""

import h5py
import numpy as np
import torch

WIDTH = 48
QUICK = ["--epochs", 3, "--learning-rate", 0.003, "--device", "cpu"]


def grid(side, columns, rows, origin=(0, 0)):
    """`[N, 2]` corners, x first, column by column."""
    return np.array(list(np.ndindex(columns, rows))) * side + origin


def features(count, seed, positive=False):
    rows = np.random.default_rng(seed).standard_normal((count, WIDTH)).astype(np.float32)
    rows[:2, ::2] += 4 * positive
    return rows


def write_h5(path, rows, corners=None, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        if rows is not None:
            file["features"] = rows
        if corners is not None:
            file.create_dataset("coords", data=corners).attrs.update(attributes)
    return path


def write_pt(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(torch.from_numpy(rows), path)
    return path


def write_trident(folder, name, seed=0, positive=False, origin=(0, 0), encoder="uni"):
    """A 256 x 128 px piece of a 20x slide in 32 px patches, at 10x and at 20x."""
    for power, side in ((10, 64), (20, 32)):
        corners = grid(side, 256 // side, 128 // side, origin)
        path = folder / f"{power}.0x_32px_0px_overlap" / f"features_{encoder}" / f"{name}.h5"
        rows = features(len(corners), [seed, power], positive)
        write_h5(path, rows, corners, patch_size=32, patch_size_level0=side)
    return folder


def write_table(path, names, labels, **columns):
    table = {"slide_id": names, "patient_id": [f"p-{n}" for n in names], "label": labels} | columns
    rows = [table, *zip(*table.values(), strict=True)]
    path.write_text("\n".join(",".join(map(str, each)) for each in rows), "utf-8")
    return path


def clam_cohort(folder, count=40, first=0, classes=("normal", "tumour"), **columns):
    """Without coordinates. Returns the options that name it."""
    names = [f"{first + n:03}" for n in range(count)]
    for n, name in enumerate(names):
        write_pt(folder / "pt_files" / f"{name}.pt", features(5 + n % 3, first + n, n % 2))
    table = write_table(folder / "labels.csv", names, list(classes) * (count // 2), **columns)
    return ["--labels", table, "--features", folder]


def trident_cohort(folder, count=24):
    names = [f"{n:03}" for n in range(count)]
    for n, name in enumerate(names):
        write_trident(folder, name, n, n % 2)
    table = write_table(folder / "labels.csv", names, ["normal", "tumour"] * (count // 2))
    return ["--labels", table, "--features", folder]


def write_stamp(path, rows, coords, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(feats=rows.astype(np.float16), coords=coords)
        file.attrs.update(attributes)
    return path


def name_encoder(folder, name):
    """Name the encoder within each file of a folder, as newer releases of TRIDENT do."""
    for path in folder.rglob("*.h5"):
        with h5py.File(path, "a") as file:
            file["features"].attrs["encoder"] = name
    return folder
