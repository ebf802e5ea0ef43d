"""The one way in which functions are compiled."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _PromptCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, less the 0.3 s in which it readies a compiler that a hit never uses."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return super().load_overload(signature, _Readied(context))


class _Readied:
    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _compile(function: Function, **options: object) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder can be written.
        dispatcher._cache = _PromptCache(function)
    return cast(Function, dispatcher)


def compiled(function: Function) -> Function:
    """Compile with exact IEEE arithmetic, cached on disk and free of the interpreter lock."""
    return _compile(function)


def vectorised(function: Function) -> Function:
    """As `compiled`, but sums may be reordered and fused. NaN and infinity keep their meaning."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def allocation_free(function: Function) -> Function:
    """As `compiled`, without reference counts, which threads that share an array fight over."""
    return _compile(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A part of other compiled functions. It neither allocates nor returns an array."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause of a first fit, once, to a person at a terminal."""

    pending = True

    def on_start(self, started: Any) -> None:
        if self.pending and started.data["dispatcher"].py_func.__module__.startswith("zerogap."):
            self.pending = False
            if sys.stderr is not None and sys.stderr.isatty():
                print(
                    "zerogap: compiling for this processor; later runs skip this.", file=sys.stderr
                )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
