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
from zerogap.least_squares.formula.columns import require_room
from zerogap.least_squares.formula.frames import (
    Frame,
    Values,
    are_long_integers,
    is_missing,
    values_of,
)

_MATHEMATICS = (
    "abs absolute sign sqrt cbrt square power exp exp2 expm1 log log2 log10 log1p sin cos tan "
    "arcsin arccos arctan sinh cosh tanh arcsinh floor ceil minimum maximum isnan"
)
_UFUNCS = {name: getattr(np, name) for name in _MATHEMATICS.split()}
_LEARNING = "bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize"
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
_MOST_COLUMNS, _HIGHEST_DEGREE = 1000, 50  # Of one spline or polynomial.
_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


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


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda values: values,
    "C": Coded,
    "where": _where,
    "clip": _clip,
    **_CONTRASTS,
}


@dataclass
class Evaluator:
    frame: Frame
    state: dict[str, Any]  # What the learning functions know. It grows as they are first called.
    rows: Array | None = None  # The rows that they may learn from.
    context: Mapping[str, Any] | None = None
    columns: dict[str, Values] = field(default_factory=dict)  # Those that were read.
    borrowed: dict[str, Any] | None = None  # What was taken from the context, if it was needed.
    width: int = 0  # The columns that the learning functions have made.

    def factor(self, label: str) -> Values | Coded:
        if label in self.frame.names:
            return self._column(label)
        source = _QUOTED.sub(lambda match: match[1] or f"Q({match[2]!r})", label)
        try:
            with np.errstate(all="ignore"):
                value = self._value(ast.parse(source.strip(), mode="eval").body)
            if isinstance(value, Coded):
                return Coded(self._per_row(value.values), value.contrasts, value.levels)
            return self._per_row(value)
        except InputError:
            raise
        except SyntaxError:
            return self._column(label)  # The message then says that there is no such column.
        except Exception as error:
            raise InputError(f"Cannot work out {label!r}: {error}") from error

    def _per_row(self, value: Any) -> Values:
        if np.shape(value)[:1] != (len(self.frame),):
            raise ValueError("it does not give a value for each row.")
        return values_of(value)

    def _column(self, name: str) -> Values:
        if name not in self.columns:
            self.columns[name] = self.frame[name]
        return self.columns[name]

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
            case ast.Attribute(ast.Name("np"), "pi" | "e" | "nan" as name):
                return getattr(np, name)
            case ast.Name(name) if name not in (self.context or ()):
                return self._column(name)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return _operate(type(sign), self._value(left), self._value(right))
            case ast.UnaryOp(sign, operand):
                return _operate(type(sign), self._value(operand))
            case ast.Call():
                return self._call(node)
        return self._foreign(node)

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items = list(map(self._value, nodes))
        if self.context is None and any(hasattr(item, "__array__") and item.ndim for item in items):
            raise ValueError("a list cannot hold columns.")
        return items

    def _call(self, node: ast.Call) -> Any:
        name = re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func))
        arguments = [self._value(argument) for argument in node.args]
        options = {str(keyword.arg): self._value(keyword.value) for keyword in node.keywords}
        if name == "Q":
            return self._column(*arguments)
        if name in _UFUNCS and len(arguments) == _UFUNCS[name].nin and not options:
            return _UFUNCS[name](*(_numbers(argument).astype(float) for argument in arguments))
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*arguments, **options)
        if name in _LEARNING:
            state = self.state.setdefault(ast.unparse(node), {})
            return self._learning(TRANSFORMS[name], state, *arguments, **options)
        value = _plain(self._foreign(node.func)(*map(_series, arguments), **options))
        if isinstance(value, Real):  # Such as a.mean(): new rows must get the fitted rows'.
            return self.state.setdefault(ast.unparse(node), value)
        return value

    def _learning(
        self, function: Any, state: Any, x: Any, /, *arguments: Any, **options: Any
    ) -> Any:
        x = _numbers(x).astype(float)
        self.width += _width(function, *arguments, **options)
        require_room(len(x), self.width + sum(map(np.size, state.values())))
        usable = ~is_missing(x) if self.rows is None else self.rows & ~is_missing(x)
        result = function(x[usable], *arguments, **options, _state=state)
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
                f"numbers, arithmetic, comparisons, C, I, Q, where, clip, {', '.join(_LEARNING)} "
                f"and {_MATHEMATICS.replace(' ', ', ')}."
            )
        self.borrowed = {} if self.borrowed is None else self.borrowed
        match node:
            case ast.Name(name):
                self.borrowed[name] = self.context[name]
                return self.borrowed[name]
            case ast.Attribute(ast.Name(name), attribute) if name in self.frame.names:
                self._column(name)
                return getattr(self.frame.series(name), attribute)
            case ast.Attribute(owner, attribute):
                return getattr(_series(self._value(owner)), attribute)
            case ast.Subscript(owner, place):
                return self._value(owner)[self._value(place)]
            case ast.Slice(low, high, step):
                return slice(*(part and self._value(part) for part in (low, high, step)))
        raise ValueError(f"a formula cannot hold {ast.unparse(node)!r}.")


def _operate(sign: type, *operands: Any) -> Any:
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
    is_column = isinstance(value, np.ndarray | pd.Categorical) and value.ndim == 1
    return pd.Series(value) if is_column else value


def _plain(value: Any) -> Any:
    return values_of(value) if isinstance(value, pd.Series) else value
