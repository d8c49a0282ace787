"""The files of a run. The first fold's are at the top of its folder, and the others' in folds/."""

from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path

from ..evaluation.reports.page import remove_report


class FoldFolder:
    """The paths of one fold's files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = folder / "model.ufcmil"
        self.splits = folder / "splits.csv"
        self.curve = folder / "curve.safetensors"


class RunFolder(FoldFolder):
    """The paths of a run's files, which include those of its first fold."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.cohort = folder / "cohort.safetensors"
        self.encoder = folder / "encoder.safetensors"
        self.checkpoints = folder / "checkpoints"
        self.metrics = folder / "metrics.json"

    def fold(self, number: int) -> FoldFolder:
        """A fold's files. Folds count from 1."""
        return self if number == 1 else FoldFolder(self.folder / "folds" / str(number))

    def fitted_folds(self) -> list[FoldFolder]:
        """The first fold, and each further one that has a model."""
        return [self, *takewhile(lambda fold: fold.model.exists(), map(self.fold, count(2)))]

    def remove_further_folds(self) -> None:
        for fold in reversed(self.fitted_folds()[1:]):
            for path in (fold.model, fold.splits, fold.curve):
                path.unlink(missing_ok=True)
            with suppress(OSError):  # the user's own files stay
                fold.folder.rmdir()
                fold.folder.parent.rmdir()

    def remove_evaluation(self) -> None:
        """Remove an earlier model's metrics and report, which would be taken for the new one's."""
        self.metrics.unlink(missing_ok=True)
        remove_report(self.folder)
