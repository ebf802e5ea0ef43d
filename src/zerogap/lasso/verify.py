"""A lasso's certificate, recomputed from the coefficients and the rows alone."""

from functools import partial
from operator import add
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import ElasticNetCertificate
from zerogap.data.dataset import Block, Dataset, as_dataset
from zerogap.data.gram import gram
from zerogap.data.products import shifted, spans, times, transposed_times
from zerogap.data.validation import is_sparse, require_finite, require_width
from zerogap.errors import InputError
from zerogap.lasso.certify import Point, certificate_of, gap_despite_rounding
from zerogap.lasso.model import ElasticNetModel
from zerogap.lasso.routes import checked_rows
from zerogap.least_squares.factor import targets_of
from zerogap.linalg.cholesky import EPSILON


def verify(model: ElasticNetModel, X: Any, y: Any, weights: Any = None) -> ElasticNetCertificate:
    dataset = as_dataset(checked_rows(X, y, weights), model.settings.n_jobs)
    with np.errstate(all="ignore"):  # Coefficients may have been altered to anything.
        parts = [Residual(model, dataset, at).certificate() for at in range(len(model.gaps))]
    return max(parts, key=lambda part: (not part.ok, part.gap))


class Residual:
    """One target's residual r, centred if there is an intercept, as the gap and a report see it."""

    def __init__(self, model: ElasticNetModel, dataset: Dataset, target: int) -> None:
        require_width(np.empty((0, dataset.n_features)), model.n_features)
        self._dataset, self._settings, form = dataset, model.settings, model.decision_form()
        coef, width = np.array(form.coef[target]), model.n_features
        self.penalty = model.settings.unit_penalty(width).times(model.settings.alpha)
        sums = dataset.reduce(partial(_sums, len(form.coef), target), add)
        self._total, means = sums[0], sums[1:] / sums[0] * model.settings.fit_intercept
        self._means, target_mean = means[:width], means[width]
        # A mostly empty column is centred after its products, and so stays sparse.
        is_full = np.abs(self._means) > 0.9 * np.sqrt(dataset.reduce(_squares, add) / self._total)
        self._shift = np.where(is_full, self._means, 0.0)
        moved = target_mean - (self._means - self._shift) @ coef
        sums = dataset.reduce(
            partial(_products, coef, self._shift, target, moved, target_mean), add
        )
        (drift, squares, null_squares), rows = sums[:3] / self._total, sums[3:] / self._total
        correlations, self._offsets, column_squares = rows.reshape(3, width)
        if not model.settings.fit_intercept:
            drift, self._offsets = 0.0, np.zeros(width)
        variances = column_squares - self._offsets**2
        # A constant column is left with the rounding of its mean, the same in every row.
        self.norms = np.sqrt(variances * (variances > 16 * EPSILON * column_squares))
        correlations = (correlations - drift * self._offsets) * (self.norms > 0)
        self.point = Point(coef, correlations, max(squares - drift**2, 0.0), null_squares)
        best = target_mean - self._means @ coef + drift
        rounding = 16 * EPSILON * (abs(target_mean) + np.abs(self._means) @ np.abs(coef))
        self._intercept_loss = max(abs(form.intercept[target] - best) - rounding, 0.0) ** 2 / 2
        is_constant = np.sqrt(null_squares) <= 16 * EPSILON * abs(target_mean)
        if model.settings.fit_intercept and is_constant:
            self.point = Point(coef, correlations * 0, self.norms @ np.abs(coef), 0.0)

    def _gram_of(self, columns: Indices) -> Floats:
        matrix = self._dataset.reduce(partial(_gram, columns, self._shift[columns]), add)
        offsets = self._offsets[columns]
        return matrix[1:, 1:] / self._total - np.outer(offsets, offsets)  # type: ignore[no-any-return]

    def certificate(self) -> ElasticNetCertificate:
        point, penalty = self.point, self.penalty
        primal = point.squares / 2 + self._intercept_loss + penalty.value(point.weights)
        if not np.isfinite(primal) or (penalty.positive and point.weights.min() < 0):
            gap = np.inf
        else:
            gap = gap_despite_rounding(point, penalty, self.norms, self._gram_of)
        gap += self._intercept_loss
        return certificate_of(primal, gap, point.null_squares, self._settings)


def _weights(block: Block) -> Floats:
    return np.ones(len(block.y)) if block.weights is None else block.weights


def _sums(n_targets: int, target: int, block: Block) -> Floats:
    """The weighted sums of 1, of X's columns and of the target."""
    require_finite(block.X, "X", block.first_row)
    targets, weights = targets_of(block), _weights(block)
    if targets.shape[1] != n_targets:
        raise InputError(f"The model has {n_targets} target(s), but y has {targets.shape[1]}.")
    columns = transposed_times(block.X, weights)
    return np.concatenate([[weights.sum()], columns, [weights @ targets[:, target]]])


def _squares(block: Block, shift: Floats | None = None) -> Floats:
    X, weights = block.X, _weights(block)
    if is_sparse(X):
        return weights @ shifted(X, shift).power(2)  # type: ignore[no-any-return]
    return sum(weights[at] @ shifted(X[at], shift) ** 2 for at in spans(*X.shape))  # type: ignore[return-value]


def _products(
    coef: Floats, shift: Floats, target: int, moved: float, mean: float, block: Block
) -> Floats:
    """Weighted sums of r, r² and (y - mean)²; then of each shifted column times r, 1 and itself."""
    y, weights = targets_of(block)[:, target], _weights(block)
    residual = y - moved - times(block.X, coef, shift)
    columns = transposed_times(block.X, np.column_stack([weights * residual, weights]), shift)
    totals = np.array([residual, residual**2, (y - mean) ** 2]) @ weights
    return np.concatenate([totals, *columns.T, _squares(block, shift)])


def _gram(columns: Indices, shift: Floats, block: Block) -> Floats:
    return gram(block.X[:, columns], block.weights, shift)
