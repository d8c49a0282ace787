"""The notices that float at the top of the slide: errors, messages, and what needs a decision."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import partial
from typing import NamedTuple

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QHBoxLayout, QLabel, QWidget

from ..base.errors import ScaleError, count_with_noun, short_list
from ..base.stalled_reads import describe_stall
from ..reviews.history import describe_conflicts
from .common.cards import Floating
from .common.messages import Offer
from .common.style import ICON_PX, INK, WARNING_INK, icon, icon_button
from .common.widgets import GAP, Paragraph, button
from .controllers import Controllers

_POLL_MS, _PASSING_MS = 1000, 8000
_WIDEST_PX, _LONGEST_TEXT = 640, 900
# Notices lie between the tools and the overview, or below the tools while those are spread out.
_BELOW_TOOLS_PX, _SIDE_PX = 56, 200
_KEEP_OPEN = "Keep this window open and free some disk space: it is tried again and again."
_SECOND_READ = "Others have read these slides, so all answers are hidden. You are “{}”."
_SEEN = (
    "Answers for {} have been on this screen, perhaps before you gave your name, so your reads of "
    "those do not count as blind."
)
_AUDIT = "The audit warns: the model is wrong more often than it promised."
_ONLY_HERE = (
    "The slide's folder cannot be written, so this review is saved only on this computer. "
    "It goes beside the slide as soon as it can."
)
_CONTRADICTION = "You call this slide negative, but have confirmed or outlined lesion on it."
_EARLIER_SCAN = "An earlier scan of this name has a review, which is not shown."


class Severity(Enum):
    """The values are an icon and its colour."""

    ERROR = "alert_circle", "#ff7a70"
    WARNING = "alert", WARNING_INK
    MESSAGE = "information_outline", INK


class Notice(NamedTuple):
    """A text with its buttons. One that `stays` cannot be closed until its cause is gone."""

    severity: Severity
    text: str
    offers: tuple[Offer, ...] = ()
    stays: bool = False


class Notices(QObject):
    """The one place where errors are shown.

    They keep clear of the bar of `tools`. `commands` has the actions that they offer.
    """

    def __init__(
        self, tools: QWidget, controllers: Controllers, commands: Mapping[str, Callable[[], object]]
    ) -> None:
        super().__init__(tools)
        self._tools, self._area = tools, tools.parentWidget()
        self._controllers, self._commands = controllers, commands
        self.panels: dict[str, NoticePanel] = {}
        self._closed: set[str] = set()
        self._of_worklist: list[Notice] = []
        self._passing = controllers.tasks.timer(self._let_pass, _PASSING_MS)
        worklist = controllers.worklist
        controllers.messages.changed.connect(self._on_message)
        worklist.regrouped.connect(self._on_regrouped)
        changes = (worklist.slide_changed, worklist.reader_changed, controllers.analysis.changed)
        for signal in (*changes, controllers.saving.attempted):
            signal.connect(self._refresh)
        for watched in (tools, self._area):
            watched.installEventFilter(self)
        controllers.tasks.repeat(self._refresh, _POLL_MS)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._arrange()
        return False

    def _arrange(self) -> None:
        room = min(_WIDEST_PX, max(self._area.width() - 2 * _SIDE_PX, 320))
        top = GAP
        for panel in self.panels.values():
            panel.fit(room)
            left = (self._area.width() - panel.width()) // 2
            if left < self._tools.geometry().right() + GAP:
                top = max(top, _BELOW_TOOLS_PX)
            panel.move(left, top)
            panel.show()
            top += panel.height() + GAP // 2

    def _on_message(self) -> None:
        messages = self._controllers.messages
        self._closed -= {messages.text, str(messages.error)}
        self._passing.restart()
        self._refresh()

    def _let_pass(self) -> None:
        messages = self._controllers.messages
        if (panel := self.panels.get(messages.text)) and panel.underMouse():
            self._passing.start()
        else:
            messages.let_pass()

    def _on_regrouped(self) -> None:
        self._of_worklist = list(self._about_worklist())
        self._refresh()

    def _refresh(self) -> None:
        notices = [*self._about_work(), *self._about_slide(), *self._of_worklist]
        self._closed &= {each.text for each in notices}
        self._show([each for each in notices if each.text and each.text not in self._closed])

    def _show(self, notices: list[Notice]) -> None:
        if [each.text for each in notices] != list(self.panels):
            old, self.panels = self.panels, {}
            for notice in notices:
                panel = old.pop(notice.text, None) or self.panels.get(notice.text)
                close = partial(self._close, notice.text)
                self.panels[notice.text] = panel or NoticePanel(self._area, notice, close)
            for panel in old.values():
                panel.hide()
                panel.deleteLater()
            self._arrange()

    def _close(self, text: str) -> None:
        messages = self._controllers.messages
        self._closed.add(text)
        if text == messages.text and messages.passing:
            messages.let_pass()
        elif text in (messages.text, str(messages.error)):
            messages.show("")
        self._refresh()

    def _offer(self, label: str, command: str) -> Offer:
        return label, self._commands[command]

    def _about_work(self) -> Iterator[Notice]:
        controllers = self._controllers
        analysis, messages = controllers.analysis, controllers.messages
        slide, viewed = controllers.worklist.current, controllers.canvas.viewed
        if unsaved := controllers.saving.unsaved:
            names = short_list([path.name for path in unsaved])
            yield Notice(
                Severity.ERROR, f"Your review of {names} is not saved. {_KEEP_OPEN}", stays=True
            )
        if stalled := analysis.stalled:
            text = "\n".join(map(describe_stall, stalled))
            yield Notice(Severity.WARNING, text, (("Stop waiting", analysis.stop_waiting),))
        error = messages.error or analysis.halted_by or (slide and slide.error)
        set_scale = (self._offer("Set the scale…", "scale"),)
        if viewed and not viewed.slide.scale.mpp:
            text = f"The scale is unknown: {viewed.slide.scale.note}."
            yield Notice(Severity.WARNING, text, set_scale)
            error = None if isinstance(error, ScaleError) else error
        if error and error is analysis.halted_by:
            yield Notice(Severity.ERROR, str(error), (("Analyse", self._commands["analyse"]),))
        elif error:
            yield Notice(
                Severity.ERROR, str(error), set_scale if isinstance(error, ScaleError) else ()
            )
        yield Notice(Severity.MESSAGE, messages.text, messages.offers)

    def _about_slide(self) -> Iterator[Notice]:
        worklist = self._controllers.worklist
        if (slide := worklist.current) is None:
            return
        if worklist.disclosure.undecided:
            offers = (
                self._offer("Not me…", "reader"),
                ("Read blind", partial(worklist.set_blind, True)),
                ("Show the answers", partial(worklist.set_blind, False)),
            )
            yield Notice(
                Severity.MESSAGE, _SECOND_READ.format(worklist.disclosure.reader), offers, True
            )
        if not slide.is_unreachable:
            yield Notice(Severity.ERROR, slide.review_problem)
        yield Notice(Severity.ERROR, "\n".join(slide.others_problems))
        keep = (("Keep what is shown", self._controllers.editor.keep_shown_values),)
        yield Notice(Severity.WARNING, "\n".join(describe_conflicts(slide.review)), keep)
        yield Notice(Severity.WARNING, _CONTRADICTION * slide.contradicts_itself)
        yield Notice(Severity.WARNING, _ONLY_HERE * slide.review_only_here)
        yield Notice(Severity.WARNING, _EARLIER_SCAN * slide.has_earlier_scan)
        yield Notice(Severity.WARNING, slide.notice)

    def _about_worklist(self) -> Iterator[Notice]:
        disclosure = self._controllers.worklist.disclosure
        yield Notice(Severity.ERROR, disclosure.problem)
        if disclosure.reveal_alarm():
            yield Notice(Severity.WARNING, _AUDIT, (self._offer("Audit…", "audit"),))
        if seen := disclosure.blind and sum(each.cannot_be_blind for each in disclosure.slides):
            yield Notice(Severity.WARNING, _SEEN.format(count_with_noun(seen, "slide")))


class NoticePanel(Floating):
    """An icon, a text, and its buttons by their labels."""

    def __init__(self, area: QWidget, notice: Notice, close: Callable[[], object]) -> None:
        super().__init__(area)
        self.notice = notice
        sign = QLabel(pixmap=icon(*notice.severity.value).pixmap(ICON_PX, ICON_PX))
        cut = "…" * (len(notice.text) > _LONGEST_TEXT)
        self.label = Paragraph(text=notice.text[:_LONGEST_TEXT] + cut)
        self.buttons = {label: button(label, action) for label, action in notice.offers}
        if not notice.stays:
            self.buttons["Close"] = icon_button("close", "Close", close)
        layout = QHBoxLayout(self, spacing=GAP)
        layout.setContentsMargins(12, GAP // 2, GAP // 2, GAP // 2)
        layout.addWidget(sign)
        layout.addWidget(self.label, 1)
        for each in self.buttons.values():
            layout.addWidget(each, 0, Qt.AlignmentFlag.AlignVCenter)

    def fit(self, room: int) -> None:
        """Take the size of one line, or of as many as that much room needs."""
        self.ensurePolished()
        self.label.setWordWrap(False)
        self.layout().invalidate()
        width = min(self.layout().sizeHint().width() + GAP, room)
        self.label.setWordWrap(True)
        self.layout().invalidate()
        self.resize(width, max(self.layout().totalHeightForWidth(width), 40))
