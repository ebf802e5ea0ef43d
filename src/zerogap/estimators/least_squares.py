"""LinearRegression and Ridge, with scikit-learn's parameters and fitted attributes."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from zerogap.arrays import Floats
from zerogap.data.validation import is_dask
from zerogap.errors import InputError
from zerogap.estimators.base import Estimator, Regressor, only_column
from zerogap.inference.covariance import classical, infer
from zerogap.least_squares import routes
from zerogap.least_squares.factor import EPSILON
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.runtime.device import on_host

if TYPE_CHECKING:
    from zerogap.inference.result import Inference
    from zerogap.inference.summary import Summary

# scikit-learn's solvers all seek the same optimum. LSQR takes the steps of conjugate gradients, and
# its Cholesky, like our default, moves on to a stabler route where it must.
_SAME_SOLVERS = {"sparse_cg": "cg", "lsqr": "cg"} | dict.fromkeys(
    ("cholesky", "sag", "saga", "lbfgs"), "auto"
)
_SAME_SQUARES = 1e-9  # Relative to the spread of y: two fits to the same rows agree this well.


class LeastSquaresEstimator(MultiOutputMixin, Regressor, Estimator[LeastSquaresModel]):  # type: ignore[misc]
    coef_: Floats
    intercept_: float | Floats

    def predict(self, X: Any) -> Floats:
        return self._applied("predict", X)

    def _attributes(self, model: LeastSquaresModel) -> dict[str, Any]:
        return {
            "n_features_in_": model.n_features,
            "certificate_": model.certificate,
            "solver_": model.solver,
        }

    def _coefficients(self, model: LeastSquaresModel) -> dict[str, Any]:
        return {"coef_": model.coef, "intercept_": model.intercept}

    def _edited(self, model: LeastSquaresModel) -> LeastSquaresModel:
        coef, intercept = np.asarray(self.coef_, float), np.asarray(self.intercept_, float)
        return replace(model, coef=coef, intercept=intercept[()])

    def _targets(self, y: Any) -> Any:
        """As scikit-learn's ridge estimators do, take a single column for a vector."""
        y = y if is_dask(y) else np.asarray(on_host(self._required(y)))
        return only_column(y) if y.shape[1:] == (1,) else y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _Solved(LeastSquaresEstimator):
    """What LinearRegression and Ridge share."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._adopt(routes.fit(X, self._targets(y), sample_weight, self._settings()), X)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The answer is that of one `fit` to all of them, and none are kept."""
        earlier = self._checked(X) if hasattr(self, "model_") else None
        model = routes.partial_fit(earlier, X, self._targets(y), sample_weight, self._settings())
        if earlier is None:
            return self._adopt(model, X)
        self.model_ = model
        return self

    @property
    def trace_(self) -> Any:
        """The path that "gd" or "newton" took; with several targets, one for each."""
        if not (traces := self.model_.traces):
            raise AttributeError("Only solver='gd' and solver='newton' keep a trace.")
        return traces[0] if self.model_.coef.ndim == 1 else traces

    def _settings(self, alpha: Any = 0.0) -> LeastSquaresSettings:
        solver: Any = _SAME_SOLVERS.get(str(self.solver), self.solver)
        return LeastSquaresSettings(
            alpha,
            self.fit_intercept,
            self.positive,
            solver,
            self.learning_rate,
            self.max_iter,
            self.tol,
            self.n_jobs,
            self.device,
        )

    def _attributes(self, model: LeastSquaresModel) -> dict[str, Any]:
        return super()._attributes(model) | {"n_iter_": model.iterations}


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegression(_Solved):
    """Ordinary or weighted least squares. X is never copied or changed, whatever `copy_X`."""

    fit_intercept: bool = True
    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    positive: bool = False
    solver: str = "auto"
    learning_rate: float | None = None
    max_iter: int | None = None
    device: str = "cpu"

    @property
    def rank_(self) -> int | None:
        return self.model_.certificate.rank

    @property
    def singular_(self) -> Floats:
        """The singular values of X, centred if there is an intercept."""
        if (values := self.model_.singular()) is None:
            raise AttributeError("This X was too large to factor, so it has no singular values.")
        return values

    @property
    def dependent_columns_(self) -> list[Any]:
        """The names, or else the positions, of the columns whose coefficients are undetermined."""
        names = getattr(self, "feature_names_in_", range(self.model_.n_features))
        return [names[place - 1] for place in self.model_.unidentified if place > 0]

    def inference(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, **errors: Any
    ) -> "Inference":
        """Standard errors and tests. Any but the classical ones need the fitted rows again.

        `errors` are `cov_type`, `cluster`, `maxlags`, `use_t` and `freq_weights`, as for `zg.ols`.
        """
        names = getattr(self, "feature_names_in_", None)
        if X is None:
            if errors not in ({}, {"cov_type": "nonrobust"}):
                raise InputError(f"{', '.join(errors)} needs the fitted rows: pass X and y too.")
            return classical(self.model_, names)
        model = self._checked(X)
        settings = replace(model.settings, solver="auto", learning_rate=None)
        found = infer(X, self._required(y), sample_weight, settings, names=names, **errors)
        spread = found.ssr + found.ess + EPSILON * float(np.vdot(y, y))
        if abs(found.ssr - model.residual_squares[0]) > _SAME_SQUARES * spread:
            raise InputError("These are not the rows and weights that the model was fitted to.")
        return found

    def summary(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        alpha: float = 0.05,
        **errors: Any,
    ) -> "Summary":
        """The table of `inference`."""
        return self.inference(X, y, sample_weight, **errors).summary(alpha)

    def _targets(self, y: Any) -> Any:
        return self._required(y)


@dataclass(repr=False, eq=False)
class Ridge(_Solved):
    """Least squares with the penalty α‖coef‖². No solver is random, so `random_state` is idle."""

    alpha: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None
    learning_rate: float | None = None
    n_jobs: int | None = None
    device: str = "cpu"

    def _settings(self, alpha: Any = 0.0) -> LeastSquaresSettings:
        return super()._settings(penalties(self.alpha))


def penalties(alpha: Any) -> Any:
    """One number, or a tuple of one for each target."""
    if isinstance(alpha, float):
        return alpha
    alphas = np.ravel(alpha).tolist()
    return alphas[0] if len(alphas) == 1 else tuple(alphas)
