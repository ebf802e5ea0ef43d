"""From rows, or from a model's own factor, to an `Inference`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy.linalg import null_space

from zerogap.arrays import Array, Floats
from zerogap.errors import InputError
from zerogap.least_squares import direct
from zerogap.least_squares.basis import Basis, basis_of
from zerogap.least_squares.factor import EPSILON, Factor, lengths
from zerogap.least_squares.fitting import DEFAULTS, checked_block, require_factorable, warned
from zerogap.least_squares.inference import sandwich
from zerogap.least_squares.inference.hypotheses import FTest, orthonormal_wald
from zerogap.least_squares.inference.result import Inference, deviations, ratio
from zerogap.least_squares.inference.rows import Plane
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.refinement import gradients, refine
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.least_squares.sharpening import sharpened
from zerogap.matrix.checks import as_labels, as_weights
from zerogap.matrix.dataset import Block, Dataset, InMemory, Mapped
from zerogap.matrix.elsewhere import dataset_of

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
_SPELLINGS = {name.lower(): name for name in COV_TYPES} | {"classical": "nonrobust"}
_EXACT = 16 * EPSILON  # Refining could not add a digit to a factor this good.
_ACCURATE = 1e-9  # A large fit's variances are refined only if the factor's are worse than this.


@dataclass(frozen=True)
class Errors:
    """The kind of standard error. The defaults are those of statsmodels."""

    cov_type: str = "nonrobust"
    maxlags: int | None = None  # For "HAC"; None is Newey and West's rule of thumb.
    use_t: bool | None = None  # None: t for classical errors, the normal for robust ones.

    def __post_init__(self) -> None:
        if (kind := _SPELLINGS.get(str(self.cov_type).lower())) is None:
            raise InputError(f"cov_type must be one of {COV_TYPES}; got {self.cov_type!r}.")
        object.__setattr__(self, "cov_type", kind)
        if self.maxlags is not None and kind != "HAC":
            raise InputError("maxlags goes with cov_type='HAC' only.")
        if not (self.maxlags is None or (isinstance(self.maxlags, Integral) and self.maxlags >= 0)):
            raise InputError(f"maxlags must be a whole number, at least 0; got {self.maxlags!r}.")


CLASSICAL = Errors()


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
    """Fit and infer. `weights` are precisions; `cluster` is one or two columns of labels."""
    errors = errors_of(cov_type, cluster is not None, maxlags, use_t)
    if dataset := dataset_of(X, y, weights, freq_weights=freq_weights, cluster=cluster):
        _require_rows_in_time(errors, freq_weights)
        dataset = dataset if cluster is None else _numbered_alike(dataset)
        return infer_dataset(dataset, settings, errors, names, target)
    block = observed(checked_block(X, y), weights, freq_weights, cluster)
    return infer_block(block, settings, errors, names, target)


def errors_of(
    cov_type: str | None, clustered: bool, maxlags: int | None, use_t: bool | None
) -> Errors:
    errors = Errors(cov_type or ("cluster" if clustered else "nonrobust"), maxlags, use_t)
    if (errors.cov_type == "cluster") != clustered:
        raise InputError("cov_type='cluster' and the clusters go together: give both or neither.")
    return errors


def observed(block: Block, weights: Any, freq_weights: Any, cluster: Any) -> Block:
    """The rows, with what is known of how they were observed."""
    n_rows = len(block.y)
    total = as_weights(weights, n_rows, "weights")
    if (repeats := as_weights(freq_weights, n_rows, "freq_weights")) is not None:
        total = repeats if total is None else as_weights(total * repeats, n_rows, "weights")
    groups = None if cluster is None else _numbered(cluster, n_rows)
    y = block.y[:, 0] if block.y.shape[1:] == (1,) else block.y
    return Block(block.X, y, total, repeats=repeats, groups=groups)


def infer_block(
    block: Block,
    settings: LeastSquaresSettings,
    errors: Errors = CLASSICAL,
    names: Sequence[str] | None = None,
    target: str = "y",
) -> Inference:
    _require_rows_in_time(errors, block.repeats)
    return infer_dataset(InMemory(block, settings.n_jobs), settings, errors, names, target)


def _require_rows_in_time(errors: Errors, repeats: Any) -> None:
    if errors.cov_type == "HAC" and repeats is not None:
        raise InputError("cov_type='HAC' needs one row for each time, so no frequency weights.")


def _numbered_alike(dataset: Dataset) -> Dataset:
    """The clusters' labels become numbers that all the blocks agree on."""
    labels = dataset.reduce(_labels, lambda left, right: list(map(np.union1d, left, right)))
    return Mapped(dataset, partial(_renumbered, labels))


def _ways(block: Block) -> Array:
    return np.reshape(block.groups, (len(block.y), -1)).T  # type: ignore[arg-type]


def _labels(block: Block) -> list[Array]:
    _numbered(block.groups, len(block.y))  # It refuses what cannot be numbered.
    return [np.unique(way) for way in _ways(block)]


def _renumbered(labels: list[Array], block: Block) -> Block:
    return replace(block, groups=np.column_stack(list(map(np.searchsorted, labels, _ways(block)))))


def _numbered(cluster: Any, n_rows: int) -> Array:
    labels = np.asarray(cluster)
    ways = labels[None] if labels.ndim < 2 else labels.T if len(labels) == n_rows else labels
    if len(ways) > 2:
        raise InputError(f"cluster takes one or two columns, but its shape is {labels.shape}.")
    try:
        numbers = [np.unique(as_labels(way, n_rows), return_inverse=True)[1] for way in ways]
    except (InputError, TypeError):
        raise InputError(f"cluster needs a label of one kind for each of {n_rows} rows.") from None
    return np.column_stack(numbers)


def infer_dataset(
    dataset: Dataset,
    settings: LeastSquaresSettings = DEFAULTS,
    errors: Errors = CLASSICAL,
    names: Sequence[str] | None = None,
    target: str = "y",
) -> Inference:
    """Clusters are the blocks' `groups`, numbered alike in all of them."""
    _require_ordinary(settings)
    require_factorable(dataset.n_features, settings)
    decomposition = direct.decompose(dataset, settings)
    model = warned(direct.solve(dataset, decomposition, settings))
    decomposition = replace(decomposition, basis=sharpened(dataset, decomposition.basis))
    inference = _classical(model, decomposition, names, target, dataset)
    if errors.cov_type != "nonrobust":
        inference = _robust(inference, decomposition.basis, dataset, errors)
    return inference if errors.use_t is None else replace(inference, use_t=errors.use_t)


def classical(
    model: LeastSquaresModel, names: Sequence[str] | None = None, target: str = "y"
) -> Inference:
    """Classical errors, from what the model kept. Its weights are taken as precisions."""
    _require_ordinary(model.settings)
    if model.factor is None:
        raise InputError("This fit has too many features, or too few rows, for standard errors.")
    return _classical(model, direct.decomposition_of(model.factor, model.settings), names, target)


def _require_ordinary(settings: LeastSquaresSettings) -> None:
    if np.any(settings.alpha) or settings.positive:
        raise InputError("Standard errors do not hold for a fit with alpha > 0 or positive=True.")


def _classical(
    model: LeastSquaresModel,
    decomposition: direct.Decomposition,
    names: Sequence[str] | None,
    target: str,
    dataset: Dataset | None = None,
) -> Inference:
    if model.coef.ndim != 1:
        raise InputError("Standard errors are for one target at a time: make y a vector.")
    factor, basis, dependence = decomposition.factor, decomposition.basis, decomposition.dependence
    rank, first = len(basis.columns), 1 - basis.has_intercept
    has_constant = basis.has_intercept or len(basis_of(factor, True).columns) == rank
    plane, ssr = _plane(model, basis), float(model.residual_squares[0])
    scale, df_model = ratio(ssr, factor.nobs - rank), rank - has_constant
    unit_errors = _unit_errors(basis, plane, dataset)
    unit_errors[model.unidentified] = np.nan
    spreads = _spreads(factor) if has_constant else basis.norms
    ess = _explained(basis, has_constant, ssr, dataset)
    with np.errstate(all="ignore"):  # An exact fit has an infinite F.
        fvalue = float(np.float64(ratio(ess, df_model)) / scale)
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
    return Plane(basis.factor.shift, np.append(height, model.coef), basis.whitener())


def _spreads(factor: Factor) -> Floats:
    """The length of each column of Z about its mean."""
    if factor.is_root:
        return lengths(factor.matrix[1:])
    squares = factor.matrix.diagonal() - factor.sums * (factor.sums / factor.sums[0])
    return np.sqrt(np.maximum(squares, 0))  # type: ignore[no-any-return]


def _unit_errors(basis: Basis, plane: Plane, dataset: Dataset | None) -> Floats:
    """The square roots of the diagonal of (XᵀDX)⁻¹, over [1, X]."""
    axes = np.eye(len(plane.theta))
    whitened = plane.directions(axes[:, :1], axes[:, 1:]).T
    errors, columns = lengths(whitened), basis.columns
    if dataset is None or basis.error < (
        _EXACT if direct.is_cheap(basis, len(columns)) else _ACCURATE
    ):
        return errors
    axes[0, 1:] = -plane.shift[:-1]
    size = 2.0 ** np.frexp(errors[columns, None])[1]  # Exact scaling, against overflow.
    start = basis.unshift(basis.unwhiten(whitened[:, columns] / size.T))
    inverse = refine(dataset, basis, start, np.ones(len(start)), goal=axes[columns] / size).theta
    errors[columns] = size[:, 0] * np.sqrt(inverse[:, columns].diagonal() / size[:, 0])
    return errors


def _varying(basis: Basis, has_constant: bool) -> Floats:
    """Orthonormal rows that span the fit's coordinates, less the constant's."""
    if basis.has_intercept or not has_constant:
        return np.eye(len(basis.columns))[int(has_constant) :]
    return null_space(basis.whiten(basis.factor.sums[None]).T).T  # type: ignore[no-any-return]


def _explained(basis: Basis, has_constant: bool, ssr: float, dataset: Dataset | None) -> float:
    rough = float(np.square(_varying(basis, has_constant) @ basis.coupling[:, -1]).sum())
    hidden = has_constant and not basis.has_intercept
    if dataset is None or not (hidden or (direct.is_cheap(basis, 1) and rough > ssr / 100)):
        return rough
    theta, sums = np.zeros((2, 1, len(basis.norms))), basis.factor.sums
    theta[0, 0, 0], theta[0, 0, -1] = (
        has_constant * (basis.factor.shift[-1] + sums[-1] / sums[0]),
        -1,
    )
    gradient, squares = gradients(dataset, basis.factor.shift, theta, 0.0)
    return max(float(squares[0] - has_constant * gradient[0, 0] ** 2 / sums[0]) - ssr, 0.0)


def _robust(plain: Inference, basis: Basis, dataset: Dataset, errors: Errors) -> Inference:
    kind, plane, df = errors.cov_type, plain.plane, plain.df_resid
    fields: dict[str, Any] = {"cov_type": kind, "use_t": False}
    if kind == "cluster":
        meat, fields["n_clusters"] = sandwich.clustered(dataset, plane)
        meat, df = meat * ratio(plain.nobs - 1, df), min(fields["n_clusters"]) - 1
    elif kind == "HAC":
        usual = int(4 * (plain.nobs / 100) ** (2 / 9))
        fields["maxlags"] = lags = usual if errors.maxlags is None else int(errors.maxlags)
        if lags >= plain.nobs:
            raise InputError(f"maxlags is {lags}, but there are only {plain.nobs:.0f} rows.")
        meat = sandwich.newey_west(dataset, plane, lags)
    else:
        meat = sandwich.heteroscedastic(dataset, plane, kind, basis.condition)
        meat = meat * ratio(plain.nobs, df) if kind == "HC1" else meat
    meat = meat if plain.df_resid > 0 else plain.meat
    axes = np.eye(len(plane.theta))[-len(plain.names) :]
    bse = deviations(plane.directions(axes[:, :1], axes[:, 1:]), meat)
    varying = _varying(basis, plain.has_constant)
    overall = orthonormal_wald(varying, varying @ basis.coupling[:, -1], meat, df)
    bse[np.isnan(plain.bse)] = np.nan
    return replace(plain, meat=meat, bse=bse, overall=overall, **fields)
