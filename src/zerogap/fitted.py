"""The one place that unwraps a fitted model, and that turns users' data into its core's rows.

`as_fitted` takes a core model, a wrapper of ours (an estimator, a model of a table, a model that
goes by LIBSVM's indices, a result of `ols`), or one of scikit-learn's kernel SVMs, alone or inside
pipelines and searches. A wrapper of ours declares itself by a method, `_as_fitted`.
scikit-learn's objects are read by their attributes, so that it is never imported.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeGuard, runtime_checkable

import numpy as np

from zerogap import pipelines
from zerogap.arrays import Array
from zerogap.data.distributed import collected
from zerogap.data.validation import as_matrix, as_weights, column_names
from zerogap.errors import InputError
from zerogap.model import CoreModel
from zerogap.registry import MODELS, SVM, ModelSpec

if TYPE_CHECKING:
    from zerogap.certificate import Certificate
    from zerogap.formats.libsvm.model import LibsvmModel
    from zerogap.formula.design import Design
    from zerogap.inference.estimates import Estimates
    from zerogap.inference.formula_result import FormulaResult
    from zerogap.inference.panel import Panel
    from zerogap.svm.models import KernelModel
    from zerogap.tables.encoding import Encoding
    from zerogap.tables.recipe import Recipe
    from zerogap.tuning.search import Search

_SKLEARN_SVMS = {
    spec.estimator: spec
    for spec in MODELS.values()
    if spec.module == SVM and "kernel" in spec.parameters
}


class CoreRows(NamedTuple):
    """Data as a core model reads it."""

    core: Any  # The `CoreModel` for these rows, which may tell what a foreign model's file did not.
    X: Any
    y: Any
    weights: Any
    kept: Array | None = None  # Of a table: which rows lack nothing, and so are here.
    names: Sequence[Any] | None = None  # Of X's columns, where they are known.
    steps: tuple[str, ...] = ()  # The transforms of a pipeline that made X.

    def with_a_feature(self) -> "CoreRows":
        """A model of an intercept alone, as from ``y ~ 1``, is that of a column of ones."""
        if self.names is None or len(self.names) or self.core.n_features:
            return self
        settings = replace(self.core.settings, fit_intercept=False)
        core = replace(self.core, coef=self.core.theta, intercept=0.0, settings=settings)
        return self._replace(core=core, X=np.ones((self.X.shape[0], 1)), names=["Intercept"])


class FeatureMap:
    """From users' data to a core model's features. This one takes them as they are."""

    @property
    def names(self) -> Sequence[str] | None:
        return None

    @property
    def targets(self) -> Sequence[str] | None:
        return None

    def rows(self, given: CoreRows, training: bool) -> CoreRows:
        return given


@dataclass(frozen=True, eq=False)
class NamedColumns(FeatureMap):
    """An estimator's: as they are, but a frame must have the columns of the fit, in order."""

    columns: Sequence[str] | None

    @property
    def names(self) -> Sequence[str] | None:
        return self.columns

    def rows(self, given: CoreRows, training: bool) -> CoreRows:
        found = column_names(given.X)
        if self.columns is not None and found is not None and list(found) != list(self.columns):
            raise InputError(
                f"The model was fitted to the columns {list(self.columns)}, "
                f"but X has {list(found)}."
            )
        return given


@dataclass(frozen=True, eq=False)
class TableColumns(FeatureMap):
    """A frame or a path, whose columns go by name and may hold the targets and weights too."""

    recipe: "Recipe"

    @property
    def names(self) -> Sequence[str]:
        return self.recipe.encoding.feature_names

    @property
    def targets(self) -> Sequence[str] | None:
        return None if self.recipe.target is None else [self.recipe.target.name]

    def rows(self, given: CoreRows, training: bool) -> CoreRows:
        X, y, weights = collected(X=given.X, y=given.y, sample_weight=given.weights)
        table = self.recipe.training_data(X) if training and y is None else self.recipe.features(X)
        y = table.y if y is None else _kept(y, table.kept)
        weights = table.weights if weights is None else _kept(weights, table.kept)
        return CoreRows(given.core, table.X, y, weights, table.kept, self.names)


@dataclass(frozen=True, eq=False)
class FormulaTerms(FeatureMap):
    """A frame, which holds the response too. Without one, the rows that were fitted."""

    result: "FormulaResult"

    @property
    def names(self) -> Sequence[str]:
        return self.result.design.feature_names

    @property
    def targets(self) -> Sequence[str]:
        return [self.result.design.response]

    def rows(self, given: CoreRows, training: bool) -> CoreRows:
        if given.X is None:
            own = self.result.block
            return CoreRows(given.core, own.X, own.y, own.weights, None, self.names)
        X, y, weights = collected(X=given.X, y=given.y, sample_weight=given.weights)
        if y is not None:  # X is then the design matrix itself.
            return CoreRows(given.core, X, y, weights, None, self.names)
        if training:
            return CoreRows(given.core, *self.result._training_rows(X, weights), self.names)
        X, y, kept = self.result.design.rows(X)
        weights = None if weights is None else _kept(weights, kept)
        return CoreRows(given.core, X, y, weights, kept, self.names)


@dataclass(frozen=True, eq=False)
class LibsvmIndices(FeatureMap):
    """`LibsvmData` or an array of any width, whose columns go by LIBSVM's indices."""

    model: "LibsvmModel"

    @property
    def names(self) -> Sequence[str]:
        return [f"x{index}" for index in self.model.features]

    def rows(self, given: CoreRows, training: bool) -> CoreRows:
        y = getattr(given.X, "y", None) if given.y is None else given.y
        has_targets = y is not None or not MODELS[given.core.kind].needs_targets
        if training and self.model.is_bare and has_targets:
            core, X = self.model.recovered(given.X, y)
        else:
            core, X = self.model.aligned(given.X)
        return given._replace(core=core, X=X, y=y)


class _SklearnRows(NamedColumns):
    """scikit-learn's SVMs leave out some of what their training rows tell."""

    def rows(self, given: CoreRows, training: bool) -> CoreRows:
        model: KernelModel = super().rows(given, training).core
        X = as_matrix(given.X)
        if callable(model.kernel.name):  # It keeps neither the vectors nor their width.
            vectors = X[model.support.clip(max=X.shape[0] - 1)]
            model = replace(model, n_features=X.shape[1], support_vectors=vectors)
        elif not model.kernel.is_given and given.weights is not None:
            # It numbers the rows as if those of no weight were not there.
            weighted = np.flatnonzero(np.asarray(as_weights(given.weights, X.shape[0])))
            model = replace(model, support=weighted.take(model.support, mode="clip"))
        return given._replace(core=model)


def _kept(values: Any, kept: Array) -> Array:
    """The values of the rows of a table that lack nothing."""
    if len(values) != len(kept):
        raise InputError(f"The table has {len(kept)} rows, but {len(values)} values came with it.")
    return np.asarray(values)[kept]


@dataclass(frozen=True, eq=False)
class Fitted:
    """A core model, and all that its wrappers know besides."""

    core: CoreModel
    features: FeatureMap = field(default_factory=FeatureMap)
    inference: "Estimates | None" = None  # Standard errors that came with the fit.
    search: "Search | None" = None  # The cross-validation that chose its settings.
    pipeline: object | None = None  # scikit-learn's pipeline or search around it.

    @property
    def spec(self) -> ModelSpec:
        return MODELS[self.core.kind]

    @property
    def encoding(self) -> "Encoding | None":
        """How a table's columns become the features, with their centres and scales."""
        return self.features.recipe.encoding if isinstance(self.features, TableColumns) else None

    @property
    def libsvm(self) -> "LibsvmModel | None":
        """What a file of LIBSVM or LIBLINEAR says besides the core model."""
        return self.features.model if isinstance(self.features, LibsvmIndices) else None

    def rows(
        self, X: Any, y: Any = None, weights: Any = None, *, training: bool = True
    ) -> CoreRows:
        """`training` says that this is the data of the fit, and not rows to be predicted."""
        if self.pipeline is None:
            given = CoreRows(self.core, X, y, weights, names=column_names(X))
        else:
            X, y, weights = collected(X=X, y=y, sample_weight=weights)
            X, names, steps = pipelines.transformed(self.pipeline, X, y, training)
            given = CoreRows(self.core, X, y, weights, names=names, steps=steps)
        return self.features.rows(given, training).with_a_feature()


@runtime_checkable
class Wrapper(Protocol):
    def _as_fitted(self) -> Fitted: ...


@runtime_checkable
class PanelFit(Protocol):
    """A result of `ols`, or a model of a table, that may have absorbed effects or instruments.

    With them its core model is of transformed rows, so `as_fitted` refuses it by name.
    """

    @property
    def panel(self) -> "Panel | None": ...

    @property
    def design(self) -> "Design": ...

    def _verify_panel(self, data: Any, y: Any, weights: Any) -> "Certificate": ...


def is_panel(model: object) -> TypeGuard[PanelFit]:
    return isinstance(model, PanelFit) and model.panel is not None


def as_fitted(model: object) -> Fitted:
    """Raises `InputError` for anything that is not a fitted model."""
    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class: give a fitted instance of it.")
    final = pipelines.final_model(model)
    if isinstance(final, Wrapper):
        fitted = final._as_fitted()
    elif isinstance(final, CoreModel):
        fitted = Fitted(final)
    else:
        fitted = _from_sklearn(final)
    return fitted if final is model else replace(fitted, pipeline=model)


def _from_sklearn(estimator: Any) -> Fitted:
    from zerogap.kernels.functions import Kernel
    from zerogap.svm.models import KernelModel, core_coefficients

    names = [cls.__name__ for cls in type(estimator).__mro__ if "sklearn" in cls.__module__]
    spec = next((_SKLEARN_SVMS[name] for name in names if name in _SKLEARN_SVMS), None)
    if spec is None:
        raise InputError(
            f"This takes zerogap's models and scikit-learn's {', '.join(_SKLEARN_SVMS)}; "
            f"got {type(estimator).__name__}."
        )
    stated = estimator.get_params(deep=False)
    chosen = {name: stated[name] for name in {"C", "nu", "epsilon", "kernel", "tol"} & set(stated)}
    support, vectors = estimator.support_.astype(np.intp), estimator.support_vectors_
    if spec.classifies:
        classes, n_support = estimator.classes_, estimator.n_support_
        chosen["class_weight"] = dict(zip(classes.tolist(), estimator.class_weight_, strict=True))
    else:  # scikit-learn's own count can then be uninitialised memory.
        classes, n_support = None, [len(support)]
    core = KernelModel(
        settings=spec.settings(**chosen),
        n_features=getattr(estimator, "n_features_in_", 0),
        classes=classes,
        kernel=Kernel(estimator.kernel, float(estimator._gamma), estimator.degree, estimator.coef0),
        support=support,
        support_vectors=vectors if 0 in vectors.shape else as_matrix(vectors),
        n_support=np.array(n_support, np.intp),
        **core_coefficients(estimator),
    )
    return Fitted(core, _SklearnRows(getattr(estimator, "feature_names_in_", None)))
