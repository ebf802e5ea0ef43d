"""A model file and a data file, brought together. Nothing here imports scikit-learn."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from zerogap.cli.options import Reading
from zerogap.errors import InputError
from zerogap.formats import zg
from zerogap.tables.batch import listing
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.infer import spelt
from zerogap.tables.model import Encoded, TableModel
from zerogap.tables.options import ReadOptions
from zerogap.tables.source import Source
from zerogap.tables.table import Table

_MOST_NUMBERED = 1 << 26  # Numbering the features takes memory that the model file need not hold.


def load_model(path: str | Path) -> Any:
    """A `TableModel` if the features have names, and otherwise a `LibsvmModel` or a core model."""
    model = zg.load_model(path)
    if hasattr(model, "design"):
        raise InputError(f"{path} holds a result of zg.ols, for Python only. See fit --formula.")
    if not isinstance(model, zg.SavedEstimator):
        return model
    return _of_numbers(model.model_, model.feature_names) if model.feature_names else model.model_


def _of_numbers(model: Any, names: Sequence[str]) -> TableModel:
    columns = tuple(Column(name, "number") for name in names)
    return TableModel(model_=model, encoding=Encoding(columns))


def core_of(model: Any) -> Any:
    """The model inside whatever wraps it."""
    while hasattr(model, "model_"):
        model = model.model_
    return model


def on_device(model: Any, device: str) -> Any:
    """The model, in whatever wraps it, set to predict there."""
    if device == "cpu":
        return model
    if hasattr(model, "model_"):
        return replace(model, model_=on_device(model.model_, device))
    if not hasattr(model, "kernel"):
        raise InputError("--device is for kernel SVMs: other models predict in one product.")
    return replace(model, settings=replace(model.settings, device=device))


def with_table(model: Any, source: Source, options: ReadOptions) -> tuple[TableModel, Table]:
    """The table, and the model as one of it. Features without names are taken by position."""
    roles = [name for role in ("target", "weights") if (name := getattr(options, role, None))]
    if isinstance(model, TableModel):
        return model, model.table(source, options)
    table = Table(source, options, roles)
    taken = spelt(table, roles)
    names = [name for name in table.first.header if name not in taken]
    width = core_of(model).n_features
    if (indices := getattr(model, "features", None)) is not None:
        width = indices[-1] + (indices[0] == 0)
    if len(names) != width:
        raise InputError(
            f"The model's {width} features have no names, so they are matched by position, but "
            f"{table.first.source} has {len(names)} columns for them: {listing(names)}."
        )
    return _of_numbers(model, names), table


def by_index(model: Any) -> Any:
    """The model as one of LIBSVM's data, whose features are numbered."""
    from zerogap.formats.libsvm.model import LibsvmModel

    if isinstance(model, TableModel):
        raise InputError(
            f"The data is in LIBSVM's format, but the model needs a table with the columns "
            f"{listing(list(model.feature_kinds))}."
        )
    if isinstance(model, LibsvmModel):
        return model
    if model.n_features > _MOST_NUMBERED:
        raise InputError(f"The model has more than the limit of {_MOST_NUMBERED:,} features.")
    return LibsvmModel(model_=model, features=np.arange(model.n_features) + 1)


def read_libsvm(source: Source) -> Any:
    from zerogap.formats.libsvm.data import read_data

    if len(source.paths) > 1:
        raise InputError(f"Give one file in LIBSVM's format, not {len(source.paths)}.")
    (data,) = source.read(lambda stream, name: [read_data(stream, name)])
    return data


def with_training_data(model: Any, data: str | Path, options: Reading) -> tuple[Any, Encoded]:
    """The model, and a table or LIBSVM's data as its core saw that in its fit."""
    source, is_bare = Source(data), getattr(model, "is_bare", False)
    if source.format != "libsvm":
        recipe, table = with_table(model, source, options)
        target = _target(recipe, options.target)
        weights = options.weights or recipe.weights
        encoded = replace(recipe, target=target, weights=weights).training_data(table)
        if not is_bare:
            return model, encoded
        core, X = model.recovered(encoded.X, encoded.y)
        return core, replace(encoded, X=X)
    from zerogap.formats.libsvm.data import select_features

    rows = read_libsvm(source)
    if is_bare:
        core, X = model.recovered(rows, rows.y)
        return core, Encoded.all_of(X, rows.y)
    X = select_features(rows.X, rows.features, by_index(model).features)
    if X.count_nonzero() < rows.X.count_nonzero():
        raise InputError(f"{data} has features that the model was not fitted to.")
    return model, Encoded.all_of(X, rows.y)


def _target(model: TableModel, name: str | None) -> Column | None:
    core = core_of(model)
    has_none = getattr(core.settings, "formulation", "") == "one_class"
    if model.target is not None or has_none or hasattr(model.encoding, "responses"):
        return model.target and replace(model.target, name=name or model.target.name)
    if name is None:
        raise InputError("The model does not say which column it predicts: name it with --target.")
    classes = getattr(core, "classes", None)
    if classes is None or not isinstance(classes.tolist()[0], str):
        return Column(name, "number")
    return Column(name, "category", tuple(classes.tolist()), keep_case=True)
