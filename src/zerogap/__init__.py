"""Least squares and support vector machines: fast, certified and explained."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zerogap.errors import ConvergenceWarning as ConvergenceWarning
    from zerogap.errors import InputError as InputError
    from zerogap.errors import NotSeparableError as NotSeparableError

# Names load on first use, so that the command line never pays for scikit-learn.
_HOMES = {
    "ConvergenceWarning": "errors",
    "InputError": "errors",
    "NotSeparableError": "errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'zerogap' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"zerogap.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
