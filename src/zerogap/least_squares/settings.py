"""Everything that a user can choose about a least-squares fit."""

from dataclasses import dataclass
from typing import Literal, cast, get_args

import numpy as np

from zerogap.errors import InputError
from zerogap.params import is_finite, is_whole, require, require_choice
from zerogap.runtime.device import open_device
from zerogap.runtime.threads import check_n_jobs

Solver = Literal["auto", "normal", "qr", "svd", "gd", "newton", "cg"]

_SOLVERS = get_args(Solver)
ITERATIVE_SOLVERS = "gd", "newton", "cg"  # They need all the rows in memory.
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
        require("alpha", self.alpha, all(map(_is_size, alphas)), "finite and at least 0")
        require("tol", self.tol, _is_size(self.tol), "finite and at least 0")
        require_choice("solver", self.solver, _SOLVERS)
        for name, flag in ("fit_intercept", self.fit_intercept), ("positive", self.positive):
            require(name, flag, isinstance(flag, (bool, np.bool_)), "True or False")
        if (rate := self.learning_rate) is not None:
            require("learning_rate", rate, is_finite(rate) and rate > 0, "positive, or None")
            require("learning_rate", rate, self.solver == "gd", "None unless solver='gd'")
        if self.max_iter is not None:
            require("max_iter", self.max_iter, is_whole(self.max_iter, 1), "a count, or None")
        open_device(self.device)
        check_n_jobs(self.n_jobs)
        if self.solver in ITERATIVE_SOLVERS:
            wanted = f"False with solver={self.solver!r}"
            require("positive", self.positive, not self.positive, wanted)


def _is_size(value: float) -> bool:
    return is_finite(value) and value >= 0
