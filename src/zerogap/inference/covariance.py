"""Fit least squares with its standard errors, from rows or from the factor that a model kept.

The classical covariance is σ²(XᵀDX)⁻¹, which needs only the factor. `sandwich` replaces it by a
robust one on request.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.data.dataset import Block, Dataset, InMemory, Mapped
from zerogap.data.distributed import dataset_of
from zerogap.data.validation import as_labels, as_weights, column_names
from zerogap.errors import InputError
from zerogap.inference.hypotheses import FTest
from zerogap.inference.influence import CentredFit
from zerogap.inference.result import Inference, Kind, fits_exactly, ratio
from zerogap.inference.sandwich import sandwich_errors, varying_part
from zerogap.least_squares import direct
from zerogap.least_squares.direct import gradients, refine
from zerogap.least_squares.factor import EPSILON, Factor, blas_threads_for, lengths
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.rank import Basis, basis_of, cholesky_qr2
from zerogap.least_squares.routes import DEFAULTS, checked_block, require_factorable, warned
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.params import is_whole

CLUSTERED, SERIAL = ("cluster", "CR2", "CR3"), ("HAC", "NW", "DK")
COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", *CLUSTERED, *SERIAL)
_SPELLINGS = {name.lower(): name for name in COV_TYPES} | {
    "classical": "nonrobust",
    "iid": "nonrobust",
    "hetero": "HC1",
    "cr1": "cluster",
    "newey-west": "NW",
    "driscoll-kraay": "DK",
}
_MAX_TARGET_NORM = 1e153  # Its square is about the largest float64.
_FULL_ACCURACY = 16 * EPSILON  # Refinement could not add a digit to a factor this good.
_ENOUGH_ACCURACY = 1e-9  # A large fit's variances are refined only if the factor's are worse.
_MAX_UNEXPLAINED = 100  # Times the explained squares: with more, subtracting loses their digits.


def spelt_cov_type(name: object) -> str | None:
    return _SPELLINGS.get(str(name).lower().replace("_", "-"))


@dataclass(frozen=True)
class CovarianceOptions:
    """The kind of standard error."""

    cov_type: str = "nonrobust"
    maxlags: int | None = None  # None is a rule of thumb.
    use_t: bool | None = None  # Student's t unless False, which means the normal.
    clusters: tuple[str, ...] = ()  # Their names.
    is_timed: bool = False  # Whether the rows' groups are their periods and units.

    def __post_init__(self) -> None:
        if (kind := spelt_cov_type(self.cov_type)) is None:
            hint = " See wild_bootstrap()." if re.search("wild|boot", str(self.cov_type)) else ""
            raise InputError(f"cov_type must be one of {COV_TYPES}; got {self.cov_type!r}.{hint}")
        object.__setattr__(self, "cov_type", kind)
        if self.maxlags is not None and kind not in SERIAL:
            raise InputError("maxlags goes with cov_type='HAC', 'NW' or 'DK' only.")
        if not (self.maxlags is None or is_whole(self.maxlags, 0)):
            raise InputError(f"maxlags must be a whole number, at least 0; got {self.maxlags!r}.")


CLASSICAL = CovarianceOptions()


class ClassicalFit(NamedTuple):
    """What every other covariance starts from."""

    inference: Inference
    basis: Basis


def covariance_options(
    cov_type: str | None, clustered: bool, maxlags: int | None, use_t: bool | None
) -> CovarianceOptions:
    if cov_type is None and not clustered and maxlags is None and use_t is None:
        return CLASSICAL
    options = CovarianceOptions(
        cov_type or ("cluster" if clustered else "nonrobust"), maxlags, use_t
    )
    if (options.cov_type in CLUSTERED) != clustered:
        kind = "cluster" if clustered else options.cov_type
        raise InputError(f"cov_type={kind!r} and the clusters go together: give both or neither.")
    return options


def infer(
    X: Any,
    y: Any,
    weights: Any = None,
    settings: LeastSquaresSettings = DEFAULTS,
    *,
    freq_weights: Any = None,
    cov_type: str | None = None,
    cluster: Any = None,
    maxlags: int | None = None,
    use_t: bool | None = None,
    names: Sequence[str] | None = None,
    target: str = "y",
) -> Inference:
    """Fit and infer. `weights` are precisions; `cluster` is one or more columns of labels."""
    errors = covariance_options(cov_type, cluster is not None, maxlags, use_t)
    if dataset := dataset_of(X, y, weights, freq_weights=freq_weights, cluster=cluster):
        dataset = dataset if cluster is None else numbered_alike(dataset)
        return infer_dataset(dataset, settings, errors, names, target)
    block = _observed(checked_block(X, y), weights, freq_weights, cluster)
    return infer_block(block, settings, errors, names, target)


def infer_block(
    block: Block,
    settings: LeastSquaresSettings,
    errors: CovarianceOptions = CLASSICAL,
    names: Sequence[str] | None = None,
    target: str = "y",
) -> Inference:
    with blas_threads_for(block):
        return infer_dataset(InMemory(block, settings.n_jobs), settings, errors, names, target)


def infer_dataset(
    dataset: Dataset,
    settings: LeastSquaresSettings = DEFAULTS,
    errors: CovarianceOptions = CLASSICAL,
    names: Sequence[str] | None = None,
    target: str = "y",
) -> Inference:
    """Clusters are the blocks' `groups`, numbered alike in all of them."""
    return with_covariance(*classical_fit(dataset, settings, names, target), dataset, errors)


def classical_fit(
    dataset: Dataset, settings: LeastSquaresSettings, names: Sequence[str] | None, target: str
) -> ClassicalFit:
    _require_ordinary(settings)
    require_factorable(dataset.n_features, settings)
    factorisation = direct.factorise(dataset, settings)
    model = warned(direct.solve(dataset, factorisation, settings))
    basis = cholesky_qr2(dataset, factorisation.basis)
    factorisation = direct.Factorisation(factorisation.factor, basis, factorisation.dependence)
    return ClassicalFit(_classical_errors(model, factorisation, names, target, dataset), basis)


def with_covariance(
    inference: Kind, basis: Basis, dataset: Dataset, errors: CovarianceOptions
) -> Kind:
    """`inference` has classical errors."""
    if (kind := errors.cov_type) in ("NW", "DK") and not errors.is_timed:
        raise InputError(f"cov_type={kind!r} needs a formula and the time column.")
    if kind != "nonrobust":
        inference = sandwich_errors(
            inference, basis, dataset, kind, errors.maxlags, errors.is_timed
        )
    if errors.clusters:
        inference = replace(inference, cluster_names=errors.clusters)
    return inference if errors.use_t is None else replace(inference, use_t=errors.use_t)


def classical(
    model: LeastSquaresModel, names: Sequence[str] | None = None, target: str = "y"
) -> Inference:
    """Classical errors, from what the model kept. Its weights are taken as precisions."""
    _require_ordinary(model.settings)
    if model.factor is None:
        raise InputError("This fit has too many features, or too few rows, for standard errors.")
    return _classical_errors(
        model, direct.factorisation_of(model.factor, model.settings), names, target
    )


def _require_ordinary(settings: LeastSquaresSettings) -> None:
    if settings.penalty or settings.positive:
        raise InputError("Standard errors do not hold for a fit with alpha > 0 or positive=True.")


def _classical_errors(
    model: LeastSquaresModel,
    factorisation: direct.Factorisation,
    names: Sequence[str] | None,
    target: str,
    dataset: Dataset | None = None,
) -> Inference:
    if model.coef.ndim != 1:
        raise InputError("Standard errors are for one target at a time: make y a vector.")
    factor, basis, dependence = factorisation.factor, factorisation.basis, factorisation.dependence
    if basis.norms[-1] and not 1 / _MAX_TARGET_NORM < basis.norms[-1] < _MAX_TARGET_NORM:
        raise InputError(f"{target} is too large or too small for sums of squares: rescale it.")
    rank, first = len(basis.columns), 1 - basis.has_intercept
    has_constant = basis.has_intercept or len(basis_of(factor, True).columns) == rank
    centred, ssr = _centred_fit(model, basis), float(model.residual_squares[0])
    scale, df_model = ratio(ssr, factor.nobs - rank), rank - has_constant
    if fits_exactly(model, factor):
        scale = math.nan
    unscaled = _unscaled_errors(basis, centred, dataset)
    norms = _centred_norms(factor) if has_constant else basis.norms
    ess = _explained_squares(basis, has_constant, ssr, dataset)
    fvalue = ratio(ratio(ess, df_model), scale)
    inflation = np.square(unscaled * norms[:-1])
    if dependence is not None:
        unscaled[model.unidentified], inflation[model.unidentified] = np.nan, np.inf
    inflation[norms[:-1] == 0] = np.nan
    features = [f"x{column}" for column in range(model.n_features)] if names is None else names
    return Inference(
        model=model,
        names=("Intercept", *map(str, features))[first:],
        target=target,
        nobs=factor.nobs,
        log_weights=factor.log_weights,
        has_constant=has_constant,
        ess=ess,
        centred=centred,
        meat=scale * np.eye(rank),
        degenerate=np.empty((rank, 0)),
        bse=math.sqrt(scale) * unscaled[first:],
        vif=inflation[first:],
        null=np.empty((len(unscaled), 0)) if dependence is None else dependence.null_space(),
        overall=FTest(fvalue, df_model, factor.nobs - rank),
        cov_type="nonrobust",
        use_t=True,
    )


def _centred_fit(model: LeastSquaresModel, basis: Basis) -> CentredFit:
    sums = basis.factor.sums  # The residuals sum to zero, which gives the shifted intercept.
    intercept = (sums[-1] - sums[1:-1] @ model.coef) / sums[0] if basis.has_intercept else 0.0
    return CentredFit(
        basis.factor.shift, np.concatenate([[intercept], model.coef]), basis.inverse_root()
    )


def _centred_norms(factor: Factor) -> Floats:
    """The length of each column of Z about its mean."""
    if factor.is_root:
        return lengths(factor.matrix[1:])
    squares = factor.matrix.diagonal() - factor.sums * (factor.sums / factor.sums[0])
    norms: Floats = np.sqrt(np.maximum(squares, 0))
    return norms


def _unscaled_errors(basis: Basis, centred: CentredFit, dataset: Dataset | None) -> Floats:
    """The square roots of the diagonal of (XᵀDX)⁻¹, over [1, X]."""
    q_rows = centred.coefficient_directions().T
    errors, columns = lengths(q_rows), basis.columns
    wanted = _FULL_ACCURACY if direct.is_cheap(basis, len(columns)) else _ENOUGH_ACCURACY
    if dataset is None or basis.error < wanted:
        return errors
    axes = np.eye(len(centred.theta))
    axes[0, 1:] = -centred.shift[:-1]
    size = 2.0 ** np.frexp(errors[columns, None])[1]  # Exact scaling, against overflow.
    start = basis.unshift(basis.solve(q_rows[:, columns] / size.T))
    inverse = refine(dataset, basis, start, np.ones(len(start)), goal=axes[columns] / size).theta
    errors[columns] = size[:, 0] * np.sqrt(inverse[:, columns].diagonal() / size[:, 0])
    return errors


def _explained_squares(
    basis: Basis, has_constant: bool, ssr: float, dataset: Dataset | None
) -> float:
    """From the factor, or more exactly as the residual squares of the constant alone, less ssr."""
    rough = float(np.square(varying_part(basis, has_constant, basis.projections[:, -1])).sum())
    is_implicit = has_constant and not basis.has_intercept
    gains_digits = (
        basis.error >= _FULL_ACCURACY
        and direct.is_cheap(basis, 1)
        and rough > ssr / _MAX_UNEXPLAINED
    )
    if dataset is None or not (is_implicit or gains_digits):
        return rough
    theta, sums = np.zeros((1, len(basis.norms))), basis.factor.sums
    theta[0, -1] = -1
    if has_constant:
        theta[0, 0] = basis.factor.shift[-1] + sums[-1] / sums[0]
    gradient, squares = gradients(dataset, basis.factor.shift, theta, 0.0)
    total = squares[0] - gradient[0, 0] ** 2 / sums[0] if has_constant else squares[0]
    return max(float(total) - ssr, 0.0)


def total_weights(
    weights: Any, freq_weights: Any, n_rows: int
) -> tuple[Floats | None, Floats | None]:
    """The rows' precisions times their repeats, and their repeats."""
    total = as_weights(weights, n_rows, "weights")
    if (repeats := as_weights(freq_weights, n_rows, "freq_weights")) is not None:
        total = repeats if total is None else as_weights(total * repeats, n_rows, "weights")
    return total, repeats


def _observed(block: Block, weights: Any, freq_weights: Any, cluster: Any) -> Block:
    """The rows with their precision weights, frequency weights and clusters."""
    n_rows = len(block.y)
    total, repeats = total_weights(weights, freq_weights, n_rows)
    groups = None if cluster is None else _cluster_codes(cluster, n_rows)
    y = block.y[:, 0] if block.y.shape[1:] == (1,) else block.y
    return Block(block.X, y, total, repeats=repeats, groups=groups)


def cluster_columns(cluster: Any, n_rows: int) -> list[Any]:
    """Each grouping in its own type: in one array, ids beside floats would be rounded."""
    if (names := column_names(cluster)) is not None:
        return [cluster[name] for name in names]
    if is_list := isinstance(cluster, list | tuple):
        is_table = len(cluster) > 0 and len(np.shape(cluster[0])) == 1
    else:
        is_table = len(np.shape(cluster)) == 2
    if not is_table:
        return [cluster]
    if len(cluster) != n_rows:
        return list(cluster)
    return list(map(list, zip(*cluster, strict=True)) if is_list else np.transpose(cluster))


def _cluster_codes(cluster: Any, n_rows: int) -> Array:
    ways = cluster_columns(cluster, n_rows)
    if not ways:
        raise InputError("cluster needs at least one column.")
    try:
        numbers = [np.unique(as_labels(way, n_rows), return_inverse=True)[1] for way in ways]
    except (InputError, TypeError):
        raise InputError(f"cluster needs a label of one kind for each of {n_rows} rows.") from None
    return np.column_stack(numbers)


def numbered_alike(dataset: Dataset) -> Dataset:
    """The clusters' labels become numbers that all the blocks agree on."""
    labels = dataset.reduce(_labels, lambda left, right: list(map(np.union1d, left, right)))
    return Mapped(dataset, partial(_renumbered, labels))


def _groupings(block: Block) -> Array:
    assert block.groups is not None
    return np.reshape(block.groups, (len(block.y), -1)).T


def _labels(block: Block) -> list[Array]:
    _cluster_codes(block.groups, len(block.y))  # It refuses what cannot be numbered.
    return [np.unique(way) for way in _groupings(block)]


def _renumbered(labels: list[Array], block: Block) -> Block:
    return replace(
        block, groups=np.column_stack(list(map(np.searchsorted, labels, _groupings(block))))
    )
