"""The card in which the reader diagnoses the open slide, and signs out its case."""

from qtpy.QtWidgets import QWidget

from ...reports.wording.vocabulary import capitalised
from ...reviews.diagnosis import diagnosis_label
from ..common.cards import Card
from ..common.keys import with_key
from ..common.style import icon, icon_button, set_primary
from ..common.widgets import row
from ..worklist.controller import WorklistController
from .case_box import CaseBox
from .drawing import DrawingController
from .others_box import OthersBox
from .review_box import ReviewBox

_LONGEST_LABEL = 22


class DiagnosisCard(Card):
    """The reader's diagnosis, colleagues' reads and the case. `opener` is placed by the layout."""

    def __init__(
        self,
        area: QWidget,
        worklist: WorklistController,
        drawing: DrawingController,
        review: ReviewBox,
        others: OthersBox,
        case: CaseBox,
        unseen: QWidget,
        findings: QWidget,
    ) -> None:
        super().__init__(area, 480, stays=True)
        self._worklist = worklist
        self.opener = icon_button(
            "clipboard_edit_outline",
            with_key("Your diagnosis, and sign-out", "diagnose"),
            text="Diagnose",
        )
        self.attach(self.opener)
        self.picture = icon_button(
            "camera_outline",
            with_key("Add this view to the report", "picture"),
            drawing.add_picture,
        )
        self.next = icon_button(
            "arrow_right",
            with_key("Open the next slide", "next_slide"),
            lambda: worklist.step(1),
            "Next slide",
        )
        buttons = row(
            self.picture, room := QWidget(), case.sign, case.save, self.next, stretch=room
        )
        self.add(unseen, findings, review, others, case, buttons)
        self._icons = {False: self.opener.icon(), True: icon("check_circle")}
        self._is_due = False
        worklist.slide_closing.connect(self.hide, check_nargs=False)
        worklist.slide_changed.connect(self._refresh)

    def set_due(self, is_due: bool) -> None:
        """Say whether a diagnosis is all that is left to do on the slide."""
        self._is_due = is_due
        set_primary(self.opener, is_due and not self._worklist.review.answer)

    def _refresh(self) -> None:
        classes = self._worklist.classes
        answer = self._worklist.review.answer_among(classes)
        slide = self._worklist.current
        label = diagnosis_label(answer, classes, bool(slide and slide.is_of_nodes))
        text = capitalised(label) if answer else "Diagnose"
        self.opener.setText(text[:_LONGEST_LABEL].replace("&", "&&"))
        self.opener.setIcon(self._icons[bool(answer)])
        self.next.setVisible(len(self._worklist.disclosure.slides) > 1)
        set_primary(self.next, bool(answer))
        self.set_due(self._is_due)
