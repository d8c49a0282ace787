"""A reader's outlines on the open slide: the tool in her hand, and what she can take back."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from qtpy.QtCore import QObject, QTimer, Signal

from ..reports.geojson import read_strokes
from ..results.regions import Region
from ..reviews.review import Change
from ..reviews.strokes import Kind, Stroke
from .canvas.pen import EDIT, FREEHAND, POLYGON, Pen
from .session import Session


class _Step(NamedTuple):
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
        self._histories: dict[object, tuple[list[_Step], list[_Step]]] = defaultdict(
            lambda: ([], [])
        )
        # Later, because napari is still at work on a shape when it tells of it.
        self._soon = QTimer(self, singleShot=True, interval=0, timeout=self._follow)
        session.changed.connect(self._soon.start)
        session.map_changed.connect(self._soon.start)
        session.moved.connect(self._follow_zoom)
        session.leaving.connect(self._leave)
        session.stage.rescaling.connect(self._leave)

    @property
    def can_undo(self) -> bool:
        return bool(self._history[0])

    @property
    def can_redo(self) -> bool:
        return bool(self._history[1])

    @property
    def _history(self) -> tuple[list[_Step], list[_Step]]:
        file = self._session.entry and self._session.entry.review_file
        return self._histories[file and (file.slide, file.digest, file.reader)]

    def use(self, tool: str | None) -> None:
        session = self._session
        view, entry = session.view, session.entry
        self.tool = tool if view and entry and entry.review_file else None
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

    def decide(self, region: Region, confirmed: bool | None) -> None:
        wkt, before = region.wkt, self._session.review.regions.get(region.wkt)
        self._do(_Step(lambda r: r.deciding(wkt, confirmed), lambda r: r.deciding(wkt, before)))

    def redraw(self, region: Region) -> None:
        """Reject a region, for the reader to draw the lesion in it. Her outline then prevails."""
        self.decide(region, False)
        self.use(Kind.LESION)

    def undo(self) -> None:
        self.use(self.tool)  # an unfinished polygon is finished, and so is the last step
        if self.can_undo:
            self._history[1].append(step := self._history[0].pop())
            self._apply(step.undo)

    def redo(self) -> None:
        if self.can_redo:
            self._history[0].append(step := self._history[1].pop())
            self._apply(step.do)

    def import_file(self, path: Path) -> None:
        session = self._session
        if viewed := session.viewed:
            with session.reporting():
                added, replaced, note = read_strokes(path, viewed.slide, session.review)
                self._edit(added, replaced)
                session.message = note

    def _edit(self, added: Sequence[Stroke], removed: Sequence[Stroke]) -> None:
        present = self._session.review.strokes
        new = [stroke for stroke in added if stroke not in present or stroke in removed]
        if new or removed:
            self._do(_Step(lambda r: r.drawing(new, removed), lambda r: r.drawing(removed, new)))

    def _do(self, step: _Step) -> None:
        done, undone = self._history
        done.append(step)
        undone.clear()
        self._apply(step.do)

    def _apply(self, change: Change) -> None:
        self._session.edit_review(change)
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
        self._session.stage.hold(False)
        self.changed.emit()
