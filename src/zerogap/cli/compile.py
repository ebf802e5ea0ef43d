"""`zerogap compile`."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from zerogap.errors import InputError
from zerogap.text import printable


def compile_ahead(*models: Path) -> None:
    """Fill the cache of machine code, as in a container's build, so that no later run waits.

    The code is for this processor. To run on others too, set NUMBA_CPU_NAME and NUMBA_CPU_FEATURES,
    both now and there. NUMBA_CACHE_DIR names the folder, likewise.

    Parameters
    ----------
    models
        .zg files, or models of LIBSVM or LIBLINEAR: compile only what predicting with these needs.
        By default, all that fits and predictions need, which takes minutes.
    """
    from zerogap.cli import workload
    from zerogap.formats.zg import load_model
    from zerogap.runtime.jit import CACHE_USE

    steps: dict[str, Callable[[], None]] = {
        str(path): partial(workload.serve, load_model(path)) for path in models
    }
    for name, step in (steps or workload.FITS).items():
        before, CACHE_USE.failure = CACHE_USE.compiled, None
        with warnings.catch_warnings(action="ignore"):  # They would be about made-up rows.
            step()
        if (failure := CACHE_USE.failure) is not None:
            raise InputError(
                f"The machine code cannot be stored: {failure}. "
                "Set NUMBA_CACHE_DIR to a folder that can be written, here and where it will run."
            )
        count = CACHE_USE.compiled - before
        print(
            printable(f"{name}: compiled {count or 'no'} function{'s' * (count != 1)}."), flush=True
        )
    if not CACHE_USE.folders:
        print("These models predict without compiled code.")
        return
    print(printable(f"The machine code is under {os.path.commonpath(CACHE_USE.folders)}."))
    print(printable(_target()))


def _target() -> str:
    from llvmlite.binding import get_host_cpu_name
    from numba.core import config

    if config.CPU_NAME is None or config.CPU_FEATURES is None:
        return (
            f"It is for this processor ({get_host_cpu_name()}), and another would compile again. "
            "To prevent that, set both NUMBA_CPU_NAME and NUMBA_CPU_FEATURES."
        )
    return (
        f"It serves wherever NUMBA_CPU_NAME={config.CPU_NAME} "
        f"and NUMBA_CPU_FEATURES={config.CPU_FEATURES} are set."
    )
