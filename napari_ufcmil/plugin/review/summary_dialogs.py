"""The two dialogs that sum up the worklist: how readers compare, and the model's audit."""

from qtpy.QtWidgets import QWidget

from ...reports.cases import audit_wording
from ...reviews.cases.agreement import ABOUT_KAPPA, Difference, readers_in
from ...reviews.cases.audit import Alarm
from ...reviews.reads import MODEL
from ...worklist.sorting import DISPUTED
from ..common.dialogs import Dialog, TextTable
from ..common.widgets import (
    ERROR_STYLE,
    MESSAGE_STYLE,
    SMALL_PRINT,
    WARNING_STYLE,
    Paragraph,
    heading,
)
from ..worklist.controller import WorklistController
from ..worklist.folder_watcher import FolderWatcher
from .colleagues import ColleagueMarks

_ALARM_STYLES = dict(zip(Alarm, (MESSAGE_STYLE, WARNING_STYLE, ERROR_STYLE), strict=True))
_LOADING = "The reviews are still being read."
_ONLY_OWN = "While you read blind, only your own reads count."
_PAIR_COLUMNS = ("Between", "Agree on", "Cohen's κ (95% interval)", "Both blind", "Left out")


class _LiveDialog(Dialog):
    """A dialog that stays open beside the window, and follows the worklist."""

    def __init__(
        self,
        parent: QWidget,
        title: str,
        worklist: WorklistController,
        watcher: FolderWatcher,
        *parts: QWidget,
    ) -> None:
        super().__init__(parent, title, *parts)
        self._worklist, self._watcher = worklist, watcher
        self._shown_for: object = None
        worklist.regrouped.connect(self._refresh_if_changed)

    def bring_up(self) -> None:
        self._worklist.sync(check_files=False)
        self._watcher.poll()
        self._shown_for = None
        super().bring_up()
        self._worklist.regroup()

    def _refresh_if_changed(self) -> None:
        disclosure = self._worklist.disclosure
        if self.isVisible() and (now := (disclosure.cases(), disclosure.blind)) != self._shown_for:
            self._shown_for = now
            self._refresh()

    def _refresh(self) -> None:
        raise NotImplementedError


class CompareDialog(_LiveDialog):
    """The agreement of each pair of readers, and the slides on which any differ."""

    def __init__(
        self,
        parent: QWidget,
        worklist: WorklistController,
        watcher: FolderWatcher,
        colleagues: ColleagueMarks,
    ) -> None:
        self._colleagues = colleagues
        self.pairs, self.slides, self.count = TextTable(), TextTable(), Paragraph()
        agreement = (heading("Agreement"), self.pairs, Paragraph(SMALL_PRINT, ABOUT_KAPPA))
        parts = (*agreement, heading("Differences"), self.count, self.slides)
        super().__init__(parent, "Compare readers", worklist, watcher, *parts)
        self._differences: list[Difference] = []
        self.layout().setStretchFactor(self.pairs, 1)
        self.layout().setStretchFactor(self.slides, 1)
        self.slides.cellClicked.connect(self._open_slide)
        self.resize(760, 620)

    def _refresh(self) -> None:
        if (comparison := self._worklist.disclosure.reveal_comparison()) is None:
            self.reject()
            return
        agreements, differences = comparison
        self._differences = differences
        pairs = [
            (
                f"{each.first} and {each.second}",
                f"{each.agreed} of {each.compared} {each.unit}",
                *(each.kappa_in_words, str(each.blind), str(each.undecided)),
            )
            for each in agreements
        ]
        self.pairs.fill(_PAIR_COLUMNS, pairs)
        who = [*readers_in(differences), MODEL]
        rows = [
            (each.name, each.patient, *(each.answers.get(name, "") for name in who), each.consensus)
            for each in differences
        ]
        self.slides.fill(("Slide", "Patient", *who, "Consensus"), rows)
        between = [each for each in differences if each.between_readers]
        self.count.show_text(
            f"Slides on which readers differ: {len(between)}, with "
            f"{sum(bool(each.consensus) for each in between)} settled. On which only the model "
            f"differs: {len(differences) - len(between)}. Click a row to go to the difference, or "
            f"go through them with the worklist's filter “{DISPUTED}”."
            if self._worklist.disclosure.settled
            else _LOADING
        )

    def _open_slide(self, row: int) -> None:
        self._worklist.select(self._differences[row].entry_id)
        self._colleagues.go_to_difference()
        self.hide()  # it would cover what there is to see


class AuditDialog(_LiveDialog):
    """The model's observed error rates on blind reads, against those that it promised."""

    def __init__(
        self, parent: QWidget, worklist: WorklistController, watcher: FolderWatcher
    ) -> None:
        self.conclusion, self.rates, self.caveats = Paragraph(), TextTable(), Paragraph()
        about = Paragraph(SMALL_PRINT, audit_wording.ABOUT)
        parts = (self.conclusion, self.rates, self.caveats, about)
        super().__init__(parent, "Audit of the model", worklist, watcher, *parts)
        self.resize(800, 400)

    def _refresh(self) -> None:
        disclosure = self._worklist.disclosure
        audits = disclosure.reveal_audit()
        rows: list[tuple[str, ...]] = []
        for audit in audits.each:
            if len(audits.each) > 1:
                rows.append((audit.model, *[""] * (len(audit_wording.COLUMNS) - 1)))
            rows += (audit_wording.cells(audit, rate) for rate in audit.rates)
        self.rates.fill(audit_wording.COLUMNS, rows)
        conclusions = (f"{each.model}\n{audit_wording.conclusion(each)}" for each in audits.each)
        self.conclusion.set_style(_ALARM_STYLES[audits.alarm])
        self.conclusion.show_text("\n\n".join(conclusions))
        caveats = [*([_ONLY_OWN] if disclosure.blind else []), *audit_wording.caveats(audits)]
        self.caveats.show_text("\n".join(caveats) if disclosure.settled else _LOADING)
