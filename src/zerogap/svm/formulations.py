"""The formulations, each a short builder of the one dual problem.

`y` is ±1 for classifiers, with the positive rows first. `costs` are the rows' weights; a cost of
zero holds a row out.
"""

import numpy as np

from zerogap.arrays import Floats
from zerogap.svm.dual_qp import DualProblem, restore_sums
from zerogap.svm.settings import SvmSettings


def build(settings: SvmSettings, y: Floats, costs: Floats) -> DualProblem:
    match settings.formulation:
        case "svc" if settings.has_hard_margin:
            # The nearest points of the two convex hulls. No weight reaches this bound.
            return two_hulls(y, np.where(costs > 0, 2.0, 0.0), 1.0)
        case "svc":
            return soft_margin(y, settings.C * costs)
        case "nu_svc":
            lighter = min(costs[y > 0].sum(), costs[y < 0].sum())  # No greater total is feasible.
            return two_hulls(y, costs, min(settings.nu * costs.sum() / 2, lighter))
        case "svr":
            return tube(y, settings.C * costs, settings.epsilon)
        case "nu_svr":
            return tube_of_free_width(y, settings.C * costs, settings.nu)
        case _:
            return one_class(costs, settings.nu)


def is_normalised(settings: SvmSettings) -> bool:
    """Whether the dual fixes Σ|β| and leaves the margin's level free, to be scaled to 1 after."""
    return settings.formulation == "nu_svc" or settings.has_hard_margin


def largest_nu(totals: Floats) -> float:
    """The largest ν that is feasible for every pair of classes with these total costs."""
    return float(2 * totals.min() / (totals.min() + totals.max()))


def soft_margin(y: Floats, bounds: Floats) -> DualProblem:
    signed, size = y * bounds, len(y)
    lower, upper = np.minimum(signed, 0), np.maximum(signed, 0)
    return DualProblem(np.arange(size), -y, lower, upper, size, np.zeros(size))


def two_hulls(y: Floats, bounds: Floats, total: float) -> DualProblem:
    split = int(np.count_nonzero(y > 0))
    start = np.concatenate([_fill(bounds[:split], total), -_fill(bounds[split:], total)])
    return soft_margin(y, bounds)._replace(linear=np.zeros(len(y)), split=split, start=start)


def tube(y: Floats, bounds: Floats, epsilon: float) -> DualProblem:
    """Each row has one variable that pulls f up and one that pulls it down."""
    rows, zeros = np.arange(len(y)), np.zeros(len(y))
    return DualProblem(
        rows=np.concatenate([rows, rows]),
        linear=np.concatenate([epsilon - y, -epsilon - y]),
        lower=np.concatenate([zeros, -bounds]),
        upper=np.concatenate([bounds, zeros]),
        split=2 * len(y),
        start=np.zeros(2 * len(y)),
    )


def tube_of_free_width(y: Floats, bounds: Floats, nu: float) -> DualProblem:
    """The first pulls cancel, so the start costs no kernel values."""
    pulls = _fill(bounds, nu * bounds.sum() / 2)
    return tube(y, bounds, 0.0)._replace(split=len(y), start=np.concatenate([pulls, -pulls]))


def one_class(bounds: Floats, nu: float) -> DualProblem:
    zeros, size = np.zeros(len(bounds)), len(bounds)
    return DualProblem(
        np.arange(size), zeros, zeros, bounds, size, _fill(bounds, nu * bounds.sum())
    )


def _fill(room: Floats, total: float) -> Floats:
    """Pour `total` into the first variables, each up to its room."""
    after = np.cumsum(room)
    dust = 1e-14 * total
    poured = np.where(after <= total + dust, room, total - (after - room))
    return np.where(poured > dust, poured, 0.0)


def variables_of(problem: DualProblem, coefficients: Floats, rescaled: bool = True) -> Floats:
    """The β within the box that is nearest to giving each row this coefficient."""
    beta = np.minimum(np.maximum(coefficients[problem.rows], problem.lower), problem.upper)
    for bound in (problem.lower, problem.upper) if rescaled else ():  # Missed only by rounding.
        np.copyto(beta, bound, where=np.abs(beta - bound) <= 1e-12 * np.abs(bound))
    return beta


def made_feasible(problem: DualProblem, beta: Floats) -> Floats:
    """β as a model will hold it: a row's two pulls cancel where they can, and the sums are exact.

    A solver's sums drift by the rounding of the largest β on its way, which may dwarf the last.
    """
    n_rows = problem.rows[-1] + 1
    if problem.split == len(beta) == 2 * n_rows:
        beta = variables_of(problem, coefficients_of(beta, n_rows), rescaled=False)
    return restore_sums(beta, problem)


def coefficients_of(beta: Floats, n_rows: int) -> Floats:
    return beta if len(beta) == n_rows else beta[:n_rows] + beta[n_rows:]
