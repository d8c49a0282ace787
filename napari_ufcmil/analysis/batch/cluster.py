"""Runs slides as Dask tasks. The workers share a file system, so only paths and rows are sent."""

import logging
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import dask
import torch
from distributed import Client, Future, KilledWorker, LocalCluster, as_completed, get_worker

from ...base.device import choose_device, usable_cores
from ...base.errors import CrashError, SlideError, UfcmilError
from ...base.progress import Progress, no_progress
from .look_ahead import Opener
from .workers import Workers

_CONNECT_SECONDS = 20

_log = logging.getLogger("ufcmil")


class DaskWorkers(Workers):
    """The workers of a cluster. Dask gives the slide of a worker that dies to another."""

    def __init__(self, client: Client, device: str) -> None:
        self._client, self._device = client, device
        self._run = uuid.uuid4().hex  # a cluster outlives a run, and a file's content may not

    def ask(self, make: Callable[[str], Any], question: Callable[[Any], Any]) -> Any:
        return self._answer(self._submit(make, question))

    def ahead(self, opener: Opener, items: Sequence[Any]) -> AbstractContextManager[Opener]:
        return nullcontext(opener)  # any worker may get any slide

    def each(
        self,
        make: Callable[[str], Any],
        task: Callable[[Any, Any, Progress], Any],
        items: Sequence[Any],
        progress: Progress,
        stage: str,
    ) -> Iterator[tuple[int, Any]]:
        futures = {self._submit(make, task, item, no_progress): n for n, item in enumerate(items)}
        suspects = []
        progress(stage, 0, len(items))
        for done, future in enumerate(as_completed(futures, self._client.loop), 1):
            progress(stage, done, len(items))
            if isinstance(answer := self._answer_or_failure(future), CrashError):
                suspects.append(futures[future])
            else:
                yield futures[future], answer
        # A slide may only have shared its workers with the one that killed them.
        for index in suspects:
            answer = self._answer_or_failure(self._submit(make, task, items[index], no_progress))
            crashed = isinstance(answer, CrashError)
            yield index, CrashError(f"{items[index].path}: {answer}") if crashed else answer

    def _submit(self, make: Callable[[str], Any], function: Callable, *arguments: Any) -> Future:
        # Packed, because Dask would take a list or a tuple among them for a graph of its own.
        work = pickle.dumps((function, arguments))
        tool = (self._run, pickle.dumps(make), self._device)
        return self._client.submit(_on_worker, *tool, work, pure=False)

    def _answer_or_failure(self, future: Future) -> Any:
        try:
            return self._answer(future)
        except SlideError as error:
            return error

    def _answer(self, future: Future) -> Any:
        try:
            return future.result()
        except UfcmilError:
            raise
        except KilledWorker as error:
            raise CrashError(
                "every worker that took it died; memory may have run out. "
                "Run it alone, or give the workers more memory."
            ) from error
        except CancelledError as error:
            raise UfcmilError(
                "The Dask scheduler has gone. Start it and run again: what is encoded is kept."
            ) from error
        except Exception as error:
            raise UfcmilError(
                f"A worker failed ({type(error).__name__}: {error}). Check that the workers have "
                "this release of napari-ufcmil, and see the same files under the same paths."
            ) from error


@contextmanager
def local_workers(count: int, device: str) -> Iterator[DaskWorkers]:
    """Start workers on this computer. They share the cores, and take the GPUs in turn."""
    choose_device(device)
    threads = str(max(1, usable_cores() // count))
    shares = {f"{library}_NUM_THREADS": threads for library in ("OMP", "MKL", "OPENBLAS")}
    options = {
        "n_workers": count,
        "threads_per_worker": 1,
        "memory_limit": 0,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        # Throwaway certificates: a Dask port runs the code of whoever can connect to it.
        "security": True,
        "silence_logs": logging.CRITICAL,
    }
    settings = {
        "distributed.nanny.pre-spawn-environ": shares,
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with dask.config.set(settings), LocalCluster(**options) as cluster, Client(cluster) as client:
        yield DaskWorkers(client, device)


@contextmanager
def scheduled_workers(address: str, device: str) -> Iterator[DaskWorkers]:
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # a bad address fails in many ways
        raise UfcmilError(
            f"{address}: no Dask scheduler answers there ({error}). "
            "Give the address that it printed, such as tcp://host:8786."
        ) from error
    with client:
        if not client.nthreads():
            _log.info(f"The scheduler at {address} has no workers yet. Waiting for one.")
        yield DaskWorkers(client, device)


def device_for(worker_name: object, device: str, gpus: int) -> str:
    """Return a worker's device. Local workers, whose names are numbers, take the GPUs in turn."""
    if device in ("auto", "cuda") and gpus > 1 and isinstance(worker_name, int):
        return f"cuda:{worker_name % gpus}"
    return device


def _on_worker(run: str, make: bytes, device: str, work: bytes) -> Any:
    function, arguments = pickle.loads(work)
    gpus = torch.cuda.device_count() if device != "cpu" and choose_device().type == "cuda" else 0
    own_device = device_for(get_worker().name, device, gpus)
    return function(_tool(run, make, own_device), *arguments)


@lru_cache(maxsize=1)
def _tool(run: str, make: bytes, device: str) -> Any:
    return pickle.loads(make)(device)
