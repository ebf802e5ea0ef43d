"""An accelerator, reached only through the array API standard, with every transfer explicit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.params import require


@dataclass(frozen=True)
class Device:
    xp: Any  # The array namespace.
    place: Any  # That namespace's own name for the device.
    tile_entries: int = 1 << 27  # The most that one temporary array holds.

    def put(self, values: Array) -> Any:
        return self.xp.asarray(values, device=self.place)

    @cached_property
    def has_true_float32(self) -> bool:
        """False where matrix products drop bits (TF32), in which case float64 is used instead."""
        probe = np.full((256, 256), 1 + 2.0**-20, np.float32)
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
        return np.from_dlpack(values, device="cpu")
    return values


@cache
def _cuda() -> Device:
    try:
        import cupy
        from array_api_compat import cupy as xp
    except ImportError as error:
        raise InputError(
            f"device='cuda' needs CuPy ({error}). Install it with "
            "pip install 'zerogap[cuda]', or use device='cpu'."
        ) from None
    if not cupy.cuda.is_available():
        raise InputError(
            "device='cuda' found no GPU: install NVIDIA's driver for CUDA 12, or use device='cpu'."
        )
    return Device(xp, cupy.cuda.Device())


DEVICES: dict[str, Callable[[], Device | None]] = {"cpu": lambda: None, "cuda": _cuda}


def open_device(name: str) -> Device | None:
    """None for the CPU. A device that is not there is an error, never a quiet change of plan."""
    require("device", name, isinstance(name, str) and name in DEVICES, "'cpu' or 'cuda'")
    return DEVICES[name]()
