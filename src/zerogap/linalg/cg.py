"""The preconditioned conjugate-gradient method for A·x = b, with A positive semi-definite.

Hestenes and Stiefel (1952), "Methods of conjugate gradients for solving linear systems". Unlike
SciPy's, this one stops at a direction without curvature, and can be interrupted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats


class CgResult(NamedTuple):
    solution: Floats
    steps: int
    flat_direction: Floats | None = None  # The direction without curvature that ended the run.


def conjugate_gradients(
    times: Callable[[Floats], Floats],
    right: Floats,
    precondition: Callable[[Floats], Floats],
    max_steps: int,
    reduction: float,
    floor: float = 0.0,
    is_interrupted: Callable[[], bool] = lambda: False,
    history: list[tuple[float, float]] | None = None,
) -> CgResult:
    """Start from zero, and stop once rᵀM⁻¹r is below `floor` or has shrunk by `reduction`.

    `times` applies A, and `precondition` applies M⁻¹ and returns a new array. Each step adds its
    length to `history`, with the factor by which rᵀM⁻¹r shrank.
    """
    solution, residual = np.zeros_like(right), right.copy()
    direction = precondition(residual)
    square = float(residual @ direction)
    enough = max(floor, reduction * square)
    for steps in range(max_steps):
        if square <= enough or (steps > 0 and is_interrupted()):
            return CgResult(solution, steps)
        image = times(direction)
        if not (curvature := direction @ image) > 0:
            return CgResult(solution, steps, direction)
        solution += square / curvature * direction
        residual -= square / curvature * image
        scaled, previous = precondition(residual), square
        square = float(residual @ scaled)
        if history is not None:
            history.append((previous / float(curvature), square / previous))
        direction = scaled + square / previous * direction
    return CgResult(solution, max_steps)


def ritz_range(history: list[tuple[float, float]]) -> tuple[float, float]:
    """Estimates of the least and greatest eigenvalues of M⁻¹A: those of the Lanczos matrix."""
    from scipy.linalg import eigvalsh_tridiagonal

    lengths, ratios = np.array(history).T
    diagonal = 1 / lengths + np.append(0, ratios / lengths)[:-1]
    below = (np.sqrt(ratios) / lengths)[:-1]
    least, greatest = (
        float(eigvalsh_tridiagonal(diagonal, below, "i", (end, end))[0])
        for end in (0, len(diagonal) - 1)
    )
    return least, greatest
