"""The table of models. Importing it imports no solver.

Verifying, explaining, exporting, tuning and the command line look a model up here, by
`CoreModel.kind` or by name, and reach its solver through its `Family`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, cast

if TYPE_CHECKING:
    from zerogap.arrays import Matrix
    from zerogap.certificate import Certificate
    from zerogap.data.dataset import Block, Dataset
    from zerogap.model import CoreModel
    from zerogap.runtime.progress import Control, OnProgress

Task = Literal["regression", "classification", "novelty_detection"]
Fits = Iterator[tuple["CoreModel", bool]]  # Each model, and whether it reached its tolerance.


class Fold(NamedTuple):
    """What a cross-validation hands to `Family.fit_path`."""

    rows: "Block"  # To fit.
    held_out: "Matrix"  # What the models will be asked to predict.
    control: "Control"
    distances: Any  # Squared distances that the folds of a kernel model share, or None.


class Family(Protocol):
    """A module that solves the models of one problem class. It ignores what it cannot use of
    `warm_start` and `on_progress`."""

    def settings(self, kind: str, **chosen: Any) -> Any:
        """Checked settings, with the kind's defaults for the parameters that are not chosen."""

    def fit(
        self,
        X: Any,
        y: Any,
        weights: Any,
        settings: Any,
        *,
        warm_start: "CoreModel | None" = None,
        on_progress: "OnProgress | None" = None,
    ) -> "CoreModel":
        """Fit to data as users give it."""

    def fit_dataset(
        self,
        dataset: "Dataset",
        settings: Any,
        *,
        warm_start: "CoreModel | None" = None,
        on_progress: "OnProgress | None" = None,
    ) -> "CoreModel":
        """The same fit, by passes over rows that lie anywhere."""

    def fit_path(self, fold: Fold, path: Sequence[Any]) -> Fits:
        """Fit each of several settings, along which one parameter rises."""

    def verify(self, model: Any, X: Any, y: Any, weights: Any) -> "Certificate":
        """The certificate, recomputed from the model and the data alone."""


class AlphaChooser(Protocol):
    """What a `Family` offers besides if one of its models has the parameter `alphas`."""

    def with_best_alpha(
        self, settings: Any, rows: "Block | Dataset", alphas: Sequence[float] | None
    ) -> Any:
        """The settings with the penalty that does best on held-out rows."""


class L1Penalised(Protocol):
    """What a `Family` offers besides if a large enough `alpha` makes every coefficient zero."""

    def alphas_to_tune(self, rows: "Block", settings: Any) -> list[float]:
        """A rising grid that ends about there."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    kind: str
    title: str
    task: Task
    estimator: str  # Its class in `zerogap`.
    module: str  # Its `Family`.
    parameters: frozenset[str]  # Those that have an effect on it.
    # What a cross-validation varies, the path's own parameter first. Any that is not among the
    # `parameters` keeps its value.
    searched: tuple[str, ...]
    # What `zerogap fit` does with a table.
    streams: bool = False  # It can go by passes over the file, holding one batch of rows.
    few_passes: bool = False  # So few that streaming costs little, and begins early.
    standardises: bool = False  # Its features are standardised by default.
    formulas: bool = False  # It takes a formula.
    standard_errors: bool = False  # Then each category has a baseline, and units are kept.

    @property
    def name(self) -> str:
        """As the command line spells it."""
        return self.kind.replace("_", "-")

    @property
    def family(self) -> Family:
        return cast(Family, import_module(self.module))

    @property
    def classifies(self) -> bool:
        return self.task == "classification"

    @property
    def needs_targets(self) -> bool:
        return self.task != "novelty_detection"

    def settings(self, **chosen: Any) -> Any:
        return self.family.settings(self.kind, **chosen)


LEAST_SQUARES, SVM = "zerogap.least_squares.family", "zerogap.svm.family"
KERNEL_RIDGE = "zerogap.kernel_ridge.family"
LASSO = "zerogap.lasso.family"
QUANTILE = "zerogap.quantiles.family"

_ANY = frozenset({"tol", "max_iter", "n_jobs", "device"})
_SQUARES = _ANY | {"fit_intercept", "positive", "solver", "learning_rate"}
_SVM = _ANY | {"max_time", "random_state", "warm_start", "verbose"}
_KERNEL_SVM = _SVM | {"kernel", "gamma", "degree", "coef0", "shrinking", "cache_size"}
_KERNEL_SVC = _KERNEL_SVM | {"class_weight", "probability", "break_ties"}
_LINEAR_SVM = _SVM | {"C", "loss", "fit_intercept", "intercept_scaling"}
_LASSO = frozenset({"tol", "max_iter", "n_jobs", "fit_intercept", "positive", "penalty_factor"})
_LASSO_CV = _LASSO | {"alphas", "eps", "rule"}

_least_squares = partial(
    ModelSpec,
    task="regression",
    module=LEAST_SQUARES,
    searched=("alpha",),
    streams=True,
    few_passes=True,
    formulas=True,
)
_lasso = partial(_least_squares, module=LASSO, standardises=True)
_quantile = partial(
    ModelSpec,
    task="regression",
    module=QUANTILE,
    estimator="QuantileRegressor",
    parameters=_ANY - {"device"} | {"quantile", "alpha", "fit_intercept", "max_time"},
    searched=("alpha",),
    formulas=True,
)
_svm = partial(ModelSpec, module=SVM, standardises=True)

_SPECS = (
    _least_squares(
        kind="least_squares",
        title="Least squares",
        estimator="LinearRegression",
        parameters=_SQUARES,
        standard_errors=True,
    ),
    _least_squares(
        kind="ridge", title="Ridge regression", estimator="Ridge", parameters=_SQUARES | {"alpha"}
    ),
    _least_squares(
        kind="ridge_cv",
        title="Ridge regression with the best alpha",
        estimator="RidgeCV",
        parameters=frozenset({"fit_intercept", "alphas", "n_jobs", "device"}),
    ),
    ModelSpec(
        kind="kernel_ridge",
        title="Kernel ridge regression",
        task="regression",
        estimator="KernelRidge",
        module=KERNEL_RIDGE,
        parameters=(_ANY - {"device"})
        | {"kernel", "gamma", "degree", "coef0", "n_centers"}
        | {"alpha", "fit_intercept", "random_state"},
        searched=("alpha", "gamma"),
        standardises=True,
    ),
    _lasso(
        kind="lasso", title="Lasso", estimator="Lasso", parameters=_LASSO | {"alpha", "warm_start"}
    ),
    _lasso(
        kind="elastic_net",
        title="Elastic net",
        estimator="ElasticNet",
        parameters=_LASSO | {"alpha", "warm_start", "l1_ratio"},
    ),
    _lasso(
        kind="lasso_cv",
        title="Lasso with the best alpha",
        estimator="LassoCV",
        parameters=_LASSO_CV,
    ),
    _lasso(
        kind="elastic_net_cv",
        title="Elastic net with the best alpha",
        estimator="ElasticNetCV",
        parameters=_LASSO_CV | {"l1_ratio"},
    ),
    _quantile(kind="quantile", title="Quantile regression", standard_errors=True),
    _quantile(
        kind="quantile_lasso", title="Quantile regression with an L1 penalty", standardises=True
    ),
    _svm(
        kind="svc",
        title="Support vector classifier",
        task="classification",
        estimator="SVC",
        parameters=_KERNEL_SVC | {"C", "n_centers"},
        searched=("C", "gamma"),
    ),
    _svm(
        kind="nu_svc",
        title="ν-support vector classifier",
        task="classification",
        estimator="NuSVC",
        parameters=_KERNEL_SVC | {"nu"},
        searched=("nu", "gamma"),
    ),
    _svm(
        kind="svr",
        title="Support vector regression",
        task="regression",
        estimator="SVR",
        parameters=_KERNEL_SVM | {"C", "epsilon", "n_centers"},
        searched=("C", "gamma"),
    ),
    _svm(
        kind="nu_svr",
        title="ν-support vector regression",
        task="regression",
        estimator="NuSVR",
        parameters=_KERNEL_SVM | {"C", "nu"},
        searched=("C", "gamma"),
    ),
    _svm(
        kind="one_class",
        title="One-class support vector machine",
        task="novelty_detection",
        estimator="OneClassSVM",
        parameters=_KERNEL_SVM | {"nu"},
        searched=(),
    ),
    _svm(
        kind="linear_svc",
        title="Linear support vector classifier",
        task="classification",
        estimator="LinearSVC",
        parameters=_LINEAR_SVM | {"penalty", "class_weight"},
        searched=("C",),
        streams=True,
    ),
    _svm(
        kind="linear_svr",
        title="Linear support vector regression",
        task="regression",
        estimator="LinearSVR",
        parameters=_LINEAR_SVM | {"epsilon"},
        searched=("C",),
        streams=True,
    ),
)
MODELS = {spec.kind: spec for spec in _SPECS}
