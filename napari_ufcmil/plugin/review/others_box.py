"""Colleagues' reviews of the open slide, and the dialogs for its consensus and its history."""

from qtpy.QtWidgets import QLineEdit, QWidget

from ...base.errors import count_with_noun
from ...reports.cases.report import local_time
from ...reviews.cases.counting import count_on_slide
from ...reviews.history import describe_edit
from ...reviews.marks.rulers import ruler_length
from ...reviews.reads import CONSENSUS, UNNAMED, Read
from ...reviews.review import UNSURE, Review
from ...worklist.views import SlideView
from ..common.dialogs import Dialog, TextTable
from ..common.widgets import DropDown, Paragraph, button, column, heading, row
from ..worklist.controller import WorklistController
from .colleagues import ColleagueMarks
from .editor import ReviewEditor

_TITLES = {UNNAMED: "Unnamed, from an earlier release", CONSENSUS: "Consensus"}


class OthersBox(QWidget):
    """A line for each other review, and a button that goes to what the readers have marked."""

    def __init__(
        self, worklist: WorklistController, editor: ReviewEditor, colleagues: ColleagueMarks
    ) -> None:
        super().__init__()
        self._worklist, self._editor, self._colleagues = worklist, editor, colleagues
        self.text = Paragraph()
        self.show_marks = button(
            "Show their marks", colleagues.go_to_difference, "Each in turn, from where you differ"
        )
        self.take_over = button(
            "These reviews are mine",
            editor.take_over_unnamed,
            "Copy all unnamed reviews in the worklist into your own. Their files stay as they are.",
        )
        self.consensus = button(
            "Consensus…", self.ask_for_consensus, "What the readers have settled on"
        )
        buttons = row(self.show_marks, self.consensus, self.take_over)
        column(self, heading("Other readers"), self.text, buttons)
        colleagues.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        slide, others = self._worklist.current, self._colleagues.reads
        self.text.show_text("\n".join(self._describe_all(others, slide) if slide else ()))
        self.take_over.setVisible(any(read.owner == UNNAMED for read in others))
        self.show_marks.setVisible(
            any(e.review.rulers or e.review.all_strokes or e.review.deposits for e in others)
        )
        self.setVisible(bool(self.text.text()))

    def _describe_all(self, reads: list[Read], slide: SlideView) -> list[str]:
        wanted = (read for read in reads if read.review.has_findings or read.owner == UNNAMED)
        return [self._describe(read, slide) for read in wanted]

    def _describe(self, read: Read, slide: SlideView) -> str:
        review = read.review
        parts = (
            review.answer_among(self._worklist.classes) or "no verdict",
            *count_on_slide(slide.labelled(review), slide.scale_for(review)).summary,
            review.blind and "read blind",
            read.owner == UNNAMED and review.patient and f"patient {review.patient}",
            read.owner == CONSENSUS and f"recorded by {review.reader}",
            ", ".join(ruler_length(each, slide.scale_for(review)) for each in review.rulers),
            review.mpp not in (None, slide.scale) and f"at {review.mpp:g} µm/px",
            review.conflicts and f"two windows differ in the {' and '.join(review.conflicts)}",
            review.regions and f"{count_with_noun(len(review.regions), 'region')} decided",
            review.strokes and count_with_noun(len(review.strokes), "outline"),
            review.note and f"“{review.note}”",
        )
        findings = "; ".join(str(part) for part in parts if part)
        return f"{_TITLES.get(read.owner, read.title)}: {findings}"

    def ask_for_consensus(self) -> None:
        if (slide := self._worklist.current) is None:
            return
        self._editor.save_typed()
        reads, classes = slide.reveal_all_reads(), self._worklist.classes
        before = next((read.review for read in reads if read.owner == CONSENSUS), Review())
        answers, given = [*classes.names, UNSURE, ""], before.answer_among(classes)
        lines = [slide.name, *self._describe_all(reads, slide)]
        text = Paragraph(text="\n".join([*lines, "", "Each reader's own review stays as it is."]))
        choice = DropDown((*answers[:-1], "No consensus"))
        choice.setCurrentIndex(answers.index(given if given in answers else ""))
        note = QLineEdit(before.note, placeholderText="Why, and who took part")
        dialog = Dialog(self.window(), "Consensus", text, choice, note, accept="Record")
        record = self._editor.record_consensus
        dialog.accepted.connect(lambda: record(slide, answers[choice.currentIndex()], note.text()))
        dialog.open_once(480)

    def show_history(self) -> None:
        if (slide := self._worklist.current) is None:
            return
        self._editor.save_typed()
        rows = [
            (local_time(edit.at), read.title, edit.by, edit.account, describe_edit(edit))
            for edit, read in reversed(slide.reveal_history())
        ]
        table = TextTable()
        table.fill(("When", "Review", "By", "Login", "Change"), rows)
        Dialog(self.window(), f"History of {slide.name}", table).open_once(820, 440)
