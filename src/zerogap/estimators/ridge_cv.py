"""RidgeCV, with scikit-learn's parameters and fitted attributes."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from operator import add
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, Dataset
from zerogap.data.distributed import dataset_of
from zerogap.data.validation import require_finite
from zerogap.errors import InputError
from zerogap.estimators.least_squares import LeastSquaresEstimator, Ridge, penalties
from zerogap.estimators.search import Metadata, Searching
from zerogap.least_squares import routes
from zerogap.least_squares.factor import targets_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.ridge_path import leave_one_out, leave_one_out_of
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.tuning.folds import r2_for, rows_at


class _Echo(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge predictions that are already made."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions


@dataclass(repr=False, eq=False)
class RidgeCV(Searching, LeastSquaresEstimator):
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

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Score each alpha, then fit all the rows with the best. `groups` are for `cv`.

        `params` are metadata that scikit-learn routes to `cv` and `scoring`.
        """
        alphas = tuple(np.ravel(self.alphas).tolist())
        settings = LeastSquaresSettings(alphas, self.fit_intercept, n_jobs=self.n_jobs)
        if not alphas or (self.cv is None and min(alphas) == 0):
            raise InputError(f"The 'alphas' parameter must be positive numbers; got {alphas!r}.")
        if self.gcv_mode not in (None, "auto", "svd", "eigen"):  # They all give the same errors.
            raise InputError("The 'gcv_mode' parameter must be None, 'auto', 'svd' or 'eigen'.")
        if groups is not None and self.cv is None:
            raise InputError("Leaving one row out ignores groups: set cv=LeaveOneGroupOut().")
        if (dataset := dataset_of(X, self._targets(y), sample_weight)) is not None:
            return self._adopt(self._by_passes(dataset, np.array(alphas, float), settings), X)
        block = routes.checked_block(X, self._targets(y), sample_weight)
        search = self._leave_one_out if self.cv is None else self._folds
        metadata = self._metadata(block, groups, params)
        scores, refit = search(
            block, np.array(alphas, float), replace(settings, alpha=0.0), metadata
        )
        if self.store_cv_results and np.ndim(y) > block.y.ndim:  # A column, taken for a vector.
            self.cv_results_: Floats = self.cv_results_[:, None]
        self.best_score_ = np.fmax.reduce(scores, axis=-1)
        if np.isnan(self.best_score_).any():
            warnings.warn(
                "The held-out score is NaN for every alpha, so the first is used.", stacklevel=2
            )
        best = np.argmax(scores == self.best_score_[..., None], axis=-1)
        settings = replace(settings, alpha=penalties(np.take(alphas, best)))
        model = refit(settings) if refit and np.ndim(scores) == 1 else None
        if model is None or not model.certificate.ok:
            model = routes.fit_block(block, settings)
        return self._adopt(routes.warned(model), X)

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
        return routes.fit_dataset(dataset, replace(settings, alpha=alphas[np.nanargmin(squares)]))

    def _leave_one_out(
        self, block: Block, alphas: Floats, settings: LeastSquaresSettings, metadata: Metadata
    ) -> Any:
        """A score for each alpha, or a row of them for each target; and `LeftOut.refit`."""
        if (len(block.y) if block.weights is None else np.count_nonzero(block.weights)) < 2:
            if self.store_cv_results:
                self.cv_results_ = np.full((*block.y.shape, len(alphas)), np.nan)
            return np.full(len(alphas), np.nan), None
        keep = self.store_cv_results or self.scoring is not None
        squares, _, errors, refit = leave_one_out(block, alphas, settings, keep)
        apart = self.alpha_per_target and block.y.ndim == 2
        if self.scoring is None:
            scores = -(squares if apart else squares.mean(axis=0)) / len(block.y)
            weights = 1.0 if block.weights is None else block.weights[:, None, None]
            results = weights * np.square(np.concatenate(errors)) if keep else None
        else:
            results = targets_of(block)[:, :, None] - np.concatenate(errors)
            parts = range(results.shape[1]) if apart else [0 if block.y.ndim == 1 else slice(None)]
            scores = np.array([self._scored(block, results, part, metadata) for part in parts])
            scores = scores if apart else scores[0]
        if self.store_cv_results and results is not None:
            self.cv_results_ = results.reshape(*block.y.shape, -1)
        return scores, refit

    def _scored(
        self, block: Block, predictions: Floats, targets: Any, metadata: Metadata
    ) -> list[float]:
        scorer, y = self._scorer(), targets_of(block)[:, targets]
        by_alpha = np.moveaxis(predictions[:, targets], -1, 0)
        return [scorer(_Echo(), predicted, y, **metadata.scorer) for predicted in by_alpha]

    def _folds(
        self, block: Block, alphas: Floats, settings: LeastSquaresSettings, metadata: Metadata
    ) -> Any:
        for name in ("store_cv_results", "alpha_per_target"):
            if getattr(self, name):
                raise InputError(f"The '{name}' parameter goes with leave-one-out only: cv=None.")
        require_finite(block.X, "X")  # Here a row has its own number, and not its fold's.
        splits = self._splits(block, metadata)
        scorer: Any = r2_for(block, splits) if self.scoring is None else self._scorer()
        scores = np.empty((len(alphas), len(splits)))
        for fold, split in enumerate(splits):
            training, held_out = (rows_at(block, at) for at in split)
            extra = metadata.for_scorer(split[1], len(block.y))
            for place, alpha in enumerate(alphas):
                ridge = Ridge(alpha, fit_intercept=self.fit_intercept, n_jobs=self.n_jobs)
                ridge.fit(training.X, training.y, training.weights)
                if self.scoring is None:
                    scores[place, fold] = scorer(ridge, held_out)
                else:
                    scores[place, fold] = scorer(ridge, held_out.X, held_out.y, **extra)
        return scores.mean(axis=1), None
