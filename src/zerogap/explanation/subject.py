"""What is explained: a core model and its data, with the names that the user knows them by."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.distributed import collected
from zerogap.data.products import dense
from zerogap.data.validation import as_array, as_matrix, as_weights, column_names
from zerogap.errors import InputError
from zerogap.explanation.arithmetic import amount, factor, minus, total
from zerogap.explanation.document import Block, Equation, counted, label, sentences, snap_to_zero
from zerogap.fitted import CoreRows, Fitted, FormulaTerms
from zerogap.language import tr, trn
from zerogap.model import Affine, KernelExpansion
from zerogap.registry import MODELS, ModelSpec
from zerogap.svm.certify import support_is_in, with_support_in
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import class_pairs

if TYPE_CHECKING:
    from zerogap.inference.estimates import Estimates

_FEW_FEATURES = 3  # So many fit beside a row's other figures.


@dataclass(frozen=True, eq=False)
class Subject:
    model: Any  # A `CoreModel`. Its family's report knows its own type.
    X: Matrix
    y: Any
    weights: Floats | None
    features: Sequence[str]
    targets: Sequence[str]
    places: Indices  # Of each row of X in the user's data.
    first_row: int  # The `row` that asks for the first of those. A report counts from 1.
    n_dropped: int  # Rows of a table that lack a value.
    centres: Floats  # X = (the user's units - centres) / scales
    scales: Floats
    inference: "Estimates | None"  # The standard errors that came with the model, if any did.
    steps: Sequence[str]  # The transforms of a pipeline that made X.

    @classmethod
    def of(cls, fitted: Fitted, X: Any, y: Any, weights: Any, training: bool = True) -> "Subject":
        """From data as users give it: that of the fit if `training`, or else rows to predict."""
        X, y, weights = collected(X=X, y=y, sample_weight=weights)
        if isinstance(fitted.features, FormulaTerms):
            rows = _rows_of_formula(fitted, X, training)
        elif X is None:
            raise InputError("X is needed: the data that the model was fitted to.")
        else:
            rows = fitted.rows(X, y, weights, training=training)
        targets = _names(column_names(y)) or _names([getattr(y, "name", None)])
        return cls.of_rows(fitted, rows, targets=targets)

    @classmethod
    def of_rows(
        cls,
        fitted: Fitted,
        rows: CoreRows,
        first_row: int = 0,
        targets: Sequence[str] | None = None,
    ) -> "Subject":
        """From data as the core model reads it."""
        X, y = as_matrix(rows.X), None if rows.y is None else as_array(rows.y)
        (n_rows, width), encoding = X.shape, fitted.encoding
        features = fitted.features.names if rows.names is None else rows.names
        if features is None or len(features) != width or _names(features) is None:
            features = [f"x{k + 1}" for k in range(width)]
        if y is not None and y.ndim == 2 and y.shape[1] > 1:
            default_targets = [f"y{k + 1}" for k in range(y.shape[1])]
        else:
            y, default_targets = None if y is None else y.ravel(), ["y"]
        kept = np.ones(n_rows, bool) if rows.kept is None else rows.kept
        return cls(
            model=rows.core,
            X=X,
            y=y,
            weights=as_weights(rows.weights, n_rows),
            features=list(features),
            targets=fitted.features.targets or targets or default_targets,
            places=np.flatnonzero(kept),
            first_row=first_row,
            n_dropped=len(kept) - n_rows,
            centres=np.zeros(width) if encoding is None else encoding.centres,
            scales=np.ones(width) if encoding is None else encoding.scales,
            inference=fitted.inference,
            steps=rows.steps,
        )

    @property
    def spec(self) -> ModelSpec:
        return MODELS[self.model.kind]

    @property
    def is_over_centres(self) -> bool:
        return "n_centers" in self.spec.parameters and self.model.settings.n_centers is not None

    @cached_property
    def form(self) -> Affine | KernelExpansion:
        form: Affine | KernelExpansion = self.model.decision_form()
        return form

    @cached_property
    def rows(self) -> Indices:
        """What a report calls each row of X."""
        return 1 + self.places

    @cached_property
    def has_support_vectors(self) -> bool:
        return support_is_in(self.model, self.X)

    def named(self, names: Iterable[str] | None) -> "Subject":
        """With these names for its features, if there are any."""
        if names is None:
            return self
        given = list(names) if np.iterable(names) and not isinstance(names, str) else [names]
        if len(given) != len(self.features) or _names(given) is None:
            raise InputError(
                f"feature_names must hold a name, as text, for each of the model's "
                f"{len(self.features):,} features; got {reprlib.repr(given)}."
            )
        return replace(self, features=[str(name) for name in given])

    def with_targets(self) -> "Subject":
        """As the data of the fit, whose rows may have been put in another order since."""
        if self.y is None and self.spec.needs_targets:
            raise InputError("y is needed: the targets that the model was fitted to.")
        model, y = self.model, np.zeros(len(self.rows)) if self.y is None else self.y
        if not isinstance(model, KernelModel) or len(model.support) != model.dual_coef.shape[1]:
            return self
        if len(y) != len(self.rows) or self.X.shape[1] != self.model.n_features:
            return self  # The checks of the data say what is wrong.
        return replace(self, model=with_support_in(self.model, self.X, y, self.weights))

    def title(self) -> str:
        if self.spec.needs_targets and len(self.targets) == 1 and self.targets[0] != "y":
            return tr("{model} for {target}", model=tr(self.spec.title), target=self.targets[0])
        return tr(self.spec.title)

    def sides(self, output: int) -> tuple[str, str]:
        """What a positive value of this output says, and what a negative one does."""
        classes = self.model.classes
        if classes is None:
            return tr("inlier"), tr("outlier")
        if len(classes) == 2:
            return label(classes[1]), label(classes[0])
        if isinstance(self.form, KernelExpansion):
            earlier, later = self._pairs[output]
            return label(classes[earlier]), label(classes[later])
        return label(classes[output]), tr("the rest")

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return class_pairs(len(self.model.classes))

    def output_name(self, output: int) -> str:
        positive, negative = self.sides(output)
        return tr("{positive} against {negative}", positive=positive, negative=negative)

    @property
    def is_standardised(self) -> bool:
        return bool(self.centres.any() or (self.scales != 1).any())

    def values(self, rows: Indices, columns: Indices) -> Floats:
        """Entries of X, as the model sees them."""
        return dense(self.X[rows][:, columns]).astype(np.float64)

    def values_in_units(self, rows: Indices, columns: Indices) -> Floats:
        """Entries of X, in the user's units."""
        centres = self.centres[columns]
        return snap_to_zero(
            self.values(rows, columns) * self.scales[columns] + centres, np.abs(centres)
        )

    def standardising(self, row: int, columns: Indices) -> Iterator[Block]:
        """How one row's values became the numbers that the model multiplies, if they changed."""
        columns = columns[(self.centres[columns] != 0) | (self.scales[columns] != 1)]
        if len(columns) == 0:
            return
        yield tr(
            "Numeric columns were standardised for the fit: less their mean, over their standard "
            "deviation. The steps below multiply those numbers, and --no-standardise keeps the "
            "table's own. For row {row}, in the columns {names}:",
            row=self.rows[row],
            names=", ".join(self.names(columns)),
        )
        rows = np.array([row])
        own, seen = self.values_in_units(rows, columns)[0], self.values(rows, columns)[0]
        for k, before, after in zip(columns, own, seen, strict=True):
            centred = total(amount(before), minus(self.centres[k]))
            yield Equation("", f"({centred})/{factor(self.scales[k])}", amount(after))

    def few_columns(self) -> Indices:
        """All the columns if they fit in a table beside a row's other figures; else none."""
        return np.arange(len(self.features) if len(self.features) <= _FEW_FEATURES else 0)

    def names(self, columns: Indices) -> list[str]:
        return [self.features[column] for column in columns]

    def labels(self, rows: Indices) -> list[str]:
        return [str(row) for row in self.rows[rows]]

    def position(self, row: object) -> int:
        """Where in X the row is that the user calls `row`."""
        rows = self.first_row + self.places
        found = np.flatnonzero(rows == row) if isinstance(row, Integral) else rows[:0]
        if len(found) == 0:
            gaps = f", less {self.n_dropped:,} that the model cannot use" if self.n_dropped else ""
            raise InputError(
                f"Row {row!r} cannot be explained: the rows go from {rows[0]} to {rows[-1]}{gaps}."
            )
        return int(found[0])

    def which_target(self, target: str) -> Iterator[str]:
        """A paragraph on choosing among the targets, if there are several."""
        if len(self.targets) > 1:
            yield tr(
                "Each of the {count:,} targets is a problem of its own, and this is {target}'s. "
                "For another, give its number from 0 as part= or --part.",
                count=len(self.targets),
                target=target,
            )

    def summary(self) -> str:
        """What data this is, and how its rows are counted."""
        n_rows, width = len(self.rows), len(self.features)
        texts = [
            tr(
                "The data has {rows} and {features}.",
                rows=trn("{count:,} row", "{count:,} rows", n_rows),
                features=trn("{count:,} feature", "{count:,} features", width),
            )
        ]
        if self.weights is not None:
            texts.append(tr("The rows have weights."))
        if self.steps:
            steps = " → ".join(self.steps)
            texts.append(tr("The features are those made by the pipeline's {steps}.", steps=steps))
        if self.n_dropped:
            texts.append(
                trn(
                    "Left out for a missing value: {count:,} more row.",
                    "Left out for a missing value: {count:,} more rows.",
                    self.n_dropped,
                )
            )
        if self.first_row == 0:
            return sentences(*texts, tr("Rows are numbered from 1, so row 1 is X[0]."))
        return sentences(*texts, tr("Rows are numbered from 1."))


def _rows_of_formula(fitted: Fitted, frame: Any, training: bool) -> CoreRows:
    """A result of `ols` keeps its own rows and weights, so a frame can only name them again."""
    rows = fitted.rows(frame, training=training)
    if frame is None or not training:
        return rows
    own = fitted.rows(None)
    if not np.array_equal(rows.y, own.y):
        raise InputError("This is not the data that was fitted: leave it out, or give row=.")
    return rows._replace(weights=own.weights)


def _names(names: Any) -> list[str] | None:
    """Column names, unless they are only positions."""
    usable = names is not None and all(isinstance(name, str) and name for name in names)
    return list(names) if usable else None


def checked_part(part: object, count: int, what: str) -> int:
    """The number of a sub-problem or target."""
    if not (isinstance(part, Integral) and 0 <= int(part) < count):
        raise InputError(
            f"part must be from 0 to {count - 1}, as the model has {counted(count, what)}; "
            f"got {part!r}."
        )
    return int(part)
