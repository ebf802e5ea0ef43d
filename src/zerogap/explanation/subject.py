"""A core model and its data, with the names that the user knows them by."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.distributed import collected
from zerogap.data.products import dense
from zerogap.data.validation import as_array, as_matrix, as_weights, column_names
from zerogap.errors import InputError
from zerogap.explanation.document import counted, tidy
from zerogap.fitted import CoreRows, as_fitted
from zerogap.pipelines import opened

_TITLES = {
    "least_squares": "Least squares",
    "ridge": "Ridge regression",
    "svc": "Support vector classifier",
    "nu_svc": "ν-support vector classifier",
    "svr": "Support vector regression",
    "nu_svr": "ν-support vector regression",
    "one_class": "One-class support vector machine",
    "linear_svc": "Linear support vector classifier",
    "linear_svr": "Linear support vector regression",
}


@dataclass(frozen=True, eq=False)
class Subject:
    model: Any  # An `SvmModel` or a `LeastSquaresModel`.
    X: Matrix
    y: Any
    weights: Floats | None
    features: Sequence[str]
    targets: Sequence[str]
    places: Indices  # Of each row of X in the user's data.
    first_row: int  # What the user calls the first of those.
    n_dropped: int  # Rows of a table that lack a value.
    centres: Floats  # X = (the user's units - centres) / scales
    scales: Floats
    inference: Any  # The standard errors that came with the model, if any did.
    steps: Sequence[str] = ()  # The transforms of a pipeline that made X.

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, weights: Any, features_only: bool = False) -> "Subject":
        """From what a user passes to `explain`."""
        X, y, weights = collected(X=X, y=y, sample_weight=weights)
        if hasattr(model, "design"):
            return cls._of_formula(model, X, features_only)
        if X is None:
            raise InputError("X is needed: the data that the model was fitted to.")
        if features_only and hasattr(model, "training_data"):
            return cls.of_encoded(model, model.features(X), first_row=0)
        model, X, features, steps = opened(model, X, y, training=not features_only)
        targets = _names(column_names(y)) or _names([getattr(y, "name", None)])
        data = as_fitted(model).rows(X, y, weights, training=not features_only)
        subject = cls._named(model, data, 0, _names(features), targets)
        return replace(subject, steps=steps)

    @classmethod
    def of_encoded(cls, model: Any, rows: Any, first_row: int) -> "Subject":
        """From a file's rows, as `Encoded`."""
        core = getattr(model, "model_", model)
        data = CoreRows(getattr(core, "model_", core), rows.X, rows.y, rows.weights, rows.kept)
        return cls._named(model, data, first_row, None, None)

    @classmethod
    def _of_formula(cls, result: Any, frame: Any, features_only: bool) -> "Subject":
        """A result of `ols` keeps its own rows. A frame is only for predicting."""
        design, own = result.design, result.block
        data = CoreRows(result.model_, own.X, own.y, own.weights)
        if frame is not None:
            rows = design.rows(frame, with_response=not features_only)
            if features_only or np.array_equal(rows.y, own.y):
                weights = None if features_only else own.weights
                data = CoreRows(result.model_, rows.X, rows.y, weights, rows.complete)
            else:
                raise InputError(
                    "This is not the data that was fitted: leave it out, or give row=."
                )
        return cls._named(result, data, 0, design.feature_names, [design.response])

    @classmethod
    def _named(
        cls,
        model: Any,
        data: CoreRows,
        first_row: int,
        features: Sequence[str] | None,
        targets: Sequence[str] | None,
    ) -> "Subject":
        X, y = as_matrix(data.X), None if data.y is None else as_array(data.y)
        n_rows, width = X.shape
        encoding = getattr(model, "encoding", None)
        if encoding is not None:
            features, targets = encoding.feature_names, model.target and [model.target.name]
        elif features is None:
            indices = getattr(model, "features", ())
            features = [
                f"x{k}" for k in (indices if len(indices) == width else range(1, width + 1))
            ]
        count = y.shape[1] if y is not None and y.ndim == 2 else 1
        kept = np.ones(n_rows, bool) if data.kept is None else data.kept
        return cls(
            model=data.core,
            X=X,
            y=y.ravel() if y is not None and count == 1 else y,
            weights=as_weights(data.weights, n_rows),
            features=features,
            targets=targets or (["y"] if count == 1 else [f"y{k + 1}" for k in range(count)]),
            places=np.flatnonzero(kept),
            first_row=first_row,
            n_dropped=len(kept) - n_rows,
            centres=getattr(encoding, "centres", np.zeros(width)),
            scales=getattr(encoding, "scales", np.ones(width)),
            inference=None if hasattr(model, "fit") else getattr(model, "inference", None),
        )

    @cached_property
    def rows(self) -> Indices:
        return self.first_row + self.places

    def with_targets(self) -> "Subject":
        if self.y is None and self._kind != "one_class":
            raise InputError("y is needed: the targets that the model was fitted to.")
        return self

    @property
    def _kind(self) -> str:
        settings = self.model.settings
        if hasattr(settings, "formulation"):
            return str(settings.formulation)
        return "ridge" if np.any(settings.alpha) else "least_squares"

    def title(self) -> str:
        is_named = len(self.targets) == 1 and self.targets[0] != "y" and self._kind != "one_class"
        return _TITLES[self._kind] + f" for {self.targets[0]}" * is_named

    @property
    def is_standardised(self) -> bool:
        return bool(self.centres.any() or (self.scales != 1).any())

    def values(self, rows: Indices, columns: Indices) -> Floats:
        """Entries of X, as the model sees them."""
        return dense(self.X[rows][:, columns]).astype(np.float64)

    def own_values(self, rows: Indices, columns: Indices) -> Floats:
        """Entries of X, in the user's units."""
        centres = self.centres[columns]
        return tidy(self.values(rows, columns) * self.scales[columns] + centres, np.abs(centres))  # type: ignore[no-any-return]

    def names(self, columns: Indices) -> list[str]:
        return [self.features[column] for column in columns]

    def labels(self, rows: Indices) -> list[str]:
        return [str(row) for row in self.rows[rows]]

    def position(self, row: Any) -> int:
        """Where in X the row is that the user calls `row`."""
        found = np.flatnonzero(self.rows == row) if isinstance(row, Integral) else self.rows[:0]
        if len(found) == 0:
            gaps = f", less {self.n_dropped:,} that the model cannot use" if self.n_dropped else ""
            raise InputError(
                f"Row {row!r} cannot be explained: the rows go from {self.rows[0]} "
                f"to {self.rows[-1]}{gaps}."
            )
        return int(found[0])

    def summary(self) -> str:
        """What data this is, and how its rows are counted."""
        text = f"The data has {counted(len(self.rows), 'row')}"
        text += f" and {counted(len(self.features), 'feature')}"
        text += ", with weights." if self.weights is not None else "."
        if self.steps:
            text += f" The features are those made by the pipeline's {', then '.join(self.steps)}."
        if self.n_dropped:
            text += f" Left out for a missing value: {counted(self.n_dropped, 'more row')}."
        return f"{text} Rows are numbered from {self.first_row}."


def _names(names: Any) -> list[str] | None:
    """Column names, unless they are only positions."""
    usable = names is not None and all(isinstance(name, str) and name for name in names)
    return list(names) if usable else None


def checked_part(part: Any, count: int, what: str) -> int:
    """The number of a sub-problem or target."""
    if not (isinstance(part, Integral) and 0 <= int(part) < count):
        raise InputError(
            f"part must be from 0 to {count - 1}, as the model has {counted(count, what)}; "
            f"got {part!r}."
        )
    return int(part)
