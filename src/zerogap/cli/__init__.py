"""The command line: the table of commands, and how a failure reaches the user.

A command's module is imported only when it runs, so that `zerogap --help` answers at once.
"""

import atexit
import errno
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NamedTuple

from zerogap.errors import InputError
from zerogap.formats.atomic import clean_up_when_terminated
from zerogap.text import printable

_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141  # As shells have them.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_LARGEST_REUSED_BLOCK = 31 << 20  # Just under the 32 MB of M_MMAP_THRESHOLD in mallopt(3).


class Command(NamedTuple):
    function: str  # "module:name" within this package. It returns its exit code, or None for 0.
    summary: str
    parses_itself: bool = False  # Then it is given the list of arguments as they were typed.


COMMANDS = {
    "fit": Command("fit:fit", "Fit a model to a table, and prove that it is the best one."),
    "predict": Command("predict:predict", "Apply a model to a table, and write CSV."),
    "evaluate": Command("evaluate:evaluate", "Score a model on rows whose answers are known."),
    "verify": Command("verify:verify", "Recompute a model's certificate from its data."),
    "explain": Command("explain:explain", "Derive a model step by step, as text or as a page."),
    "compare": Command("compare:compare", "Set least-squares models side by side, for a paper."),
    "export": Command("export:export", "Write a model as ONNX, or for LIBSVM."),
    "compile": Command("compile:compile_ahead", "Compile now, so that no later run waits for it."),
    "example": Command("example:example", "Write one of the bundled tables to a file."),
    "svm-train": Command("libsvm.programs:svm_train", "LIBSVM's svm-train.", True),
    "svm-predict": Command("libsvm.programs:svm_predict", "LIBSVM's svm-predict.", True),
    "svm-scale": Command("libsvm.programs:svm_scale", "LIBSVM's svm-scale.", True),
    "liblinear-train": Command("libsvm.programs:liblinear_train", "LIBLINEAR's train.", True),
    "liblinear-predict": Command("libsvm.programs:liblinear_predict", "LIBLINEAR's predict.", True),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `zerogap` with these arguments, or else the process's own, and return the exit code."""
    if arguments is None:
        prepare_process()
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
            code = _run(words)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _tell("interrupted")
        return _INTERRUPTED
    except (InputError, OSError, MemoryError) as error:
        if _is_closed_pipe(error):  # The reader has seen enough; Python must not flush at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _PIPE_CLOSED
        _tell(f"error: {_cause(error)}")
        return _FAILED
    return code or 0


def prepare_process() -> None:
    """Settings for a process that is only there to run one command."""
    # Looking for garbage among the libraries' own objects takes a fifth of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # Once it has freed so large a block, glibc reuses smaller ones in place of mapping fresh pages
    # for each batch, which takes a fifth of the time of a fit to a large file.
    bytes(_LARGEST_REUSED_BLOCK)
    clean_up_when_terminated()
    # The same bytes on every system, whatever its code page and its line ends.
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=errors, newline="\n")


def _is_closed_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None  # So Windows reports it. A bad file name has this code too.
    return isinstance(error, BrokenPipeError)


def _tell(message: str) -> None:
    print(printable(f"zerogap: {message}", keep="\n"), file=sys.stderr)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)


def _run(words: list[str]) -> int | None:
    command = COMMANDS.get(words[0]) if words else None
    if command is None or not command.parses_itself:
        return _parse_and_run(words)
    module, name = command.function.split(":")
    program: Callable[[list[str]], int | None] = getattr(
        import_module(f"{__name__}.{module}"), name
    )
    return program(words[1:])


def _parse_and_run(words: list[str]) -> int | None:
    from cyclopts import App, CycloptsError, Parameter

    import zerogap

    app = App(
        name="zerogap",
        help=zerogap.__doc__,
        help_format="plaintext",
        version=lambda: str(zerogap.__version__),
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for position, (name, command) in enumerate(COMMANDS.items()):
        app.command(f"{__name__}.{command.function}", name, help=command.summary, sort_key=position)
    try:
        code: int | None = app(words, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        _tell(f"error: {error}")
        return _MISUSED
    return code
