"""The lasso and the elastic net as a `zerogap.registry.Family`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, Dataset
from zerogap.errors import warn_unproved
from zerogap.lasso import routes
from zerogap.lasso.cross_validation import FOLDS, Splits, cross_validated
from zerogap.lasso.model import ElasticNetModel
from zerogap.lasso.routes import checked_rows as checked_rows
from zerogap.lasso.settings import AlphaSearch, ElasticNetSettings, as_tuple
from zerogap.lasso.verify import verify as verify
from zerogap.registry import Fits, Fold

_L1_RATIO = 0.5  # scikit-learn's default.
_TUNED_ALPHAS = 31  # Ten to each factor of ten.


def settings(kind: str, **chosen: Any) -> ElasticNetSettings:
    chosen.setdefault("l1_ratio", _L1_RATIO if kind.startswith("elastic_net") else 1.0)
    chosen["penalty_factor"] = as_tuple(chosen.get("penalty_factor"))
    if kind.endswith("_cv"):
        grid = {name: chosen.pop(name) for name in ("alphas", "eps", "rule") if name in chosen}
        if np.ndim(grid.get("alphas", 0)):
            grid["alphas"] = as_tuple(grid["alphas"])
        search = AlphaSearch(l1_ratios=as_tuple(chosen["l1_ratio"]), **grid)
        chosen |= {"search": search, "l1_ratio": search.l1_ratios[0]}
    return ElasticNetSettings(**chosen)


def fit(
    X: Any,
    y: Any,
    weights: Any,
    settings: ElasticNetSettings,
    *,
    warm_start: ElasticNetModel | None = None,
    **_unused: object,
) -> ElasticNetModel:
    return fit_rows(checked_rows(X, y, weights), settings, _start(warm_start))


def fit_dataset(
    dataset: Dataset,
    settings: ElasticNetSettings,
    *,
    warm_start: ElasticNetModel | None = None,
    **_unused: object,
) -> ElasticNetModel:
    return fit_rows(dataset, settings, _start(warm_start))


def _start(earlier: ElasticNetModel | None) -> Floats | None:
    return None if earlier is None else earlier.coef


def fit_rows(
    rows: routes.Rows,
    settings: ElasticNetSettings,
    start: Floats | None = None,
    folds: int | Splits = FOLDS,
) -> ElasticNetModel:
    if settings.search is not None:
        model = cross_validated(rows, settings, settings.search, folds)
    else:
        solver = routes.route_for(rows, False).run(rows, settings)
        model = routes.fit_solver(solver, settings, start)
    if model.certificate is not None and not model.certificate.ok:
        warn_unproved(str(model.certificate))
    return model


def with_best_alpha(settings: ElasticNetSettings, *_unused: object) -> ElasticNetSettings:
    """The fit makes the search, and keeps its errors for a report. Tables are often sorted."""
    assert settings.search is not None
    return replace(settings, search=replace(settings.search, spread=True))


def alphas_to_tune(rows: Block, settings: ElasticNetSettings) -> list[float]:
    """Rising, to the least that makes every penalised coefficient zero."""
    search = AlphaSearch(_TUNED_ALPHAS, l1_ratios=(settings.l1_ratio,))
    alphas = routes.alphas_for(routes.route_for(rows, False).run(rows, settings), settings, search)
    return sorted({float(f"{alpha:.3g}") for alpha in alphas})  # Easy to read and retype.


def fit_path(fold: Fold, path: Sequence[ElasticNetSettings]) -> Fits:
    """Alphas are solved from the greatest down, each from the one before."""
    first = path[0]
    if first.search is not None:
        models = [fit_rows(fold.rows, step) for step in path]
    else:
        solver = routes.route_for(fold.rows, True).run(fold.rows, first)
        alphas = sorted({float(step.alpha) for step in path}, reverse=True)
        fits = [routes.solve(solver, first, np.array(alphas))]
        places = (alphas.index(step.alpha) for step in path)
        pairs = zip(places, path, strict=True)
        models = [routes.model_of(fits, *pair, solver.n_features) for pair in pairs]
    for model in models:
        yield model, model.certificate is not None and model.certificate.ok
