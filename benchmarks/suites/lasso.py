"""The lasso against scikit-learn, celer and adelie, at one recomputed duality gap."""

import os
import sys
import warnings

from benchmarks.libraries import OURS, SKLEARN, each, estimator
from benchmarks.tables import Table, Trial

_GAP = 1e-4  # Relative to the null model's loss, which is half of what `tol` is relative to.
_ALPHAS = 100
_MANY = 1_000_000  # Iterations, so that the gap is what stops each peer.
# Their own stopping rules differ. These bring the recomputed gap to about the same.
_TOLERANCES = {
    "celer": {"nci60": 1e-5, "correlated": 1e-5, "products": 1e-5, "flights": 1e-5, "r8": 3e-5},
    "adelie": {
        "nci60": 1e-10,
        "correlated": 1e-11,
        "products": 1e-10,
        "flights": 1e-10,
        "r8": 1e-11,
    },
}


def _worst_gap(X, y, alphas, coefs):
    import numpy as np

    used, n = np.flatnonzero(coefs.any(axis=1)), len(y)
    residuals = y[:, None] - X[:, used] @ coefs[used]
    scales = np.minimum(1, n * alphas / abs(X.T @ residuals).max(axis=0))
    squares = (residuals**2).sum(axis=0)
    primal = squares / 2 + n * alphas * abs(coefs[used]).sum(axis=0)
    dual = scales * (y @ residuals) - scales**2 * squares / 2
    return float((primal - dual).max() / (y @ y / 2))


def _solver(library, name, X, y, alphas):
    """What makes the path, and what takes its coefficients out of the result."""
    if library == OURS:
        from zerogap import lasso_path

        return lambda: lasso_path(X, y, alphas=alphas, tol=_GAP / 2), lambda path: path[1]
    from scipy import sparse

    columns = sparse.csc_matrix(X) if sparse.issparse(X) else X.copy(order="F")
    if library == SKLEARN:
        from sklearn.linear_model import lasso_path

        options = {"alphas": alphas, "tol": _GAP / 2, "max_iter": _MANY, "copy_X": False}
        return lambda: lasso_path(columns, y, **options), lambda path: path[1]
    tol = _TOLERANCES[library][name]
    if library == "celer":
        from celer import celer_path

        options = {"alphas": alphas, "tol": tol, "max_iter": 100, "prune": True}
        return lambda: celer_path(columns, y, "lasso", **options), lambda path: path[1]
    import adelie

    matrix = adelie.matrix.sparse(columns) if sparse.issparse(X) else columns
    options = {"lmda_path": alphas, "tol": tol, "intercept": False, "early_exit": False}
    options |= {"adev_tol": 1, "max_iters": _MANY, "progress_bar": False}
    return (
        lambda: adelie.grpnet(matrix, adelie.glm.gaussian(y), **options),
        lambda state: state.betas.toarray().T,
    )


def _path(library, name):
    if library in _TOLERANCES:
        if not (folder := os.environ.get("ZEROGAP_LASSO_PEERS")):
            return None
        sys.path.insert(0, folder)  # Before NumPy loads: adelie needs an older one.
    import numpy as np

    from benchmarks import data

    warnings.simplefilter("ignore")
    X, y, _ = data.lasso(name)
    greatest = abs(y @ X).max() / len(y)
    alphas = greatest * np.geomspace(1, 1e-2 if X.shape[1] > len(y) else 1e-3, _ALPHAS)
    run, coefs_of = _solver(library, name, X, y, alphas)
    return Trial(run, lambda path: {"Gap": f"{_worst_gap(X, y, alphas, coefs_of(path)):.1e}"})


def _fit(library, task):
    from benchmarks import data

    name, rows, columns, model, parameters = task
    X, y, _ = data.lasso(name)
    X, y = X[:rows, :columns].copy(), y[:rows]
    if library == SKLEARN:
        parameters = parameters | {"max_iter": _MANY} | ({"n_jobs": 2} if "CV" in model else {})
    lasso = estimator(library, model, **parameters)

    def judge(fit):
        alpha = getattr(fit, "alpha_", None) or fit.alpha
        gap = _worst_gap(X - X.mean(0), y - y.mean(), alpha, fit.coef_[:, None])
        return {"alpha": f"{alpha:.4g}", "Gap": f"{gap:.0e}"}

    return Trial(lambda: lasso.fit(X, y), judge)


def _uncorrelated(library, task):
    from benchmarks import data

    shape, model, share = task
    X, y, _ = data.uncorrelated(*shape)
    alpha = share * abs(y @ X).max() / len(y)
    if model == "path":
        import numpy as np

        alphas = np.geomspace(alpha / share, alpha, _ALPHAS)
        run, coefs_of = _solver(library, None, X, y, alphas)
        return Trial(run, lambda path: {"Non-zero": str((coefs_of(path)[:, -1] != 0).sum())})
    parameters = {"l1_ratio": 0.2} if model == "ElasticNet" else {}
    net = estimator(library, model, alpha=alpha, max_iter=_MANY, **parameters)
    return Trial(lambda: net.fit(X, y), lambda fit: {"Non-zero": str((fit.coef_ != 0).sum())})


TABLES = [
    Table(
        "lasso-paths",
        "Lasso paths",
        "100 alphas from the greatest down to 1e-3 of it, or 1e-2 where columns outnumber rows. "
        "The gap is the path's worst, recomputed from the coefficients, over the null model's "
        "loss; each contestant's tolerance is set to bring it near 1e-4. The peers get "
        "their columns already in the order that they want. nci60 is 64 × 6,829; correlated is "
        "Gaussian, 1,000 × 20,000; products has those of the diamonds' features, 20,000 × 377; "
        "flights is 327,346 × 129; r8 is sparse text, 5,485 × 200,932. celer and adelie come from "
        "the folder $ZEROGAP_LASSO_PEERS, which `pip install --target FOLDER celer adelie` makes.",
        ["nci60", "correlated", "products", "flights", "r8"],
        each(_path, (OURS, SKLEARN, "celer", "adelie")),
        limit=20,
    ),
    Table(
        "lasso",
        "LassoCV and single fits",
        "Both have scikit-learn's default tolerance, and iterations enough to reach it. `LassoCV` "
        "has five folds and 100 alphas, down to 1e-2 of the greatest on nci60; scikit-learn's has "
        "two threads. The gap is the final fit's.",
        {
            "cv-nci60": ("nci60", None, None, "LassoCV", {"eps": 1e-2}),
            "cv-products": ("products", None, None, "LassoCV", {}),
            "cv-flights": ("flights", None, None, "LassoCV", {}),
            "cv-flights-500": ("flights", 500, 10, "LassoCV", {}),
            "fit-flights-100": ("flights", 100, 10, "Lasso", {"alpha": 0.5}),
            "fit-nci60": ("nci60", None, None, "Lasso", {"alpha": 0.02}),
            "fit-correlated": ("correlated", None, None, "Lasso", {"alpha": 0.3}),
        },
        each(_fit, (OURS, SKLEARN)),
        limit=20,
    ),
    Table(
        "lasso-uncorrelated",
        "Weak penalties on uncorrelated columns",
        "Plain coordinate descent's best case: Gaussian columns, many of which are used. A "
        "percentage is the share of entries that are not zero. The lasso's last alpha is 1/100 of "
        "the greatest, and the elastic net's is 1/30, with `l1_ratio=0.2`. Both libraries have one "
        "`tol`, but zerogap solves 100 × 200 to the last digits.",
        {
            "Lasso, 5,000 × 600": ((5000, 600), "Lasso", 1 / 100),
            "Lasso, 2,000 × 1,000": ((2000, 1000), "Lasso", 1 / 100),
            "Lasso, 1,000 × 3,000, 2%": ((1000, 3000, 0.02), "Lasso", 1 / 100),
            "Lasso, 200 × 2,000, 2%": ((200, 2000, 0.02), "Lasso", 1 / 100),
            "ElasticNet, 300 × 3,000": ((300, 3000), "ElasticNet", 1 / 30),
            "ElasticNet, 100 × 200": ((100, 200), "ElasticNet", 1 / 30),
            "path, 1,000 × 3,000, 0.3%": ((1000, 3000, 0.003), "path", 1 / 100),
        },
        each(_uncorrelated, (OURS, SKLEARN)),
        limit=20,
    ),
]
