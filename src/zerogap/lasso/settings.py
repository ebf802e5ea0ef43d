"""Everything that a user can choose about a lasso or an elastic net."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.validation import column_names
from zerogap.errors import InputError
from zerogap.linalg.coordinate_descent import Penalty
from zerogap.params import is_finite, is_whole, require, require_choice, require_number
from zerogap.runtime.threads import check_n_jobs

TIGHTEST_GAP = 1e-12  # float64 cannot promise less.


@dataclass(frozen=True)
class AlphaSearch:
    """How cross-validation chooses the penalty."""

    alphas: int | tuple[float, ...] = 100  # How many, or which.
    eps: float = 1e-3  # The least alpha over the greatest, where they are not given.
    l1_ratios: tuple[float, ...] = (1.0,)
    rule: Literal["min", "1se"] = "min"
    spread: bool = False  # Whether each fold's rows lie all over the data, and not in one run.

    def __post_init__(self) -> None:
        alphas = self.alphas
        are_usable = (
            all(map(_is_size, alphas)) if isinstance(alphas, tuple) else is_whole(alphas, 1)
        )
        require("alphas", alphas, alphas and are_usable, "a count, or numbers that are at least 0")
        require_number("eps", self.eps, lambda eps: eps > 0, "positive")
        require("l1_ratio", self.l1_ratios, self.l1_ratios, "one or more numbers from 0 to 1")
        for ratio in self.l1_ratios:
            require_number("l1_ratio", ratio, lambda ratio: 0 <= ratio <= 1, "from 0 to 1")
            if ratio == 0 and not isinstance(alphas, tuple):
                raise InputError(
                    "With l1_ratio=0 no alpha makes every coefficient zero, so there is no "
                    "automatic grid: give the alphas themselves."
                )
        require_choice("rule", self.rule, ("min", "1se"))

    def grid(self, correlations: Floats, penalty: Penalty) -> Floats:
        """The alphas, falling. Each column's correlation with the null residual sets the first."""
        if isinstance(self.alphas, tuple):
            return np.array(sorted(self.alphas, reverse=True), float)
        slopes, least = correlations if penalty.positive else abs(correlations), 1e-15
        penalised = penalty.l1 > 0
        greatest = (slopes[penalised] / penalty.l1[penalised]).max(initial=0.0)
        if greatest <= least:
            return np.full(self.alphas, least)
        falling = np.sort(greatest * self.eps ** np.linspace(0, 1, self.alphas))[::-1]
        return falling.copy()


@dataclass(frozen=True)
class ElasticNetSettings:
    alpha: float = 1.0
    l1_ratio: float = 1.0
    penalty_factor: tuple[float, ...] | None = None  # One for each feature.
    fit_intercept: bool = True
    positive: bool = False
    tol: float = 1e-4
    max_iter: int | None = 1000
    n_jobs: int | None = None
    search: AlphaSearch | None = None  # If given, it chooses `alpha` and `l1_ratio`.

    def __post_init__(self) -> None:
        require("alpha", self.alpha, _is_size(self.alpha), "finite and at least 0")
        require_number("l1_ratio", self.l1_ratio, lambda ratio: 0 <= ratio <= 1, "from 0 to 1")
        require("tol", self.tol, _is_size(self.tol), "finite and at least 0")
        for name, flag in ("fit_intercept", self.fit_intercept), ("positive", self.positive):
            require(name, flag, isinstance(flag, (bool, np.bool_)), "True or False")
        if self.max_iter is not None:
            require("max_iter", self.max_iter, is_whole(self.max_iter, 1), "a count, or None")
        for factor in self.penalty_factor or ():
            require("penalty_factor", factor, _is_size(factor), "finite and at least 0 throughout")
        check_n_jobs(self.n_jobs)

    @property
    def tolerance(self) -> float:
        """What the duality gap must come within, as a share of ‖t‖²."""
        return max(float(self.tol), TIGHTEST_GAP)

    @property
    def max_sweeps(self) -> int:
        return int(self.max_iter or 1_000_000)

    def unit_penalty(self, n_features: int) -> Penalty:
        """The penalty at an alpha of 1."""
        given = self.penalty_factor
        factors = np.ones(n_features) if given is None else np.array(given, float)
        if len(factors) != n_features:
            raise InputError(
                f"penalty_factor has {len(factors)} values, but X has {n_features} features."
            )
        return Penalty(self.l1_ratio * factors, (1 - self.l1_ratio) * factors, bool(self.positive))


def as_tuple(values: Any) -> Any:
    """A parameter that users may give as any array-like, as settings hold it."""
    return None if values is None else tuple(np.ravel(values).tolist())


def named_factors(factors: Any) -> dict[Any, Any] | None:
    """Those of a dictionary or a pandas Series, by label."""
    if not hasattr(factors, "items"):
        return None
    if len(named := dict(factors.items())) < len(factors):
        raise InputError("penalty_factor names a column more than once.")
    return named


def by_column(factors: Any, X: Any) -> Any:
    """Penalty factors in the order of X's columns. Labels that only count mean positions."""
    if (named := named_factors(factors)) is None:
        return factors
    names, positions = column_names(X), range(len(named))
    if names is None or not named.keys() & set(names):
        if named.keys() == set(positions):
            return [named[position] for position in positions]
        if names is None:
            raise InputError(
                "penalty_factor goes by name, but X's columns have none. Give X as a frame, or "
                "the factors as a list in the columns' order."
            )
    if lacking := [name for name in names if name not in named]:
        raise InputError(f"penalty_factor has no value for the column {lacking[0]!r}.")
    if unknown := named.keys() - set(names):
        raise InputError(f"penalty_factor names {unknown.pop()!r}, which is not a column of X.")
    return [named[name] for name in names]


def _is_size(value: Any) -> bool:
    return is_finite(value) and value >= 0
