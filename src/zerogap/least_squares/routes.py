"""The ways to fit least squares, and the one table that chooses among them.

Rows in memory take the routes of `ROUTES` in turn, until one is proved optimal. Rows that stream
are always factored. Whether Cholesky is accurate enough shows only in its factor, so `direct`
decides that.
"""

from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from zerogap.data.dataset import Block, Dataset, InMemory
from zerogap.data.distributed import dataset_of
from zerogap.data.validation import as_matrix, as_targets, as_weights, is_sparse, require_width
from zerogap.errors import InputError, warn_unproved
from zerogap.least_squares.cg import fit_cg
from zerogap.least_squares.descent import fit_descent, fit_newton
from zerogap.least_squares.direct import (
    by_cholesky,
    by_qr,
    factorisation_of,
    factorise,
    solve,
)
from zerogap.least_squares.dual import fit_dual
from zerogap.least_squares.factor import (
    blas_threads_for,
    gram_factor,
    root_factor,
    shared_out,
    targets_of,
)
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.positive_ridge import Fit, fit_positive_ridge
from zerogap.least_squares.settings import ITERATIVE_SOLVERS, LeastSquaresSettings
from zerogap.routes import Route, applicable

DEFAULTS = LeastSquaresSettings()
MAX_FACTORED = 20_000  # Features. The factor and its copies then take 10 GB.
_ALWAYS_FACTORED = 64  # So few features are factored even when there are fewer rows.
_MAX_SPARSE_FACTORED = 2000  # Beyond this, a dense factor dwarfs a sparse matrix.
_MAX_SPARSE_RIDGE = 1000  # The same with a penalty, when no standard errors can want the factor.
_MAX_AS_FALLBACK = 8000  # After a cheaper route has failed, a factor may take a few gigabytes.
_CG_STEPS_BEFORE_FALLBACK = 2000  # Where there is a factor to fall back on.
# Costs, in entries of a sparse X that one step of conjugate gradients goes over.
_STEP_OVERHEAD = 40_000  # Of the rest of that step.
_FACTOR_COST = 20  # Of each entry of a factor.
_FEWEST_STEPS = 40  # With fewer, iterating seldom finishes.


class Problem:
    """Rows in memory, and what the choice of their route depends on."""

    def __init__(self, block: Block, settings: LeastSquaresSettings) -> None:
        self.block, self.settings, self.solver = block, settings, settings.solver
        self.n_rows, self.n_features = block.X.shape
        self.is_ridge = settings.penalty > 0
        self.is_wide = self.n_features > max(self.n_rows, _ALWAYS_FACTORED)
        # Only "auto" takes account of sparsity.
        self.is_sparse = self.solver == "auto" and is_sparse(block.X)
        most = _MAX_SPARSE_RIDGE if self.is_ridge else _MAX_SPARSE_FACTORED
        self.is_large_sparse = self.is_sparse and min(block.X.shape) > most

    @property
    def steps_for_a_factor(self) -> int:
        """The steps of conjugate gradients on sparse rows that cost about as much."""
        X, n_targets = self.block.X, self.block.y.size // self.n_rows
        step = n_targets * (X.nnz + self.n_features + _STEP_OVERHEAD)
        return int(_FACTOR_COST * min(X.shape) ** 2 // step)

    @property
    def factor_is_affordable(self) -> bool:
        height = self.n_features if self.is_ridge else min(self.n_rows, self.n_features)
        return bool(height * self.n_features <= _MAX_AS_FALLBACK**2)


def _prefers_active_set(problem: Problem) -> bool:
    return problem.solver == "auto" and (problem.is_wide or problem.is_large_sparse)


def _prefers_dual(problem: Problem) -> bool:
    if problem.is_large_sparse and problem.n_rows > _MAX_AS_FALLBACK:
        return False
    return problem.is_wide and problem.solver in ("auto", "normal")


def _prefers_cg_briefly(problem: Problem) -> bool:
    is_middling = problem.is_sparse and not problem.is_large_sparse
    return is_middling and problem.steps_for_a_factor >= _FEWEST_STEPS


def _prefers_cg_after_dual(problem: Problem) -> bool:
    if problem.is_large_sparse or not _prefers_dual(problem):
        return False
    return problem.n_features > _MAX_SPARSE_FACTORED and is_sparse(problem.block.X)


def _prefers_factor(problem: Problem) -> bool:
    """As the first choice, or as a fallback that fits in memory."""
    if problem.settings.positive:
        is_fallback = problem.is_ridge and _prefers_active_set(problem)
    else:
        is_fallback = problem.is_large_sparse or _prefers_dual(problem)
    return not is_fallback or problem.factor_is_affordable


def _allows_dual(problem: Problem) -> bool:
    if not problem.settings.positive:
        return True
    entries = problem.n_rows * problem.n_features  # They are all held, even of a sparse X.
    return not problem.is_ridge and entries <= _MAX_AS_FALLBACK**2


def _is_unconstrained(problem: Problem) -> bool:
    return not problem.settings.positive


def _fit_gd(problem: Problem) -> LeastSquaresModel:
    _require_few(problem.n_features)
    return _each_target(fit_descent, problem)


def _fit_newton(problem: Problem) -> LeastSquaresModel:
    _require_few(problem.n_features)
    return _each_target(fit_newton, problem)


def _fit_active_set(problem: Problem) -> LeastSquaresModel:
    return _each_target(partial(fit_positive_ridge, fit=fit_block), problem)


def _fit_cg(problem: Problem) -> LeastSquaresModel:
    has_fallback = problem.solver != "cg" and problem.factor_is_affordable
    max_steps = _CG_STEPS_BEFORE_FALLBACK if has_fallback else None
    return fit_cg(problem.block, problem.settings, max_steps)


def _fit_cg_briefly(problem: Problem) -> LeastSquaresModel:
    """What a factor would have given comes later, if it is asked for, from a copy of the rows."""
    block, settings = problem.block, problem.settings
    model = fit_cg(block, settings, problem.steps_for_a_factor, is_brief=True)
    if not model.certificate.ok or (problem.is_wide and problem.is_ridge):
        return model
    others = [route for route in ROUTES if route.run is not _fit_cg_briefly]
    later = cache(partial(_first_proved, others, Problem(deepcopy(block), settings)))
    values = (lambda: later().singular_values) if problem.is_wide else None
    return replace(model, factor=lambda: later().factor, singular_values=values)


def _fit_normal(problem: Problem) -> LeastSquaresModel | None:
    _require_few(problem.n_features)
    block, settings = problem.block, problem.settings
    dataset = shared_out(block, settings.n_jobs)
    factorisation = by_cholesky(dataset, gram_factor(dataset, settings.device), settings)
    return None if factorisation is None else solve(dataset, factorisation, settings)


def _fit_qr(problem: Problem) -> LeastSquaresModel:
    dataset, settings = InMemory(problem.block, problem.settings.n_jobs), problem.settings
    if problem.is_ridge or not problem.is_wide:  # Otherwise the factor is no larger than X.
        _require_few(problem.n_features)
    if problem.is_wide:
        factor = root_factor(InMemory(problem.block, 1))  # Merging would do all the work again.
        return solve(dataset, factorisation_of(factor, settings), settings)
    return solve(dataset, by_qr(dataset, settings), settings)


# A route gives None where it finds that it cannot solve the problem after all.
_Route = Route[Problem, Callable[[Problem], LeastSquaresModel | None]]
ROUTES: list[_Route] = [
    Route("gd", _fit_gd, lambda p: p.solver == "gd"),
    Route("newton", _fit_newton, lambda p: p.solver == "newton"),
    Route("svd", _fit_qr, lambda p: p.solver == "svd"),
    Route(
        "active_set",
        _fit_active_set,
        lambda p: p.settings.positive and p.is_ridge,
        _prefers_active_set,
    ),
    Route("cg", _fit_cg, _is_unconstrained, lambda p: p.solver == "cg" or p.is_large_sparse),
    Route("cg", _fit_cg_briefly, _is_unconstrained, _prefers_cg_briefly),
    Route("dual", lambda p: fit_dual(p.block, p.settings), _allows_dual, _prefers_dual),
    Route("cg", _fit_cg, _is_unconstrained, _prefers_cg_after_dual),
    Route(
        "normal",
        _fit_normal,
        lambda p: p.solver in ("auto", "normal"),
        lambda p: not p.is_wide and _prefers_factor(p),
    ),
    Route(
        "qr",
        _fit_qr,
        lambda p: p.solver in ("auto", "qr") or (p.solver == "normal" and p.is_wide),
        _prefers_factor,
    ),
]


def fit_block(block: Block, settings: LeastSquaresSettings) -> LeastSquaresModel:
    """The first fit that is proved optimal, or else the last that was made."""
    if isinstance(settings.alpha, tuple):
        return _stacked([fit_block(*each) for each in by_target(block, settings)], block, settings)
    return _first_proved(ROUTES, Problem(block, settings))


def _first_proved(routes: list[_Route], problem: Problem) -> LeastSquaresModel:
    model, is_iterative = None, problem.solver in ITERATIVE_SOLVERS
    with nullcontext() if is_iterative else blas_threads_for(problem.block):
        for route in applicable(routes, problem):
            model = route.run(problem) or model
            if model is not None and model.certificate.ok:
                break
        return model or _fit_qr(problem)


def checked_block(X: Any, y: Any, weights: Any = None) -> Block:
    """X may still hold NaN: the first pass over it finds out for free."""
    matrix = as_matrix(X, check_finite=False)
    targets = as_targets(y, matrix.shape[0])
    if targets.ndim > 2 or targets.size == 0:
        raise InputError(
            f"y must be a vector or have a column for each target; got {targets.shape}."
        )
    return Block(matrix, targets, as_weights(weights, len(targets)))


def fit(
    X: Any, y: Any, weights: Any = None, settings: LeastSquaresSettings = DEFAULTS
) -> LeastSquaresModel:
    if (dataset := dataset_of(X, y, weights)) is not None:
        return fit_dataset(dataset, settings)
    return warned(fit_block(checked_block(X, y, weights), settings))


def fit_dataset(dataset: Dataset, settings: LeastSquaresSettings = DEFAULTS) -> LeastSquaresModel:
    """In a few passes, holding nothing that grows with the rows."""
    require_factorable(dataset.n_features, settings)
    settings.require_one_alpha()
    return warned(solve(dataset, factorise(dataset, settings), settings))


def partial_fit(
    model: LeastSquaresModel | None,
    X: Any,
    y: Any,
    weights: Any = None,
    settings: LeastSquaresSettings = DEFAULTS,
) -> LeastSquaresModel:
    """The fit to these rows together with all that `model` has seen."""
    if model is not None and weights is not None and not np.any(weights):
        return model
    dataset = dataset_of(X, y, weights) or InMemory(checked_block(X, y, weights), settings.n_jobs)
    require_factorable(dataset.n_features, settings)
    factor = root_factor(dataset)
    if model is not None:
        require_width(np.empty((0, dataset.n_features)), model.n_features)
        if model.factor is None:
            raise InputError(
                "This model kept no factor to add rows to: use partial_fit throughout."
            )
        if len(model.factor.shift) != len(factor.shift):
            raise InputError("Earlier rows had other targets: y has another number of columns.")
        factor = model.factor.as_root().merge(factor)
    return warned(solve(None, factorisation_of(factor, settings), settings))


def by_target(
    block: Block, settings: LeastSquaresSettings
) -> list[tuple[Block, LeastSquaresSettings]]:
    """A problem of its own for each target."""
    targets = targets_of(block).T
    alphas = np.atleast_1d(settings.alpha)
    if len(alphas) not in (1, len(targets)):
        raise InputError(f"There are {len(alphas)} values of alpha for {len(targets)} target(s).")
    return [
        (replace(block, y=target), replace(settings, alpha=float(alpha)))
        for target, alpha in zip(targets, np.broadcast_to(alphas, len(targets)), strict=True)
    ]


def _each_target(fit_one: Fit, problem: Problem) -> LeastSquaresModel:
    block, settings = problem.block, problem.settings
    if block.y.ndim == 1:
        return fit_one(block, settings)
    return _stacked([fit_one(*each) for each in by_target(block, settings)], block, settings)


def _stacked(
    models: list[LeastSquaresModel], block: Block, settings: LeastSquaresSettings
) -> LeastSquaresModel:
    worst = max(models, key=lambda model: model.certificate.gradient_norm)
    if block.y.ndim == 1:
        return replace(worst, settings=settings)
    return replace(
        worst,
        settings=settings,
        coef=np.array([model.coef for model in models]),
        intercept=np.array([model.intercept for model in models]),
        residual_squares=np.concatenate([model.residual_squares for model in models]),
        traces=tuple(trace for model in models for trace in model.traces),
        factor=None,
    )


def require_factorable(n_features: int, settings: LeastSquaresSettings) -> None:
    if settings.solver in ITERATIVE_SOLVERS:
        raise InputError(f"solver={settings.solver!r} needs all the rows in memory at once.")
    _require_few(n_features)


def _require_few(n_features: int) -> None:
    if n_features > MAX_FACTORED:
        raise InputError(
            f"{n_features} features are too many to factor (the limit is {MAX_FACTORED}). "
            "Fit rows in memory with solver='cg'."
        )


def warned(model: LeastSquaresModel) -> LeastSquaresModel:
    if not model.certificate.ok:
        warn_unproved(str(model.certificate))
    return model
