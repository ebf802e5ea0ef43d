"""The report on a least-squares fit: from the residuals at one θ to the normal equations, and then
what the fit says about the data."""

from collections.abc import Iterator
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from zerogap.errors import InputError
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    Block,
    Cell,
    Column,
    Document,
    Facts,
    Figure,
    Formula,
    Section,
    Slider,
    Table,
    counted,
    most_important,
    number,
    polynomial,
    selection_note,
    snap_to_zero,
    vector,
)
from zerogap.explanation.drawing import POINTS_DRAWN
from zerogap.explanation.least_squares import figures
from zerogap.explanation.least_squares.problem import DESCENT_STEPS, TargetProblem
from zerogap.explanation.subject import Subject
from zerogap.inference.summary import dependence_note, notes_on
from zerogap.least_squares.objective import Parabola
from zerogap.least_squares.verify import verify

_STEPS_LISTED = (0, 1, 2, 3, 5, 10, DESCENT_STEPS)
_COEFFICIENTS_LISTED = 30  # More than other tables show, since this one is the result.


def report(subject: Subject, part: int | None, at: ArrayLike | None) -> Document:
    certificate = verify(subject.model, subject.X, subject.y, subject.weights)
    problem = TargetProblem(subject, part, at)
    facts: dict[str, Cell] = {
        "Loss at the fit": problem.loss(problem.fit),
        "Scaled gradient": number(certificate.gradient_norm, 2),
    }
    if certificate.rank is not None:
        facts["Rank"] = certificate.rank
    if certificate.condition_number is not None:
        facts["Condition number"] = number(certificate.condition_number, 3)
    opening: list[Block] = [Facts(facts), subject.summary()]
    if len(subject.targets) > 1:
        opening.append(
            f"Each of the {len(subject.targets)} targets is a problem of its own, and this is "
            f"{problem.target}'s. For another, give its number from 0 as part= or --part."
        )
    obstacle = _why_no_inference(problem, certificate.ok)
    sections = [
        *_LeastSquaresDerivation(problem).sections(),
        Section("The coefficients", list(_coefficients(problem, obstacle))),
        Section("Checking the residuals", list(_diagnostics(problem, not obstacle))),
    ]
    return Document(subject.title(), str(certificate), certificate.ok, opening, sections)


class _LeastSquaresDerivation:
    def __init__(self, problem: TargetProblem) -> None:
        self._problem, self._subject, self._objective = problem, problem.subject, problem.objective
        self._residuals = problem.residuals(problem.theta)
        self._shares = problem.weights * self._residuals**2 / 2
        self._rows = most_important(self._shares)
        self._n_others = len(self._shares) - len(self._rows)
        self._which_rows = selection_note(self._rows, len(self._shares), "rows: the largest losses")
        self._which_columns = selection_note(
            problem.shown, len(problem.names), "coefficients: those that move the predictions most"
        )
        # How the formulas write the weights, the gradient and the Hessian.
        self._W, self._w = ("", "") if self._subject.weights is None else ("W", "wᵢ")
        self._slope, self._hessian = f"Xᵀ{self._W}r", f"Xᵀ{self._W}X"
        if problem.alpha:
            self._slope += " + αDθ"
            self._hessian += " + αD"

    def sections(self) -> list[Section]:
        steps = {
            "Residuals and loss": self._loss(),
            "Nudging one coefficient": self._partial_derivative(),
            "Each row's share of the gradient": self._gradient(),
            "The Hessian and its conditioning": self._curvature(),
            "Gradient descent beside Newton's method": self._descending(),
            "The normal equations": self._normal_equations(),
        }
        return [Section(title, list(blocks)) for title, blocks in steps.items()]

    def _loss(self) -> Iterator[Block]:
        problem = self._problem
        text = (
            f"A residual is the prediction minus the observed {problem.target}. The loss is half "
            "the sum of their squares."
        )
        formula = f"r = Xθ − y,  J(θ) = ½Σ{self._w}rᵢ²"
        if problem.first:
            text += " X has a column of ones in front, so θ starts with the intercept."
        if self._W:
            text += " Each square counts by its row's weight w; W is their diagonal."
        if problem.alpha:
            text += " Ridge adds a penalty; D picks out the coefficients but the intercept."
            formula += f" + ½α‖Dθ‖²,  α = {number(problem.alpha)}"
        yield from (text, Formula(formula))
        fit = "At the fit (at= or --at derives it at another θ):"
        yield fit if problem.is_at_fit else "At the θ that you gave:"
        theta, loss = problem.snapped_theta(problem.theta), problem.loss(problem.theta)
        yield Formula(f"θ = {vector(theta)},  J = {number(loss)}")
        yield self._residual_table(loss)

    def _residual_table(self, loss: float) -> Table:
        subject, rows, y = self._subject, self._rows, self._objective.y[self._rows]
        few, residuals = subject.few_columns(), self._residuals[rows]
        columns: list[Column] = [("row", subject.labels(rows))]
        columns += zip(subject.names(few), subject.values(rows, few).T, strict=True)
        if self._W:
            columns.append(("weight", self._problem.weights[rows]))
        columns += [
            (self._problem.target, y),
            ("prediction", y + residuals),
            ("residual", residuals),
        ]
        table, sums = Table.of_columns([*columns, ("loss", self._shares[rows])]), {}
        if self._n_others:
            sums[counted(self._n_others, "other")] = np.delete(self._shares, rows).sum()
        if self._problem.alpha:
            sums["penalty"] = loss - self._shares.sum()
        blanks = [""] * (len(columns) - 1)
        extra = [[name, *blanks, value] for name, value in (sums | {"J": loss}).items()]
        return Table(table.header, [*table.rows, *extra], self._which_rows, totals=1)

    def _partial_derivative(self) -> Iterator[Block]:
        problem = self._problem
        yield "Move one coefficient by δ and hold the others. The loss is exactly a parabola in δ:"
        curves = [
            [s.name, "J = " + polynomial([(s.loss, ""), (s.slope, "δ"), (s.curvature, "δ²")])]
            for s in problem.slices
        ]
        note = "A zero slope does not mean that the loss stays put: the δ² term remains."
        yield Table(["along", "the loss"], curves, self._which_columns + note)
        name, _, loss, slope, curvature, _ = problem.steepest
        yield (
            f"Take {name}. As δ shrinks, the loss's average rate of change tends to "
            f"{number(slope)}, the partial derivative."
        )
        steps = problem.small_step * np.array([-1, 1, 0.1, 0.01])
        changes = Parabola(0.0, slope, 2 * curvature)(steps)
        columns = [("δ", steps), ("loss", loss + changes), ("change", changes)]
        table = Table.of_columns([*columns, ("average rate", changes / steps)])
        yield Table(table.header, [*table.rows, ["→ 0", loss, 0.0, slope]], totals=1)
        caption = (
            f"The loss along {name}. Its tangent at δ = 0 has the partial derivative as slope."
        )
        yield Figure(partial(figures.parabola, problem=problem), caption)
        yield Slider(sorted(problem.slices, key=lambda s: s is not problem.steepest))

    def _gradient(self) -> Iterator[Block]:
        problem, theta = self._problem, self._problem.theta
        yield (
            "Each row pulls on each coefficient by its residual times its value in that column. "
            "A column's sum is that coefficient's partial derivative."
        )
        penalty = " + α(Dθ)ⱼ" if problem.alpha else ""
        yield Formula(f"∂J/∂θⱼ = Σ{self._w}rᵢxᵢⱼ{penalty}")
        shares = self._objective.contributions(theta, self._rows)[:, problem.shown]
        shares[self._residuals[self._rows] == 0] = 0
        labels, gradient = self._subject.labels(self._rows), problem.gradient(theta)
        rows: list[list[Cell]] = [[k, *row] for k, row in zip(labels, shares, strict=True)]
        ridge = problem.alpha * theta[problem.shown] * (problem.shown >= problem.first)
        if self._n_others:
            rows.append([counted(self._n_others, "other"), *(gradient - ridge - shares.sum(0))])
        if problem.alpha:
            rows.append(["penalty", *ridge])
        rows.append(["sum", *gradient])
        yield Table(
            ["row", *problem.shown_names], rows, self._which_rows + self._which_columns, totals=1
        )
        yield "One matrix product makes all those sums at once. They are the gradient:"
        # A selection of its entries would pass for the first few, as θ's are.
        value = "" if self._which_columns else f"  = {vector(gradient)}"
        yield Formula(f"∇J = {self._slope}{value}")

    def _curvature(self) -> Iterator[Block]:
        problem, names = self._problem, self._problem.shown_names
        yield "The Hessian says how the gradient changes. It is the same at every θ."
        yield Formula(f"H = {self._hessian}")
        columns = zip(names, problem.narrow.hessian(), strict=True)
        yield Table.of_columns([("H", names), *columns], self._which_columns)
        if problem.spectrum is None:
            yield "With so many coefficients, the whole of H is never formed."
            return
        least, most = problem.spectrum[0][[0, -1]]
        if least > 0:
            ratio = float(f"{most / least:.4g}")
            yield (
                f"Its eigenvalues run from {number(least)} to {number(most)}: the loss curves "
                f"{number(ratio)} times as sharply one way as another. The larger that "
                "ratio, the narrower the valley."
            )
        else:
            yield (
                f"Its largest eigenvalue is {number(most)}, and beside that its least is lost in "
                "rounding: columns depend on each other, or differ vastly in size or offset."
            )
        yield (
            "The certificate's condition number leaves units and offsets aside: it is that of the "
            "features once they are scaled alike."
        )

    def _descending(self) -> Iterator[Block]:
        problem, newton = self._problem, self._problem.newton
        yield "Gradient descent steps against the gradient. Newton's method allows for H as well."
        yield Formula("θ ← θ − η∇J")
        yield Formula("θ ← θ − H⁻¹∇J")
        if problem.spectrum and problem.spectrum[0][-1] > 0:
            stable = number(self._objective.largest_stable_step())
            yield f"A fixed η above 2/λmax = {stable} would diverge."
        start = "θ = 0" if problem.is_at_fit else "your θ"
        yield f"Starting from {start}, with the best η at each step, the loss falls like this:"
        losses = [problem.loss(problem.descent[step]) for step in _STEPS_LISTED]
        columns: list[Column] = [("step", _STEPS_LISTED), ("gradient descent", losses)]
        if newton is None:
            yield Table.of_columns(columns)
            return
        least = problem.loss(newton)
        yield Table.of_columns([*columns, ("Newton", losses[:1] + [least] * len(losses[1:]))])
        free = " without the bounds" if self._subject.model.settings.positive else ""
        yield f"The loss is a quadratic, so one Newton step reaches its minimum{free}:"
        yield Formula(f"θ = {vector(problem.snapped_theta(newton))},  J = {number(least)}")
        if len(newton) > 1:
            view = "The loss's contours, and both paths."
            if len(newton) > 2:
                view += (
                    " They are projected on two eigenvectors of H, each at its own scale: the "
                    "steepest, and the one along which descent leaves the most loss."
                )
            yield Figure(partial(figures.descent, problem=problem), view)

    def _normal_equations(self) -> Iterator[Block]:
        problem, right = self._problem, f"Xᵀ{self._W}y"
        yield "At the minimum the gradient is zero, which is a system of linear equations."
        matrix = f"({self._hessian})" if problem.alpha else self._hessian
        yield Formula(f"{self._slope} = 0  ⇒ {matrix}θ = {right}")
        goal, gradient = -problem.gradient(0 * problem.fit), problem.gradient(problem.fit)
        columns: list[Column] = [
            ("column", problem.shown_names),
            ("θ at the fit", problem.fit[problem.shown]),
            ("Hθ", snap_to_zero(goal + gradient, np.abs(goal))),
            (right, goal),
            (self._slope, gradient),
        ]
        yield Table.of_columns(columns, self._which_columns)
        if self._subject.model.settings.positive:
            yield "A coefficient held at zero may keep a positive gradient: it would go negative."
        elif problem.alpha:
            yield "So the residuals' pull on each coefficient just balances the penalty's."
        else:
            yield (
                "Where the last column is zero, the residuals are orthogonal to that column of X: "
                "it has nothing more to say about them. The certificate measures this."
            )


def _why_no_inference(problem: TargetProblem, is_optimal: bool) -> str:
    if not is_optimal:
        return "These are not the best coefficients for this data, so they get no intervals."
    try:
        exact = problem.inference.is_exact
    except InputError as error:
        return str(error)
    return "The fit passes through every row, which leaves no errors to judge by." if exact else ""


def _coefficients(problem: TargetProblem, obstacle: str) -> Iterator[Block]:
    shown = problem.leading(_COEFFICIENTS_LISTED)
    which = selection_note(
        shown, len(problem.names), "coefficients: those with the largest effects"
    )
    model = problem.subject.model
    is_undetermined = np.isin(np.arange(1 + model.n_features), model.unidentified)
    is_undetermined = is_undetermined[-len(problem.names) :]
    columns: list[Column] = [
        ("term", [problem.names[k] for k in shown]),
        ("coefficient", np.where(is_undetermined, np.nan, problem.fit)[shown]),
    ]
    if obstacle:
        yield from (Table.of_columns(columns, which), obstacle)
        if is_undetermined.any():
            yield dependence_note(list(compress(problem.names, is_undetermined)))
        return
    found = problem.inference
    errors = "classical" if found.cov_type == "nonrobust" else found.cov_type
    low, high = found.conf_int()[shown].T
    p_values = [float(f"{p:.2g}") if not p < 1e-16 else "<1e-16" for p in found.pvalues[shown]]
    yield (
        "A coefficient is the change in the prediction for one unit more of its column, with the "
        f"others held. The intervals use {errors} standard errors. On these rows, "
        f"{'' if found.has_constant else 'the uncentred '}R² is {number(found.rsquared, 4)}."
    )
    columns += [("std. error", found.bse[shown]), ("95% from", low), ("to", high), ("p", p_values)]
    yield Table.of_columns(columns, which)
    yield from notes_on(found)


def _diagnostics(problem: TargetProblem, has_inference: bool) -> Iterator[Block]:
    n_rows = len(problem.weights)
    yield (
        "From here on a residual is the observed value minus the prediction, as is usual in "
        "statistics."
    )
    caption = "A bend suggests a missing term, and a funnel errors of unequal size."
    if n_rows > POINTS_DRAWN:
        caption += f" Of the {n_rows:,} rows, these plots show the most extreme and a sample."
    yield Figure(partial(figures.residuals, problem=problem), caption)
    if not has_inference:
        return
    caption = "Q-Q plot. Normal errors follow the line, and heavy tails leave it at the ends."
    yield Figure(partial(figures.qq, problem=problem), caption)
    caption = (
        "Rows far to the right are unusual in X. With a large residual too, they sway the fit."
    )
    yield Figure(partial(figures.leverage, problem=problem), caption)
    found = problem.influence
    rows = most_important(np.nan_to_num(found.cooks_distance, nan=0), COLUMNS_SHOWN)
    columns: list[Column] = [
        ("row", problem.subject.labels(rows)),
        ("residual", -problem.residuals(problem.fit)[rows]),
        ("studentised", found.studentized_internal[rows]),
        ("leverage", found.leverage[rows]),
        ("Cook's distance", found.cooks_distance[rows]),
    ]
    yield "Cook's distance is how far the fit would move without a row."
    yield Table.of_columns(columns, selection_note(rows, n_rows, "rows: the most influential"))
