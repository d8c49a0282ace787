"""The buttons for grouping cases, comparing readers and the audit, and the audit's warning."""

from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QLineEdit, QMenu, QWidget

from ...base.errors import count_with_noun, short_list
from ..common import recent
from ..common.dialogs import Dialog
from ..common.widgets import ERROR_STYLE, SMALL_PRINT, WARNING_STYLE, Paragraph, button, column, row
from ..worklist.controller import WorklistController
from ..worklist.folder_watcher import FolderWatcher
from ..worklist.slide_list import SlideList
from .editor import ReviewEditor
from .summary_dialogs import ALARM_STYLES, AuditDialog, CompareDialog

_SEEN = "The answers for {} have been on this screen. Your reads of those cannot count as blind."
_WARNING = "The audit warns: the model is wrong more often than it promised. Press “Audit…”."


class CasesBar(QWidget):
    """A row of three buttons, and warnings below it. "Cases" is also the list's context menu."""

    def __init__(
        self,
        worklist: WorklistController,
        editor: ReviewEditor,
        watcher: FolderWatcher,
        slide_list: SlideList,
    ) -> None:
        super().__init__()
        self._worklist, self._editor, self._slide_list = worklist, editor, slide_list
        self.comparison = CompareDialog(self, worklist, watcher)
        self.audit = AuditDialog(self, worklist, watcher)
        menu = QMenu(self)
        menu.addAction("Load a table of cases…", self._ask_for_table)
        self.group = menu.addAction("Group the picked slides…", self._ask_for_patient)
        fold = menu.addAction("Show only the open case's slides")
        fold.setCheckable(True)
        fold.toggled.connect(slide_list.set_folded)
        slide_list.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        slide_list.addActions(menu.actions())
        cases = button("Cases", None, "Group slides by patient. Ctrl-click or Shift-click picks.")
        cases.setMenu(menu)
        self.compare_button = button(
            "Compare…", self.comparison.bring_up, "Where readers and the model differ"
        )
        self.audit_button = button(
            "Audit…", self.audit.bring_up, "Whether the model keeps its promise on blind reads"
        )
        self.warning, self.error = Paragraph(), Paragraph(ERROR_STYLE + SMALL_PRINT)
        self.seen = Paragraph(WARNING_STYLE + SMALL_PRINT)
        buttons = row(cases, self.compare_button, self.audit_button)
        column(self, buttons, self.seen, self.warning, self.error)
        worklist.regrouped.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        disclosure = self._worklist.disclosure
        slides, alarm = disclosure.slides, disclosure.reveal_alarm()
        self.group.setEnabled(bool(slides))
        self.compare_button.setEnabled(not disclosure.blind)
        self.warning.set_style(ALARM_STYLES[alarm] + SMALL_PRINT)
        self.warning.show_text(_WARNING if alarm else "")
        self.error.show_text(disclosure.problem)
        seen = disclosure.blind and sum(slide.cannot_be_blind for slide in slides)
        self.seen.show_text(_SEEN.format(count_with_noun(seen, "slide")) if seen else "")

    def _ask_for_table(self) -> None:
        kinds = "Tables (*.csv *.tsv *.txt *.xlsx);;All files (*)"
        start = str(recent.slides_folder())
        if path := QFileDialog.getOpenFileName(self, "Load a table of cases", start, kinds)[0]:
            self._worklist.load_cases(Path(path))

    def _ask_for_patient(self) -> None:
        slides = self._slide_list.picked
        text = Paragraph(
            text=f"The patient of {short_list([slide.name for slide in slides])}.\n"
            "To pick more slides in the list, click them with Ctrl or Shift held."
        )
        present = next((slide.patient for slide in slides if slide.patient), "")
        patient = QLineEdit(present, placeholderText="Patient id")
        dialog = Dialog(self, "Group as one case", text, patient, accept="Group")
        dialog.accepted.connect(lambda: self._editor.set_patient(slides, patient.text()))
        dialog.accepted.connect(self._slide_list.clear_picked)
        dialog.open_once(440)
        patient.setFocus()
        patient.selectAll()
