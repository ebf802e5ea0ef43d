"""A family of models chooses its solver from one ordered table of routes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

Problem = TypeVar("Problem")
Run = TypeVar("Run")

# A small problem is solved to the last digits, whatever `tol` says: that costs next to nothing, and
# makes a weight of k equal k repeats of the row. Each limit is in its solver's own measure.
SMALL_DUAL_ROWS, SMALL_DUAL_VIOLATION = 200, 1e-11
SMALL_PRIMAL_ROWS, SMALL_PRIMAL_GAP = 500, 1e-12


def _always(problem: object) -> bool:
    return True


@dataclass(frozen=True)
class Route(Generic[Problem, Run]):
    """One way to solve a problem, and when it is taken."""

    name: str  # What `solver_` reports, and docs/solvers.md lists.
    run: Run
    can_solve: Callable[[Problem], bool] = _always  # Whether it is valid for the problem at all.
    is_preferred: Callable[[Problem], bool] = _always  # Whether it should beat the later routes.


def applicable(
    routes: list[Route[Problem, Run]], problem: Problem
) -> Iterator[Route[Problem, Run]]:
    """The routes to try, in order: the first is the choice, and the rest are its fallbacks."""
    for route in routes:
        if route.can_solve(problem) and route.is_preferred(problem):
            yield route
