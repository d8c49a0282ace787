"""The `ufcmil` command. Each subcommand imports only what it needs, so that help is instant."""

import gc
import json
import logging
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .analysis.batch.compute_options import ComputeOptions
from .analysis.encoding_options import EncodingOptions
from .base import cache as caching
from .base.errors import UfcmilError
from .base.files import cache_dir, missing_path_error
from .base.settings import Tiling, Zoom
from .model.included import LYMPH_NODE, model_path
from .plugin.display import choose_binding, why_no_window
from .terminal.console import SOME_FAILED, UNUSABLE, RuleOption, new_app, progress_bars, run_app
from .terminal.options import (
    DeviceOption,
    FeaturesOption,
    MppOption,
    StoreOption,
    option,
    with_option_groups,
)

app = new_app("Run UFC-MIL on whole-slide images, and view its verdicts and maps.")
_log = logging.getLogger("ufcmil")
_MODEL_HELP = f"A model.ufcmil file, or {LYMPH_NODE} for the included model."
_CASES_HELP = "A table with the columns slide_id and patient_id, and maybe stain and block."


@app.command()
def demo(
    out: Annotated[
        Path | None, option("The folder for the demo's files. Default: in the cache.")
    ] = None,
    view: Annotated[bool, option("Open the viewer. With --no-view, only save a picture.")] = True,
    device: DeviceOption = "auto",
) -> None:
    """Train on generated slides, then show an unseen one with its maps."""
    from ufcmil_train.demo import Demo

    files = Demo(out or cache_dir() / "demo")
    if not files.ready:
        with caching.in_use(), progress_bars() as progress:
            files.build(device, progress)
    _log.info(files.describe())
    if view and (reason := why_no_window()):
        _log.info(f"The picture shows the maps. {reason}")
    elif view:
        _launch(files.result, files.model, None, device)


@app.command()
def view(
    path: Annotated[
        Path | None,
        typer.Argument(help="A slide, a folder of slides, or results. Default: the last folder."),
    ] = None,
    model: Annotated[Path | None, option(_MODEL_HELP)] = None,
    mpp: MppOption = None,
    device: DeviceOption = "auto",
    reader: Annotated[
        str | None, option("The reader's name. Default: the last one used, or your login.")
    ] = None,
    blind: Annotated[bool, option("Start with the model's answers hidden.", "--blind")] = False,
    cases: Annotated[Path | None, option(f"{_CASES_HELP} It is kept with the slides.")] = None,
) -> None:
    """Open the viewer."""
    if cases and not path:
        raise UfcmilError("--cases groups the slides of a folder. Name that folder too.")
    _launch(path, model, mpp, device, reader, blind, cases)


@app.command()
def info(
    slide: Annotated[Path, typer.Argument(help="The slide's file.")],
    mpp: MppOption = None,
    as_json: Annotated[bool, option("Print JSON.", "--json")] = False,
    tissue: Annotated[
        Path | None, option("Write a PNG that is white for the tissue that would be assessed.")
    ] = None,
    model: Annotated[
        Path | None,
        option("With --tissue: use this model's tissue detection. Default: the current one."),
    ] = None,
) -> None:
    """Show a slide's size, scale and pyramid, and write its tissue mask."""
    from .slide.slide import open_slide

    if model and not tissue:
        raise UfcmilError("--model decides the tissue mask. Add --tissue MASK.png.")
    with open_slide(slide, mpp) as opened:
        source, scale, (width, height) = opened.source.info, opened.scale, opened.size
        if tissue:
            from .model.card import MODEL_FORMAT
            from .reports.tissue_mask import write_mask

            tiling = MODEL_FORMAT.read(model_path(model))[0].pipeline.tiling if model else Tiling()
            with progress_bars() as progress:
                _log.info(write_mask(tissue, opened, tiling, progress))
    if as_json:
        facts = {
            "width": width,
            "height": height,
            "mpp": scale.mpp,
            "mpp_origin": scale.origin,
            "mpp_note": scale.note,
            "levels": len(source.level_sizes),
            "level_sizes": source.level_sizes,
            "format": source.format,
        }
        print(json.dumps(facts))
        return
    stated = (
        f"{scale.mpp:.4g} µm/px" if scale.mpp else f"unknown: {scale.note}. Give it with --mpp."
    )
    print(f"Format: {source.format}\nSize:   {width} x {height} px\nScale:  {stated}")
    print("Levels:", ", ".join(f"{w} x {h}" for w, h in source.level_sizes))
    for warning in opened.warnings:
        _log.warning(warning)


@app.command()
@with_option_groups
def predict(
    model: Annotated[Path, option(_MODEL_HELP)],
    out: Annotated[Path, option("The folder for the results.")],
    slides: Annotated[
        list[Path] | None,
        typer.Argument(help="Slides, or folders of slides. Optional with --features."),
    ] = None,
    *,
    cases: Annotated[Path | None, option(f"{_CASES_HELP} Adds cases.csv.")] = None,
    features: FeaturesOption = None,
    mpp: MppOption = None,
    stain: Annotated[
        str,
        option(
            "The slides' stain, such as he or CK7, unless the table of cases gives it. A model of "
            "H&E scores no other. Default: told from each slide's colours."
        ),
    ] = "",
    alpha: Annotated[float | None, option("The error rate α. Default: the model's own.")] = None,
    rule: RuleOption = None,
    zoom: Annotated[
        Zoom, option("guided is faster than full, and can miss small lesions.")
    ] = Zoom.FULL,
    store: StoreOption = None,
    encoding: EncodingOptions,
    machine: ComputeOptions,
) -> None:
    """Write a verdict, patch scores, flagged regions and a report for each slide."""
    from .base.child_process import share_freed_memory
    from .slide.process.remote import shared_process

    share_freed_memory()
    gc.set_threshold(*gc.get_threshold()[:2], 100)  # full collections take a fifth of the imports
    if slides and not machine.scheduler and machine.workers == 1:
        shared_process()  # it starts while the rest is imported
    from .analysis.batch.case_table import CaseTable
    from .analysis.batch.given_slides import (
        GivenSlide,
        open_given,
        open_surveyed,
        slides_by_id,
        unique_ids,
    )
    from .analysis.batch.predict import new_analyser, predict_slides
    from .features.store import FeatureStore
    from .model.card import MODEL_FORMAT
    from .slide.stains.names import stain_named

    if not slides and not features:
        raise UfcmilError("There is nothing to predict. Give slides, or --features, or both.")
    if features and encoding != EncodingOptions():
        raise UfcmilError("With --features nothing is encoded. Leave out the encoder's options.")
    if slides:
        found = slides_by_id(slides)
    else:
        from .features.imported.importer import FeatureImporter

        found = unique_ids(FeatureImporter(features or ()).files.items())
    stored = FeatureStore(FeatureStore(store).folder.absolute())
    case_table = CaseTable(cases, found, out, stored) if cases else None
    model = model_path(model)
    card, _ = MODEL_FORMAT.read(model)
    card.require_zoom(zoom, model)  # before any wait for workers
    weights = encoding.encoder_weights and encoding.encoder_weights.absolute()
    make = partial(
        new_analyser,
        model.absolute(),
        alpha=alpha,
        rule=rule,
        zoom=zoom,
        store=stored.folder,
        features=[folder.absolute() for folder in features or ()],
        encoding=replace(encoding, encoder_weights=weights),
    )
    stains = dict.fromkeys(found, stain_named(stain)) | (case_table.stains if case_table else {})
    given = [
        GivenSlide(path.absolute(), mpp, stains[name], out.absolute() / name)
        for name, path in found.items()
    ]
    opener = (
        open_given if features or card.pipeline.imported else partial(open_surveyed, card, stored)
    )
    with (
        machine.open() as workers,
        workers.ahead(opener, given) if slides else nullcontext() as ahead,
        progress_bars() as progress,
    ):
        failed = predict_slides(workers, make, ahead, given, out, progress, case_table)
    if failed:
        raise typer.Exit(UNUSABLE if failed == len(found) else SOME_FAILED)


@app.command()
def reviews(
    folder: Annotated[Path, typer.Argument(help="A folder of slides that readers have reviewed.")],
    out: Annotated[Path, option("The folder for the tables and the reports.")],
    cases: Annotated[Path | None, option(f"{_CASES_HELP} Default: the viewer's grouping.")] = None,
    results: Annotated[Path | None, option("The output folder of `ufcmil predict`.")] = None,
    model: Annotated[
        Path | None, option("The model whose results to use, if a slide has several.")
    ] = None,
    reader: Annotated[
        str | None,
        option("The reader whose diagnoses head the reports. Default: whoever signed out."),
    ] = None,
) -> None:
    """Write all readers' reviews, their agreement, the audit and a report for each case."""
    from .worklist.reviewed_folder import export_reviews, load_reviewed_folder

    with progress_bars() as progress:
        found = load_reviewed_folder(
            folder, cases, results, model and model_path(model), reader, progress
        )
        for warning in found.warnings:
            _log.warning(warning)
        written = export_reviews(found.worklist, out, reader, progress)
    _log.info("\n".join(written.summary))
    for problem in written.problems:
        _log.error(problem)
    if written.problems:
        raise typer.Exit(SOME_FAILED)


@app.command()
def align(
    fixed: Annotated[Path, typer.Argument(help="A slide, such as the H&E.")],
    moving: Annotated[Path, typer.Argument(help="Another section of its block, in any stain.")],
    out: Annotated[Path, option("The folder for the alignment and a picture of it.")],
    points: Annotated[
        Path | None,
        option("A table with x and y on FIXED, in base pixels. points.csv has them on MOVING."),
    ] = None,
    matches: Annotated[
        Path | None,
        option("A table of fixed_x, fixed_y, moving_x and moving_y, which corrects the alignment."),
    ] = None,
    mpp: MppOption = None,
    fixed_mpp: Annotated[float | None, option("The scale of FIXED alone.")] = None,
    moving_mpp: Annotated[float | None, option("The scale of MOVING alone.")] = None,
) -> None:
    """Align two sections of one block, and carry points from one to the other."""
    from .analysis.align_slides import align_slides, clear_results
    from .slide.slide import open_slide

    clear_results(out, [fixed, moving, points, matches], writes_points=bool(points))
    with (
        open_slide(fixed, mpp if fixed_mpp is None else fixed_mpp) as first,
        open_slide(moving, mpp if moving_mpp is None else moving_mpp) as second,
        progress_bars() as progress,
    ):
        align_slides(first, second, out, points, matches, progress)


@app.command()
def cache(
    clear: Annotated[
        bool, option("Delete everything that no unfinished run needs.", "--clear")
    ] = False,
) -> None:
    """Show what the cache holds, or clear it."""
    print(caching.clear() if clear else caching.describe())


def main(arguments: list[str] | None = None) -> None:
    run_app(app, arguments)


def viewer() -> None:
    """Run `ufcmil view` from a desktop shortcut. Without a terminal, it keeps a log."""
    if sys.stdout is None or sys.stderr is None:
        from .terminal.windowless import run_without_terminal

        run_without_terminal(partial(main, ["view", *sys.argv[1:]]))
        return
    main(["view", *sys.argv[1:]])


def _launch(
    path: Path | None,
    model: Path | None,
    mpp: float | None,
    device: str,
    reader: str | None = None,
    blind: bool = False,
    cases: Path | None = None,
) -> None:
    for given in (path, cases, model and model_path(model)):
        if given and not given.exists():
            raise missing_path_error(given)
    if reason := why_no_window():
        raise UfcmilError(reason)
    choose_binding()
    from .plugin.launch import run_viewer

    run_viewer(path, model, mpp, device, reader, blind, cases)
