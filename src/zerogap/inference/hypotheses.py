"""t, z and F tests, and intervals. An infinite number of degrees of freedom means the normal.

Linear hypotheses, from text such as "a = 2 * b, g[T.x] = 0" to (matrix, values).
"""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import lapack

from zerogap.arrays import Array, Floats
from zerogap.errors import InputError
from zerogap.least_squares.factor import TINY, lengths

_SINGULAR = 1e-12  # A variance this far below the largest is rounding.
_NEGLIGIBLE = 1e-6  # The share of an estimate's variance that may go unmeasured.
_CONTRADICTION = 1e-8  # Restrictions that imply each other agree on their values this well.


@dataclass(frozen=True, eq=False)
class TTest:
    """Estimates, each tested against its own value."""

    effect: Floats
    sd: Floats
    df: float
    against: Floats | float = 0.0

    @property
    def tvalue(self) -> Floats:
        with np.errstate(all="ignore"):
            return (self.effect - self.against) / self.sd

    @property
    def pvalue(self) -> Floats:
        return 2 * special.stdtr(self.df, -np.abs(self.tvalue))  # type: ignore[no-any-return]

    def conf_int(self, alpha: float = 0.05) -> Floats:
        if not 0 < alpha < 1:
            raise InputError(f"alpha must lie between 0 and 1, as 0.05 does; got {alpha!r}.")
        margin = -special.stdtrit(self.df, alpha / 2) * self.sd
        return np.column_stack([self.effect - margin, self.effect + margin])


@dataclass(frozen=True)
class FTest:
    fvalue: float
    df_num: int
    df_denom: float

    @property
    def pvalue(self) -> float:
        return float(special.fdtrc(self.df_num, self.df_denom, self.fvalue))

    def __str__(self) -> str:
        return f"F({self.df_num}, {self.df_denom:.10g}) = {self.fvalue:.6g}, p = {self.pvalue:.3g}"


class Covariance:
    """Of a fit in orthonormal coordinates. Every error and test comes from here, so they agree.

    A direction gets NaN if it leans on an `unmeasured` one, or if its variance is zero but for
    rounding, or negative, as two-way clustering can make it.
    """

    def __init__(self, meat: Floats, unmeasured: Floats, scale: float) -> None:
        self.meat, self.unmeasured = meat, unmeasured
        self._least = _SINGULAR * meat.diagonal().max(initial=scale)

    def deviations(self, directions: Floats) -> Floats:
        """The standard error of each row."""
        sizes, units = _normalised(directions)
        variances = np.einsum("ij,ij->i", units @ self.meat, units)
        variances[(variances <= self._least) & (sizes > 0)] = np.nan
        if self.unmeasured.size:
            variances[self._unmeasured_shares(units) > _NEGLIGIBLE] = np.nan
        return sizes * np.sqrt(variances)  # type: ignore[no-any-return]

    def is_unmeasured(self, directions: Floats) -> Array:
        return self._unmeasured_shares(_normalised(directions)[1]) > _NEGLIGIBLE

    def wald(self, directions: Floats, estimates: Floats, values: Floats, df: float) -> FTest:
        """Test that the rows' estimates all equal their values."""
        scale = lengths(directions.T)
        scale[scale == 0] = 1
        left, sizes, right = np.linalg.svd(directions / scale[:, None], full_matrices=False)
        kept = sizes > _SINGULAR  # A restriction that others imply does not count.
        left, goals = left[:, kept], values / scale
        if np.abs(goals - left @ (left.T @ goals)).max() > _CONTRADICTION * np.abs(goals).max():
            raise InputError("These restrictions contradict each other.")
        standard = left.T @ ((estimates - values) / scale) / sizes[kept]
        return self.orthonormal_wald(right[kept], standard, df)

    def orthonormal_wald(self, directions: Floats, gaps: Floats, df: float) -> FTest:
        """Test that `gaps` are zero. It is NaN unless their covariance is positive definite."""
        fvalue = math.nan
        is_measured = (
            not self.unmeasured.size or self._unmeasured_shares(directions).sum() <= _NEGLIGIBLE
        )
        if len(gaps) and is_measured and np.isfinite(self.meat).all():
            variances, axes, _ = lapack.dsyevd(directions @ self.meat @ directions.T)
            if variances[0] > self._least:
                fvalue = float(np.square(gaps @ axes) @ (1 / variances)) / len(gaps)
        return FTest(fvalue, len(gaps), df)

    def _unmeasured_shares(self, units: Floats) -> Floats:
        return np.square(units @ self.unmeasured).sum(axis=1)  # type: ignore[no-any-return]


def _normalised(directions: Floats) -> tuple[Floats, Floats]:
    """The rows' lengths, and the rows at length one, whose squares cannot overflow."""
    sizes = lengths(directions.T)
    return sizes, directions / (sizes[:, None] + TINY)


_TOKEN = re.compile(r"\w+|[^\s`]")


def restrictions(hypothesis: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """From text or a list of texts, {name: value}, a matrix, or a pair (matrix, values)."""
    values: Any
    if isinstance(hypothesis, str):
        hypothesis = [hypothesis]
    if isinstance(hypothesis, Mapping):
        places = [_place(key, names) for key in hypothesis]
        matrix, values = np.equal.outer(places, range(len(names))), list(hypothesis.values())
    elif _is_text(hypothesis):
        matrix, values = _parsed(",".join(hypothesis), names)
    elif isinstance(hypothesis, tuple):
        if len(hypothesis) != 2:
            raise InputError("A hypothesis in a tuple is the pair (matrix, values).")
        matrix, values = hypothesis
    else:
        matrix, values = hypothesis, 0.0
    return _checked(matrix, values, names)


def _is_text(hypothesis: Any) -> bool:
    if not np.iterable(hypothesis) or hasattr(hypothesis, "columns"):
        return False
    return {isinstance(part, str) for part in hypothesis} == {True}


def _place(key: Any, names: Sequence[str]) -> int:
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    if isinstance(key, str) and key in names:
        return names.index(key)
    alike = [place for place, name in enumerate(names) if _bare(name) == _bare(str(key))]
    if len(alike) != 1:
        raise InputError(f"There is no coefficient {key!r}. They are: {', '.join(names)}.")
    return alike[0]


def _checked(given: Any, values: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    labels = getattr(given, "columns", getattr(given, "index", None))
    if np.iterable(labels) and list(labels) != list(names) and set(labels) == set(names):
        raise InputError(f"The restrictions' labels must be in the order {', '.join(names)}.")
    try:
        matrix, goals = np.atleast_2d(np.asarray(given, float)), np.asarray(values, float).ravel()
    except (TypeError, ValueError):
        raise InputError(
            "A hypothesis is text, a dictionary of numbers, a matrix or (matrix, values)."
        ) from None
    if matrix.ndim != 2 or matrix.shape[1] != len(names) or not len(matrix):
        raise InputError(f"A restriction needs {len(names)} numbers, one for each of {names}.")
    if len(goals) not in (1, len(matrix)):
        raise InputError(f"There are {len(goals)} values for {len(matrix)} restriction(s).")
    if not (np.isfinite(matrix).all() and np.isfinite(goals).all()):
        raise InputError("A hypothesis cannot hold NaN or infinity.")
    return matrix, np.resize(goals, len(matrix))


def _parsed(text: str, names: Sequence[str]) -> tuple[Floats, Floats]:
    """Names may hold brackets, colons and commas, so each first gives way to its position."""
    bare = _bare(text)
    mentioned = sorted((name for name in names if _bare(name) in bare), key=len, reverse=True)
    known = "|".join(filter(None, map(_spellings, mentioned))) or "(?!)"
    pattern = rf"(?<![\w.])`?({known})`?(?![\w.\[:])"
    plain = re.sub(pattern, lambda match: f"θ[{_place(match[1], names)}]", text)
    try:
        rows = np.array([row for part in plain.split(",") for row in _rows(part, len(names))])
    except (SyntaxError, ValueError):
        raise InputError(
            f"Cannot read the hypothesis {text!r}. It must be linear in: {', '.join(names)}."
        ) from None
    return rows[:, :-1], -rows[:, -1]


def _bare(name: str) -> str:
    return "".join(_TOKEN.findall(name)).replace('"', "'")


def _spellings(name: str) -> str:
    """A pattern for the name as it is printed, or as its formula may have had it.

    Spacing and quotes are free only inside brackets, or "a - b" would name a column "a-b".
    """
    pattern, depth, end = "", 0, 0
    for token in _TOKEN.finditer(name):
        pattern += r"[\s`]*" if depth > 0 else f"`?{re.escape(name[end : token.start()])}`?"
        pattern += "['\"]" if token[0] in "'\"" else re.escape(token[0])
        depth += (token[0] in "([") - (token[0] in ")]")
        end = token.end()
    return pattern and f"{re.escape(name)}|{pattern}"


def _rows(equation: str, size: int) -> list[Floats]:
    """Each is a multiple of every coefficient, then a constant, and should come to zero."""
    if bracketed := re.fullmatch(r"\s*\((.*=.*)\)\s*", equation):
        with suppress(SyntaxError):  # In "(a + b) = (c)", the brackets are not a pair.
            return _rows(bracketed[1], size)
    trees = (ast.parse(side.strip(), mode="eval").body for side in re.split("=+", equation))
    sides = [_linear(tree, size) for tree in trees]
    return [left - right for left, right in pairwise(sides)] or sides


def _linear(node: ast.expr, size: int) -> Floats:
    match node:
        case ast.Constant(int() | float() as number):
            return np.eye(1, size + 1, size)[0] * number  # type: ignore[no-any-return]
        case ast.Subscript(ast.Name("θ"), ast.Constant(int(place))):
            return np.eye(1, size + 1, place)[0]  # type: ignore[no-any-return]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operation, second):
            left, right = _linear(first, size), _linear(second, size)
            match operation, bool(left[:-1].any()), bool(right[:-1].any()):
                case ast.Add(), _, _:
                    return left + right
                case ast.Sub(), _, _:
                    return left - right
                case ast.Mult(), False, _:
                    return right * float(left[-1])
                case ast.Mult(), _, False:
                    return left * float(right[-1])
                case ast.Div(), _, False if right[-1]:
                    return left / float(right[-1])
    raise ValueError("not linear")
