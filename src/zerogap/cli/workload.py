"""Small fits and predictions that between them reach the compiled code.

Numba compiles a function anew for each precision, layout and writability of its arrays, so the same
calls are made on each. The shapes are those that lead to each route of docs/solvers.md.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from io import BytesIO, TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import zerogap as zg
from zerogap.arrays import Array, Floats, Matrix
from zerogap.cli import main
from zerogap.data.validation import is_sparse
from zerogap.fitted import as_fitted, is_panel
from zerogap.formats.agreement import trial_rows
from zerogap.formats.libsvm.data import read_data
from zerogap.kernels.specs import KERNELS

_MOST_DENSE_ENTRIES = 1 << 24  # No one serves wider rows than this as arrays.


def _read_only(value: Any) -> Any:
    """A copy whose arrays cannot be written, as those of pandas and of memory maps cannot."""
    buffers: list[pickle.PickleBuffer] = []
    content = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(content, buffers=[buffer.raw().tobytes() for buffer in buffers])


def _dense_forms(values: Array) -> Iterator[Array]:
    for dtype in np.float64, np.float32:
        array = values.astype(dtype)
        strided = array.repeat(2, axis=-1)[..., ::2]
        for form in np.ascontiguousarray(array), np.asfortranarray(array), strided:
            yield form
            view = form.view()
            view.flags.writeable = False
            yield view


def _sparse_forms(values: Matrix) -> Iterator[Matrix]:
    for dtype in np.float64, np.float32:
        for index in np.int32, np.int64:
            rows = csr_array(values, dtype=dtype, copy=True)
            rows.indices, rows.indptr = rows.indices.astype(index), rows.indptr.astype(index)
            yield rows
            yield _read_only(rows)


def _forms(X: Matrix) -> Iterator[Matrix]:
    if X.shape[0] * X.shape[1] <= _MOST_DENSE_ENTRIES:
        yield from _dense_forms(X.toarray() if is_sparse(X) else X)
    yield from _sparse_forms(X)


def _predict(model: Any, X: Matrix) -> None:
    model.predict(X)
    if getattr(model, "sigmoids", None) is not None:
        model.predict_proba(X)


def serve(stored: object) -> None:
    """Predict for one row and for many, from the model as it is and as joblib would map it."""
    if is_panel(stored):  # Its predictions need no compiled code.
        return
    fitted = as_fitted(stored)
    if fitted.libsvm is not None:
        read_data(BytesIO(b"1 1:0.5\n"), "")
    X = abs(trial_rows(fitted.core))  # Some kernels refuse negative numbers.
    for model in fitted.core, _read_only(fitted.core):
        for rows in X[:1], X:
            for form in _forms(rows):
                _predict(model, form)


class _Problem(NamedTuple):
    X: Any
    y: Floats
    weights: Floats | None

    def labels(self, n_classes: int = 2) -> Array:
        return self.y.argsort().argsort() * n_classes // len(self.y)

    def fit(self, estimator: Any, y: Array | None = None) -> None:
        y = self.y if y is None else y
        estimator.fit(self.X, y, self.weights)
        _predict(estimator.model_, self.X)
        zg.verify(estimator, self.X, y, self.weights)


def _problems(n_rows: int, n_features: int, density: float = 1.0) -> Iterator[_Problem]:
    """One problem, with X in each form and then with the targets and weights in each."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_features)) * (rng.random((n_rows, n_features)) < density)
    y, weights = X[:, :5].sum(1) + rng.normal(0, 0.3, n_rows), rng.uniform(1, 2, n_rows)
    for form in _forms(X):
        yield _Problem(form, y, None)
        yield _Problem(form, _read_only(y), weights)
        yield _Problem(form, _read_only(y), None)
    for targets, others in zip(_dense_forms(y), _dense_forms(weights), strict=True):
        yield _Problem(X, targets, None)
        yield _Problem(X, targets, others)


def _many_columns() -> Iterator[_Problem]:
    """Sparse, and too wide for a matrix over the columns to be formed."""
    X, y, _ = next(_problems(2100, 2500, 0.003))
    for form in _sparse_forms(X):
        yield _Problem(form, y, None)


def _least_squares() -> None:
    for problem in (*_problems(60, 4), *_problems(20, 70, 0.1), *_problems(300, 40, 0.05)):
        problem.fit(zg.LinearRegression())
        problem.fit(zg.Ridge(), np.column_stack([problem.y, -problem.y]))
        problem.fit(zg.RidgeCV())
    for problem in _problems(60, 4):
        for solver in "qr", "svd", "cg":
            problem.fit(zg.Ridge(solver=solver))
        problem.fit(zg.LinearRegression(positive=True, fit_intercept=False))
    for problem in _many_columns():
        problem.fit(zg.Ridge())


def _formulas() -> None:
    rng = np.random.default_rng(0)
    for n_rows, n_levels in (100, 5), (4000, 1000):
        numbers = {name: rng.normal(size=n_rows) for name in ("y", "x", "d", "z")}
        groups = {name: rng.integers(n_levels, size=n_rows) for name in "abc"}
        frame = pd.DataFrame(numbers | groups | {"w": rng.uniform(1, 2, n_rows)})
        for formula in "y ~ x + d", "y ~ x | a", "y ~ x | a + b", "y ~ x | a + b + c | d ~ z":
            for weights in None, "w":
                fit = zg.ols(formula, frame, weights=weights, cluster=["a", "b"])
                fit.with_errors(cov_type="HC1").summary()
                zg.verify(fit, frame)
        zg.ols("y ~ x + d", frame).summary()


def _lasso_and_quantiles() -> None:
    for problem in (*_problems(60, 4), *_problems(30, 600, 0.05)):
        problem.fit(zg.Lasso(0.01))
        problem.fit(zg.ElasticNetCV(alphas=3, cv=2))
        problem.fit(zg.QuantileRegressor(alpha=0.01))
    for problem in _many_columns():  # A small tolerance leads coordinate descent to Newton steps.
        problem.fit(zg.ElasticNet(1e-4, l1_ratio=0.01, tol=1e-10))


def _linear_svms() -> None:
    for problem in (*_problems(60, 4), *_problems(600, 4), *_problems(220, 300, 0.05)):
        problem.fit(zg.LinearSVC(), problem.labels(3))
        problem.fit(zg.LinearSVC(loss="hinge"), problem.labels())
        problem.fit(zg.LinearSVC(penalty="l1"), problem.labels())
        problem.fit(zg.LinearSVR())
        problem.fit(zg.LinearSVR(loss="squared_epsilon_insensitive"))
        problem.fit(zg.SVC(kernel="linear"), problem.labels())
    for problem in _many_columns():
        problem.fit(zg.LinearSVC(penalty="l1", C=10, tol=0.1), problem.labels())
        problem.fit(zg.LinearSVC(C=100), problem.labels())
    X, y, _ = tall = next(_problems(4000, 450, 0.02))  # For proximal Newton steps on many columns.
    for form in _sparse_forms(X):
        _Problem(form, y, None).fit(zg.LinearSVC(penalty="l1", C=10), tall.labels())


def _kernel_models() -> None:
    for problem in (*_problems(60, 4), *_problems(300, 120), *_problems(300, 300, 0.03)):
        problem.fit(zg.SVC(probability=True), problem.labels())
        problem.fit(zg.SVC(), problem.labels(5))
        problem.fit(zg.SVR(n_centers=8))
        problem.fit(zg.KernelRidge(kernel="rbf"))
    for problem in next(_problems(60, 4)), next(_problems(2500, 4)):
        for kernel in KERNELS:
            problem.fit(zg.SVC(kernel=kernel, probability=True), problem.labels(3))
            problem.fit(zg.KernelRidge(kernel=kernel))
        for estimator in zg.SVR(C=100), zg.NuSVR(), zg.OneClassSVM():
            problem.fit(estimator)
        problem.fit(zg.NuSVC(), problem.labels())
        problem.fit(zg.SVC(n_centers=8), problem.labels(3))
        problem.fit(zg.KernelRidge(kernel="rbf", n_centers=8))
    X, y, _ = next(_problems(1000, 120))
    for pixels in _dense_forms(np.rint(255 * X)):  # They are multiplied as integers.
        _Problem(pixels, y, None).fit(zg.SVR())
    wide = next(_problems(600, 1000))
    wide.fit(zg.SVC(), wide.labels())
    wide.fit(zg.SVC(max_iter=100_000), wide.labels())  # A limit leads to the cache of rows.
    tall = next(_problems(22_000, 20))  # Enough for a fit over centres to use float32.
    tall.fit(zg.SVC(n_centers=200), tall.labels())
    X, y, _ = problem = next(_problems(900, 4))
    for values in _dense_forms(X @ X.T):
        _Problem(values, y, None).fit(zg.SVC(kernel="precomputed"), problem.labels(3))


def _tuning() -> None:
    grid: dict[str, Any] = {"Cs": [1, 10], "gammas": [0.1, 1], "cv": 2}
    for problem in (*_problems(40, 4), next(_problems(1200, 4))):
        problem.fit(zg.SVCCV(**grid), problem.labels(3))
        problem.fit(zg.SVRCV(**grid))


def _commands() -> None:
    with TemporaryDirectory() as folder, redirect_stdout(TextIOWrapper(BytesIO(), "utf-8")):
        table, model, rows = str(zg.datasets.path("penguins")), f"{folder}/m.zg", f"{folder}/rows"
        for target in "species", "body_mass_g":
            main(["fit", table, "--target", target, "-o", model])
            main(["predict", model, table, "-o", f"{folder}/{target}.csv"])
        Path(rows).write_text("1 1:0.5 2:1\n-1 1:2\n" * 5)
        main(["svm-scale", "-l", "0", rows])
        main(["svm-train", rows, f"{folder}/kernel"])
        main(["liblinear-train", rows, f"{folder}/linear"])


FITS: dict[str, Callable[[], None]] = {
    "least squares": _least_squares,
    "formulas and panels": _formulas,
    "the lasso and quantiles": _lasso_and_quantiles,
    "linear SVMs": _linear_svms,
    "kernel models": _kernel_models,
    "tuning": _tuning,
    "the commands": _commands,
}
