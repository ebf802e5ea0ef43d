"""The value of one factor of a formula, such as `np.log(x)` or `C(g, Sum)`.

Nothing is handed to Python's `eval`. The syntax tree is walked here, and it can reach only the
frame's columns and the functions listed below, so a formula from a file is as harmless as a
spreadsheet's sum. Only a formula that a program wrote itself gets a `context` of other objects.
"""

import ast
import inspect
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
    Frame,
    Values,
    holds_booleans,
    is_missing,
    plain_level,
    require_room,
    values_of,
    zone_of,
)
from zerogap.formula.operators import MOMENTS, Days, as_numbers, days_of_each, one_column, operate
from zerogap.formula.periods import lagged, periods_of
from zerogap.formula.terms import as_python
from zerogap.params import is_whole

_MATHEMATICS = (
    "abs absolute sign sqrt cbrt square power exp exp2 expm1 log log2 log10 log1p sin cos tan "
    "arcsin arccos arctan sinh cosh tanh arcsinh floor ceil minimum maximum isnan"
)
_UFUNCS = {name: getattr(np, name) for name in _MATHEMATICS.split()}
_SPLINES = "bs", "cc", "cr", "cs"
_STATEFUL = *_SPLINES, "center", "poly", "scale", "standardize"
_STATISTICS = {
    name: getattr(np, f"nan{name}")
    for name in ("max", "min", "mean", "median", "sum", "std", "var", "quantile")
}
_CONTRASTS = {name: TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")}
_CONTRASTS |= {
    f"contr.{name}": getattr(TRANSFORMS["contr"], name)
    for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly")
}
PANEL = "panel"  # In a design's state: the columns that `lag` takes as its time and its unit.
_MAX_LAG = 1 << 30
_MAX_COLUMNS, _MAX_DEGREE = 1000, 50  # Of one spline or polynomial.


@dataclass(frozen=True, eq=False)
class Coded:
    """What `C` makes: values to be treated as categories."""

    values: Values
    contrasts: Any = None
    levels: list[Any] | None = None


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    picked = np.where(*map(one_column, (condition, chosen, otherwise)))
    return np.where(pd.isna(condition), np.nan, picked)


def _clip(values: Any, low: Any, high: Any) -> Any:
    low, high = (bound if bound is None else as_numbers(bound) for bound in (low, high))
    return np.clip(as_numbers(values), low, high)


def _round(values: Any, decimals: int = 0) -> Any:
    return np.round(values if np.ndim(values) > 1 else as_numbers(values) + 0, decimals)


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
    """Works out factors on one frame, and notes what they read."""

    frame: Frame
    state: dict[str, Any]  # What the stateful transforms know. It grows as they are first called.
    dates: dict[str, str]  # The zone of each column of dates. It grows too, while `is_fitting`.
    is_fitting: bool = False
    rows: Array | None = None  # The rows that the stateful transforms may learn from.
    context: Mapping[str, Any] | None = None
    columns: dict[str, Values] = field(default_factory=dict)  # Those that were read.
    borrowed: dict[str, Any] | None = None  # What was taken from the context, if it was needed.
    opaque: set[str] = field(default_factory=set)  # Factors that the caller's code helped to make.
    splines: set[str] = field(default_factory=set)  # Factors that are a spline's basis.
    booleans: set[str] = field(default_factory=set)  # Factors that are true or false.
    width: int = 0  # The columns that the stateful transforms have made.
    _boolean_calls: set[ast.expr] = field(default_factory=set)  # Of the caller's code.
    _label: str = ""  # Of the factor at hand.

    def factor(self, label: str) -> Values | Coded:
        self._label = label
        try:
            if label in self.frame.names:
                values = self._read(label)
                if self.is_fitting and self.frame.is_boolean(label):
                    self.booleans.add(label)
                return values
            node = ast.parse(as_python(label, self.frame.names).strip(), mode="eval").body
            with np.errstate(all="ignore"):
                value = self._value(node)
            if isinstance(node, ast.Call) and ast.unparse(node.func) in _SPLINES:
                self.splines.add(label)
            if self.is_fitting and (holds_booleans(value) or self._is_condition(node)):
                self.booleans.add(label)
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

    def _is_condition(self, node: ast.expr) -> bool:
        """Whether an expression is true or false, though a missing value has made it floats."""
        match node:
            case ast.Compare() | ast.Constant(bool()) | ast.UnaryOp(ast.Invert()):
                return True
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                return True
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return name in self.frame.names and self.frame.is_boolean(name)
            case ast.Call(ast.Name("I" | "lag"), [inner, *_]):
                return self._is_condition(inner)
            case ast.Call(ast.Name("where") | ast.Attribute(attr="where"), [_, chosen, otherwise]):
                return self._is_condition(chosen) and self._is_condition(otherwise)
        return node in self._boolean_calls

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
        return self._from_caller(node)

    def _is_known(self, name: str) -> bool:
        return name in self.frame.names or name in (self.context or ())

    def _operate(self, sign: type, *operands: Any) -> Any:
        plain = tuple(_plain(self._in_order(operand)) for operand in operands)
        return operate(sign, plain, self.is_fitting)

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
            numbers = (as_numbers(self._in_order(argument)) for argument in arguments)
            return _UFUNCS[name](*(values.astype(float) for values in numbers))
        if self.is_fitting:
            _require_inputs(
                (self.context or {}).get(written, _UFUNCS.get(name)), arguments, options
            )
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(self._in_order, arguments), **options)
        if written == "lag" and not self._is_callers_lag():
            return self._lag(self.state.setdefault(ast.unparse(node), {}), *arguments, **options)
        if name in _STATEFUL:
            state = self.state.setdefault(ast.unparse(node), {})
            return self._stateful(TRANSFORMS[name], state, *arguments, **options)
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
        return self._remembered(node, self._call_callers(node, arguments, options))

    def _is_callers_lag(self) -> bool:
        """A pickled design may have borrowed formulaic's, which goes by position."""
        function = (self.context or {}).get("lag")
        return callable(function) and not (self.is_fitting and function is TRANSFORMS["lag"])

    def _lag(
        self, calendar: Any, x: Any, /, offset: Any = 1, *, time: Any = None, unit: Any = None
    ) -> Any:
        named = self.state.setdefault(PANEL, dict(self.frame.roles))
        time, unit = (
            self._column(column) if isinstance(column, str) else _plain(self._in_order(column))
            for column in (
                named.get("time") if time is None else time,
                named.get("unit") if unit is None else unit,
            )
        )
        if time is None:
            raise ValueError(
                "lag needs the time column, and in a panel the unit's: give time= and unit= to "
                "zg.ols, or --time and --unit to zerogap fit."
            )
        if not (is_whole(offset, -_MAX_LAG) and offset <= _MAX_LAG):
            raise ValueError("its second argument must be a whole number of periods.")
        if isinstance(x, Coded):
            raise ValueError("write C(lag(a)), not lag(C(a)).")
        rows = periods_of(time, unit, self.frame, calendar).earlier(int(offset))
        return lagged(_plain(self._in_order(x)), rows)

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
            self.state[key] = _STATISTICS[name](as_numbers(x), *shares, **options).item()
        if isinstance(x, Days):
            return Days(self.state[key], DURATION if name in ("sum", "std", "var") else x.zone)
        return self.state[key]

    def _remembered(self, node: ast.Call, value: Any) -> Any:
        """A single value such as a.mean(): new rows must get the fitted rows'."""
        if isinstance(value, (Real, *MOMENTS)):
            return self.state.setdefault(ast.unparse(node), value)
        return value

    def _call_callers(self, node: ast.Call, arguments: list[Any], options: dict[str, Any]) -> Any:
        """pandas matches rows by label, so all that go into one call must have the same labels.

        A method's have the frame's, which it may need. A function's are numbered from 0.
        """
        function, labels = self._from_caller(node.func), self.frame.index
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
        if holds_booleans(value):
            self._boolean_calls.add(node)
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

    def _stateful(
        self, function: Any, state: Any, x: Any, /, *arguments: Any, **options: Any
    ) -> Any:
        x = as_numbers(self._in_order(x)).astype(float)
        self.width += _width(function, *arguments, **options)
        require_room(len(x), self.width + sum(map(np.size, state.values())))
        usable = ~is_missing(x) if self.rows is None else self.rows & ~is_missing(x)
        try:
            result = function(x[usable], *arguments, **options, _state=state)
        except ValueError:
            _require_within_bounds(x, usable, state, self.frame)
            raise
        result = getattr(result, "__wrapped__", result)
        if isinstance(result, dict):
            result = np.column_stack(list(result.values()))
        spread = np.full((len(x), *np.shape(result)[1:]), np.nan)
        spread[usable] = result
        return spread

    def _from_caller(self, node: ast.expr) -> Any:
        """The calling program's own objects, and methods of columns."""
        if self.context is None:
            raise InputError(
                f"{ast.unparse(node)!r} cannot be used in this formula. It may hold columns, "
                "numbers, arithmetic, comparisons, C, I, Q, lag, where, clip, "
                f"{', '.join([*_COMMON, *_STATISTICS, *_STATEFUL])} "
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


def _require_within_bounds(x: Array, usable: Array, state: dict[str, Any], frame: Frame) -> None:
    low, high = state.get("lower_bound", -np.inf), state.get("upper_bound", np.inf)
    if len(outside := np.flatnonzero(usable & ((x < low) | (x > high)))):
        raise ValueError(
            f"the value {frame.locate(int(outside[0]))} is {x[outside[0]]:g}, and the spline "
            f"covers only {low:g} to {high:g}. Fit it with a wider lower_bound= or upper_bound=, "
            "or use cr(), which continues as a line."
        ) from None


def _width(function: Any, *arguments: Any, **options: Any) -> int:
    """Roughly how many columns a spline or a polynomial will make."""
    given = inspect.signature(function).bind_partial(None, *arguments, **options).arguments
    degree, df = (given.get(name) or 0 for name in ("degree", "df"))
    if degree > _MAX_DEGREE:
        raise ValueError(f"its degree is above {_MAX_DEGREE}.")
    if (width := max(degree, df, *map(np.size, given.values()))) > _MAX_COLUMNS:
        raise ValueError(f"it asks for more than {_MAX_COLUMNS} columns.")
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
