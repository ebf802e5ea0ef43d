"""`verify`, `save` and `load`, for every kind of fitted model."""

import os
from typing import (
    TYPE_CHECKING,
    Any,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    cast,
    overload,
    runtime_checkable,
)

import zerogap
from zerogap.certificate import Certificate
from zerogap.errors import InputError
from zerogap.fitted import FormulaTerms, Wrapper, as_fitted, is_panel
from zerogap.formats.zg import SavedEstimator, load_model, save_model
from zerogap.pipelines import require_single_model

if TYPE_CHECKING:
    from zerogap.estimators.base import Estimator
    from zerogap.formats.libsvm.model import LibsvmModel
    from zerogap.formula.design import Design
    from zerogap.inference.ols import OlsResult
    from zerogap.inference.panel import Panel
    from zerogap.inference.quantile import QuantileResult
    from zerogap.tables.model import TableModel
    from zerogap.tables.panel import TablePanel

Loaded: TypeAlias = (
    "Estimator[Any] | OlsResult | QuantileResult | TableModel | TablePanel | LibsvmModel"
)
Expected = TypeVar("Expected")
Proof = TypeVar("Proof", bound=Certificate, covariant=True)


class _Certified(Protocol[Proof]):
    @property
    def certificate_(self) -> Proof: ...


@runtime_checkable
class _Estimator(Protocol):
    """Estimators are known by these methods, since importing them would import scikit-learn."""

    def _to_record(self) -> SavedEstimator: ...

    @classmethod
    def _from_record(cls, saved: SavedEstimator) -> Self: ...


@overload
def verify(model: _Certified[Proof], X: Any, y: Any = None, sample_weight: Any = None) -> Proof: ...
@overload
def verify(model: object, X: Any, y: Any = None, sample_weight: Any = None) -> Certificate: ...
def verify(model: object, X: Any, y: Any = None, sample_weight: Any = None) -> Certificate:
    """Recompute, in float64, whether a model is optimal for this data and its own settings.

    Only the model's coefficients and the data are used, and none of the solver's state.

    Parameters
    ----------
    model : object
        Any fitted model of zerogap's, or scikit-learn's `SVC`, `NuSVC`, `SVR`, `NuSVR` or
        `OneClassSVM`, alone or inside pipelines and searches.
    X : array-like of shape (n_samples, n_features)
        The training rows, as the fit got them. A model of a table or a formula takes a data frame,
        which may hold the targets too; the first also takes a path.
    y : array-like of shape (n_samples,) or (n_samples, n_targets), optional
        The targets, unless X holds them or the model has none.
    sample_weight : array-like of shape (n_samples,), optional
        The weights of the fit.

    Returns
    -------
    Certificate
        Of the same class as the fit's. Its `ok` says whether the model is proved optimal: one that
        is not raises no error.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
    >>> model = zg.SVC().fit(X, y)
    >>> zg.verify(model, X, y).ok
    True
    >>> zg.verify(model, X, [0, 1, 0, 1]).ok
    False
    """
    if is_panel(model):
        return model._verify_panel(X, y, sample_weight)
    fitted = as_fitted(model)
    rows = fitted.rows(X, y, sample_weight)
    if rows.y is None and fitted.spec.needs_targets:
        raise InputError("verify needs y, the targets that the model was fitted to.")
    return fitted.spec.family.verify(rows.core, rows.X, rows.y, rows.weights)


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a `.zg` file, which holds arrays and JSON and never code.

    Parameters
    ----------
    model : object
        A fitted estimator of zerogap's, a result of `ols` or `quantile`, or what `load` returns.
    path : str or path-like
        The file. An earlier file there stays whole if this fails.

    Raises
    ------
    InputError
        If the model is not only data: a pipeline, a callable kernel, or a formula that calls on
        objects of your program.

    Examples
    --------
    >>> import os, tempfile
    >>> import zerogap as zg
    >>> model = zg.SVC().fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     zg.save(model, f"{folder}/model.zg")
    ...     os.listdir(folder)
    ['model.zg']
    """
    require_single_model(model)
    if any(design.context is not None for design in _designs(model)):
        raise InputError(
            "The formula calls on objects of your program, and a model file holds only data. "
            "Make those terms columns of the frame."
        )
    save_model(model._to_record() if isinstance(model, _Estimator) else model, path)


def _designs(model: object) -> "list[Design]":
    """The designs of the model's formulas, if it has any."""
    if is_panel(model):
        return [model.design, *filter(None, [cast("Panel", model.panel).instruments])]
    features = as_fitted(model).features if isinstance(model, Wrapper) else None
    return [features.result.design] if isinstance(features, FormulaTerms) else []


@overload
def load(path: str | os.PathLike[str]) -> Loaded: ...
@overload
def load(path: str | os.PathLike[str], expected: type[Expected]) -> Expected: ...
def load(path: str | os.PathLike[str], expected: type = object) -> object:
    """Read a model from a `.zg` file, or from one of LIBSVM or LIBLINEAR. No code in it is run.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is known by its content.
    expected : type, optional
        The class that the model must have. A type checker then knows the result by it.

    Returns
    -------
    estimator, OlsResult, QuantileResult, TableModel, TablePanel or LibsvmModel
        What `save` was given. A file of `zerogap fit` gives a `TableModel`, which takes frames and
        paths, and a model that goes by LIBSVM's indices gives a `LibsvmModel`.

    Raises
    ------
    InputError
        If the file is damaged, is of a newer format, or holds a model of another class.

    Examples
    --------
    >>> import tempfile
    >>> import zerogap as zg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     zg.save(zg.SVC().fit([[0.0], [1.0]], ["no", "yes"]), f"{folder}/model.zg")
    ...     model = zg.load(f"{folder}/model.zg", zg.SVC)
    >>> model.predict([[0.9]]).tolist()
    ['yes']
    """
    model = load_model(path)
    if isinstance(model, SavedEstimator):
        model = _rebuilt(model, os.fspath(path))
    if not isinstance(model, expected):
        raise InputError(
            f"{os.fspath(path)} holds {type(model).__name__}, and not {expected.__name__}."
        )
    return model


def _rebuilt(saved: SavedEstimator, path: str) -> _Estimator:
    try:
        cls = getattr(zerogap, saved.class_name, None)
        if not (isinstance(cls, type) and issubclass(cls, _Estimator)):
            raise InputError(f"zerogap has no estimator named {saved.class_name!r}.")
        return cls._from_record(saved)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The estimator in {path} cannot be rebuilt: {error}") from None
