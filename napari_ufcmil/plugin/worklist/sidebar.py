"""The rows around the list: searching, sorting and filtering above it, and the analyses below."""

from functools import partial

from qtpy.QtWidgets import QLineEdit, QMenu, QWidget

from ...reviews.review import ReviewState
from ..common.style import INK, WARNING_INK, icon, icon_button
from ..common.widgets import Paragraph, ProgressView, column, muted, row
from .analysis_queue import AnalysisQueue
from .controller import WorklistController
from .model_form import ModelForm


class FilterBar(QWidget):
    """The search field, and a menu of the list's orders and filters."""

    def __init__(self, worklist: WorklistController) -> None:
        super().__init__()
        self._worklist, self._disclosure = worklist, worklist.disclosure
        self.search = QLineEdit(placeholderText="Find slide or patient")
        self.search.setClearButtonEnabled(True)
        self.menu = QMenu(self)
        self.button = icon_button("filter_variant", "Sort and filter the list")
        self.button.setMenu(self.menu)
        self.applied = muted(Paragraph())
        column(self, row(self.search, self.button, stretch=self.search), self.applied)
        self.menu.aboutToShow.connect(self._offer_choices)
        self.search.textChanged.connect(lambda: self.arrange())
        worklist.reader_changed.connect(self.arrange)

    def arrange(self, order: str = "", filter_name: str = "") -> None:
        """Choose an order or a filter by its label. A filter that is not offered is dropped."""
        disclosure = self._disclosure
        everything, wanted = disclosure.filters[0], filter_name or disclosure.filter
        wanted = wanted if wanted in disclosure.filters else everything
        self._worklist.arrange(order or disclosure.order, wanted, self.search.text())
        self.applied.show_text("" if wanted == everything else f"Only: {wanted}")
        self.button.setIcon(icon("filter_variant", INK if wanted == everything else WARNING_INK))

    def _offer_choices(self) -> None:
        disclosure = self._disclosure
        self.menu.clear()
        for labels, chosen, argument in (
            (disclosure.orders, disclosure.order, "order"),
            (disclosure.filters, disclosure.filter, "filter_name"),
        ):
            self.menu.addSeparator()
            for label in labels:
                action = self.menu.addAction(label, partial(self.arrange, **{argument: label}))
                action.setCheckable(True)
                action.setChecked(label == chosen)


class AnalysisBar(QWidget):
    """How many slides are done. While any is not, a button starts or stops the analyses."""

    def __init__(
        self, worklist: WorklistController, analysis: AnalysisQueue, form: ModelForm
    ) -> None:
        super().__init__()
        self._worklist, self._analysis = worklist, analysis
        self._all_analysed = True
        self.counts, self.speed_note = muted(Paragraph()), muted(Paragraph())
        self.start = icon_button("play", "Analyse the slides that lack a result", form.analyse)
        self.stop = icon_button("stop", "Stop analysing", analysis.pause)
        self.progress = ProgressView()
        counts = row(self.counts, self.start, self.stop, stretch=self.counts)
        column(self, counts, self.speed_note, self.progress)
        analysis.changed.connect(self._refresh)
        analysis.progressed.connect(self.progress.report)
        analysis.progressed.connect(self._refresh)
        worklist.regrouped.connect(self._count)
        self._count()

    def _count(self) -> None:
        slides = self._worklist.disclosure.slides
        analysed = sum(slide.is_analysed for slide in slides)
        reviewed = sum(slide.review.state == ReviewState.REVIEWED for slide in slides)
        to_score = sum(not slide.is_set_aside for slide in slides)
        self._all_analysed = analysed == to_score
        of_all = f" of {len(slides)}" * (to_score != len(slides))
        counts = f"{analysed} of {to_score} analysed, {reviewed}{of_all} read"
        self.counts.show_text(counts if slides else "")
        self._refresh()

    def _refresh(self) -> None:
        running = self._analysis.analysing is not None
        self.start.setVisible(not (running or self._all_analysed))
        self.stop.setVisible(running)
        self.progress.setVisible(running)
        self.speed_note.show_text(self._analysis.speed_note)
