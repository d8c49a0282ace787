"""Everything that a menu or a key can do, by name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..base import cache
from ..reports.wording.maps import MapKind
from .canvas.camera import FIELD_STEP, POWERS, SMALL_STEP
from .common.keys import DIAGNOSIS_KEYS
from .controllers import Controllers
from .layout import WindowLayout
from .places.tour import Route
from .review.drawing import NODE, SPLIT
from .review.grouping import ask_for_patient
from .review.tool_bars import TOOLS
from .window import NapariWindow
from .worklist import file_dialogs

_ARROWS = {"Left": (-1, 0), "Right": (1, 0), "Up": (0, -1), "Down": (0, 1)}


class Command(NamedTuple):
    """A menu's entry. `enabled` and `checked` are asked whenever its menu opens."""

    label: str
    run: Callable[[], object]
    enabled: Callable[[], object] = lambda: True
    checked: Callable[[], object] | None = None


Commands = dict[str, Command]


def all_commands(controllers: Controllers, ui: WindowLayout, window: NapariWindow) -> Commands:
    return (
        _files(controllers, ui, window)
        | _maps(controllers, window)
        | _camera(controllers, ui)
        | _partner(controllers, ui)
        | _places(controllers)
        | _marks(controllers)
        | _reviews(controllers, ui)
        | _model(controllers, ui)
    )


def _files(controllers: Controllers, ui: WindowLayout, window: NapariWindow) -> Commands:
    opener, worklist, messages = controllers.opener, controllers.worklist, controllers.messages
    ask = partial(file_dialogs.ask_for_file, window.main)
    results = partial(file_dialogs.ask_for_folder, window.main, "Load a folder of results")

    def clear_cache() -> None:
        with messages.reporting():
            messages.show(f"{cache.clear()} Results and reviews are not touched.")

    return {
        "open_folder": Command("Open a folder…", ui.open_folder),
        "open_slide": Command(
            "Open one slide…", partial(ask, "Open a slide", file_dialogs.SLIDES, opener.open)
        ),
        "load_results": Command(
            "Load results of ufcmil predict…", partial(results, opener.load_results)
        ),
        "load_cases": Command(
            "Load a table of cases…",
            partial(ask, "Load a table of cases", file_dialogs.TABLES, worklist.load_cases),
        ),
        "import_outlines": Command(
            "Import outlines from QuPath…",
            partial(
                ask, "Import outlines", file_dialogs.OUTLINES, controllers.drawing.import_outlines
            ),
            lambda: controllers.canvas.viewed,
        ),
        "scale": Command(
            "Scale of this slide…", ui.scale.bring_up, lambda: controllers.canvas.viewed
        ),
        "clear_cache": Command("Clear the cache", clear_cache),
        "quit": Command("Quit", window.close),
        "next_slide": Command("Next slide", partial(worklist.step, 1)),
        "previous_slide": Command("Previous slide", partial(worklist.step, -1)),
    }


def _maps(controllers: Controllers, window: NapariWindow) -> Commands:
    canvas, colleagues = controllers.canvas, controllers.colleagues

    def is_shown(kind: MapKind) -> bool:
        return canvas.choice.kind == kind and not canvas.choice.hidden

    def plain_map(label: str, kind: MapKind) -> Command:
        def toggle() -> None:
            canvas.choose_map(kind=MapKind.COMBINED if is_shown(kind) else kind, hidden=False)

        return Command(label, toggle, checked=partial(is_shown, kind))

    def toggle_panes() -> None:
        canvas.choose_map(
            side_by_side=bool(canvas.maps) and not canvas.choice.side_by_side, hidden=False
        )

    return {
        "combined_map": plain_map("Suspicion and doubt", MapKind.COMBINED),
        "unsure_map": plain_map("Model unsure", MapKind.UNCERTAINTY),
        "probability_map": plain_map("Probability", MapKind.PROBABILITY),
        "hide": Command(
            "Bare tissue",
            lambda: canvas.choose_map(hidden=not canvas.choice.hidden),
            checked=lambda: canvas.choice.hidden,
        ),
        "side_by_side": Command(
            "Magnifications side by side", toggle_panes, checked=lambda: canvas.choice.side_by_side
        ),
        "colleagues": Command(
            "Colleagues' marks",
            lambda: colleagues.set_shown(not colleagues.shown),
            checked=lambda: colleagues.shown,
        ),
        "worklist": Command(
            "List of slides", window.toggle_panel, checked=lambda: window.shows_panel
        ),
        "napari": Command(
            "napari's menus and layers",
            lambda: window.show_napari(not window.shows_napari),
            checked=lambda: window.shows_napari,
        ),
    }


def _camera(controllers: Controllers, ui: WindowLayout) -> Commands:
    camera = controllers.camera
    commands = {
        "fit": Command("Whole slide", partial(camera.zoom_to, None)),
        "zoom_in": Command("Zoom in", partial(camera.zoom_by, 1)),
        "zoom_out": Command("Zoom out", partial(camera.zoom_by, -1)),
        "rotate": Command("Rotate by a quarter", partial(camera.turn_by, 90)),
        "adjust": Command(
            "Rotation, brightness and contrast…",
            ui.tools.view.open,
            lambda: controllers.canvas.viewed,
        ),
    }
    for number, power in enumerate(POWERS, 1):
        commands[f"power_{number}"] = Command(f"{power}x", partial(camera.zoom_to, power))
    for arrow, (right, down) in _ARROWS.items():
        for name, step in (("pan", FIELD_STEP), ("nudge", SMALL_STEP)):
            commands[f"{name}_{arrow}"] = Command(
                arrow, partial(camera.pan, step * right, step * down)
            )
    return commands


def _partner(controllers: Controllers, ui: WindowLayout) -> Commands:
    partner, bar, carrier = controllers.partner, ui.tools.partner, controllers.carrier

    def is_open() -> bool:
        return controllers.canvas.viewed is not None

    return {
        "beside": Command("Two panes", bar.toggle, is_open, lambda: partner.two_panes),
        "flip": Command("Flip between the two", bar.flip_over, is_open),
        "open_partner": Command(
            "Read the other slide", partner.open_partner, lambda: partner.slide
        ),
        "choose_partner": Command(
            "Choose the slide…", partial(bar.choose, always_ask=True), is_open
        ),
        "carry": Command("Carry the outline to the H&&E", carrier.carry, lambda: carrier.can_carry),
        "match": Command("Match points by hand", bar.toggle_matching, lambda: partner.slide),
        "align_anew": Command(
            "Align anew, without matching points", partner.align_anew, lambda: partner.slide
        ),
    }


def _places(controllers: Controllers) -> Commands:
    tour = controllers.tour

    def by(route: Route) -> Command:
        return Command(route, partial(tour.set_route, route), checked=lambda: tour.route == route)

    return {
        "next_place": Command("Next place", tour.next, lambda: tour.stops),
        "previous_place": Command("Previous place", tour.previous, lambda: tour.stops),
        "closer": Command("Look closer, and back", tour.look_closer, lambda: tour.current),
        "confirm": Command("Confirm and go on", partial(tour.decide, True), lambda: tour.current),
        "confirm_outside": Command(
            "Confirm as outside any node",
            partial(tour.decide, True, outside=True),
            lambda: tour.current and controllers.nodes.counter.count.nodes,
        ),
        "reject": Command("Reject and go on", partial(tour.decide, False), lambda: tour.current),
        "next_unseen": Command("Go to what I have not looked at", controllers.trail.show_unseen),
        "redraw": Command("Redraw this place", tour.redraw, lambda: tour.current),
        **{f"route_{route.name.lower()}": by(route) for route in Route},
    }


def _marks(controllers: Controllers) -> Commands:
    drawing, editor, worklist = controllers.drawing, controllers.editor, controllers.worklist
    return {
        **{
            name: Command(hint, partial(drawing.toggle_tool, tool))
            for tool, (name, _, _, hint) in TOOLS.items()
        },
        "delete": Command("Delete the selected outline", drawing.delete_selected),
        "measure": Command(
            "Take the last ruler as a deposit's size",
            drawing.measure_deposit,
            lambda: worklist.review.rulers,
        ),
        "add_node": Command("Draw around a node", partial(drawing.toggle_tool, NODE)),
        "split_node": Command("Split a node with a line", partial(drawing.toggle_tool, SPLIT)),
        "find_nodes": Command(
            "Find this slide's nodes anew",
            controllers.nodes.find_again,
            lambda: worklist.current and worklist.current.scale,
        ),
        "approve_nodes": Command(
            "This slide's nodes are right",
            lambda: editor.edit(lambda review: replace(review, nodes_checked=True)),
            lambda: controllers.nodes.nodes and not worklist.review.nodes_checked,
        ),
        "picture": Command("Add this view to the report", drawing.add_picture),
        "remove_ruler": Command(
            "Remove the last ruler", drawing.remove_last_ruler, lambda: worklist.review.rulers
        ),
        "remove_picture": Command(
            "Remove the last picture", drawing.remove_last_picture, lambda: worklist.review.pictures
        ),
        "undo": Command("Undo", drawing.undo, lambda: editor.can_undo),
        "redo": Command("Redo", editor.redo, lambda: editor.can_redo),
    }


def _reviews(controllers: Controllers, ui: WindowLayout) -> Commands:
    worklist, disclosure = controllers.worklist, controllers.worklist.disclosure
    slides = ui.slide_list
    return {
        "diagnose": Command("Diagnose…", ui.diagnosis.opener.click, lambda: worklist.current),
        **{
            f"diagnosis_{n + 1}": Command("", partial(ui.diagnose_by_key, n))
            for n in range(DIAGNOSIS_KEYS)
        },
        "sign_out": Command("Sign out the case…", ui.case.ask_to_sign, lambda: worklist.current),
        "group": Command(
            "Group the picked slides…",
            partial(ask_for_patient, slides, controllers.editor),
            lambda: disclosure.slides,
        ),
        "fold": Command(
            "Show only the open case's slides",
            lambda: slides.set_folded(not slides.folded),
            checked=lambda: slides.folded,
        ),
        "reader": Command("Reader and blind read…", ui.reader.bring_up),
        "history": Command(
            "History…",
            ui.others.show_history,
            lambda: worklist.current and worklist.current.review_id,
        ),
        "compare": Command(
            "Compare readers…", ui.comparison.bring_up, lambda: not disclosure.blind
        ),
        "consensus": Command(
            "Consensus…",
            ui.others.ask_for_consensus,
            lambda: worklist.current and worklist.current.can_record_consensus,
        ),
    }


def _model(controllers: Controllers, ui: WindowLayout) -> Commands:
    analysis, teaching = controllers.analysis, controllers.teaching
    return {
        "model": Command("Model and settings…", ui.form.bring_up),
        "model_card": Command(
            "Model card", ui.card.show_model, lambda: analysis.model or controllers.canvas.result
        ),
        "analyse": Command("Analyse", ui.form.analyse),
        "stop": Command("Stop analysing", analysis.pause, lambda: analysis.analysing is not None),
        "learn": Command(
            "Learn from my marks",
            lambda: teaching.set_on(not teaching.on),
            checked=lambda: teaching.on,
        ),
        "learned": Command("What it has learned…", ui.teach.bring_up),
        "calibrate": Command("Calibrate…", partial(ui.improve.open, False)),
        "train": Command("Train…", partial(ui.improve.open, True)),
        "audit": Command("Audit…", ui.audit.bring_up),
    }
