"""Where the patch enters scikit-learn, how it follows work to other processes, and how it leaves.

A module is patched once the program imports it, and a solver is loaded at its first fit. So a
program can still set `OMP_NUM_THREADS` and the like at its top, and pays for nothing unused.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from zerogap.patch import outcome

# By module: each function, and the one of this package that is called in its place. That takes the
# original as its first argument.
_REPLACEMENTS = {
    "sklearn.svm._base": {
        "BaseLibSVM._dense_fit": "libsvm:fit",
        "BaseLibSVM._sparse_fit": "libsvm:fit",
        "BaseLibSVM._dense_predict": "libsvm:predict",
        "BaseLibSVM._sparse_predict": "libsvm:predict",
        "BaseLibSVM._dense_decision_function": "libsvm:decision_function",
        "BaseLibSVM._sparse_decision_function": "libsvm:decision_function",
        "BaseSVC._dense_predict_proba": "libsvm:predict_proba",
        "BaseSVC._sparse_predict_proba": "libsvm:predict_proba",
        "liblinear.train_wrap": "liblinear:train",
    },
    "sklearn.svm._classes": {
        "LinearSVC.fit": "outcome:fit_around_solver",
        "LinearSVR.fit": "outcome:fit_around_solver",
    },
    "sklearn.linear_model._base": {"LinearRegression.fit": "regression:linear_regression"},
    "sklearn.linear_model._ridge": {
        "Ridge.fit": "regression:ridge",
        "RidgeCV.fit": "regression:ridge_cv",
    },
    "sklearn.linear_model._coordinate_descent": {
        "ElasticNet.fit": "regression:elastic_net",
        "ElasticNetCV.fit": "regression:elastic_net_cv",
        "LassoCV.fit": "regression:elastic_net_cv",
        "enet_path": "regression:path",  # `lasso_path` calls it.
    },
    "sklearn.linear_model._quantile": {"QuantileRegressor.fit": "regression:quantile"},
    "sklearn.kernel_ridge": {"KernelRidge.fit": "regression:kernel_ridge"},
    "joblib.parallel": {"BatchedCalls.__reduce__": "hooks:_reduce_batch"},
    "multiprocessing.context": {
        f"{name}.__getstate__": "hooks:_process_state"
        for name in ("Process", "SpawnProcess", "ForkServerProcess")
        if name != "ForkServerProcess" or sys.platform != "win32"
    },
}

_undo: list[Callable[[], None]] = []  # Empty unless the patch is on.
_patched_modules: set[str] = set()


def patch_sklearn() -> None:
    """Put zerogap's solvers inside scikit-learn's estimators, here and in worker processes.

    The classes remain scikit-learn's, with its parameters, defaults and attributes, whether they
    were imported before or after. A fit that zerogap solved also has a ``certificate_``. Any other
    is scikit-learn's own, and the logger ``zerogap.patch`` says why. A second call does nothing.

    See Also
    --------
    unpatch_sklearn : Undo it.

    Examples
    --------
    >>> import zerogap as zg
    >>> from sklearn.svm import SVC
    >>> zg.patch_sklearn()
    >>> SVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1]).certificate_.ok
    True
    >>> zg.unpatch_sklearn()
    """
    if not _undo:
        outcome.logged.clear()
        _install()


def unpatch_sklearn() -> None:
    """Give scikit-learn its own solvers back. Models fitted meanwhile still predict.

    See Also
    --------
    patch_sklearn : What this undoes.

    Examples
    --------
    >>> import zerogap as zg
    >>> from sklearn.svm import SVC
    >>> zg.patch_sklearn()
    >>> zg.unpatch_sklearn()
    >>> hasattr(SVC().fit([[0], [1]], [0, 1]), "certificate_")
    False
    """
    while _undo:
        _undo.pop()()
    _patched_modules.clear()


def _install() -> None:
    watcher = _ImportWatcher()
    sys.meta_path.insert(0, watcher)
    _undo.append(partial(sys.meta_path.remove, watcher))
    for name in _REPLACEMENTS.keys() & sys.modules.keys():
        _patch_module(sys.modules[name])


def _patch_module(module: ModuleType) -> None:
    if not _undo or module.__name__ in _patched_modules:
        return
    _patched_modules.add(module.__name__)
    for path, replacement in _REPLACEMENTS.get(module.__name__, {}).items():
        try:
            owner, name = _place_of(module, path)
            _set(owner, name, _redirected(getattr(owner, name), replacement))
        except AttributeError:  # Most of them are private, and a later release may move one.
            outcome.log_once(f"{module.__name__}.{path} is not patched: it was not found")
            continue
        if name.endswith("fit"):
            _set(owner, "certificate_", property(outcome.certificate_of))


def _place_of(module: ModuleType, path: str) -> tuple[Any, str]:
    *owners, name = path.split(".")
    if owners:
        return reduce(getattr, owners, module), name
    # A public function is replaced inside the wrapper that validates its parameters, which every
    # name that was imported earlier refers to.
    wrapper = getattr(module, name)
    inner = wrapper.__wrapped__
    return next(
        cell for cell in wrapper.__closure__ if cell.cell_contents is inner
    ), "cell_contents"


def _set(owner: Any, name: str, value: object) -> None:
    if isinstance(owner, type) and name not in vars(owner):
        _undo.append(partial(delattr, owner, name))
    else:
        _undo.append(partial(setattr, owner, name, getattr(owner, name)))
    setattr(owner, name, value)


def _redirected(original: Callable[..., Any], replacement: str) -> Callable[..., Any]:
    @wraps(original)  # Metadata routing reads the signature.
    def call(*args: Any, **kwargs: Any) -> Any:
        return resolve_name(f"zerogap.patch.{replacement}")(original, *args, **kwargs)

    return call


class _ImportWatcher:
    """Lets the other finders find a module, and patches it once it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _REPLACEMENTS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _patch_module(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def _reduce_batch(original: Callable[..., Any], batch: object) -> tuple[Any, ...]:
    """joblib's workers outlive a patch, and may predate it, so each batch of tasks brings it."""
    return partial, (_run_patched, *original(batch))


def _run_patched(constructor: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    if _undo:
        return constructor(*arguments)()
    _install()
    try:
        return constructor(*arguments)()
    finally:
        unpatch_sklearn()


def _process_state(original: Callable[..., Any], process: object) -> dict[str, Any]:
    """A process that `multiprocessing` spawns is patched as it unpickles its own description."""
    return {**original(process), "_zerogap": _PatchWhenUnpickled()}


class _PatchWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return patch_sklearn, ()
