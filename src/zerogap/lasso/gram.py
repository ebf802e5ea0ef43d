"""Tall data: one pass makes the Gram matrix, on which any number of penalties are then solved."""

from copy import copy

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, Dataset
from zerogap.data.validation import require_finite
from zerogap.lasso.certify import Point, gap_despite_rounding, magnitude, require_moderate
from zerogap.lasso.model import Path
from zerogap.lasso.settings import ElasticNetSettings
from zerogap.least_squares.factor import Factor, gram_factor
from zerogap.linalg.cholesky import EPSILON
from zerogap.linalg.l1_quadratic import Quadratic, minimise
from zerogap.runtime.jit import compiled


def checked_factor(dataset: Dataset) -> Factor:
    factor = gram_factor(dataset)
    if not np.isfinite(factor.matrix.trace()):
        dataset.reduce(_require_finite, lambda left, right: None)
    return factor


def _require_finite(block: Block) -> None:
    require_finite(block.X, "X", block.first_row)


@compiled
def _centre(gram: Floats, offsets: Floats, covariances: Floats) -> None:
    """From the Gram matrix of [1, X, Y], in one pass: NumPy's three cost more than most fits."""
    total = gram[0, 0]
    for row in range(len(offsets)):
        sums, out, offset = gram[row + 1, 1:], covariances[row], offsets[row]
        for column in range(len(offsets)):
            out[column] = sums[column] / total - offset * offsets[column]


class GramProblem:
    """The weighted means and covariances of the features and one target."""

    def __init__(self, factor: Factor, fit_intercept: bool) -> None:
        self.n_features = factor.n_features
        self.n_targets = len(factor.shift) - factor.n_features
        with np.errstate(all="ignore"):
            if not fit_intercept:
                factor = factor.about(np.zeros_like(factor.shift))
            offsets = factor.matrix[0, 1:] / factor.matrix[0, 0] * fit_intercept
        self._means, self._covariances = factor.shift + offsets, np.empty((len(offsets),) * 2)
        _centre(factor.matrix, offsets, self._covariances)
        self._choose(0)

    def _choose(self, target: int) -> None:
        covariances, width, at = self._covariances, self.n_features, self.n_features + target
        self._target_mean, self.correlations = self._means[at], covariances[at, :width]
        self._quadratic = Quadratic(covariances, self.correlations, float(covariances[at, at]))
        require_moderate(covariances[at, at], self.correlations, covariances.diagonal()[:width])

    def for_target(self, target: int) -> "GramProblem":
        other = copy(self)
        other._choose(target)
        return other

    def correlations_at(self, path: Path) -> Floats:
        """Zᵀr at the path's last alpha."""
        return self._correlations(path.weights[-1])

    def _correlations(self, weights: Floats) -> Floats:
        width = self.n_features
        found: Floats = self.correlations - self._quadratic.hessian[:width, :width] @ weights
        return found

    def path(
        self, settings: ElasticNetSettings, alphas: Floats, goal: float, start: Floats | None = None
    ) -> Path:
        """`goal` is the relative gap to try for, which may be less than the tolerance."""
        width, (hessian, _, null_squares) = self.n_features, self._quadratic
        penalty, start = settings.unit_penalty(width), np.zeros(width) if start is None else start
        norms = np.sqrt(hessian.diagonal()[:width].clip(0))
        weights, squares, gaps, sweeps = minimise(
            self._quadratic,
            penalty,
            alphas,
            start * (norms > 0),
            goal * null_squares / 2,
            settings.max_sweeps,
        )
        for place in (gaps > settings.tolerance * null_squares / 2).nonzero()[0]:
            at = weights[place]
            point = Point(at, self._correlations(at), squares[place], null_squares)
            gaps[place] = gap_despite_rounding(
                point, penalty.times(alphas[place]), norms, lambda some: hessian[np.ix_(some, some)]
            )
        # The Gram matrix's rounding.
        gaps += EPSILON * magnitude(weights, norms, null_squares) ** 2
        intercepts = self._target_mean - weights @ self._means[:width]
        columns = np.arange(width)
        return Path(
            alphas, columns, weights, intercepts, squares, gaps, sweeps, null_squares, "gram"
        )


def mean_squared_errors(factor: Factor, path: Path) -> Floats:
    """Of each fit of the path, on the rows that the factor stands for."""
    offsets = path.intercepts + path.weights @ factor.shift[:-1] - factor.shift[-1]
    rows = np.column_stack([offsets, path.weights, -np.ones(len(offsets))])
    errors: Floats = ((rows @ factor.matrix) * rows).sum(axis=1).clip(0) / factor.matrix[0, 0]
    return errors
