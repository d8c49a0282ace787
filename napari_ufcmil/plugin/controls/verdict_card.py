"""The verdict, what it promises, the α behind it, and the model's card on request."""

from qtpy.QtWidgets import QPlainTextEdit, QWidget

from ...model.card import ModelCard
from ...reports.wording.promises import all_promises, cases_promise, in_100
from ...reports.wording.words import facts_in_her_words, in_her_words
from ...results import ruling
from ...results.result import ModelRecord, Result
from ...results.summary import (
    OUTCOME_COLOURS,
    all_warnings,
    describe_model,
    headline,
    summarise,
)
from ...reviews.entry import State
from ..session import Session
from ..widgets import (
    SMALL_PRINT,
    WAITING_COLOURS,
    WARNING_STYLE,
    Choice,
    Text,
    banner,
    button,
    plain_label,
    row,
    stack,
    tip,
)
from .dialogs import Dialog
from .row_words import state_of

_NO_MODEL = "Choose a model on the left, or outline some lesion and some normal tissue."
_BLIND = "The model's and other readers' answers are hidden."
_UNCHECKED = "This model cannot check that the slide is like those cases."


class VerdictCard(QWidget):
    """What goes with the verdict. The verdict itself is in `head`, which never scrolls away."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._alphas: list[float] = []
        self.verdict, self.confidence = Text(), Text("font-weight: bold;")
        self.promise = Text(SMALL_PRINT)
        self.warnings = Text(WARNING_STYLE + SMALL_PRINT)
        self.alpha = Choice()
        self.alpha.setToolTip(
            tip(
                "α, the error rate that is promised. A lower one gives more “needs review”. "
                "It applies to the whole worklist; choose it before you look at verdicts."
            )
        )
        self.model_button = button("Model card", self.show_model, "The model, and every promise")
        (label := plain_label("Accepted error rate")).setStyleSheet(SMALL_PRINT)
        self._rate = row(None, label, self.alpha, stretch=self.alpha)
        self._controls = row(None, self._rate, self.model_button, stretch=self._rate)
        self.head = QWidget()
        stack(self.head, self.verdict, self.confidence)
        stack(self, self.warnings, self.promise, self._controls)
        self.alpha.activated.connect(lambda index: session.set_alpha(self._alphas[index]))
        session.changed.connect(self._refresh)
        session.listed.connect(self._show_state)
        self._refresh()

    def show_model(self) -> None:
        """Show the card of the model whose result is on screen, or else of the chosen one."""
        result, model = self._session.result, self._session.worklist.model
        text = QPlainTextEdit(readOnly=True)
        if result:
            text.setPlainText(_model_card(result.model, result.card, result))
        elif model:
            text.setPlainText(_model_card(ModelRecord(str(model.path), model.sha256), model.card))
        Dialog(self, "Model card", text).ask(720, 580)

    def _refresh(self) -> None:
        entry, result = self._session.entry, self._session.result
        self.setVisible(entry is not None)
        self.head.setVisible(entry is not None)
        warnings = all_warnings(result) if result else []
        notices = [entry.notice] if entry and entry.notice else []
        if result and entry and self._session.worklist.is_outdated(entry) and entry.scores:
            notices.append(
                f"This is the result of another model: {describe_model(entry.scores.model)}."
            )
        self.warnings.say("\n".join([*map(in_her_words, warnings), *notices]))
        self.warnings.setToolTip(tip("\n".join(warnings)) if warnings else "")
        summary = summarise(result) if result and result.complete else None
        unchecked = result and result.calibration and ruling.unfamiliar(result) is None
        self.promise.say_plainly(
            f"{summary.promise} {_UNCHECKED if unchecked else ''}" if summary else ""
        )
        self._controls.setVisible(bool(summary or self._session.worklist.model))
        if not summary:
            self._rate.hide()
        if result and summary:
            text, outcome = headline(result)
            self._headline(text, *OUTCOME_COLOURS[outcome])
            self.confidence.say(summary.confidence)
            self._offer_alphas(result)
        self._show_state()

    def _show_state(self) -> None:
        """What stands in place of a verdict."""
        entry, result = self._session.entry, self._session.result
        if entry is None or (result and result.complete):
            return
        if result:
            self._headline("No verdict yet", *WAITING_COLOURS)
            self.confidence.say("The maps fill in: first what is in view, then what is in doubt.")
            return
        if self._session.worklist.blind:
            self._headline("Blind read", *WAITING_COLOURS)
            self.confidence.say(_BLIND)
            return
        text, colours = (
            ("No result", WAITING_COLOURS) if entry.held else state_of(entry, self._session)
        )
        self._headline(text, *colours)
        needs_model = entry.state == State.WAITING and not self._session.worklist.model
        self.confidence.say(_NO_MODEL if needs_model else "")

    def _offer_alphas(self, result: Result) -> None:
        self._alphas, current, own = [], None, None
        if calibration := result.calibration:
            current, own = calibration.alpha, result.first_alpha or calibration.alpha
            self._alphas = sorted(filter(calibration.supports, {own, *calibration.offered_alphas}))
        labels = [in_100(alpha) for alpha in self._alphas]
        self.alpha.offer(labels, self._alphas.index(current) if current in self._alphas else -1)
        self._rate.setVisible(bool(labels))

    def _headline(self, text: str, background: str, ink: str) -> None:
        self.verdict.restyle(banner(background, ink) + "font-size: 18px; font-weight: bold;")
        self.verdict.say(text)


def _model_card(model: ModelRecord, card: ModelCard, result: Result | None = None) -> str:
    facts = [("File", model.path), ("SHA-256", model.sha256), *facts_in_her_words(card)]
    calibration = card.calibration
    promises = all_promises(calibration, card.classes, ruling.misfit(result) if result else None)
    if calibration and not calibration.abstains:
        promises.insert(1, f"Cases: {cases_promise(calibration, card.classes)}")
    return "\n\n".join(
        [
            "\n".join(f"{name}: {text}" for name, text in facts),
            *map(in_her_words, all_warnings(result) if result else ()),
            "Each promise holds by itself, not jointly with the others.",
            *map(in_her_words, promises),
        ]
    )
