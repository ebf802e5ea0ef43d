"""What a file of LIBSVM or LIBLINEAR leaves out and a proof needs, worked out from the data.

Nothing here is trusted: it only proposes rows, settings and multipliers for `verify` to check.

A kernel model's settings follow from its coefficients. A linear model is optimal for some costs if
its objective there is the least, so the costs are searched for the narrowest gap between the two,
and the fit at those costs supplies the multipliers.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Matrix
from zerogap.runtime.progress import Control
from zerogap.svm.certify import matching_rows
from zerogap.svm.linear.certify import row_by_row, verify_linear
from zerogap.svm.linear.fit import fit_linear
from zerogap.svm.models import KernelModel, LinearModel, Witness
from zerogap.svm.multiclass import pair_numbers
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Training, resolve_class_weights

_AT_BOUND = 1 - 1e-12  # Of its bound: a coefficient that only rounding keeps from it.
_ROWS_COMPARED = 256  # To see whether rounding the support vectors has changed the decisions.
# Where the search for a linear model's settings starts.
_USUAL_COSTS = (1, 0.1, 10, 0.01, 100, 0.001, 1000)
_DEFAULT_TUBE = 0.1  # LIBLINEAR's.
_USUAL_TUBES = (0, 0.1, 0.3)  # In standard deviations of y.
_FITS_PER_DESCENT = 50
_WIDEST_LOG = 25.0  # Of C or a class weight; beyond it no fit can be proved.
_STEP = 1e-6  # Of the finite differences.
_SHARE_OF_TOLERANCE = 1e-3  # What the fits' own gaps may add.


def with_rows(model: KernelModel, X: Matrix, y: Array) -> KernelModel:
    """The model with its `support` found in X. Where a vector is not there, that is -1."""
    support = matching_rows(model, X, y)
    if (support >= 0).all():
        return replace(model, support=support)
    support = matching_rows(model, _to_eight_digits(X), y)
    if (support < 0).any():
        return replace(model, support=support)
    # The proof is about the unrounded rows, so it holds for the file only if the two decide alike.
    exact = replace(model, support=support, support_vectors=X[support])
    rows = X[:: 1 + X.shape[0] // _ROWS_COMPARED]
    drift = np.abs(exact.raw_decisions(rows) - model.raw_decisions(rows)).max()
    return exact if drift <= model.settings.tol else replace(model, support=support)


def _to_eight_digits(X: Matrix) -> Matrix:
    """As LIBSVM writes its support vectors."""
    rounded = csr_array(X, dtype=float, copy=True)
    values, places = np.unique(rounded.data, return_inverse=True)
    rounded.data = np.array([float(f"{value:.8g}") for value in values.tolist()])[places]
    return rounded


def with_settings(model: KernelModel, X: Matrix, y: Array) -> KernelModel:
    """Each bound is taken as the largest coefficient under it, and nu follows from their sum."""
    sizes = np.abs(model.dual_coef)
    largest, chosen = float(sizes.max(initial=0)) or 1.0, dict[str, Any]()
    match model.settings.formulation:
        case "svc":
            chosen = _costs(model, largest)
        case "nu_svc":
            chosen = {"nu": _least_nu(model, y)}
        case "svr":
            chosen = {"C": largest, "epsilon": _tube(model, X, y, largest)}
        case "nu_svr":
            chosen = {"C": largest, "nu": _share(sizes.sum() / largest, len(y))}
        case _:
            chosen = {"nu": _share(sizes.sum(), len(y))}
    return replace(model, settings=replace(model.settings, **chosen))


def _share(total: float, n_rows: int) -> float:
    return min(total / n_rows, 1.0) or 1.0


def _by_class(model: KernelModel) -> list[Floats]:
    return np.split(np.abs(model.dual_coef), model.n_support.cumsum()[:-1], axis=1)


def _costs(model: KernelModel, largest: float) -> dict[str, Any]:
    assert model.classes is not None
    bounds = [float(sizes.max(initial=0)) or largest for sizes in _by_class(model)]
    weights = dict(zip(model.classes.tolist(), np.divide(bounds, largest).tolist(), strict=True))
    return {"C": largest, "class_weight": weights if min(bounds) < largest else None}


def _least_nu(model: KernelModel, y: Array) -> float:
    """A pair of classes with no coefficient at its bound overstates nu, and allows any smaller."""
    assert model.classes is not None
    totals, bounds, counts = np.zeros((3, len(model.intercept)))
    numbers = pair_numbers(len(model.classes))
    for label, pairs, sizes in zip(model.classes, numbers, _by_class(model), strict=True):
        totals[pairs] += sizes.sum(1)
        bounds[pairs] = np.maximum(bounds[pairs], sizes.max(1, initial=0))
        counts[pairs] += np.count_nonzero(y == label)
    known = bounds * counts > 0
    return float((totals[known] / (bounds * counts)[known]).min(initial=1.0))


def _tube(model: KernelModel, X: Matrix, y: Floats, bound: float) -> float:
    """The roundest epsilon with which the residuals meet the optimality conditions, if any does."""
    residuals, shares, tol = y - model.predict(X), np.zeros(len(y)), model.settings.tol
    shares[model.support] = model.dual_coef[0] / bound
    # Above the tube and below it: the farthest row with α < C, and the nearest with α > 0.
    sides = [(sign * residuals, sign * shares) for sign in (1, -1)]
    inside = np.array([errors[share < _AT_BOUND].max(initial=-np.inf) for errors, share in sides])
    outside = np.array([errors[share > 0].min(initial=np.inf) for errors, share in sides])
    low = max((inside.sum() - tol) / 2, inside.max() - tol, 0.0)
    high = min((outside.sum() + tol) / 2, outside.min() + tol, low + 1 + 2 * abs(low))
    middle = max(float(low + high) / 2, 0.0)
    roundings = (round(middle, digits) for digits in range(16))
    return next((epsilon for epsilon in roundings if low <= epsilon <= high), middle)


class _Proved(Exception):
    """Ends a search."""


def with_proof(model: LinearModel, training: Training) -> LinearModel:
    """The same planes, with the settings and multipliers that come nearest to proving them."""
    searches = [
        _CostSearch(replace(model, settings=each), training) for each in _possible_settings(model)
    ]
    # Besides C: epsilon, the ratio of two classes' weights, or each class's weight.
    extras = 1 if model.classes is None or len(model.classes) == 2 else len(model.classes)
    try:
        for search in searches:
            search.run(1)
        for search in searches:
            search.run(1 + extras)
    except _Proved:
        pass
    return min(searches, key=lambda search: search.least_gap).best


def _possible_settings(model: LinearModel) -> Iterator[SvmSettings]:
    yield model.settings
    if model.settings.intercept_scaling == 1:  # The file does not say whether -R was given.
        yield replace(model.settings, intercept_scaling=None)


class _CostSearch:
    """Over log C, and then also over the logs of the class weights, or over epsilon."""

    def __init__(self, model: LinearModel, training: Training) -> None:
        self._model, self._training = model, training
        self._spread = float(np.std(training.y)) or 1.0
        self.best, self.least_gap = model, np.inf

    def run(self, size: int) -> None:
        """The gap is flat far from its least value, so the descent starts from a coarse grid."""
        bounds, starts = [(-_WIDEST_LOG, _WIDEST_LOG)] * size, np.zeros((len(_USUAL_COSTS), size))
        starts[:, 0] = np.log(_USUAL_COSTS)
        if self._model.classes is None and size > 1:
            bounds[1] = (0, _WIDEST_LOG)
            starts = np.vstack([starts + np.array([0, tube]) for tube in _USUAL_TUBES])
        start = min(starts, key=lambda point: self._log_gap(point, self._fitted(point)))
        options = {"maxfun": _FITS_PER_DESCENT, "ftol": 1e-7, "gtol": 1e-6}
        minimize(self._with_slope, start, jac=True, bounds=bounds, options=options)

    def _problem_at(self, point: Floats) -> tuple[SvmSettings, Training]:
        model, training = self._model, self._training
        chosen: dict[str, Any] = {"C": np.exp(point[0]), "epsilon": _DEFAULT_TUBE}
        if len(point) > 1 and model.classes is None:
            chosen["epsilon"] = self._spread * point[1]
        elif len(point) > 1 and model.classes is not None:
            weights = np.exp(np.append(0.0, point[1:])[-len(model.classes) :])
            chosen["class_weight"] = dict(
                zip(model.classes.tolist(), weights.tolist(), strict=True)
            )
        settings = replace(model.settings, **chosen)
        if training.classes is not None:
            weights = resolve_class_weights(settings, training.classes, np.empty(0))
            training = replace(training, class_weights=weights)
        return settings, training

    def _fitted(self, point: Floats) -> LinearModel:
        """The optimum at this point. The search ends here if that proves the model."""
        settings, training = self._problem_at(point)
        tight = replace(settings, tol=settings.tol * _SHARE_OF_TOLERANCE)
        fitted = fit_linear(training, tight, Control(None, None), None)
        self._try_proof(replace(self._model, settings=settings), fitted, training)
        return fitted

    def _log_gap(self, point: Floats, fitted: LinearModel) -> float:
        settings, training = self._problem_at(point)
        own, least = (
            sum(part.primal for part in verify_linear(replace(each, settings=settings), training))
            for each in (self._model, fitted)
        )
        return float(np.log(max(1 - least / own, 0.0) + settings.tol)) if own else 0.0

    def _with_slope(self, point: Floats) -> tuple[float, Floats]:
        """An optimum's own movement does not change the slope, so one fit serves every step."""
        fitted = self._fitted(point)
        value = self._log_gap(point, fitted)
        steps = [self._log_gap(near, fitted) for near in point + _STEP * np.eye(len(point))]
        return value, (np.array(steps) - value) / _STEP

    def _try_proof(self, model: LinearModel, fitted: LinearModel, training: Training) -> None:
        rows = np.arange(len(training.y))
        witnesses = tuple(
            Witness(witness.width, rows, row_by_row(fitted, training, part)[2])
            for part, witness in enumerate(fitted.witnesses)
        )
        claim = replace(model, witnesses=witnesses)
        certificate = verify_linear(claim, training)
        if certificate.gap < self.least_gap:
            self.best, self.least_gap = claim, certificate.gap
        if certificate.ok:
            raise _Proved
