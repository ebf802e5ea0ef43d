"""One pool of threads for all compiled work, safe under nesting and forks."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from zerogap.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Threads start on demand, so this only bounds what simultaneous fits can ask for.
_POOL_LIMIT = 256


class _Process:
    """State that a forked child must not inherit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.pool = ThreadPoolExecutor(_POOL_LIMIT, thread_name_prefix="zerogap")
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_threads: list[int] = []  # Each library's own, while it is limited.


class _Stragglers(threading.local):
    futures: Sequence[Future[None]] = ()


_process, _stragglers = _Process(), _Stragglers()
_turn = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.reset)
    os.register_at_fork(after_in_child=lambda: vars(_stragglers).clear())


@cache
def _allowed_cores() -> int:
    from joblib import cpu_count  # It knows of CPU affinity and of containers' quotas.

    return int(cpu_count())


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(
            f"The 'n_jobs' parameter must be a number of threads, or -1 for all; got {n_jobs!r}."
        )


def thread_count(n_jobs: int | None = None) -> int:
    """The threads that `n_jobs` asks for: None and -1 mean all that we may use, -2 all but one."""
    check_n_jobs(n_jobs)
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _allowed_cores()
    share = os.environ.get("OMP_NUM_THREADS", "")  # How joblib and Dask limit their workers.
    if share.isdecimal():
        cores = min(cores, int(share))
    return max(1, cores + 1 + (n_jobs or -1))


def shares(count: int, parts: int) -> list[slice]:
    """`range(count)`, cut into nearly equal parts."""
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`function` of each item, in order. The caller works too, so nested calls cannot deadlock."""
    if threads == 1 or len(items) <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items)))[::-1]

    def drain() -> None:
        try:
            while True:
                try:
                    position = waiting.pop()
                except IndexError:
                    return
                results[position] = function(items[position])
        finally:
            waiting.clear()  # After a failure, no thread starts another item.

    helpers = [_process.pool.submit(drain) for _ in range(min(threads, len(items)) - 1)]
    try:
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        # They may be deep in an item, which only the job's owner can tell them to leave.
        _stragglers.futures = [*helpers, *(late for late in _stragglers.futures if not late.done())]
        raise
    return results


def await_stragglers() -> None:
    """Wait for the helpers that this thread's failed `parallel_map` calls left running."""
    futures, _stragglers.futures = _stragglers.futures, []
    wait([future for future in futures if not future.cancel()])


def taking_turns(function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """For `parallel_map` over small jobs: one runs at a time, except within `out_of_turn`.

    NumPy hands the interpreter lock to a waiting thread at almost every call, and each handover
    costs more than such a call. A thread that waits for its turn instead is left asleep.
    """
    lock = threading.Lock()

    def in_turn(item: Item) -> Result:
        _take_turn(lock)
        try:
            return function(item)
        finally:
            _end_turn()

    return in_turn


@contextmanager
def out_of_turn() -> Iterator[None]:
    """Let another job run during this stretch of compiled work."""
    lock = _end_turn()
    try:
        yield
    finally:
        if lock:
            _take_turn(lock)


def _take_turn(lock: Any) -> None:
    lock.acquire()
    _turn.lock = lock  # Only now: if Ctrl-C ends the wait, the turn is still another thread's.


def _end_turn() -> Any:
    lock, _turn.lock = getattr(_turn, "lock", None), None
    if lock:
        lock.release()
    return lock


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_blas_threads(counts: list[int]) -> None:
    for library, count in zip(_blas_libraries(), counts, strict=True):
        library.set_num_threads(count)
        # From version 3.8, threadpoolctl ignores all other threads until this one lets go.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS from fighting our threads. Its limit is process-wide, so users are counted."""
    with _process.blas_lock:
        if _process.blas_users == 0:
            _process.blas_threads = [library.num_threads for library in _blas_libraries()]
            _set_blas_threads([1] * len(_process.blas_threads))
        _process.blas_users += 1
    try:
        yield
    finally:
        with _process.blas_lock:
            _process.blas_users -= 1
            if _process.blas_users == 0:
                _set_blas_threads(_process.blas_threads)
