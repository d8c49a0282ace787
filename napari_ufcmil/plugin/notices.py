"""The notices at the top of the panel: errors, messages, and files that do not answer."""

from psygnal import Signal
from qtpy.QtWidgets import QWidget

from ..base.errors import ScaleError, short_list
from ..base.stalled_reads import describe_stall
from .common.widgets import ERROR_STYLE, MESSAGE_STYLE, WARNING_STYLE, Paragraph, button, column
from .controllers import Controllers

_STALL_POLL_MS = 1000
_WELCOME = (
    "Open a folder of slides, or drop it on this window. For lymph nodes a model is included; for "
    "other tissue, you can teach one by drawing. A colleague's model can be dropped here too."
)
_KEEP_OPEN = "Keep this window open and free some disk space: it is tried again and again."


class Notices(QWidget):
    """The one place where errors are shown. It is hidden while there is nothing to say."""

    error_appeared = Signal()

    def __init__(self, controllers: Controllers) -> None:
        super().__init__()
        self._controllers = controllers
        self.stall = Paragraph(WARNING_STYLE)
        self.stop_waiting = button("Stop waiting", self._stop_waiting)
        self.error, self.message = Paragraph(ERROR_STYLE), Paragraph(MESSAGE_STYLE)
        column(self, self.stall, self.stop_waiting, self.error, self.message, spacing=6)
        controllers.messages.changed.connect(self._refresh)
        controllers.worklist.slide_changed.connect(self._refresh)
        controllers.analysis.changed.connect(self._refresh)
        controllers.tasks.repeat(self._refresh, _STALL_POLL_MS)
        self._refresh()

    def _refresh(self) -> None:
        stalled = self._controllers.analysis.stalled
        self.stall.show_text("\n".join(map(describe_stall, stalled)))
        self.stop_waiting.setVisible(bool(stalled))
        if (error := self._error_text()) and error != self.error.text():
            self.error_appeared.emit()
        self.error.show_text(error)
        worklist = self._controllers.worklist
        is_empty = not (worklist.current or worklist.disclosure.slides)
        self.message.show_text(self._controllers.messages.text or (_WELCOME if is_empty else ""))
        self.setVisible(bool(stalled or error or self.message.text()))

    def _error_text(self) -> str:
        """Unsaved reviews, and the error of the last action, of the analyses or of the slide."""
        controllers = self._controllers
        slide, viewed = controllers.worklist.current, controllers.canvas.viewed
        own = slide.error if slide else None
        error = controllers.messages.error or controllers.analysis.halted_by or own
        # The slide's box already asks for a scale that is unknown.
        prompted = isinstance(error, ScaleError) and viewed and not viewed.slide.scale.mpp
        text = "" if error is None or prompted else str(error)
        if unsaved := controllers.saving.unsaved:
            names = short_list([path.name for path in unsaved])
            return f"Your review of {names} is not saved. {_KEEP_OPEN}\n{text}".strip()
        return text

    def _stop_waiting(self) -> None:
        self._controllers.analysis.stop_waiting()
        self.stall.hide()
        self.stop_waiting.hide()
