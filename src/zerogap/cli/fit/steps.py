"""From a file to a fitted model: read, choose the model, learn the recipe, solve."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from zerogap.cli import inputs
from zerogap.cli.fit.defaults import (
    as_penalised,
    can_stream,
    deviation_of,
    imputes,
    in_target_units,
    preprocessing,
    slow_fit_note,
    suitable_model,
)
from zerogap.cli.fit.options import Request, chosen_parameters, flag, model_names
from zerogap.cli.fit.roles import FEW_CLASSES, MOST_CLASSES, Roles, read_table
from zerogap.cli.fit.solve import Headings, solve
from zerogap.errors import InputError
from zerogap.registry import MODELS, ModelSpec
from zerogap.runtime.limits import available_memory
from zerogap.runtime.threads import in_background
from zerogap.tables.batch import listing
from zerogap.tables.cells import level_keys
from zerogap.tables.dataset import ParsedBatches, TableDataset
from zerogap.tables.model import TableModel
from zerogap.tables.profile import Profile
from zerogap.tables.recipe import Encoded
from zerogap.tables.source import Source

if TYPE_CHECKING:
    from zerogap.cli.fit.validation import TableFolds
    from zerogap.formats.libsvm.model import LibsvmModel
    from zerogap.tuning.search import Search

_SOLVERS_LIBRARIES = ("numba", "scipy.linalg", "scipy.special", "joblib")
_COLUMNS_NAMED = 8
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
    request = as_penalised(request)
    if source.format == "libsvm":
        return _fit_indexed(source, request)
    if request.columns.formula is not None:
        return _fit_formula(source, request.spec or MODELS["least_squares"], request)
    return _fit_table(source, request)


def _fit_table(source: Source, request: Request) -> Outcome:
    budget = math.inf if request.tuning.is_asked else _budget(source, request)
    roles, rows = read_table(source, request, budget)
    has_text, keep_case = bool(roles.selection.texts), request.columns.keep_case
    likely = request.spec or suitable_model(not roles.has_amounts, has_text, request)
    # Python can import these while it waits for Polars.
    with in_background(import_module, _SOLVERS_LIBRARIES if source.is_large or has_text else ()):
        profile = _profile(roles, rows, likely, request)
    values = roles.target_values(profile, keep_case)
    spec, advice = _choose_model(request, roles.target or "", values, profile.n_rows, has_text)
    if (
        imputes(spec, request) != imputes(likely, request)
        or spec.standardises > profile.survey.moments
    ):
        profile = _profile(roles, rows, spec, request)  # Only all the rows could tell the model.
    settings = _settings(spec, request, values)
    if spec.task == "regression" and roles.target:
        settings = in_target_units(spec, settings, request, profile.moments[roles.target].deviation)
    how = preprocessing(spec, settings, request)
    recipe = roles.recipe(profile, how, spec.classifies)
    dataset = TableDataset(rows, recipe, settings.n_jobs)
    if request.spec is None and can_stream(spec, request) and not request.tuning.is_asked:
        budget = _budget(source, replace(request, spec=spec))
    held = 8 * profile.n_rows * (len(roles.kinds) + recipe.encoding.entries_per_row)
    streams = can_stream(spec, request) and request.parameters.is_direct and held > budget
    examples, search = dataset if streams else dataset.whole(), None
    _note_if_slow(spec, settings, examples)
    if request.tuning.is_asked:
        from zerogap.cli.fit.validation import TableFolds

        used = pl.concat(rows).filter(examples.whole().kept)
        folds = TableFolds(used, recipe, profile.survey, how)
        settings, search = _validated(spec, settings, examples.whole(), request, folds)
    headings = Headings(recipe.encoding.feature_names, roles.target or "", profile.n_dropped)
    model = TableModel.of(recipe, solve(spec, settings, examples, request, headings))
    return Outcome(spec, advice, model, examples, roles, profile, search)


def _note_if_slow(spec: ModelSpec, settings: Any, examples: Encoded | TableDataset) -> None:
    if isinstance(examples, Encoded) and (
        note := slow_fit_note(spec, settings, examples.as_block())
    ):
        print(note, file=sys.stderr)


def _profile(roles: Roles, rows: ParsedBatches, spec: ModelSpec, request: Request) -> Profile:
    """Of the rows that this model would use."""
    impute, columns = imputes(spec, request), request.columns
    profile = roles.profile(rows, impute, impute or spec.standardises or bool(columns.standardise))
    if spec.standard_errors and columns.impute is None:
        _require_most_rows(profile, roles, spec)
    profile.require_rows()
    return profile


def _require_most_rows(profile: Profile, roles: Roles, spec: ModelSpec) -> None:
    lacking = [pair for pair in profile.gaps.most_common() if pair[0] in roles.selection.features]
    if lacking and 2 * profile.n_rows < profile.n_with_target:
        gaps = ", ".join(f"{name!r} {count:,}" for name, count in lacking[:_COLUMNS_NAMED])
        raise InputError(
            f"{spec.title} uses complete rows, and only {profile.n_rows:,} of "
            f"{profile.n_with_target:,} are (missing: {gaps}). Give --impute to fill the gaps, "
            "--exclude to leave columns out, or --drop-missing to fit those rows alone."
        )


def _fit_formula(source: Source, spec: ModelSpec, request: Request) -> Outcome:
    from zerogap.tables.formula import FormulaEncoding

    columns, settings = request.columns, _settings(spec, request, [])
    given = vars(columns) | vars(request.parameters) | vars(request.running)
    for name in ("target", "features", "fit_intercept", "standardise", "memory"):
        if given[name] is not None:
            raise InputError(f"{flag(name)} does not go with --formula, which settles that itself.")
    if columns.impute:
        raise InputError("--impute does not go with --formula, whose terms need complete rows.")
    roles, rows = read_table(source, request, math.inf)
    profile, names = roles.profile(rows, False, False), list(roles.selection.features)
    profile.require_rows()
    encoding = FormulaEncoding.learnt(
        given["formula"], names, profile, pl.concat(rows), columns.keep_case
    )
    recipe = roles.recipe_with(encoding)
    examples = TableDataset(rows, recipe).whole()
    profile.drop(profile.n_rows - len(examples.lines), "a term of the formula")
    settings = replace(settings, fit_intercept=encoding.design.has_intercept)
    if request.tuning.is_asked and (learnt := encoding.design.state):
        raise InputError(
            f"{request.tuning.option} would be dishonest with {', '.join(learnt)}, which the "
            "formula learns from all the rows. Write such terms out, as in x + I(x**2)."
        )
    settings, search = _validated(spec, settings, examples, request)
    headings = Headings(encoding.feature_names, encoding.design.response, profile.n_dropped)
    model = TableModel.of(recipe, solve(spec, settings, examples, request, headings))
    roles = replace(roles, target=headings.target)
    return Outcome(spec, [], model, examples, roles, profile, search)


def _validated(
    spec: ModelSpec,
    settings: Any,
    examples: Encoded,
    request: Request,
    table: "TableFolds | None" = None,
) -> tuple[Any, "Search | None"]:
    """The settings to fit with, and the search that chose or scored them."""
    if not request.tuning.is_asked:
        return settings, None
    from zerogap.cli.fit.validation import cross_validate

    search = cross_validate(spec, settings, examples, request, table)
    return replace(settings, **search.best), search


def _budget(source: Source, request: Request) -> float:
    """The bytes of rows that may be held."""
    asked, megabytes = request.spec, request.running.memory
    if megabytes is not None and not megabytes > 0:
        raise InputError(f"--memory must be positive, not {megabytes:g}.")
    if asked is not None and not can_stream(asked, request):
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
    spec, advice = _choose_model(request, "label", values, len(rows.y))
    examples, settings = Encoded.all_of(rows.X, rows.y), _settings(spec, request, values)
    if spec.task == "regression":
        settings = in_target_units(spec, settings, request, deviation_of(examples.as_block()))
    _note_if_slow(spec, settings, examples)
    settings, search = _validated(spec, settings, examples, request)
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
    request: Request, target: str, values: list[Any], n_rows: int, has_text: bool = False
) -> tuple[ModelSpec, list[str]]:
    """The model for a target with these distinct values, and why if none was asked for."""
    are_labels = bool(values) and isinstance(values[0], str)
    spec = request.spec or suitable_model(are_labels or len(values) <= 2, has_text, request)
    if spec.classifies:
        _require_classes(target, values, n_rows)
    elif spec.task == "regression" and are_labels:
        raise InputError(
            f"{spec.name} predicts numbers, but {target!r} holds labels such as "
            f"{listing(values[:3])}. Choose --model svc or linear-svc."
        )
    return spec, [] if request.spec else list(_advice(spec, target, values, has_text))


def _advice(spec: ModelSpec, target: str, values: list[Any], has_text: bool) -> Iterator[str]:
    others = model_names(
        other for other in MODELS.values() if other.task == spec.task and other is not spec
    )
    chosen = f"It was chosen because {'a column holds free text and ' * has_text}{target!r}"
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
