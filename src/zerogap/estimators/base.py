"""What all estimators share: one core model, and scikit-learn's conventions around it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import add, call
from typing import Any, Generic, Self, SupportsIndex, TypeVar

import numpy as np
from scipy import sparse
from sklearn import exceptions, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

import zerogap
from zerogap.arrays import Array, Floats
from zerogap.data.dataset import Block
from zerogap.data.distributed import by_rows, dataset_of
from zerogap.data.products import dense
from zerogap.data.validation import as_array, as_labels, as_weights, is_dask, is_sparse
from zerogap.errors import InputError
from zerogap.fitted import Fitted, NamedColumns
from zerogap.formats.zg import SavedEstimator, require_sound, schema
from zerogap.formats.zg.archive import VERSION, require_known
from zerogap.formats.zg.fields import OneOf
from zerogap.model import CoreModel
from zerogap.params import is_whole
from zerogap.runtime.device import on_host

Model = TypeVar("Model", bound=CoreModel)
Seed = int | np.random.RandomState | None

_RECORDS = OneOf(*schema.CORE.records.values(), *schema.CERTIFICATE.records.values())
_VERSION_KEY = "_zerogap_format"  # In a state whose records are dictionaries.
_THE_MODELS = "the model's"  # There, in place of a second copy of its certificate.


class Estimator(BaseEstimator, Generic[Model]):  # type: ignore[misc]
    """A subclass's `fit` ends in `_adopt`, and its predictions start with `_checked`.

    The core checks the data itself, so plain arrays skip scikit-learn's slower validation.
    """

    # Pickles hold these two by name.
    _model: Model
    _known: dict[str, Any]  # Its coefficients, against which users' edits are found.

    n_features_in_: int
    feature_names_in_: Array
    solver_: str

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Set an attribute for each parameter, given the `locals()` of `__init__`."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _attributes(self, model: Model) -> dict[str, Any]:
        """The fitted attributes other than the coefficients."""
        return {
            "n_features_in_": model.n_features,
            "certificate_": model.certificate,
            "solver_": model.solver,
        }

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
        return Fitted(self.model_, NamedColumns(vars(self).get("feature_names_in_")))

    @classmethod
    def _public_class(cls) -> type["Estimator[Any]"]:
        """This class, or the estimator of ours that a user's subclass extends."""
        return next(base for base in cls.__mro__ if base.__module__.startswith("zerogap."))

    def _to_record(self) -> SavedEstimator:
        """What a model file holds. A user's subclass is stored as the estimator that it extends."""
        public, model = self._public_class(), self.model_
        parameters = {name: getattr(self, name) for name in public._get_param_names()}
        if isinstance(parameters.get("random_state"), np.random.RandomState | np.random.Generator):
            # The seed that was drawn from it, if the model needed one.
            parameters["random_state"] = vars(model.settings).get("random_state")
        names = vars(self).get("feature_names_in_")
        saved = SavedEstimator(
            class_name=public.__name__,
            parameters=parameters,
            feature_names=None if names is None else tuple(names),
            model_=model,
        )
        return replace(saved, attributes=public._from_record(saved)._lacking(vars(self)))

    @classmethod
    def _from_record(cls, saved: SavedEstimator) -> Self:
        estimator: Self = cls().set_params(**saved.parameters)
        estimator.model_ = saved.model_
        if saved.feature_names is not None:
            estimator.feature_names_in_ = np.array(saved.feature_names, object)
        estimator.__dict__.update(estimator._lacking(saved.attributes))
        return estimator

    def _lacking(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """The fitted attributes among these that this estimator does not have."""
        fitted = [name for name in attributes if name.endswith("_") and not name.startswith("_")]
        return {name: attributes[name] for name in fitted if name not in vars(self)}

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """The usual pickle, except that it names nothing of ours but `zerogap._unpickle`.

        The records stay in the state, where a user's kernel may refer back to the estimator.
        """
        reduced = super().__reduce_ex__(protocol)
        match reduced:
            case (constructor, arguments, dict() as state, *rest):
                if type(self) is self._public_class():
                    constructor, arguments = zerogap._unpickle, (VERSION, type(self).__name__)
                return constructor, arguments, _with_records(_as_data(state), _Call), *rest
        return reduced  # A subclass has a form of its own.

    def __getstate__(self) -> dict[str, Any]:
        """With the records as dictionaries, so that skops has no class to trust but this one."""
        return _as_data(super().__getstate__())

    def __setstate__(self, state: Any) -> None:
        """Parameters and attributes that are newer than the pickle take their defaults."""
        if _VERSION_KEY in state:  # Not from a pickle, and so perhaps from a stranger.
            state = _with_records(state, call)
            require_sound(state["_model"])
        defaults = vars(self._public_class()())
        if "_model" in state:
            defaults["solver_"] = ""
        super().__setstate__(defaults | state)

    def __copy__(self) -> Self:
        """`copy` would otherwise take the state of `__reduce_ex__`, records and all."""
        twin = object.__new__(type(self))
        twin.__setstate__(_with_records(self.__getstate__(), call))
        return twin


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _as_data(state: dict[str, Any]) -> dict[str, Any]:
    """The state, with dictionaries in place of the two attributes that are objects of ours."""
    if "_model" not in state or _VERSION_KEY in state:
        return state
    model, certificate = state["_model"], state.get("certificate_")
    data = {_VERSION_KEY: VERSION, "_model": _RECORDS.to_plain(model)}
    if certificate is not None and certificate is model.certificate:
        data["certificate_"] = _THE_MODELS
    elif certificate is not None:  # Edited coefficients leave the model without one.
        data["certificate_"] = _RECORDS.to_plain(certificate)
    return state | data


def _with_records(state: Any, run: Callable[..., Any]) -> Any:
    """The reverse, by calls that are `run` now or when a pickle is loaded."""
    if not (isinstance(state, dict) and _VERSION_KEY in state):
        return state
    state = state.copy()
    version = state.pop(_VERSION_KEY)
    for name in "_model", "certificate_":
        if isinstance(state.get(name), dict):
            state[name] = run(zerogap._unpickle, version, state[name])
    if isinstance(state.get("certificate_"), str):
        state["certificate_"] = run(getattr, state["_model"], "certificate")
    return state


def unpickle(version: int, stored: Any) -> Any:
    """The object that a record describes; or, by its name, an estimator that awaits its state."""
    require_known(version, "The pickle")
    if isinstance(stored, str):
        return object.__new__(getattr(zerogap, stored))
    return _RECORDS.from_plain(stored, version)


def sparse_like_sklearn(matrix: Any) -> Any:
    """In the sparse type that scikit-learn's own attributes would have."""
    is_array = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if is_array else sparse.csr_matrix)(matrix)


def seed_of(random_state: Any) -> int:
    """None is a fixed seed, so that two fits of the same data are identical."""
    if random_state is None or is_whole(random_state, least=0):
        return int(random_state or 0)
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise InputError(f"The 'random_state' parameter cannot be used: {error}") from None


def only_column(y: Any) -> Any:
    return getattr(y, "iloc", y)[:, 0] if is_dask(y) else np.asarray(y)[:, 0]


def _is_plain(X: Any) -> bool:
    """Whether X is of a kind that has no column names."""
    return isinstance(X, np.ndarray | list) or is_sparse(X)


class Classifier(ClassifierMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the share of the rows that are classified correctly.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. A Dask collection is scored in one pass, where it lies.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row.

        Returns
        -------
        float
            The accuracy.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.SVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1])
        >>> model.score([[0], [4]], [0, 0])
        0.5
        """
        if (dataset := dataset_of(X, y, sample_weight, as_labels)) is None:
            if not _are_numbers_as_objects(getattr(self, "classes_", None)):
                return float(super().score(X, on_host(y), sample_weight))
            predicted = self.predict(X)
            hits = predicted == as_labels(y, len(predicted))
            return float(np.average(hits, weights=as_weights(sample_weight, len(hits))))
        right, total = dataset.reduce(partial(_count_correct, replace(self._checked(X))), add)
        return float(right / total)


class Regressor(RegressorMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the share of the targets' variance that the model explains.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. A Dask collection is scored in one pass, where it lies.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row.

        Returns
        -------
        float
            R², averaged over the targets.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
        >>> round(zg.LinearRegression().fit(X, y).score(X, y), 3)
        0.931
        """
        if (dataset := dataset_of(X, y, sample_weight)) is None:
            return float(super().score(X, on_host(y), sample_weight))
        blocks = dataset.reduce(partial(_sums_of_squares, replace(self._checked(X))), add)
        weights, means, scatter, errors = np.moveaxis(blocks, 1, 0)
        apart = means - np.average(means, 0, weights)
        total, error = (scatter + weights * apart**2).sum(0), errors.sum(0)
        with np.errstate(all="ignore"):  # Of a constant target, scikit-learn's R² is 0 or 1.
            return float(np.where(total > 0, 1 - error / total, error == 0).mean())


def _are_numbers_as_objects(classes: Any) -> bool:
    """Numbers in an array of objects can be fitted, but scikit-learn's metrics refuse them."""
    return classes is not None and classes.dtype == object and not isinstance(classes[0], str)


def _weights(block: Block) -> Floats:
    return np.ones(len(block.y)) if block.weights is None else block.weights


def _count_correct(model: CoreModel, block: Block) -> Floats:
    """The weight of the correct rows, and of all."""
    weights = _weights(block)
    return np.array([weights @ (model.predict(block.X) == block.y), weights.sum()])


def _sums_of_squares(model: CoreModel, block: Block) -> list[Floats]:
    """For each target: the total weight, the mean, and the squares about it and about the fit."""
    weights = _weights(block)
    y, predicted = (np.reshape(of, (len(weights), -1)) for of in (block.y, model.predict(block.X)))
    if y.shape != predicted.shape:
        raise InputError(f"The model has {predicted.shape[1]} target(s), but y has {y.shape[1]}.")
    mean = weights @ y / (weights.sum() or 1)
    sums = weights @ (y - mean) ** 2, weights @ (y - predicted) ** 2
    return [np.array([np.full(len(mean), weights.sum()), mean, *sums])]
