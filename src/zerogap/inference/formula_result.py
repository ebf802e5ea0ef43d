"""What the results of `ols` and `quantile` share: `Estimates` under the formula's labels."""

from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from numpy.typing import ArrayLike

from zerogap.arrays import Array, Floats, Matrix
from zerogap.data.dataset import Block
from zerogap.errors import InputError
from zerogap.formula.design import Design
from zerogap.formula.frames import Frame
from zerogap.inference.estimates import Estimates
from zerogap.inference.hypotheses import FTest, Hypothesis, TTest
from zerogap.inference.observations import Observations, rows_of
from zerogap.inference.summary import Summary

_BUILTIN_TYPES = {kind.__name__: kind for kind in (bool, float, int, str)}  # As in k.astype(str).


def formula_context(callers: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """What a formula can name besides the columns, given its caller's variables."""
    return ChainMap[str, Any](callers, TRANSFORMS, _BUILTIN_TYPES)  # type: ignore[arg-type]


@lru_cache(maxsize=64)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(list(names))


def labels(*names: str) -> pd.Index:
    """pandas takes longer to make an index of text than a small fit's figures take."""
    index: pd.Index = _index_of(names).copy(deep=True)
    return index


def scattered(values: Floats, complete: Array) -> Floats:
    """With NaN for the incomplete rows."""
    if len(values) == len(complete):
        return values
    spread = np.full((len(complete), *values.shape[1:]), np.nan)
    spread[complete] = values
    return spread


class FormulaResult:
    inference: Estimates
    design: Design
    rows: tuple[Block, pd.Index] | None  # Those that were fitted, and their labels.
    weights_column: str | None
    repeats_column: str | None  # That of `freq_weights`.

    # What it reads from its `Estimates`, declared so that type checkers see it.
    names: tuple[str, ...]
    dependent_columns: tuple[str, ...]
    target: str
    cov_type: str
    n_dropped: int
    df_model: int
    nobs: float
    df_resid: float
    fvalue: float
    f_pvalue: float
    has_constant: bool
    use_t: bool
    n_clusters: tuple[int, ...]

    if not TYPE_CHECKING:  # Or they would accept any misspelt attribute.

        def __getattr__(self, name):
            if name.startswith("_") or name == "inference":
                raise AttributeError(name)
            return getattr(self.inference, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.inference)})

    @property
    def block(self) -> Block:
        """The fitted rows, as a design matrix and a response."""
        return self._rows[0]

    @property
    def index(self) -> pd.Index:
        """The labels of the fitted rows."""
        return self._rows[1]

    @property
    def _rows(self) -> tuple[Block, pd.Index]:
        if self.rows is None:
            raise InputError("This needs the fitted rows, which a model file does not hold.")
        return self.rows

    def _training_rows(self, data: Any, weights: Any) -> tuple[Matrix, Array, Floats | None, Array]:
        """X, y and the weights of the rows of a frame that the fit uses, and which those are.

        Weights and clusters that were given by name are read from the frame, if it has them.
        """
        frame = Frame(data)

        def present(*names: str | None) -> list[str | None]:
            return [name if name in frame.names else None for name in names]

        named = present(self.weights_column, self.repeats_column)
        precisions, repeats = named if weights is None else (weights, None)
        clusters = [
            way
            for way in self.inference.cluster_names
            if way in frame.names or all(present(*map(str.strip, way.split("^"))))
        ]
        given = Observations(frame, precisions, repeats, clusters or None)
        X, y, complete = self.design.rows(frame, with_response=True)
        kept, usable = complete & given.usable, given.usable[complete]
        return rows_of(X, usable), rows_of(y, usable), given.weights(kept)[0], kept

    def _by_name(self, values: Floats) -> "pd.Series[float]":
        return pd.Series(values, labels(*self.inference.names))

    @property
    def params(self) -> "pd.Series[float]":
        """The coefficients, by name."""
        return self._by_name(self.inference.params)

    @property
    def bse(self) -> "pd.Series[float]":
        """The standard errors of `params`."""
        return self._by_name(self.inference.bse)

    @property
    def tvalues(self) -> "pd.Series[float]":
        """`params / bse`."""
        return self._by_name(self.inference.tvalues)

    @property
    def pvalues(self) -> "pd.Series[float]":
        """The two-sided p-values of `tvalues`."""
        return self._by_name(self.inference.pvalues)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The regression table.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        Summary
            It prints as text, and converts to HTML, Markdown, LaTeX or a data frame.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.summary().title
        'Least squares of body_mass_g'
        """
        return self.inference.summary(alpha)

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
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.t_test({"flipper_length_mm": 45}).tvalue.round(2)
        array([1.38])
        """
        return self.inference.t_test(hypothesis, values)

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
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> print(fit.f_test("sex[T.male] = 10 * flipper_length_mm"))
        F(1, 330) = 6.97835, p = 0.00864
        """
        return self.inference.f_test(hypothesis, values)

    def __repr__(self) -> str:
        return str(self.inference.summary())

    def _repr_html_(self) -> str:
        return self.inference.summary().as_html()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        pandas.DataFrame
            The lower limits in column 0, and the upper ones in column 1.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.conf_int().loc["flipper_length_mm"].round(1).tolist()
        [44.1, 49.8]
        """
        return pd.DataFrame(self.inference.conf_int(alpha), labels(*self.inference.names))

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients.

        Returns
        -------
        pandas.DataFrame
            Labelled by name on both sides.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.cov_params().shape
        (3, 3)
        """
        names = list(self.inference.names)
        return pd.DataFrame(self.inference.cov_params(), names, names)
