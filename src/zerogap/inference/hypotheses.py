"""t, z and Wald F tests of linear hypotheses Rθ = q, and confidence intervals.

Infinite degrees of freedom mean the normal distribution. `restrictions` reads R and q
from text such as "a = 2 * b, g[T.x] = 0", a dictionary or a matrix.
"""

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from zerogap.arrays import Array, Floats
from zerogap.errors import InputError
from zerogap.least_squares.factor import TINY, lengths
from zerogap.least_squares.rank import solve_upper
from zerogap.linalg import cholesky

ZERO_VARIANCE = 1e-8  # Of the residual variance: well above rounding, and far below any real one.
_SINGULAR = 1e-12  # A variance this far below the largest is rounding.
_NEGLIGIBLE = 1e-6  # The share of an estimate's variance that may lie in degenerate directions.
_CONTRADICTION = 1e-8  # Restrictions that imply each other agree on their values this well.
_SAFE_LENGTH = 1e-100  # Its square, and that of its inverse, are far within range.
_TOKEN = re.compile(r"\w+|[^\s`]")

# Text or a list of texts, {name: value}, a matrix, or a pair (matrix, values).
Hypothesis = str | Mapping[str, float] | Mapping[int, float] | Sequence[Any] | ArrayLike
# The degrees of freedom of the covariance of some orthonormal directions, as CR2 has them.
Wishart = Callable[[Floats], float]


@dataclass(frozen=True, eq=False)
class TTest:
    """Estimates, each tested against its own value.

    Attributes
    ----------
    effect, sd : ndarray
        The estimates and their standard errors.
    df : float or ndarray
        The degrees of freedom of Student's t; infinite for the normal distribution. Under CR2
        errors, each estimate has its own.
    against : ndarray or float
        The values under the null hypothesis.
    tvalue, pvalue : ndarray
        The statistics, and their two-sided p-values.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
    >>> fit.t_test("flipper_length_mm = 45").pvalue.round(3)
    array([0.17])
    """

    effect: Floats
    sd: Floats
    df: Floats | float
    against: Floats | float = 0.0

    @property
    def tvalue(self) -> Floats:
        """(effect - against) / sd."""
        with np.errstate(all="ignore"):
            return (self.effect - self.against) / self.sd

    @property
    def pvalue(self) -> Floats:
        """The two-sided p-values."""
        tail: Floats = special.stdtr(self.df, -np.abs(self.tvalue))
        return 2 * tail

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Confidence intervals for the estimates.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the confidence level.

        Returns
        -------
        ndarray of shape (n_estimates, 2)
            The lower and upper limits.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.t_test("10 * flipper_length_mm").conf_int().round()
        array([[441., 498.]])
        """
        if not 0 < alpha < 1:
            raise InputError(f"alpha must lie between 0 and 1, as 0.05 does; got {alpha!r}.")
        margin = -special.stdtrit(self.df, alpha / 2) * self.sd
        return np.array([self.effect - margin, self.effect + margin]).T


@dataclass(frozen=True)
class FTest:
    """A Wald test of several restrictions together.

    Attributes
    ----------
    fvalue : float
        The F statistic; NaN if the restrictions' covariance is not positive definite.
    df_num : int
        The number of independent restrictions.
    df_denom : float
        The residual degrees of freedom, or the number of clusters less one. Under CR2 errors
        they are estimated, and NaN for an overall test that was too slow to make.
    pvalue : float
        The upper tail of the F distribution.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
    >>> print(fit.f_test("flipper_length_mm = 45, sex[T.male] = 300"))
    F(2, 330) = 2.20929, p = 0.111
    """

    fvalue: float
    df_num: int
    df_denom: float

    @property
    def pvalue(self) -> float:
        """The upper tail of the F distribution."""
        return float(special.fdtrc(self.df_num, self.df_denom, self.fvalue))

    def __str__(self) -> str:
        return f"F({self.df_num}, {self.df_denom:.10g}) = {self.fvalue:.6g}, p = {self.pvalue:.3g}"


class Covariance:
    """Of a fit in orthonormal coordinates. Every error and test comes from here, so they agree.

    A direction gets NaN if it depends on a `degenerate` one, or if its variance is zero but for
    rounding, or negative, as two-way clustering can make it.
    """

    def __init__(
        self, meat: Floats, degenerate: Floats, scale: float, wishart: Wishart | None = None
    ) -> None:
        self.meat, self.degenerate, self.wishart = meat, degenerate, wishart
        self._min_variance = _SINGULAR * meat.diagonal().max(initial=scale)

    @cached_property
    def _is_spherical(self) -> bool:
        """Whether every direction has one real variance, as under classical errors."""
        variances = self.meat.diagonal()
        return bool(
            np.count_nonzero(self.meat) == len(variances) > 0
            and not self.degenerate.size
            and self._min_variance < variances.min() == variances.max()
        )

    def deviations(self, directions: Floats) -> Floats:
        """The standard error of each row."""
        if self._is_spherical:
            return _row_lengths(directions) * math.sqrt(self.meat[0, 0])
        sizes, units = _normalised(directions)
        variances: Floats = np.einsum("ij,ij->i", units @ self.meat, units)
        variances[(variances <= self._min_variance) & (sizes > 0)] = np.nan
        if self.degenerate.size:
            variances[self._degenerate_shares(units) > _NEGLIGIBLE] = np.nan
        return sizes * np.sqrt(variances)

    def satterthwaite(self, directions: Floats, deviations: Floats) -> Floats:
        """The degrees of freedom of each row that has a standard error."""
        assert self.wishart is not None
        pairs = zip(_normalised(directions)[1], deviations, strict=True)
        return np.array([self.wishart(unit[None]) if sd > 0 else np.nan for unit, sd in pairs])

    def is_degenerate(self, directions: Floats) -> Array:
        return self._degenerate_shares(_normalised(directions)[1]) > _NEGLIGIBLE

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

    def orthonormal_wald(self, directions: Floats, differences: Floats, df: float) -> FTest:
        """Test that `differences` are zero: NaN unless their covariance is positive definite."""
        fvalue = math.nan
        is_testable = (
            not self.degenerate.size or self._degenerate_shares(directions).sum() <= _NEGLIGIBLE
        )
        if len(differences) and is_testable and np.isfinite(self.meat).all():
            variances = directions @ self.meat @ directions.T
            if exceeds(variances, self._min_variance):
                root = cholesky.factor(variances)
                assert root is not None
                standard = solve_upper(root, differences[:, None], transposed=True)
                fvalue = float(np.square(standard).sum()) / len(differences)
                if self.wishart:  # Hotelling's T², as in the HTZ test of R's clubSandwich.
                    df = (size := self.wishart(directions)) - len(differences) + 1
                    fvalue = fvalue * df / size if df > 0 else math.nan
        return FTest(fvalue, len(differences), df)

    def _degenerate_shares(self, units: Floats) -> Floats:
        shares: Floats = np.square(units @ self.degenerate).sum(axis=1)
        return shares


def exceeds(covariance: Floats, least: float) -> bool:
    """Whether the variance in every direction is above `least`."""
    lowered = covariance.copy()
    lowered.ravel()[:: len(lowered) + 1] -= least
    return cholesky.factor(lowered) is not None


def _row_lengths(directions: Floats) -> Floats:
    sizes: Floats = np.sqrt(np.einsum("ij,ij->i", directions, directions))
    if not _SAFE_LENGTH < sizes.min(initial=1.0) <= sizes.max(initial=1.0) < 1 / _SAFE_LENGTH:
        return lengths(directions.T)
    return sizes


def _normalised(directions: Floats) -> tuple[Floats, Floats]:
    """The rows' lengths, and the rows at length one, whose squares cannot overflow."""
    sizes = _row_lengths(directions)
    return sizes, directions / (sizes[:, None] + TINY)


def restrictions(hypothesis: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """From text or a list of texts, {name: value}, a matrix, or a pair (matrix, values)."""
    values: Any
    if isinstance(hypothesis, str):
        hypothesis = [hypothesis]
    if isinstance(hypothesis, Mapping):
        places = [_position(key, names) for key in hypothesis]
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


def _position(key: Any, names: Sequence[str]) -> int:
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    if isinstance(key, str) and key in names:
        return names.index(key)
    alike = [
        place
        for place, name in enumerate(names)
        if _without_spacing(name) == _without_spacing(str(key))
    ]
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
    bare = _without_spacing(text)
    mentioned = sorted(
        (name for name in names if _without_spacing(name) in bare), key=len, reverse=True
    )
    known = "|".join(filter(None, map(_name_pattern, mentioned))) or "(?!)"
    pattern = rf"(?<![\w.])`?({known})`?(?![\w.\[:])"
    plain = re.sub(pattern, lambda match: f"θ[{_position(match[1], names)}]", text)
    try:
        rows = np.array(
            [row for part in plain.split(",") for row in _equation_rows(part, len(names))]
        )
    except (SyntaxError, ValueError):
        raise InputError(
            f"Cannot read the hypothesis {text!r}. It must be linear in: {', '.join(names)}."
        ) from None
    return rows[:, :-1], -rows[:, -1]


def _without_spacing(name: str) -> str:
    return "".join(_TOKEN.findall(name)).replace('"', "'")


def _name_pattern(name: str) -> str:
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


def _equation_rows(equation: str, size: int) -> list[Floats]:
    """Each is a multiple of every coefficient, then a constant, and should come to zero."""
    if bracketed := re.fullmatch(r"\s*\((.*=.*)\)\s*", equation):
        with suppress(SyntaxError):  # In "(a + b) = (c)", the brackets are not a pair.
            return _equation_rows(bracketed[1], size)
    trees = (ast.parse(side.strip(), mode="eval").body for side in re.split("=+", equation))
    sides = [_linear_form(tree, size) for tree in trees]
    return [left - right for left, right in pairwise(sides)] or sides


def _linear_form(node: ast.expr, size: int) -> Floats:
    """An expression's multiple of each coefficient, then its constant."""
    match node:
        case ast.Constant(int() | float() as number):
            return np.eye(1, size + 1, size).ravel() * number
        case ast.Subscript(ast.Name("θ"), ast.Constant(int(place))):
            return np.eye(1, size + 1, place).ravel()
        case ast.UnaryOp(ast.UAdd(), operand):
            return _linear_form(operand, size)
        case ast.UnaryOp(ast.USub(), operand):
            return -_linear_form(operand, size)
        case ast.BinOp(first, operation, second):
            left, right = _linear_form(first, size), _linear_form(second, size)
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
