"""A model file and a data file, brought together. Nothing here imports scikit-learn."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.cli.options import Reading
from zerogap.errors import InputError
from zerogap.fitted import FormulaTerms, as_fitted, is_panel
from zerogap.formats import zg
from zerogap.model import Affine
from zerogap.tables.batch import listing
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.model import TableModel
from zerogap.tables.options import ReadOptions
from zerogap.tables.reader import TableReader
from zerogap.tables.recipe import Encoded
from zerogap.tables.selection import spelt
from zerogap.tables.source import Source

if TYPE_CHECKING:
    from zerogap.formats.libsvm.data import LibsvmData
    from zerogap.formats.libsvm.model import LibsvmModel
    from zerogap.formula.design import Design

_MOST_NUMBERED = 1 << 26  # Numbering the features takes memory that the model file need not hold.


def load_model(path: str | Path) -> Any:
    """A `TableModel` if the features have names, and otherwise a `LibsvmModel` or a core model."""
    model = zg.load_model(path)
    if isinstance(model, zg.SavedEstimator):
        names = model.feature_names
        return _of_numbers(model.model_, names) if names else model.model_
    if is_panel(model):  # For predict, evaluate and verify. as_fitted refuses it by name.
        return model
    if isinstance(as_fitted(model).features, FormulaTerms):
        raise InputError(
            f"{path} holds a result of zg.ols or zg.quantile, for Python only. See fit --formula."
        )
    return model


def design_of(encoding: Encoding | None) -> "Design | None":
    """The formula's, if one made the features. Asking for its class would import pandas."""
    return getattr(encoding, "design", None)


def is_bare(model: object) -> bool:
    """Whether it came from a file of LIBSVM or LIBLINEAR, which records no settings and no rows."""
    indexed = as_fitted(model).libsvm
    return indexed is not None and indexed.is_bare


def _of_numbers(model: Any, names: Sequence[str]) -> TableModel:
    columns = tuple(Column(name, "number") for name in names)
    return TableModel(model_=model, encoding=Encoding(columns))


def on_device(model: Any, device: str) -> Any:
    """The model, in whatever wraps it, set to predict there."""
    if device == "cpu":
        return model
    if isinstance(as_fitted(model).core.decision_form(), Affine):
        raise InputError("--device is for kernel SVMs: other models predict in one product.")
    return with_settings(model, device=device)


def with_settings(model: Any, **changes: Any) -> Any:
    """What `load_model` gave, with some of its core's settings changed."""
    core: Any = as_fitted(model).core
    changed = replace(core, settings=replace(core.settings, **changes))
    return changed if model is core else replace(model, model_=changed)


def with_table(
    model: Any, source: Source, options: ReadOptions, every_row: bool = False
) -> tuple[TableModel, TableReader]:
    """The table, and the model as one of it. Features without names are taken by position."""
    roles = [name for role in ("target", "weights") if (name := getattr(options, role, None))]
    if isinstance(model, TableModel):
        return model, model.table(source, options, every_row)
    table = TableReader(source, options, roles, every_row=every_row)
    taken = spelt(table, roles)
    names = [name for name in table.first.header if name not in taken]
    fitted = as_fitted(model)
    width = fitted.core.n_features
    if fitted.libsvm is not None:
        indices = fitted.libsvm.features
        width = indices[-1] + (indices[0] == 0)
    if len(names) != width:
        raise InputError(
            f"The model's {width} features have no names, so they are matched by position, but "
            f"{table.first.source} has {len(names)} columns for them: {listing(names)}."
        )
    return _of_numbers(model, names), table


def by_index(model: Any) -> "LibsvmModel":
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


def read_libsvm(source: Source) -> "LibsvmData":
    from zerogap.formats.libsvm.data import read_data

    if len(source.paths) > 1:
        raise InputError(f"Give one file in LIBSVM's format, not {len(source.paths)}.")
    (data,) = source.read(lambda stream, name: [read_data(stream, name)])
    return data


def with_training_data(model: Any, data: str | Path, options: Reading) -> tuple[Any, Encoded]:
    """The model, and a table or LIBSVM's data as its core saw that in its fit."""
    source = Source(data)
    if source.format != "libsvm":
        recipe, table = with_table(model, source, options)
        target = target_of(recipe, options.target)
        weights = options.weights or recipe.weights
        encoded = replace(recipe, target=target, weights=weights).training_data(table)
        if not is_bare(model):
            return model, encoded
        core, X = model.recovered(encoded.X, encoded.y)
        return core, replace(encoded, X=X)
    from zerogap.formats.libsvm.data import select_features

    rows = read_libsvm(source)
    if is_bare(model):
        core, X = model.recovered(rows, rows.y)
        return core, Encoded.all_of(X, rows.y)
    X = select_features(rows.X, rows.features, by_index(model).features)
    if X.count_nonzero() < rows.X.count_nonzero():
        raise InputError(f"{data} has features that the model was not fitted to.")
    return model, Encoded.all_of(X, rows.y)


def target_of(model: TableModel, name: str | None) -> Column | None:
    if model.target is not None:
        return replace(model.target, name=name or model.target.name)
    fitted = as_fitted(model)
    if not fitted.spec.needs_targets or design_of(model.encoding) is not None:
        return None
    if name is None:
        raise InputError("The model does not say which column it predicts: name it with --target.")
    classes = fitted.core.classes
    if classes is None or not isinstance(classes.tolist()[0], str):
        return Column(name, "number")
    return Column(name, "category", tuple(classes.tolist()), keep_case=True)
