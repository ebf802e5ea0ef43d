"""Writes that replace a file whole or not at all."""

import io
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from zerogap.errors import InputError

_drafts: list[Path] = []
_fatal_signals: list[signal.Signals] = []


def clean_up_when_terminated() -> None:
    """From now on SIGTERM and SIGHUP leave no draft behind. Only for a process that is ours alone
    and writes from its main thread: a library must leave its host's signals alone."""
    ours = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    _fatal_signals[:] = [number for number in ours if signal.getsignal(number) == signal.SIG_DFL]


def _remove_drafts_and_die(number: int, _frame: object) -> None:
    for draft in _drafts:
        draft.unlink(missing_ok=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    # A handler waits for compiled code to return, so it is set only while there is a draft.
    earlier = {number: signal.signal(number, _remove_drafts_and_die) for number in _fatal_signals}
    draft = target.with_name(f".zerogap-{os.urandom(6).hex()}.tmp")
    _drafts.append(draft)
    try:
        yield draft
    finally:
        with suppress(OSError):  # Windows does not delete a read-only file.
            draft.chmod(0o600)
        draft.unlink(missing_ok=True)
        _drafts.remove(draft)
        for number, handler in earlier.items():
            signal.signal(number, handler)


class _Unseekable(io.FileIO):
    """The null device claims to stay at position 0, from which `zipfile` gets negative sizes."""

    def tell(self) -> int:
        raise io.UnsupportedOperation("A pipe or a device has no position.")


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/null or NUL: it is written to, and never replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    if _is_stream(Path(path)):
        with io.BufferedWriter(_Unseekable(path, "w")) as stream:
            yield stream
        return
    target = Path(path).resolve()  # A link keeps pointing at the file.
    with _draft_beside(target) as draft:
        try:
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            if error.errno is None or error.filename not in (None, str(draft)):
                raise
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def require_writable(output: str | Path | None, *inputs: str | Path) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if output is None or _is_stream(Path(output)):
        return
    path = Path(output)
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise InputError(f"{output} cannot be written: it is a folder, or its folder is not there.")
    if any(_is_same_file(path, Path(other)) for other in inputs if other != "-"):
        raise InputError(f"Writing {output} would overwrite an input: choose another name.")


def _is_same_file(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():  # On macOS, DATA.csv and data.csv resolve differently.
        return path.samefile(other)
    return path.resolve() == other.resolve()


def require_unclaimed(path: Path, content: bytes, option: str) -> None:
    """A file that the user did not name is written only if nothing is lost by that."""
    if path.exists() and not (path.is_file() and path.read_bytes() == content):
        raise InputError(
            f"{path} exists already and holds something else. "
            f"Name it with {option} to overwrite it, or name another file."
        )
