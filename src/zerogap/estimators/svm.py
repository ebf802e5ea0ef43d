"""What the seven support vector estimators share: parameters in, one core fit, a certificate out.

They are dataclasses so that each parameter and its default is written once.
"""

from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.utils import check_random_state

from zerogap.arrays import Array
from zerogap.data.validation import is_dask, require_discrete
from zerogap.errors import InputError
from zerogap.estimators.base import Classifier, Estimator, Parts
from zerogap.runtime.progress import Progress
from zerogap.svm import fit as fitting
from zerogap.svm.models import SvmModel
from zerogap.svm.settings import Formulation, SvmSettings

Model = TypeVar("Model", bound=SvmModel)

_SETTINGS = {field.name for field in fields(SvmSettings)}
_FLAGS = ("shrinking", "break_ties", "fit_intercept", "warm_start")
_READ_WHEN_PREDICTING = ("break_ties", "n_jobs", "device")
_SECONDS_BETWEEN_LINES = 0.5


@dataclass(kw_only=True, repr=False, eq=False)
class SvmEstimator(Estimator[Model]):
    _formulation: ClassVar[Formulation]

    verbose: int = False
    n_jobs: int | None = None
    max_time: float | None = None
    warm_start: bool = False
    device: str = "cpu"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X and y. A weight counts as that many repeats of its row."""
        settings = self._settings()
        model: Any = fitting.fit(
            X,
            self._targets(y),
            sample_weight,
            settings,
            warm_start=getattr(self, "model_", None) if self.warm_start else None,
            on_progress=_Printer() if self.verbose else None,
        )
        if self.verbose:
            print(model.certificate)
        return self._adopt(model, X)

    def predict(self, X: Any) -> Array:
        return self._applied("predict", X)

    def _checked(self, X: Any) -> Model:
        return self._as_now_set(super()._checked(X))

    def take_apart(self) -> Parts:
        parts = super().take_apart()
        return parts._replace(model=self._as_now_set(parts.model))

    def _as_now_set(self, model: Model) -> Model:
        for name in _READ_WHEN_PREDICTING:  # They may have been set since the fit.
            if name in vars(self) and (value := vars(self)[name]) != getattr(model.settings, name):
                model = replace(model, settings=replace(model.settings, **{name: value}))
                self._hold(model)
        return model

    def _targets(self, y: Any) -> Any:
        return self._single_target(y)

    def _settings(self) -> SvmSettings:
        for name in _FLAGS:
            self._require_one_of(name, (True, False))
        chosen = {name: value for name, value in vars(self).items() if name in _SETTINGS}
        chosen["random_state"] = _seed(chosen.get("random_state"))
        return SvmSettings.of(self._formulation, **chosen)

    def _require_one_of(self, name: str, allowed: tuple[object, ...]) -> None:
        if (value := vars(self).get(name, allowed[0])) not in allowed:
            options = " or ".join(map(repr, allowed))
            raise InputError(f"The '{name}' parameter must be {options}; got {value!r}.")

    def _attributes(self, model: Model) -> dict[str, Any]:
        attributes = {
            "n_features_in_": model.n_features,
            "certificate_": model.certificate,
            "margin_": model.margins,
            "n_iter_": None if model.iterations is None else int(model.iterations.max()),
        }
        if model.classes is None:
            return attributes
        return attributes | {"classes_": model.classes, "class_weight_": model.class_weights}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self, "kernel", None) == "precomputed"
        tags.input_tags.sparse = True
        return tags


class SvmClassifier(Classifier, SvmEstimator[Model]):
    def decision_function(self, X: Any) -> Array:
        """A score for each class; with two classes, one that is positive for `classes_[1]`."""
        return self._applied("decision_function", X)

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


class _Printer:
    """A line of progress now and then."""

    def __init__(self) -> None:
        self._due = 0.0

    def __call__(self, progress: Progress) -> None:
        if progress.seconds < self._due:
            return
        self._due = progress.seconds + _SECONDS_BETWEEN_LINES
        figures = {"gap": progress.gap, "KKT violation": progress.violation}
        known = (f"{name} {value:.2g}" for name, value in figures.items() if not np.isnan(value))
        print(f"{progress.seconds:.1f} s", f"{progress.fraction:.0%}", *known, sep=", ", flush=True)


def _seed(random_state: Any) -> int:
    """None is a fixed seed, so that two fits of the same data are identical."""
    if random_state is None or (isinstance(random_state, Integral) and int(random_state) >= 0):
        return int(random_state or 0)
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise InputError(f"The 'random_state' parameter cannot be used: {error}") from None
