"""Where a run keeps its files. The first fold's are at the top, and the others' in folds/."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

from .evaluation.reports.names import remove_report

MODEL_NAME, COHORT_NAME = "model.ufcmil", "cohort.safetensors"
METRICS_NAME, ENCODER_NAME, CHECKPOINTS_NAME = "metrics.json", "encoder.safetensors", "checkpoints"


@dataclass(frozen=True)
class Fold:
    folder: Path

    @property
    def model_file(self) -> Path:
        return self.folder / MODEL_NAME

    @property
    def splits_file(self) -> Path:
        return self.folder / "splits.csv"

    @property
    def curve_file(self) -> Path:
        return self.folder / "curve.safetensors"


def fold_in(run: Path, number: int) -> Fold:
    return Fold(run if number == 1 else run / "folds" / str(number))


def fitted_folds(run: Path) -> list[Fold]:
    further = (fold_in(run, number) for number in count(2))
    return [fold_in(run, 1), *takewhile(lambda fold: fold.model_file.exists(), further)]


def remove_further_folds(run: Path) -> None:
    for fold in reversed(fitted_folds(run)[1:]):
        for path in (fold.model_file, fold.splits_file, fold.curve_file):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # the user's own files stay
            fold.folder.rmdir()
            fold.folder.parent.rmdir()


def remove_figures(run: Path) -> None:
    """Remove an earlier model's figures, which must not stand beside a new one."""
    (run / METRICS_NAME).unlink(missing_ok=True)
    remove_report(run)
