"""Turns a bag and a model's scores into a result. Prediction, evaluation and teaching share it."""

from dataclasses import dataclass, replace

from ..base.settings import Precision
from ..features.bag import Bag
from ..model.card import ModelCard
from ..model.model import BagScores
from ..model.outliers import OutlierScore
from ..results import ruling
from ..results.result import ModelRecord, Result, SlideRecord
from ..results.warnings import ResultWarning, WarningKind
from ..slide.tree import every_patch


@dataclass(frozen=True, eq=False)
class SourcedBag:
    """A bag to be scored, with what `FromSlides` or `FromFeatures` knows of its origin."""

    bag: Bag
    slide: SlideRecord
    fingerprint: str  # of the model's input, to compare with those on its card
    warnings: tuple[ResultWarning, ...]
    precision: Precision | None = None
    provisional: bool = False


def make_result(
    bag: Bag,
    card: ModelCard,
    scores: BagScores,
    slide: SlideRecord,
    model: ModelRecord,
    outliers: OutlierScore | None = None,
    *,
    warnings: tuple[ResultWarning, ...] = (),
    precision: Precision | None = None,
    provisional: bool = False,
) -> Result:
    """Return the result of a bag, given the `scores` that the model of `card` gave it.

    `outliers` is how unlike the training data the bag is, if that was measured. `precision` is the
    one that the encoder ran at. A `provisional` result is of a bag that is still being encoded.
    """
    usable, (distance, unfamiliar) = bag.usable, outliers or (None, None)
    not_zoomed = every_patch(bag.tree, levels=0)[len(usable) : len(scores.patch_logits)]
    result = Result(
        slide,
        model,
        card,
        scores.level_logits,
        warnings,
        distance=distance,
        precision=precision,
        lost=() if provisional else bag.lost,
        provisional=provisional,
        tree=bag.tree,
        patch_logits=scores.patch_logits,
        encoded=() if bag.complete else (*usable, *not_zoomed),
        unfamiliar=unfamiliar,
    )
    if ruling.unfamiliar(result) or (unfamiliar is not None and unfamiliar.all()):
        return replace(result, warnings=(*warnings, ResultWarning(WarningKind.UNFAMILIAR)))
    return result
