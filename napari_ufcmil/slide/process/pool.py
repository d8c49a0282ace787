"""Spreads the reads of one slide over several decoding processes."""

import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...base.child_process import allowed_cores
from ...base.files import changed_slide_error
from .remote import RemoteDecoder

# Decoders hold Python's lock for about a quarter of their time, so one process feeds four cores.
_READS_AT_ONCE = 4


class DecoderPool:
    """The `DecoderHandle` of a slide, which opens it in a further process when the others are busy.

    So decoding keeps ahead of a GPU or of many cores, and a few readers start no more processes.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._absolute = path, path.absolute()
        first = RemoteDecoder(path, self._absolute, 0)
        self._decoders, self._reads = {0: first}, [0] * max(1, allowed_cores() // _READS_AT_ONCE)
        self._counting, self._opening = threading.Lock(), [threading.Lock() for _ in self._reads]
        self.info = first.info

    def apply(self, function: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        with self._counting:
            loads = [max(each, _READS_AT_ONCE - 1) for each in self._reads]
            self._reads[number := loads.index(min(loads))] += 1
        try:
            return self._decoder(number).apply(function, *arguments)
        finally:
            with self._counting:
                self._reads[number] -= 1

    def reopen(self) -> bool:
        return all(each.reopen() for each in list(self._decoders.values()))

    def close(self) -> None:
        for each in list(self._decoders.values()):
            each.close()

    def _decoder(self, number: int) -> RemoteDecoder:
        with self._opening[number]:
            if number not in self._decoders:
                further = RemoteDecoder(self._path, self._absolute, number)
                if further.info != self._decoders[0].info:
                    raise changed_slide_error(self._path)
                self._decoders[number] = further
        return self._decoders[number]
