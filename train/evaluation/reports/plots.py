"""The plots of a report. Each is returned as the text of an SVG file."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter
from sklearn import metrics

from ...fitting.curve import Epoch
from ..bootstrap import BINS, bin_of
from ..predictions import Predictions
from .canvas import GUIDE, line_style, short, svg_of
from .tables import Estimate

_UNIT = (-0.02, 1.02)
_MAX_CLASSES_COUNTED = 10


def reliability(predictions: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of ECE's bins that holds a slide: their number, mean confidence and accuracy."""
    bins = bin_of(predictions.confidence)
    slides, confidence, right = (
        np.bincount(bins, values, BINS)
        for values in (None, predictions.confidence, predictions.right)
    )
    used = slides > 0
    return slides[used], confidence[used] / slides[used], right[used] / slides[used]


def accuracy_after_review(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """The share set aside, least confident first, and the accuracy on the others."""
    right = predictions.right[np.argsort(-predictions.confidence, kind="stable")]
    kept = np.arange(1, len(right) + 1)
    return (1 - kept / len(right))[::-1], (right.cumsum() / kept)[::-1]


def learning_curves(curves: Mapping[str, Sequence[Epoch]]) -> str:
    """Training and validation loss by epoch. A dot marks the epoch whose weights were kept."""

    def draw(axes: Axes, panel: int) -> None:
        for index, curve in enumerate(curves.values()):
            epochs = [e for e in curve if e.validation_loss is not None and e.stage != "guided"]
            losses = [epoch.validation_loss or 0 if panel else epoch.loss for epoch in epochs]
            kept = [number for number, epoch in enumerate(epochs) if epoch.kept]
            numbers = range(1, len(epochs) + 1)
            axes.plot(numbers, losses, marker="o", markevery=kept, ms=4, **line_style(index))
        axes.set(xlabel="Epoch", ylabel=("Training loss", "Validation log loss")[panel], ylim=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    return svg_of(draw, 2, list(curves))


def roc(rows: Mapping[str, Predictions], names: Sequence[str]) -> str:
    """A panel for each class against the rest; with two classes, one."""
    labels = range(len(names))[len(names) == 2 :]

    def draw(axes: Axes, panel: int) -> None:
        label = labels[panel]
        axes.plot((0, 1), (0, 1), **GUIDE)
        for index, each in enumerate(rows.values()):
            if 0 < (truth := each.labels == label).sum() < len(each):
                axes.plot(
                    *metrics.roc_curve(truth, each.probabilities[:, label])[:2], **line_style(index)
                )
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=_UNIT, ylim=_UNIT)
        axes.set_title(short(names[label]))

    return svg_of(draw, len(labels), list(rows))


def confusion_matrix(predictions: Predictions, names: Sequence[str]) -> str:
    places, predicted = range(len(names)), predictions.probabilities.argmax(1)
    counts = metrics.confusion_matrix(predictions.labels, predicted, labels=places)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    numbered = [f"{number + 1} {short(name)}" for number, name in enumerate(names)]

    def draw(axes: Axes, panel: int) -> None:
        axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            if count or len(names) <= _MAX_CLASSES_COUNTED:
                colour = "white" if shares[row, column] > 0.6 else "black"
                axes.text(column, row, str(count), ha="center", va="center", color=colour)
        axes.set_xticks(places, [str(place + 1) for place in places])
        axes.set_yticks(places, numbered)
        axes.set(xlabel="Most probable class", ylabel="True class")
        axes.invert_yaxis()

    return svg_of(draw, row_names=numbered)


def reliability_diagrams(panels: Mapping[str, Predictions]) -> str:
    def draw(axes: Axes, panel: int) -> None:
        title, predictions = list(panels.items())[panel]
        slides, confidence, accuracy = reliability(predictions)
        axes.plot((0, 1), (0, 1), **GUIDE)
        axes.plot(confidence, accuracy, **line_style(0))
        axes.scatter(confidence, accuracy, 8 + 160 * slides / slides.sum(), line_style(0)["color"])
        axes.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1.05), ylim=(-0.03, 1.05))
        axes.set_title(title)

    return svg_of(draw, len(panels))


def patch_reliability(sums: np.ndarray) -> str:
    """Plot patch reliability. Each row of `sums` has a bin's patches, probability and lesion."""
    patches, predicted, lesion = sums[sums[:, 0] > 0].T
    points = (predicted / patches, lesion / patches)

    def draw(axes: Axes, panel: int) -> None:
        if panel:
            axes.bar(points[0], patches, 0.04, log=True, color=line_style(0)["color"])
            # The usual labels of a log axis are mathtext, which is off for the sake of class names.
            axes.yaxis.set_major_formatter("{x:,.0f}")
            axes.yaxis.set_minor_formatter(NullFormatter())
            axes.set_ylim(0.8, 2 * patches.max())
        else:
            axes.plot((0, 1), (0, 1), **GUIDE)
            axes.plot(*points, marker="o", ms=4, **line_style(0))
            axes.set(ylim=_UNIT)
        axes.set(xlabel="Lesion probability", xlim=_UNIT)
        axes.set_ylabel(("Share that is lesion", "Patches")[panel])

    return svg_of(draw, 2)


def review_curves(rows: Mapping[str, Predictions]) -> str:
    def draw(axes: Axes, panel: int) -> None:
        for index, each in enumerate(rows.values()):
            axes.plot(*accuracy_after_review(each), **line_style(index))
        axes.set(xlabel="Share reviewed", ylabel="Accuracy on the rest", xlim=_UNIT)
        axes.set_ylim(top=1 + 0.03 * max(1 - axes.get_ylim()[0], 0.01))

    return svg_of(draw, legend=list(rows))


def coverage_curves(promised: np.ndarray, observed: Mapping[str, np.ndarray]) -> str:
    def draw(axes: Axes, panel: int) -> None:
        axes.plot(promised, promised, **GUIDE)
        for index, values in enumerate(observed.values()):
            axes.plot(promised, values, **line_style(index))
        axes.set(xlabel="Promised, 1 − α", ylabel="Observed coverage")

    return svg_of(draw, legend=list(observed))


def estimates(
    names: Sequence[str], panels: Mapping[str, Sequence[Estimate]], mark: float | None = None
) -> str:
    """A dot and its interval for each name. `mark` is a value to compare them with."""

    def draw(axes: Axes, panel: int) -> None:
        title, values = list(panels.items())[panel]
        for place, (value, interval) in enumerate(values):
            if value is not None:
                axes.plot(interval or (), [place] * len(interval or ()), **line_style(0))
                axes.plot(value, place, "o", ms=4, color=line_style(0)["color"])
        if mark is not None:
            axes.axvline(mark, **GUIDE)
        axes.set_yticks(range(len(names)), ["" if panel else short(name) for name in names])
        axes.set(xlabel=title, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(4))

    return svg_of(draw, len(panels), row_names=names)
