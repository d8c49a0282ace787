"""The worklist's buttons for cases, readers and the audit, and the audit's warning."""

from collections import Counter
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QLineEdit, QMenu, QWidget

from ...base.errors import number_of, some_of
from ...reviews.audit import Audits
from ...reviews.entry import Entry
from .. import recent
from ..casework import Casework
from ..session import Session
from ..widgets import ERROR_STYLE, SMALL_PRINT, WARNING_STYLE, Text, button, row, stack
from .dialogs import Dialog
from .overview_dialogs import ALARM_STYLES, AuditDialog, CompareDialog
from .row_words import cannot_be_blind
from .rows import Rows

_SEEN = "The answers for {} have been on this screen. Your reads of those cannot count as blind."
_WARNING = "The audit warns: the model is wrong more often than it promised. Press “Audit…”."


class CasesBar(QWidget):
    def __init__(self, session: Session, casework: Casework, rows: Rows) -> None:
        super().__init__()
        self._session, self._casework, self._rows = session, casework, rows
        self.comparison = CompareDialog(self, session, casework)
        self.audit = AuditDialog(self, session, casework)
        menu = QMenu(self)
        self.load = menu.addAction("Load a table of cases…", self._ask_for_table)
        self.group = menu.addAction("Group the picked slides…", self._ask_for_patient)
        self.fold = menu.addAction("Show only the open case's slides")
        self.fold.setCheckable(True)
        self.fold.toggled.connect(rows.fold)
        rows.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        rows.addActions(menu.actions())
        cases = button("Cases", None, "Group slides by patient. Ctrl-click or Shift-click picks.")
        cases.setMenu(menu)
        self.compare_button = button(
            "Compare…", self.comparison.bring_up, "Where readers and the model differ"
        )
        self.audit_button = button(
            "Audit…", self.audit.bring_up, "Whether the model keeps its promise on blind reads"
        )
        self.warning, self.error = Text(), Text(ERROR_STYLE + SMALL_PRINT)
        self.seen = Text(WARNING_STYLE + SMALL_PRINT)
        buttons = row(None, cases, self.compare_button, self.audit_button)
        stack(self, buttons, self.seen, self.warning, self.error)
        casework.updated.connect(self._refresh)
        self._refresh()

    def close_dialogs(self) -> None:
        self.comparison.reject()
        self.audit.reject()

    def _refresh(self) -> None:
        worklist = self._session.worklist
        self.group.setEnabled(bool(worklist.entries))
        self.compare_button.setEnabled(not worklist.blind)
        # The cases that happen to be read first are not the order in which they came.
        audits = self._casework.audits if worklist.settled else Audits([], Counter())
        for case in (case for audit in audits.each if audit.alarm for case in audit.cases):
            case.note_sighting()
        self.warning.restyle(ALARM_STYLES[audits.alarm] + SMALL_PRINT)
        self.warning.say(_WARNING * bool(audits.alarm))
        self.error.say(worklist.problem)
        seen = sum(map(cannot_be_blind, worklist.entries)) if worklist.blind else 0
        self.seen.say(_SEEN.format(number_of(seen, "slide")) * bool(seen))

    def _ask_for_table(self) -> None:
        kinds = "Tables (*.csv *.tsv *.txt *.xlsx);;All files (*)"
        start = recent.start_of_dialogs()
        if path := QFileDialog.getOpenFileName(self, "Load a table of cases", start, kinds)[0]:
            self._casework.load_table(Path(path))

    def _ask_for_patient(self) -> None:
        entries, text = self._rows.picked, Text()
        text.say(
            f"The patient of {some_of([entry.name for entry in entries])}.\n"
            "To pick more slides in the list, click them with Ctrl or Shift held."
        )
        known = next((entry.patient for entry in entries if entry.patient), "")
        patient = QLineEdit(known, placeholderText="Patient id")
        dialog = Dialog(self, "Group as one case", text, patient, accept="Group")
        dialog.accepted.connect(partial(self._group, entries, patient))
        dialog.ask(440)
        patient.setFocus()
        patient.selectAll()

    def _group(self, entries: list[Entry], patient: QLineEdit) -> None:
        self._casework.group(entries, patient.text())
        self._rows.unpick()
