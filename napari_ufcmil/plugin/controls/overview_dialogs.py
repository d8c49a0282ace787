"""The two views over the whole worklist: how readers compare, and the model's audit."""

from qtpy.QtWidgets import QWidget

from ...reports.cases import audit_words
from ...reviews.agreement import ABOUT_KAPPA, Difference, agreements, differences, readers_in
from ...reviews.audit import Alarm
from ...reviews.case import Case
from ...reviews.reads import MODEL
from ...worklist.arranging import DISPUTED
from ..casework import Casework
from ..session import Session
from ..widgets import ERROR_STYLE, MESSAGE_STYLE, SMALL_PRINT, WARNING_STYLE, Text, heading
from .dialogs import Dialog, Sheet

ALARM_STYLES = dict(zip(Alarm, (MESSAGE_STYLE, WARNING_STYLE, ERROR_STYLE), strict=True))
_READING = "The reviews are still being read."
_PAIR_COLUMNS = ("Between", "Agree on", "Cohen's κ (95% interval)", "Both blind", "Left out")


class _Live(Dialog):
    """A dialog that stays open beside the window, and follows the worklist."""

    def __init__(
        self, parent: QWidget, title: str, session: Session, casework: Casework, *parts: QWidget
    ) -> None:
        super().__init__(parent, title, *parts)
        self._session, self._casework = session, casework
        self._shown: tuple[list[Case], bool] | None = None
        casework.updated.connect(self._follow)

    def bring_up(self) -> None:
        self._session.typing_ended.emit()
        self._casework.colleagues.look()
        self.show()
        self.activateWindow()
        self._casework.update()

    def _follow(self) -> None:
        now = (self._casework.cases, self._session.worklist.blind)
        if self.isVisible() and now != self._shown:
            self._shown = now
            self._refresh()

    def _refresh(self) -> None:
        raise NotImplementedError


class CompareDialog(_Live):
    def __init__(self, parent: QWidget, session: Session, casework: Casework) -> None:
        self.pairs, self.slides = Sheet(), Sheet()
        self.about, self.count = Text(SMALL_PRINT), Text()
        parts = (heading("Agreement"), self.pairs, self.about, heading("Differences"), self.count)
        super().__init__(parent, "Compare readers", session, casework, *parts, self.slides)
        self._differences: list[Difference] = []
        self.layout().setStretchFactor(self.pairs, 1)
        self.layout().setStretchFactor(self.slides, 1)
        self.about.say(ABOUT_KAPPA)
        self.slides.cellClicked.connect(self._open)
        self.resize(760, 620)

    def _refresh(self) -> None:
        if self._session.worklist.blind:
            self._shown = None
            self.reject()
            return
        cases = self._casework.cases if self._session.worklist.settled else []
        self.pairs.fill(
            _PAIR_COLUMNS,
            [
                (
                    *(f"{e.first} and {e.second}", f"{e.agreed} of {e.compared} {e.unit}"),
                    *(e.kappa_in_words, str(e.blind), str(e.undecided)),
                )
                for e in agreements(cases)
            ],
        )
        found = self._differences = differences(cases)
        who = [*readers_in(found), MODEL]
        rows = [
            (e.entry.name, e.case.patient, *(e.answers.get(n, "") for n in who), e.consensus)
            for e in found
        ]
        self.slides.fill(("Slide", "Patient", *who, "Consensus"), rows)
        # A slide that is not listed has told her that all agree with her.
        differing = {each.entry for each in found}
        for entry in (entry for case in cases for entry in case.entries):
            if entry in differing or entry.review.answer:
                entry.note_sighting()
        between = [each for each in found if each.between_readers]
        self.count.say(
            f"Slides on which readers differ: {len(between)}, with "
            f"{sum(bool(each.consensus) for each in between)} settled. On which only the model "
            f"differs: {len(found) - len(between)}. Click a row to open its slide, or go through "
            f"them with the worklist's filter “{DISPUTED}”."
            if cases or not self._casework.cases
            else _READING
        )

    def _open(self, row: int) -> None:
        self._session.select(self._differences[row].entry)


class AuditDialog(_Live):
    def __init__(self, parent: QWidget, session: Session, casework: Casework) -> None:
        self.conclusion, self.rates = Text(), Sheet()
        self.caveats, about = Text(), Text(SMALL_PRINT)
        parts = (self.conclusion, self.rates, self.caveats, about)
        super().__init__(parent, "Audit of the model", session, casework, *parts)
        about.say(audit_words.ABOUT)
        self.resize(800, 400)

    def _refresh(self) -> None:
        if not self._session.worklist.settled:
            self.caveats.say(_READING)
            return
        audits = self._casework.audits
        rows: list[tuple[str, ...]] = []
        for audit in audits.each:
            rows += [(audit.model,)] * (len(audits.each) > 1)
            rows += (audit_words.cells(audit, rate) for rate in audit.rates)
            for case in audit.cases:  # the counts tell whether the model agreed with her
                case.note_sighting()
        width = len(audit_words.COLUMNS)
        self.rates.fill(audit_words.COLUMNS, [(*row, *[""] * (width - len(row))) for row in rows])
        said = (f"{each.model}\n{audit_words.conclusion(each)}" for each in audits.each)
        self.conclusion.restyle(ALARM_STYLES[audits.alarm])
        self.conclusion.say("\n\n".join(said))
        own = ["While you read blind, only your own reads count."] * self._session.worklist.blind
        self.caveats.say("\n".join([*own, *audit_words.caveats(audits)]))
