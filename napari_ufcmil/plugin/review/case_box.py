"""The open slide's case: the model's answer for the patient, the reader's own, and sign-out."""

from collections.abc import Callable

from psygnal import Signal
from qtpy.QtWidgets import QWidget

from ...base.errors import short_list
from ...reports.cases.report import local_time
from ...reports.wording.verdicts import (
    case_verdict_promise,
    describe_opinion,
    describe_other_stains,
)
from ...reports.wording.vocabulary import CLINICAL
from ...worklist.views import CaseView
from ..common.messages import Messages
from ..common.tasks import TaskManager
from ..common.widgets import (
    BOLD,
    SMALL_PRINT,
    WARNING_STYLE,
    Paragraph,
    banner_style,
    button,
    column,
)
from ..worklist.controller import WorklistController
from ..worklist.row_text import RowText
from .editor import ReviewEditor
from .nodes import NodeController
from .sign_out_dialog import SignOutDialog


class CaseBox(QWidget):
    """The case in short, if the slide has a patient. Cards place the buttons and `promise`.

    `row_of` words the case as the worklist does.
    `unseen_in` makes the line about what was not looked at in a case, and calls back once it knows.
    """

    report_wanted = Signal()

    def __init__(
        self,
        worklist: WorklistController,
        row_of: Callable[[CaseView], RowText],
        editor: ReviewEditor,
        nodes: NodeController,
        messages: Messages,
        tasks: TaskManager,
        unseen_in: Callable[[CaseView, Callable[[], object]], QWidget],
    ) -> None:
        super().__init__()
        self._unseen_in, self._nodes = unseen_in, nodes
        self._worklist, self._row_of = worklist, row_of
        self._editor, self._messages = editor, messages
        self._runner = tasks.runner()
        self._described: CaseView | None = None
        self.verdict, self.absent = Paragraph(), Paragraph(WARNING_STYLE + SMALL_PRINT)
        self.opinion, self.own, self.promise = Paragraph(SMALL_PRINT), Paragraph(), Paragraph()
        self._offer = "Save the report…", self.report_wanted.emit
        self.sign = button("Sign out…", self.ask_to_sign, "Sign out this slide's whole case")
        self.save = button(*self._offer, "Save the signed report as a PDF")
        column(self, self.verdict, self.opinion, self.absent, self.own)
        worklist.regrouped.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        case = self._worklist.disclosure.open_case
        self.setVisible(bool(case and case.patient))
        if case and case.own.last_sign_out:
            self.sign.setText("Signed out ✓" if case.own.signed else "Amend…")
        else:
            self.sign.setText("Sign out…")
        self.save.setVisible(is_signed := bool(case and case.own.signed))
        if self._offer in self._messages.offers and not is_signed:
            self._messages.show("")
        if not (case and case.patient):
            self._described = None
            self.promise.show_text("")
            return
        badge, own = self._row_of(case).badge, case.own
        self.verdict.set_style(banner_style(*badge.colours) + BOLD)
        self.verdict.show_text(f"Case {case.patient} · {badge.text}")
        absent = short_list(own.absent)
        self.absent.show_text(f"Not in the worklist: {absent}." if own.absent else "")
        when = f" {local_time(own.signed.at)}" if own.signed else ""
        self.own.show_text(f"Yours: {_own_summary(case)}; {own.sign_out_state}{when}.")
        self._show_opinion(case)

    def _show_opinion(self, case: CaseView) -> None:
        """Show the model's opinion. Its largest focus follows, since that means loading results."""
        shown = case.reveal_answer()
        if shown and case == self._described:
            return
        before, self._described = self._described, case if shown else None
        self._runner.cancel()
        if not (shown and shown.answer.card.calibration):
            self.opinion.show_text("")
            self.promise.show_text("")
            return
        answer, others = shown.answer, describe_other_stains(case.other_stains)
        without_focus = f"{describe_opinion(answer, 0)} {others}".strip()
        self.promise.show_text(f"For the case: {case_verdict_promise(answer, CLINICAL)}")
        # If only a review was edited, the line keeps its focus meanwhile, or it would flicker.
        if not (answer.positives and before and before.slide_ids == case.slide_ids):
            self.opinion.show_text(without_focus)
        if answer.positives:
            self._runner.start(
                lambda _: [
                    f"{describe_opinion(answer, shown.largest_focus_um())} {others}".strip()
                ],
                self.opinion.show_text,
                lambda _: self.opinion.show_text(without_focus),
            )

    def ask_to_sign(self) -> None:
        self._worklist.sync()
        self._worklist.regroup()
        self._nodes.list_case(self._open_dialog)

    def _open_dialog(self) -> None:
        with self._messages.reporting():
            case, reader = self._editor.case_to_sign(), self._worklist.disclosure.reader
            dialog = SignOutDialog(self.window(), case, reader, self._unseen_in)
            dialog.accepted.connect(lambda: self._sign(case, dialog))
            dialog.grow()
            dialog.open_once(dialog.width())

    def _sign(self, case: CaseView, dialog: SignOutDialog) -> None:
        self._editor.sign_out(case, dialog.comment.toPlainText(), dialog.no_extension.isChecked())
        if not self._messages.error:
            self._messages.show(f"{case.name} is signed out.", self._offer)


def _own_summary(case: CaseView) -> str:
    own = case.own
    diagnosis = () if own.count.nodes else (own.label(own.diagnosis) or "no diagnosis yet",)
    return "; ".join((*diagnosis, *own.counts))
