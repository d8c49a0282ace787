"""A reader's outlines on the open slide: the tool in her hand, and what she can take back."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from qtpy.QtCore import QObject, QTimer, Signal

from ..results.regions import Region
from ..reviews.entry import Entry
from ..reviews.events import as_change
from ..reviews.outlines.importing import read_strokes
from ..reviews.review import Change
from ..reviews.storage.log import ReviewLog
from ..reviews.strokes import Kind, Stroke
from .canvas.pen import EDIT, FREEHAND, POLYGON, Pen
from .session import Session


class _Step(NamedTuple):
    entry: Entry
    log: ReviewLog | None
    do: Change
    undo: Change


class Drawing(QObject):
    """The drawing tools. `tool` is a kind of outline, `EDIT`, or None while the mouse pans."""

    changed = Signal()
    marked = Signal()  # she has said something new of the tissue

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.pen: Pen | None = None
        self.tool: str | None = None
        self.polygons = False
        self._done: list[_Step] = []
        self._undone: list[_Step] = []
        self._redrawing: Region | None = None
        # Later, because napari is still at work on a shape when it tells of it.
        self._soon = QTimer(self, singleShot=True, interval=0, timeout=self._follow)
        session.changed.connect(self._soon.start)
        session.map_changed.connect(self._soon.start)
        session.moved.connect(self._follow_zoom)
        session.leaving.connect(self._leave)
        session.stage.rescaling.connect(self._leave)

    @property
    def can_undo(self) -> bool:
        return self._is_open(self._done)

    @property
    def can_redo(self) -> bool:
        return self._is_open(self._undone)

    def use(self, tool: str | None) -> None:
        session = self._session
        view, entry = session.view, session.entry
        if tool != Kind.LESION:
            self._redrawing = None
        self.tool = tool if view and entry and entry.review_log else None
        if view and self.tool:
            if session.choice.side_by_side:
                session.choose_map(side_by_side=False)
            if not (self.pen and self.pen.present):
                self.pen = Pen(view, self._edit, self._hold_maps)
            mode = EDIT if tool == EDIT else POLYGON if self.polygons else FREEHAND
            self.pen.take_up(mode, None if tool == EDIT else Kind(self.tool))
            self.pen.show(session.review.strokes)
        elif self.pen:
            self.pen.put_down()
        self.changed.emit()

    def toggle(self, tool: str) -> None:
        self.use(None if tool == self.tool else tool)

    def set_polygons(self, on: bool) -> None:
        self.polygons = on
        self.use(self.tool)

    def delete_selected(self) -> None:
        if self.pen:
            self.pen.layer.remove_selected()

    def do(self, change: Change) -> None:
        """Change the open slide's review, in a step that can be undone."""
        if (entry := self._session.entry) is None:
            return
        before = entry.review
        after = change(before)
        if after != before:
            self._done.append(
                _Step(entry, entry.review_log, as_change(before, after), as_change(after, before))
            )
            self._undone.clear()
        self._apply(change)

    def decide(self, region: Region, confirmed: bool | None) -> None:
        self.do(lambda review: review.deciding(region.wkt, confirmed))

    def redraw(self, region: Region) -> None:
        """Take up the pen for a region. Her outline in it then replaces any decision on it."""
        self.use(Kind.LESION)
        self._redrawing = region

    def undo(self) -> None:
        """Take back her last step. If that was on another slide, go there."""
        self.use(self.tool)  # an unfinished polygon is finished, and so is the last step
        if self.can_undo:
            self._undone.append(step := self._done.pop())
            self._apply_on(step.entry, step.undo)

    def redo(self) -> None:
        if self.can_redo:
            self._done.append(step := self._undone.pop())
            self._apply_on(step.entry, step.do)

    def import_file(self, path: Path) -> None:
        session = self._session
        if viewed := session.viewed:
            with session.reporting():
                added, replaced, note = read_strokes(path, viewed.slide, session.review)
                self._edit(added, replaced)
                session.message = note

    def _edit(self, added: Sequence[Stroke], removed: Sequence[Stroke]) -> None:
        present, gone = set(self._session.review.strokes), set(removed)
        new = [stroke for stroke in added if stroke not in present or stroke in gone]
        region, lesion = self._redrawing, (each.shape for each in new if each.kind == Kind.LESION)
        if region and any(map(region.outline.intersects, lesion)):
            self.do(lambda review: review.deciding(region.wkt, None).drawing(new, removed))
        elif new or removed:
            self.do(lambda review: review.drawing(new, removed))

    def _is_open(self, steps: list[_Step]) -> bool:
        """Whether the last step is the present reader's, on a slide that is still listed."""
        worklist, step = self._session.worklist, steps[-1] if steps else None
        return bool(step and step.log is step.entry.review_log and step.entry in worklist.entries)

    def _apply_on(self, entry: Entry, change: Change) -> None:
        self._session.select(entry)
        if self._session.entry is entry:
            self._apply(change)

    def _apply(self, change: Change) -> None:
        before = self._session.review
        self._session.edit_review(change)
        said = attrgetter("strokes", "regions")
        if said(self._session.review) != said(before):
            self.marked.emit()
        self.changed.emit()

    def _hold_maps(self, held: bool) -> None:
        self._session.stage.hold(held)
        self._soon.start()

    def _follow(self) -> None:
        if self.pen is None:
            return
        if not self.pen.present:
            self._leave()
        elif self.tool and self._session.choice.side_by_side:
            self.use(None)
        else:
            self.pen.show(self._session.review.strokes)
            # A new layer for the map has taken the selection.
            if self.tool and not self._session.viewer.layers.selection:
                self.use(self.tool)

    def _follow_zoom(self) -> None:
        if self.pen and self.tool:
            self.pen.follow_zoom()

    def _leave(self) -> None:
        pen, self.pen, self.tool = self.pen, None, None
        if pen:
            pen.remove()
        self._redrawing = None
        self._session.stage.hold(False)
        self.changed.emit()
