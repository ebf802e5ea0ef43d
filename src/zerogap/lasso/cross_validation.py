"""Choosing the penalty by its held-out squared error, with a whole path for each fold.

Where the folds share out tall rows, one pass makes each fold's Gram matrix. Sums of those are the
training sets', and they give the held-out errors too. Otherwise a fold is all the rows, with no
weight on those that it holds out, so X is never copied.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data.dataset import Block, InMemory, as_dataset
from zerogap.errors import InputError
from zerogap.lasso import routes
from zerogap.lasso.gram import GramProblem, mean_squared_errors
from zerogap.lasso.model import ElasticNetModel, Path, ValidationCurve
from zerogap.lasso.routes import Rows, Solver
from zerogap.lasso.settings import AlphaSearch, ElasticNetSettings
from zerogap.lasso.working_set import WorkingSetProblem
from zerogap.least_squares.factor import Factor, gram_factor
from zerogap.runtime.threads import parallel_map, single_threaded_blas, thread_count

Splits = list[tuple[Indices, Indices]]  # Each fold's training rows and held-out rows.

FOLDS = 5
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_WEIGHTLESS = "A fold's training rows or held-out rows all have a weight of zero."
_MOST_MERGED = 20  # Folds. Each training set sums all the others' Gram matrices.
_MATRICES_IN_USE, _FEW_ENTRIES = 8, 1 << 21
_FEATURES_FOR_THREADS = 50  # With fewer, a path takes less time than waking a thread.


class _Fold(NamedTuple):
    training: Callable[[], Solver]
    errors: Callable[[Path], Floats]


def cross_validated(
    rows: Rows, settings: ElasticNetSettings, search: AlphaSearch, folds: int | Splits = FOLDS
) -> ElasticNetModel:
    """A count of `folds` means those of scikit-learn's `KFold`, unless the search spreads them."""
    whole, parts = _folds_of(rows, settings, folds, search.spread)
    nets = [replace(settings, l1_ratio=ratio) for ratio in search.l1_ratios]
    grids = [routes.alphas_for(whole, net, search) for net in nets]

    def run(task: tuple[int, _Fold]) -> tuple[Floats, Path | None]:
        ratio, fold = task
        path = routes.solve(fold.training(), nets[ratio], grids[ratio])
        return fold.errors(path), None if path.is_proved(settings) else path

    tasks = list(product(range(len(nets)), parts))
    if whole.n_features < _FEATURES_FOR_THREADS:
        results = list(map(run, tasks))
    else:
        with single_threaded_blas():
            results = parallel_map(run, tasks, thread_count(settings.n_jobs))
    for (ratio, _), (_, unproved) in zip(tasks, results, strict=True):
        if unproved is not None:
            routes.warn_of_path(unproved, nets[ratio], whole.n_features)
            break
    errors = np.reshape([errors for errors, _ in results], (len(nets), len(parts), -1))
    curve = ValidationCurve(alphas=np.array(grids), errors=errors.transpose(0, 2, 1).copy())
    ratio, place = curve.choice(search.rule)
    chosen = replace(nets[ratio], alpha=float(grids[ratio][place]), search=search)
    return replace(routes.fit_solver(whole, chosen), curve=curve)


def _folds_of(
    rows: Rows, settings: ElasticNetSettings, folds: int | Splits, spread: bool
) -> tuple[Solver, list[_Fold]]:
    route = routes.route_for(rows, True)
    merges = route.name == "gram" and _can_merge(
        rows, folds if isinstance(folds, int) else len(folds)
    )
    if isinstance(folds, int):
        dataset = as_dataset(rows, settings.n_jobs)
        edges = _edges(dataset.reduce(_end_of, max), folds)
        if merges:
            factors = partial(_by_spread, folds) if spread else partial(_by_run, edges)
            return _merged_folds(rows, settings, dataset.reduce(factors, _merge))
        numbers = np.arange(edges[-1])
        own = spread_folds(numbers, folds) if spread else edges[1:].searchsorted(numbers, "right")
        folds = [(numbers[own != fold], numbers[own == fold]) for fold in range(folds)]
    if not isinstance(rows, Block):
        raise InputError("For rows that are not in memory, cv must be a number of folds.")
    counts = partial(_counted, rows)
    if merges and _is_partition(folds, len(rows.y)):
        blocks = (InMemory(replace(rows, weights=counts(at)), settings.n_jobs) for _, at in folds)
        return _merged_folds(rows, settings, dict(enumerate(map(gram_factor, blocks))))
    whole = route.run(rows, settings)
    routes.require_one_target(whole, "Cross-validation")

    def training(at: Indices) -> Solver:
        if isinstance(whole, WorkingSetProblem):
            return WorkingSetProblem(whole.columns, rows.y, counts(at))
        # The folds have a thread each, and every further one would hold a Gram matrix of its own.
        jobs = settings.n_jobs if whole.n_features < _FEATURES_FOR_THREADS else 1
        return route.run(replace(rows, weights=counts(at)), replace(settings, n_jobs=jobs))

    return whole, [
        _Fold(partial(training, fitted), partial(_errors_on, rows, held_out))
        for fitted, held_out in folds
    ]


def _can_merge(rows: Rows, n_folds: int) -> bool:
    """Whether to keep a Gram matrix for each fold: with those in use, they must not outgrow X."""
    if not isinstance(rows, Block):
        return True
    entries = (n_folds + _MATRICES_IN_USE) * rows.X.shape[1] ** 2
    return 2 <= n_folds <= _MOST_MERGED and entries <= max(rows.X.size, _FEW_ENTRIES)


def _edges(n_rows: int, n_folds: int) -> Indices:
    if not 2 <= n_folds <= n_rows:
        raise InputError(
            f"Cross-validation needs from 2 folds to one for each row; got {n_folds} folds and "
            f"n_samples={n_rows}."
        )
    sizes = n_rows // n_folds + (np.arange(n_folds) < n_rows % n_folds)
    return np.append(0, sizes.cumsum())


def _end_of(block: Block) -> int:
    return block.first_row + len(block.y)


def _by_run(edges: Indices, block: Block) -> dict[int, Factor]:
    cuts = (edges - block.first_row).clip(0, len(block.y)).tolist()
    runs = {fold: block.rows(*cuts[fold : fold + 2]) for fold in np.flatnonzero(np.diff(cuts))}
    return {int(fold): gram_factor(InMemory(run, 1)) for fold, run in runs.items()}


def spread_folds(rows: Indices, n_folds: int) -> Indices:
    """Each row's fold, from its number alone. Steps of the golden ratio match no cycle in data."""
    return (rows * _GOLDEN_RATIO % 1 * n_folds).astype(np.intp)


def _by_spread(n_folds: int, block: Block) -> dict[int, Factor]:
    own = spread_folds(block.first_row + np.arange(len(block.y)), n_folds)
    weights = np.ones(len(own)) if block.weights is None else block.weights
    return {
        fold: gram_factor(InMemory(replace(block, weights=weights * (own == fold)), 1))
        for fold in np.unique(own).tolist()
    }


def _merge(left: dict[int, Factor], right: dict[int, Factor]) -> dict[int, Factor]:
    with np.errstate(all="ignore"):
        both = {fold: left[fold].merge(right[fold]) for fold in left.keys() & right.keys()}
    return left | right | both


def _merged_folds(
    rows: Rows, settings: ElasticNetSettings, by_fold: dict[int, Factor]
) -> tuple[Solver, list[_Fold]]:
    factors = [by_fold[fold] for fold in sorted(by_fold)]
    if not all(np.isfinite(factor.matrix.trace()) for factor in factors):
        routes.route_for(rows, True).run(rows, settings)  # It names the cause.
    if not all(factor.n_rows for factor in factors):
        raise InputError(_WEIGHTLESS)

    def training(without: int) -> GramProblem:
        others = (factor for fold, factor in enumerate(factors) if fold != without)
        return GramProblem(reduce(Factor.merge, others), settings.fit_intercept)

    whole = training(-1)
    routes.require_one_target(whole, "Cross-validation")
    return whole, [
        _Fold(partial(training, fold), partial(mean_squared_errors, factor))
        for fold, factor in enumerate(factors)
    ]


def _is_partition(splits: Splits, n_rows: int) -> bool:
    """Whether each row is held out once, and fitted by every other fold."""
    groups = [*splits, [held_out for _, held_out in splits]]
    return all(
        (np.bincount(np.concatenate(parts), minlength=n_rows) == 1).all() for parts in groups
    )


def _counted(rows: Block, at: Indices) -> Floats:
    """Weights for all the rows, under which only these count."""
    counts = np.bincount(at, minlength=len(rows.y)).astype(float)
    weights = counts if rows.weights is None else counts * rows.weights
    if not weights.any():
        raise InputError(_WEIGHTLESS)
    return weights


def _errors_on(rows: Block, held_out: Indices, path: Path) -> Floats:
    X = rows.X[np.ix_(held_out, path.columns)]
    errors = X @ path.weights.T + path.intercepts - rows.y[held_out].reshape(-1, 1)
    weights = _counted(rows, held_out)[held_out] / np.bincount(held_out)[held_out]
    means: Floats = weights @ errors**2 / weights.sum()
    return means
