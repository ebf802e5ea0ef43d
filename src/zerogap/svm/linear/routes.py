"""Which solvers of a linear SVM run, and in which order."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from zerogap.routes import SMALL_PRIMAL_ROWS, Route
from zerogap.svm.linear import newton, primal_cd
from zerogap.svm.linear.certify import candidate_of
from zerogap.svm.linear.compiled_newton import compiled_newton
from zerogap.svm.linear.dual_cd import l1, l2
from zerogap.svm.linear.l1_interior_point import interior_point
from zerogap.svm.linear.multipliers import method_of_multipliers
from zerogap.svm.linear.polish import MOST_POLISHED_ROWS, polish
from zerogap.svm.linear.primal import (
    STEPS_FOR_LAST_DIGITS,
    Candidate,
    Iterate,
    Primal,
)
from zerogap.svm.linear.proximal_newton import MOST_SOLVED
from zerogap.svm.linear.subproblem import LinearRoute, Subproblem

# What chooses among the routes.
TINY_ROWS = 200  # So few go straight to the dense QP solver.
COMPILED_WORK = 1_000_000  # Rows × coordinates², beyond which passes in tiles are quicker.
WIDE_FEATURES = 256  # With fewer, Newton's steps are always cheaper than coordinate descent.
QUICK_COORDINATES = 1000  # A Hessian of so many is factored in about a hundredth of a second.
FACTORED_COORDINATES = 4096  # A Hessian of more takes seconds to factor.
_ROWS_PER_FEATURE = 4  # Dense rows that are more numerous than this slow coordinate descent.
_L1_ROWS_PER_FEATURE = 8  # Likewise for sparse rows under an L1 penalty.
SHORT_ROW = 6  # Entries. With fewer, a dual sweep spends its time between the rows.
_STRONG_L1 = 5.0  # The largest cost·‖x‖ at which primal sweeps beat dual ones on longer rows.
_FEWEST_SWEEPS, _MOST_ITERATIONS = 20, 500  # Fewer cannot converge; more mean that it will not.
_TRIAL_STEPS, _ROWS_PER_TRIAL_STEP = 20, 30  # They cost about as much as factoring the rows would.
_DENSE_QP_ITERATIONS = 50  # A lower max_iter asks for less work than a dense solve may be.


# How each route runs.


def _warm_start(fit: Subproblem) -> Iterator[Candidate]:
    shape = len(fit.problem.names), fit.primal.data.n_features
    if fit.earlier is not None and fit.earlier.planes.shape == shape:
        yield candidate_of(fit.earlier, fit.part, fit.problem)


def _dense_qp(fit: Subproblem) -> Iterator[Candidate]:
    if fit.budget.max_iter >= _DENSE_QP_ITERATIONS and not fit.budget.exhausted():
        fit.budget.iterations += 1
        yield polish(fit.primal, Iterate(fit.cold.theta, math.inf), fit.budget.control)


def _compiled_newton(fit: Subproblem) -> Iterator[Candidate]:
    if not fit.budget.exhausted():
        yield compiled_newton(fit.primal, fit.resumed().theta, fit.budget)


def _dual_cd(fit: Subproblem) -> Iterator[Candidate]:
    problem, primal, budget = fit.problem, fit.primal, fit.budget
    if budget.exhausted():
        return
    last = budget.iterations + min(_MOST_ITERATIONS, budget.max_iter / 2)
    start, seed = fit.resumed_pair(), problem.settings.random_state
    sweeps = _sweeps_like_newton(primal)
    if not primal.l1:
        if _is_tiny(fit) or _has_few_rows(fit):  # The dense dual is then not far behind.
            sweeps = min(sweeps, STEPS_FOR_LAST_DIGITS if _is_tiny(fit) else _MOST_ITERATIONS)
        yield from l2.descend(primal, problem.scaled_rows, *start, budget, last, sweeps, seed)
    elif not budget.is_refining:
        last = min(last, budget.iterations + sweeps)
        yield from l1.descend(primal, problem.by_rows, *start, budget, last, seed)


def _primal_cd(fit: Subproblem) -> Iterator[Candidate]:
    problem = fit.problem
    if not fit.budget.exhausted():
        yield from primal_cd.descend(
            fit.primal, problem.by_rows, problem.by_columns, fit.resumed().theta, fit.budget
        )


def _multipliers(fit: Subproblem) -> Iterator[Candidate]:
    start = Iterate(fit.resumed().theta, fit.cold.delta)
    return method_of_multipliers(fit.primal, start, fit.budget)


def _newton(fit: Subproblem, factored: bool) -> Iterator[Candidate]:
    start, scale = fit.resumed(), fit.problem.residual_scale
    continuation = newton.Continuation(fit.primal, start, scale, fit.budget, factored)
    if start is fit.cold:
        continuation.start_from_sample()
    return iter(continuation)


def _interior_point(fit: Subproblem) -> Iterator[Candidate]:
    return interior_point(fit.primal, fit.budget)


# When each can, and should.


def hessian_is_small(primal: Primal) -> bool:
    return len(primal.penalised) <= FACTORED_COORDINATES


def _is_l2_in_memory(fit: Subproblem) -> bool:
    return fit.primal.in_memory and not fit.primal.l1


def _is_squared_l1_in_memory(fit: Subproblem) -> bool:
    return fit.primal.in_memory and fit.primal.l1 and fit.primal.model.squared


def _is_tiny(fit: Subproblem) -> bool:
    """Under a squared loss most multipliers are free, and Newton's few steps are often cheaper."""
    primal = fit.primal
    few_are_free = not primal.model.squared or primal.n_rows < 2 * len(primal.penalised)
    return primal.n_rows <= TINY_ROWS and few_are_free


def _is_small(fit: Subproblem) -> bool:
    is_cheap = fit.primal.n_rows * len(fit.primal.penalised) ** 2 <= COMPILED_WORK
    return is_cheap and (fit.primal.l1 or not _is_tiny(fit))


def _suits_primal_cd(fit: Subproblem) -> bool:
    """Its sweeps grow with C faster than `dual_cd`'s. Few columns are better off with a Hessian."""
    problem, primal, n_features = fit.problem, fit.primal, fit.primal.data.n_features
    is_wide = primal.n_rows < _L1_ROWS_PER_FEATURE * n_features or n_features > MOST_SOLVED
    norm = problem.totals.sample.median_entry * math.sqrt(primal.row_entries)
    is_easy = primal.row_entries < SHORT_ROW or problem.mean_cost * norm <= _STRONG_L1
    return is_wide and is_easy and not _is_small(fit)


def _is_wide(fit: Subproblem) -> bool:
    primal, n_features = fit.primal, fit.primal.data.n_features
    if n_features < WIDE_FEATURES:
        return False
    tallness, has_sparse_rows = primal.n_rows / n_features, fit.problem.has_sparse_rows
    if not primal.l1:
        suits = has_sparse_rows or (tallness < _ROWS_PER_FEATURE and not _is_tiny(fit))
    elif has_sparse_rows:
        suits = tallness < _L1_ROWS_PER_FEATURE
    else:
        suits = tallness < 1 and primal.n_rows > SMALL_PRIMAL_ROWS
    return suits and _sweeps_like_newton(primal) >= _FEWEST_SWEEPS


def _sweeps_like_newton(primal: Primal) -> float:
    """About as many as cost what Newton's factorisations would, so that little can be wasted."""
    return primal.data.n_features**3 / primal.entries / (3 if primal.model.squared else 1)


def _is_very_wide(fit: Subproblem) -> bool:
    return not hessian_is_small(fit.primal)


def _rows_are_cheaper(fit: Subproblem) -> bool:
    """To factor than the Hessian, where that matters."""
    return len(fit.primal.penalised) > max(QUICK_COORDINATES, fit.primal.n_rows)


def _suits_newton(fit: Subproblem) -> bool:
    return hessian_is_small(fit.primal) and not (fit.budget.is_refining and _rows_are_cheaper(fit))


def _has_few_rows(fit: Subproblem) -> bool:
    """Whether inexact steps would run, and a matrix of rows by rows could take over from them."""
    primal = fit.primal
    is_few = primal.n_rows <= MOST_POLISHED_ROWS and primal.entries <= newton.MOST_GATHERED_ENTRIES
    is_inexact = primal.model.squared if primal.l1 else _is_very_wide(fit) or _rows_are_cheaper(fit)
    return is_few and is_inexact and primal.in_memory


def _on_trial(route: LinearRoute) -> LinearRoute:
    """Inexact steps are usually cheaper than factoring the rows, so may cost as much as that."""

    def run(fit: Subproblem) -> Iterator[Candidate]:
        n_rows, budget = fit.primal.n_rows, fit.budget
        tallness = max(1.0, n_rows / fit.primal.data.n_features)
        allowed = (_TRIAL_STEPS + n_rows / _ROWS_PER_TRIAL_STEP) * tallness**2
        budget.trial_steps = allowed - fit.trial_steps_taken
        yield from route.run(fit)
        fit.trial_steps_taken, budget.trial_steps = allowed - budget.trial_steps, math.inf

    return replace(route, run=run, is_preferred=_has_few_rows)


_DENSE_QP: LinearRoute = Route("dense_qp", _dense_qp, _is_l2_in_memory, _is_tiny)
_MULTIPLIERS: LinearRoute = Route(
    "multipliers",
    _multipliers,
    can_solve=lambda fit: _is_l2_in_memory(fit) and not fit.primal.model.squared,
    is_preferred=_is_very_wide,
)
_NEWTON_CG: LinearRoute = Route(
    "newton_cg", partial(_newton, factored=False), lambda fit: not fit.primal.l1, _is_very_wide
)
_PROXIMAL_NEWTON: LinearRoute = Route(
    "proximal_newton", partial(_newton, factored=False), can_solve=lambda fit: fit.primal.l1
)

ROUTES: list[LinearRoute] = [
    Route("warm_start", _warm_start, can_solve=lambda fit: fit.earlier is not None),
    # Shortcuts. The first that applies usually leaves the rest nothing to do.
    Route(
        "primal_cd",
        _primal_cd,
        can_solve=lambda fit: _is_squared_l1_in_memory(fit) and fit.problem.has_sparse_rows,
        is_preferred=_suits_primal_cd,
    ),
    Route("dual_cd", _dual_cd, can_solve=lambda fit: fit.primal.in_memory, is_preferred=_is_wide),
    _DENSE_QP,
    Route(
        "compiled_newton",
        _compiled_newton,
        can_solve=lambda fit: fit.primal.in_memory and fit.primal.model.squared,
        is_preferred=_is_small,
    ),
    # On few rows: some inexact steps, and if those crawl, a method that factors the rows.
    _on_trial(_MULTIPLIERS),
    _on_trial(_NEWTON_CG),
    _on_trial(_PROXIMAL_NEWTON),
    replace(_DENSE_QP, is_preferred=_has_few_rows),
    Route(
        "interior_point",
        _interior_point,
        can_solve=_is_squared_l1_in_memory,
        is_preferred=_has_few_rows,
    ),
    # Without a limit. One of the last three applies to any problem.
    _MULTIPLIERS,
    Route(
        "newton",
        partial(_newton, factored=True),
        can_solve=lambda fit: not fit.primal.l1,
        is_preferred=_suits_newton,
    ),
    _NEWTON_CG,
    _PROXIMAL_NEWTON,
]
