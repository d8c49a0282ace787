"""How the window behaves over 2,000 slides in cases, with results and two readers' reviews.

It needs a display. The slides are small and their scores random: this times the list only.
A pause is the time between two turns of the window's loop.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.strokes import wait_until
from benchmarks.speed.worklist import open_window, write_slide
from napari_ufcmil.base.files import file_sha256
from napari_ufcmil.results.result import ModelRecord, Result, SlideRecord
from napari_ufcmil.results.storage import write_result
from napari_ufcmil.reviews.reads import login_name
from napari_ufcmil.reviews.storage.log import ReviewLog
from napari_ufcmil.reviews.storage.store import ReviewStore
from napari_ufcmil.slide.tree import build_tree
from napari_ufcmil.tables.csv_file import write_csv
from napari_ufcmil.worklist.worklist import ChosenModel

_GRID, _SLIDES_A_CASE = 8, 5


def make_folder(folder: Path, picture: Path, model: ChosenModel, slides: int) -> None:
    tiling, classes, random = (
        model.card.pipeline.tiling,
        model.card.classes,
        np.random.default_rng(0),
    )
    size, mpp = (_GRID * tiling.patch_px,) * 2, tiling.mpps[-1]
    write_slide(template := folder / ".template", picture, size, mpp)
    tree = build_tree(np.ones((_GRID, _GRID), bool), tiling, mpp)
    record, store = ModelRecord(str(model.path), model.sha256), ReviewStore()
    for n in range(slides):
        path, label = folder / f"{n:04}.tiff", int(random.random() < 0.1)
        path.write_bytes(template.read_bytes() + bytes(n))  # each has a digest of its own
        odds = np.array([0, random.normal(12 * label - 6, 3)], np.float32)
        logits = tuple(np.tile(odds, (level.tissue.sum(), 1)) for level in tree)
        slide = SlideRecord(str(path), file_sha256(path), size, mpp, seen_as_h_and_e=True)
        scores = np.tile(odds, (len(tree), 1))
        result = Result(slide, record, model.card, scores, tree=tree, patch_logits=logits)
        write_result(folder / "results" / path.stem, result)
        for reader in (login_name(), "second"):
            verdict = classes.names[label ^ (random.random() < 0.02)]
            ReviewLog(store, path, reader).update(
                lambda e, v=verdict: replace(e, verdict=v, classes=classes)
            )
    store.saver.flush()
    rows = ((f"{n:04}", f"patient-{n // _SLIDES_A_CASE}") for n in range(slides))
    write_csv(folder / "cases.csv", ("slide_id", "patient_id"), rows)


def measure(folder: Path, model: Path) -> None:
    viewer, panel = open_window()
    ui, panel.ui.form.model.value = panel.ui, model

    def report(name: str, *actions: Callable[[], object]) -> None:
        times, pauses = [], []
        for action in actions:
            start = time.perf_counter()
            action()
            panel.repaint()
            times.append(time.perf_counter() - start)
            until = time.perf_counter() + 0.3
            ticks = wait_until(
                lambda end=until: time.perf_counter() > end and not panel.controllers.busy
            )
            pauses += [*np.diff([start + times[-1], *ticks])]
        print(
            f"{name}: median {np.median(times):.3f} s, longest {max(times):.3f} s; later pauses: "
            f"99% within {np.quantile(pauses, 0.99):.3f} s, longest {max(pauses):.3f} s, "
            f"over {sum(pauses):.1f} s",
            flush=True,
        )

    report("one slide", lambda: panel.controllers.opener.open(folder / "results" / "0000"))
    report("open", lambda: panel.controllers.opener.open(folder))
    report("group", lambda: panel.controllers.worklist.load_cases(folder / "cases.csv"))
    report("open, grouped", lambda: panel.controllers.opener.open(folder))
    disclosure = panel.controllers.worklist.disclosure
    for name, (usual, *others) in (
        ("filter_name", disclosure.filters),
        ("order", disclosure.orders),
    ):
        choices = (partial(ui.filters.arrange, **{name: each}) for each in (*others, usual))
        report("filter or order", *choices)
    report(
        "search", *(lambda t=text: ui.filters.search.setText(t) for text in ("1", "12", "123", ""))
    )
    bar = ui.slide_list.verticalScrollBar()
    report("scroll", *(lambda n=n: bar.setValue(n * bar.maximum() // 20) for n in range(1, 21)))
    report("diagnose and go on", *[lambda: panel.controllers.editor.diagnose_and_go_on(1)] * 10)
    report("audit", ui.audit.bring_up)
    report("compare", ui.comparison.bring_up)
    print(f"{psutil.Process().memory_info().rss / 2**20:.0f} MB")
    viewer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="a JPEG or PNG of tissue")
    parser.add_argument("model", type=Path, help="a calibrated model of two classes")
    parser.add_argument("--slides", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ |= {f"UFCMIL_{each}": f"{temporary}/{each}" for each in ("CACHE", "DATA")}
        (listed := Path(temporary, "slides")).mkdir()
        make_folder(listed, options.picture, ChosenModel.read(options.model), options.slides)
        measure(listed, options.model)
