"""The one way in which functions are compiled."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, config, event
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


class _CacheFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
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


@dataclass
class CacheUse:
    """What this process has asked of the disk cache."""

    compiled: int = 0
    folders: set[str] = field(default_factory=set)  # Where that code now lies.
    failure: OSError | None = None  # Why some could not be stored.


CACHE_USE = CacheUse()
# NUMBA_CACHE_DIR, the package and the user's cache folder. Releases differ in the classes' names.
_CHOSEN, _IN_PACKAGE, _PER_USER, *_ = caching.CompileResultCacheImpl._locator_classes


class _Unwritable(_IN_PACKAGE):  # type: ignore[misc, valid-type]
    """Where no folder can be written, Numba would not read one either."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Unwritable | None":
        return cls(function, file) if Path(file).exists() else None


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CompileResultCacheImpl._locator_classes, _Unwritable)


class _PromptCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, less the 0.3 s in which it readies a compiler that a hit never uses.

    It also reads folders that cannot be written, as those of a container's image often cannot.
    """

    _impl_class = _CacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = self._files_in(self.cache_path)

    def _files_in(self, folder: str) -> _CacheFiles:
        # The digest is also the stamp. Numba's own was once the source's time, which images reset.
        return _CacheFiles(folder, f"{self._impl.filename_base}.{_SOURCE_DIGEST}", _SOURCE_DIGEST)

    def _folders(self) -> Iterator[str]:
        """The one that is written, and then those that were passed over for being read-only."""
        yield self.cache_path
        places = [_IN_PACKAGE, _PER_USER]
        for place in [_CHOSEN, *places] if config.CACHE_DIR else places:
            if type(self._impl.locator) is place:
                return
            yield place(self._py_func, self._py_func.__code__.co_filename).get_cache_path()

    def save_overload(self, signature: Any, code: Any) -> None:
        CACHE_USE.compiled += 1
        try:
            super().save_overload(signature, code)
            CACHE_USE.folders.add(self.cache_path)
            if self._py_func.__module__.startswith("zerogap."):  # Then all in its folder is ours.
                for path in Path(self.cache_path).glob("*.nb[ic]*"):
                    if _SOURCE_DIGEST not in path.name:
                        path.unlink(missing_ok=True)
        except OSError as error:  # A full disk, say: the next process compiles again.
            CACHE_USE.failure = error.with_traceback(None)

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        reader = copy(self)
        for folder in self._folders():
            reader._cache_file = self._files_in(folder)
            if (code := reader._load_overload(signature, context)) is not None:
                CACHE_USE.folders.add(folder)
                return code
        return None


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
    with suppress(RuntimeError):  # It has no source file.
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
