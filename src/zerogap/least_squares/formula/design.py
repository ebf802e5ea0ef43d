"""What a formula learnt from its rows: plain data that turns other rows into the same columns."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.errors import InputError
from zerogap.least_squares.fitting import MOST_FACTORED
from zerogap.least_squares.formula.columns import (
    Columns,
    assemble,
    of_categories,
    of_numbers,
    require_room,
)
from zerogap.least_squares.formula.expressions import Coded, Evaluator
from zerogap.least_squares.formula.frames import Frame, Values, is_missing
from zerogap.least_squares.formula.terms import Product, parse, products_of

Factors = dict[str, Values | Coded]


class Rows(NamedTuple):
    """The complete rows of a frame, without a column for the intercept."""

    X: Matrix
    y: Floats | None
    complete: Array  # For each row of the frame, whether it is among them.


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """Text, numbers and containers of them, unless the formula took objects from its caller."""

    formula: str
    response: str
    has_intercept: bool
    terms: tuple[tuple[Product, ...], ...]  # The intercept aside.
    levels: dict[str, list[Any]]  # Of each categorical factor.
    state: dict[str, Any]  # Of splines and the like.
    columns: tuple[str, ...] = ()  # Those of the frame that X is made from.
    response_columns: tuple[str, ...] = ()
    feature_names: tuple[str, ...] = ()
    term_widths: tuple[int, ...] = ()
    context: dict[str, Any] | None = None  # With this, the design cannot be stored.

    def rows(self, data: Any, *, with_response: bool = False, skip_unseen: bool = False) -> Rows:
        """A row with a category that was never fitted is refused, or else counts as incomplete."""
        frame = data if isinstance(data, Frame) else Frame(data)
        evaluator = Evaluator(frame, copy.deepcopy(self.state), context=self.context)
        labels = [label for term in self.terms for product in term for label, _ in product]
        factors = {label: evaluator.factor(label) for label in dict.fromkeys(labels)}
        response = {self.response: evaluator.factor(self.response)} if with_response else {}
        complete = _complete(factors | response, np.ones(len(frame), bool))
        for label, levels in self.levels.items():
            values = _values(factors[label])
            unseen = complete & (_codes(values, levels) < 0)
            if unseen.any() and not skip_unseen:
                raise InputError(
                    f"{label} is {str(values[unseen][0])!r} at row {unseen.argmax()}, "
                    "a category that the model was not fitted to."
                )
            complete &= ~unseen
        X = assemble(self._columns(factors, complete), complete.sum())
        y = _response(self.response, response, complete) if with_response else None
        return Rows(X, y, complete)

    def _columns(self, factors: Factors, complete: Array) -> list[list[Columns]]:
        coded = {
            pair: self._coded(*pair, factors[pair[0]], complete)
            for pair in {pair for term in self.terms for product in term for pair in product}
        }
        products = [product for term in self.terms for product in term]
        width = sum(math.prod(len(coded[pair].names) for pair in product) for product in products)
        if width > MOST_FACTORED:
            raise InputError(f"The formula makes {width} columns; the limit is {MOST_FACTORED}.")
        slots = (math.prod(len(coded[pair].values) for pair in product) for product in products)
        require_room(int(complete.sum()), sum(slots) - len(self.columns))
        return [
            [reduce(mul, [coded[pair] for pair in product]) for product in term]
            for term in self.terms
        ]

    def _coded(self, label: str, reduced: bool, factor: Values | Coded, complete: Array) -> Columns:
        if label not in self.levels:
            return of_numbers(label, _finite(label, factor, complete))
        codes = _codes(_values(factor), self.levels[label])[complete]
        contrasts = factor.contrasts if isinstance(factor, Coded) else None
        return of_categories(label, codes, self.levels[label], contrasts, reduced)


def learn(
    formula: str,
    data: Any,
    usable: Array | None = None,
    context: Mapping[str, Any] | None = None,
) -> tuple[Design, Rows]:
    """The design, learnt from the rows that are complete and `usable`, and those rows."""
    frame = data if isinstance(data, Frame) else Frame(data)
    response, terms = parse(formula, frame.names)
    left, right = Evaluator(frame, {}, context=context), Evaluator(frame, {}, context=context)
    labels = dict.fromkeys(label for term in terms for label in term)
    readers = dict.fromkeys(labels, right) | {response: left}
    factors = {label: reader.factor(label) for label, reader in readers.items()}
    complete = _complete(factors, np.ones(len(frame), bool) if usable is None else usable.copy())
    if not complete.any():
        raise InputError(f"No row has all the values that {formula!r} needs.")
    if (left.state or right.state) and not complete.all():  # Dropped rows must not move a knot.
        left.state, right.state, left.rows, right.rows = {}, {}, complete, complete
        factors = {label: reader.factor(label) for label, reader in readers.items()}
    levels = {
        label: _levels(label, factors[label], complete)
        for label in labels
        if isinstance(factors[label], Coded | pd.Categorical)
    }
    borrowed = [side.borrowed for side in (left, right) if side.borrowed is not None]
    design = Design(
        formula=formula,
        response=response,
        has_intercept=() in terms,
        terms=products_of(terms, levels),
        levels=levels,
        state=_storable(left.state | right.state),
        columns=tuple(right.columns),
        response_columns=tuple(left.columns),
        context=borrowed[0] | borrowed[-1] if borrowed else None,
    )
    built = design._columns(factors, complete)
    names = tuple(name for term in built for part in term for name in part.names)
    widths = tuple(sum(len(part.names) for part in term) for term in built)
    X, y = assemble(built, complete.sum()), _response(response, factors, complete)
    return replace(design, feature_names=names, term_widths=widths), Rows(X, y, complete)


def _values(factor: Values | Coded) -> Values:
    return factor.values if isinstance(factor, Coded) else factor


def _complete(factors: Factors, usable: Array) -> Array:
    for factor in factors.values():
        usable &= ~is_missing(_values(factor))
    return usable


def _levels(label: str, factor: Values | Coded, complete: Array) -> list[Any]:
    values = pd.Categorical(_values(factor))
    seen = np.bincount(values.codes[complete], minlength=len(values.categories)) > 0
    present: list[Any] = values.categories[seen].tolist()
    if not isinstance(factor, Coded) or factor.levels is None:
        return present
    if unlisted := set(present) - set(factor.levels):
        raise InputError(f"{label} leaves out the level {unlisted.pop()!r}, which the data have.")
    return list(factor.levels)


def _codes(values: Values, levels: Sequence[Any]) -> Indices:
    """Positions among the levels, or -1."""
    values, place_of = pd.Categorical(values), {level: at for at, level in enumerate(levels)}
    places = [place_of.get(category, -1) for category in values.categories.tolist()]
    return np.array([*places, -1])[values.codes]  # type: ignore[no-any-return]


def _finite(label: str, factor: Values | Coded, complete: Array) -> Array:
    if not isinstance(factor, np.ndarray):
        if not complete.any():
            return np.empty(0)
        raise InputError(f"{label} must hold numbers, but it holds text or categories.")
    values = factor if complete.all() else factor[complete]
    if values.dtype == object:  # Long integers, which are amounts here.
        values = values.astype(float)
    if np.isinf(values).any():
        row = np.flatnonzero(complete)[np.argwhere(np.isinf(values))[0, 0]]
        raise InputError(f"{label} is infinite at row {row}.")
    return values


def _response(label: str, factors: Factors, complete: Array) -> Floats:
    return _finite(label, factors[label], complete).astype(float, copy=False)


def _storable(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _storable(value) for key, value in state.items()}
    return state.item() if isinstance(state, np.ndarray) and state.ndim == 0 else state
