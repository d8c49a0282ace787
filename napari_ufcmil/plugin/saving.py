"""Reviews that could not be saved. They are tried again, whether or not they are still listed."""

from contextlib import suppress

from qtpy.QtCore import QObject, QTimer, Signal

from ..base.errors import UfcmilError
from ..reviews.review_file import ReviewFile

_RETRY_MS = 5000


class Unsaved(QObject):
    retried = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.files: set[ReviewFile] = set()
        self._timer = QTimer(self, interval=_RETRY_MS, timeout=self._retry)

    def __bool__(self) -> bool:
        return bool(self.files)

    def watch(self, file: ReviewFile | None) -> None:
        if file and file.unsaved:
            self.files.add(file)
            self._timer.start()

    def save(self) -> None:
        for file in self.files:
            with suppress(UfcmilError):
                if file.unsaved:
                    file.save()
        self.files = {file for file in self.files if file.unsaved}
        if not self.files:
            self._timer.stop()

    def _retry(self) -> None:
        self.save()
        self.retried.emit()
