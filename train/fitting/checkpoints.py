"""Training that carries on after an interruption, and ends as it would have without one."""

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

from napari_ufcmil.base.container import Arrays, Format, if_sound
from napari_ufcmil.base.files import require_writable, text_digest

from .curve import Epoch
from .descent import Descent

_SAVE_EVERY_SECONDS = 5.0


@dataclass
class Standing:
    """How far one stage of training has come. `shuffler` is its numpy generator's state."""

    epochs: list[Epoch] = field(default_factory=list)
    finished: bool = False
    kept_epoch: int = 0
    shuffler: str = ""

    @property
    def lowest(self) -> float:
        losses = (epoch.validation_loss for epoch in self.epochs)
        return min((loss for loss in losses if loss is not None), default=math.inf)


CHECKPOINT_FORMAT = Format("checkpoint", 1, Standing, "Delete it.")


class Journal:
    """Keeps each stage's checkpoint in `folder`, if given, and the learning curve in `curve`."""

    def __init__(self, folder: Path | None = None, announce: bool = True) -> None:
        self.folder, self.announce = folder, announce
        self.curve: list[Epoch] = []

    def path(self, stage: str, settings: object) -> Path | None:
        """A stage's checkpoint file, named by all the `settings` that decide its outcome."""
        return self.folder and self.folder / f"{text_digest(stage, settings)}.safetensors"

    def clear(self) -> None:
        if self.folder and self.folder.is_dir():
            require_writable(self.folder)  # which clears what a killed run left half written
            for path in self.folder.glob("?" * 32 + ".safetensors"):
                path.unlink(missing_ok=True)
            with suppress(OSError):  # the user's own files stay
                self.folder.rmdir()


class Stage:
    """A run of epochs. Made anew, it puts the weights, the optimiser and chance back as they were.

    `kept` is for a copy of the best weights so far.
    """

    def __init__(
        self,
        journal: Journal,
        name: str,
        settings: object,
        descent: Descent,
        shuffler: np.random.Generator,
    ) -> None:
        self._journal, self._name, self._path = journal, name, journal.path(name, settings)
        self._descent, self._shuffler = descent, shuffler
        self._saved_at = time.monotonic()
        self.standing = Standing()
        self.kept: dict[str, Tensor] = {}
        if self._path and self._path.exists():
            self._restore(self._path)

    def remaining(self, epochs: int) -> range:
        return range(0) if self.standing.finished else range(len(self.standing.epochs), epochs)

    def record(self, loss: float, validation_loss: float | None = None) -> None:
        self.standing.epochs.append(Epoch(self._name, loss, validation_loss))

    def save_now_and_then(self) -> None:
        if time.monotonic() - self._saved_at >= _SAVE_EVERY_SECONDS:
            self._save()

    def finish(self) -> None:
        if not self.standing.finished:
            self.standing.finished, self.kept = True, {}
            self._save()
        self._journal.curve += self.standing.epochs

    def _save(self) -> None:
        if self._path is None:
            return
        parts = {
            "weights": self._descent.module.state_dict(),
            "kept": self.kept,
            "descent": self._descent.state(),
            "chance": _chance(self._descent.device),
        }
        arrays = {
            f"{part}/{name}": value.detach().cpu().numpy()
            for part, values in parts.items()
            for name, value in values.items()
        }
        self.standing.shuffler = json.dumps(self._shuffler.bit_generator.state)
        CHECKPOINT_FORMAT.write(self._path, self.standing, arrays)
        self._saved_at = time.monotonic()

    def _restore(self, path: Path) -> None:
        log = logging.getLogger("ufcmil")
        if (stored := if_sound(CHECKPOINT_FORMAT.read, path)) is None:
            log.warning(f"{path}: not a usable checkpoint, so this part of training starts again.")
            return
        self.standing, arrays = stored
        self._descent.module.load_state_dict(_part(arrays, "weights"))
        self.kept = _part(arrays, "kept")
        self._descent.restore(_part(arrays, "descent"))
        for kind, state in _part(arrays, "chance").items():
            own = () if kind == "cpu" else (self._descent.device,)
            (torch if kind == "cpu" else getattr(torch, kind)).set_rng_state(state, *own)
        self._shuffler.bit_generator.state = json.loads(self.standing.shuffler)
        if self._journal.announce:
            log.info(f"Resuming: {len(self.standing.epochs)} {self._name} epochs are done.")


def _chance(device: torch.device) -> dict[str, Tensor]:
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = getattr(torch, device.type).get_rng_state(device)
    return states


def _part(arrays: Arrays, part: str) -> dict[str, Tensor]:
    split = ((*name.partition("/"), array) for name, array in arrays.items())
    return {name: torch.tensor(array) for first, _, name, array in split if first == part}
