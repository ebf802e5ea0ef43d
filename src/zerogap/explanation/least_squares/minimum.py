"""Three ways from the gradient to the minimum: descent, Newton's method, the normal equations."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from zerogap.explanation.arithmetic import (
    ROWS_WRITTEN,
    amount,
    dot,
    entries,
    factor,
    grid,
    rest,
    rounded,
    total,
)
from zerogap.explanation.document import (
    Block,
    Column,
    Equation,
    Figure,
    Formula,
    Table,
    number,
    polynomial,
    sentences,
    snap_to_zero,
)
from zerogap.explanation.least_squares import figures
from zerogap.explanation.least_squares.contours import valley_of
from zerogap.explanation.least_squares.problem import DESCENT_STEPS, TargetProblem
from zerogap.language import tr

_STEPS_LISTED = (0, 1, 2, 3, 5, 10, DESCENT_STEPS)
_MOST_INVERTED = 1e8  # A condition number beyond which six digits of H⁻¹ say nothing.


class Minimisation:
    def __init__(self, problem: TargetProblem, is_optimal: bool) -> None:
        self._newton = problem.newton(is_optimal)
        self._problem, self._objective = problem, problem.objective
        self._start, self._gradient = problem.theta[problem.shown], problem.gradient(problem.theta)

    def descent(self) -> Iterator[Block]:
        problem, theta = self._problem, self._problem.theta
        yield tr("The gradient points uphill, so step against it. η is the learning rate.")
        yield Formula("θ ← θ − η∇J")
        gradient = self._objective.gradient(theta)
        if problem.spectrum is not None and (largest := problem.spectrum[-1]) > 0:
            yield tr("With λ the largest eigenvalue of H, a fixed η diverges above this limit:")
            yield Equation("2/λ", f"2/{factor(largest)}", amount(2 / largest))
            rate = rounded(1 / largest)
        else:
            rate = rounded(self._objective.along(theta, -gradient).best_step)
        yield sentences(tr("One step with η = {rate}:", rate=number(rate)), problem.which_columns)
        yield Equation(
            "θ − η∇J",
            f"{entries(self._start)}  − {factor(rate)}·{entries(self._gradient)}",
            entries(self._start - rate * self._gradient),
        )
        yield tr(
            "The loss goes from {before} to {after}. With the best η at each step, it goes on "
            "like this:",
            before=number(problem.loss(theta)),
            after=number(problem.loss(theta - rate * gradient)),
        )
        losses = [problem.descent[step] for step in _STEPS_LISTED]
        columns: list[Column] = [(tr("step"), _STEPS_LISTED), (tr("gradient descent"), losses)]
        if self._newton is not None:
            least = problem.loss(self._newton)
            columns.append((tr("Newton"), losses[:1] + [least] * len(losses[1:])))
        yield Table.of_columns(columns)
        if valley := valley_of(problem):
            caption = tr(
                "Contours of the loss. Each numbered step leaves its contour at right angles, "
                "while Newton's goes straight to the minimum."
            )
            yield Figure(partial(figures.descent, problem=problem), sentences(caption, valley.note))

    def newton(self) -> Iterator[Block]:
        problem, newton = self._problem, self._newton
        yield tr(
            "A step s changes the gradient by exactly Hs. Newton's method takes the step that "
            "brings it to zero, so on a quadratic one step reaches the minimum."
        )
        yield Formula("∇J − Hs = 0  ⇒ s = H⁻¹∇J,  θ ← θ − s")
        if newton is None or problem.spectrum is None:
            yield tr("With so many coefficients, the whole of H is never formed.")
            return
        found = problem.snapped_theta(newton)[problem.shown]
        step = snap_to_zero(self._start - found, 100 * np.abs(found))
        if problem.spectrum[0] * _MOST_INVERTED <= problem.spectrum[-1]:
            yield tr("This H has no inverse worth writing, so s comes from solving Hs = ∇J.")
        elif not problem.which_columns:
            inverse = np.linalg.inv(problem.hessian)
            sizes = np.sqrt(np.outer(inverse.diagonal(), inverse.diagonal()))
            factors = [grid(snap_to_zero(inverse, 100 * sizes)), grid(self._gradient)]
            yield Equation("H⁻¹∇J", factors, [grid(step)])
        yield Equation("θ − s", f"{entries(self._start)}  − {entries(step)}", entries(found))
        least = number(problem.loss(newton))
        if problem.which_columns:
            yield sentences(problem.which_columns, tr("The loss is then {loss}.", loss=least))
        else:
            yield Formula(f"θ = {entries(found)},  J = {least}")
        if problem.subject.model.settings.positive:
            yield tr("This is the minimum without the bounds that keep the coefficients positive.")

    def normal_equations(self) -> Iterator[Block]:
        problem = self._problem
        right = "Xᵀy" if problem.subject.weights is None else "XᵀWy"
        yield tr(
            "At the minimum the gradient is zero. Put r = Xθ − y into it, and that is a system of "
            "linear equations, with one for each column."
        )
        matrix = f"({problem.hessian_formula})" if problem.alpha else problem.hessian_formula
        yield Formula(f"{problem.gradient_formula} = 0  ⇒ {matrix}θ = {right}")
        yield from self._system(right)
        goal, gradient = -problem.gradient(0 * problem.fit), problem.gradient(problem.fit)
        columns: list[Column] = [
            (tr("column"), problem.shown_names),
            (tr("θ at the fit"), problem.fit[problem.shown]),
            ("Hθ", snap_to_zero(goal + gradient, np.abs(goal))),
            (right, goal),
            (problem.gradient_formula, gradient),
        ]
        yield Table.of_columns(columns, problem.which_columns)
        if problem.subject.model.settings.positive:
            yield tr(
                "A coefficient held at zero may keep a positive gradient: it would go negative."
            )
        elif problem.alpha:
            yield tr("So the residuals' pull on each coefficient just balances the penalty's.")
        else:
            yield tr(
                "Where the last column is zero, the residuals are orthogonal to that column of X: "
                "it has nothing more to say about them. The certificate measures this."
            )

    def _system(self, right: str) -> Iterator[Block]:
        problem = self._problem
        goal, fit = -problem.gradient(0 * problem.fit), problem.fit[problem.shown]
        x, y = problem.columns[:, -1], problem.weights * self._objective.y
        count = len(y) if len(y) <= ROWS_WRITTEN else 1
        yield tr(
            "The left sides come from H, and the right sides from the observations. For {name}:",
            name=problem.shown_names[-1],
        )
        written = total(*dot(x[:count], y[:count]), rest(x[count:] * y[count:]))
        yield Equation(f"({right}){problem.symbols[-1][1:]}", written, amount(goal[-1]))
        hidden = problem.fit.copy()
        hidden[problem.shown] = 0
        beyond = (problem.weights * self._objective.predictions(hidden)) @ problem.columns
        worked = slice(-1 if problem.which_columns else 0, None)
        for row, value in zip(problem.hessian[worked], goal[worked], strict=True):
            unknowns = polynomial(zip(row, problem.symbols, strict=True), "  ")
            yield Formula(
                f"{unknowns}{'  + …' if problem.which_columns else ''}  = {amount(value)}"
            )
        yield tr("Put the fitted θ into the left sides:")
        sides = snap_to_zero(goal + problem.gradient(problem.fit), np.abs(goal))
        for row, more, value in zip(
            problem.hessian[worked], beyond[worked], sides[worked], strict=True
        ):
            unwritten = rest(more) if problem.which_columns else ""
            yield Equation("", total(*dot(row, fit), unwritten), amount(value))
