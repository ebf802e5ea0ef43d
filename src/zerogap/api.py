"""`save` and `load`, for every kind of fitted model."""

import os
from typing import Any

import numpy as np

from zerogap.errors import InputError
from zerogap.io.model_file import SavedEstimator, load_model, save_model


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a `.zg` file. An earlier file stays whole if this fails."""
    save_model(_taken_apart(model) if hasattr(model, "take_apart") else model, path)


def load(path: str | os.PathLike[str]) -> Any:
    """The model in a `.zg` file, or in one of LIBSVM or LIBLINEAR. No code in the file is run."""
    model = load_model(path)
    if not isinstance(model, SavedEstimator):
        return model
    from zerogap.estimators.base import Parts, rebuild

    names = None if model.feature_names is None else list(model.feature_names)
    try:
        return rebuild(Parts(model.class_name, model.parameters, names, model.model_))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"The estimator in {os.fspath(path)} cannot be rebuilt: {error}") from None


def _taken_apart(estimator: Any) -> SavedEstimator:
    class_name, parameters, names, model = estimator.take_apart()
    if isinstance(parameters.get("random_state"), np.random.RandomState | np.random.Generator):
        parameters["random_state"] = model.settings.random_state  # The seed that it gave the fit.
    return SavedEstimator(
        class_name=class_name, parameters=parameters, feature_names=names, model_=model
    )
