"""Classical errors and the sums of squares, from a fit and its factor."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import null_space

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.least_squares import direct
from zerogap.least_squares.basis import Basis, basis_of
from zerogap.least_squares.factor import EPSILON, Factor, lengths
from zerogap.least_squares.inference.hypotheses import FTest
from zerogap.least_squares.inference.result import Inference, fits_exactly, ratio
from zerogap.least_squares.inference.rows import Plane
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.refinement import gradients, refine
from zerogap.matrix.dataset import Dataset

_EXTREME = 1e153  # Its square is about the largest float64.
_EXACT = 16 * EPSILON  # Refining could not add a digit to a factor this good.
_ACCURATE = 1e-9  # A large fit's variances are refined only if the factor's are worse than this.


def classical_errors(
    model: LeastSquaresModel,
    decomposition: direct.Decomposition,
    names: Sequence[str] | None,
    target: str,
    dataset: Dataset | None = None,
) -> Inference:
    if model.coef.ndim != 1:
        raise InputError("Standard errors are for one target at a time: make y a vector.")
    factor, basis, dependence = decomposition.factor, decomposition.basis, decomposition.dependence
    if basis.norms[-1] and not 1 / _EXTREME < basis.norms[-1] < _EXTREME:
        raise InputError(f"{target} is too large or too small for sums of squares: rescale it.")
    rank, first = len(basis.columns), 1 - basis.has_intercept
    has_constant = basis.has_intercept or len(basis_of(factor, True).columns) == rank
    plane, ssr = _plane(model, basis), float(model.residual_squares[0])
    scale, df_model = ratio(ssr, factor.nobs - rank), rank - has_constant
    if fits_exactly(model, factor):
        scale = math.nan
    unit_errors = _unit_errors(basis, plane, dataset)
    unit_errors[model.unidentified] = np.nan
    spreads = _spreads(factor) if has_constant else basis.norms
    ess = _explained(basis, has_constant, ssr, dataset)
    fvalue = ratio(ratio(ess, df_model), scale)
    inflation = np.square(unit_errors * spreads[:-1])
    inflation[model.unidentified], inflation[spreads[:-1] == 0] = np.inf, np.nan
    features = [f"x{column}" for column in range(model.n_features)] if names is None else names
    return Inference(
        model=model,
        names=("Intercept", *map(str, features))[first:],
        target=target,
        nobs=factor.nobs,
        log_weights=factor.log_weights,
        has_constant=has_constant,
        ess=ess,
        plane=plane,
        meat=scale * np.eye(rank),
        unmeasured=np.empty((rank, 0)),
        bse=math.sqrt(scale) * unit_errors[first:],
        vif=inflation[first:],
        null=np.empty((len(unit_errors), 0)) if dependence is None else dependence.null_space(),
        overall=FTest(fvalue, df_model, factor.nobs - rank),
        cov_type="nonrobust",
        use_t=True,
    )


def _plane(model: LeastSquaresModel, basis: Basis) -> Plane:
    sums = basis.factor.sums  # The residuals sum to zero, which gives the shifted intercept.
    height = basis.has_intercept * (sums[-1] - sums[1:-1] @ model.coef) / sums[0]
    return Plane(basis.factor.shift, np.concatenate([[height], model.coef]), basis.whitener())


def _spreads(factor: Factor) -> Floats:
    """The length of each column of Z about its mean."""
    if factor.is_root:
        return lengths(factor.matrix[1:])
    squares = factor.matrix.diagonal() - factor.sums * (factor.sums / factor.sums[0])
    return np.sqrt(np.maximum(squares, 0))  # type: ignore[no-any-return]


def _unit_errors(basis: Basis, plane: Plane, dataset: Dataset | None) -> Floats:
    """The square roots of the diagonal of (XᵀDX)⁻¹, over [1, X]."""
    whitened = plane.coefficients().T
    errors, columns = lengths(whitened), basis.columns
    if dataset is None or basis.error < (
        _EXACT if direct.is_cheap(basis, len(columns)) else _ACCURATE
    ):
        return errors
    axes = np.eye(len(plane.theta))
    axes[0, 1:] = -plane.shift[:-1]
    size = 2.0 ** np.frexp(errors[columns, None])[1]  # Exact scaling, against overflow.
    start = basis.unshift(basis.unwhiten(whitened[:, columns] / size.T))
    inverse = refine(dataset, basis, start, np.ones(len(start)), goal=axes[columns] / size).theta
    errors[columns] = size[:, 0] * np.sqrt(inverse[:, columns].diagonal() / size[:, 0])
    return errors


def varying_axes(basis: Basis, has_constant: bool) -> Floats:
    """Orthonormal rows that span the fit's coordinates, less the constant's."""
    if basis.has_intercept or not has_constant:
        return np.eye(len(basis.columns))[int(has_constant) :]
    return null_space(basis.whiten(basis.factor.sums[None]).T).T  # type: ignore[no-any-return]


def _explained(basis: Basis, has_constant: bool, ssr: float, dataset: Dataset | None) -> float:
    """From the factor, or more exactly as the residual squares of the constant alone, less ssr."""
    rough = float(np.square(varying_axes(basis, has_constant) @ basis.coupling[:, -1]).sum())
    hidden = has_constant and not basis.has_intercept
    gains_digits = basis.error >= _EXACT and direct.is_cheap(basis, 1) and rough > ssr / 100
    if dataset is None or not (hidden or gains_digits):
        return rough
    theta, sums = np.zeros((1, len(basis.norms))), basis.factor.sums
    theta[0, 0], theta[0, -1] = has_constant * (basis.factor.shift[-1] + sums[-1] / sums[0]), -1
    gradient, squares = gradients(dataset, basis.factor.shift, theta, 0.0)
    return max(float(squares[0] - has_constant * gradient[0, 0] ** 2 / sums[0]) - ssr, 0.0)
