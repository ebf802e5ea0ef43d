"""How the rows were sampled: their weights and clusters, and the kind of error that suits them.

Classical errors and the sums of squares, from a fit and its factor.

Robust covariances. In orthonormal coordinates the sandwich's bread is the identity, so only
its meat is left: the sum of the outer products of the scores wᵢeᵢxᵢ, by row, cluster or window.

The small-sample corrections are those of statsmodels.

From rows, or from a model's own factor, to an `Inference`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Integral
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from zerogap.arrays import Array, Floats
from zerogap.data.dataset import Block, Dataset, InMemory, Mapped
from zerogap.data.distributed import dataset_of
from zerogap.data.products import dense, gram, shifted, spans
from zerogap.data.validation import as_labels, as_weights, column_names
from zerogap.errors import InputError
from zerogap.inference import influence
from zerogap.inference.hypotheses import Covariance, FTest
from zerogap.inference.influence import Plane, freedom, leverages, per_repeat
from zerogap.inference.result import Inference, fits_exactly, ratio
from zerogap.least_squares import direct
from zerogap.least_squares.direct import gradients, refine
from zerogap.least_squares.factor import EPSILON, Factor, lengths
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.rank import Basis, basis_of, sharpened
from zerogap.least_squares.routes import DEFAULTS, checked_block, require_factorable, warned
from zerogap.least_squares.settings import LeastSquaresSettings

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
_SPELLINGS = {name.lower(): name for name in COV_TYPES} | {"classical": "nonrobust"}


@dataclass(frozen=True)
class Errors:
    """The kind of standard error."""

    cov_type: str = "nonrobust"
    maxlags: int | None = None  # For "HAC"; None is Newey and West's rule of thumb.
    use_t: bool | None = None  # Student's t unless False, which means the normal.

    def __post_init__(self) -> None:
        if (kind := _SPELLINGS.get(str(self.cov_type).lower())) is None:
            raise InputError(f"cov_type must be one of {COV_TYPES}; got {self.cov_type!r}.")
        object.__setattr__(self, "cov_type", kind)
        if self.maxlags is not None and kind != "HAC":
            raise InputError("maxlags goes with cov_type='HAC' only.")
        if not (self.maxlags is None or (isinstance(self.maxlags, Integral) and self.maxlags >= 0)):
            raise InputError(f"maxlags must be a whole number, at least 0; got {self.maxlags!r}.")


CLASSICAL = Errors()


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


def numbered_alike(dataset: Dataset) -> Dataset:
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


def cluster_columns(cluster: Any, n_rows: int) -> list[Any]:
    """Each grouping in its own type: in one array, ids beside floats would be rounded."""
    if (names := column_names(cluster)) is not None:
        return [cluster[name] for name in names]
    is_list = isinstance(cluster, list | tuple)
    if len(np.shape(cluster[0] if is_list and cluster else cluster)) != (1 if is_list else 2):
        return [cluster]
    if len(cluster) != n_rows:
        return list(cluster)
    return list(map(list, zip(*cluster, strict=True)) if is_list else np.transpose(cluster))


def _numbered(cluster: Any, n_rows: int) -> Array:
    ways = cluster_columns(cluster, n_rows)
    if len(ways) > 2:
        raise InputError(f"cluster takes one or two columns, but it has {len(ways)}.")
    try:
        numbers = [np.unique(as_labels(way, n_rows), return_inverse=True)[1] for way in ways]
    except (InputError, TypeError):
        raise InputError(f"cluster needs a label of one kind for each of {n_rows} rows.") from None
    return np.column_stack(numbers)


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


_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}
_WHITEN_AFTERWARDS = 1e3  # Up to this condition number, squaring it costs nothing that matters.
_CLUSTER_BITS = 31  # Two clusters' numbers side by side number their intersection.

_Weigh = Callable[[Block], Floats]


def robust_errors(plain: Inference, basis: Basis, dataset: Dataset, errors: Errors) -> Inference:
    kind, plane, df, scale = errors.cov_type, plain.plane, plain.df_resid, plain.scale
    fields: dict[str, Any] = {"cov_type": kind}
    whitened_gram = partial(_whitened_gram, dataset, plane, basis)
    if kind == "cluster":
        meats, fields["n_clusters"] = _clustered(dataset, plane)
        meat = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]
        meat, df = meat * ratio(plain.nobs - 1, df), min(fields["n_clusters"]) - 1
    elif kind == "HAC":
        usual = int(4 * (plain.nobs / 100) ** (2 / 9))
        fields["maxlags"] = lags = usual if errors.maxlags is None else int(errors.maxlags)
        if lags >= plain.nobs:
            raise InputError(f"maxlags is {lags}, but there are only {plain.nobs:.0f} rows.")
        meat = _newey_west(dataset, plane, lags)
    elif kind in _LEVERAGE_POWERS:
        meat = dataset.reduce(partial(_by_leverage, plane=plane, power=_LEVERAGE_POWERS[kind]), add)
    else:
        meat = whitened_gram(partial(_squared_pulls, plane=plane))
        meat = meat * ratio(plain.nobs, df) if kind == "HC1" else meat
    if plain.is_exact:
        return replace(plain, overall=replace(plain.overall, df_denom=df), **fields)
    found = plain.unmeasured
    if kind == "cluster":
        for way, own in enumerate(meats[:2]):
            if influence.is_singular(own, scale) and not influence.is_spread_out(
                dataset, plane, way
            ):
                found = np.hstack([found, influence.of_clusters(whitened_gram, way, own, scale)])
    elif influence.is_singular(meat, scale):
        found = influence.of_rows(dataset, plane, scale)
    covariance = Covariance(meat, found, scale)
    bse = covariance.deviations(plane.coefficients()[-len(plain.names) :])
    bse[np.isnan(plain.bse)] = np.nan
    varying = varying_axes(basis, plain.has_constant)
    overall = covariance.orthonormal_wald(varying, varying @ basis.coupling[:, -1], df)
    return replace(plain, meat=meat, unmeasured=found, bse=bse, overall=overall, **fields)


def _pulls(block: Block, plane: Plane) -> Floats:
    residuals = plane.residuals(block)
    return residuals if block.weights is None else block.weights * residuals


def _squared_pulls(block: Block, plane: Plane) -> Floats:
    return per_repeat(np.square(_pulls(block, plane)), block)


def _whitened_gram(dataset: Dataset, plane: Plane, basis: Basis, weigh: _Weigh) -> Floats:
    """The Gram matrix of the rows' orthonormal coordinates, under the weights from `weigh`."""
    if basis.factor.is_root or basis.condition > _WHITEN_AFTERWARDS:
        return dataset.reduce(partial(_by_row, plane=plane, weigh=weigh), add)
    squares: Floats = dataset.reduce(partial(_by_row_unwhitened, plane=plane, weigh=weigh), add)
    return plane.whitener.T @ squares @ plane.whitener


def _by_row_unwhitened(block: Block, plane: Plane, weigh: _Weigh) -> Floats:
    return gram(block.X, weigh(block), plane.shift[:-1])


def _by_row(block: Block, plane: Plane, weigh: _Weigh) -> Floats:
    return reduce(add, (gram(found, weigh(rows))[1:, 1:] for rows, found in plane.chunks(block)))


def _by_leverage(block: Block, plane: Plane, power: int) -> Floats:
    """White's estimator, with HC2's or HC3's allowance for leverage."""
    meat = np.zeros((plane.whitener.shape[1],) * 2)
    for rows, whitened in plane.chunks(block):
        allowance = freedom(leverages(rows, whitened), np.inf) ** power
        meat += gram(whitened, _squared_pulls(rows, plane) / allowance)[1:, 1:]
    return meat


class _Clusters(NamedTuple):
    numbers: Array
    sums: Floats  # Each one's weight, then its scores over the shifted [1, X].


def _clustered(dataset: Dataset, plane: Plane) -> tuple[list[Floats], tuple[int, ...]]:
    """Each way's meat, then that of two ways' intersection; and the clusters' number each way."""
    meats, counts = [], []
    for clusters in dataset.reduce(partial(_by_cluster, plane=plane), _merge_ways):
        scores = clusters.sums[clusters.sums[:, 0] > 0, 1:] @ plane.whitener
        if len(scores) < 2:
            raise InputError("Clustered standard errors need at least two clusters.")
        meats.append(scores.T @ scores * (len(scores) / (len(scores) - 1)))
        counts.append(len(scores))
    return meats, tuple(counts[:2])


def _by_cluster(block: Block, plane: Plane) -> list[_Clusters]:
    assert block.groups is not None
    ways = list(block.groups.astype(np.int64).T)
    if len(ways) == 2:
        ways.append(ways[0] << _CLUSTER_BITS | ways[1])
    pulls, found = _pulls(block, plane), []
    for way in ways:
        numbers, places = np.unique(way, return_inverse=True)
        scores: Any = sum(
            _totals(
                shifted(block.X[span], plane.shift[:-1]), places[span], pulls[span], len(numbers)
            )
            for span in spans(len(places), block.X.shape[1], least=len(numbers))
        )
        leading = np.bincount(places, block.weights), np.bincount(places, pulls)
        found.append(_Clusters(numbers, np.column_stack([*leading, scores])))
    return found


def _totals(rows: Floats, places: Array, weights: Floats, count: int) -> Floats:
    from scipy.sparse import csc_array

    members = csc_array((weights, places, np.arange(len(places) + 1)), (count, len(places)))
    return dense(members @ rows)


def _merge_ways(left: list[_Clusters], right: list[_Clusters]) -> list[_Clusters]:
    merged = []
    for one, other in zip(left, right, strict=True):
        numbers, places = np.unique(np.append(one.numbers, other.numbers), return_inverse=True)
        sums = np.vstack([one.sums, other.sums])
        merged.append(_Clusters(numbers, _totals(sums, places, np.ones(len(sums)), len(numbers))))
    return merged


class _Stretch(NamedTuple):
    """Consecutive rows, with the scores at either end that can still meet a neighbour's."""

    meat: Floats
    head: Floats
    tail: Floats


def _newey_west(dataset: Dataset, plane: Plane, lags: int) -> Floats:
    """Rows are consecutive in time, and those of zero weight are absent."""
    stretches = partial(_by_window, plane=plane, lags=lags)
    return dataset.reduce(stretches, partial(_join, lags=lags)).meat  # type: ignore[no-any-return]


def _by_window(block: Block, plane: Plane, lags: int) -> _Stretch:
    if block.repeats is not None:
        raise InputError("cov_type='HAC' needs one row for each time, so no frequency weights.")

    def stretch(rows: Block, whitened: Floats) -> _Stretch:
        scores = whitened * _pulls(rows, plane)[:, None]
        scores = scores if rows.weights is None else scores[rows.weights > 0]
        return _Stretch(_bartlett(scores, lags), scores[:lags], _last(scores, lags))

    return reduce(partial(_join, lags=lags), (stretch(*chunk) for chunk in plane.chunks(block)))


def _bartlett(scores: Floats, lags: int) -> Floats:
    """Σ (1 - |s - t|/(lags + 1))·uₛuₜᵀ: that weight is the share of windows holding both rows."""
    totals = np.cumsum(np.pad(scores, [(lags + 1, lags), (0, 0)]), axis=0)
    windows = totals[lags + 1 :] - totals[: -lags - 1]
    return windows.T @ windows / (lags + 1)


def _join(left: _Stretch, right: _Stretch, lags: int) -> _Stretch:
    seam = _bartlett(np.vstack([left.tail, right.head]), lags)
    across = seam - _bartlett(left.tail, lags) - _bartlett(right.head, lags)
    head, tail = np.vstack([left.head, right.head]), np.vstack([left.tail, right.tail])
    return _Stretch(left.meat + right.meat + across, head[:lags], _last(tail, lags))


def _last(scores: Floats, count: int) -> Floats:
    return scores[max(len(scores) - count, 0) :]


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
        dataset = dataset if cluster is None else numbered_alike(dataset)
        return infer_dataset(dataset, settings, errors, names, target)
    block = observed(checked_block(X, y), weights, freq_weights, cluster)
    return infer_block(block, settings, errors, names, target)


def infer_block(
    block: Block,
    settings: LeastSquaresSettings,
    errors: Errors = CLASSICAL,
    names: Sequence[str] | None = None,
    target: str = "y",
) -> Inference:
    return infer_dataset(InMemory(block, settings.n_jobs), settings, errors, names, target)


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
    inference = classical_errors(model, decomposition, names, target, dataset)
    if errors.cov_type != "nonrobust":
        inference = robust_errors(inference, decomposition.basis, dataset, errors)
    return inference if errors.use_t is None else replace(inference, use_t=errors.use_t)


def classical(
    model: LeastSquaresModel, names: Sequence[str] | None = None, target: str = "y"
) -> Inference:
    """Classical errors, from what the model kept. Its weights are taken as precisions."""
    _require_ordinary(model.settings)
    if model.factor is None:
        raise InputError("This fit has too many features, or too few rows, for standard errors.")
    return classical_errors(
        model, direct.decomposition_of(model.factor, model.settings), names, target
    )


def _require_ordinary(settings: LeastSquaresSettings) -> None:
    if settings.penalty or settings.positive:
        raise InputError("Standard errors do not hold for a fit with alpha > 0 or positive=True.")
