"""The sums that several steps write out for one sub-problem, such as f at a row."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data import products
from zerogap.explanation.arithmetic import ROWS_WRITTEN, dot, rest, square, total
from zerogap.explanation.document import COLUMNS_SHOWN, most_important, snap_to_zero, subscript
from zerogap.explanation.prediction import kernel_values
from zerogap.explanation.svm.subproblem import FREE, Solution
from zerogap.kernels.given import typed_like
from zerogap.model import KernelExpansion


class Worked:
    """A `row` is a position among the solution's members."""

    def __init__(self, solution: Solution) -> None:
        self.solution, self._subject, w = solution, solution.subject, solution.w
        self.b = float(solution.snapped(solution.b))
        self.w = None if w is None else snap_to_zero(w, np.abs(w).max())
        self.alpha = solution.beta if solution.settings.regresses else np.abs(solution.beta)
        self.is_small = len(solution.members) <= ROWS_WRITTEN
        sizes = np.ones(self._subject.X.shape[1]) if w is None else np.abs(w)
        self.columns = np.sort(most_important(sizes, COLUMNS_SHOWN))
        self.has_every_column = len(self.columns) == len(sizes)

    @cached_property
    def example(self) -> int:
        """The row to work: a free support vector, or else the one nearest to its plane."""
        free, evaluated = self.solution.in_case(FREE), self.solution.evaluated
        if len(free):
            return int(free[0])
        return int(evaluated[np.abs(self.solution.signed_slack[evaluated]).argmin()])

    @property
    def rows(self) -> Indices:
        """Those whose constraints are written out."""
        return np.arange(len(self.alpha)) if self.is_small else np.array([self.example])

    @cached_property
    def support(self) -> tuple[Indices, Indices]:
        """The support vectors whose terms are written out, and the others."""
        support = np.flatnonzero(self.solution.beta)
        if len(support) <= ROWS_WRITTEN:
            return support, support[:0]
        first = self.example if self.example in support else support[0]
        return np.array([first]), support[support != first]

    def label(self, row: int) -> int:
        return int(self._subject.rows[self.solution.members[row]])

    def index(self, row: int) -> str:
        return subscript(self.label(row))

    def x(self, row: int) -> Floats:
        """Every feature, as the model sees it."""
        position = self.solution.members[row]
        values: Floats = products.dense(self._subject.X[position : position + 1])[0].astype(float)
        return values

    def dot_terms(self, left: Floats, right: Floats) -> list[str]:
        """Of a sum over the features."""
        hidden = np.delete(left * right, self.columns)
        return [*dot(left[self.columns], right[self.columns]), rest(hidden)]

    def square_terms(self, values: Floats) -> list[str]:
        return [*map(square, values[self.columns]), rest(np.delete(values, self.columns) ** 2)]

    def support_terms(self, left: Floats, right: Floats) -> list[str]:
        """Of a sum over the support vectors, from two factors with an entry for each member."""
        written, hidden = self.support
        return [*dot(left[written], right[written]), rest(left[hidden] * right[hidden])]

    def kernel_row(self, row: int) -> Floats:
        """K between this row and each member that is a support vector; zero for the others."""
        form, members = self._subject.form, self.solution.members
        assert isinstance(form, KernelExpansion)
        used, by_row = (
            np.flatnonzero(form.coefficients_of(self.solution.output)),
            np.zeros(len(self._subject.rows)),
        )
        x = self._subject.X[members[row] : members[row] + 1]
        by_row[form.support[used]] = kernel_values(form, x, used)[0]
        return by_row[members]

    def product(self, row: int, scale: float = 1.0) -> str:
        """w·x or w·φ(x) at a row, for w times the scale."""
        if self.w is None:
            return total(*self.support_terms(scale * self.solution.beta, self.kernel_row(row)))
        return total(*self.dot_terms(scale * self.w, self.x(row)))

    def inner_products(self, rows: Indices) -> Floats:
        """The kernel's values between these rows."""
        form, positions = self._subject.form, self.solution.members[rows]
        X = self._subject.X[positions]
        if not isinstance(form, KernelExpansion):
            values = products.dense(X.astype(float) @ X.T)
        elif form.kernel.is_precomputed:
            values = products.dense(X[:, positions])
        else:
            X = typed_like(X, form.vectors)  # A callable kernel may need its Booleans.
            values = form.kernel(X, X)
        return snap_to_zero(values, np.abs(values).max())

    @cached_property
    def dual_w(self) -> Floats:
        """Σβᵢxᵢ, which is w at the optimum."""
        support, solution = np.flatnonzero(self.solution.beta), self.solution
        if len(support) == 0:
            return np.zeros(self._subject.X.shape[1])
        vectors = self._subject.X[solution.members[support]].astype(float)
        w = products.transposed_times(vectors, solution.beta[support])
        return snap_to_zero(w, np.abs(w).max())

    def constraint_terms(self, row: int) -> Iterator[tuple[float, str]]:
        """yᵢ(w·xᵢ + b), as coefficients of the unknowns."""
        y = self.solution.y[row]
        yield from ((y * x, f"w{subscript(k + 1)}") for k, x in enumerate(self.x(row)))
        if self.solution.settings.fit_intercept or not self.solution.settings.is_primal:
            yield y, "b"
