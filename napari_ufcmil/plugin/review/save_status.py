"""Whether the reader's reviews are saved. A save that fails is tried again every few seconds."""

from pathlib import Path

from psygnal import Signal

from ...reviews.storage.saver import LogSaver
from ..common.tasks import TaskManager

_RETRY_MS = 3000
# What has not reached the slides' disk by then is still in this computer's outbox.
_FLUSH_SECONDS = 5


class SaveStatus:
    """Follows the `LogSaver`, which writes on its own threads, from the main thread."""

    attempted = Signal()  # a save has succeeded or failed
    unsaved_changed = Signal()

    def __init__(self, saver: LogSaver, tasks: TaskManager) -> None:
        self._saver = saver
        self._announced: list[Path] = []
        saver.on_saved = lambda: tasks.post(self._on_attempt)
        tasks.repeat(saver.retry, _RETRY_MS)

    @property
    def unsaved(self) -> list[Path]:
        """The slides whose reviews no disk would take."""
        return sorted({log.slide for log in self._saver.logs if log.unsaved})

    def secure(self) -> bool:
        """Whether everything is on some disk. It waits for the slides' only if this one fails."""
        return self._save(0) or self.flush()

    def flush(self) -> bool:
        """Save all that can be saved now. Returns whether that was everything."""
        return self._save(_FLUSH_SECONDS)

    def _save(self, seconds: float) -> bool:
        self._saver.retry()
        self._saver.flush(seconds)
        return all(log.on_disk for log in self._saver.logs)

    def _on_attempt(self) -> None:
        self.attempted.emit()
        if (unsaved := self.unsaved) != self._announced:
            self._announced = unsaved
            self.unsaved_changed.emit()
