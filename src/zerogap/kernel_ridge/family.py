"""Kernel ridge regression as a `zerogap.registry.Family`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from operator import add
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.centres import Sample, Span, Targets, row_hashes, weights_of
from zerogap.certificate import KernelRidgeCertificate
from zerogap.data.dataset import Block, Dataset, as_dataset
from zerogap.data.distributed import dataset_of
from zerogap.data.products import dense, stacked
from zerogap.data.validation import as_matrix, as_targets, as_weights, is_sparse, require_width
from zerogap.errors import InputError, warn_unproved
from zerogap.kernel_ridge import exact, over_centres
from zerogap.kernel_ridge.model import KernelRidgeModel, KernelRidgeSettings
from zerogap.kernel_ridge.system import KernelSystem
from zerogap.kernels.functions import Kernel
from zerogap.registry import Fits, Fold
from zerogap.runtime.threads import single_threaded_blas

_LARGEST_SIZE = 1e140
# NumPy's BLAS threads, SciPy's and ours each spin while the others work. Up to so many rows,
# that costs more than BLAS gains from threads.
_FEW_ROWS = 2500
_REMEDIES = {
    "iteration_limit": "Raise max_iter or alpha.",
    "stalled": "Rounding error forbids more: scale the features, or raise alpha or tol.",
}


def settings(kind: str, **chosen: Any) -> KernelRidgeSettings:
    if chosen.get("kernel") == "chi2":
        chosen.setdefault("gamma", 1.0)  # That of scikit-learn's chi2_kernel.
    return KernelRidgeSettings(**chosen)


def fit(
    X: Any, y: Any, weights: Any, settings: KernelRidgeSettings, **_unused: object
) -> KernelRidgeModel:
    return _warned(_fit(_rows(X, y, weights), settings))


def fit_dataset(
    dataset: Dataset, settings: KernelRidgeSettings, **_unused: object
) -> KernelRidgeModel:
    return _warned(_fit(dataset, settings))


def fit_path(fold: Fold, path: Sequence[KernelRidgeSettings]) -> Fits:
    rows = _rows(fold.rows.X, fold.rows.y, fold.rows.weights)
    for step in path:
        fold.control.checkpoint()
        model = _fit(rows, step)
        yield model, model.certificate is not None and model.certificate.ok


def verify(model: KernelRidgeModel, X: Any, y: Any, weights: Any = None) -> KernelRidgeCertificate:
    rows, settings = _rows(X, y, weights), model.settings
    dataset = as_dataset(rows, settings.n_jobs)
    require_width(np.empty((1, dataset.n_features)), model.n_features)
    targets = _squarable(dataset.reduce(Targets.of, Targets.merge))
    if len(targets.sizes) != len(model.intercept):
        raise InputError(
            f"The model has {len(model.intercept)} target(s), but y has {len(targets.sizes)}."
        )
    if model.intercept.any() and not settings.fit_intercept:
        return _certificate(model, np.inf, "it has an intercept, and fit_intercept is False")
    if settings.n_centers is not None:
        span, function = Span(model.kernel, model.vectors), (model.coefficients, model.intercept)
        errors = over_centres.descent(dataset, span, *function, settings).error
        return _certificate(model, (errors / targets.sizes).max())
    block = _in_order_of(model, _whole(rows), targets.sizes)
    if block is None:
        return _certificate(model, np.inf, "the model's vectors are not the rows of this data")
    system = KernelSystem(model.kernel, block.X, weights_of(block), settings.n_jobs)
    return _certificate(model, (_errors(model, system, block) / targets.sizes).max())


def _rows(X: Any, y: Any, weights: Any) -> Block | Dataset:
    if (dataset := dataset_of(X, y, weights)) is not None:
        return dataset
    X = as_matrix(X)
    y = as_targets(dense(y), X.shape[0])
    if y.ndim > 2 or y.size == 0:
        raise InputError(f"y must be a vector or a matrix, but its shape is {y.shape}.")
    return Block(X, y, as_weights(weights, X.shape[0]))


def _squarable(targets: Targets) -> Targets:
    """The certificate sums squared residuals, so they must neither overflow nor vanish."""
    if not all(1 / _LARGEST_SIZE < size < _LARGEST_SIZE for size in targets.sizes):
        raise InputError("The values of y are too large or too small to square: scale the target.")
    return targets


def _listed(block: Block) -> list[Block]:
    return [block]


def _whole(rows: Block | Dataset) -> Block:
    """A copy in float64. An exact model holds every row, wherever they lay."""
    blocks = [rows] if isinstance(rows, Block) else rows.reduce(_listed, add)
    X, y, weights = map(stacked, zip(*((b.X, b.y, weights_of(b)) for b in blocks), strict=True))
    X = X.astype(np.float64, copy=False) if is_sparse(X) else np.ascontiguousarray(X, np.float64)
    return Block(X, y, weights)


def _fit(rows: Block | Dataset, settings: KernelRidgeSettings) -> KernelRidgeModel:
    if settings.n_centers is None:
        block = _whole(rows)
        with single_threaded_blas() if len(block.y) <= _FEW_ROWS else nullcontext():
            return _fit_exactly(block, settings)
    dataset, seed = as_dataset(rows, settings.n_jobs), settings.random_state
    sample = Sample.of(dataset, settings.n_centers, seed)
    kernel = sample.kernel(settings, dataset.n_features)
    centres = sample.centres(kernel, settings.n_centers, seed)
    targets = _squarable(dataset.reduce(Targets.of, Targets.merge))
    coefficients, intercept, errors, steps = over_centres.solve(
        dataset, Span(kernel, centres.X), targets, settings
    )
    model = KernelRidgeModel(
        settings=settings,
        n_features=dataset.n_features,
        kernel=kernel,
        support=centres.rows,
        vectors=centres.X,
        dual_coef=coefficients if np.ndim(targets.mean) else coefficients[:, 0],
        intercept=intercept,
        solver="centres",
        iterations=max(steps, 1),
    )
    return _certified(model, errors / targets.sizes)


def _fit_exactly(block: Block, settings: KernelRidgeSettings) -> KernelRidgeModel:
    weights, targets = weights_of(block), _squarable(Targets.of(block))
    kernel, y = Kernel.of(settings, block.X, weights), block.y.reshape(len(weights), -1)
    system = KernelSystem(kernel, block.X, weights, settings.n_jobs)
    alphas, roots = settings.alphas(y.shape[1]), system.roots
    intercept = np.atleast_1d(targets.mean * settings.fit_intercept)
    coefficients, found = np.empty(y.shape), []
    for alpha in sorted(set(alphas.tolist())):
        own = alphas == alpha
        right, sizes = roots * (y[:, own] - intercept[own]), targets.sizes[own]
        if settings.fit_intercept:  # The solution for a constant tells the b at which Σc = 0.
            right, sizes = np.hstack([right, roots]), np.append(sizes, np.sqrt(targets.weight) / 4)
        found.append(exact.solve(system, right, alpha, sizes, settings))
        solution = roots * found[-1].solution
        if settings.fit_intercept:
            sums = solution.sum(0)
            shift = sums[:-1] / (sums[-1] or 1)
            intercept[own] += shift
            solution = solution[:, :-1] - solution[:, -1:] * shift
        coefficients[:, own] = solution
    model = KernelRidgeModel(
        settings=settings,
        n_features=block.X.shape[1],
        kernel=kernel,
        support=np.arange(len(y)),
        vectors=np.empty((len(y), 0)) if kernel.is_precomputed else block.X,
        dual_coef=coefficients.reshape(block.y.shape),
        intercept=intercept,
        solver="+".join(dict.fromkeys(solved.solver for solved in found)),
        iterations=max(1, *(solved.steps for solved in found)),
    )
    return _certified(model, _errors(model, system, block) / targets.sizes)


def _errors(model: KernelRidgeModel, system: KernelSystem, block: Block) -> Floats:
    """For each target, the norm of the residual of (K + αW⁻¹)c + b = y, and of Σc = 0."""
    c, roots = model.coefficients, system.roots
    if c[roots[:, 0] == 0].any():
        return np.full(c.shape[1], np.inf)
    alphas, u = model.settings.alphas(c.shape[1]), c / np.where(roots > 0, roots, 1)
    residuals = roots * (block.y.reshape(c.shape) - model.intercept) - system.times(u) - alphas * u
    squares = np.square(residuals).sum(0)
    if model.settings.fit_intercept:
        squares += (alphas * c.sum(0)) ** 2 / np.square(roots).sum()
    return np.asarray(np.sqrt(squares))


def _in_order_of(model: KernelRidgeModel, block: Block, sizes: Floats) -> Block | None:
    """The rows in the order of the model's vectors, if they are the same rows."""
    X, vectors, weights = block.X, model.vectors, weights_of(block)
    if X.shape[0] != vectors.shape[0]:
        return None
    if model.kernel.is_precomputed or _are_equal(X, vectors):
        return block
    # Among equal rows, an optimum's coefficients are weight·(y - f(x))/α. Any one target may tie
    # there, so they are ranked by a mixture of all, in shares that no simple data would cancel.
    c, alphas = model.coefficients, model.settings.alphas(len(sizes))
    shares = np.exp(np.sin(np.arange(len(sizes)))) / sizes
    residuals = block.y.reshape(c.shape) - model.predict(X).reshape(c.shape)
    order = np.empty(len(weights), np.intp)
    own = np.lexsort((c @ (alphas * shares), row_hashes(vectors, 0)))
    order[own] = np.lexsort((weights * (residuals @ shares), row_hashes(X, 0)))
    return (
        Block(X[order], block.y[order], weights[order]) if _are_equal(X[order], vectors) else None
    )


def _are_equal(A: Matrix, B: Matrix) -> bool:
    return not (A != B).sum()


def _certificate(
    model: KernelRidgeModel, residual: float, reason: str = ""
) -> KernelRidgeCertificate:
    return KernelRidgeCertificate(
        status="optimal" if residual <= model.settings.tol else "stalled",
        tol=model.settings.tol,
        reason=reason,
        residual=float(residual),
        convex=not model.kernel.may_be_indefinite,
        n_centers=None if model.settings.n_centers is None else len(model.support),
    )


def _certified(model: KernelRidgeModel, residuals: Floats) -> KernelRidgeModel:
    certificate = _certificate(model, residuals.max())
    limit = model.settings.max_iter or exact.MOST_STEPS
    if not certificate.ok and model.iterations >= limit:
        certificate = replace(certificate, status="iteration_limit")
    return replace(model, certificate=certificate)


def _warned(model: KernelRidgeModel) -> KernelRidgeModel:
    if (certificate := model.certificate) is not None and not certificate.ok:
        warn_unproved(f"{certificate} {_REMEDIES[certificate.status]}")
    return model
