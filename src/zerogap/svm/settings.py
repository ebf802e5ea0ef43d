"""Everything that a user can choose about a support vector machine, under scikit-learn's names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from zerogap.kernels.specs import KernelChoice, check_kernel_settings, check_n_centers
from zerogap.params import is_whole, require, require_choice, require_number
from zerogap.runtime.device import open_device
from zerogap.runtime.threads import check_n_jobs

FormulationName = Literal["svc", "nu_svc", "svr", "nu_svr", "one_class", "linear_svc", "linear_svr"]
Loss = Literal["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]

_FORMULATIONS, _ALL_LOSSES = get_args(FormulationName), get_args(Loss)
_LOSSES = {
    "linear_svc": ("hinge", "squared_hinge"),
    "linear_svr": ("epsilon_insensitive", "squared_epsilon_insensitive"),
}
# Where scikit-learn's defaults for a formulation differ from the fields' own.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "linear_svc": {"kernel": "linear", "tol": 1e-4, "max_iter": 1000, "loss": "squared_hinge"},
    "linear_svr": {
        "kernel": "linear",
        "tol": 1e-4,
        "max_iter": 1000,
        "loss": "epsilon_insensitive",
        "epsilon": 0.0,
    },
}


@dataclass(frozen=True)
class SvmSettings:
    formulation: FormulationName = "svc"
    C: float = 1.0
    nu: float = 0.5
    epsilon: float = 0.1
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    # The kernel formulations.
    kernel: KernelChoice = "rbf"
    gamma: float | Literal["scale", "auto"] = "scale"
    degree: int = 3
    coef0: float = 0.0
    probability: bool = False
    break_ties: bool = True
    shrinking: bool = True
    cache_size: float | None = None  # Megabytes; None is a share of the free memory.
    n_centers: int | None = None  # For SVC and SVR; None is the exact model.
    # The linear formulations.
    loss: Loss = "hinge"
    penalty: Literal["l1", "l2"] = "l2"
    fit_intercept: bool = True
    intercept_scaling: float | None = None  # None leaves the intercept unpenalised.
    # How the solver runs.
    tol: float = 1e-3
    max_iter: int = -1
    max_time: float | None = None
    random_state: int = 0
    n_jobs: int | None = None
    device: str = "cpu"

    @classmethod
    def of(cls, formulation: FormulationName, **chosen: Any) -> "SvmSettings":
        """The settings of a formulation, with its own defaults for what is not chosen."""
        return cls(formulation, **(_DEFAULTS.get(formulation, {}) | chosen))

    @property
    def classifies(self) -> bool:
        return self.formulation.endswith("svc")

    @property
    def regresses(self) -> bool:
        return self.formulation.endswith("svr")

    @property
    def is_squared(self) -> bool:
        return self.is_primal and self.loss.startswith("squared")

    @property
    def has_free_intercept(self) -> bool:
        return not self.is_primal or (self.fit_intercept and self.intercept_scaling is None)

    @property
    def is_hard(self) -> bool:
        """Whether C is infinite, so that no row may have slack."""
        return self.formulation in ("svc", "svr", "nu_svr") and math.inf == self.C

    @property
    def has_hard_margin(self) -> bool:
        return self.formulation == "svc" and math.inf == self.C

    @property
    def has_hard_tube(self) -> bool:
        return self.is_hard and self.regresses

    @property
    def hard_tube_width(self) -> float:
        """NuSVR pays C for its tube's width too, so at an infinite C it has none."""
        return self.epsilon if self.formulation == "svr" else 0.0

    @property
    def is_primal(self) -> bool:
        """Whether this is LinearSVC or LinearSVR, whose model is a plane and not an expansion."""
        return self.formulation in _LOSSES

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # Its narrow type would spread to the arithmetic.
                object.__setattr__(self, name, value.item())
        require_choice("formulation", self.formulation, _FORMULATIONS)
        require_choice("penalty", self.penalty, ("l1", "l2"))
        require_choice("loss", self.loss, _LOSSES.get(self.formulation, _ALL_LOSSES))
        check_kernel_settings(self)
        if not self.is_hard:
            wanted = "positive, and finite except for SVC, SVR and NuSVR"
            require_number("C", self.C, lambda C: C > 0, wanted)
        require_number("nu", self.nu, lambda nu: 0 < nu <= 1, "above 0 and at most 1")
        require_number("epsilon", self.epsilon, lambda epsilon: epsilon >= 0, "at least 0")
        require_number("tol", self.tol, lambda tol: tol > 0, "positive")
        require("max_iter", self.max_iter, is_whole(self.max_iter, -1), "a whole number, or -1")
        for name in ("cache_size", "intercept_scaling", "max_time"):
            if (limit := getattr(self, name)) is not None:
                require_number(name, limit, lambda limit: limit > 0, "positive, or None")
        if self.n_centers is not None:
            check_n_centers(self.n_centers, self)
            require_choice("formulation", self.formulation, ("svc", "svr"))
            require("C", self.C, not self.is_hard, "finite with n_centers")
        open_device(self.device)
        check_n_jobs(self.n_jobs)
        if not isinstance(self.class_weight, Mapping):
            require_choice("class_weight", self.class_weight, (None, "balanced"))
