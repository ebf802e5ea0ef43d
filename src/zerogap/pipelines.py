"""The model inside scikit-learn's pipelines and searches, and data as that model receives it.

They are read by their attributes, so that scikit-learn is never imported.
"""

from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from zerogap.data.validation import column_names, is_sparse
from zerogap.errors import InputError


class Transformed(NamedTuple):
    X: Any
    names: Any  # Of X's columns, or None.
    steps: tuple[str, ...]  # The transforms that made them.


def final_model(model: Any) -> Any:
    """The model that makes the predictions: `model` itself, unless it is a pipeline or search."""
    return _flattened(model)[1]


def transformed(model: Any, X: Any, y: Any, training: bool) -> Transformed:
    """X as the final model receives it. `training` says that X and y are the data of the fit."""
    transforms, _ = _flattened(model)
    if (names := column_names(X)) is None:
        names = getattr(model, "feature_names_in_", None)
    for name, step in transforms:
        try:
            rows = step.transform(X)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"The pipeline's step {name!r} cannot transform X: {error}") from None
        X = _training_rows(name, step, X, y, rows) if training else rows
        names = _names_out(step, names) if column_names(X) is None else column_names(X)
    return Transformed(X, names, tuple(name for name, _ in transforms))


def require_single_model(model: Any) -> None:
    """Before a model is written to a file."""
    if _is_pipeline(model):
        raise InputError(
            f"A {type(model).__name__} cannot be saved or exported: a model file cannot hold its "
            "transforms. Pickle it, or write pipeline[-1], which takes transformed rows."
        )
    if _is_search(model):
        raise InputError(
            f"A {type(model).__name__} cannot be saved or exported: a model file cannot hold "
            "scikit-learn's search. Pickle it, or write its best_estimator_."
        )


def _is_pipeline(model: Any) -> bool:
    return hasattr(type(model), "named_steps")


def _is_search(model: Any) -> bool:
    return hasattr(model, "fit") and {"estimator", "refit"} <= vars(model).keys()


def _flattened(model: Any) -> tuple[list[tuple[str, Any]], Any]:
    """The named transforms in order, and the model after them."""
    transforms: list[tuple[str, Any]] = []
    while _is_pipeline(model) or _is_search(model):
        if _is_search(model):
            model = _best(model)
        else:
            *earlier, (_, model) = model.steps
            transforms += [pair for pair in earlier if pair[1] not in (None, "passthrough")]
    for name, step in transforms:
        if not hasattr(step, "transform"):
            raise InputError(f"The pipeline's step {name!r} has no transform for its rows.")
    if hasattr(model, "fit") and not any(name.endswith("_") for name in vars(model)):
        raise InputError(f"This {type(model).__name__} is not fitted yet.")
    return transforms, model


def _best(search: Any) -> Any:
    if hasattr(search, "best_estimator_"):
        return search.best_estimator_
    fault = "is not fitted yet" if search.refit else "keeps no model, as it has refit=False"
    raise InputError(f"This {type(search).__name__} {fault}.")


def _training_rows(name: str, step: Any, X: Any, y: Any, applied: Any) -> Any:
    """The rows that the fit got, which came from `fit_transform`.

    Those of `transform` differ from them in rounding for PCA, and by design for TargetEncoder.
    So a copy is fitted again, and believed if it learns exactly what the step did.
    """
    if getattr(step.fit_transform, "__qualname__", "").startswith("TransformerMixin."):
        return applied  # That one is `fit` and then `transform`.
    copy = deepcopy(step)
    try:
        rows = copy.fit_transform(X, y)
    except (TypeError, ValueError):  # It needs more than X and y.
        return applied
    if _are_equal(rows, applied) or not _are_equal(copy.transform(X), applied):
        return applied
    if not _are_equal(rows, deepcopy(step).fit_transform(X, y)):
        raise InputError(
            f"The pipeline's step {name!r} makes other rows at each fit, so those that the model "
            "was fitted to are lost. Give the step, or its cv, a random_state, and fit again."
        )
    return rows


def _are_equal(one: Any, other: Any) -> bool:
    if is_sparse(one) and is_sparse(other):
        return bool(one.shape == other.shape and (one != other).nnz == 0)
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape:
        return False
    return bool(((one == other) | ((one != one) & (other != other))).all())  # NaN equals NaN.


def _names_out(step: Any, names: Any) -> Any:
    with suppress(AttributeError, TypeError, ValueError):  # Not every step names its columns.
        return step.get_feature_names_out(names)
    return None
