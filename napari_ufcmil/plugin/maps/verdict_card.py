"""The model's verdict on the open slide, with its promise, its α and the model card."""

from qtpy.QtWidgets import QPlainTextEdit, QWidget

from ...model.card import ModelCard
from ...reports.wording.guarantees import all_promises, cases_promise
from ...reports.wording.model_facts import model_facts
from ...reports.wording.verdicts import (
    OUTCOME_COLOURS,
    describe_confidence,
    slide_headline,
    verdict_promise,
)
from ...reports.wording.vocabulary import CLINICAL, in_100
from ...reports.wording.warnings import all_warnings
from ...results import ruling
from ...results.result import ModelRecord, Result
from ..canvas.controller import CanvasController
from ..common.dialogs import Dialog
from ..common.widgets import (
    BOLD,
    SMALL_PRINT,
    WARNING_STYLE,
    DropDown,
    Paragraph,
    banner_style,
    button,
    column,
    plain_label,
    row,
)
from ..worklist.analysis_queue import AnalysisQueue
from ..worklist.controller import WorklistController
from ..worklist.row_text import Badge, badge_without_result

_NO_MODEL = "Choose a model on the left, or outline some lesion and some normal tissue."
_BLIND = "The model's and other readers' answers are hidden."
_FILLING_IN = "The maps fill in: first what is in view, then what is in doubt."
_UNCHECKED = "This model cannot check that the slide is like those cases."


class VerdictCard(QWidget):
    """The verdict's warnings and promise. `head`, with the verdict, is placed by the layout."""

    def __init__(
        self, worklist: WorklistController, analysis: AnalysisQueue, canvas: CanvasController
    ) -> None:
        super().__init__()
        self._worklist, self._analysis, self._canvas = worklist, analysis, canvas
        self._alphas: list[float] = []
        self.verdict, self.confidence = Paragraph(), Paragraph(BOLD)
        self.promise, self.warnings = Paragraph(SMALL_PRINT), Paragraph(WARNING_STYLE + SMALL_PRINT)
        self.alpha = DropDown(
            hint="α, the error rate that is promised. A lower one gives more “needs review”. "
            "It applies to the whole worklist; choose it before you look at verdicts."
        )
        self.model_button = button("Model card", self._show_model, "The model, and every promise")
        label = plain_label("Accepted error rate", SMALL_PRINT)
        self._rate = row(label, self.alpha, stretch=self.alpha)
        self._controls = row(self._rate, self.model_button, stretch=self._rate)
        self.head = QWidget()
        column(self.head, self.verdict, self.confidence)
        column(self, self.warnings, self.promise, self._controls)
        self.alpha.activated.connect(lambda index: worklist.set_alpha(self._alphas[index]))
        canvas.result_changed.connect(self._refresh)
        worklist.slide_changed.connect(self._refresh)
        worklist.list_changed.connect(self._show_state)
        self._refresh()

    def _show_model(self) -> None:
        """Show the card of the model whose result is on screen, or else of the chosen one."""
        result, model = self._canvas.result, self._analysis.model
        text = QPlainTextEdit(readOnly=True)
        if result:
            text.setPlainText(_model_card(result.model, result.card, result))
        elif model:
            text.setPlainText(_model_card(ModelRecord(str(model.path), model.sha256), model.card))
        Dialog(self, "Model card", text).open_once(720, 580)

    def _refresh(self) -> None:
        slide, result = self._worklist.current, self._canvas.result
        self.setVisible(slide is not None)
        self.head.setVisible(slide is not None)
        warnings = all_warnings(result, CLINICAL) if result else []
        if slide and slide.notice:
            warnings.append(slide.notice)
        if result and slide and slide.is_outdated and (scores := slide.reveal_scores()):
            warnings.append(f"This is the result of another model: {scores.model.label}.")
        # The tooltips have the technical terms.
        self.warnings.show_text(
            "\n".join(warnings), "\n".join(all_warnings(result) if result else ())
        )
        if result and result.complete:
            badge = Badge(slide_headline(result), OUTCOME_COLOURS[ruling.outcome(result)])
            self._show_headline(badge, describe_confidence(result))
            promise = verdict_promise(result, CLINICAL)
            if result.calibration and ruling.unfamiliar(result) is None:
                promise += f" {_UNCHECKED}"
            self.promise.show_text(promise, verdict_promise(result))
            self._offer_alphas(result)
            self._controls.show()
        else:
            self.promise.show_text("")
            self._rate.hide()
            self._controls.setVisible(self._analysis.model is not None)
            self._show_state()

    def _show_state(self) -> None:
        """Say why there is no verdict, if there is none."""
        slide, result = self._worklist.current, self._canvas.result
        if slide is None or (result and result.complete):
            return
        if result:
            self._show_headline(Badge("No verdict yet"), _FILLING_IN)
        elif self._worklist.disclosure.blind:
            self._show_headline(Badge("Blind read"), _BLIND)
        elif slide.has_result:
            self._show_headline(Badge("No result"), "")
        else:
            hint = "" if slide.is_loading or slide.error or self._analysis.model else _NO_MODEL
            self._show_headline(badge_without_result(slide, self._analysis), hint)

    def _offer_alphas(self, result: Result) -> None:
        self._alphas, current, own = [], None, None
        if calibration := result.calibration:
            current, own = calibration.alpha, result.first_alpha or calibration.alpha
            self._alphas = sorted(filter(calibration.supports, {own, *calibration.offered_alphas}))
        labels = [in_100(alpha) for alpha in self._alphas]
        self.alpha.set_items(labels, self._alphas.index(current) if current in self._alphas else -1)
        self._rate.setVisible(bool(labels))

    def _show_headline(self, badge: Badge, below: str) -> None:
        self.verdict.set_style(banner_style(*badge.colours) + BOLD + "font-size: 18px;")
        self.verdict.show_text(badge.text)
        self.confidence.show_text(below)


def _model_card(model: ModelRecord, card: ModelCard, result: Result | None = None) -> str:
    facts = [("File", model.path), ("SHA-256", model.sha256), *model_facts(card, CLINICAL)]
    calibration = card.calibration
    promises = all_promises(
        calibration, card.classes, ruling.size_mismatch(result) if result else None, CLINICAL
    )
    if calibration and not calibration.abstains:
        promises.insert(1, f"Cases: {cases_promise(calibration, card.classes, CLINICAL)}")
    return "\n\n".join(
        [
            "\n".join(f"{name}: {text}" for name, text in facts),
            *(all_warnings(result, CLINICAL) if result else ()),
            "Each promise holds by itself, not jointly with the others.",
            *promises,
        ]
    )
