"""The command-line options that say where a batch of slides is processed."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated

from ...base.errors import UfcmilError
from ...terminal.options import DeviceOption, option
from .workers import Workers


@dataclass(frozen=True)
class ComputeOptions:
    """The options for where slides are processed: on this computer, or on a Dask cluster."""

    device: DeviceOption = "auto"
    workers: Annotated[
        int, option("The number of worker processes. They are spread over the GPUs.", min=1)
    ] = 1
    scheduler: Annotated[
        str | None, option("Use the workers of this Dask scheduler.", metavar="ADDRESS")
    ] = None

    def __post_init__(self) -> None:
        if self.scheduler and self.workers > 1:
            raise UfcmilError(
                "--workers starts processes here, and --scheduler uses a cluster's. "
                "Give one of them."
            )

    def open(self) -> AbstractContextManager[Workers]:
        """Start the workers, or connect to them."""
        if not self.scheduler and self.workers <= 1:
            return nullcontext(Workers(self.device))
        from .cluster import local_workers, scheduled_workers  # Dask is slow to import

        if self.scheduler:
            return scheduled_workers(self.scheduler, self.device)
        return local_workers(self.workers, self.device)
