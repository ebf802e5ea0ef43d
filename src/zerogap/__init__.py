"""Least squares and support vector machines: fast, certified and explained."""

import re
import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from zerogap.moved import MovedModules

if TYPE_CHECKING:
    from zerogap import datasets as datasets
    from zerogap import plots as plots
    from zerogap.api import load as load
    from zerogap.api import save as save
    from zerogap.api import verify as verify
    from zerogap.errors import ConvergenceWarning as ConvergenceWarning
    from zerogap.errors import InputError as InputError
    from zerogap.errors import NotSeparableError as NotSeparableError
    from zerogap.estimators.kernel_svm import SVC as SVC
    from zerogap.estimators.kernel_svm import SVR as SVR
    from zerogap.estimators.kernel_svm import NuSVC as NuSVC
    from zerogap.estimators.kernel_svm import NuSVR as NuSVR
    from zerogap.estimators.kernel_svm import OneClassSVM as OneClassSVM
    from zerogap.estimators.least_squares import LinearRegression as LinearRegression
    from zerogap.estimators.least_squares import Ridge as Ridge
    from zerogap.estimators.linear_svm import LinearSVC as LinearSVC
    from zerogap.estimators.linear_svm import LinearSVR as LinearSVR
    from zerogap.estimators.ridge_cv import RidgeCV as RidgeCV
    from zerogap.estimators.tuned_svm import SVCCV as SVCCV
    from zerogap.estimators.tuned_svm import SVRCV as SVRCV
    from zerogap.explanation.report import explain as explain
    from zerogap.inference.ols import ols as ols
    from zerogap.least_squares.objective import LeastSquares as LeastSquares

# The libraries that we load later need these, which cannot be imported once the main thread has
# ended. Another thread, or an exit handler, may be the first to fit; but not in our own commands.
if not any(re.fullmatch(r"(.*/)?zerogap[-a-z]*", word) for word in sys.orig_argv[1:3]):
    with suppress(RuntimeError):
        import_module("concurrent.futures.thread")
        import_module("concurrent.futures.process")

sys.meta_path.append(MovedModules())

# Names load on first use, so that the command line never pays for scikit-learn.
_HOMES = {
    "ConvergenceWarning": "errors",
    "InputError": "errors",
    "NotSeparableError": "errors",
    "SVC": "estimators.kernel_svm",
    "NuSVC": "estimators.kernel_svm",
    "SVR": "estimators.kernel_svm",
    "NuSVR": "estimators.kernel_svm",
    "OneClassSVM": "estimators.kernel_svm",
    "SVCCV": "estimators.tuned_svm",
    "SVRCV": "estimators.tuned_svm",
    "LinearSVC": "estimators.linear_svm",
    "LinearSVR": "estimators.linear_svm",
    "LinearRegression": "estimators.least_squares",
    "Ridge": "estimators.least_squares",
    "RidgeCV": "estimators.ridge_cv",
    "LeastSquares": "least_squares.objective",
    "ols": "inference.ols",
    "explain": "explanation.report",
    "load": "api",
    "save": "api",
    "verify": "api",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in ("datasets", "plots"):
        return import_module(f"zerogap.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'zerogap' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"zerogap.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
