"""A bare plane's settings and multipliers.

The plane is optimal for some costs if its objective there is the least. So the costs are searched
for the narrowest gap between the two, and the fit at those costs supplies the multipliers.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from zerogap.arrays import Floats
from zerogap.runtime.control import Control
from zerogap.svm.linear.fitting import fit_linear
from zerogap.svm.linear.verification import row_by_row, verify_linear
from zerogap.svm.models import LinearModel, Witness
from zerogap.svm.settings import SvmSettings
from zerogap.svm.training import Training, resolve_class_weights

_USUAL_COSTS = (1, 0.1, 10, 0.01, 100, 0.001, 1000)
_DEFAULT_TUBE = 0.1  # LIBLINEAR's.
_USUAL_TUBES = (0, 0.1, 0.3)  # In standard deviations of y.
_FITS_PER_DESCENT = 50
_WIDEST_LOG = 25.0
_STEP = 1e-6
_SHARE_OF_TOLERANCE = 1e-3  # What the fits' own gaps may add.


class _Proved(Exception):
    """Ends a search."""


def with_proof(model: LinearModel, training: Training) -> LinearModel:
    """The same planes, with the settings and multipliers that come nearest to proving them."""
    searches = [_Search(replace(model, settings=each), training) for each in _readings(model)]
    extras = 1 if model.classes is None else len(model.classes) - (len(model.classes) == 2)
    try:
        for search in searches:
            search.run(1)
        for search in searches:
            search.run(1 + extras)
    except _Proved:
        pass
    return min(searches, key=lambda search: search.least_gap).best


def _readings(model: LinearModel) -> Iterator[SvmSettings]:
    yield model.settings
    if model.settings.intercept_scaling == 1:  # The file does not say whether -R was given.
        yield replace(model.settings, intercept_scaling=None)


class _Search:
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

    def _posed(self, point: Floats) -> tuple[SvmSettings, Training]:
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
        settings, training = self._posed(point)
        tight = replace(settings, tol=settings.tol * _SHARE_OF_TOLERANCE)
        fitted = fit_linear(training, tight, Control(None, None), None)
        self._judge(replace(self._model, settings=settings), fitted, training)
        return fitted

    def _log_gap(self, point: Floats, fitted: LinearModel) -> float:
        settings, training = self._posed(point)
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

    def _judge(self, model: LinearModel, fitted: LinearModel, training: Training) -> None:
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
