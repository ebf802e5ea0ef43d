"""Our kernel SVMs in the place of LIBSVM, which scikit-learn calls with validated arrays.

By then it has resolved `gamma`, the class weights and the seed in its own way, and afterwards it
turns LIBSVM's layout into the public attributes.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils.extmath import row_norms

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.data.validation import as_matrix, is_sparse
from zerogap.errors import InputError
from zerogap.estimators.base import sparse_like_sklearn
from zerogap.kernels.functions import Kernel
from zerogap.kernels.specs import is_indefinite
from zerogap.patch.outcome import Function, decline_if, weighted_rows, with_fallback
from zerogap.registry import MODELS
from zerogap.svm import family
from zerogap.svm.calibration import LEAST_PAIR_PROBABILITY
from zerogap.svm.formulations import largest_nu
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import pair_sums, votes
from zerogap.svm.settings import FormulationName, SvmSettings

# By LIBSVM's numbers.
_FORMULATIONS: tuple[FormulationName, ...] = ("svc", "nu_svc", "one_class", "svr", "nu_svr")
_DEFAULT_TOL = 1e-3
_VISIBLE = 1e-2  # An error in the decision values, as a share of their size.
# Rounding decides the side of each row on a one-class boundary. Among fewer rows than this, those
# are a large share, and LIBSVM is quick.
_LEAST_ONE_CLASS_ROWS = 1000
_MOST_ON_BOUNDARY = 0.05
_LEAST_KERNEL_VALUES = 20_000  # LIBSVM computes fewer sooner than we lay out the support vectors.
_FOLDS = 5  # LIBSVM's.


@with_fallback
def fit(
    svm: Any,
    X: Matrix,
    y: Floats,
    sample_weight: Floats,
    solver_type: int,
    kernel: str,
    random_seed: int,
) -> object:
    settings = _settings(svm, _FORMULATIONS[solver_type], kernel)
    weights = sample_weight if len(sample_weight) else np.ones(len(y))
    X, y, weights = weighted_rows(X, y, weights, settings.classifies)
    if settings.classifies:
        y = y.astype(np.intp)
    if settings.formulation == "svc":  # LIBSVM's ν-SVC ignores the class weights.
        decline_if(not (svm.class_weight_ > 0).all(), "a class has no weight")
        weights = weights * svm.class_weight_[y]
    model = _solve(X, y, weights, settings)
    if settings.formulation == "one_class":
        model = _through_boundary_rows(model, X, weights)
    sigmoids = np.empty((2, 0))
    is_calibrated = settings.classifies and svm.probability not in (False, "deprecated")
    if is_calibrated:
        pairs = combinations([np.flatnonzero(y == label) for label in np.unique(y)], 2)
        sigmoids = np.array([_sigmoid(X, weights, pair, settings, random_seed) for pair in pairs]).T
    assert model.iterations is not None
    svm.support_, svm.intercept_ = model.support.astype(np.int32), model.intercept.copy()
    svm.support_vectors_, svm.dual_coef_ = X[model.support], np.array(model.dual_coef, order="C")
    if is_sparse(X):
        svm.support_vectors_ = sparse_like_sklearn(svm.support_vectors_)
        svm.dual_coef_ = _with_every_entry(svm.dual_coef_)
    svm._n_support = np.resize(model.n_support, max(2, len(model.n_support))).astype(np.int32)
    svm._probA, svm._probB = sigmoids.copy()
    svm.fit_status_, svm._num_iter = 0, model.iterations.clip(1).astype(np.intc)
    return model.certificate


def _settings(svm: Any, formulation: FormulationName, kernel: str) -> SvmSettings:
    decline_if(kernel == "precomputed", "a precomputed or callable kernel may be indefinite")
    decline_if(is_indefinite(kernel, svm.coef0), f"this {kernel} kernel may be indefinite")
    decline_if(svm.max_iter != -1, "max_iter counts LIBSVM's steps")
    decline_if(svm.tol > _DEFAULT_TOL, "so large a tol leaves the result to LIBSVM's steps")
    decline_if(svm.verbose, "verbose prints LIBSVM's progress")
    decline_if(np.isinf(svm.C), "C is infinite")
    names = "degree", "coef0", "tol", *MODELS[formulation].parameters & {"C", "nu", "epsilon"}
    chosen = {name: getattr(svm, name) for name in names}
    return SvmSettings(formulation, kernel=kernel, gamma=svm._gamma, **chosen)


def _solve(X: Matrix, y: Array, weights: Floats, settings: SvmSettings) -> KernelModel:
    if settings.formulation == "nu_svc":
        totals = np.asarray(np.bincount(y, weights), float)
        decline_if(settings.nu >= largest_nu(totals), "nu is at its limit")
    if settings.formulation == "one_class":
        decline_if(
            len(y) < _LEAST_ONE_CLASS_ROWS, "with few rows, its rounding decides many labels"
        )
    model = family.fit(X, y, weights, settings)
    assert isinstance(model, KernelModel)
    decline_if(len(model.support) == 0, "there is no support vector")
    _require_resolved(model, y, weights)
    if settings.formulation == "svc" and np.ptp(weights) > 0:
        # Sums of unequal bounds are rounded, which leaves LIBSVM at either end of the range.
        bounds = settings.C * weights[model.support]
        for pair in range(len(model.intercept)):
            is_free = _are_free(model.coefficients_of(pair), bounds)
            decline_if(not is_free.any(), "a whole range of intercepts is optimal")
    return model


def _require_resolved(model: KernelModel, y: Array, weights: Floats) -> None:
    """Decline a problem on which LIBSVM would end visibly far from this optimum."""
    settings, kernel, sizes = model.settings, model.kernel, np.abs(model.dual_coef)
    # It keeps the kernel's values in float32, and their errors add up at random.
    diagonal = 1.0
    if kernel.name != "rbf":
        squares = row_norms(model.support_vectors, squared=True)
        is_linear = kernel.is_linear
        diagonal = (
            squares if is_linear else (kernel.gamma * squares + kernel.coef0) ** kernel.degree
        )
    noise = np.finfo(np.float32).eps / 4 * np.linalg.norm(sizes * diagonal, axis=1).max()
    unit = y.std() if settings.regresses else 1.0 if settings.classifies else sizes.sum()
    decline_if(noise > _VISIBLE * unit, "its float32 kernel values change the result")
    if settings.formulation == "nu_svc":  # It divides f by the margin once it has met tol.
        error = settings.tol * (sizes / weights[model.support]).max()
        decline_if(error > _VISIBLE, "the margin is so narrow that its tol changes the result")
    if settings.formulation == "svc" and model.margins is not None:
        # ‖w‖² = Σαyf, so this is the mean of yf over each pair's support vectors.
        totals = pair_sums(np.ones((1, sizes.shape[1])), sizes, model.n_support)
        is_flat = (2 / model.margins) ** 2 < settings.tol * totals
        decline_if(is_flat.any(), "the decision function varies by less than tol")


def _are_free(coefficients: Floats, bounds: Floats) -> Array:
    return np.abs(np.abs(coefficients) / bounds - 0.5) < 0.5 - 1e-9


def _through_boundary_rows(model: KernelModel, X: Matrix, weights: Floats) -> KernelModel:
    """With LIBSVM's intercept, the mean over the free support vectors. Ours has them all inside."""
    boundary = model.support[_are_free(model.dual_coef[0], weights[model.support])]
    decline_if(len(boundary) == 0, "a whole range of intercepts is optimal")
    model = replace(model, intercept=model.intercept - model.raw_decisions(X[boundary]).mean())
    sample = model.raw_decisions(X[:: len(weights) // _LEAST_ONE_CLASS_ROWS])
    share = np.mean(np.abs(sample) <= model.settings.tol)
    decline_if(share > _MOST_ON_BOUNDARY, "many rows lie on the boundary, where rounding decides")
    certificate = family.verify(model, X, None, weights)
    decline_if(not certificate.ok, str(certificate))
    return replace(model, certificate=certificate)


def _with_every_entry(values: Floats) -> Any:
    """As a sparse matrix that stores its zeros too, since LIBSVM reads `data` as the whole."""
    matrix = sparse_like_sklearn(np.ones(values.shape))
    matrix.data = values.ravel()
    return matrix


def _sigmoid(
    X: Matrix, weights: Floats, pair: tuple[Indices, Indices], settings: SvmSettings, seed: int
) -> tuple[float, float]:
    """Platt's A and B for a pair of classes, from the very folds that LIBSVM would draw."""
    from sklearn.calibration import _sigmoid_calibration

    order = _shuffled(sum(map(len, pair)), seed)
    rows, labels = np.concatenate(pair)[order], (order >= len(pair[0])).astype(np.intp)
    decisions = np.empty(len(rows))
    for fold in range(_FOLDS):
        held_out = slice(fold * len(rows) // _FOLDS, (fold + 1) * len(rows) // _FOLDS)
        kept, y = np.delete(rows, held_out), np.delete(labels, held_out)
        decline_if(len(rows) < _FOLDS or np.ptp(y) == 0, "a class is too small for five folds")
        model = _solve(X[kept], y, weights[kept], settings)
        decisions[held_out] = model.raw_decisions(X[rows[held_out]])[:, 0]
    slope, offset = _sigmoid_calibration(decisions, 1 - labels)
    return slope, offset


def _shuffled(size: int, seed: int) -> Indices:
    """Fisher and Yates's shuffle, on the Mersenne twister, with Lemire's bounded integers."""
    draws = iter(np.random.RandomState(seed).randint(2**32, size=2 * size + 8, dtype="u4").tolist())
    order = list(range(size))
    for place in range(size):
        left = size - place
        product = next(draws) * left
        while product % 2**32 < 2**32 % left:
            product = next(draws) * left
        other = place + (product >> 32)
        order[place], order[other] = order[other], order[place]
    return np.array(order)


def _from_decisions(
    original: Function, svm: Any, X: Matrix, finish: Callable[[Floats], Array]
) -> Any:
    """Both ways give one result, for any fitted model, so this choice is not logged."""
    is_given = callable(svm.kernel) or svm.kernel == "precomputed"
    if is_given or X.shape[0] * len(svm.support_) < _LEAST_KERNEL_VALUES:
        return original(svm, X)
    try:
        return _model_of(svm).from_decisions(X, finish)
    except InputError:  # The kernel overflows, or the attributes were edited.
        pass
    return original(svm, X)


def _model_of(svm: Any) -> KernelModel:
    """The function that LIBSVM would evaluate, which ignores edits to the public coefficients."""
    n_support = svm._n_support if hasattr(svm, "classes_") else [len(svm.support_)]
    return KernelModel(
        settings=SvmSettings(),
        n_features=svm.support_vectors_.shape[1],
        kernel=Kernel(svm.kernel, float(svm._gamma), int(svm.degree), float(svm.coef0)),
        support=svm.support_,
        support_vectors=as_matrix(svm.support_vectors_),
        n_support=np.array(n_support, np.intp),
        dual_coef=dense(svm._dual_coef_),
        intercept=svm._intercept_,
    )


def decision_function(original: Function, svm: Any, X: Matrix) -> Any:
    return _from_decisions(original, svm, X, np.asarray)


def predict(original: Function, svm: Any, X: Matrix) -> Any:
    def finish(decisions: Floats) -> Array:
        if svm._impl in ("c_svc", "nu_svc"):
            return np.asarray(votes(decisions, len(svm._n_support)).argmax(1), float)
        return np.where(decisions[:, 0] > 0, 1.0, -1.0) if is_one_class else decisions[:, 0]

    is_one_class = svm._impl == "one_class"
    return _from_decisions(original, svm, X, finish)


def predict_proba(original: Function, svm: Any, X: Matrix) -> Any:
    def finish(decisions: Floats) -> Floats:
        pairwise = expit(-(svm._probA * decisions + svm._probB))
        pairwise = pairwise.clip(LEAST_PAIR_PROBABILITY, 1 - LEAST_PAIR_PROBABILITY)
        return _coupled(pairwise, len(svm._n_support))

    return _from_decisions(original, svm, X, finish)


def _coupled(pairwise: Floats, n_classes: int) -> Floats:
    """The second method of Wu, Lin and Weng (2004), stopped for each row where LIBSVM stops it."""
    wins = np.zeros((n_classes, n_classes, len(pairwise)))
    first, second = np.triu_indices(n_classes, 1)
    wins[first, second], wins[second, first] = pairwise.T, 1 - pairwise.T
    Q = -wins * wins.transpose(1, 0, 2)
    Q[np.diag_indices(n_classes)] = np.square(wins).sum(0)
    p = np.full((n_classes, len(pairwise)), 1 / n_classes)
    for _ in range(max(100, n_classes)):
        Qp = np.einsum("ijr,jr->ir", Q, p)
        pQp = (p * Qp).sum(0)
        is_moving = np.abs(Qp - pQp).max(0) >= 0.005 / n_classes
        if not is_moving.any():
            break
        for label in range(n_classes):
            step = is_moving * (pQp - Qp[label]) / Q[label, label]
            p[label] += step
            pQp = (pQp + step * (step * Q[label, label] + 2 * Qp[label])) / (1 + step) ** 2
            Qp = (Qp + step * Q[label]) / (1 + step)
            p /= 1 + step
    return np.ascontiguousarray(p.T)
