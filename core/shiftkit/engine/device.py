"""Choosing a device and a precision, and tuning the process for them."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from huggingface_hub import constants as hub

from shiftkit.errors import ShiftkitError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
SECONDS_IN_A_DAY = 24 * 60 * 60


def choose_device(name: str) -> torch.device:
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    available = ["cpu", *(["cuda", *gpus] if gpus and torch.cuda.is_available() else [])]
    if name == "auto":
        return torch.device("cuda" if "cuda" in available else "cpu")
    if name not in available:
        raise ShiftkitError(f"device: '{name}' is not available. Use {' or '.join(available)}.")
    return torch.device(name)


def choose_precision(name: str, device: torch.device) -> str:
    """By default, bf16 where the hardware has instructions for it; emulated, it is slower."""
    if name != "auto":
        return name
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "bf16" if native else "fp32"


@contextmanager
def tuned_and_repeatable(device: torch.device) -> Iterator[None]:
    """Inside, a seed fixes the result. Afterwards, the caller's random state is as it was."""
    _tune_allocator()
    limit_hub_timeout()
    gpus = range(torch.cuda.device_count()) if device.type == "cuda" else []
    cudnn = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    # A caller's inference mode would break training, and predictors that take gradients.
    with torch.random.fork_rng(gpus), cudnn, torch.inference_mode(False):
        yield


@contextmanager
def memory_advice(setting: str) -> Iterator[None]:
    """Turns running out of memory into an error that names what to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch's allocator for the CPU raises a plain RuntimeError.
        on_cpu = "DefaultCPUAllocator" in str(error)
        if not (on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise ShiftkitError(f"there is not enough memory. Lower {setting}.") from error


def limit_hub_timeout() -> None:
    """A timeout of years, which some set to mean none, overflows as the hub's client connects."""
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, SECONDS_IN_A_DAY)


@cache
def _tune_allocator() -> None:
    """By default, glibc returns each large tensor to the system and faults it in again."""
    if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads it when it first allocates
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(M_TRIM_THRESHOLD, (1 << 31) - 1)
