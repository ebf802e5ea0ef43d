"""Least squares and support vector machines: fast, certified and explained."""

import re
import sys
from contextlib import suppress
from importlib import import_module

from zerogap.moved import MovedModules

# The first fit may come in a late thread or an exit handler. The libraries that it loads need these
# two modules, which cannot be imported once the main thread has ended.
with suppress(RuntimeError):
    import_module("concurrent.futures.thread")
    import_module("concurrent.futures.process")

sys.meta_path.append(MovedModules())

# The stub lists the public names, each with its module. They load on first use, so that the command
# line never pays for scikit-learn.
_STUB = __spec__.loader.get_data(__file__.removesuffix(".py") + ".pyi").decode()
_MODULES = {name: module for module, name in re.findall(r"from (zerogap\S+) import (\w+)", _STUB)}
_SUBMODULES = re.findall(r"from zerogap import (\w+)", _STUB)
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in _SUBMODULES:
        return import_module(f"zerogap.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'zerogap' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_MODULES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]


def _unpickle(version: int, stored: object) -> object:
    """Every pickle of an estimator calls this, so it keeps its name and its module for good."""
    return import_module("zerogap.estimators.base").unpickle(version, stored)
