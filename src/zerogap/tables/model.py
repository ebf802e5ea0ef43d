"""A model of a table: a core model, and the recipe that turns the table's rows into its features.

With a recipe, a table is also a `Dataset`, whose passes hold one batch at a time.
"""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import Certificate
from zerogap.data.dataset import Block, InMemory
from zerogap.errors import InputError
from zerogap.fitted import Fitted, TableColumns, as_fitted
from zerogap.model import CoreModel
from zerogap.runtime.forks import with_polars
from zerogap.tables.batch import listing
from zerogap.tables.caveats import Caveats, complaints
from zerogap.tables.cells import MISSING, level_keys
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.options import UNRECORDED, Conventions, ReadOptions
from zerogap.tables.profile import product_of
from zerogap.tables.source import CELLS_PER_BATCH
from zerogap.tables.table import LINE, Kind, Table

if TYPE_CHECKING:
    from zerogap.inference.estimates import Estimates
    from zerogap.inference.summary import Summary

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Encoded:
    """The usable rows: unless the encoding imputes, the complete ones with known levels."""

    X: Matrix
    y: Array | None
    weights: Floats | None
    lines: Indices  # In the source.
    kept: Array  # For each row that was given, whether it is here.
    unknown: dict[tuple[str, str], int] = field(default_factory=dict)  # (column, level): its line
    repeats: Floats | None = None  # The frequency weights, which are a factor of `weights`.
    groups: Array | None = None  # The clusters' numbers.
    # For rows to predict, by column: which of those here lie outside its training range.
    outside: dict[Column, Array] = field(default_factory=dict)

    @classmethod
    def all_of(cls, X: Matrix, y: Array) -> "Encoded":
        return cls(X, y, None, np.arange(len(y)) + 1, np.ones(len(y), bool))

    def whole(self) -> "Encoded":
        """As `TableDataset.whole`."""
        return self

    @property
    def rows_or_placeholder(self) -> Matrix:
        """Models refuse an empty matrix, yet even empty results need their shape."""
        return self.X if len(self.lines) else np.zeros((1, self.X.shape[1]))

    def as_block(self, first_row: int = 0) -> Block:
        y = np.zeros(len(self.lines)) if self.y is None else self.y
        return Block(self.X, y, self.weights, first_row, self.repeats, self.groups)


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """All that is learnt about a table in order to turn its rows into arrays."""

    encoding: Encoding
    target: Column | None = None
    spellings: tuple[str, ...] = ()  # How the table writes classes that are numbers: +1, 2.0.
    weights: str | None = None
    freq_weights: str | None = None
    clusters: tuple[str, ...] = ()  # A row without its cluster was not fitted.
    missing: tuple[str, ...] = MISSING
    conventions: Conventions | None = None  # How the table was written.

    @cached_property
    def feature_kinds(self) -> dict[str, Kind]:
        """The columns that a prediction reads, each as "number", "date" or "category"."""
        return {column.name: column.read_as for column in self.encoding.columns}

    @cached_property
    def training_kinds(self) -> dict[str, Kind]:
        """The columns that the fit read: those, and the target, weights and clusters."""
        kinds: dict[str, Kind] = dict.fromkeys(self.clusters, "category")
        kinds |= dict.fromkeys(filter(None, (self.weights, self.freq_weights)), "number")
        return (
            kinds | {column.name: column.read_as for column in self._targets} | self.feature_kinds
        )

    @property
    def _targets(self) -> tuple[Column, ...]:
        return (self.target,) if self.target else getattr(self.encoding, "responses", ())

    def table(
        self, data: Any, options: ReadOptions | None = None, every_row: bool = False
    ) -> Table:
        """A path or a data frame, read as the training table was wherever it leaves a doubt.

        :meta private:
        """
        if isinstance(data, Table):
            return data
        options = options or ReadOptions()
        missing = ("", *self.missing, *(options.missing or ()))
        options, remembered = replace(options, missing=missing), self.conventions or UNRECORDED
        return Table(data, options, self.training_kinds, remembered, every_row)

    def encode(self, rows: pl.DataFrame, training: bool = False) -> Encoded:
        """Parsed rows as arrays; for `training`, with their targets and weights.

        :meta private:
        """
        columns = list(self.encoding.columns)
        if training:
            columns += self._targets
        optional = set(self.feature_kinds if self.encoding.imputes else ())
        if training:
            optional -= {self.weights, self.freq_weights, *self.clusters}
        coded, kept, unknown = _coded(rows, columns, optional)
        X, y, usable = self.encoding.arrays(coded, training)
        if not usable.all():
            coded, kept[kept.copy()] = coded.filter(usable), usable
        if not training:
            outside = self.encoding.outside(coded)
            return Encoded(X, None, None, coded[LINE].to_numpy(), kept, unknown, outside=outside)
        if self.target is not None:
            y = _labels(self.target, coded[self.target.name].to_numpy())
        weights = product_of(coded, [self.weights, self.freq_weights])
        repeats = product_of(coded, [self.freq_weights])
        return Encoded(X, y, weights, coded[LINE].to_numpy(), kept, unknown, repeats)

    def features(self, data: Any, options: ReadOptions | None = None) -> Encoded:
        """Turn the rows of a table into the model's features.

        Parameters
        ----------
        data : DataFrame, dict or path
            Rows with the columns that the model was fitted to.
        options : ReadOptions, optional
            How to read a file. By default its dialect is detected.

        Returns
        -------
        Encoded
            Its ``X`` has the rows that the model can use, and ``kept`` says which those are.

        Examples
        --------
        >>> import zerogap as zg
        >>> from zerogap.cli import main
        >>> path = str(zg.datasets.path("penguins"))
        >>> words = ["fit", path, "--target", "species", "-o", "model.zg"]
        >>> status = main(words)  # doctest: +ELLIPSIS
        Support vector classifier ...
        >>> zg.load("model.zg").features(path).X.shape
        (344, 15)
        """
        return with_polars(Recipe._read, self._recipe, data, options, False)

    def training_data(self, data: Any, options: ReadOptions | None = None) -> Encoded:
        """A path or a data frame, exactly as a fit sees it.

        :meta private:
        """
        encoded = with_polars(Recipe._read, self._recipe, data, options, True)
        if complaint := next(complaints(encoded.unknown), None):
            raise InputError(f"{complaint}, so the model was not fitted to this table.")
        if not len(encoded.lines):
            raise InputError("Every row of the table lacks a value that the model needs.")
        return encoded

    def _read(self, data: Any, options: ReadOptions | None, training: bool) -> Encoded:
        kinds = self.training_kinds if training else self.feature_kinds
        return self.encode(pl.concat(self.table(data, options, not training).rows(kinds)), training)

    @property
    def _recipe(self) -> "Recipe":
        """Without a subclass's model, which would be slow to send to another process."""
        return Recipe(**{part.name: getattr(self, part.name) for part in fields(Recipe)})


def _coded(
    rows: pl.DataFrame, columns: Iterable[Column], optional: Collection[str]
) -> tuple[pl.DataFrame, Array, dict[tuple[str, str], int]]:
    """The usable rows with their levels as codes, which rows those are, and the unknown levels.
    A usable row may lack a value, or have an unknown level, in the `optional` columns alone."""
    required = [name for name in rows.columns if name not in optional]
    kept = rows.select(pl.all_horizontal(pl.col(required).is_not_null())).to_series()
    codes = {c.name: c.codes(rows[c.name]) for c in columns if c.kind == "category"}
    unknown: dict[tuple[str, str], int] = {}
    for strange in [(column == -1) & kept for column in codes.values()]:
        if strange.any():
            found = pl.DataFrame([rows[strange.name], rows[LINE]]).filter(strange)
            unknown |= {(strange.name, text): line for text, line in found.reverse().rows()}
            if strange.name not in optional:
                kept &= ~strange
    coded = pl.DataFrame([codes.get(column.name, column) for column in rows])
    return coded if kept.all() else coded.filter(kept), kept.to_numpy(writable=True), unknown


def _labels(target: Column, values: Array) -> Array:
    return np.array(target.levels)[values] if target.kind == "category" else values


class ParsedBatches:
    """Batches that can be gone through again and again: from memory if they fit in `budget`
    bytes, and otherwise by way of `reread`."""

    def __init__(
        self,
        first_pass: Iterator[pl.DataFrame],
        reread: Callable[[], Iterator[pl.DataFrame]],
        budget: float,
    ) -> None:
        self._first_pass, self._reread, self._budget = first_pass, reread, budget
        self._kept: list[pl.DataFrame] = []
        self._n_rows: int | None = None

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._n_rows is None:
            return self._keeping()
        return iter(self._kept) if self._kept else self._again()

    def _keeping(self) -> Iterator[pl.DataFrame]:
        n_rows, size = 0, 0.0
        for batch in self._first_pass:
            n_rows, size = n_rows + batch.height, size + batch.estimated_size()
            self._kept = [*self._kept, batch] if size <= self._budget else []
            yield batch
        self._n_rows = n_rows

    def _again(self) -> Iterator[pl.DataFrame]:
        n_rows = 0
        for batch in self._reread():
            n_rows += batch.height
            yield batch
        if n_rows != self._n_rows:
            raise InputError("The data changed while it was being read.")


class TableDataset:
    def __init__(
        self, rows: Iterable[pl.DataFrame], recipe: Recipe, n_jobs: int | None = None
    ) -> None:
        self._rows, self._recipe, self._n_jobs = rows, recipe, n_jobs
        self.n_features = len(recipe.encoding.feature_names)
        self._cluster_numbers: dict[str, dict[str, int]] = {name: {} for name in recipe.clusters}

    def whole(self) -> Encoded:
        return self._encode(pl.concat(self._rows))

    def _encode(self, rows: pl.DataFrame) -> Encoded:
        encoded = self._recipe.encode(rows, training=True)
        groups = [self._numbered(rows[name].filter(encoded.kept)) for name in self._recipe.clusters]
        return replace(encoded, groups=np.column_stack(groups)) if groups else encoded

    def _numbered(self, cells: pl.Series) -> Array:
        """A cluster has the same number in every batch."""
        cells, numbers = cells.cast(pl.String), self._cluster_numbers[cells.name]
        distinct = cells.unique(maintain_order=True)
        own = [
            numbers.setdefault(key, len(numbers)) for key in level_keys(distinct, keep_case=True)
        ]
        return cells.replace_strict(distinct, own, return_dtype=pl.Int64).to_numpy()

    def blocks(self) -> Iterator[Block]:
        first_row, step = 0, 1 + CELLS_PER_BATCH // self._recipe.encoding.entries_per_row
        for batch in self._rows:
            for rows in batch.iter_slices(step):
                if (encoded := self._encode(rows)).lines.size:
                    yield encoded.as_block(first_row)
                    first_row += len(encoded.lines)

    def reduce(
        self, summarise: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        shares = (InMemory(block, self._n_jobs) for block in self.blocks())
        return reduce(merge, (share.reduce(summarise, merge) for share in shares))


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

    model_: Any  # An `SvmModel` or a `LeastSquaresModel`.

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
