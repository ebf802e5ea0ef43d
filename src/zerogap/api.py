"""`save` and `load`, for every kind of fitted model.

`verify`: any model's certificate, recomputed in float64 from the model and the data alone.
"""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array
from zerogap.certificate import Certificate
from zerogap.data.distributed import collected
from zerogap.data.validation import as_matrix, as_weights, column_names
from zerogap.errors import InputError
from zerogap.formats.zg import SavedEstimator, load_model, save_model
from zerogap.kernels.functions import Kernel
from zerogap.pipelines import is_composite, opened, require_single_model
from zerogap.svm import certify
from zerogap.svm.models import KernelModel, SvmModel, core_coefficients
from zerogap.svm.settings import Formulation, SvmSettings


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


_SKLEARN_FORMULATIONS: dict[str, Formulation] = {
    "SVC": "svc",
    "NuSVC": "nu_svc",
    "SVR": "svr",
    "NuSVR": "nu_svr",
    "OneClassSVM": "one_class",
}


def verify(model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Certificate:
    """Whether `model` is optimal for this data and its own settings. No solver's state is used.

    `model` is any fitted model of zerogap's, or scikit-learn's SVC, NuSVC, SVR, NuSVR or
    OneClassSVM, alone or inside pipelines and searches. A model of a table takes, as X, a frame
    or a path, which may hold y too.
    """
    core, X, y, weights, _ = unwrapped(model, X, y, sample_weight)
    if y is None and getattr(core.settings, "formulation", None) != "one_class":
        raise InputError("verify needs y, the targets that the model was fitted to.")
    if isinstance(core, SvmModel):
        return certify.verify(core, X, y, weights)
    from zerogap.least_squares import routes as least_squares

    return least_squares.verify(core, X, y, weights)


class Unwrapped(NamedTuple):
    """A core model, and data as that model reads it."""

    model: Any
    X: Any
    y: Any
    weights: Any
    kept: Array | None = None  # Of a table: which rows lack nothing, and so are here.


def unwrapped(model: Any, X: Any, y: Any, weights: Any, is_training: bool = True) -> Unwrapped:
    """From any model that `verify` takes, and data as users give it to that model."""
    if is_composite(model) or hasattr(model, "training_data") or hasattr(model, "design"):
        X, y, weights = collected(X=X, y=y, sample_weight=weights)
    model, X, _, _ = opened(model, X, y)
    if hasattr(model, "training_data"):
        table = model.training_data(X) if y is None else model.features(X)
        y = table.y if y is None else _kept(y, table.kept)
        weights = table.weights if weights is None else _kept(weights, table.kept)
        return Unwrapped(model.model_, table.X, y, weights, table.kept)
    if y is None and hasattr(model, "design"):  # From `zg.ols`: X is a frame, which holds y.
        X, y, kept = model.design.rows(X, with_response=True)
        return Unwrapped(
            model.model_, X, y, None if weights is None else _kept(weights, kept), kept
        )
    if hasattr(model, "aligned"):  # Its columns go by LIBSVM's indices.
        y = getattr(X, "y", None) if y is None else y
        is_one_class = getattr(model.model_.settings, "formulation", None) == "one_class"
        if is_training and model.is_bare and (y is not None or is_one_class):
            core, matrix = model.recovered(X, y)
        else:
            core, matrix = model.aligned(X)
        return Unwrapped(core, matrix, y, weights)
    _require_same_columns(model, X)
    core = getattr(model, "model_", model)
    if not hasattr(core, "certificate"):
        core = _from_sklearn(model, X, weights)
    return Unwrapped(core, X, y, weights)


def _require_same_columns(estimator: Any, X: Any) -> None:
    fitted, given = getattr(estimator, "feature_names_in_", None), column_names(X)
    if fitted is not None and given is not None and list(given) != list(fitted):
        raise InputError(
            f"The model was fitted to the columns {list(fitted)}, but X has {list(given)}."
        )


def _kept(values: Any, kept: Any) -> Any:
    """The values of the rows of a table that lack nothing."""
    if len(values) != len(kept):
        raise InputError(f"The table has {len(kept)} rows, but {len(values)} values came with it.")
    return np.asarray(values)[kept]


def _sklearn_settings(estimator: Any) -> SvmSettings:
    names = [cls.__name__ for cls in type(estimator).__mro__ if "sklearn" in cls.__module__]
    known = [_SKLEARN_FORMULATIONS[name] for name in names if name in _SKLEARN_FORMULATIONS]
    if not known:
        raise InputError(
            f"verify takes zerogap's models and scikit-learn's {', '.join(_SKLEARN_FORMULATIONS)}; "
            f"got {type(estimator).__name__}."
        )
    stated = estimator.get_params(deep=False)
    chosen = {name: stated[name] for name in {"C", "nu", "epsilon", "kernel", "tol"} & set(stated)}
    if hasattr(estimator, "classes_"):
        labels = estimator.classes_.tolist()
        chosen["class_weight"] = dict(zip(labels, estimator.class_weight_, strict=True))
    return SvmSettings(known[0], **chosen)


def _from_sklearn(estimator: Any, X: Any, weights: Any) -> KernelModel:
    """Read by its attributes, so that scikit-learn is never imported."""
    settings, X = _sklearn_settings(estimator), as_matrix(X)
    kernel = Kernel(estimator.kernel, float(estimator._gamma), estimator.degree, estimator.coef0)
    classes, support = getattr(estimator, "classes_", None), estimator.support_.astype(np.intp)
    model = KernelModel(
        settings=settings,
        n_features=getattr(estimator, "n_features_in_", X.shape[1]),
        classes=classes,
        kernel=kernel,
        support=support,
        support_vectors=_as_stored(estimator.support_vectors_),
        # Without classes, scikit-learn's own count can be uninitialised memory.
        n_support=np.array([len(support)] if classes is None else estimator.n_support_, np.intp),
        **core_coefficients(estimator),
    )
    if callable(kernel.name):  # scikit-learn then keeps no vectors.
        return replace(model, support_vectors=X[model.support.clip(max=X.shape[0] - 1)])
    if weights is None or kernel.is_given:
        return model
    # scikit-learn numbers the rows as if those of no weight were not there.
    weighted = np.flatnonzero(as_weights(weights, X.shape[0]))  # type: ignore[arg-type]
    return replace(model, support=weighted.take(model.support, mode="clip"))


def _as_stored(vectors: Any) -> Any:
    return vectors if 0 in vectors.shape else as_matrix(vectors)
