"""`save` and `load`, for every kind of fitted model.

`verify`: any model's certificate, recomputed in float64 from the model and the data alone.
"""

import os
from typing import Any, Protocol, Self, runtime_checkable

import zerogap
from zerogap.certificate import Certificate
from zerogap.errors import InputError
from zerogap.fitted import as_fitted
from zerogap.formats.zg import SavedEstimator, load_model, save_model
from zerogap.pipelines import require_single_model


@runtime_checkable
class _Estimator(Protocol):
    """Estimators are known by these methods, since importing them would import scikit-learn."""

    def _to_record(self) -> SavedEstimator: ...

    @classmethod
    def _from_record(cls, saved: SavedEstimator) -> Self: ...


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a `.zg` file. An earlier file stays whole if this fails."""
    require_single_model(model)
    if getattr(getattr(model, "design", None), "context", None) is not None:
        raise InputError(
            "The formula calls on objects of your program, and a model file holds only data. "
            "Make those terms columns of the frame."
        )
    save_model(model._to_record() if isinstance(model, _Estimator) else model, path)


def load(path: str | os.PathLike[str]) -> Any:
    """The model in a `.zg` file, or in one of LIBSVM or LIBLINEAR. No code in the file is run."""
    model = load_model(path)
    if not isinstance(model, SavedEstimator):
        return model
    try:
        return _rebuilt(model)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The estimator in {os.fspath(path)} cannot be rebuilt: {error}") from None


def _rebuilt(saved: SavedEstimator) -> _Estimator:
    cls = getattr(zerogap, saved.class_name, None)
    if not (isinstance(cls, type) and issubclass(cls, _Estimator)):
        raise InputError(f"zerogap has no estimator named {saved.class_name!r}.")
    return cls._from_record(saved)


def verify(model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Certificate:
    """Whether `model` is optimal for this data and its own settings. No solver's state is used.

    `model` is any fitted model of zerogap's, or scikit-learn's SVC, NuSVC, SVR, NuSVR or
    OneClassSVM, alone or inside pipelines and searches. A model of a table takes, as X, a frame
    or a path, which may hold y too.
    """
    fitted = as_fitted(model)
    rows = fitted.rows(X, y, sample_weight)
    if rows.y is None and fitted.spec.needs_targets:
        raise InputError("verify needs y, the targets that the model was fitted to.")
    return fitted.spec.family.verify(rows.core, rows.X, rows.y, rows.weights)
