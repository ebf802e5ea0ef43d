"""RidgeCV, with scikit-learn's parameters and fitted attributes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, Dataset
from zerogap.data.distributed import dataset_of
from zerogap.data.validation import require_finite
from zerogap.errors import InputError
from zerogap.estimators.least_squares import LeastSquaresEstimator, Ridge
from zerogap.estimators.search import Metadata, Scoring, SearchMixin
from zerogap.least_squares import routes
from zerogap.least_squares.factor import blas_threads_for, targets_of
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.least_squares.ridge_path import best_alpha, leave_one_out
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.params import require, require_choice
from zerogap.tuning.folds import r2_for, rows_at

Refit = Callable[[LeastSquaresSettings], LeastSquaresModel | None]


class _Identity(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer score predictions that are already made."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions


class RidgeCV(SearchMixin, LeastSquaresEstimator):
    """Ridge regression that chooses its penalty by cross-validation.

    By default the errors are those of leaving out one row at a time, computed exactly from one
    factorisation.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,), default=(0.1, 1.0, 10.0)
        The penalties to try. Leave-one-out needs them to be positive.
    fit_intercept : bool, default=True
        Whether the model has an intercept, which is never penalised.
    scoring : str or callable, default=None
        A scikit-learn scorer, or its name. By default the negative mean squared error, or R² with
        `cv`.
    cv : int, splitter or iterable of (train, test) indices, default=None
        The folds, as for ``GridSearchCV``. By default, leave-one-out.
    gcv_mode : {"auto", "svd", "eigen"}, default=None
        Has no effect: the leave-one-out errors are always exact.
    store_cv_results : bool, default=False
        Whether to keep `cv_results_`. It needs ``cv=None``.
    alpha_per_target : bool, default=False
        Whether each target gets its own penalty. It needs ``cv=None``.
    n_jobs : int, default=None
        Number of threads. None and -1 are every core, and -2 is all but one.
    device : {"cpu", "cuda"}, default="cpu"
        Where to compute. "cuda" needs the ``cuda`` extra.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The best penalty. Of equal ones, the first wins.
    best_score_ : float or ndarray of shape (n_targets,)
        Its held-out score.
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        With `store_cv_results`: the leave-one-out squared errors, or with `scoring` the
        predictions.
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients. Predictions follow edits to them.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0 without `fit_intercept`.
    certificate_ : LeastSquaresCertificate
        What the fit proved: the scaled gradient, with the rank and condition number of X.
    solver_ : str
        The route that the fit took.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with text for names.
    model_ : LeastSquaresModel
        The fitted model as plain arrays, free of scikit-learn.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0], [1], [2], [3], [4]], [0.1, 0.9, 2.1, 2.9, 4.1]
    >>> float(zg.RidgeCV(alphas=[0.1, 10, 1000]).fit(X, y).alpha_)
    0.1
    """

    alpha_: float | Floats
    best_score_: float | Floats
    cv_results_: Floats

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Scoring = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Score each alpha, then fit all the rows with the best.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            The training rows. A Dask collection allows only the default scoring and folds.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many repeats of its row.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for the splitter.
        **params : dict
            Metadata that scikit-learn routes to `cv` and `scoring`.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import zerogap as zg
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
        >>> float(zg.RidgeCV(alphas=[0.1, 100]).fit(X, y).alpha_)
        0.1
        """
        alphas = tuple(np.ravel(self.alphas).tolist())
        settings = LeastSquaresSettings(
            alpha=alphas, fit_intercept=self.fit_intercept, n_jobs=self.n_jobs, device=self.device
        )
        are_usable = alphas and (self.cv is not None or min(alphas) > 0)
        require("alphas", alphas, are_usable, "positive numbers")
        if self.gcv_mode is not None:
            require_choice("gcv_mode", self.gcv_mode, ("auto", "svd", "eigen"))
        if groups is not None and self.cv is None:
            raise InputError("Leaving one row out ignores groups: set cv=LeaveOneGroupOut().")
        grid, settings = np.array(alphas, float), replace(settings, alpha=0.0)
        if (dataset := dataset_of(X, self._targets(y), sample_weight)) is not None:
            return self._adopt(self._fit_dataset(dataset, grid, settings), X)
        block = routes.checked_block(X, self._targets(y), sample_weight)
        metadata = self._metadata(block, groups, params)
        if self.cv is None:
            scores, refit = self._leave_one_out(block, grid, settings, metadata)
        else:
            scores, refit = self._fold_scores(block, grid, metadata), None
        if self.store_cv_results and np.ndim(y) > block.y.ndim:  # A column, taken for a vector.
            self.cv_results_ = self.cv_results_[:, None]
        alpha, self.best_score_ = best_alpha(alphas, scores)
        settings = replace(settings, alpha=alpha)
        with blas_threads_for(block):
            model = refit(settings) if refit and scores.ndim == 1 else None
        if model is None or not model.certificate.ok:
            model = routes.fit_block(block, settings)
        return self._adopt(routes.warned(model), X)

    def _attributes(self, model: LeastSquaresModel) -> dict[str, Any]:
        return super()._attributes(model) | {"alpha_": np.array(model.settings.alpha, float)[()]}

    def _fit_dataset(
        self, dataset: Dataset, alphas: Floats, settings: LeastSquaresSettings
    ) -> LeastSquaresModel:
        for name in ("cv", "scoring", "store_cv_results", "alpha_per_target"):
            if getattr(self, name) not in (None, False):
                raise InputError(f"The '{name}' parameter needs all the rows in memory at once.")
        alpha, self.best_score_ = best_alpha(
            alphas, leave_one_out(dataset, alphas, settings).scores()
        )
        return routes.fit_dataset(dataset, replace(settings, alpha=alpha))

    def _leave_one_out(
        self, block: Block, alphas: Floats, settings: LeastSquaresSettings, metadata: Metadata
    ) -> tuple[Floats, Refit | None]:
        """A score for each alpha, or a row of them for each target; and `LeaveOneOut.refit`."""
        keeps_errors = self.store_cv_results or self.scoring is not None
        found = leave_one_out(block, alphas, settings, keeps_errors)
        per_target = self.alpha_per_target and block.y.ndim == 2
        # Without `refit`, there were too few rows to leave one out, and every error is NaN.
        if self.scoring is None or found.refit is None:
            if self.store_cv_results:
                weights = 1.0 if block.weights is None else block.weights[:, None, None]
                squares = weights * np.square(np.concatenate(found.errors))
                self.cv_results_ = squares.reshape(*block.y.shape, -1)
            return found.scores(per_target), found.refit
        predictions = targets_of(block)[:, :, None] - np.concatenate(found.errors)
        predictions = predictions.reshape(*block.y.shape, -1)
        if self.store_cv_results:
            self.cv_results_ = predictions
        if not per_target:
            return self._scores(predictions, block.y, metadata), found.refit
        pairs = zip(np.moveaxis(predictions, 1, 0), block.y.T, strict=True)
        return np.array([self._scores(*pair, metadata) for pair in pairs]), found.refit

    def _scores(self, predictions: Floats, y: Floats, metadata: Metadata) -> Floats:
        """One for each alpha, which is the last axis of `predictions`."""
        scorer, by_alpha = self._scorer(), np.moveaxis(predictions, -1, 0)
        return np.array([scorer(_Identity(), each, y, **metadata.scorer) for each in by_alpha])

    def _fold_scores(self, block: Block, alphas: Floats, metadata: Metadata) -> Floats:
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
                ridge = Ridge(
                    alpha, fit_intercept=self.fit_intercept, n_jobs=self.n_jobs, device=self.device
                )
                ridge.fit(training.X, training.y, training.weights)
                if self.scoring is None:
                    scores[place, fold] = scorer(ridge, held_out)
                else:
                    scores[place, fold] = scorer(ridge, held_out.X, held_out.y, **extra)
        means: Floats = scores.mean(axis=1)
        return means
