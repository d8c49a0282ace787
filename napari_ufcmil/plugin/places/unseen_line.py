"""The line that says what was not looked at, on the open slide or in a whole case."""

from collections.abc import Callable, Iterator
from functools import partial

from qtpy.QtGui import QHideEvent
from qtpy.QtWidgets import QWidget

from ...base.errors import UfcmilError, short_list
from ...base.progress import Progress
from ...worklist.unseen import LOOKED_AT_POWER, Target, describe_unseen, unseen_on_file
from ...worklist.views import CaseView, SlideView
from ..common.tasks import TaskManager
from ..common.widgets import WARNING_STYLE, Paragraph, button, column, muted, row
from ..worklist.controller import WorklistController
from .trail import TrailController

_CHECKING = "Checking what you have looked at…"
_HINT = (
    f"A place counts once it was on screen at {LOOKED_AT_POWER}x, and an area once all of it was."
)


class UnseenLine(QWidget):
    """What is left on the open slide, with a button that goes there. It hides when nothing is."""

    def __init__(self, trail: TrailController) -> None:
        super().__init__()
        self._trail = trail
        self.text = Paragraph(WARNING_STYLE)
        self.show_me = button("Show me", trail.show_unseen, "Go to the next of them")
        self._again = muted(Paragraph())
        column(self, row(self.text, self.show_me, stretch=self.text), self._again)

    def ask_again(self, key: str) -> None:
        """Say that a key has brought up the line, and done nothing else."""
        self._again.show_text(f"Press {key} again to call the slide negative all the same.")

    def hideEvent(self, event: QHideEvent) -> None:
        self._again.show_text("")

    def refresh(self) -> bool:
        """Bring the line up to date, and return whether it has anything to say."""
        text = _CHECKING if self._trail.busy else describe_unseen(self._trail.unseen())
        self.text.show_text(text, _HINT)
        self.setVisible(bool(text))
        return bool(text)


class CaseUnseenLine(QWidget):
    """What is left in a case, for a dialog. The other slides are read in the background."""

    def __init__(
        self,
        worklist: WorklistController,
        trail: TrailController,
        tasks: TaskManager,
        case: CaseView,
        on_ready: Callable[[], object],
    ) -> None:
        super().__init__()
        self._trail, self._on_ready = trail, on_ready
        self._left: list[SlideView] = []
        self.text = Paragraph(WARNING_STYLE, _CHECKING)
        self.show_me = button("Show me", self._show_first, "Go there, without signing")
        self.show_me.setEnabled(False)
        self.show_me.setAutoDefault(False)
        column(self, row(self.text, self.show_me, stretch=self.text))
        found: dict[SlideView, list[Target]] = {}
        jobs = {}
        for slide in filter(None, map(worklist.disclosure.slide, case.slide_ids)):
            if slide is worklist.current and not trail.busy:
                found[slide] = trail.unseen()
            else:
                known = (slide.path, slide.given_mpp, slide.review, slide.trail)
                jobs[slide] = partial(unseen_on_file, *known, slide.reveal_loader())

        def work(progress: Progress) -> Iterator[dict[SlideView, list[Target]]]:
            yield found | {slide: job(progress) for slide, job in jobs.items()}

        runner = tasks.runner()
        self.destroyed.connect(lambda: runner.cancel())
        runner.start(work, self._show, self._show_error)

    def _show(self, found: dict[SlideView, list[Target]]) -> None:
        text = describe_unseen([each for own in found.values() for each in own])
        self._left = [slide for slide, own in found.items() if own]
        where = short_list([each.name for each in self._left])
        self.text.show_text(f"{text[:-1]}, on {where}." if text and len(found) > 1 else text, _HINT)
        self.show_me.setEnabled(bool(text))
        self.setVisible(bool(text))
        self._on_ready()

    def _show_first(self) -> None:
        self.window().close()
        self._trail.show_unseen_on(self._left[0])

    def _show_error(self, error: UfcmilError) -> None:
        self.text.show_text(f"What you have not looked at is unknown. {error}")
        self._on_ready()
