"""`python -m zerogap.patch`: run a program as `python` would, with scikit-learn patched."""

import builtins
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from zerogap.patch.hooks import patch_sklearn

USAGE = """usage: python -m zerogap.patch (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]

Run a Python program with zerogap's solvers inside scikit-learn's estimators."""


def run(arguments: list[str]) -> None:
    main = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    # It stays there afterwards, for threads and exit handlers that pickle its classes.
    sys.modules["__main__"] = main
    run_module: Any = runpy._run_module_as_main  # type: ignore[attr-defined]  # As `python` does.
    match arguments:
        case ["-m", module, *rest]:
            sys.argv[:] = ["-m", *rest]
            run_module(module)
        case ["-c", code, *rest]:
            sys.argv[:] = ["-c", *rest]
            _search_first("")
            exec(compile(code, "<string>", "exec"), vars(main))
        case [script, *_] if not script.startswith("-"):
            sys.argv[:], path = arguments, Path(script).absolute()
            if not path.exists():
                print(f"zerogap.patch: can't open file {str(path)!r}: not found", file=sys.stderr)
                sys.exit(2)
            if pkgutil.get_importer(str(path)) is None:
                _search_first(str(path.resolve().parent))
                main.__file__, main.__loader__ = str(path), SourceFileLoader("__main__", str(path))
                exec(compile(path.read_bytes(), path, "exec"), vars(main))
            else:  # A folder or a zip file.
                sys.path[: 0 if sys.flags.safe_path else 1] = [str(path)]
                run_module("__main__", alter_argv=False)
        case ["-h" | "--help"]:
            print(USAGE)
        case _:
            print(USAGE, file=sys.stderr)
            sys.exit(2)


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _report_from(start: TracebackType | None) -> None:
    """Have the error that ends the process printed with only the program's own frames."""
    while start is not None and start.tb_frame.f_globals is globals():
        start = start.tb_next
    report = sys.excepthook
    sys.excepthook = lambda kind, error, _: report(kind, error.with_traceback(start), start)


if __name__ == "__main__":
    patch_sklearn()
    try:
        run(sys.argv[1:])
    except BaseException as error:
        _report_from(error.__traceback__)
        raise
