"""From a file to a fitted model: read, choose the model, learn the recipe, solve."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from zerogap.cli import inputs
from zerogap.cli.fit.options import Request, chosen_parameters, flag, model_names
from zerogap.cli.fit.roles import FEW_CLASSES, MOST_CLASSES, Roles, read_table
from zerogap.cli.fit.solve import Labels, solve
from zerogap.errors import InputError
from zerogap.registry import MODELS, ModelSpec
from zerogap.runtime.limits import available_memory
from zerogap.runtime.threads import in_background
from zerogap.tables.batch import listing
from zerogap.tables.cells import level_keys
from zerogap.tables.encoding import Encoding
from zerogap.tables.infer import Profile
from zerogap.tables.model import Encoded, TableDataset, TableModel
from zerogap.tables.source import Source

if TYPE_CHECKING:
    from zerogap.formats.libsvm.model import LibsvmModel
    from zerogap.tuning.search import Search

_SOLVERS_LIBRARIES = ("numba", "scipy.linalg", "scipy.special", "joblib")
_MEGABYTE = 1e6
_SHARE_OF_FREE_MEMORY = 0.2
_HELD_FOR_FEW_PASSES = 300 * _MEGABYTE  # A few passes cost little more from a file.


@dataclass(frozen=True)
class Outcome:
    spec: ModelSpec
    advice: list[str]  # Why that model was chosen, if the user did not name it.
    model: "TableModel | LibsvmModel"
    examples: Encoded | TableDataset  # The second if the rows were streamed.
    roles: Roles | None = None
    profile: Profile | None = None
    search: "Search | None" = None  # The cross-validation, if one was asked for.


def fit(source: Source, request: Request) -> Outcome:
    if source.format == "libsvm":
        return _fit_indexed(source, request)
    if request.columns.formula is not None:
        return _fit_formula(source, request.spec or MODELS["least_squares"], request)
    return _fit_table(source, request)


def _fit_table(source: Source, request: Request) -> Outcome:
    budget = math.inf if request.tuning.is_asked else _budget(source, request)
    roles, rows = read_table(source, request, budget)
    # Python can import these while it waits for Polars.
    with in_background(import_module, _SOLVERS_LIBRARIES if source.is_large else ()):
        profile = roles.profile(rows)
    values = roles.target_values(profile, request.columns.keep_case)
    spec, advice = _choose_model(request.spec, roles.target or "", values, profile.n_rows)
    settings = _settings(spec, request, values)
    recipe = roles.recipe(profile, spec, settings, request.columns)
    dataset = TableDataset(rows, recipe, settings.n_jobs)
    held = 8 * profile.n_rows * (len(roles.kinds) + recipe.encoding.entries_per_row)
    streams = spec.streams and request.parameters.is_direct and held > budget
    examples = dataset if streams else dataset.whole()
    settings, search = _validated(spec, settings, examples, request, recipe.encoding)
    labels = Labels(recipe.encoding.feature_names, roles.target or "", profile.n_dropped)
    model = TableModel.of(recipe, solve(spec, settings, examples, request, labels))
    return Outcome(spec, advice, model, examples, roles, profile, search)


def _fit_formula(source: Source, spec: ModelSpec, request: Request) -> Outcome:
    from zerogap.tables.formula import FormulaEncoding

    columns, settings = request.columns, _settings(spec, request, [])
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
    settings, search = _validated(spec, settings, examples, request, encoding)
    labels = Labels(encoding.feature_names, encoding.design.response, profile.n_dropped)
    model = TableModel.of(recipe, solve(spec, settings, examples, request, labels))
    return Outcome(spec, [], model, examples, replace(roles, target=labels.target), profile, search)


def _validated(
    spec: ModelSpec,
    settings: Any,
    examples: Encoded | TableDataset,
    request: Request,
    encoding: Encoding | None = None,
) -> tuple[Any, "Search | None"]:
    """The settings to fit with, and the search that chose or scored them."""
    if not request.tuning.is_asked:
        return settings, None
    from zerogap.cli.fit.validation import cross_validate

    search = cross_validate(spec, settings, examples.whole(), request, encoding)
    return replace(settings, **search.best), search


def _budget(source: Source, request: Request) -> float:
    """The bytes of rows that may be held."""
    asked, megabytes = request.spec, request.running.memory
    if megabytes is not None and not megabytes > 0:
        raise InputError(f"--memory must be positive, not {megabytes:g}.")
    if asked is not None and not asked.streams:
        if megabytes is not None:
            raise InputError(f"--memory does not apply to {asked.name}, which holds all the rows.")
        return math.inf
    if megabytes is not None:
        return megabytes * _MEGABYTE
    if asked is not None and not asked.few_passes:
        return _SHARE_OF_FREE_MEMORY * available_memory()
    if source.is_large:
        return min(_HELD_FOR_FEW_PASSES, _SHARE_OF_FREE_MEMORY * available_memory())
    return _HELD_FOR_FEW_PASSES


def _fit_indexed(source: Source, request: Request) -> Outcome:
    from zerogap.formats.libsvm.model import LibsvmModel

    _refuse_table_options(request)
    rows = inputs.read_libsvm(source)
    values = np.unique(rows.y).tolist()
    spec, advice = _choose_model(request.spec, "label", values, len(rows.y))
    examples = Encoded.all_of(rows.X, rows.y)
    settings, search = _validated(spec, _settings(spec, request, values), examples, request)
    model = LibsvmModel(model_=solve(spec, settings, examples, request), features=rows.features)
    return Outcome(spec, advice, model, examples, search=search)


def _refuse_table_options(request: Request) -> None:
    given = vars(request.columns) | vars(request.errors) | {"memory": request.running.memory}
    for name in [name for name, value in given.items() if value]:
        raise InputError(
            f"{flag(name)} is for tables. In LIBSVM's format, the label is the target and the "
            "features are taken as they are."
        )
    if request.parameters.kernel == "precomputed":
        raise InputError("For a precomputed kernel in LIBSVM's format, use zerogap svm-train -t 4.")


def _choose_model(
    asked: ModelSpec | None, target: str, values: list[Any], n_rows: int
) -> tuple[ModelSpec, list[str]]:
    """The model for a target with these distinct values, and why if none was asked for."""
    are_labels = bool(values) and isinstance(values[0], str)
    spec = asked or MODELS["svc" if are_labels or len(values) <= 2 else "least_squares"]
    if spec.classifies:
        _require_classes(target, values, n_rows)
    elif spec.task == "regression" and are_labels:
        raise InputError(
            f"{spec.name} predicts numbers, but {target!r} holds labels such as "
            f"{listing(values[:3])}. Choose --model svc or linear-svc."
        )
    return spec, [] if asked else list(_advice(spec, target, values))


def _advice(spec: ModelSpec, target: str, values: list[Any]) -> Iterator[str]:
    others = model_names(
        other for other in MODELS.values() if other.task == spec.task and other is not spec
    )
    chosen = f"It was chosen because {target!r}"
    if isinstance(values[0], str):
        yield f"{chosen} holds labels. Others for --model: {others}."
    elif spec.classifies:
        yield f"{chosen} has two values. Others for --model: {others}."
        yield "If those two are amounts, give --model least-squares."
    else:
        yield f"{chosen} holds numbers. Others for --model: {others}."
        if len(values) <= FEW_CLASSES and not any(value % 1 for value in values):
            yield "If those numbers are classes, give --model svc."


def _require_classes(target: str, values: list[Any], n_rows: int) -> None:
    if len(values) == 1:
        raise InputError(
            f"The target {target!r} has only one class, {values[0]!r}, in the rows that can be "
            "used. A classifier needs at least two."
        )
    if len(values) > 2 and any(isinstance(value, float) and value % 1 for value in values):
        raise InputError(
            f"The target {target!r} holds fractions, which are hardly classes. Choose --model svr "
            "or least-squares, or name it with --categorical."
        )
    if len(values) > min(MOST_CLASSES, max(FEW_CLASSES, n_rows // 2)):
        raise InputError(
            f"The target {target!r} has {len(values):,} values in {n_rows:,} rows, such as "
            f"{listing(values[:3])}: too many to be classes. The limit is one for every two rows, "
            f"and {MOST_CLASSES:,} in all."
        )


def _settings(spec: ModelSpec, request: Request, classes: list[Any]) -> Any:
    chosen = chosen_parameters(spec, request)
    chosen.pop("alphas", None)  # The candidates for a setting, and not one themselves.
    if "class_weight" in chosen:
        chosen["class_weight"] = _class_weights(chosen["class_weight"], classes)
    return spec.settings(**chosen)


def _class_weights(entries: tuple[str, ...], classes: list[Any]) -> Any:
    if entries == ("balanced",):
        return "balanced"
    keys = level_keys(pl.Series([str(label) for label in classes]), keep_case=False)
    labels = dict(zip(keys, classes, strict=True)) | {str(label): label for label in classes}
    weights = {}
    for entry in entries:
        name, _, weight = entry.rpartition("=")
        key = name if name in labels else level_keys(pl.Series([name.lstrip("+")]), False).item()
        try:
            weights[labels[key]] = float(weight)
        except (KeyError, ValueError):
            raise InputError(
                f"--class-weight takes balanced or LABEL=WEIGHT, not {entry!r}. "
                f"The labels are {listing(classes)}."
            ) from None
    return weights
