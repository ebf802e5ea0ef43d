"""Where a classifier's margin comes from: the planes at ±1, the way across, and its length."""

import math
from collections.abc import Iterator

import numpy as np

from zerogap.explanation.arithmetic import amount, entries, factor, product, rest, signed, total
from zerogap.explanation.document import (
    Block,
    Equation,
    Formula,
    Section,
    closed_forms,
    derivation,
    snap_to_zero,
)
from zerogap.explanation.svm.worked import Worked
from zerogap.language import tr


def margin_steps(worked: Worked) -> list[Section]:
    """Nothing where w is zero, since there are then no planes."""
    if not worked.solution.squared_norm > 0:
        return []
    return derivation(
        (tr("Why the planes stand at ±1"), _rescaling(worked)),
        (tr("Crossing from one plane to the other"), _crossing(worked)),
        (tr("The norm, and the margin's width"), _width(worked)),
    )


def _rescaling(worked: Worked) -> Iterator[Block]:
    row = worked.example
    f, index = worked.solution.decisions[row], worked.index(row)
    yield tr(
        "Multiply w and b by any positive number. Every f is multiplied by it too, but no sign "
        "changes and the boundary f = 0 stays where it is. Doubling them, for row {row}:",
        row=worked.label(row),
    )
    for scale, name in (1, f"f(x{index})"), (2, f"2f(x{index})"):
        written = total(worked.product(row, scale), signed(scale * worked.b))
        yield Equation(name, written, amount(scale * f))
    yield tr(
        "So the scale is ours to choose. Choose it so that the two planes that edge the margin "
        "are f = +1 and f = −1. A row on its own side of its plane then has y·f ≥ 1, whichever "
        "its class."
    )


def _crossing(worked: Worked) -> Iterator[Block]:
    solution, w, squared = worked.solution, worked.w, worked.solution.squared_norm
    yield tr(
        "w is at right angles to the planes. Start at a point x⁻ on the plane f = −1, and go "
        "along w until the plane f = +1. That takes some multiple λ of w."
    )
    yield Formula("x⁺ = x⁻ + λw")
    yield Formula("1 = f(x⁺)  = w·(x⁻ + λw) + b  = f(x⁻) + λw·w  = −1 + λ‖w‖²  ⇒ λ = 2/‖w‖²")
    if w is not None:
        yield Equation("‖w‖² = w·w", total(*worked.square_terms(w)), amount(squared))
    elif not solution.is_sampled:
        yield tr(
            "With a kernel these points lie in the space of φ. There w is a sum over the support "
            "vectors, as a later step shows, and its length needs only their values of f:"
        )
        terms = worked.support_terms(
            solution.beta, solution.snapped(solution.decisions - solution.b)
        )
        yield Equation("‖w‖² = Σαᵢyᵢ(f(xᵢ) − b)", total(*terms), amount(squared))
    yield Equation("λ", f"2/{factor(squared)}", amount(2 / squared))
    if w is None or not worked.has_every_column:
        return
    row = int(np.nanargmin(np.abs(solution.decisions + 1).round(9)))
    x = worked.x(row)
    start = snap_to_zero(x - (solution.decisions[row] + 1) / squared * w, 100 * np.abs(x).max())
    end = snap_to_zero(start + 2 / squared * w, 100 * np.abs(start).max())
    yield tr(
        "Check it, from the point of the plane f = −1 that is nearest to row {row}:",
        row=worked.label(row),
    )
    yield Equation("f(x⁻)", total(*worked.dot_terms(w, start), signed(worked.b)), "-1")
    yield Equation("x⁺", f"{entries(start)}  + {factor(2 / squared)}·{entries(w)}", entries(end))
    yield Equation("f(x⁺)", total(*worked.dot_terms(w, end), signed(worked.b)), "1")


def _width(worked: Worked) -> Iterator[Block]:
    solution, w, squared = worked.solution, worked.w, worked.solution.squared_norm
    yield tr(
        "A norm measures a vector's length. The p-norm adds the entries' sizes to the power p, "
        "and takes the p-th root. With p = 2 it is the length by a ruler, written ‖w‖."
    )
    yield Formula("‖w‖ₚᵖ = Σ|wⱼ|ᵖ")
    norm = math.sqrt(squared)
    if w is None:
        yield Equation("‖w‖₂", f"√{factor(squared)}", amount(norm))
    else:
        sizes = [f"|{amount(value)}|" for value in w[worked.columns]]
        hidden = rest(np.abs(np.delete(w, worked.columns)))
        yield Equation("‖w‖₁", total(*sizes, hidden), amount(np.abs(w).sum()))
        yield Equation("‖w‖₂", f"√({total(*worked.square_terms(w))})", amount(norm))
    yield tr("The margin is the length of the way across:")
    yield Formula("‖x⁺ − x⁻‖ = ‖λw‖  = (2/‖w‖²)·‖w‖  = 2/‖w‖")
    sides = product(2 / squared, norm), f"2/{factor(norm)}", *closed_forms(solution.margin)
    yield Equation("‖λw‖", *sides)
    yield tr(
        "So the widest margin has the shortest w. Minimising ½‖w‖² finds the same w: squaring "
        "removes the root and makes it smooth, and the half will cancel in the derivative."
    )
    yield Equation("½‖w‖²", f"½·{factor(squared)}", amount(squared / 2))
