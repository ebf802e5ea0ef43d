"""A model of a table: a core model, and the recipe that turns the table's rows into features."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.arrays import Array
from zerogap.certificate import Certificate
from zerogap.errors import InputError
from zerogap.fitted import Fitted, TableColumns, as_fitted
from zerogap.model import CoreModel
from zerogap.tables.batch import listing
from zerogap.tables.caveats import Caveats
from zerogap.tables.recipe import Encoded, Recipe

if TYPE_CHECKING:
    from zerogap.inference.estimates import Estimates
    from zerogap.inference.summary import Summary


@dataclass(frozen=True, kw_only=True, eq=False)
class TableModel(Recipe):
    """A model that `zerogap fit` made from a table, as `zerogap.load` returns it.

    Its methods take a data frame or a path, and match columns by name. They give a result for
    every row. If the fit kept only complete rows, as least squares does, that is NaN or None for
    a row with a missing value or an unknown level.

    Attributes
    ----------
    certificate_ : Certificate or None
        The proof that the fit is optimal.
    classes_ : ndarray
        The sorted labels of a classifier.

    Examples
    --------
    >>> import zerogap as zg
    >>> from zerogap.cli import main
    >>> path = str(zg.datasets.path("penguins"))
    >>> words = ["fit", path, "--target", "species", "-o", "model.zg"]
    >>> status = main(words)  # doctest: +ELLIPSIS
    Support vector classifier ...
    >>> zg.load("model.zg").classes_.tolist()
    ['Adelie', 'Chinstrap', 'Gentoo']
    """

    model_: Any  # The core model.

    @staticmethod
    def of(recipe: Recipe, fitted: "CoreModel | Estimates") -> "TableModel":
        """The model of a fit to the recipe's features.

        :meta private:
        """
        parts = {part.name: getattr(recipe, part.name) for part in fields(Recipe)}
        if isinstance(fitted, CoreModel):
            return TableModel(model_=fitted, **parts)
        return TableRegression(inference=fitted, **parts)

    def _as_fitted(self) -> Fitted:
        return Fitted(as_fitted(self.model_).core, TableColumns(self))

    @property
    def certificate_(self) -> Certificate | None:
        """The proof that the fit is optimal."""
        return self.model_.certificate  # type: ignore[no-any-return]

    @property
    def classes_(self) -> Array:
        """The sorted labels of a classifier."""
        return self.model_.classes  # type: ignore[no-any-return]

    def predict(self, data: Any) -> Array:
        """Predict each row of a table.

        Parameters
        ----------
        data : DataFrame, dict or path
            Rows with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels or values.

        Examples
        --------
        >>> import zerogap as zg
        >>> from zerogap.cli import main
        >>> path = str(zg.datasets.path("penguins"))
        >>> words = ["fit", path, "--target", "species", "-o", "model.zg"]
        >>> status = main(words)  # doctest: +ELLIPSIS
        Support vector classifier ...
        >>> zg.load("model.zg").predict(path)[:4].tolist()
        ['Adelie', 'Adelie', 'Adelie', 'Adelie']
        """
        return self._apply("predict", data)

    def decision_function(self, data: Any) -> Array:
        """Compute an SVM's decision values for each row of a table.

        Parameters
        ----------
        data : DataFrame, dict or path
            Rows with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            Of two classes, the later one is positive.

        Examples
        --------
        >>> import zerogap as zg
        >>> from zerogap.cli import main
        >>> path = str(zg.datasets.path("penguins"))
        >>> words = ["fit", path, "--target", "species", "-o", "model.zg"]
        >>> status = main(words)  # doctest: +ELLIPSIS
        Support vector classifier ...
        >>> zg.load("model.zg").decision_function(path).shape
        (344, 3)
        """
        return self._apply("decision_function", data)

    def predict_proba(self, data: Any) -> Array:
        """Estimate the probability of each class for each row of a table.

        Parameters
        ----------
        data : DataFrame, dict or path
            Rows with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.

        Examples
        --------
        >>> import zerogap as zg
        >>> from zerogap.cli import main
        >>> path = str(zg.datasets.path("penguins"))
        >>> words = ["fit", path, "--target", "species", "--probability", "-o", "model.zg"]
        >>> status = main(words)  # doctest: +ELLIPSIS
        Support vector classifier ...
        >>> zg.load("model.zg").predict_proba(path)[:3].argmax(axis=1).tolist()
        [0, 0, 0]
        """
        return self._apply("predict_proba", data)

    def _apply(self, method: str, data: Any) -> Array:
        if not hasattr(self.model_, method):
            raise InputError(f"A {type(self.model_).__name__} has no {method}.")
        return _for_every_row(getattr(self.model_, method), self._encoded(data, stacklevel=4))

    def _encoded(self, data: Any, stacklevel: int = 3) -> Encoded:
        encoded, caveats = self.features(data), Caveats(self.encoding)
        caveats.add(encoded.unknown, encoded.outside, encoded.lines)
        for caveat in caveats:
            warnings.warn(caveat, stacklevel=stacklevel)
        return encoded


@dataclass(frozen=True, kw_only=True, eq=False)
class TableRegression(TableModel):
    """A least-squares or quantile regression of a table, with its standard errors.

    Attributes
    ----------
    inference : Inference
        The estimates, with their errors and tests.

    Examples
    --------
    >>> import zerogap as zg
    >>> from zerogap.cli import main
    >>> path = str(zg.datasets.path("houses"))
    >>> words = ["fit", path, "--target", "price", "-o", "model.zg"]
    >>> status = main(words)  # doctest: +ELLIPSIS
    Least squares ...
    >>> zg.load("model.zg").inference.params.round(6).tolist()
    [0.75, 0.5, 1.0]
    """

    inference: "Estimates"
    model_: Any = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "model_", self.inference.model)

    def _as_fitted(self) -> Fitted:
        return Fitted(self.model_, TableColumns(self), self.inference)

    def predict(self, data: Any) -> Array:
        """Predict each row of a table.

        Parameters
        ----------
        data : DataFrame, dict or path
            Rows with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows,)
            Unless the model imputes, NaN also for a row whose prediction the fitted rows do not
            determine.

        Examples
        --------
        >>> import zerogap as zg
        >>> from zerogap.cli import main
        >>> path = str(zg.datasets.path("houses"))
        >>> words = ["fit", path, "--target", "price", "-o", "model.zg"]
        >>> status = main(words)  # doctest: +ELLIPSIS
        Least squares ...
        >>> zg.load("model.zg").predict({"area": [6], "rooms": [3]}).round(6).tolist()
        [6.75]
        """
        encoded = self._encoded(data)
        means = _for_every_row(self.inference.means, encoded)
        n_undetermined = int(np.isnan(means[encoded.kept]).sum())
        self.warn_undetermined(n_undetermined)
        return self.model_.predict(encoded.X) if n_undetermined and self.encoding.imputes else means

    def warn_undetermined(self, n_rows: int) -> None:
        """Say what became of the rows whose predictions the fitted rows do not determine.

        :meta private:
        """
        if not self.encoding.imputes:
            self.inference.warn_undetermined(n_rows)
        elif n_rows:
            warnings.warn(
                f"The fitted rows leave the prediction open for {n_rows:,} of these, because "
                f"{listing(self.inference.dependent_columns)} depend on each other. "
                "It is that of the smallest coefficients that fit.",
                stacklevel=3,
            )

    def summary(self, alpha: float = 0.05) -> "Summary":
        """Tabulate the coefficients with their standard errors, tests and intervals.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the level of the confidence intervals.

        Returns
        -------
        Summary
            A table that prints as text.

        Examples
        --------
        >>> import zerogap as zg
        >>> from zerogap.cli import main
        >>> path = str(zg.datasets.path("houses"))
        >>> words = ["fit", path, "--target", "price", "-o", "model.zg"]
        >>> status = main(words)  # doctest: +ELLIPSIS
        Least squares ...
        >>> "rooms" in str(zg.load("model.zg").summary())
        True
        """
        return self.inference.summary(alpha)


def _for_every_row(function: Callable[[Any], Array], encoded: Encoded) -> Array:
    """`function` of the features, with NaN or None in the places of the rows that were not kept."""
    if encoded.kept.all():
        return function(encoded.X)
    results = function(encoded.rows_or_placeholder)
    shape = (len(encoded.kept), *results.shape[1:])
    padded = np.full(shape, np.nan if results.dtype.kind == "f" else None)
    padded[encoded.kept] = results[: len(encoded.lines)]
    return padded
