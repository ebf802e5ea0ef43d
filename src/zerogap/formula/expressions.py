"""The value of one factor of a formula, such as `np.log(x)` or `C(g, Sum)`.

Nothing is handed to Python's `eval`. The syntax tree is walked here, and it can reach only the
frame's columns and the functions listed below, so a formula from a file is as harmless as a
spreadsheet's sum. Only a formula that a program wrote itself gets a `context` of other objects.
"""

import ast
import inspect
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.formula.frames import (
    DURATION,
    MOMENTS,
    Days,
    Frame,
    Values,
    are_long_integers,
    days_of,
    days_of_each,
    is_missing,
    plain_level,
    require_room,
    values_of,
    zone_of,
)
from zerogap.formula.terms import as_python

_MATHEMATICS = (
    "abs absolute sign sqrt cbrt square power exp exp2 expm1 log log2 log10 log1p sin cos tan "
    "arcsin arccos arctan sinh cosh tanh arcsinh floor ceil minimum maximum isnan"
)
_UFUNCS = {name: getattr(np, name) for name in _MATHEMATICS.split()}
_SPLINES = "bs", "cc", "cr", "cs"
_LEARNING = *_SPLINES, "center", "poly", "scale", "standardize"
_STATISTICS = {
    name: getattr(np, f"nan{name}")
    for name in ("max", "min", "mean", "median", "sum", "std", "var", "quantile")
}
_CONTRASTS = {name: TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")}
_CONTRASTS |= {
    f"contr.{name}": getattr(TRANSFORMS["contr"], name)
    for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly")
}
_ARITHMETIC: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_EXACT = ast.Add, ast.Sub, ast.FloorDiv, ast.Mod
_LOGIC: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
}
_ORDER = ast.Lt, ast.LtE, ast.Gt, ast.GtE
_CONNECTIVES = ast.BitAnd, ast.BitOr, ast.Invert
_MOST_COLUMNS, _HIGHEST_DEGREE = 1000, 50  # Of one spline or polynomial.


@dataclass(frozen=True, eq=False)
class Coded:
    """What `C` makes: values to be treated as categories."""

    values: Values
    contrasts: Any = None
    levels: list[Any] | None = None


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    picked = np.where(*map(_one_column, (condition, chosen, otherwise)))
    return np.where(pd.isna(condition), np.nan, picked)


def _clip(values: Any, low: Any, high: Any) -> Any:
    low, high = (bound if bound is None else _numbers(bound) for bound in (low, high))
    return np.clip(_numbers(values), low, high)


def _round(values: Any, decimals: int = 0) -> Any:
    return np.round(values if np.ndim(values) > 1 else _numbers(values) + 0, decimals)


def _coded(values: Any, contrasts: Any = None, levels: Any = None) -> Coded:
    if isinstance(values, Days) and values.zone != DURATION:
        values = values.as_categories()
    return Coded(values, contrasts, None if levels is None else list(map(plain_level, levels)))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda values: values,
    "C": _coded,
    "where": _where,
    "clip": _clip,
    **_CONTRASTS,
}
# Like the statistics, these give way to a caller's own function of the same name.
_COMMON: dict[str, Callable[..., Any]] = {"factor": _coded, "round": _round, "len": np.size}


@dataclass
class Evaluator:
    frame: Frame
    state: dict[str, Any]  # What the learning functions know. It grows as they are first called.
    dates: dict[str, str]  # The zone of each column of dates. It grows too, while `is_fitting`.
    is_fitting: bool = False
    rows: Array | None = None  # The rows that the learning functions may learn from.
    context: Mapping[str, Any] | None = None
    columns: dict[str, Values] = field(default_factory=dict)  # Those that were read.
    borrowed: dict[str, Any] | None = None  # What was taken from the context, if it was needed.
    opaque: set[str] = field(default_factory=set)  # Factors that the caller's code helped to make.
    splines: set[str] = field(default_factory=set)  # Factors that are a spline's basis.
    width: int = 0  # The columns that the learning functions have made.
    _label: str = ""  # Of the factor at hand.

    def factor(self, label: str) -> Values | Coded:
        self._label = label
        try:
            if label in self.frame.names:
                return self._read(label)
            node = ast.parse(as_python(label, self.frame.names).strip(), mode="eval").body
            with np.errstate(all="ignore"):
                value = self._value(node)
            if isinstance(node, ast.Call) and ast.unparse(node.func) in _SPLINES:
                self.splines.add(label)
            if isinstance(value, Coded):
                return Coded(self._per_row(value.values), value.contrasts, value.levels)
            return self._per_row(value)
        except InputError:
            raise
        except SyntaxError:
            return self._read(label)  # The message then says that there is no such column.
        except Exception as error:
            cause = f"there is no {error}." if isinstance(error, KeyError) else error
            raise InputError(f"Cannot work out {label!r}: {cause}") from error

    def _per_row(self, value: Any) -> Values:
        if np.shape(value)[:1] != (len(self.frame),):
            raise ValueError("it does not give a value for each row.")
        return values_of(value.values if isinstance(value, Days) else self._in_order(value))

    def _in_order(self, value: Any) -> Any:
        """A Series of the caller's is matched by position, unless its labels say otherwise."""
        index = self.frame.index
        if not isinstance(value, pd.Series) or len(value) != len(index):
            return value
        has_labels = isinstance(self.frame.native, pd.DataFrame)
        if has_labels and not value.index.equals(index) and value.index.isin(index).all():
            raise ValueError("it has the data's row labels in another order.")
        return value

    def _read(self, name: str) -> Values:
        if name not in self.columns:
            values = self.frame[name]
            if self.is_fitting and values.dtype == float:
                if (zone := self.frame.zone(name)) is not None:
                    self.dates[name] = zone
            elif name in self.dates and isinstance(values, pd.Categorical):  # Dates as text.
                values = days_of_each(values, self.dates[name]).values
            self.columns[name] = values
        return self.columns[name]

    def _column(self, name: str) -> Any:
        values = self._read(name)
        return Days(values, self.dates[name]) if name in self.dates else values

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.List(items):
                return self._items(items)
            case ast.Tuple(items):
                return tuple(self._items(items))
            case ast.Name(name) if name in self.frame.names:
                return self._column(name)
            case ast.Name() | ast.Attribute() if (name := ast.unparse(node)) in _CONTRASTS:
                return _CONTRASTS[name]()
            case ast.Attribute(ast.Name("np"), "pi" | "e" | "nan" | "inf" as name):
                return getattr(np, name)
            case ast.Name(name) if name not in (self.context or ()):
                return self._column(name)
            case ast.Attribute(ast.Name(name)) if not self._is_known(name):
                return self._column(ast.unparse(node))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return self._operate(type(sign), self._value(left), self._value(right))
            case ast.UnaryOp(sign, operand):
                return self._operate(type(sign), self._value(operand))
            case ast.Call():
                return self._call(node)
        return self._foreign(node)

    def _is_known(self, name: str) -> bool:
        return name in self.frame.names or name in (self.context or ())

    def _operate(self, sign: type, *operands: Any) -> Any:
        operands = tuple(_plain(self._in_order(operand)) for operand in operands)
        if sign in _ORDER:
            operands = _ordered(operands)
        zones = [operand.zone for operand in operands if isinstance(operand, Days)]
        if zones or any(isinstance(operand, MOMENTS) for operand in operands):
            if self.is_fitting and sign in _LOGIC and _has_date_and_number(operands):
                raise ValueError(
                    "it compares a date with a number. Write a date in quotes, as in "
                    "t >= '2008-01-01', or count days from one, as in t - '2008-01-01' > 30."
                )
            return _operate_on_dates(sign, operands, zones[0] if zones else "")
        if self.is_fitting and sign in _LOGIC and set(map(_is_text, operands)) >= {True, False}:
            raise ValueError("it compares text with numbers, which are never equal.")
        if self.is_fitting and sign in _CONNECTIVES and not all(map(_is_true_or_false, operands)):
            raise ValueError("&, | and ~ need truth values, as in (a > 1) & (b > 2).")
        return _operate(sign, *operands)

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items = list(map(self._value, nodes))
        if self.context is None and any(hasattr(x, "__array__") and np.ndim(x) for x in items):
            raise ValueError("a list cannot hold columns.")
        return items

    def _call(self, node: ast.Call) -> Any:
        written = ast.unparse(node.func)
        name = re.sub(r"^(np|numpy)\.", "", written)
        arguments = [self._value(argument) for argument in node.args]
        options = {str(keyword.arg): self._value(keyword.value) for keyword in node.keywords}
        if name == "Q":
            return self._column(*arguments)
        if name in _UFUNCS and len(arguments) == _UFUNCS[name].nin and not options:
            numbers = (_numbers(self._in_order(argument)) for argument in arguments)
            return _UFUNCS[name](*(values.astype(float) for values in numbers))
        if self.is_fitting:
            _require_inputs(
                (self.context or {}).get(written, _UFUNCS.get(name)), arguments, options
            )
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(self._in_order, arguments), **options)
        if name in _LEARNING:
            state = self.state.setdefault(ast.unparse(node), {})
            return self._learning(TRANSFORMS[name], state, *arguments, **options)
        if name in _COMMON and not callable((self.context or {}).get(written)):
            return self._remembered(node, _COMMON[name](*arguments, **options))
        if name in _STATISTICS and not callable((self.context or {}).get(written)):
            if (value := self._statistic(node, name, *arguments, **options)) is not None:
                return value
            if name in ("max", "min") and len(arguments) == 2:
                raise ValueError(f"to compare two values in each row, write {name}imum(a, b).")
        elif isinstance(node.func, ast.Attribute) and (name := node.func.attr) in _STATISTICS:
            column = self._column_named(node.func.value)
            defaults = {"ddof": 1} if name in ("std", "var") else {}  # Those of pandas.
            value = self._statistic(node, name, column, *arguments, **defaults | options)
            if value is not None:
                return value
        return self._remembered(node, self._foreign_call(node, arguments, options))

    def _column_named(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return self._column(name) if name in self.frame.names else None
        return None

    def _statistic(self, node: ast.Call, name: str, x: Any, /, *shares: Any, **options: Any) -> Any:
        """Of the values that are there; None unless it is plainly one number of one column."""
        is_column = isinstance(x, np.ndarray | Days) and np.ndim(x) == 1
        is_plain = len(shares) == (name == "quantile") and not options.keys() - {"ddof"}
        if not (is_column and is_plain and all(isinstance(share, Real) for share in shares)):
            return None
        if (key := ast.unparse(node)) not in self.state:
            self.state[key] = _STATISTICS[name](_numbers(x), *shares, **options).item()
        if isinstance(x, Days):
            return Days(self.state[key], DURATION if name in ("sum", "std", "var") else x.zone)
        return self.state[key]

    def _remembered(self, node: ast.Call, value: Any) -> Any:
        """A single value such as a.mean(): new rows must get the fitted rows'."""
        if isinstance(value, (Real, *MOMENTS)):
            return self.state.setdefault(ast.unparse(node), value)
        return value

    def _foreign_call(self, node: ast.Call, arguments: list[Any], options: dict[str, Any]) -> Any:
        """pandas matches rows by label, so all that go into one call must have the same labels.

        A method's have the frame's, which it may need. A function's are numbered from 0.
        """
        function, labels = self._foreign(node.func), self.frame.index
        if self.is_fitting:
            _require_inputs(function, arguments, options)
        owner = getattr(function, "__self__", None)
        is_method = type(owner).__module__.startswith("pandas")

        def prepared(value: Any) -> Any:
            if is_method:
                return self._labelled(value)
            if isinstance(value, pd.Series) and value.index.equals(labels):
                return value.reset_index(drop=True)
            return _series(value)

        value = function(*map(prepared, arguments), **{k: prepared(v) for k, v in options.items()})
        if not isinstance(value, pd.Series):
            return value
        if is_method and not value.index.equals(labels):
            keeps_order = isinstance(owner, pd.Series) and value.index.equals(owner.index)
            if len(value) == len(labels) and not keeps_order:
                raise ValueError("it gives the rows in another order.")
            return value  # Such as each group's mean, to be looked up by its label.
        return _plain(value)

    def _labelled(self, value: Any) -> Any:
        series = _series(value)
        if series is not value and np.shape(series) == (len(self.frame),):
            series.index = self.frame.index
        return series

    def _learning(
        self, function: Any, state: Any, x: Any, /, *arguments: Any, **options: Any
    ) -> Any:
        x = _numbers(self._in_order(x)).astype(float)
        self.width += _width(function, *arguments, **options)
        require_room(len(x), self.width + sum(map(np.size, state.values())))
        usable = ~is_missing(x) if self.rows is None else self.rows & ~is_missing(x)
        try:
            result = function(x[usable], *arguments, **options, _state=state)
        except ValueError:
            _require_within_bounds(x, usable, state)
            raise
        result = getattr(result, "__wrapped__", result)
        if isinstance(result, dict):
            result = np.column_stack(list(result.values()))
        spread = np.full((len(x), *np.shape(result)[1:]), np.nan)
        spread[usable] = result
        return spread

    def _foreign(self, node: ast.expr) -> Any:
        """The calling program's own objects, and methods of columns."""
        if self.context is None:
            raise InputError(
                f"{ast.unparse(node)!r} cannot be used in this formula. It may hold columns, "
                "numbers, arithmetic, comparisons, C, I, Q, where, clip, "
                f"{', '.join([*_COMMON, *_STATISTICS, *_LEARNING])} "
                f"and {_MATHEMATICS.replace(' ', ', ')}."
            )
        self.opaque.add(self._label)
        self.borrowed = {} if self.borrowed is None else self.borrowed
        match node:
            case ast.Name(name):
                if name not in self.context:
                    raise ValueError(f"there is no function {name!r}.")
                self.borrowed[name] = self.context[name]
                return self.borrowed[name]
            case ast.Attribute(
                ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]), attribute
            ) if name in self.frame.names:
                self._read(name)
                return getattr(self.frame.series(name), attribute)
            case ast.Attribute(owner, attribute):
                return getattr(self._labelled(self._value(owner)), attribute)
            case ast.Subscript(owner, place):
                whole = self._value(owner)
                if isinstance(whole, Days):
                    return Days(whole.values[self._value(place)], whole.zone)
                return whole[self._value(place)]
            case ast.Slice(low, high, step):
                return slice(*(part and self._value(part) for part in (low, high, step)))
        raise ValueError(f"a formula cannot hold {ast.unparse(node)!r}.")


def _operate_on_dates(sign: type, operands: tuple[Any, ...], zone: str) -> Any:
    if any(isinstance(operand, pd.Categorical) for operand in operands):
        return _operate(sign, *operands)
    dated = [days_of(one, zone) if isinstance(one, (str, *MOMENTS)) else one for one in operands]
    if sign in _LOGIC:
        return _operate(sign, *(Days(one, zone).ticks for one in dated))
    result = _operate(sign, *dated)
    zones = [one.zone for one in dated if isinstance(one, Days) and one.zone != DURATION]
    if sign not in (ast.Add, ast.Sub):
        return result
    return Days(result, zones[0] if len(zones) == 1 else DURATION)


def _is_iso_date(value: Any) -> bool:
    return isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value) is not None


def _ordered(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """Dates that were read as text have no order until they are read as dates."""
    beside_date = any(map(_is_iso_date, operands))

    def ordered(values: Any) -> Any:
        if not isinstance(values, pd.Categorical) or values.ordered:
            return values
        if beside_date or all(map(_is_iso_date, values.categories)):
            return days_of_each(values, "")
        raise ValueError("text has no order, unless it is dates or an ordered category.")

    return tuple(map(ordered, operands))


def _has_date_and_number(operands: tuple[Any, ...]) -> bool:
    """2008 would count as days since 1970, which is July 1975."""
    has_date = any(isinstance(one, Days) and one.zone != DURATION for one in operands)
    return has_date and not all(
        isinstance(one, (Days, str, pd.Categorical, *MOMENTS)) for one in operands
    )


def _require_inputs(function: Any, arguments: list[Any], options: dict[str, Any]) -> None:
    """A ufunc would take one more argument for the place to put its result."""
    if not isinstance(function, np.ufunc):
        return
    name = function.__name__
    if unfit := options.keys() & {"out", "where"}:
        raise ValueError(f"{name} cannot take {min(unfit)}= in a formula.")
    if len(arguments) == function.nin:
        return
    fault = f"{name} takes {'one argument' if function.nin == 1 else f'{function.nin} arguments'}."
    if name == "log":
        raise ValueError(f"{fault} For another base, write I(log(a) / log(10)).")
    if len(arguments) > function.nin == 2:
        raise ValueError(f"{fault} For more, write {name}({name}(a, b), c).")
    raise ValueError(fault)


def _require_within_bounds(x: Array, usable: Array, state: dict[str, Any]) -> None:
    low, high = state.get("lower_bound", -np.inf), state.get("upper_bound", np.inf)
    if len(outside := np.flatnonzero(usable & ((x < low) | (x > high)))):
        raise ValueError(
            f"row {outside[0]} has {x[outside[0]]:g}, and the spline covers only {low:g} to "
            f"{high:g}. Fit it with a wider lower_bound= or upper_bound=, or use cr(), which "
            "continues as a line."
        ) from None


def _is_text(values: Any) -> bool | None:
    """None for what may equal text as well as other values."""
    if isinstance(values, pd.Categorical):
        kind = values.categories.inferred_type
        is_either = kind.startswith(("mixed", "datetime", "period", "empty"))
        return None if is_either else kind == "string"
    if isinstance(values, np.ndarray) and values.dtype.kind not in "biuf":
        return None
    return isinstance(values, str)


def _is_true_or_false(values: Any) -> bool:
    numbers = _numbers(values)
    return numbers.dtype == bool or bool((np.isin(numbers, (0, 1)) | np.isnan(numbers)).all())


def _operate(sign: type, *operands: Any) -> Any:
    if sign in (ast.Eq, ast.NotEq) and all(isinstance(one, pd.Categorical) for one in operands):
        both = operands[0].categories.union(operands[1].categories)  # Each batch has its own.
        operands = tuple(one.set_categories(both, ordered=False) for one in operands)
    if sign in _LOGIC:
        result = np.asarray(_LOGIC[sign](*map(_comparable, operands)))
        unknown = sum(pd.isna(operand) for operand in operands) > 0  # Never quietly false.
        return np.where(unknown, np.nan, result) if np.any(unknown) else result
    if sign is ast.BitXor:
        raise ValueError("write a power as a**2, not a^2.")
    if sign not in _ARITHMETIC:
        raise ValueError("a formula cannot hold this operator.")
    wide = float if sign in (ast.Mult, ast.Pow) else np.int64  # Whole numbers must not overflow.
    if sign in _EXACT and any(map(_is_unrounded, operands)):  # As in C(id // 100).
        exact = (one if _is_unrounded(one) else _numbers(one).astype(object) for one in operands)
        return values_of(_ARITHMETIC[sign](*exact))
    result = _ARITHMETIC[sign](*(_numbers(operand) + wide(0) for operand in operands))
    return result.item() if result.ndim == 0 else result


def _comparable(values: Any) -> Any:
    if isinstance(values, str | pd.Categorical) or _is_unrounded(values):
        return values
    return _numbers(values)


def _is_unrounded(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == object and are_long_integers(values)


def _numbers(values: Any) -> Array:
    array = _one_column(values)
    if _is_unrounded(array):
        return array.astype(float)
    if array.dtype.kind not in "biuf":
        raise ValueError("it needs numbers, but is given text.")
    return array


def _one_column(values: Any) -> Array:
    """Broadcasting anything wider could take memory for every pair of rows."""
    array = np.asarray(values, object if isinstance(values, str) else None)
    if array.ndim > 1:
        raise ValueError("it needs one column, but is given several.")
    return array


def _width(function: Any, *arguments: Any, **options: Any) -> int:
    """Roughly how many columns a spline or a polynomial will make."""
    given = inspect.signature(function).bind_partial(None, *arguments, **options).arguments
    degree, df = (given.get(name) or 0 for name in ("degree", "df"))
    if degree > _HIGHEST_DEGREE:
        raise ValueError(f"its degree is above {_HIGHEST_DEGREE}.")
    if (width := max(degree, df, *map(np.size, given.values()))) > _MOST_COLUMNS:
        raise ValueError(f"it asks for more than {_MOST_COLUMNS} columns.")
    return int(width)


def _series(value: Any) -> Any:
    if isinstance(value, Days):
        return value.in_pandas()
    is_column = isinstance(value, np.ndarray | pd.Categorical) and value.ndim == 1
    return pd.Series(value) if is_column else value


def _plain(value: Any) -> Any:
    if not isinstance(value, pd.Series):
        return value
    zone = zone_of(value)
    return values_of(value) if zone is None else Days(values_of(value), zone)
