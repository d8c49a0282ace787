"""Stand-ins for the viewer's child processes, which run the same servers on a thread.

Each real one spends some ten seconds importing torch, which the tests have already done.
"""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from napari_ufcmil.analysis.process import server as analysis_server
from napari_ufcmil.analysis.process.client import AnalysisProcess
from ufcmil_train.process import server as window_server
from ufcmil_train.process.client import TrainingProcess
from ufcmil_train.teaching import live

_DROP = object()


class Dropped(BaseException):
    pass


class OnThread:
    alive, stalled = True, ()

    def __init__(self):
        self._pool = ThreadPoolExecutor(1, "in-process")

    def follow(self, request, reply=tuple):
        notes, replies = SimpleQueue(), SimpleQueue()

        def say(note):
            notes.put(note)
            if (answer := replies.get()) is _DROP or not self.alive:
                raise Dropped
            return answer

        work = self._pool.submit(type(self).serve, say, request)
        work.add_done_callback(notes.put)
        try:
            while (note := notes.get()) is not work:
                yield note
                replies.put(reply())
            if self.alive:
                yield work.result()
        finally:
            replies.put(_DROP)

    def stop(self):
        self.alive = False


class Analysis(OnThread, AnalysisProcess):
    serve = analysis_server._analyse


class Training(OnThread, TrainingProcess):
    serve = window_server._answer


def stand_in(monkeypatch):
    analysis_server._analyser.cache_clear()  # they hold the cache folder of an earlier test
    live._kept.cache_clear()
    monkeypatch.setattr("napari_ufcmil.plugin.background.new_process", Analysis)
    for module in ("teaching", "controls.improve_dialog"):
        monkeypatch.setattr(f"napari_ufcmil.plugin.{module}.TrainingProcess", Training)
