"""A model of a table: a core model, and the recipe that turns rows into its features."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.arrays import Array
from zerogap.certificate import Certificate
from zerogap.errors import InputError
from zerogap.io.tables.recipe import Encoded, Recipe, complaints

if TYPE_CHECKING:
    from zerogap.least_squares.inference.result import Inference
    from zerogap.least_squares.inference.summary import Summary


@dataclass(frozen=True, kw_only=True, eq=False)
class TableModel(Recipe):
    """Its methods take a data frame or a path, and match columns by name.

    They give a result for every row: NaN or None for one with a missing value or an unknown level.
    """

    model_: Any  # An `SvmModel` or a `LeastSquaresModel`.

    @staticmethod
    def of(recipe: Recipe, fitted: Any) -> "TableModel":
        """`fitted` is a core model or an `Inference`."""
        parts = {part.name: getattr(recipe, part.name) for part in fields(Recipe)}
        if hasattr(fitted, "cov_type"):
            return TableRegression(inference=fitted, **parts)
        return TableModel(model_=fitted, **parts)

    @property
    def certificate_(self) -> Certificate | None:
        return self.model_.certificate  # type: ignore[no-any-return]

    @property
    def classes_(self) -> Array:
        return self.model_.classes  # type: ignore[no-any-return]

    def predict(self, data: Any) -> Array:
        return self._apply("predict", data)

    def decision_function(self, data: Any) -> Array:
        return self._apply("decision_function", data)

    def predict_proba(self, data: Any) -> Array:
        return self._apply("predict_proba", data)

    def _apply(self, method: str, data: Any) -> Array:
        if not hasattr(self.model_, method):
            raise InputError(f"A {type(self.model_).__name__} has no {method}.")
        return _for_every_row(getattr(self.model_, method), self._encoded(data, stacklevel=4))

    def _encoded(self, data: Any, stacklevel: int = 3) -> Encoded:
        encoded = self.features(data)
        for complaint in complaints(encoded.unknown):
            warnings.warn(f"{complaint}: such rows get no prediction.", stacklevel=stacklevel)
        return encoded


@dataclass(frozen=True, kw_only=True, eq=False)
class TableRegression(TableModel):
    """Least squares with its standard errors."""

    inference: "Inference"
    model_: Any = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "model_", self.inference.model)

    def predict(self, data: Any) -> Array:
        """NaN also for a row whose prediction the fitted rows do not determine."""
        encoded = self._encoded(data)
        means = _for_every_row(self.inference.means, encoded)
        self.inference.warn_undetermined(int(np.isnan(means[encoded.kept]).sum()))
        return means

    def summary(self, alpha: float = 0.05) -> "Summary":
        return self.inference.summary(alpha)


def _for_every_row(function: Callable[[Any], Array], encoded: Encoded) -> Array:
    """`function` of the features, with NaN or None in the places of the rows that were not kept."""
    if encoded.kept.all():
        return function(encoded.X)
    results = function(encoded.rows_or_placeholder)
    shape = (len(encoded.kept), *results.shape[1:])
    spread = np.full(shape, np.nan if results.dtype.kind == "f" else None)
    spread[encoded.kept] = results[: len(encoded.lines)]
    return spread
