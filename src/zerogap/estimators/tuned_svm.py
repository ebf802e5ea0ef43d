"""SVCCV and SVRCV: SVC and SVR that choose their own C and gamma by cross-validation."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from zerogap.data.dataset import Block
from zerogap.data.distributed import cluster_map, collected
from zerogap.data.validation import as_labels
from zerogap.errors import InputError
from zerogap.estimators.base import Parts, Regressor
from zerogap.estimators.kernel_svm import SVC, SVR, _KernelClassifier, _KernelEstimator
from zerogap.estimators.search import Metadata, Searching
from zerogap.estimators.svm import _Printer
from zerogap.kernels.functions import checked_asymmetry, dense_kernel
from zerogap.svm import fit as fitting
from zerogap.svm.models import KernelModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import prepare
from zerogap.tuning import folds
from zerogap.tuning.grid import KERNELS_WITH_GAMMA, Axes, default_values
from zerogap.tuning.search import Search, Validation, search


@dataclass(kw_only=True, repr=False, eq=False)
class _Tuned(Searching, _KernelEstimator):
    _plain: ClassVar[type[SVC | SVR]]
    # These two are no parameters here.
    gamma: ClassVar[str] = "scale"  # type: ignore[misc]
    warm_start: ClassVar[bool] = False  # type: ignore[misc]

    Cs: Any = None
    gammas: Any = None
    cv: Any = None
    scoring: Any = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Search the grid, then fit all the rows with its best cell. `groups` are for `cv`.

        `params` are metadata that scikit-learn routes to `cv` and `scoring`.
        """
        X, y, sample_weight, groups, *routed = collected(
            X=X, y=y, sample_weight=sample_weight, groups=groups, **params
        )
        params = dict(zip(params, routed, strict=True))
        settings, y = self._settings(), self._targets(y)
        rows = _checked_rows(X, y, sample_weight, settings)
        axes, growing = self._axes(rows, settings)
        validation = self._validation(rows, settings, self._metadata(rows, groups, params))
        printer = _Printer() if self.verbose else None
        found = search(validation, settings, axes, growing, printer, cluster_map())
        model: Any = fitting.fit(rows.X, rows.y, rows.weights, replace(settings, **found.best))
        self.Cs_, self.gammas_ = found.axes["C"], found.axes.get("gamma")
        self.scores_ = found.scores
        self.class_weighted_ = self.scoring is None and bool(settings.class_weight)
        return self._adopt(model, X)

    def _axes(self, rows: Block, settings: SvmSettings) -> tuple[Axes, list[str]]:
        """The grid, and the parameters along which it may grow."""
        given = {"C": self.Cs, "gamma": self.gammas}
        if settings.kernel not in KERNELS_WITH_GAMMA and given.pop("gamma") is not None:
            raise InputError(
                f"The 'gammas' parameter is only for the kernels {KERNELS_WITH_GAMMA}."
            )
        axes = {name: _values(name, values, rows, settings) for name, values in given.items()}
        return axes, [name for name, values in given.items() if values is None]

    def _validation(self, rows: Block, settings: SvmSettings, metadata: Metadata) -> Validation:
        splits = self._splits(rows, metadata)
        if self.scoring is not None:
            scorer = _Scorer(self._scorer(), self._plain, self._plain_parameters())
            arguments = [metadata.for_scorer(held_out, len(rows.y)) for _, held_out in splits]
            return Validation(rows, splits, scorer, score_arguments=arguments)
        if settings.classifies:
            return Validation(rows, splits, folds.accuracy_for(rows, splits, settings))
        return Validation(rows, splits, folds.r2_for(rows, splits))

    def _plain_parameters(self) -> dict[str, Any]:
        names = self._plain._get_param_names()
        return {name: value for name, value in vars(self).items() if name in names}

    def take_apart(self) -> Parts:
        """A splitter or a scorer is code, so a file keeps only its description."""
        parts = super().take_apart()
        for name in ("cv", "scoring"):
            if not isinstance(value := parts.parameters[name], Integral | str | None):
                parts.parameters[name] = f"an unsaved {type(value).__name__}"
        for name in ("Cs", "gammas"):
            if np.iterable(values := parts.parameters[name]):
                parts.parameters[name] = list(values)
        return parts

    @property
    def search_(self) -> Search:
        self.model_  # noqa: B018  It raises if there has been no fit.
        axes = {"C": self.Cs_} | ({"gamma": self.gammas_} if self.gammas_ else {})
        measure = self.scoring or ("accuracy" if self._plain is SVC else "R²")
        if getattr(self, "class_weighted_", False):  # Not every stored model has it.
            measure = folds.CLASS_WEIGHTED
        return Search(axes, self.scores_, measure if isinstance(measure, str) else "score")

    @property
    def best_index_(self) -> int:
        return self.search_.best_index

    @property
    def best_params_(self) -> dict[str, Any]:
        return self.search_.best

    @property
    def best_score_(self) -> float:
        """The best cell's mean score on held-out rows."""
        return float(self.search_.means.flat[self.best_index_])

    @property
    def best_estimator_(self) -> SVC | SVR:
        """The refitted model, as a plain SVC or SVR."""
        estimator = _holding(self.model_, self._plain, self._plain_parameters())
        if hasattr(self, "feature_names_in_"):
            estimator.feature_names_in_ = self.feature_names_in_
        return estimator

    @property
    def n_splits_(self) -> int:
        return int(self.search_.scores.shape[-1])

    @property
    def cv_results_(self) -> dict[str, Any]:
        """GridSearchCV's columns, in its order of cells, without the times."""
        found = self.search_
        cells, table = found.cells, found.scores.reshape(-1, self.n_splits_)
        losses = -np.nan_to_num(table.mean(1), nan=-np.inf)
        return {
            **{f"param_{name}": _column([cell[name] for cell in cells]) for name in found.axes},
            "params": cells,
            **{f"split{fold}_test_score": column for fold, column in enumerate(table.T)},
            "mean_test_score": table.mean(1),
            "std_test_score": table.std(1),
            "rank_test_score": 1 + np.sort(losses).searchsorted(losses),
        }


@dataclass(kw_only=True, repr=False, eq=False)
class SVCCV(_Tuned, _KernelClassifier):
    """`SVC` with the C and gamma that score best in cross-validation.

    `Cs` and `gammas` list the values to try, or count them. By default they come from the data's
    scale, and grow while the best lies on an edge. `cv` and `scoring` are GridSearchCV's,
    except that the default score, accuracy, counts `class_weight`.
    """

    _formulation = "svc"
    _plain = SVC


@dataclass(kw_only=True, repr=False, eq=False)
class SVRCV(Regressor, _Tuned):
    """`SVR` with the C and gamma that score best in cross-validation. See `SVCCV`."""

    _formulation = "svr"
    _plain = SVR
    epsilon: float = 0.1


def _checked_rows(X: Any, y: Any, weights: Any, settings: SvmSettings) -> Block:
    """Faults are named here, by their place in the whole data and not in some fold."""
    training = prepare(X, y, weights, settings)
    X, n_rows = training.X, len(training.y)
    if settings.kernel == "precomputed":
        checked_asymmetry(X := dense_kernel(X, (n_rows, n_rows)))
    y = as_labels(y, n_rows) if settings.classifies else training.y
    return Block(X, y, None if weights is None else training.weights)


def _values(name: str, given: Any, rows: Block, settings: SvmSettings) -> list[Any]:
    if given is None or (isinstance(given, Integral) and int(given) > 0):
        return default_values(name, rows, settings, int(given or 0))
    if isinstance(given, str) or not np.iterable(given) or not len(values := list(given)):
        raise InputError(f"The '{name}s' parameter must list values, or count them; got {given!r}.")
    for value in values:
        replace(settings, **{name: value})  # It refuses a bad one.
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _column(values: list[Any]) -> Any:
    return np.array(values, None if all(isinstance(value, Real) for value in values) else object)


def _holding(model: KernelModel, plain: type[SVC | SVR], parameters: dict[str, Any]) -> SVC | SVR:
    estimator = plain(**parameters, C=model.settings.C, gamma=model.settings.gamma)
    estimator.model_ = model
    return estimator


@dataclass(frozen=True)
class _Scorer:
    """One of scikit-learn's scorers, as a function of a core model."""

    scorer: Any
    plain: type[SVC | SVR]
    parameters: dict[str, Any]

    def __call__(self, model: KernelModel, rows: Block, **metadata: Any) -> Any:
        return self.scorer(_holding(model, self.plain, self.parameters), rows.X, rows.y, **metadata)
