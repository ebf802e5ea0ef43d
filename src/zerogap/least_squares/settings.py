"""Everything that a user can choose about a least-squares fit."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, cast, get_args

import numpy as np

from zerogap.errors import InputError
from zerogap.runtime.device import open_device
from zerogap.runtime.threads import check_n_jobs

Solver = Literal["auto", "normal", "qr", "svd", "gd", "newton", "cg"]

_SOLVERS = get_args(Solver)
# A certificate never settles for more than the first; float64 cannot promise less than the second.
_LOOSEST, _TIGHTEST = 1e-9, 1e-13


@dataclass(frozen=True)
class LeastSquaresSettings:
    alpha: float | tuple[float, ...] = 0.0  # The ridge penalty; a tuple has one for each target.
    fit_intercept: bool = True
    positive: bool = False
    solver: Solver = "auto"
    learning_rate: float | None = None  # For "gd"; None is an exact line search.
    max_iter: int | None = None  # For "gd" and "cg".
    tol: float = _LOOSEST
    n_jobs: int | None = None
    device: str = "cpu"

    @property
    def tolerance(self) -> float:
        """What the scaled gradient must come within. Only "cg" may be asked for less."""
        return max(_TIGHTEST, self.tol if self.solver == "cg" else min(self.tol, _LOOSEST))

    @property
    def penalty(self) -> float:
        """`alpha`, where all targets must share one."""
        self.require_one_alpha()
        return cast(float, self.alpha)

    def require_one_alpha(self) -> None:
        if isinstance(self.alpha, tuple):
            raise InputError("An alpha for each target needs all the rows in memory at once.")

    def __post_init__(self) -> None:
        alphas = self.alpha if isinstance(self.alpha, tuple) else (self.alpha,)
        self._require("alpha", all(map(_is_size, alphas)), "finite and at least 0")
        self._require("tol", _is_size(self.tol), "finite and at least 0")
        self._require("solver", self.solver in _SOLVERS, f"one of {_SOLVERS}")
        for name in ("fit_intercept", "positive"):
            self._require(name, isinstance(getattr(self, name), (bool, np.bool_)), "True or False")
        if (rate := self.learning_rate) is not None:
            self._require("learning_rate", _is_size(rate) and rate > 0, "positive, or None")
            self._require("learning_rate", self.solver == "gd", "None unless solver='gd'")
        if (steps := self.max_iter) is not None:
            self._require("max_iter", isinstance(steps, Integral) and steps > 0, "a count, or None")
        open_device(self.device)
        check_n_jobs(self.n_jobs)
        if self.solver in ("gd", "newton", "cg"):
            self._require("positive", not self.positive, f"False with solver={self.solver!r}")

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            value = getattr(self, name)
            raise InputError(f"The '{name}' parameter must be {wanted}; got {value!r}.")


def _is_size(value: object) -> bool:
    return isinstance(value, (float, Real)) and 0 <= float(value) < math.inf
