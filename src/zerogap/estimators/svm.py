"""What the support vector estimators share: parameters in, one core fit, a certificate out."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.certificate import SvmCertificate
from zerogap.data.validation import is_dask, require_discrete
from zerogap.errors import InputError
from zerogap.estimators.base import Classifier, Estimator, seed_of
from zerogap.formats.zg import SavedEstimator
from zerogap.kernels.specs import takes_negatives
from zerogap.params import require
from zerogap.runtime.progress import Progress
from zerogap.svm.family import fit
from zerogap.svm.models import SvmModel
from zerogap.svm.settings import FormulationName, SvmSettings

Model = TypeVar("Model", bound=SvmModel)
ClassWeight = Mapping[Any, float] | str | None

_SETTINGS = {field.name for field in fields(SvmSettings)}
_FLAGS = ("shrinking", "break_ties", "fit_intercept", "warm_start")
_READ_WHEN_PREDICTING = ("break_ties", "n_jobs", "device")
_SECONDS_BETWEEN_LINES = 0.5


class SvmEstimator(Estimator[Model]):
    _formulation: ClassVar[FormulationName]

    verbose: int
    warm_start: bool

    certificate_: SvmCertificate
    margin_: Floats

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and prove how close to optimal it is.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The training rows, in memory or in a Dask collection.
        y : array-like of shape (n_samples,)
            The labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.SVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1]).certificate_.ok
        True
        """
        settings = self._settings()
        model: Any = fit(
            X,
            self._targets(y),
            sample_weight,
            settings,
            warm_start=getattr(self, "model_", None) if self.warm_start else None,
            on_progress=ProgressPrinter() if self.verbose else None,
        )
        if self.verbose:
            print(model.certificate)
        return self._adopt(model, X)

    def predict(self, X: Any) -> Array:
        """Predict for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels or values. `OneClassSVM` gives 1 inside its region and -1 outside.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.SVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1])
        >>> model.predict([[0.5], [3.5]]).tolist()
        [0, 1]
        """
        return self._applied("predict", X)

    def _checked(self, X: Any) -> Model:
        return self._with_current_parameters(super()._checked(X))

    def _to_record(self) -> SavedEstimator:
        saved = super()._to_record()
        return replace(saved, model_=self._with_current_parameters(saved.model_))

    def _with_current_parameters(self, model: Model) -> Model:
        for name in _READ_WHEN_PREDICTING:  # They may have been set since the fit.
            if name in vars(self) and (value := vars(self)[name]) != getattr(model.settings, name):
                model = replace(model, settings=replace(model.settings, **{name: value}))
                self._hold(model)
        return model

    def _targets(self, y: Any) -> Any:
        return self._single_target(y)

    def _settings(self) -> SvmSettings:
        for name in _FLAGS:
            flag = vars(self).get(name, False)
            require(name, flag, flag in (True, False), "True or False")
        chosen = {name: value for name, value in vars(self).items() if name in _SETTINGS}
        chosen["random_state"] = seed_of(chosen.get("random_state"))
        return SvmSettings.of(self._formulation, **chosen)

    def _attributes(self, model: Model) -> dict[str, Any]:
        return super()._attributes(model) | {
            "margin_": model.margins,
            "n_iter_": None if model.iterations is None else int(model.iterations.max()),
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self, "kernel", None) == "precomputed"
        tags.input_tags.positive_only = not takes_negatives(getattr(self, "kernel", "linear"))
        tags.input_tags.sparse = True
        return tags


class SvmClassifier(Classifier, SvmEstimator[Model]):
    classes_: Array
    class_weight_: Floats

    def decision_function(self, X: Any) -> Array:
        """Score each class for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The rows. For a Dask collection, the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            The scores. Two classes have one, which is positive for ``classes_[1]``.

        Examples
        --------
        >>> import zerogap as zg
        >>> model = zg.LinearSVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1])
        >>> (model.decision_function([[0], [4]]) > 0).tolist()
        [False, True]
        """
        return self._applied("decision_function", X)

    def _attributes(self, model: Model) -> dict[str, Any]:
        return super()._attributes(model) | {"class_weight_": model.class_weights}

    def _coefficients(self, model: Model) -> dict[str, Any]:
        return super()._coefficients(model) | {"classes_": model.classes}

    def _edited(self, model: Model) -> Model:
        assert model.classes is not None
        classes = np.asarray(self.classes_)
        if classes.shape != model.classes.shape:
            raise InputError(f"classes_ must keep its shape, {model.classes.shape}.")
        return replace(super()._edited(model), classes=classes)

    def _targets(self, y: Any) -> Any:
        y = self._single_target(y)
        return y if is_dask(y) else require_discrete(np.asarray(y))


class ProgressPrinter:
    """What `verbose` prints."""

    def __init__(self) -> None:
        self._due = 0.0

    def __call__(self, progress: Progress) -> None:
        if progress.seconds < self._due:
            return
        self._due = progress.seconds + _SECONDS_BETWEEN_LINES
        figures = {"gap": progress.gap, "KKT violation": progress.violation}
        known = (f"{name} {value:.2g}" for name, value in figures.items() if not np.isnan(value))
        print(f"{progress.seconds:.1f} s", f"{progress.fraction:.0%}", *known, sep=", ", flush=True)
