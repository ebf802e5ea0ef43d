"""What all estimators share: one core model, and scikit-learn's conventions around it.

`score`: on a Dask collection, one pass that brings neither labels nor predictions home.
"""

import warnings
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse
from sklearn import exceptions, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import validate_data

import zerogap
from zerogap.arrays import Array, Floats
from zerogap.data.dataset import Block
from zerogap.data.distributed import by_rows, dataset_of
from zerogap.data.products import dense
from zerogap.data.validation import as_array, as_labels, as_weights, is_dask, is_sparse
from zerogap.errors import InputError
from zerogap.fitted import Fitted, NamedColumns
from zerogap.model import CoreModel
from zerogap.runtime.device import on_host

Model = TypeVar("Model", bound=CoreModel)


class Parts(NamedTuple):
    """All that a model file must hold to rebuild a fitted estimator."""

    class_name: str
    parameters: dict[str, Any]
    feature_names: list[str] | None
    model: Any


class Estimator(BaseEstimator, Generic[Model]):  # type: ignore[misc]
    """A subclass's `fit` ends in `_adopt`, and its predictions start with `_checked`.

    The core checks the data itself, so plain arrays skip scikit-learn's slower validation.
    """

    _model: Model
    n_features_in_: int

    def _attributes(self, model: Model) -> dict[str, Any]:
        """The fitted attributes other than the coefficients, `n_features_in_` among them."""
        raise NotImplementedError

    def _coefficients(self, model: Model) -> dict[str, Any]:
        """The fitted attributes that a user may edit."""
        raise NotImplementedError

    def _edited(self, model: Model) -> Model:
        """`model` with the coefficients that this estimator's attributes now hold."""
        raise NotImplementedError

    @property
    def model_(self) -> Model:
        """The core model. It follows edits to the coefficients, as do `predict` and `verify`."""
        if "_model" not in vars(self):
            raise exceptions.NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet: call 'fit' first."
            )
        for name, known in self._known.items():
            held = getattr(self, name)
            if held is not known and not np.array_equal(dense(held), dense(known)):
                self._hold(self._edited(self._model))
                break
        return self._model

    @model_.setter
    def model_(self, model: Model) -> None:
        self._hold(model)
        self.__dict__.update(self._attributes(model), **self._coefficients(model))

    def _hold(self, model: Model) -> None:
        self._model, self._known = model, self._coefficients(model)

    def _adopt(self, model: Model, X: Any) -> Self:
        """Become the estimator that fitted `model` to X."""
        if _is_plain(X):
            self.__dict__.pop("feature_names_in_", None)
        else:
            self._match_names(X, reset=True)
        self.model_ = model
        return self

    def _checked(self, X: Any) -> Model:
        """The core model, once X is known to have the columns that it was fitted to."""
        model = self.model_
        if "feature_names_in_" in vars(self) or not _is_plain(X):
            self._match_names(X, reset=False)
        shape: Any = getattr(X, "shape", ())
        if len(shape) == 2 and shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return model

    def _applied(self, method: str, X: Any) -> Array:
        """The core model's `method` of X: for a Dask collection, a lazy Dask array."""
        return by_rows(self._checked(X), method, X)

    def _match_names(self, X: Any, reset: bool) -> None:
        X = X._meta if is_dask(X) else X  # An empty frame or array, with any names.
        try:
            validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _required(self, y: Any) -> Any:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return y

    def _single_target(self, y: Any) -> Any:
        """y for an estimator of one target, which takes a column as a vector."""
        y = dense(y) if is_sparse(y) else y
        y = on_host(y) if hasattr(y, "shape") else as_array(self._required(y))
        if y.shape[1:] != (1,):
            return y
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected: y.ravel() is used.",
            exceptions.DataConversionWarning,
            stacklevel=3,
        )
        return only_column(y)

    def _as_fitted(self) -> Fitted:
        names, search = vars(self).get("feature_names_in_"), vars(self).get("search_")
        return Fitted(self.model_, NamedColumns(names), search=search)

    def take_apart(self) -> Parts:
        """What `rebuild` needs. A user's subclass is stored as the estimator that it extends."""
        ours = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("zerogap."))
        parameters = {name: getattr(self, name) for name in ours().get_params(deep=False)}
        names = getattr(self, "feature_names_in_", None)
        return Parts(ours.__name__, parameters, None if names is None else list(names), self.model_)


def rebuild(parts: Parts) -> Estimator[Any]:
    """The fitted estimator that `take_apart` described."""
    cls = getattr(zerogap, parts.class_name, None)
    if not (isinstance(cls, type) and issubclass(cls, Estimator)):
        raise InputError(f"zerogap has no estimator named {parts.class_name!r}.")
    estimator: Estimator[Any] = cls().set_params(**parts.parameters)
    estimator.model_ = parts.model
    if parts.feature_names is not None:
        estimator.feature_names_in_ = np.array(parts.feature_names, object)
    return estimator


def sparse_like_sklearn(matrix: Any) -> Any:
    """In the sparse type that scikit-learn's own attributes would have."""
    is_array = get_config()["sparse_interface"] == "sparray"
    return (sparse.csr_array if is_array else sparse.csr_matrix)(matrix)


def only_column(y: Any) -> Any:
    return getattr(y, "iloc", y)[:, 0] if is_dask(y) else np.asarray(y)[:, 0]


def _is_plain(X: Any) -> bool:
    """Whether X is of a kind that has no column names."""
    return isinstance(X, np.ndarray | list) or is_sparse(X)


class Classifier(ClassifierMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of the rows that are classified correctly."""
        if (dataset := dataset_of(X, y, sample_weight, as_labels)) is None:
            if not _are_boxed_numbers(getattr(self, "classes_", None)):
                return float(super().score(X, on_host(y), sample_weight))
            predicted = self.predict(X)
            hits = predicted == as_labels(y, len(predicted))
            return float(np.average(hits, weights=as_weights(sample_weight, len(hits))))
        right, total = dataset.reduce(partial(_hits, replace(self._checked(X))), add)
        return float(right / total)


class Regressor(RegressorMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        if (dataset := dataset_of(X, y, sample_weight)) is None:
            return float(super().score(X, on_host(y), sample_weight))
        blocks = dataset.reduce(partial(_squares, replace(self._checked(X))), add)
        weights, means, scatter, errors = np.moveaxis(blocks, 1, 0)
        apart = means - np.average(means, 0, weights)
        total, error = (scatter + weights * apart**2).sum(0), errors.sum(0)
        with np.errstate(all="ignore"):  # Of a constant target, scikit-learn's R² is 0 or 1.
            return float(np.where(total > 0, 1 - error / total, error == 0).mean())


def _are_boxed_numbers(classes: Any) -> bool:
    """Numbers in an array of objects can be fitted, but scikit-learn's metrics refuse them."""
    return classes is not None and classes.dtype == object and not isinstance(classes[0], str)


def _weights(block: Block) -> Floats:
    return np.ones(len(block.y)) if block.weights is None else block.weights


def _hits(model: Any, block: Block) -> Floats:
    weights = _weights(block)
    return np.array([weights @ (model.predict(block.X) == block.y), weights.sum()])


def _squares(model: Any, block: Block) -> list[Floats]:
    weights = _weights(block)
    y, predicted = (np.reshape(of, (len(weights), -1)) for of in (block.y, model.predict(block.X)))
    if y.shape != predicted.shape:
        raise InputError(f"The model has {predicted.shape[1]} target(s), but y has {y.shape[1]}.")
    mean = weights @ y / (weights.sum() or 1)
    sums = weights @ (y - mean) ** 2, weights @ (y - predicted) ** 2
    return [np.array([np.full(len(mean), weights.sum()), mean, *sums])]
