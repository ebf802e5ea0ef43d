"""`Estimates`: linear coefficients with a covariance, and the tests and intervals that follow."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import Certificate
from zerogap.data.products import spans, times
from zerogap.errors import InputError
from zerogap.inference.hypotheses import (
    Covariance,
    FTest,
    Hypothesis,
    TTest,
    restrictions,
)
from zerogap.inference.influence import CentredFit
from zerogap.inference.summary import Summary, listed

_ESTIMABLE = 1e-8  # How nearly a combination must be orthogonal to the null space.


class LinearModel(Protocol):
    @property
    def theta(self) -> Floats:
        """A new array of the intercept, then the coefficients."""

    @property
    def n_features(self) -> int: ...

    @property
    def certificate(self) -> Certificate | None: ...

    def at(self, X: Matrix) -> Floats: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimates:
    """All that does not depend on which loss the coefficients minimise."""

    model: LinearModel
    names: tuple[str, ...]  # Of `params`: the intercept first, if there is one.
    target: str
    nobs: float
    n_dropped: int = 0
    has_constant: bool  # As an intercept, or hidden in the columns.
    centred: CentredFit
    meat: Floats  # The covariance in orthonormal coordinates; NaN for an exact fit.
    degenerate: Floats  # Columns in those coordinates, whose variance no residual can show.
    bse: Floats
    null: Floats  # Columns over [1, X] that span the null space.
    overall: FTest  # Of everything but the constant.
    cov_type: str
    n_clusters: tuple[int, ...] = ()
    cluster_names: tuple[str, ...] = ()  # If every grouping was given by name.
    df_params: Floats | None = None  # Where each coefficient has its own degrees of freedom.
    use_t: bool

    @property
    def params(self) -> Floats:
        """The intercept, if there is one, then the slopes."""
        theta = self.model.theta
        theta[self._unidentified] = np.nan
        return theta[len(theta) - len(self.names) :]

    @property
    def tvalues(self) -> Floats:
        """`params / bse`."""
        return self._coefficients.tvalue

    @property
    def pvalues(self) -> Floats:
        """The two-sided p-values of `tvalues`."""
        return self._coefficients.pvalue

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        ndarray of shape (n_params, 2)
            The lower and upper limits.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 0]], [1, 3, 4, 8, 9]
        >>> fit = zg.LinearRegression().fit(X, y).inference()
        >>> fit.conf_int()[1].round(2)
        array([0.66, 3.14])
        """
        return self._coefficients.conf_int(alpha)

    def cov_params(self) -> Floats:
        """The covariance matrix of the coefficients.

        Returns
        -------
        ndarray of shape (n_params, n_params)
            NaN in the row and column of a coefficient that has no standard error.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 0]], [1, 3, 4, 8, 9]
        >>> fit = zg.LinearRegression().fit(X, y).inference()
        >>> fit.cov_params().diagonal().round(3)
        array([0.77 , 0.083, 0.688])
        """
        directions = self._directions(np.eye(len(self.names)))
        covariance = directions @ self.meat @ directions.T
        return np.where(np.isnan(np.add.outer(self.bse, self.bse)), np.nan, covariance)

    @property
    def dependent_columns(self) -> tuple[str, ...]:
        """The names whose coefficients the data do not determine."""
        offset = len(self.names) - 1 - self.model.n_features
        return tuple(self.names[place + offset] for place in self._unidentified)

    @property
    def df_model(self) -> int:
        """The rank, less any constant."""
        return len(self.meat) - self.has_constant

    @property
    def df_resid(self) -> float:
        """`nobs`, less the rank."""
        return self.nobs - len(self.meat)

    @property
    def fvalue(self) -> float:
        """The F statistic for every coefficient but the constant being zero."""
        return self.overall.fvalue

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return self.overall.pvalue

    def t_test(self, hypothesis: Hypothesis, values: ArrayLike | None = None) -> TTest:
        """Test each linear restriction alone.

        Parameters
        ----------
        hypothesis : str, list of str, dict, array-like or (matrix, values)
            Linear restrictions: text such as ``"a = b, c = 1"``, ``{name: value}``, or a matrix
            with a row for each restriction and a column for each coefficient.
        values : array-like, optional
            The right-hand sides for a matrix; zero by default.

        Returns
        -------
        TTest
            With an entry for each restriction.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 0]], [1, 3, 4, 8, 9]
        >>> fit = zg.LinearRegression().fit(X, y).inference()
        >>> fit.t_test("x0 = 2").tvalue.round(2)
        array([-0.35])
        """
        matrix, against = self._restrictions(hypothesis, values)
        covariance, directions = self.covariance, self._directions(matrix)
        sd, has_own = covariance.deviations(directions), covariance.wishart and self.use_t
        df = covariance.satterthwaite(directions, sd) if has_own else self._df
        return TTest(self._estimates(matrix), sd, df, against)

    def f_test(self, hypothesis: Hypothesis, values: ArrayLike | None = None) -> FTest:
        """Test linear restrictions together.

        Parameters
        ----------
        hypothesis : str, list of str, dict, array-like or (matrix, values)
            Linear restrictions: text such as ``"a = b, c = 1"``, ``{name: value}``, or a matrix
            with a row for each restriction and a column for each coefficient.
        values : array-like, optional
            The right-hand sides for a matrix; zero by default.

        Returns
        -------
        FTest
            The Wald test under this fit's covariance.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0], [4, 0]], [1, 3, 4, 8, 9]
        >>> fit = zg.LinearRegression().fit(X, y).inference()
        >>> print(fit.f_test("x0 = 2, x1 = 0"))
        F(2, 2) = 0.818182, p = 0.55
        """
        matrix, against = self._restrictions(hypothesis, values)
        directions, estimates = self._directions(matrix), self._estimates(matrix)
        return self.covariance.wald(directions, estimates, against, self.overall.df_denom)

    def determines(self, X: Matrix) -> Array:
        """Which rows keep the fitted rows' dependences, and so have one prediction.

        :meta private:
        """
        found = np.ones(X.shape[0], bool)
        if self.null.size:
            for span in spans(len(found), len(self.names)):
                found[span] = self._is_estimable(np.ones((len(found[span]), 1)), X[span])
        return found

    def null_tolerances(self) -> Floats:
        """A row r of [1, X] has one prediction if |r·null| ≤ |r|·these, in every column.

        :meta private:
        """
        sizes = np.abs(self.null)
        sizes[0] += self._column_sizes @ sizes[1:]  # A row near zero has its columns' rounding.
        return np.asarray(_ESTIMABLE * sizes)

    def means(self, X: Matrix) -> Floats:
        """Predictions, with NaN for rows that the data say nothing about.

        :meta private:
        """
        means = self.model.at(X)
        if self.null.size:
            means[~self.determines(X)] = np.nan
        return means

    def warn_undetermined(self, count: int) -> None:
        """Warn that `count` rows got no prediction from `means`.

        :meta private:
        """
        if count and self.null.size:
            rows = "1 row" if count == 1 else f"{count:,} rows"
            warnings.warn(
                f"No prediction for {rows} unlike any that were fitted: "
                f"the data do not determine the coefficients of {listed(self.dependent_columns)}.",
                stacklevel=3,
            )

    @property
    def _df(self) -> float:
        """Where the coefficients have their own, the fewest of those."""
        if not self.use_t:
            return math.inf
        if self.df_params is None:
            return self.overall.df_denom
        return float(np.fmin.reduce(self.df_params, initial=self.n_clusters[0] - 1))

    @property
    def _coefficients(self) -> TTest:
        df = self._df if self.df_params is None or not self.use_t else self.df_params
        return TTest(self.params, self.bse, df)

    def _split(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Combinations of `params` as their multiples of the intercept, and of the slopes."""
        ones, slopes = np.hsplit(matrix, [len(self.names) - self.model.n_features])
        return ones.sum(axis=1, keepdims=True), slopes

    def _directions(self, matrix: Floats) -> Floats:
        return self.centred.directions(*self._split(matrix))

    def _estimates(self, matrix: Floats) -> Floats:
        return matrix @ self.model.theta[-len(self.names) :]

    def _is_estimable(self, ones: Floats, X: Matrix) -> Array:
        null_part = np.abs(times(X, self.null[1:]) + ones * self.null[0])
        tolerances = self.null_tolerances()
        allowed = times(abs(X), tolerances[1:]) + np.abs(ones) * tolerances[0]
        return np.asarray((null_part <= allowed).all(axis=1))

    def _restrictions(self, hypothesis: Any, values: Any) -> tuple[Floats, Floats]:
        given = hypothesis if values is None else (hypothesis, values)
        matrix, values = restrictions(given, self.names)
        if self.null.size and not self._is_estimable(*self._split(matrix)).all():
            raise InputError(
                "The data cannot test this hypothesis, as these columns depend on each other: "
                f"{listed(self.dependent_columns)}."
            )
        return matrix, values

    def mean_estimates(self, X: Matrix) -> TTest:
        """Each row's fitted value, with its standard error.

        :meta private:
        """
        mean, n_rows = self.means(X), X.shape[0]
        parts = (self.centred.orthonormal(X[span]) for span in spans(n_rows, len(self.names)))
        sd = np.concatenate([[], *map(self.covariance.deviations, parts)])
        sd[np.isnan(mean)] = np.nan
        return TTest(mean, sd, self._df)

    # Each kind of fit supplies these.

    def summary(self, alpha: float = 0.05) -> Summary:
        raise NotImplementedError

    @property
    def covariance(self) -> Covariance:
        raise NotImplementedError

    @property
    def _unidentified(self) -> Indices:
        """The positions in [1, X] whose coefficients the data do not determine."""
        raise NotImplementedError

    @property
    def _column_sizes(self) -> Floats:
        raise NotImplementedError
