"""From a file to a fitted model: read, choose the model, learn the recipe, solve."""

import math
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

from zerogap.cli import inputs
from zerogap.cli.fit.options import MODELS, Model, Request, flag, model_named
from zerogap.cli.fit.roles import Roles, choose_model, read_table, settings_for
from zerogap.cli.fit.solve import solve
from zerogap.errors import InputError
from zerogap.runtime.limits import available_memory
from zerogap.runtime.threads import in_background
from zerogap.tables.infer import Profile
from zerogap.tables.model import Encoded, TableDataset, TableModel
from zerogap.tables.source import Source

_SOLVERS_LIBRARIES = ("numba", "scipy.linalg", "scipy.special", "joblib")
_MEGABYTE = 1e6
_SHARE_OF_FREE_MEMORY = 0.2
_HELD_FOR_LEAST_SQUARES = 300 * _MEGABYTE  # Its few passes cost little more from a file.


@dataclass(frozen=True)
class Outcome:
    kind: Model
    advice: list[str]  # Why that kind was chosen, if the user did not name it.
    model: Any  # A `TableModel` or a `LibsvmModel`.
    examples: Encoded | TableDataset  # The second if the rows were streamed.
    roles: Roles | None = None
    profile: Profile | None = None
    search: Any = None  # The cross-validation, if one was asked for.


def fit(source: Source, request: Request) -> Outcome:
    asked = model_named(request.model)
    if source.format == "libsvm":
        return _fit_indexed(source, asked, request)
    if request.columns.formula is not None:
        return _fit_formula(source, asked or MODELS["least-squares"], request)
    return _fit_table(source, asked, request)


def _fit_table(source: Source, asked: Model | None, request: Request) -> Outcome:
    budget = math.inf if request.tuning.is_asked else _budget(source, asked, request.running.memory)
    roles, rows = read_table(source, request, budget)
    # Python can import these while it waits for Polars.
    with in_background(import_module, _SOLVERS_LIBRARIES if source.is_large else ()):
        profile = roles.profile(rows)
    values = roles.target_values(profile, request.columns.keep_case)
    kind, advice = choose_model(asked, roles.target or "", values, profile.n_rows)
    settings = settings_for(kind, request, values)
    recipe = roles.recipe(profile, kind, settings, request.columns)
    dataset = TableDataset(rows, recipe, settings.n_jobs)
    held = 8 * profile.n_rows * (len(roles.kinds) + recipe.encoding.entries_per_row)
    streams = kind.streams and request.parameters.factors and held > budget
    examples = dataset if streams else dataset.whole()
    settings, search = _validated(kind, settings, examples, request, recipe.encoding)
    labels = recipe.encoding.feature_names, roles.target, profile.n_dropped
    model = TableModel.of(recipe, solve(kind, settings, examples, request, labels))
    return Outcome(kind, advice, model, examples, roles, profile, search)


def _fit_formula(source: Source, kind: Model, request: Request) -> Outcome:
    from zerogap.tables.formula import FormulaEncoding

    columns, settings = request.columns, settings_for(kind, request, [])
    given = vars(columns) | vars(request.parameters) | vars(request.running)
    for name in ("target", "features", "fit_intercept", "standardise", "memory"):
        if given[name] is not None:
            raise InputError(f"{flag(name)} does not go with --formula, which settles that itself.")
    roles, rows = read_table(source, request, math.inf)
    profile, names = roles.profile(rows), list(roles.selection.features)
    encoding = FormulaEncoding.learnt(
        given["formula"], names, profile, pl.concat(rows), columns.keep_case
    )
    recipe = roles.recipe_with(encoding)
    examples = TableDataset(rows, recipe).whole()
    profile.drop(profile.n_rows - len(examples.lines), "a term of the formula")
    settings = replace(settings, fit_intercept=encoding.design.has_intercept)
    settings, search = _validated(kind, settings, examples, request, encoding)
    labels = encoding.feature_names, encoding.design.response, profile.n_dropped
    model = TableModel.of(recipe, solve(kind, settings, examples, request, labels))
    return Outcome(kind, [], model, examples, replace(roles, target=labels[1]), profile, search)


def _validated(
    kind: Model, settings: Any, examples: Any, request: Request, encoding: Any = None
) -> tuple[Any, Any]:
    """The settings to fit with, and the search that chose or scored them."""
    if not request.tuning.is_asked:
        return settings, None
    from zerogap.cli.fit.solve import cross_validate

    search = cross_validate(kind, settings, examples, request, encoding)
    return replace(settings, **search.best), search


def _budget(source: Source, asked: Model | None, megabytes: float | None) -> float:
    """The bytes of rows that may be held."""
    if megabytes is not None and not megabytes > 0:
        raise InputError(f"--memory must be positive, not {megabytes:g}.")
    if asked is not None and not asked.streams:
        if megabytes is not None:
            raise InputError(f"--memory does not apply to {asked.name}, which holds all the rows.")
        return math.inf
    if megabytes is not None:
        return megabytes * _MEGABYTE
    if asked is not None and asked.is_svm:  # A linear SVM makes dozens of passes.
        return _SHARE_OF_FREE_MEMORY * available_memory()
    if source.is_large:
        return min(_HELD_FOR_LEAST_SQUARES, _SHARE_OF_FREE_MEMORY * available_memory())
    return _HELD_FOR_LEAST_SQUARES


def _fit_indexed(source: Source, asked: Model | None, request: Request) -> Outcome:
    from zerogap.formats.libsvm.model import LibsvmModel

    _refuse_table_options(request)
    rows = inputs.read_libsvm(source)
    values = np.unique(rows.y).tolist()
    kind, advice = choose_model(asked, "label", values, len(rows.y))
    examples = Encoded.all_of(rows.X, rows.y)
    settings, search = _validated(kind, settings_for(kind, request, values), examples, request)
    model = LibsvmModel(model_=solve(kind, settings, examples, request), features=rows.features)
    return Outcome(kind, advice, model, examples, search=search)


def _refuse_table_options(request: Request) -> None:
    given = vars(request.columns) | vars(request.errors) | {"memory": request.running.memory}
    for name in [name for name, value in given.items() if value]:
        raise InputError(
            f"{flag(name)} is for tables. In LIBSVM's format, the label is the target and the "
            "features are taken as they are."
        )
    if request.parameters.kernel == "precomputed":
        raise InputError("For a precomputed kernel in LIBSVM's format, use zerogap svm-train -t 4.")
