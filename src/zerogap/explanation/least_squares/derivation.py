"""Least squares step by step on the user's numbers: from the residuals to the normal equations."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from zerogap.arrays import Floats
from zerogap.explanation.arithmetic import (
    ROWS_WRITTEN,
    amount,
    dot,
    entries,
    factor,
    grid,
    minus,
    product,
    reading_note,
    rest,
    rounded,
    square,
    total,
)
from zerogap.explanation.document import (
    Block,
    Cell,
    Column,
    Equation,
    Figure,
    Formula,
    Grid,
    Section,
    Table,
    derivation,
    most_important,
    number,
    others,
    polynomial,
    selection_note,
    sentences,
    snap_to_zero,
    subscript,
)
from zerogap.explanation.least_squares import figures
from zerogap.explanation.least_squares.minimum import Minimisation
from zerogap.explanation.least_squares.problem import TargetProblem
from zerogap.language import tr
from zerogap.least_squares.objective import Parabola


def _quadratic(*coefficients: float) -> str:
    return polynomial(zip(coefficients, ("", "δ", "δ²"), strict=False), "  ")


class LeastSquaresDerivation:
    def __init__(self, problem: TargetProblem) -> None:
        self._problem, self._subject, self._objective = problem, problem.subject, problem.objective
        self._theta, self._X, self._weights = problem.theta, problem.columns, problem.weights
        self._residuals, self._gradient = (
            problem.residuals(self._theta),
            problem.gradient(self._theta),
        )
        self._losses = self._weights * self._residuals**2 / 2
        self._listed = most_important(self._losses)
        self._which_rows = selection_note(
            self._listed,
            len(self._losses),
            tr("Showing {shown:,} of {total:,} rows: the largest losses."),
        )
        # The coefficient to nudge, as a position among those shown, and the rows to write out.
        self._j = problem.slices.index(problem.steepest)
        self._symbol = problem.symbols[self._j]
        pulls = np.abs(self._weights * self._residuals * self._X[:, self._j])
        self._rows = most_important(pulls, ROWS_WRITTEN if len(pulls) <= ROWS_WRITTEN else 1)
        self._row = int(pulls.argmax()) if len(self._rows) == 1 else int((pulls > 0).argmax())
        self._is_unwritten = np.ones(len(pulls), bool)
        self._is_unwritten[self._rows] = False
        self._w = "" if self._subject.weights is None else "wᵢ"

    def sections(self, is_optimal: bool) -> list[Section]:
        minimisation = Minimisation(self._problem, is_optimal)
        return derivation(
            (tr("Residuals and loss"), [*self._model(), *self._loss()]),
            (tr("Nudging one coefficient"), self._nudge()),
            (tr("From the average rate of change to the partial derivative"), self._limit()),
            (tr("The chain rule, row by row"), self._chain_rule()),
            (tr("The gradient as a matrix product"), self._matrix_product()),
            (tr("Differentiating again: the Hessian"), self._hessian()),
            (tr("A step of gradient descent"), minimisation.descent()),
            (tr("A step of Newton's method"), minimisation.newton()),
            (tr("The normal equations"), minimisation.normal_equations()),
        )

    def _weighted(self, row: int, term: str) -> str:
        return f"{factor(self._weights[row])}·{term}" if self._w else term

    def _terms(self, term: Callable[[int], str], values: Floats) -> list[str]:
        """Of a weighted sum over the rows: `term` for each that is written out, then the rest."""
        written = [self._weighted(row, term(row)) for row in self._rows]
        return [*written, rest((self._weights * values)[self._is_unwritten])]

    def _penalty(self, k: int, term: str = "") -> str:
        """Ridge's α, times the term if there is one, unless coefficient k is the intercept."""
        alpha = self._problem.alpha
        if not alpha or k < self._problem.first:
            return ""
        return f"{factor(alpha)}·{term}" if term else amount(alpha)

    def _r(self, row: int) -> str:
        return f"r{subscript(self._subject.rows[row])}"

    def _model(self) -> Iterator[Block]:
        problem = self._problem
        texts = [
            tr(
                "A residual is the prediction minus the observed {target}. The loss is half the "
                "sum of their squares: the half will cancel the 2 that differentiating brings.",
                target=problem.target,
            )
        ]
        formula = f"r = Xθ − y,  J(θ) = ½Σ{self._w}rᵢ²"
        if problem.first:
            texts.append(tr("X has a column of ones in front, so θ starts with the intercept."))
        if self._w:
            texts.append(tr("Each square counts by its row's weight w; W is their diagonal."))
        if problem.alpha:
            texts.append(
                tr("Ridge adds a penalty; D picks out the coefficients but the intercept.")
            )
            formula += f" + ½α‖Dθ‖²,  α = {amount(problem.alpha)}"
        yield from (sentences(*texts), Formula(formula))
        yield from self._subject.standardising(self._row, problem.shown_features)
        if problem.is_given:
            yield tr("The steps start from the θ that you gave.")
        else:
            yield tr(
                "At the fit every slope is zero, and there would be nothing to see. So the steps "
                "start from a rough guess. To choose another, give at= or --at."
            )
        columns: list[Column] = [
            (tr("column"), problem.shown_names),
            (tr("symbol"), problem.symbols),
            (tr("start"), self._theta[problem.shown]),
        ]
        yield Table.of_columns(columns, problem.which_columns)

    def _loss(self) -> Iterator[Block]:
        problem, theta, r = self._problem, self._theta, self._residuals
        yield sentences(
            tr("For each row, multiply its values by θ, add, and subtract the observation."),
            reading_note(),
        )
        for row in self._rows:
            terms = problem.prediction_terms(row, theta)
            written = total(*terms, minus(self._objective.y[row]))
            yield Equation(self._r(row), written, amount(r[row]))
        loss = problem.loss(theta)
        squares = total(*self._terms(lambda row: square(r[row]), r**2), self._penalties())
        yield Equation("J", f"½({squares})", amount(loss))
        if not problem.which_columns:
            yield Formula(f"θ = {entries(theta)},  J = {number(loss)}")
        yield self._residual_table(loss)

    def _penalties(self, nudged: str = "") -> str:
        """α‖Dθ‖², perhaps with another text for the nudged coefficient's square."""
        problem = self._problem
        squares = [square(value) for value in self._theta[problem.shown]]
        squares[self._j] = nudged or squares[self._j]
        hidden = rest(np.delete(self._theta, problem.shown) ** 2)
        return self._penalty(problem.first, f"({total(*squares[problem.first :], hidden)})")

    def _residual_table(self, loss: float) -> Table:
        subject, rows, y = self._subject, self._listed, self._objective.y[self._listed]
        few, residuals = subject.few_columns(), self._residuals[rows]
        columns: list[Column] = [(tr("row"), subject.labels(rows))]
        columns += zip(subject.names(few), subject.values(rows, few).T, strict=True)
        if self._w:
            columns.append((tr("weight"), self._weights[rows]))
        columns += [
            (self._problem.target, y),
            (tr("prediction"), y + residuals),
            (tr("residual"), residuals),
        ]
        table, sums = Table.of_columns([*columns, (tr("loss"), self._losses[rows])]), {}
        if len(hidden := np.delete(self._losses, rows)):
            sums[others(len(hidden))] = hidden.sum()
        if self._problem.alpha:
            sums[tr("penalty")] = loss - self._losses.sum()
        blanks = [""] * (len(columns) - 1)
        extra = [[name, *blanks, value] for name, value in (sums | {"J": loss}).items()]
        return Table(table.header, [*table.rows, *extra], self._which_rows, totals=1)

    def _nudge(self) -> Iterator[Block]:
        problem, r, x = self._problem, self._residuals, self._X[:, self._j]
        name, value, loss, slope, curvature, _ = problem.steepest
        yield tr(
            "Add δ to {symbol}, the coefficient of {name}, and hold the others. Each prediction, "
            "and so each residual, moves by δ times the row's value in that column.",
            symbol=self._symbol,
            name=name,
        )
        yield Formula("rᵢ(δ) = rᵢ + xᵢⱼδ")
        moved = {row: polynomial([(r[row], ""), (x[row], "δ")]) for row in self._rows}
        for row, text in moved.items():
            yield Equation(f"{self._r(row)}(δ)", f"{amount(r[row])} + {factor(x[row])}·δ", text)
        yield tr("Square and add them, by (a + b)² = a² + 2ab + b². The loss is a parabola in δ:")
        squares = [self._weighted(row, f"({text})²") for row, text in moved.items()]
        if (w := self._weights * self._is_unwritten).any():
            sums = np.array([r**2, 2 * r * x, x**2]) @ w
            squares.append(f"[{_quadratic(*sums)}]")
        squares.append(self._penalties(f"({amount(value)} + δ)²"))
        doubled = _quadratic(2 * loss, 2 * slope, 2 * curvature)
        yield Equation(
            "J(δ)", f"½({total(*squares)})", f"½({doubled})", _quadratic(loss, slope, curvature)
        )
        yield tr(
            "The number before δ² comes from the squares of the column's values, whatever θ is. "
            "For each column, in the order of the table below:"
        )
        yield from map(self._curvature, range(len(problem.shown)))
        curves = [
            [s.name, "J = " + _quadratic(s.loss, s.slope, s.curvature).replace("  ", " ")]
            for s in problem.slices
        ]
        note = tr("A zero slope does not mean that the loss stays put: the δ² term remains.")
        yield Table([tr("along"), tr("the loss")], curves, sentences(problem.which_columns, note))

    def _curvature(self, k: int) -> Equation:
        x, penalty = self._X[:, k], self._penalty(k)
        powers = total(*self._terms(lambda row: square(x[row]), x**2), penalty)
        squares = total(*self._terms(lambda row: factor(x[row] ** 2), x**2), penalty)
        name = f"½Σ{self._w}xᵢ{self._problem.symbols[k][1:]}²{' + ½α' if penalty else ''}"
        found = amount(self._problem.slices[k].curvature)
        return Equation(name, f"½({powers})", f"½({squares})", found)

    def _limit(self) -> Iterator[Block]:
        problem = self._problem
        name, _, loss, slope, curvature, _ = problem.steepest
        yield tr("The average rate of change is the change in the loss, divided by the step:")
        change = _quadratic(0, slope, curvature)
        yield Equation("(J(δ) − J(0))/δ", f"({change})/δ", _quadratic(slope, curvature))
        yield tr(
            "As δ shrinks, the term in δ vanishes and the rate tends to {slope}. That limit is the "
            "partial derivative {derivative}.",
            slope=number(slope),
            derivative=f"∂J/∂{self._symbol}",
        )
        steps = problem.small_step * np.array([-1, 1, 0.1, 0.01])
        changes = Parabola(0.0, slope, 2 * curvature)(steps)
        columns = [("δ", steps), (tr("loss"), loss + changes), (tr("change"), changes)]
        table = Table.of_columns([*columns, (tr("average rate"), changes / steps)])
        yield Table(table.header, [*table.rows, ["→ 0", loss, 0.0, slope]], totals=1)
        yield tr(
            "The tangent at δ = 0 has that slope. The curve minus the tangent is the δ² term "
            "alone, which falls a hundredfold when δ falls tenfold:"
        )
        difference = f"({_quadratic(loss, slope, curvature)})  − ({_quadratic(loss, slope)})"
        yield Equation("", difference, _quadratic(0, 0, curvature))
        caption = tr("The loss along {name}, and its tangent at δ = 0.", name=name)
        yield Figure(partial(figures.parabola, problem=problem), caption)

    def _chain_rule(self) -> Iterator[Block]:
        problem, row, r, w = self._problem, self._row, self._residuals, self._w
        yield tr(
            "The chain rule finds the same slope without δ. A coefficient moves a row's residual, "
            "and the residual moves that row's loss L, so the two rates multiply."
        )
        yield Formula(f"θⱼ → rᵢ → Lᵢ = ½{w}rᵢ²")
        yield Formula(f"∂Lᵢ/∂θⱼ  = (∂Lᵢ/∂rᵢ)·(∂rᵢ/∂θⱼ)  = {w}rᵢ·xᵢⱼ")
        label, x = self._subject.rows[row], self._X[row, self._j]
        yield tr("For row {row} and {name}:", row=label, name=problem.steepest.name)
        yield Equation(
            f"∂L{subscript(label)}/∂{self._symbol}",
            self._weighted(row, product(r[row], x)),
            amount(self._weights[row] * r[row] * x),
        )
        yield tr("J is the sum of the rows' losses, so its slope is the sum of their shares:")
        yield Formula(f"∂J/∂θⱼ = Σ{w}rᵢxᵢⱼ{' + α(Dθ)ⱼ' if problem.alpha else ''}")
        yield from map(self._partial_derivative, range(len(problem.shown)))
        yield self._share_table()

    def _partial_derivative(self, k: int) -> Equation:
        problem, r, x = self._problem, self._residuals, self._X[:, k]
        shares = self._terms(lambda row: product(r[row], x[row]), r * x)
        written = total(*shares, self._penalty(k, factor(self._theta[problem.shown[k]])))
        return Equation(f"∂J/∂{problem.symbols[k]}", written, amount(self._gradient[k]))

    @property
    def _ridge(self) -> Floats:
        shown = self._problem.shown
        pull: Floats = self._problem.alpha * self._theta[shown] * (shown >= self._problem.first)
        return pull

    def _share_table(self) -> Table:
        problem, listed = self._problem, self._listed
        shares = (self._weights * self._residuals)[listed, None] * self._X[listed]
        labels = self._subject.labels(listed)
        rows: list[list[Cell]] = [[k, *row] for k, row in zip(labels, shares, strict=True)]
        if count := len(self._X) - len(listed):
            rows.append([others(count), *(self._gradient - self._ridge - shares.sum(0))])
        if problem.alpha:
            rows.append([tr("penalty"), *self._ridge])
        rows.append([tr("sum"), *self._gradient])
        caption = sentences(tr("Each row's share."), self._which_rows, problem.which_columns)
        return Table([tr("row"), *problem.shown_names], rows, caption, totals=1)

    def _matrix_product(self) -> Iterator[Block]:
        problem, X = self._problem, self._X[self._rows]
        pulls = self._weights * self._residuals
        yield tr("The transpose Xᵀ has the columns of X as its rows.")
        if is_partial := self._is_unwritten.any():
            yield tr(
                "Only row {row} of X is written out here. The other rows' part of each product "
                "is added as one more matrix.",
                row=self._subject.rows[self._row],
            )
        yield problem.which_columns
        row = subscript(self._subject.rows[self._row]) if is_partial else ""
        yield from (Equation(f"X{row}", [grid(X)]), Equation(f"X{row}ᵀ", [grid(X.T)]))
        yield tr(
            "Each entry of the product takes a row of Xᵀ along the residuals, multiplies and adds. "
            "Those are the same sums as before. Together they are the gradient ∇J."
        )
        added: list[str | Grid] = []
        if is_partial:
            added += ["+", grid((pulls * self._is_unwritten) @ self._X)]
        if problem.alpha:
            added += ["+", grid(self._ridge)]
        sums = Grid([[total(*dot(column, pulls[self._rows]))] for column in X.T])
        yield Equation(
            problem.gradient_formula,
            [grid(X.T), grid(pulls[self._rows]), *added],
            [sums, *added],
            [grid(self._gradient)],
        )
        if not problem.which_columns:
            yield Formula(f"∇J = {problem.gradient_formula}  = {entries(self._gradient)}")

    def _hessian(self) -> Iterator[Block]:
        problem, j, names = self._problem, self._j, self._problem.shown_names
        yield tr(
            "Differentiate that sum again. Only r depends on θ, so each residual gives way to its "
            "own rate, which is a value of X. No θ is left: the Hessian H is the same everywhere."
        )
        penalty = " + αDⱼₖ" if problem.alpha else ""
        yield Formula(
            f"∂²J/∂θⱼ∂θₖ  = Σ{self._w}xᵢⱼ(∂rᵢ/∂θₖ){penalty}  = Σ{self._w}xᵢⱼxᵢₖ{penalty}"
            f"  ⇒ H = {problem.hessian_formula}"
        )
        k = max(set(range(len(names))) - {j}, default=j)
        first, second, H = self._X[:, j], self._X[:, k], problem.hessian
        terms = self._terms(lambda row: product(first[row], second[row]), first * second)
        written = total(*terms, self._penalty(j) if j == k else "")
        found = snap_to_zero(H[j, k], np.sqrt(H[j, j] * H[k, k]))
        yield Equation(f"∂²J/∂{self._symbol}∂{problem.symbols[k]}", written, amount(float(found)))
        note = tr("The diagonal holds twice the numbers that stood before δ².")
        columns = [("H", names), *zip(names, H, strict=True)]
        yield Table.of_columns(columns, sentences(problem.which_columns, note))
        yield from _conditioning(problem)


def _conditioning(problem: TargetProblem) -> Iterator[Block]:
    if problem.spectrum is None:
        yield tr("With so many coefficients, the whole of H is never formed.")
        return
    least, most = problem.spectrum[[0, -1]]
    if least > 0:
        text = tr(
            "Its eigenvalues run from {least} to {most}: the loss curves {ratio} times as sharply "
            "one way as another. The larger that ratio, the narrower the valley.",
            least=number(least),
            most=number(most),
            ratio=number(rounded(most / least, 4)),
        )
    else:
        text = tr(
            "Its largest eigenvalue is {most}, and beside that its least is lost in rounding: "
            "columns depend on each other, or differ vastly in size or offset.",
            most=number(most),
        )
    yield sentences(
        text,
        tr(
            "The certificate's condition number leaves units and offsets aside: it is that of the "
            "features once they are scaled alike."
        ),
    )
