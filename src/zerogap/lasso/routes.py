"""The table of routes, and the fits that take them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, Dataset, as_dataset
from zerogap.data.distributed import dataset_of
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError, warn_unproved
from zerogap.lasso.columns import Columns
from zerogap.lasso.gram import GramProblem, checked_factor
from zerogap.lasso.model import ElasticNetModel, Path
from zerogap.lasso.settings import AlphaSearch, ElasticNetSettings
from zerogap.lasso.working_set import WorkingSetProblem
from zerogap.least_squares.routes import checked_block
from zerogap.routes import SMALL_PRIMAL_GAP, Route, applicable

Rows: TypeAlias = Block | Dataset
Solver: TypeAlias = GramProblem | WorkingSetProblem  # One target's rows, ready for any penalty.

_ALWAYS_GRAM = 100  # Features. Their Gram matrix costs less than setting up a working set.
_GRAM_FOR_ONE_ALPHA, _GRAM_FOR_A_PATH = 500, 2000  # The most features, given as many rows.
_SPARSE_FOR_ONE_ALPHA, _SPARSE_FOR_A_PATH = 700, 1500  # The same if sparse, with however few rows.
_MANY_TARGETS = 3  # So many share a Gram matrix as well as a path's alphas do.
_MOST_STREAMED = 10_000  # Features, whose Gram matrix takes 800 MB.
_SMALL_ENTRIES = 50_000  # Such a problem is solved to the last digits, whatever `tol` says.
_VAST_ALPHA = 1e100  # It leaves only the unpenalised features.


class Problem(NamedTuple):
    """What the choice of a route depends on."""

    rows: Rows
    is_path: bool

    @property
    def n_features(self) -> int:
        return self.rows.X.shape[1] if isinstance(self.rows, Block) else self.rows.n_features


def _prefers_gram(problem: Problem) -> bool:
    if not isinstance(problem.rows, Block) or problem.n_features <= _ALWAYS_GRAM:
        return True
    X, y, width = problem.rows.X, problem.rows.y, problem.n_features
    is_reused = problem.is_path or y.size >= _MANY_TARGETS * len(y)
    if is_sparse(X) and width <= (_SPARSE_FOR_A_PATH if is_reused else _SPARSE_FOR_ONE_ALPHA):
        return True
    most = _GRAM_FOR_A_PATH if is_reused else _GRAM_FOR_ONE_ALPHA
    return bool(width <= most and width**2 <= X.size)  # If X is sparse, its non-zeros.


def _gram_problem(rows: Rows, settings: ElasticNetSettings) -> GramProblem:
    return GramProblem(checked_factor(as_dataset(rows, settings.n_jobs)), settings.fit_intercept)


def _working_set_problem(rows: Any, settings: ElasticNetSettings) -> WorkingSetProblem:
    columns = Columns(rows.X, rows.weights, settings.fit_intercept, settings.n_jobs)
    return WorkingSetProblem(columns, rows.y, rows.weights)


ROUTES: list[Route[Problem, Callable[[Rows, ElasticNetSettings], Solver]]] = [
    Route("gram", _gram_problem, lambda p: p.n_features <= _MOST_STREAMED, _prefers_gram),
    Route("working_set", _working_set_problem, lambda p: isinstance(p.rows, Block)),
]


def route_for(
    rows: Rows, is_path: bool
) -> Route[Problem, Callable[[Rows, ElasticNetSettings], Solver]]:
    problem = Problem(rows, is_path)
    for route in applicable(ROUTES, problem):
        return route
    raise InputError(
        f"A lasso of {problem.n_features} features needs all the rows in memory at once: files and "
        f"Dask collections can have at most {_MOST_STREAMED}."
    )


def checked_rows(X: Any, y: Any, weights: Any) -> Rows:
    dataset = dataset_of(X, y, weights)
    return checked_block(X, y, weights) if dataset is None else dataset


def solve(
    solver: Solver, settings: ElasticNetSettings, alphas: Floats, start: Floats | None = None
) -> Path:
    if isinstance(solver, GramProblem):
        is_small = solver.n_features <= _ALWAYS_GRAM
    else:
        is_small = math.prod(solver.columns.X.shape) <= _SMALL_ENTRIES
    if start is not None and settings.positive:
        start = start.clip(0)
    return solver.path(
        settings, alphas, SMALL_PRIMAL_GAP if is_small else settings.tolerance, start
    )


def alphas_for(solver: Solver, settings: ElasticNetSettings, search: AlphaSearch) -> Floats:
    penalty, correlations = settings.unit_penalty(solver.n_features), solver.correlations
    if not (isinstance(search.alphas, tuple) or penalty.l1.all()):
        correlations = solver.correlations_at(solve(solver, settings, np.array([_VAST_ALPHA])))
    return search.grid(correlations, penalty)


def fit_solver(
    solver: Solver, settings: ElasticNetSettings, start: Floats | None = None
) -> ElasticNetModel:
    """`start` has the shape of the coefficients. One of another shape is ignored."""
    width, count = solver.n_features, solver.n_targets
    is_usable = start is not None and start.size == width * count and np.isfinite(start).all()
    starts = (
        np.reshape(start, (count, width)) if start is not None and is_usable else [None] * count
    )
    alphas = np.array([settings.alpha], float)
    paths = [
        solve(solver.for_target(target) if target else solver, settings, alphas, starts[target])
        for target in range(count)
    ]
    return model_of(paths, 0, settings, width)


def model_of(
    paths: list[Path], place: int, settings: ElasticNetSettings, n_features: int
) -> ElasticNetModel:
    """From each target's path, at one place."""
    coef = np.zeros((len(paths), n_features))
    for row, path in zip(coef, paths, strict=True):
        row[path.columns] = path.weights[place]
    intercept = np.array([path.intercepts[place] for path in paths])
    certificates = [path.certificate(place, settings, n_features) for path in paths]
    return ElasticNetModel(
        settings=settings,
        coef=coef[0] if len(paths) == 1 else coef,
        intercept=intercept[0] if len(paths) == 1 else intercept,
        certificate=max(certificates, key=lambda part: (not part.ok, part.gap)),
        solver=max(path.solver for path in paths),
        gaps=np.array([path.gaps[place] for path in paths]),
        iterations=np.array([path.sweeps[place] for path in paths], np.intp),
    )


def fit_path(
    rows: Rows, settings: ElasticNetSettings, search: AlphaSearch, start: Floats | None = None
) -> tuple[Path, int]:
    """The path, and the number of features."""
    solver = route_for(rows, True).run(rows, settings)
    require_one_target(solver, "A path")
    if start is not None and not (start.shape == (solver.n_features,) and np.isfinite(start).all()):
        raise InputError(f"coef_init must be {solver.n_features} finite numbers.")
    path = solve(solver, settings, alphas_for(solver, settings, search), start)
    warn_of_path(path, settings, solver.n_features)
    return path, solver.n_features


def require_one_target(solver: Solver, subject: str) -> None:
    if solver.n_targets > 1:
        raise InputError(
            f"{subject} takes one target, but y has {solver.n_targets} columns. Give them one at "
            "a time: there is no multi-task penalty, which would choose their features together."
        )


def warn_of_path(path: Path, settings: ElasticNetSettings, n_features: int) -> None:
    if not path.is_proved(settings):
        worst = int(path.gaps.argmax())
        certificate = path.certificate(worst, settings, n_features)
        warn_unproved(f"At alpha={path.alphas[worst]:.6g} on the path: {certificate}")
