"""The creation of every widget, and its place in the three docks."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialog, QScrollArea, QWidget

from .common.keys import key_list
from .common.widgets import SMALL_PRINT, Paragraph, column, row
from .controllers import Controllers
from .floating_tools import FloatingTools
from .maps.map_box import MapBox
from .maps.tour_box import TourBox
from .maps.verdict_card import VerdictCard
from .notices import Notices
from .review.case_box import CaseBox
from .review.cases_bar import CasesBar
from .review.others_box import OthersBox
from .review.review_box import ReviewBox
from .teaching.improve_dialog import ImproveBar
from .teaching.teach_box import TeachBox
from .window import NapariWindow
from .worklist.bars import AnalysisBar, FileBar, FilterBar
from .worklist.export_menu import ExportMenu
from .worklist.model_form import ModelForm
from .worklist.reader_box import ReaderBox
from .worklist.slide_box import SlideBox
from .worklist.slide_list import SlideList


class WindowLayout:
    """The worklist on the left, the regions below, the panel on the right, and floating tools."""

    def __init__(self, panel: QWidget, window: NapariWindow, controllers: Controllers) -> None:
        self.left_dock = QWidget(minimumWidth=304)
        self._fill_left_dock(controllers)
        window.add_dock(self.left_dock, Qt.DockWidgetArea.LeftDockWidgetArea, "Worklist")
        self.regions = TourBox(controllers.tour, controllers.worklist, controllers.canvas)
        window.add_dock(self.regions, Qt.DockWidgetArea.BottomDockWidgetArea, "Regions")
        self.tools = FloatingTools(window.canvas, controllers)
        self._fill_panel(panel, controllers)

    def close_dialogs(self) -> None:
        for dialog in self.left_dock.findChildren(QDialog):
            dialog.reject()

    def _fill_left_dock(self, controllers: Controllers) -> None:
        worklist, analysis, canvas = controllers.worklist, controllers.analysis, controllers.canvas
        messages, tasks = controllers.messages, controllers.tasks
        self.exports = ExportMenu(self.left_dock, worklist, analysis, canvas, messages, tasks)
        import_outlines = controllers.drawing.import_outlines
        self.files = FileBar(controllers.opener, canvas, messages, self.exports, import_outlines)
        self.reader = ReaderBox(worklist)
        self.form = ModelForm(analysis, messages)
        self.improve = ImproveBar(controllers.improver, worklist, self.form, messages)
        self.slide_list = SlideList(worklist, analysis)
        self.cases = CasesBar(worklist, controllers.editor, controllers.watcher, self.slide_list)
        self.analysis = AnalysisBar(worklist, analysis, messages, self.form)
        self.filters = FilterBar(worklist)
        column(
            self.left_dock,
            *(self.files, self.reader, self.form, self.improve, self.cases, self.analysis),
            *(self.filters, self.slide_list, self.analysis.speed_note, self.analysis.progress),
            margin=4,
        )

    def _fill_panel(self, panel: QWidget, controllers: Controllers) -> None:
        worklist, analysis, canvas = controllers.worklist, controllers.analysis, controllers.canvas
        editor, messages = controllers.editor, controllers.messages
        self.notices = Notices(controllers)
        self.others = OthersBox(worklist, editor)
        self.slide = SlideBox(worklist, canvas, messages)
        self.teach = TeachBox(controllers.teaching, worklist, editor, controllers.drawing, canvas)
        self.card = VerdictCard(worklist, analysis, canvas)
        self.case = CaseBox(worklist, analysis, editor, messages, controllers.tasks)
        self.maps = MapBox(canvas, worklist)
        self.review = ReviewBox(worklist, editor, controllers.saving)
        case_buttons = row(self.others.history, self.others.consensus, self.case.sign)
        self.review.layout().addWidget(case_buttons)

        boxes = (self.notices, self.others, self.slide, self.teach, self.card, self.case, self.maps)
        scrolled = column(content := QWidget(), *boxes, spacing=6)
        scrolled.addStretch(1)
        scrolled.addWidget(key_list())
        scrolled.addWidget(Paragraph(SMALL_PRINT, "For research; not a medical device."))
        self.scroller = QScrollArea(widgetResizable=True)
        self.scroller.setWidget(content)
        self.scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.notices.error_appeared.connect(lambda: self.scroller.verticalScrollBar().setValue(0))

        # The model's verdict and the reader's stay in view, however much lies between them.
        whole = column(
            panel, self.slide.title, self.card.head, self.scroller, self.review, margin=4
        )
        whole.setStretchFactor(self.scroller, 1)
        panel.setSizePolicy(self.scroller.sizePolicy())
        panel.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        panel.setMinimumWidth(370)
