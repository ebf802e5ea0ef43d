"""Cross-validation for `zerogap fit --tune` and `--cv`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import polars as pl

from zerogap.arrays import Indices
from zerogap.cli.fit.defaults import deviation_of, in_target_units
from zerogap.cli.fit.options import Request, flag
from zerogap.cli.fit.solve import with_best_alpha
from zerogap.cli.output import showing_progress
from zerogap.data.dataset import Block
from zerogap.data.distributed import cluster_map
from zerogap.errors import InputError
from zerogap.kernels.specs import parameters_of
from zerogap.registry import LASSO, QUANTILE, Fits, Fold, L1Penalised, ModelSpec
from zerogap.tables.profile import Preprocessing, Profile, Survey
from zerogap.tables.recipe import Encoded, Recipe
from zerogap.tuning import folds, scorers
from zerogap.tuning.folds import Splits, shuffled_splits
from zerogap.tuning.grid import Axes, default_values
from zerogap.tuning.search import Search, Validation, search

_FOLDS = 5


@dataclass(frozen=True, eq=False)
class TableFolds:
    """Encodes a fold by what its training rows alone teach: means, ranges, levels and words."""

    rows: pl.DataFrame  # Those that the fit uses.
    recipe: Recipe
    survey: Survey
    how: Preprocessing

    def __call__(self, training: Indices, held_out: Indices) -> tuple[Block, Block]:
        parts = self.rows[training], self.rows[held_out]
        encoding = Profile(parts[:1], self.survey).encoding(self.recipe.feature_kinds, self.how)
        # Every held-out row is scored, even if its level is new to the fold.
        recipe = replace(self.recipe, encoding=replace(encoding, imputes=True))
        first, second = (recipe.encode(part, training=True).as_block() for part in parts)
        return first, second


def cross_validate(
    spec: ModelSpec, settings: Any, examples: Encoded, request: Request, table: TableFolds | None
) -> Search:
    _require_suitable(spec, request)
    rows = examples.as_block()
    axes, tuned = _axes(spec, settings, rows, request)
    splits = _splits(spec, rows, request)
    score: folds.Score
    scoring = request.tuning.scoring
    if scoring is None and spec.module == QUANTILE:
        scoring = "pinball"
    if scoring is not None:
        classes = np.unique(rows.y) if spec.classifies else None
        scorer = scorers.scorer_named(scoring, classes)
        score, measure = partial(scorers.score, scorer.key, classes), scorer.measure
    elif spec.classifies:
        score = folds.accuracy_for(rows, splits, settings)
        measure = folds.CLASS_WEIGHTED if settings.class_weight else "accuracy"
    else:
        score, measure = folds.negated_squared_error, "RMSE"
    validation = Validation(
        rows=rows,
        splits=splits,
        score=score,
        encode=None if request.parameters.kernel == "precomputed" else table,
        fit=partial(_fit_path, spec, request, tuned),
    )
    growing = set(tuned) - {"nu"}  # Its values already span what is feasible.
    with showing_progress(request.running.verbose, "Tuning" if tuned else "Validating") as report:
        found = search(validation, settings, axes, growing, report, cluster_map())
    return replace(found, measure=measure)


def _require_suitable(spec: ModelSpec, request: Request) -> None:
    option = request.tuning.option
    if not spec.needs_targets:
        raise InputError(f"{option} needs a target to score against, and {spec.name} has none.")
    if request.running.memory is not None:
        raise InputError(f"--memory does not go with {option}, which holds all the rows.")


def _axes(spec: ModelSpec, settings: Any, rows: Block, request: Request) -> tuple[Axes, list[str]]:
    """The grid, and the parameters in it that are tuned."""
    names = [n for n in spec.searched if n != "gamma" or n in parameters_of(settings.kernel)]
    axes = {name: [getattr(settings, name)] for name in names}
    if not request.tuning.tune:
        return axes, []
    free = [name for name in names if name in spec.parameters]
    if not free:
        raise InputError(f"--tune has nothing to choose in {spec.name}. Try --model ridge or svr.")
    tuned = [name for name in free if getattr(request.parameters, name) is None]
    if not tuned:
        raise InputError(f"--tune has nothing to choose: leave out {' or '.join(map(flag, free))}.")
    if spec.module in (LASSO, QUANTILE):
        return {"alpha": cast(L1Penalised, spec.family).alphas_to_tune(rows, settings)}, tuned
    return axes | {name: default_values(name, rows, settings) for name in tuned}, tuned


def _splits(spec: ModelSpec, rows: Block, request: Request) -> Splits:
    """Each class is spread over the folds. A cluster, or a stretch of time, is kept within one."""
    strata, units = rows.y if spec.classifies else np.zeros(len(rows.y)), None
    if rows.groups is not None:
        strata, units = np.unique(rows.groups.reshape(len(strata), -1)[:, 0], return_inverse=True)
        strata = np.zeros(len(strata))
    count = min(_FOLDS, len(strata)) if request.tuning.cv is None else request.tuning.cv
    if not 2 <= count <= len(strata):
        what = "rows" if units is None else "clusters"
        raise InputError(
            f"--cv must be from 2 to the number of {what}, {len(strata):,}; got {count}."
        )
    if request.errors.cov_type == "HAC":  # A held-out row's neighbours would give its error away.
        every = np.arange(len(strata))
        return [(np.delete(every, block), block) for block in np.array_split(every, count)]
    return shuffled_splits(strata, count, request.parameters.random_state or 0, units)


def _fit_path(
    spec: ModelSpec, request: Request, tuned: list[str], fold: Fold, path: Sequence[Any]
) -> Fits:
    """A penalty that the model chooses itself, or that follows the target, is the fold's own."""
    if spec.task == "regression":
        deviation = deviation_of(fold.rows)
        path = [in_target_units(spec, settings, request, deviation, tuned) for settings in path]
    path = [with_best_alpha(spec, settings, fold.rows, request) for settings in path]
    return spec.family.fit_path(fold, path)
