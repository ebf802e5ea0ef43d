"""Standard errors of a quantile regression, as R's quantreg computes them.

The covariance is q(1 - q)·H⁻¹(XᵀX)H⁻¹ with H = Σ fᵢxᵢxᵢᵀ, where fᵢ is the density of row i's target
at its fitted quantile (Koenker, 2005, "Quantile Regression"). The kinds differ in that density:

    nid   from how far apart the fits at q ± h lie (Hendricks and Koenker, 1992)
    ker   from a Gaussian kernel on the residuals (Powell, 1991)
    iid   one for all rows, from the slope of the sorted residuals (Koenker and Bassett, 1978)

h is Hall and Sheather's (1988) bandwidth. A row of precision w counts as the row (w·x, w·y).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import special
from scipy.linalg import null_space

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.data.dataset import Block
from zerogap.data.products import times
from zerogap.errors import InputError, warn_unproved
from zerogap.inference.covariance import infer_block
from zerogap.inference.estimates import Estimates
from zerogap.inference.hypotheses import Covariance, FTest
from zerogap.inference.influence import CentredFit, precisions
from zerogap.inference.result import Inference, ratio
from zerogap.inference.summary import Summary, coefficient_columns, dependence_note, listed
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.quantiles.family import fit_block
from zerogap.quantiles.model import (
    QuantileModel,
    QuantileSettings,
    pinball_losses,
    weighted_quantile,
)
from zerogap.text import printable

COV_TYPES = {
    "nid": "local densities, from the neighbouring quantiles (nid)",
    "ker": "local densities, from a kernel (ker)",
    "iid": "one density for all rows (iid)",
}
_NO_DENSITY = 1e-10  # Of the greatest: a direction with less has no rows to tell its error.
_NORMAL_QUARTILE_RANGE = 1.34


@dataclass(frozen=True, kw_only=True, eq=False)
class QuantileInference(Estimates):
    """A quantile regression with its covariance, as plain arrays."""

    model: QuantileModel
    unidentified: Indices  # The positions in [1, X] whose coefficients the data do not determine.
    column_sizes: Floats  # Root mean squares.
    loss: float  # The weighted sum of the pinball losses.
    null_loss: float  # The same about a constant, or about zero if the model has none.
    n_crossed: int = 0  # For "nid", the rows at which the fit at q + h is not above that at q - h.

    @property
    def q(self) -> float:
        return self.model.settings.quantile

    @property
    def prsquared(self) -> float:
        """Koenker and Machado's (1999) pseudo R²."""
        return 1 - ratio(self.loss, self.null_loss)

    @property
    def covariance(self) -> Covariance:
        return Covariance(self.meat, self.degenerate, 0.0)

    @property
    def _unidentified(self) -> Indices:
        return self.unidentified

    @property
    def _column_sizes(self) -> Floats:
        return self.column_sizes

    def summary(self, alpha: float = 0.05) -> Summary:
        dropped = f" ({self.n_dropped} with missing values dropped)" if self.n_dropped else ""
        facts = (
            ("observations", f"{self.nobs:.12g}{dropped}"),
            ("quantile", f"{self.q:g}"),
            (
                "pinball loss",
                f"{self.loss:.6g} in total, on {self.df_resid:.12g} degrees of freedom",
            ),
            ("pseudo R²", "-" if math.isnan(self.prsquared) else f"{self.prsquared:.3f}"),
            ("overall test", "not available" if math.isnan(self.fvalue) else str(self.overall)),
            ("standard errors", COV_TYPES[self.cov_type]),
        )
        title, columns = f"Quantile regression of {printable(self.target)}", coefficient_columns
        notes = (*self._notes(), str(self.model.certificate))
        return Summary(title, facts, self.names, columns(self, alpha), notes)

    def _notes(self) -> list[str]:
        notes = [dependence_note(self.dependent_columns)] if self.dependent_columns else []
        if blank := list(compress(self.names, np.isnan(self.bse) & ~np.isnan(self.params))):
            notes.append(
                f"No standard error for {listed(blank)}: the rows near the fit are too few, or "
                "too often tied, to tell the target's density there."
            )
        elif self.n_crossed:
            notes.append(
                f"The fits at the neighbouring quantiles meet or cross at {self.n_crossed:,} of "
                "the rows, whose density is taken as zero."
            )
        return notes


def infer_quantile(
    rows: Block,
    settings: QuantileSettings,
    cov_type: str | None,
    names: Sequence[str],
    target: str,
) -> QuantileInference:
    kind = "nid" if cov_type is None else str(cov_type).lower()
    if kind not in COV_TYPES:
        raise InputError(f"A quantile's cov_type is one of {tuple(COV_TYPES)}; got {cov_type!r}.")
    if settings.alpha:
        raise InputError("Standard errors do not hold for a fit with alpha > 0.")
    model = fit_block(rows, settings)
    if model.certificate is not None and not model.certificate.ok:
        warn_unproved(str(model.certificate))
    # Least squares finds the dependent columns, and coordinates in which XᵀX is the identity.
    scaled = replace(
        rows, weights=None if rows.weights is None else rows.weights * precisions(rows)
    )
    squares = infer_block(
        scaled,
        LeastSquaresSettings(fit_intercept=settings.fit_intercept),
        names=names,
        target=target,
    )
    residuals = model.residuals(rows.X, rows.y)
    densities = _densities(kind, model, rows, residuals * precisions(rows), squares)
    meat, degenerate = _covariance(squares.centred, scaled, densities, settings.quantile)
    covariance, shift = Covariance(meat, degenerate, 0.0), squares.centred.shift
    centred_theta = np.append(model.intercept + model.coef @ shift[:-1] - shift[-1], model.coef)
    bse = covariance.deviations(squares.centred.coefficient_directions())
    bse[squares.model.unidentified] = np.nan
    weights = _or_ones(rows.weights, rows)
    return QuantileInference(
        model=model,
        names=squares.names,
        target=target,
        nobs=squares.nobs,
        has_constant=squares.has_constant,
        centred=replace(squares.centred, theta=centred_theta),
        meat=meat,
        degenerate=degenerate,
        bse=bse[len(bse) - len(squares.names) :],
        null=squares.null,
        overall=_overall_test(squares, replace(scaled, y=model.at(rows.X)), covariance),
        cov_type=kind,
        use_t=True,
        unidentified=squares.model.unidentified,
        column_sizes=squares._column_sizes,
        loss=float(weights @ pinball_losses(residuals, settings.quantile)),
        null_loss=_null_loss(rows.y, weights, settings.quantile, squares.has_constant),
        n_crossed=int(np.count_nonzero(weights[densities == 0])) if kind == "nid" else 0,
    )


def _or_ones(values: Floats | None, rows: Block) -> Floats:
    return np.ones(len(rows.y)) if values is None else values


def _densities(
    kind: str, model: QuantileModel, rows: Block, residuals: Floats, squares: Inference
) -> Floats:
    """Zero where none can be estimated."""
    counts = _or_ones(rows.repeats, rows) * (_or_ones(rows.weights, rows) > 0)
    if squares.df_resid <= 0 or not residuals[counts > 0].any():
        return np.zeros(len(residuals))
    q, n = model.settings.quantile, squares.nobs
    z = special.ndtri(q)
    shape = 1.5 * _normal_density(z) ** 2 / (2 * z**2 + 1)
    h = float(np.cbrt(special.ndtri(0.975) ** 2 * shape / n))
    if kind == "iid":
        return np.full(len(residuals), _common_density(residuals, counts, h, len(squares.meat)))
    while not h < q < 1 - h:
        h /= 2
    if kind == "nid":
        return _quotient_densities(model, rows, h)
    return _kernel_densities(residuals, counts, special.ndtri(q + h) - special.ndtri(q - h))


def _normal_density(z: Floats) -> Floats:
    return np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def _quotient_densities(model: QuantileModel, rows: Block, h: float) -> Floats:
    q = model.settings.quantile
    low, high = (
        fit_block(rows, replace(model.settings, quantile=at), model.coef) for at in (q - h, q + h)
    )
    # Where both fits pass through a row, they differ only by rounding.
    distances = low.residuals(rows.X, high.at(rows.X)) * precisions(rows)
    return np.divide(2 * h, distances, out=np.zeros(len(distances)), where=distances > 0)


def _kernel_densities(residuals: Floats, counts: Floats, width: float) -> Floats:
    n, order = counts.sum(), residuals.argsort()
    squares = counts @ (residuals - counts @ residuals / n) ** 2
    ranks = (n - 1) * np.array([0.25, 0.75])
    below, above = (residuals[_at_ranks(order, counts, at(ranks))] for at in (np.floor, np.ceil))
    first, third = below + ranks % 1 * (above - below)
    width *= min(math.sqrt(squares / (n - 1)), (third - first) / _NORMAL_QUARTILE_RANGE)
    return _normal_density(residuals / width) / width if width else np.zeros(len(residuals))


def _common_density(residuals: Floats, counts: Floats, h: float, rank: int) -> float:
    n, n_zeros = counts.sum(), counts @ (residuals == 0)
    ranks = n_zeros + np.arange(max(rank + 1, math.ceil(n * h)) + 1)
    if ranks[-1] >= n:
        return 0.0
    nearest = np.sort(residuals[_at_ranks(np.abs(residuals).argsort(kind="stable"), counts, ranks)])
    sparsity = fit_block(Block(ranks[:, None] / (n - rank), nearest), QuantileSettings()).coef[0]
    return float(1 / sparsity) if sparsity > 0 else 0.0


def _at_ranks(order: Indices, counts: Floats, ranks: Floats) -> Indices:
    """The rows at these places in `order`, counted from zero, if each were repeated."""
    return order.take(counts[order].cumsum().searchsorted(ranks, "right"), mode="clip")


def _covariance(
    centred: CentredFit, rows: Block, densities: Floats, q: float
) -> tuple[Floats, Floats]:
    """In orthonormal coordinates, with the directions in which no row has any density."""
    weighted = replace(rows, weights=densities * _or_ones(rows.weights, rows))
    hessian = np.zeros((centred.rank, centred.rank))
    for part, orthonormal in centred.chunks(weighted):
        hessian += orthonormal.T * _or_ones(part.weights, part) @ orthonormal
    values, axes = np.linalg.eigh(hessian)
    is_known = values > _NO_DENSITY * values.max(initial=0.0)
    root = axes[:, is_known] / values[is_known]
    return q * (1 - q) * root @ root.T, axes[:, ~is_known]


def _overall_test(squares: Inference, fitted: Block, covariance: Covariance) -> FTest:
    """Wald's, that the fitted values are a constant; or zero, in a model that has none."""
    centred, level = squares.centred, fitted.y.mean() * squares.has_constant
    sums = np.zeros((2, centred.rank))  # The coordinates of a column of ones, and of the fit.
    for part, orthonormal in centred.chunks(fitted):
        weights = _or_ones(part.weights, part)
        sums += np.array([weights, weights * (part.y - level)]) @ orthonormal
    tested: Matrix = null_space(sums[:1]).T if squares.has_constant else np.eye(centred.rank)
    return covariance.orthonormal_wald(tested, times(tested, sums[1]), squares.df_resid)


def _null_loss(y: Floats, weights: Floats, q: float, has_constant: bool) -> float:
    level = weighted_quantile(y, weights, q) if has_constant else 0.0
    return float(weights @ pinball_losses(y - level, q))
