"""Choosing the torch device, the numeric precision and the number of cores."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from .child_process import allowed_cores
from .errors import UfcmilError
from .gpu import cuda_works, why_no_cuda
from .settings import Precision

_log = logging.getLogger("ufcmil")
_CUDA = torch.device("cuda")
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str = "auto") -> torch.device:
    """Return the device of this name. `auto` takes a CUDA that works, then MPS, then the CPU."""
    if name == "auto":
        if cuda_works(_CUDA):
            return _CUDA
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise UfcmilError(f"Unknown device {name!r}. Use auto, cpu, mps, cuda or cuda:N.")
    device = torch.device(name)
    absent = device.type == "mps" and not torch.backends.mps.is_available()
    if device.type == "cuda" and not cuda_works(device):
        beyond_the_last = 0 < torch.cuda.device_count() <= (device.index or 0)
        if not beyond_the_last and (cause := why_no_cuda(device)):
            raise UfcmilError(f"Device {name} cannot be used: {cause} Or use --device cpu.")
        absent = True
    if absent:
        raise UfcmilError(f"Device {name} is not available here. Use --device auto or cpu.")
    return device


def idle_gpu_warning(device_name: str) -> str | None:
    """A warning that an NVIDIA GPU is there but cannot be used, and why; otherwise None."""
    device = choose_device(device_name)
    if device_name == "auto" and device.type == "cpu" and (cause := why_no_cuda(_CUDA)):
        return f"The NVIDIA GPU is not used, and the CPU is slower: {cause}"
    return None


def warn_if_gpu_is_idle(device_name: str) -> None:
    if note := idle_gpu_warning(device_name):
        _log.warning(note)


def usable_cores() -> int:
    """Count the cores for arithmetic, as torch does: it respects OMP_NUM_THREADS."""
    return min(torch.get_num_threads(), allowed_cores())


@contextmanager
def on_one_core() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def fastest_precision(device: torch.device) -> Precision:
    """Choose mixed precision on CUDA, and full precision elsewhere."""
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"


def usable_precision(wanted: Precision, device: torch.device) -> Precision:
    """The precision that a model was calibrated at, if this device has it; else fp32."""
    if wanted == "int8":  # every device can do that encoder's arithmetic
        return wanted
    fastest = fastest_precision(device)
    return wanted if wanted == fastest or (wanted, fastest) == ("fp16", "bf16") else "fp32"


def require_precision(wanted: Precision, device: torch.device) -> None:
    if usable_precision(wanted, device) != wanted:
        raise UfcmilError(
            f"The device {device} cannot compute at {wanted}. Choose --precision fp32 or int8."
        )


def is_out_of_memory(error: RuntimeError) -> bool:
    # Apple's MPS and the CPU raise a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError) or bool(
        re.search("out of memory|can't allocate memory", str(error))
    )


@contextmanager
def computing_at(precision: Precision, device: torch.device) -> Iterator[None]:
    """Run a block at a precision. int8 is for encoders alone, and here means fp32."""
    with ExitStack() as stack:
        if precision in _DTYPES:
            stack.enter_context(torch.autocast(device.type, _DTYPES[precision]))
        elif device.type == "cuda":
            # By default cuDNN rounds fp32 convolutions to TF32, which the CPU does not.
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        try:
            yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UfcmilError(
                f"The device {device} ran out of memory. Close other programs that use it, "
                "or choose the device cpu."
            ) from error
