"""The one way in which functions are compiled."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import config, event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_IS_JIT_DISABLED = bool(config.DISABLE_JIT)


def _source_digest() -> str:
    """Of the whole package, since machine code holds constants and functions of other files."""
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(_PACKAGE):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py") and not name.startswith("."):  # An editor's lock may end so.
                with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123  Quicker.
                    digest.update(name.encode() + b"\0" + file.read())
    return digest.hexdigest()[:16]


_SOURCE_DIGEST = _source_digest()  # Now, since an upgrade may come while this process runs.


class _CacheFiles(IndexDataCacheFile):  # type: ignore[misc]
    """One function's files. A damaged one counts as absent, and is written anew."""

    def save(self, key: Any, code: Any) -> None:
        content = self._dump((key, code))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # Unpickling damaged bytes can raise anything.
            checksum, content = super().load(key)
            if checksum == hashlib.sha256(content).digest():
                # Two processes that compile at once can give one file name to two signatures.
                saved_key, code = pickle.loads(content)
                return code if saved_key == key else None
        return None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}


class _PromptCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, less the 0.3 s in which it readies a compiler that a hit never uses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        name = f"{self._impl.filename_base}.{_SOURCE_DIGEST}"
        self._cache_file = _CacheFiles(self.cache_path, name, stamp)

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):  # A full disk, say: the next process compiles again.
            super().save_overload(signature, code)
            if self._py_func.__module__.startswith("zerogap."):  # Then all in its folder is ours.
                for path in Path(self.cache_path).glob("*.nb[ic]*"):
                    if _SOURCE_DIGEST not in path.name:
                        path.unlink(missing_ok=True)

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


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is left to the user's own functions: ours have no form in plain Python."""
    with global_compiler_lock:
        setting, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            yield
        finally:
            config.DISABLE_JIT = setting


def _compile(function: Function, **options: object) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    if _IS_JIT_DISABLED:
        with _jit_enabled():
            dispatcher = numba.njit(**options)(function)
        # Numba compiles its own versions of NumPy's functions along with ours.
        dispatcher.compile = _jit_enabled()(dispatcher.compile)
    else:
        dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder can be written.
        dispatcher._cache = _PromptCache(function)
    return cast(Function, dispatcher)


def compiled(function: Function) -> Function:
    """Compile with exact IEEE arithmetic, cached on disk and free of the interpreter lock."""
    # Unless told, Numba takes the option from whichever caller compiles the function first.
    return _compile(function, fastmath=False)


def fastmath(function: Function) -> Function:
    """As `compiled`, but sums may be reordered and fused. NaN and infinity keep their meaning."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def allocation_free(function: Function) -> Function:
    """As `compiled`, without reference counts, which threads that share an array fight over."""
    return _compile(function, fastmath=False, _nrt=False)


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
if hasattr(os, "register_at_fork"):  # A child would wait for ever for another thread's compiling.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
