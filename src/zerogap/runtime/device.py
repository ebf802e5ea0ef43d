"""An accelerator, reached only through the array API standard, with every transfer explicit."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.params import require
from zerogap.runtime.limits import caller

_LARGEST_TILE, _SMALLEST_TILE = 1 << 27, 1 << 12  # Entries.
# A tile's formula holds up to six float64 arrays at once, and half of the memory is left alone.
_BYTES_PER_ENTRY = 6 * 8 * 2
_DLPACK_CPU = 1, 0
_INSTALL = "pip install 'zerogap[cuda12]' or 'zerogap[cuda13]', for your version of CUDA"


@dataclass(frozen=True, eq=False)
class Device:
    xp: Any  # The array namespace.
    place: Any  # That namespace's own name for the device.
    free_bytes: Callable[[], float] = lambda: math.inf
    made_current: Callable[[], AbstractContextManager[Any]] = nullcontext  # In this thread.
    # Makes one launch of a function of elementwise operations that ends in a sum.
    fuse: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function
    _lock: AbstractContextManager[Any] = field(default_factory=threading.RLock)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around all work on it. Threads take turns, so that only one's tiles take memory."""
        with self._lock, self.made_current():
            yield

    def tile_entries(self) -> int:
        """The most that one temporary array may hold, given the memory that is free now."""
        return int(np.clip(self.free_bytes() / _BYTES_PER_ENTRY, _SMALLEST_TILE, _LARGEST_TILE))

    def put(self, values: Array) -> Any:
        return self.xp.asarray(values, device=self.place)

    @cached_property
    def has_true_float32(self) -> bool:
        """False where matrix products drop bits (TF32), in which case float64 is used instead."""
        probe = np.full((256, 256), 1 + 2.0**-20, np.float32)
        with self.in_use():
            product = self.put(probe) @ self.put(np.eye(256, dtype=np.float32))
            return np.array_equal(on_host(product), probe)


def on_host(values: Any) -> Any:
    """A device's or Polars' array as NumPy's (or SciPy's, if sparse); anything else as it is."""
    if isinstance(values, np.ndarray):
        return values
    if type(values).__module__.startswith("cupy"):
        return values.get()
    if type(values).__module__.startswith("polars"):
        from zerogap.runtime.forks import with_polars

        return with_polars(np.asarray, values)
    if hasattr(values, "__array_namespace__") and hasattr(values, "__dlpack__"):
        is_here = values.__dlpack_device__() == _DLPACK_CPU
        return np.from_dlpack(values if is_here else _SentToHost(values))
    return values


def download(values: Any, out: Array) -> None:
    """A device's array into a contiguous one of the host. CuPy can skip the copy between."""
    if hasattr(values, "get"):
        values.get(out=out)
    else:
        out[...] = on_host(values)


@dataclass(frozen=True)
class _SentToHost:
    """Asks an array to come to the host, which not every NumPy's `from_dlpack` can."""

    values: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.values.__dlpack__(**options | {"dl_device": _DLPACK_CPU})


# CUDA starts every thread on the first GPU, so our own threads look up their caller's choice.
_chosen_gpus: WeakKeyDictionary[threading.Thread, int] = WeakKeyDictionary()


def _cuda() -> Device:
    """The GPU that is current in the user's thread, as `with cupy.cuda.Device(1)` sets it."""
    try:
        import cupy
        from array_api_compat import cupy as xp
    except ImportError as error:
        raise InputError(
            f"device='cuda' needs CuPy ({error}). Install it with {_INSTALL}, or use device='cpu'."
        ) from None
    try:
        number = cupy.cuda.runtime.getDevice()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise InputError(
            f"device='cuda' found no GPU ({error}). Install NVIDIA's driver for CuPy's version of "
            "CUDA, or use device='cpu'."
        ) from None
    if caller.thread is None:
        _chosen_gpus[threading.current_thread()] = number
    else:
        number = _chosen_gpus.get(caller.thread, number)
    return _gpu(cupy, xp, number)


@cache
def _gpu(cupy: Any, xp: Any, number: int) -> Device:
    handle = partial(cupy.cuda.Device, number)

    def free_bytes() -> float:
        with handle() as gpu:
            pool = cupy.get_default_memory_pool()  # What it keeps for reuse, CUDA counts as taken.
            allowed = (pool.get_limit() or math.inf) - pool.used_bytes()
            return float(min(gpu.mem_info[0] + pool.free_bytes(), allowed))

    return Device(xp, handle(), free_bytes, handle, cupy.fuse)


DEVICES: dict[str, Callable[[], Device | None]] = {"cpu": lambda: None, "cuda": _cuda}


def open_device(name: str) -> Device | None:
    """None for the CPU. A device that is not there is an error, never a quiet change of plan."""
    require("device", name, isinstance(name, str) and name in DEVICES, "'cpu' or 'cuda'")
    return DEVICES[name]()
