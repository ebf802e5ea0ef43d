"""A formula's design: what it learnt from its rows, to turn other rows into the same columns.

A design is plain data, unless the formula used its caller's objects. Then it keeps `FittedRows`
too, to refuse a term that new rows cannot reproduce.
"""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from importlib import import_module
from itertools import chain
from operator import mul
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.design_matrix import Entries, assemble, one_hot
from zerogap.errors import InputError
from zerogap.formula.expressions import Coded, Evaluator
from zerogap.formula.frames import Frame, Values, is_missing, plain_level, require_room, values_of
from zerogap.formula.terms import Product, columns_in, parse, products_of, require_no_powers
from zerogap.least_squares.routes import MAX_FACTORED

Factors = dict[str, Values | Coded]
Evaluate = Callable[[str, Frame], Values]
# A lag, a difference or a rolling mean needs a row's neighbours, and is missing without them.
Reach = Literal["own row", "neighbours", "all rows"]

_BOOLEAN_LEVELS = [False, True]  # A Boolean is a category, as in R and patsy.
_ROUNDING = 1e-6  # Of a term's spread. A function may work in float32.
_SPARSE_SHARE = 1 / 4  # Fuller than this, a dense matrix is the faster one.
_MIN_SPARSE_SIZE = 1 << 17  # Entries; a matrix of fewer is always dense.
_MAX_CONTRAST_LEVELS = 5000  # All but Treatment need a square matrix of the levels.


class DesignColumns(NamedTuple):
    """Columns of a design, with only those entries of each row that can be non-zero."""

    names: list[str]
    values: Floats  # (entries, rows).
    places: Array  # Each value's column: (entries, rows), or (entries, 1) if alike in all rows.

    def __mul__(self, other: Any) -> "DesignColumns":
        """Every column times every one of the other's; the first factor varies fastest."""
        names = [f"{mine}:{theirs}" for theirs in other.names for mine in self.names]
        n_entries = len(self.values) * len(other.values)
        values = other.values[:, None] * self.values
        places = other.places[:, None] * len(self.names) + self.places
        return DesignColumns(
            names,
            values.reshape(n_entries, values.shape[2]),
            places.reshape(n_entries, places.shape[2]),
        )


class DesignRows(NamedTuple):
    """The complete rows of a frame, without a column for the intercept."""

    X: Matrix
    y: Floats | None
    complete: Array  # For each row of the frame, whether it is among them.


@dataclass(frozen=True)
class _Import:
    """A module cannot be pickled, but its name can."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.name,)


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """Text, numbers and containers of them, unless the formula took objects from its caller."""

    formula: str
    response: str
    has_intercept: bool
    terms: tuple[tuple[Product, ...], ...]  # The intercept aside.
    levels: dict[str, list[Any]]  # Of each categorical factor.
    state: dict[str, Any]  # Of splines and the like.
    dates: dict[str, str] = field(default_factory=dict)  # The zone of each column that held dates.
    columns: tuple[str, ...] = ()  # Those of the frame that X is made from.
    response_columns: tuple[str, ...] = ()
    feature_names: tuple[str, ...] = ()
    term_widths: tuple[int, ...] = ()
    context: dict[str, Any] | None = None  # With this, the design cannot be stored.
    fitted: "FittedRows | None" = None  # Kept only if the context helped to make a column.

    def __getstate__(self) -> dict[str, Any]:
        if self.context is None:
            return vars(self)
        context = {
            name: _Import(value.__name__) if isinstance(value, ModuleType) else value
            for name, value in self.context.items()
        }
        return vars(self) | {"context": context}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"dates": {}} | state)  # A pickle may be older than that field.

    def rows(
        self, data: Any, *, with_response: bool = False, skip_unseen: bool = False
    ) -> DesignRows:
        """A row with a category that was never fitted is refused, or else counts as incomplete."""
        frame = data if isinstance(data, Frame) else Frame(data)
        self._require_reproducible(frame)
        evaluator = self._evaluator(frame)
        labels = [label for term in self.terms for product in term for label, _ in product]
        factors = {label: evaluator.factor(label) for label in dict.fromkeys(labels)}
        response = {self.response: evaluator.factor(self.response)} if with_response else {}
        complete = _complete(factors | response, np.ones(len(frame), bool))
        for label, levels in self.levels.items():
            values = _values(factors[label])
            unseen = complete & (_codes(values, levels) < 0)
            if unseen.any() and not skip_unseen:
                row = int(unseen.argmax())
                raise InputError(
                    f"{label} is {str(values[row])!r} {frame.locate(row)}, "
                    "a category that the model was not fitted to."
                )
            complete &= ~unseen
        X = _matrix(self._columns(factors, complete, frame), complete.sum())
        y = _response(self.response, response, complete, frame) if with_response else None
        return DesignRows(X, y, complete)

    def _evaluator(self, frame: Frame) -> Evaluator:
        return Evaluator(frame, copy.deepcopy(self.state), self.dates, context=self.context)

    def _require_reproducible(self, frame: Frame) -> None:
        if self.fitted is None:
            return
        # The frame may bring, as a column, what was fitted from a variable of the caller's.
        brought = set(self.context or ()).intersection(frame.names).difference(self.columns)
        for label in self.fitted.values:
            if not columns_in(label, brought):
                self.fitted.require_reproducible(
                    label, frame, lambda label, rows: _values(self._evaluator(rows).factor(label))
                )

    def _columns(
        self, factors: Factors, complete: Array, frame: Frame
    ) -> list[list[DesignColumns]]:
        coded = {
            pair: self._coded(*pair, factors[pair[0]], complete, frame)
            for pair in {pair for term in self.terms for product in term for pair in product}
        }
        products = [product for term in self.terms for product in term]
        width = sum(math.prod(len(coded[pair].names) for pair in product) for product in products)
        if width > MAX_FACTORED:
            raise InputError(f"The formula makes {width} columns; the limit is {MAX_FACTORED}.")
        n_entries = (math.prod(len(coded[pair].values) for pair in product) for product in products)
        require_room(int(complete.sum()), sum(n_entries) - len(self.columns))
        return [
            [reduce(mul, [coded[pair] for pair in product]) for product in term]
            for term in self.terms
        ]

    def _coded(
        self, label: str, reduced: bool, factor: Values | Coded, complete: Array, frame: Frame
    ) -> DesignColumns:
        levels = self.levels.get(label)
        # A Boolean's one indicator keeps the Boolean's name.
        if levels is None or (
            reduced and levels == _BOOLEAN_LEVELS and isinstance(factor, np.ndarray)
        ):
            return _number_columns(label, _finite(label, factor, complete, frame), reduced)
        codes = _codes(_values(factor), levels)[complete]
        contrasts = factor.contrasts if isinstance(factor, Coded) else None
        return _category_columns(label, codes, levels, contrasts, reduced)


def learn(
    formula: str,
    data: Any,
    usable: Array | None = None,
    context: Mapping[str, Any] | None = None,
    *,
    dates: Mapping[str, str] | None = None,
    statistics: Mapping[str, Any] | None = None,
) -> tuple[Design, DesignRows]:
    """The design, learnt from the rows that are complete and `usable`, and those rows.

    `dates` names columns that hold dates as days already. `statistics` are values such as that of
    mean(a), if they were taken over more rows than these.
    """
    frame = data if isinstance(data, Frame) else Frame(data)
    parsed = parse(formula, frame.names)
    response, terms = parsed.response, parsed.terms
    zones, known = dict(dates or {}), dict(statistics or {})
    left, right = (
        Evaluator(frame, known.copy(), zones, is_fitting=True, context=context) for _ in range(2)
    )
    for name in parsed.removed:  # Without a context, the frame has only the columns that are used.
        if context is not None and name not in frame.names and name not in context:
            raise InputError(f"There is no column {name!r} to leave out.")
    labels = dict.fromkeys(label for term in terms for label in term)
    readers = dict.fromkeys(labels, right) | {response: left}
    factors = {label: reader.factor(label) for label, reader in readers.items()}
    complete = _complete(factors, np.ones(len(frame), bool) if usable is None else usable.copy())
    if not complete.any():
        raise InputError(f"No row has all the values that {formula!r} needs.")
    if (left.state or right.state) and not complete.all():  # Dropped rows must not move a knot.
        for side in left, right:
            side.state, side.rows = known.copy(), complete
        factors = {label: reader.factor(label) for label, reader in readers.items()}
    levels = {
        label: _levels(label, factors[label], complete)
        for label in labels
        if isinstance(factors[label], Coded | pd.Categorical)
    }
    require_no_powers(parsed, levels, frame.names)
    sizes = {label: _min_width(factors[label], levels[label]) for label in levels}
    sizes |= dict.fromkeys(right.booleans, len(_BOOLEAN_LEVELS))
    for label in right.splines:
        basis = _values(factors[label])
        if np.allclose(basis.sum(axis=1)[complete], 1, rtol=0, atol=1e-10):
            sizes[label] = basis.shape[1]
    products = products_of(terms, sizes)
    for label, reduced in chain.from_iterable(chain.from_iterable(products)):
        if label in right.booleans and not reduced:  # With a baseline it is simply 0 or 1.
            levels[label] = list(_BOOLEAN_LEVELS)
    opaque = {label: _values(factors[label]).copy() for label in labels if label in right.opaque}
    borrowed = [side.borrowed for side in (left, right) if side.borrowed is not None]
    design = Design(
        formula=formula,
        response=response,
        has_intercept=() in terms,
        terms=products,
        levels=levels,
        state=_storable(left.state | right.state),
        dates=zones,
        columns=tuple(right.columns),
        response_columns=tuple(left.columns),
        context=borrowed[0] | borrowed[-1] if borrowed else None,
        fitted=FittedRows(frame.select(list(right.columns)), opaque) if opaque else None,
    )
    built = design._columns(factors, complete, frame)
    names = tuple(name for term in built for part in term for name in part.names)
    widths = tuple(sum(len(part.names) for part in term) for term in built)
    X, y = _matrix(built, complete.sum()), _response(response, factors, complete, frame)
    return replace(design, feature_names=names, term_widths=widths), DesignRows(X, y, complete)


def _values(factor: Values | Coded) -> Values:
    return factor.values if isinstance(factor, Coded) else factor


def _complete(factors: Factors, usable: Array) -> Array:
    for factor in factors.values():
        usable &= ~is_missing(_values(factor))
    return usable


def _levels(label: str, factor: Values | Coded, complete: Array) -> list[Any]:
    values = pd.Categorical(_values(factor))
    seen = np.bincount(values.codes[complete], minlength=len(values.categories)) > 0
    present = list(map(plain_level, values.categories[seen].tolist()))
    if len(set(present)) < len(present):
        raise InputError(f"{label} has different categories that are written alike.")
    if not isinstance(factor, Coded) or factor.levels is None:
        return present
    if unlisted := set(present) - set(factor.levels):
        raise InputError(f"{label} leaves out the level {unlisted.pop()!r}, which the data have.")
    return list(factor.levels)


def _min_width(factor: Values | Coded, levels: list[Any]) -> int:
    """How many columns the category makes, at least. A matrix of contrasts may make few."""
    is_matrix = isinstance(factor, Coded) and not isinstance(factor.contrasts, Contrasts | None)
    return 1 if is_matrix else len(levels)


def _codes(values: Values, levels: Sequence[Any]) -> Indices:
    """Positions among the levels, or -1."""
    if isinstance(values, np.ndarray) and not isinstance(levels[0], str | int | float):
        levels = list(values_of(np.array(levels, object)))  # A pickle's may be dates or decimals.
    values = pd.Categorical(values)
    place_of = {plain_level(level): at for at, level in enumerate(levels)}
    places = [place_of.get(plain_level(category), -1) for category in values.categories.tolist()]
    codes: Indices = np.array([*places, -1])[values.codes]
    return codes


def _finite(label: str, factor: Values | Coded, complete: Array, frame: Frame) -> Array:
    if not isinstance(factor, np.ndarray):
        if not complete.any():
            return np.empty(0)
        raise InputError(f"{label} must hold numbers, but it holds text or categories.")
    values = factor if complete.all() else factor[complete]
    if values.dtype == object:  # Long integers, which are amounts here.
        values = values.astype(float)
    if np.isinf(values).any():
        row = np.flatnonzero(complete)[np.argwhere(np.isinf(values))[0, 0]]
        raise InputError(f"{label} is infinite {frame.locate(int(row))}.")
    return values


def _response(label: str, factors: Factors, complete: Array, frame: Frame) -> Floats:
    return _finite(label, factors[label], complete, frame).astype(float, copy=False)


def _storable(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _storable(value) for key, value in state.items()}
    return state.item() if isinstance(state, np.ndarray) and state.ndim == 0 else state


def _number_columns(label: str, values: Array, reduced: bool) -> DesignColumns:
    """A spline basis that sums to one is `reduced` by its first column, as a category is."""
    if values.ndim == 1:
        return _dense_columns([label], values[None])
    names = [f"{label}[{place + 1}]" for place in range(values.shape[1])]
    first = 1 if reduced else 0
    return _dense_columns(names[first:], values.T[first:])


def _category_columns(
    label: str, codes: Indices, levels: Sequence[Any], contrasts: Any, reduced: bool
) -> DesignColumns:
    if reduced and len(levels) == 1:
        return _dense_columns([], np.empty((0, len(codes))))
    try:
        if not isinstance(contrasts, Contrasts):
            contrasts = TreatmentContrasts() if contrasts is None else CustomContrasts(contrasts)
        if type(contrasts) is TreatmentContrasts:
            contrasts = _with_baseline(contrasts, levels)
        elif len(levels) > _MAX_CONTRAST_LEVELS and not isinstance(contrasts, TreatmentContrasts):
            raise ValueError(f"these contrasts take at most {_MAX_CONTRAST_LEVELS} levels.")
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        form = contrasts.get_factor_format(levels, reduced_rank=reduced)
        names = [form.format(name=label, field=field) for field in fields]
        if not isinstance(contrasts, TreatmentContrasts):
            require_room(len(codes), len(names))
            return _dense_columns(
                names, contrasts.get_coding_matrix(levels, reduced).to_numpy().T[:, codes]
            )
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"Cannot code {label!r}: {error}") from None
    column_of = {field: place for place, field in enumerate(fields)}
    places = np.array([column_of.get(level, -1) for level in levels], np.int32)
    by_level = one_hot(places)
    return DesignColumns(names, by_level.values[codes][None], by_level.columns[codes][None])


def _with_baseline(contrasts: TreatmentContrasts, levels: Sequence[Any]) -> TreatmentContrasts:
    """As in patsy, a whole number among text levels is the baseline's position."""
    base = contrasts.base
    is_position = isinstance(base, int) and all(isinstance(level, str) for level in levels)
    if is_position:
        return TreatmentContrasts(levels[base])
    if base not in levels and plain_level(base) in levels:
        return TreatmentContrasts(plain_level(base))
    return contrasts


def _dense_columns(names: list[str], values: Array) -> DesignColumns:
    return DesignColumns(
        names, np.asarray(values, float), np.arange(len(names), dtype=np.int32)[:, None]
    )


def _matrix(terms: list[list[DesignColumns]], n_rows: int) -> Matrix:
    """Side by side: sparse if there are many indicators."""
    entries: list[Entries] = []
    width = 0
    for part in chain.from_iterable(terms):
        entries += map(Entries, part.values, width + part.places)
        width += len(part.names)
    sparse = len(entries) <= _SPARSE_SHARE * width and n_rows * width >= _MIN_SPARSE_SIZE
    return assemble(entries, (n_rows, width), sparse)


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The columns that a design reads, and the values of its factors that the caller computed.

    Such a factor may depend on other rows, as a rank does. A caller's function can do anything, so
    it is judged by what it does: worked out again on parts of the fitted rows, it must give those
    rows the values that they were fitted with.
    """

    frame: Frame
    values: dict[str, Values]
    _reach: dict[str, Reach] = field(default_factory=dict)  # Found when first needed.

    def require_reproducible(self, label: str, frame: Frame, evaluate: Evaluate) -> None:
        if label not in self._reach:
            with warnings.catch_warnings(action="ignore"):
                self._reach[label] = self._probe(label, evaluate)
        if self._reach[label] == "own row":
            return
        keys = _row_hashes(frame, self.frame.names)
        if keys.equals(self._row_hashes):
            return
        if self._reach[label] == "all rows":
            raise InputError(
                f"{label} depends on all the rows that were fitted, so it cannot be worked out "
                "for others, or for only some of them. Make it a column of the frame."
            )
        if (rows := self._positions(frame, keys)) is not None:
            values = evaluate(label, frame)
            if not (self._agree(label, rows, values) | is_missing(values)).all():
                raise InputError(
                    f"{label} depends on neighbouring rows, and these rows were fitted beside "
                    "others. Give them in their order, or make it a column of the frame."
                )

    @cached_property
    def _row_hashes(self) -> Any:
        return _row_hashes(self.frame, self.frame.names)

    def _positions(self, frame: Frame, keys: Any) -> Indices | None:
        """Among the fitted rows, if each is known by its label and values, or by values alone."""
        if self.frame.index.is_unique and frame.index.nlevels == self.frame.index.nlevels:
            rows: Indices = self.frame.index.get_indexer(frame.index)
            if (rows >= 0).all() and self._row_hashes[rows].equals(keys):
                return rows
        unrepeated = np.flatnonzero(~self._row_hashes.duplicated(keep=False))
        found = self._row_hashes[unrepeated].get_indexer(keys)
        return unrepeated[found] if (found >= 0).all() else None

    def _probe(self, label: str, evaluate: Evaluate) -> Reach:
        def attempt(rows: Indices) -> tuple[Array, Array]:
            """Which rows get their fitted values, and which get none."""
            try:
                values = evaluate(label, self.frame.take(rows))
            except InputError:  # Many an honest function fails on a single row.
                return np.full(len(rows), len(rows) < 2), np.zeros(len(rows), bool)
            return self._agree(label, rows, values), is_missing(values)

        every = np.arange(len(self.frame))
        halves = [attempt(half) for half in np.array_split(every, 2)]
        if not all((agree | missing).all() for agree, missing in halves):
            return "all rows"
        if not all(agree.all() for agree, _ in halves):
            return "neighbours"
        is_own = all(attempt(rows)[0].all() for rows in self._batches(label, every))
        return "own row" if is_own else "all rows"

    def _batches(self, label: str, every: Indices) -> Iterator[Indices]:
        """As unlike the whole as can be: the lowest rows, the highest, and the extremes alone."""
        yield from (every[::-2], every[:1], every[-1:])
        names = dict.fromkeys(columns_in(label, self.frame.names))
        for values in (self.values[label], *(self.frame[name] for name in names)):
            missing = is_missing(values)
            column = values if values.ndim == 1 else values[:, 0]
            order = every[~missing][column[~missing].argsort()]
            batches = *np.array_split(order, 2), order[:1], order[-1:], every[missing][-1:]
            yield from (rows for rows in batches if len(rows))

    def _agree(self, label: str, rows: Indices, values: Values) -> Array:
        fitted = self.values[label]
        expected = fitted[rows]
        if values.shape != expected.shape:
            return np.zeros(len(rows), bool)
        if values.dtype == float and fitted.dtype == float:
            spread = np.nan_to_num(fitted[np.isfinite(fitted)].std())
            same = np.isclose(values, expected, 1e-12, _ROUNDING * spread, equal_nan=True)
        else:
            same = np.asarray(values, object) == np.asarray(expected, object)
            same |= pd.isna(values) & pd.isna(expected)
        return same if same.ndim == 1 else np.asarray(same.all(axis=1))


def _row_hashes(frame: Frame, names: list[str]) -> Any:
    """A hash of each row, which is the same whatever types hold its values."""
    columns = [np.zeros(len(frame))]  # A design may read no column at all.
    for values in (frame[name] for name in names):
        columns.append(values.astype(float) if isinstance(values, np.ndarray) else values)
    table = pd.DataFrame(dict(enumerate(columns)))
    return pd.Index(pd.util.hash_pandas_object(table, index=False))
