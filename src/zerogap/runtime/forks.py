"""Polars in a forked child, where it would wait for ever for threads that the fork left behind.

Such a child hands that work to a new interpreter, which it starts once and which ends with it.
"""

import atexit
import io
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

Result = TypeVar("Result")

_POLARS_WORKER = re.compile(rb"polars-\d|async-executor|tokio")
_FORKED_WITHOUT_EXEC = 0x40  # Among the flags in Linux's /proc/self/stat.
_ROWS_PER_PIECE = 1 << 17
_CAUSE = "Polars cannot work in a process that was forked from one that had used it"
_REMEDY = "Start processes with 'spawn' or 'forkserver', or fork before the first table is read."


class _Process:
    def __init__(self, lost_polars: bool) -> None:
        self.pid, self.lost_polars = os.getpid(), lost_polars
        self.lock = threading.Lock()
        self.helper: _Helper | None = None


_process: _Process | None = None
_child_loses_polars = False


def with_polars(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, run where Polars works. They and the result must pickle."""
    process = _this_process()
    if not process.lost_polars:
        return function(*arguments)
    request = _pickled((Path.cwd(), function, arguments))
    with process.lock:
        if process.helper is None or not process.helper.is_running:
            process.helper = _Helper()
        answer = process.helper.ask(request)
    result, error, warned = pickle.loads(answer)
    for warning in warned:
        warnings.warn(warning, stacklevel=2)
    if error is not None:
        raise error
    return cast(Result, result)


def has_lost_polars() -> bool:
    return _this_process().lost_polars


def require_polars() -> None:
    """For work that cannot be handed over."""
    if has_lost_polars():
        raise ChildProcessError(f"{_CAUSE}. {_REMEDY}")


class _Pickler(pickle.Pickler):
    """Polars pickles without its threads only a column that is short and in one chunk."""

    def reducer_override(self, value: Any) -> Any:
        if (pl := sys.modules.get("polars")) is None:
            return NotImplemented
        if isinstance(value, pl.DataFrame):
            return pl.DataFrame, (value.get_columns(),)
        if isinstance(value, pl.Series):
            starts = range(0, max(1, len(value)), _ROWS_PER_PIECE)
            pieces = (value.slice(start, _ROWS_PER_PIECE).rechunk() for start in starts)
            return _joined, tuple(map(pickle.dumps, pieces))
        if isinstance(value, pl.LazyFrame):
            require_polars()
        return NotImplemented


def _pickled(value: Any) -> bytes:
    _Pickler(content := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return content.getvalue()


def _joined(*pieces: bytes) -> Any:
    column, *others = map(pickle.loads, pieces)
    for other in others:
        column.append(other)
    return column


class _Helper:
    def __init__(self) -> None:
        from multiprocessing import Pipe
        from multiprocessing.spawn import get_executable

        # Not by `multiprocessing`, which would run the user's script again, and which allows
        # the workers of a pool no children.
        self._connection, theirs = Pipe()
        code = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _serve; _serve()"
        paths = [str(Path(path).absolute()) for path in sys.path]
        with theirs:
            try:
                self._child = subprocess.Popen(
                    [get_executable(), "-c", code, str(theirs.fileno()), *paths],
                    pass_fds=[theirs.fileno()],
                )
            except OSError as error:
                raise _failure(str(error)) from None

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    def ask(self, request: bytes) -> bytes:
        try:
            self._connection.send_bytes(request)
            return self._connection.recv_bytes()
        except BaseException as error:
            self.stop()  # Or its late answer would go to the next request.
            if isinstance(error, EOFError | ConnectionError):
                raise _failure("it ended without an answer") from None
            raise

    def stop(self) -> None:
        self._connection.close()
        self._child.kill()
        self._child.wait()


def _failure(reason: str) -> ChildProcessError:
    return ChildProcessError(f"{_CAUSE}, and a new process could not do so ({reason}). {_REMEDY}")


def _serve() -> None:
    from multiprocessing.connection import Connection

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    with Connection(int(sys.argv[1])) as connection, suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(_pickled(_answer(connection.recv_bytes())))


def _answer(request: bytes) -> tuple[Any, Exception | None, list[Warning | str]]:
    result, failure = None, None
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            folder, function, arguments = pickle.loads(request)
            os.chdir(folder)
            result = function(*arguments)
        except Exception as error:
            failure = error
    return result, failure, [warning.message for warning in caught]


def _this_process() -> _Process:
    global _process
    if _process is None or _process.pid != os.getpid():
        _process = _Process(_inherited_polars())
    return _process


def _inherited_polars() -> bool:
    """After a fork that we did not see. Importing Polars starts a thread, which a child lacks."""
    if "polars" not in sys.modules or (names := _thread_names()) is None:
        return False
    flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    return bool(flags & _FORKED_WITHOUT_EXEC) and not any(b"polars" in name for name in names)


def _thread_names() -> list[bytes] | None:
    """Of native threads too. Only Linux tells."""
    names = []
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # It has ended.
            names.append((thread / "comm").read_bytes())
    return names or None


def _before_fork() -> None:
    global _child_loses_polars
    if "polars" in sys.modules:
        names = _thread_names()
        is_working = names is None or any(map(_POLARS_WORKER.match, names))
        _child_loses_polars = is_working or has_lost_polars()


def _after_fork() -> None:
    global _process
    _process = _Process(_child_loses_polars)


@atexit.register
def _stop_helper() -> None:
    if _process is not None and _process.pid == os.getpid() and _process.helper is not None:
        _process.helper.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
