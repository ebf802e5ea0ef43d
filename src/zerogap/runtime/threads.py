"""One pool of threads for all compiled work, safe under nesting, forks and shutdown."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cache, cached_property
from numbers import Integral
from queue import SimpleQueue
from typing import Any, TypeVar

from zerogap.params import require
from zerogap.runtime.limits import available_cores, caller

Item = TypeVar("Item")
Result = TypeVar("Result")

# Threads start on demand, so this only bounds what simultaneous fits can ask for.
_POOL_LIMIT = 256


class _Pool:
    """Unlike `ThreadPoolExecutor`, it still takes work once the main thread has ended."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[tuple[Callable[[], None], Future[None], threading.Thread]]
        self._tasks = SimpleQueue()
        self._idle: list[None] = []  # One for each idle thread. A list's pop needs no lock.
        self._size = 0

    def offer(self, task: Callable[[], None]) -> Future[None]:
        """Where no thread can be had, the task never starts."""
        future: Future[None] = Future()
        try:
            self._idle.pop()
        except IndexError:
            if not self._grow():
                return future
        self._tasks.put((task, future, caller.thread or threading.current_thread()))
        return future

    def _grow(self) -> bool:
        if self._size >= _POOL_LIMIT:
            return False
        try:
            threading.Thread(target=self._work, name=f"zerogap_{self._size}", daemon=True).start()
        except RuntimeError:  # The system allows no more.
            return False
        self._size += 1
        return True

    def _work(self) -> None:
        while True:
            task, future, caller.thread = self._tasks.get()
            if future.set_running_or_notify_cancel():
                try:
                    task()
                except BaseException as error:
                    future.set_exception(error)
                else:
                    future.set_result(None)
            del task, future  # They hold the job's arrays.
            self._idle.append(None)


class _Process:
    """State that a forked child must not inherit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.pool = _Pool()
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_threads: list[int] = []  # Each library's own, while it is limited.


class _Stragglers(threading.local):
    futures: Sequence[Future[None]] = ()


def _unlock_cached_properties() -> None:
    """Before Python 3.12 each has a lock, which a thread of the parent may have held."""
    modules = [module for name, module in sys.modules.items() if name.startswith("zerogap.")]
    classes = {
        part for module in modules for part in vars(module).values() if isinstance(part, type)
    }
    for member in (member for owner in classes for member in vars(owner).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


_process, _stragglers = _Process(), _Stragglers()
_turn = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.reset)
    os.register_at_fork(after_in_child=lambda: vars(_stragglers).clear())
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_unlock_cached_properties)


def check_n_jobs(n_jobs: object) -> None:
    is_valid = n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0)
    require("n_jobs", n_jobs, is_valid, "a number of threads, or -1 for all")


def thread_count(n_jobs: int | None = None) -> int:
    """The threads that `n_jobs` asks for: None and -1 mean all that we may use, -2 all but one."""
    check_n_jobs(n_jobs)
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = available_cores()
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

    helpers = [_process.pool.offer(drain) for _ in range(min(threads, len(items)) - 1)]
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


@contextmanager
def in_background(function: Callable[[Item], object], items: Sequence[Item]) -> Iterator[None]:
    """Apply `function` to each item meanwhile. For work that may fail, or be left undone."""

    def apply() -> None:
        for item in items:
            function(item)

    future = _process.pool.offer(apply) if items else None
    try:
        yield
    finally:
        if future and not future.cancel():
            wait([future])


@atexit.register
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
