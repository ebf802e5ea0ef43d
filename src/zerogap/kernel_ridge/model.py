"""Kernel ridge regression's settings and fitted model.

It minimises ½Σwᵢ(yᵢ - f(xᵢ))² + ½α‖f - b‖² over f = Σcⱼ·K(xⱼ, ·) + b. With the intercept b, it is
the least-squares SVM of Suykens and Vandewalle (1999).
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.certificate import KernelRidgeCertificate
from zerogap.data.products import spans, times
from zerogap.data.validation import as_matrix, require_width
from zerogap.errors import InputError
from zerogap.kernels.expansion import Expansion, given_values
from zerogap.kernels.functions import Kernel
from zerogap.kernels.specs import KernelChoice, check_kernel_settings, check_n_centers
from zerogap.model import KernelExpansion
from zerogap.params import is_finite, is_whole, require, require_number
from zerogap.runtime.threads import check_n_jobs, thread_count

_LEAST_BATCH = 4096  # Rows.


@dataclass(frozen=True)
class KernelRidgeSettings:
    alpha: float | tuple[float, ...] = 1.0  # A tuple has one for each target.
    kernel: KernelChoice = "rbf"
    gamma: float | str = "auto"
    degree: int = 3
    coef0: float = 1.0
    fit_intercept: bool = False
    n_centers: int | None = None
    tol: float = 1e-6
    max_iter: int | None = None
    random_state: int = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # Its narrow type would spread to the arithmetic.
                object.__setattr__(self, name, value.item())
        alphas = self.alpha if isinstance(self.alpha, tuple) else (self.alpha,)
        are_sizes = all(is_finite(alpha) and alpha >= 0 for alpha in alphas)
        require("alpha", self.alpha, alphas and are_sizes, "finite and at least 0")
        check_kernel_settings(self)
        flag = self.fit_intercept
        require("fit_intercept", flag, isinstance(flag, bool), "True or False")
        require_number("tol", self.tol, lambda tol: tol > 0, "positive")
        if self.max_iter is not None:
            require("max_iter", self.max_iter, is_whole(self.max_iter, 1), "a count, or None")
        require("random_state", self.random_state, is_whole(self.random_state, 0), "a seed")
        check_n_jobs(self.n_jobs)
        if self.n_centers is not None:
            check_n_centers(self.n_centers, self)
            require("alpha", self.alpha, all(alphas), "positive with n_centers")

    def alphas(self, n_targets: int) -> Floats:
        """One for each target."""
        if np.size(self.alpha) not in (1, n_targets):
            raise InputError(f"alpha has {np.size(self.alpha)} values for {n_targets} target(s).")
        return np.full(n_targets, self.alpha, float)


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelRidgeModel:
    """Predicts K(X, vectors)·dual_coef + intercept."""

    settings: KernelRidgeSettings
    n_features: int
    kernel: Kernel
    support: Indices  # The vectors' rows in the training data: all of them, or the centres.
    vectors: Matrix  # With a precomputed kernel, of no columns.
    dual_coef: Floats  # (vectors,), or (vectors, targets) for a y with columns.
    intercept: Floats  # (targets,)
    certificate: KernelRidgeCertificate | None = None
    solver: str = ""
    iterations: int = 1

    @property
    def kind(self) -> str:
        return "kernel_ridge"

    @property
    def classes(self) -> None:
        return None

    @property
    def coefficients(self) -> Floats:
        """(vectors, targets)"""
        return self.dual_coef.reshape(len(self.dual_coef), len(self.intercept))

    def decision_form(self) -> KernelExpansion:
        return KernelExpansion(
            kernel=self.kernel,
            vectors=self.vectors,
            support=self.support,
            n_support=np.array([len(self.support)]),
            dual_coef=self.coefficients.T,
            intercept=self.intercept,
            coefficients_of=lambda output: self.coefficients[:, output],
            coef=self._planes.T if self.kernel.is_linear else None,
        )

    @cached_property
    def _planes(self) -> Floats:
        return np.asarray(self.vectors.T @ self.coefficients)

    @cached_property
    def _expansion(self) -> Expansion:
        return Expansion(self.kernel, self.vectors)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is derived on first use."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def predict(self, X: Any) -> Floats:
        X = as_matrix(X)
        require_width(X, self.n_features)
        batches = spans(X.shape[0], X.size // X.shape[0], _LEAST_BATCH)
        values: Floats = np.vstack([self._sums(X[batch]) for batch in batches]) + self.intercept
        return values if self.dual_coef.ndim == 2 else values[:, 0]

    def _sums(self, X: Matrix) -> Floats:
        if self.kernel.is_linear:
            return times(X, self._planes)
        if self.kernel.is_given:
            return given_values(self.kernel, X, self.vectors) @ self.coefficients
        expansion, threads = self._expansion, thread_count(self.settings.n_jobs)
        return expansion.sums(self.coefficients, expansion.rows(X), threads)
