"""`save` and `load`, for every kind of fitted model.

`verify`: any model's certificate, recomputed in float64 from the model and the data alone.
"""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.certificate import Certificate
from zerogap.errors import InputError
from zerogap.fitted import as_fitted
from zerogap.formats.zg import SavedEstimator, load_model, save_model
from zerogap.pipelines import require_single_model


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a `.zg` file. An earlier file stays whole if this fails."""
    require_single_model(model)
    if getattr(getattr(model, "design", None), "context", None) is not None:
        raise InputError(
            "The formula calls on objects of your program, and a model file holds only data. "
            "Make those terms columns of the frame."
        )
    save_model(_taken_apart(model) if hasattr(model, "take_apart") else model, path)


def load(path: str | os.PathLike[str]) -> Any:
    """The model in a `.zg` file, or in one of LIBSVM or LIBLINEAR. No code in the file is run."""
    model = load_model(path)
    if not isinstance(model, SavedEstimator):
        return model
    try:
        return _rebuilt(model)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The estimator in {os.fspath(path)} cannot be rebuilt: {error}") from None


def _taken_apart(estimator: Any) -> SavedEstimator:
    class_name, parameters, names, model = estimator.take_apart()
    if isinstance(parameters.get("random_state"), np.random.RandomState | np.random.Generator):
        parameters["random_state"] = getattr(model.settings, "random_state", None)  # Its draw.
    saved = SavedEstimator(
        class_name=class_name, parameters=parameters, feature_names=names, model_=model
    )
    return replace(saved, attributes=_lacking(_rebuilt(saved), vars(estimator)))


def _rebuilt(saved: SavedEstimator) -> Any:
    from zerogap.estimators.base import Parts, rebuild

    names = None if saved.feature_names is None else list(saved.feature_names)
    estimator = rebuild(Parts(saved.class_name, saved.parameters, names, saved.model_))
    vars(estimator).update(_lacking(estimator, saved.attributes))
    return estimator


def _lacking(estimator: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """The fitted attributes among these that the estimator does not have."""
    fitted = [name for name in attributes if name.endswith("_") and not name.startswith("_")]
    return {name: attributes[name] for name in fitted if name not in vars(estimator)}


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
