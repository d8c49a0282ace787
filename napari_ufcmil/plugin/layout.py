"""The creation of every widget, and its place: the list on the left, a bar below, and the slide."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialog, QHBoxLayout, QWidget

from .common.style import STYLE, icon_button
from .common.widgets import GAP, column, muted, plain_label
from .controllers import Controllers
from .findings.box import FindingsBox
from .floating_tools import FloatingTools
from .maps.verdict_card import VerdictCard
from .places.bar import PlacesBar
from .places.unseen_line import CaseUnseenLine, UnseenLine
from .review.case_box import CaseBox
from .review.diagnosis_card import DiagnosisCard
from .review.others_box import OthersBox
from .review.review_box import ReviewBox
from .review.summary_dialogs import AuditDialog, CompareDialog
from .teaching.improve_dialog import ImproveLauncher
from .teaching.teach_dialog import TeachDialog
from .window import NapariWindow
from .worklist.export_menu import ExportMenu
from .worklist.file_dialogs import ask_for_folder
from .worklist.model_form import ModelForm
from .worklist.reader_dialog import ReaderDialog
from .worklist.scale_dialog import ScaleDialog
from .worklist.sidebar import AnalysisBar, FilterBar
from .worklist.slide_list import SlideList

_LIST_PX, _BAR_PX = 224, 60


class WindowLayout:
    """All widgets of one window. The plugin's own dock holds the list."""

    def __init__(self, panel: QWidget, window: NapariWindow, controllers: Controllers) -> None:
        self._controllers, self._window = controllers, window
        self.open_folder = partial(
            ask_for_folder, window.main, "Open a folder of slides", controllers.opener.open
        )
        self.tools = FloatingTools(window.canvas, controllers, self.open_folder)
        self._make_dialogs(window.main)
        self._fill_panel(panel)
        self._make_cards(window.canvas)
        self.bottom_bar = self._make_bottom_bar()
        window.add_bar(self.bottom_bar)
        controllers.worklist.slide_changed.connect(self._follow_slide)
        controllers.tour.changed.connect(self._follow_tour)
        controllers.partner.changed.connect(self._follow_tour)
        controllers.trail.changed.connect(self._follow_trail)
        self._follow_slide()

    def close_dialogs(self) -> None:
        for dialog in self._dialogs.findChildren(QDialog):
            dialog.reject()

    def remove(self) -> None:
        self.tools.remove()
        self._dialogs.deleteLater()

    def diagnose_by_key(self, index: int) -> None:
        """Record a diagnosis and go on. A negative one first shows what was not looked at."""
        editor, slide = self._controllers.editor, self._controllers.worklist.current
        unwarned = slide and editor.is_new_negative(index) and not self.diagnosis.isVisible()
        if unwarned and self.unseen.refresh():
            self.diagnosis.open()
            self.unseen.ask_again(f"Ctrl+{index + 1}")
        else:
            editor.diagnose_and_go_on(index)

    def _make_dialogs(self, main: QWidget) -> None:
        controllers = self._controllers
        worklist, analysis, canvas = controllers.worklist, controllers.analysis, controllers.canvas
        messages, watcher = controllers.messages, controllers.watcher
        # Their parent is not the panel, whose dark style they would take, and which can be hidden.
        self._dialogs = owner = QWidget(main, visible=False)
        nodes, tasks = controllers.nodes, controllers.tasks
        self.exports = ExportMenu(
            main, worklist, analysis, canvas, messages, tasks, lambda: (nodes.counter, nodes.index)
        )
        self.reader = ReaderDialog(owner, worklist)
        self.form = ModelForm(owner, worklist, analysis, messages)
        self.scale = ScaleDialog(owner, worklist, canvas)
        self.improve = ImproveLauncher(owner, controllers.improver, worklist, self.form, messages)
        self.teach = TeachDialog(owner, controllers.teaching, worklist, controllers.editor, canvas)
        self.comparison = CompareDialog(owner, worklist, watcher, controllers.colleagues)
        self.audit = AuditDialog(owner, worklist, watcher)

    def _fill_panel(self, panel: QWidget) -> None:
        worklist, analysis = self._controllers.worklist, self._controllers.analysis
        self.filters, self.slide_list = FilterBar(worklist), SlideList(worklist, analysis)
        self.analysis = AnalysisBar(worklist, analysis, self.form)
        column(top := QWidget(), self.filters).setContentsMargins(GAP, GAP, GAP // 2, 0)
        about = muted(plain_label("For research; not a medical device"))
        about.setMinimumWidth(1)
        footer = column(bottom := QWidget(), self.analysis, self.reader.opener, about, spacing=0)
        footer.setContentsMargins(GAP + 2, 0, GAP, GAP)
        column(content := _dark_bar(), top, self.slide_list, bottom, spacing=GAP)
        column(panel, content)
        panel.setSizePolicy(self.slide_list.sizePolicy())
        panel.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        panel.setMinimumWidth(_LIST_PX)

    def _make_cards(self, area: QWidget) -> None:
        controllers = self._controllers
        worklist, analysis, editor = controllers.worklist, controllers.analysis, controllers.editor
        tasks, trail, nodes = controllers.tasks, controllers.trail, controllers.nodes
        self.card = VerdictCard(area, worklist, analysis, controllers.canvas, editor)
        self.review = ReviewBox(worklist, editor, controllers.saving)
        self.unseen = UnseenLine(trail)
        self.others = OthersBox(worklist, editor, controllers.colleagues)
        unseen_in = partial(CaseUnseenLine, worklist, trail, tasks)
        self.case = CaseBox(
            worklist, self.slide_list.text_of, editor, nodes, controllers.messages, tasks, unseen_in
        )
        self.card.add(self.case.promise)
        self.case.report_wanted.connect(lambda: self.exports.save_case(".pdf"))
        drawing = controllers.drawing
        self.findings = FindingsBox(worklist, editor, drawing, nodes, trail, controllers.camera)
        parts = (self.review, self.others, self.case, self.unseen, self.findings)
        self.diagnosis = DiagnosisCard(area, worklist, drawing, *parts)
        self.findings.left.connect(self.diagnosis.hide, check_nargs=False)
        self.unseen.show_me.clicked.connect(self.diagnosis.hide)
        self.diagnosis.opening.connect(self.unseen.refresh)

    def _make_bottom_bar(self) -> QWidget:
        controllers, bar = self._controllers, _dark_bar()
        tour, worklist, canvas = controllers.tour, controllers.worklist, controllers.canvas
        hint = "Confirm it, and put its outline on the H&E, where it teaches the model"
        self.carry = icon_button("transfer_left", hint, controllers.carrier.carry_place, "Carry  C")
        self.carry.hide()
        clusters, nodes, tasks = controllers.clusters, controllers.nodes, controllers.tasks
        self.places = PlacesBar(tour, worklist, canvas, clusters, nodes, tasks, self.carry)
        layout = QHBoxLayout(bar, spacing=GAP)
        layout.setContentsMargins(GAP // 2, 0, GAP, 0)
        layout.addWidget(self.card.opener)
        layout.addWidget(self.places, 1)
        layout.addWidget(self.diagnosis.opener)
        bar.setFixedHeight(_BAR_PX)
        return bar

    def _follow_slide(self) -> None:
        slide = self._controllers.worklist.current
        is_open = slide is not None
        self._window.show_title(slide.name if slide else "")
        for part in (self.card.opener, self.places, self.diagnosis.opener):
            part.setVisible(is_open)
        self.filters.setVisible(is_open or bool(self._controllers.worklist.disclosure.slides))

    def _follow_tour(self) -> None:
        tour = self._controllers.tour
        self.diagnosis.set_due(tour.is_final and not tour.left)
        self.carry.setVisible(bool(tour.current) and self._controllers.carrier.can_carry)
        if tour.is_listed:
            self.slide_list.set_places_left(sum(each.is_open for each in tour.places))

    def _follow_trail(self) -> None:
        if self.diagnosis.isVisible():
            self.unseen.refresh()


def _dark_bar() -> QWidget:
    bar = QWidget(styleSheet=STYLE)
    bar.setProperty("ground", "bar")
    return bar
