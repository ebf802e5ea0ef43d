"""RidgeCV, with scikit-learn's parameters and fitted attributes."""

from dataclasses import KW_ONLY, dataclass, replace
from operator import add
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.estimators.least_squares import LeastSquaresEstimator, Ridge, penalties
from zerogap.least_squares import fitting
from zerogap.least_squares.factor import targets_of
from zerogap.least_squares.leave_one_out import leave_one_out, leave_one_out_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.matrix.dataset import Block, Dataset
from zerogap.matrix.elsewhere import dataset_of


class _Echo(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge predictions that are already made."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions


@dataclass(repr=False, eq=False)
class RidgeCV(LeastSquaresEstimator):
    """Ridge at the best of `alphas`: by exact leave-one-out, or by the folds of `cv`."""

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        alphas = tuple(np.ravel(self.alphas).tolist())
        settings = LeastSquaresSettings(alphas, self.fit_intercept, n_jobs=self.n_jobs)
        if not alphas or (self.cv is None and min(alphas) == 0):
            raise InputError(f"The 'alphas' parameter must be positive numbers; got {alphas!r}.")
        if self.gcv_mode not in (None, "auto", "svd", "eigen"):  # They all give the same errors.
            raise InputError("The 'gcv_mode' parameter must be None, 'auto', 'svd' or 'eigen'.")
        if (dataset := dataset_of(X, self._targets(y), sample_weight)) is not None:
            return self._adopt(self._by_passes(dataset, np.array(alphas, float), settings), X)
        block = fitting.checked_block(X, self._targets(y), sample_weight)
        search = self._leave_one_out if self.cv is None else self._folds
        scores, refit = search(block, np.array(alphas, float), replace(settings, alpha=0.0))
        self.best_score_ = np.nanmax(scores, axis=-1)
        settings = replace(settings, alpha=penalties(np.take(alphas, np.nanargmax(scores, -1))))
        model = refit(settings) if refit and np.ndim(scores) == 1 else None
        if model is None or not model.certificate.ok:
            model = fitting.fit_block(block, settings)
        return self._adopt(fitting.warned(model), X)

    def _attributes(self, model: LeastSquaresModel) -> dict[str, Any]:
        return super()._attributes(model) | {"alpha_": np.array(model.settings.alpha, float)[()]}

    def _by_passes(
        self, dataset: Dataset, alphas: Floats, settings: LeastSquaresSettings
    ) -> LeastSquaresModel:
        for name in ("cv", "scoring", "store_cv_results", "alpha_per_target"):
            if getattr(self, name) not in (None, False):
                raise InputError(f"The '{name}' parameter needs all the rows in memory at once.")
        squares = leave_one_out_of(dataset, alphas, settings).squares.mean(axis=0)
        self.best_score_ = -np.nanmin(squares) / dataset.reduce(lambda block: len(block.y), add)
        return fitting.fit_dataset(dataset, replace(settings, alpha=alphas[np.nanargmin(squares)]))

    def _leave_one_out(self, block: Block, alphas: Floats, settings: LeastSquaresSettings) -> Any:
        """A score for each alpha, or a row of them for each target; and `LeftOut.refit`."""
        if (len(block.y) if block.weights is None else np.count_nonzero(block.weights)) < 2:
            raise InputError("Leaving one out needs at least two rows, but there is 1 sample.")
        keep = self.store_cv_results or self.scoring is not None
        squares, errors, refit = leave_one_out(block, alphas, settings, keep)
        apart = self.alpha_per_target and block.y.ndim == 2
        if self.scoring is None:
            scores = -(squares if apart else squares.mean(axis=0)) / len(block.y)
            weights = 1.0 if block.weights is None else block.weights[:, None, None]
            results = weights * np.square(np.concatenate(errors)) if keep else None
        else:
            results = targets_of(block)[:, :, None] - np.concatenate(errors)
            parts = range(results.shape[1]) if apart else [0 if block.y.ndim == 1 else slice(None)]
            scores = np.array([self._scored(block, results, part) for part in parts])
            scores = scores if apart else scores[0]
        if self.store_cv_results and results is not None:
            self.cv_results_ = results.reshape(*block.y.shape, -1)
        return scores, refit

    def _scored(self, block: Block, predictions: Floats, targets: Any) -> list[float]:
        from sklearn.metrics import get_scorer

        scorer, y = get_scorer(self.scoring), targets_of(block)[:, targets]
        weights = {} if block.weights is None else {"sample_weight": block.weights}
        by_alpha = np.moveaxis(predictions[:, targets], -1, 0)
        return [scorer(_Echo(), predicted, y, **weights) for predicted in by_alpha]

    def _folds(self, block: Block, alphas: Floats, settings: LeastSquaresSettings) -> Any:
        from sklearn.model_selection import GridSearchCV

        for name in ("store_cv_results", "alpha_per_target"):
            if getattr(self, name):
                raise InputError(f"The '{name}' parameter goes with leave-one-out only: cv=None.")
        ridge = Ridge(fit_intercept=settings.fit_intercept, n_jobs=settings.n_jobs)
        search = GridSearchCV(
            ridge,
            {"alpha": alphas},
            cv=self.cv,
            scoring=self.scoring,
            refit=False,
            error_score="raise",
        )
        weights = {} if block.weights is None else {"sample_weight": block.weights}
        return search.fit(block.X, block.y, **weights).cv_results_["mean_test_score"], None
