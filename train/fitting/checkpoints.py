"""Checkpoints, by which interrupted training resumes and gives the same result."""

import json
import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from napari_ufcmil.base.file_format import Arrays, Format, read_if_valid
from napari_ufcmil.base.files import require_writable, text_digest

from .curve import Epoch
from .optimiser import Optimiser

_SAVE_EVERY_SECONDS = 5.0


@dataclass
class StageState:
    """The progress of one stage of training. `random_state` is its NumPy generator's."""

    epochs: list[Epoch] = field(default_factory=list)
    finished: bool = False
    kept_epoch: int = 0
    random_state: str = ""

    @property
    def lowest_loss(self) -> float:
        losses = (epoch.validation_loss for epoch in self.epochs)
        return min((loss for loss in losses if loss is not None), default=math.inf)


CHECKPOINT_FORMAT = Format("checkpoint", 2, StageState, "Delete it.")


class CheckpointFolder:
    """The folder of a run's checkpoints, if it has one, and the learning `curve` so far.

    With `announce`, resuming from a checkpoint is logged.
    """

    def __init__(self, folder: Path | None = None, announce: bool = True) -> None:
        self.folder, self.announce = folder, announce
        self.curve: list[Epoch] = []

    def path(self, stage: str, key: object) -> Path | None:
        """A stage's checkpoint file, named by a `key` of all that decides its outcome."""
        return self.folder and self.folder / f"{text_digest(stage, key)}.safetensors"

    def clear(self) -> None:
        if self.folder and self.folder.is_dir():
            require_writable(self.folder)  # which clears what a killed run left half written
            for path in self.folder.glob("?" * 32 + ".safetensors"):
                path.unlink(missing_ok=True)
            with suppress(OSError):  # the user's own files stay
                self.folder.rmdir()


class TrainingStage:
    """A resumable series of epochs, whose checkpoint is named by `name` and `key`.

    If that checkpoint exists, the constructor restores the weights, the optimiser and the random
    generators. `kept` is for a copy of the best weights so far.
    """

    def __init__(
        self,
        folder: CheckpointFolder,
        name: str,
        key: object,
        optimiser: Optimiser,
        random: np.random.Generator,
    ) -> None:
        self._folder, self._name, self._path = folder, name, folder.path(name, key)
        self._optimiser, self._random = optimiser, random
        self._saved_at = time.monotonic()
        self.state = StageState()
        self.kept: dict[str, Tensor] = {}
        if self._path and self._path.exists():
            self._restore(self._path)

    def remaining(self, epochs: int) -> range:
        """The numbers of the epochs that are still to run, out of `epochs`."""
        return range(0) if self.state.finished else range(len(self.state.epochs), epochs)

    def record(self, loss: float, validation_loss: float | None = None) -> None:
        self.state.epochs.append(Epoch(self._name, loss, validation_loss))

    def save_periodically(self) -> None:
        if time.monotonic() - self._saved_at >= _SAVE_EVERY_SECONDS:
            self._save()

    def finish(self) -> None:
        if not self.state.finished:
            self.state.finished, self.kept = True, {}
            self._save()
        self._folder.curve += self.state.epochs

    def _save(self) -> None:
        if self._path is None:
            return
        parts = {
            "weights": self._optimiser.module.state_dict(),
            "kept": self.kept,
            "optimiser": self._optimiser.state(),
            "random": _torch_random_states(self._optimiser.device),
        }
        arrays = {
            f"{part}/{name}": value.detach().cpu().numpy()
            for part, values in parts.items()
            for name, value in values.items()
        }
        self.state.random_state = json.dumps(self._random.bit_generator.state)
        CHECKPOINT_FORMAT.write(self._path, self.state, arrays)
        self._saved_at = time.monotonic()

    def _restore(self, path: Path) -> None:
        log = logging.getLogger("ufcmil")
        if (stored := read_if_valid(CHECKPOINT_FORMAT.read, path)) is None:
            log.warning(f"{path}: not a usable checkpoint, so this part of training starts again.")
            return
        self.state, arrays = stored
        self._optimiser.module.load_state_dict(_part(arrays, "weights"))
        self.kept = _part(arrays, "kept")
        self._optimiser.restore(_part(arrays, "optimiser"))
        for kind, state in _part(arrays, "random").items():
            own = () if kind == "cpu" else (self._optimiser.device,)
            (torch if kind == "cpu" else getattr(torch, kind)).set_rng_state(state, *own)
        self._random.bit_generator.state = json.loads(self.state.random_state)
        if self._folder.announce:
            log.info(f"Resuming: {len(self.state.epochs)} {self._name} epochs are done.")


def _torch_random_states(device: torch.device) -> dict[str, Tensor]:
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = getattr(torch, device.type).get_rng_state(device)
    return states


def _part(arrays: Arrays, part: str) -> dict[str, Tensor]:
    split = ((*name.partition("/"), array) for name, array in arrays.items())
    return {name: torch.tensor(array) for first, _, name, array in split if first == part}
