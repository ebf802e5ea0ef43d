import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn import linear_model
from sklearn.utils.estimator_checks import check_estimator

import zerogap as zg

pytestmark = pytest.mark.filterwarnings("error::zerogap.ConvergenceWarning")
shapes = pytest.mark.parametrize("shape", [(60, 5), (6, 9), (20, 100)], ids=str)
intercepts = pytest.mark.parametrize("fit_intercept", [True, False])


def problem(shape, targets=()):
    random = np.random.default_rng(0)
    X = (random.normal(size=shape) + 2) * (random.random(shape) < 0.7)
    return X, random.normal(size=(shape[0], *targets)) + 5, random.uniform(0.1, 3, shape[0])


def assert_same(ours, theirs, *names, tolerance=1e-9):
    for name in ("coef_", "intercept_", *names):
        assert_allclose(
            getattr(ours, name), getattr(theirs, name), tolerance, tolerance, err_msg=name
        )
    assert ours.coef_.shape == theirs.coef_.shape


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV"])
def test_the_estimator_contract(name):
    check_estimator(getattr(zg, name)(), on_skip=None)


@shapes
@intercepts
@pytest.mark.parametrize("targets", [(), (1,), (3,)], ids=str)
@pytest.mark.parametrize("stored", [np.asarray, sparse.csc_matrix])
def test_the_answers_of_scikit_learn(shape, fit_intercept, targets, stored):
    X, y, weights = problem(shape, targets)
    alphas = np.array([0.1, 1, 10]) if targets == (3,) else 2
    for name, arguments, attributes in [
        ("LinearRegression", {}, ["rank_"]),
        ("Ridge", {"alpha": alphas}, []),
    ]:
        ours = getattr(zg, name)(fit_intercept=fit_intercept, **arguments)
        theirs = getattr(linear_model, name)(fit_intercept=fit_intercept, **arguments)
        assert_same(ours.fit(stored(X), y, weights), theirs.fit(X, y, weights), *attributes)
        assert_allclose(ours.predict(stored(X)), theirs.predict(X))
        assert zg.verify(ours, stored(X), y, weights).ok
        if name == "LinearRegression":
            assert_allclose(ours.singular_, theirs.singular_, atol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1e-12, 1])
def test_wide_data_with_repeated_rows_get_the_shortest_solution(alpha):
    X, y, _ = problem((10, 100))
    X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = (y @ left * values / (values**2 + alpha))[:9] @ right[:9]
    assert_allclose(zg.Ridge(alpha).fit(X, y).coef_, expected, atol=1e-11)


@pytest.mark.parametrize("shape", [(6000, 2100), (2100, 50_000)], ids=str)
@pytest.mark.parametrize("alpha", [0, 0.5])
def test_large_sparse_data_are_never_made_dense(shape, alpha):
    X = sparse.random_array(
        shape, density=10 / min(shape), format="csr", random_state=np.random.default_rng(0)
    )
    y = np.random.default_rng(0).normal(size=shape[0])
    model = zg.Ridge(alpha).fit(X, y)
    theirs = linear_model.Ridge(alpha, solver="lsqr", tol=1e-14).fit(X, y)
    assert_same(model, theirs, tolerance=1e-7)
    assert model.solver_ == "cg" and zg.verify(model, X, y).ok
    model.coef_[np.abs(model.coef_).argmax()] *= 1.001
    assert not zg.verify(model, X, y).ok


def test_a_constant_column_gets_no_coefficient_however_weak_the_penalty():
    X, y, weights = problem((30, 3))
    model = zg.Ridge(1e-20).fit(np.column_stack([X, np.full(30, 2.6e11 / 7)]), y, weights)
    assert model.coef_[-1] == 0
    assert_allclose(model.intercept_, zg.LinearRegression().fit(X, y, weights).intercept_)


def with_indicators(*columns, levels=2010):
    """Sparse: full indicators of a grouping, then the columns. Also the groups."""
    groups = np.arange(len(columns[0])) % levels
    indicators = sparse.eye_array(levels, format="csr")[groups]
    return sparse.hstack([indicators, np.column_stack(columns)], format="csr"), groups


def within_groups(columns, y, groups):
    """The slopes, and the shortest effects of the groups, by subtracting the groups' means."""
    table = pd.DataFrame(np.column_stack([*columns, y]))
    left = (table - table.groupby(groups).transform("mean")).to_numpy()
    slopes = zg.LinearRegression().fit(left[:, :-1], left[:, -1]).coef_
    effects = table.groupby(groups).mean().to_numpy() @ np.append(-slopes, 1)
    return effects - effects.mean(), slopes


@pytest.mark.parametrize("alpha", [0, 1e-9])
def test_large_sparse_data_in_unlike_units_get_the_shortest_solution(alpha):
    a, b, y = np.random.default_rng(0).normal(size=(3, 8000))
    X, groups = with_indicators(a * 2**30, a * 2**29, b / 8)
    effects, (of_a, of_b) = within_groups([a, b], y, groups)
    model = zg.Ridge(alpha).fit(X, y)
    assert model.solver_ == "cg"
    assert_allclose(model.coef_[:-3], effects, atol=1e-8)
    assert_allclose(model.coef_[-3:] * [2**30, 2**30, 1 / 8], [0.8 * of_a, 0.4 * of_a, of_b], 1e-7)
    if not alpha:
        assert zg.LinearRegression().fit(X, y).dependent_columns_ == list(range(X.shape[1] - 1))


def test_sparse_data_too_ill_conditioned_to_iterate_on_are_factored(monkeypatch):
    monkeypatch.setattr("zerogap.least_squares.routes._MAX_SPARSE_FACTORED", 100)
    random = np.random.default_rng(0)
    years, y = random.integers(1990, 2020, 1000).astype(float), random.normal(size=1000)
    X, _ = with_indicators(*(years**power for power in range(1, 5)), levels=110)
    model = zg.LinearRegression().fit(X, y)
    assert_allclose(model.coef_, zg.LinearRegression().fit(X.toarray(), y).coef_, rtol=1e-8)
    monkeypatch.setattr("zerogap.least_squares.routes._MAX_AS_FALLBACK", 100)
    with pytest.warns(zg.ConvergenceWarning):
        model.fit(X, y)


@pytest.mark.parametrize("shape", [(5, 9), (7, 70)], ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_the_shortest_solution_whatever_the_units(shape, seed):
    X, y, _ = problem(shape)
    X *= 2.0 ** np.random.default_rng(seed).integers(-30, 30, shape[1])
    with mpmath.workdps(100):
        rows = mpmath.matrix(X.tolist())
        exact = np.array(list(rows.T * mpmath.lu_solve(rows * rows.T, y.tolist())), float)
    model = zg.LinearRegression(fit_intercept=False).fit(np.vstack([X, X]), np.tile(y, 2))
    assert_allclose(model.coef_, exact, rtol=0, atol=1e-10 * np.abs(exact).max())


@pytest.mark.parametrize("solver", ["cholesky", "sag", "saga", "lbfgs", "lsqr", "sparse_cg", "svd"])
def test_every_solver_of_scikit_learn_is_taken(solver):
    options = {"solver": solver, "positive": solver == "lbfgs", "tol": 1e-12, "max_iter": 10_000}
    X, y, _ = problem((60, 5))
    theirs = linear_model.Ridge(**options, random_state=0).fit(X, y)
    assert_same(zg.Ridge(**options).fit(X, y), theirs, tolerance=1e-5)


@shapes
@intercepts
def test_positive_coefficients(shape, fit_intercept):
    X, y, weights = problem(shape, (2,))
    y += (X[:, 1] - 3 * X[:, 0])[:, None]
    ours = zg.LinearRegression(positive=True, fit_intercept=fit_intercept).fit(X, y, weights)
    theirs = linear_model.LinearRegression(positive=True, fit_intercept=fit_intercept)
    assert_allclose(ours.predict(X), theirs.fit(X, y, weights).predict(X))
    ridge = zg.Ridge(positive=True, fit_intercept=fit_intercept).fit(X, y, weights)
    theirs = linear_model.Ridge(positive=True, fit_intercept=fit_intercept, tol=1e-12)
    assert_same(ridge, theirs.fit(X, y, weights), tolerance=1e-3)
    for model in ours, ridge:
        assert model.coef_.min() == 0 and zg.verify(model, X, y, weights).ok


@pytest.mark.parametrize("alpha", [1e-4, 1, 1e4])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_positive_ridge_on_wide_data(alpha, stored):
    X, y, _ = problem((20, 100))
    X *= np.logspace(-2, 2, 100)
    stack = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.eye(100)])
    expected = optimize.nnls(stack, np.pad(y - y.mean(), (0, 100)))[0]
    model = zg.Ridge(alpha, positive=True).fit(stored(X), y)
    assert_allclose(model.coef_, expected, atol=1e-9 * expected.max())
    assert model.solver_ == "active_set"


def test_positive_ridge_on_more_features_than_could_be_factored():
    model = zg.Ridge(positive=True, fit_intercept=False)
    model.fit(sparse.eye_array(3, 100_000), [1, -2, 3])
    assert_allclose(model.coef_, np.pad([0.5, 0, 1.5], (0, 99_997)))


@shapes
@intercepts
@pytest.mark.parametrize(
    "options",
    [{}, {"scoring": "neg_mean_absolute_error"}, {"alpha_per_target": True}],
    ids=str,
)
def test_ridge_cv_chooses_as_scikit_learn_does(shape, fit_intercept, options):
    X, y, weights = problem(shape, (2,))
    options = options | {"fit_intercept": fit_intercept, "store_cv_results": True}
    ours = zg.RidgeCV([0.01, 3, 100], **options).fit(X, y, weights)
    theirs = linear_model.RidgeCV([0.01, 3, 100], **options).fit(X, y, weights)
    assert_same(ours, theirs, "alpha_", "best_score_", "cv_results_", tolerance=1e-7)


@shapes
@intercepts
def test_ridge_cv_on_folds_takes_the_best_weighted_score(shape, fit_intercept):
    """The search is spelt out, since scikit-learn 1.6's own leaves its scores unweighted."""
    X, y, weights = problem(shape, (2,))

    def peer(alpha, rows):
        ridge = linear_model.Ridge(alpha, fit_intercept=fit_intercept)
        return ridge.fit(X[rows], y[rows], weights[rows])

    rows = np.arange(len(X))
    folds = np.array_split(rows, 3)
    scores = {
        alpha: np.mean(
            [peer(alpha, np.delete(rows, f)).score(X[f], y[f], weights[f]) for f in folds]
        )
        for alpha in (0.01, 3, 100)
    }
    ours = zg.RidgeCV(list(scores), fit_intercept=fit_intercept, cv=3).fit(X, y, weights)
    assert ours.alpha_ == max(scores, key=scores.get)
    assert_allclose(ours.best_score_, max(scores.values()), 1e-7, 1e-7)
    assert_same(ours, peer(ours.alpha_, rows), tolerance=1e-7)


@pytest.mark.parametrize("shape", [(15, 4), (8, 12)], ids=str)
@pytest.mark.parametrize("unit", [1, 1e9])
def test_leave_one_out_is_exact_whatever_the_units(shape, unit):
    X, y, _ = problem(shape)
    X[:, 1] *= unit
    alphas = [0.01, 1, 100]
    errors = [
        [
            zg.Ridge(alpha).fit(np.delete(X, row, 0), np.delete(y, row)).predict(X[[row]])[0]
            - y[row]
            for alpha in alphas
        ]
        for row in range(len(y))
    ]
    model = zg.RidgeCV(alphas, store_cv_results=True).fit(X, y)
    assert_allclose(model.cv_results_, np.square(errors), rtol=1e-7)


def test_partial_fit_keeps_names_and_no_rows():
    X, y, _ = problem((900, 4), (2,))
    table, model = pd.DataFrame(X, columns=list("abcd")), zg.Ridge()
    for rows in np.array_split(np.arange(900), 9):
        model.partial_fit(table.iloc[rows], y[rows])
        assert model.model_.factor.matrix.shape == (7, 7)
    assert_same(model.partial_fit(table, y, np.zeros(900)), zg.Ridge().fit(X, y))
    with pytest.raises(zg.InputError, match="feature names"):
        model.partial_fit(table[list("dcba")], y)
    with pytest.raises(zg.InputError, match="other targets"):
        model.partial_fit(table, y[:, 0])


@shapes
@pytest.mark.parametrize(
    "model", [zg.LinearRegression(), zg.Ridge(), zg.Ridge(positive=True)], ids=str
)
def test_verify_fails_for_other_data_or_altered_coefficients(shape, model):
    X, y, weights = problem(shape)
    y += X[:, 0]
    assert zg.verify(model.fit(X, y), X, y).ok
    assert not zg.verify(model, X, y[::-1]).ok
    assert not zg.verify(model, X * 1.001, y).ok
    model.intercept_ += 1e-6
    assert not zg.verify(model, X, y).ok
    for factor in 1 + 1e-5, np.nan:
        model.fit(X, y, weights).coef_[model.coef_.argmax()] *= factor
        assert not zg.verify(model, X, y, weights).ok


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (zg.Ridge(-1), "'alpha' parameter"),
        (zg.Ridge([1, 2]), "2 values of alpha for 1 target"),
        (zg.Ridge(solver="adam"), "'solver' parameter"),
        (zg.LinearRegression(learning_rate=0.1), "'learning_rate' parameter"),
        (zg.LinearRegression(solver="gd", positive=True), "'positive' parameter"),
        (zg.LinearRegression(fit_intercept="no"), "'fit_intercept' parameter"),
        (zg.LinearRegression(device="tpu"), "'device' parameter"),
        (zg.LinearRegression(n_jobs=0), "n_jobs"),
        (zg.RidgeCV([0, 1]), "'alphas' parameter"),
        (zg.RidgeCV(cv=3, store_cv_results=True), "'store_cv_results' parameter"),
    ],
    ids=str,
)
def test_parameters_are_refused_by_name(model, message):
    with pytest.raises(zg.InputError, match=message):
        model.fit(*problem((20, 3)))


@pytest.mark.parametrize(
    "options", [{"solver": "qr"}, {"solver": "gd"}, {"solver": "svd", "positive": True}], ids=str
)
def test_too_many_features_to_factor_are_refused_at_once(options):
    with pytest.raises(zg.InputError, match="too many to factor"):
        zg.Ridge(**options).fit(sparse.eye_array(3, 100_000), [1, 2, 3])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fit_does_not_copy_x(order, dtype):
    X, y, _ = problem((50_000, 30))
    X[:, 0] += 1000 * X[:, 1]  # Awkward enough to need refinement.
    X, model = X.astype(dtype, order=order), zg.LinearRegression(n_jobs=2)
    model.fit(X, y)  # Compiling takes memory of its own.
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10
    ones = np.column_stack([np.ones(len(y)), X])
    assert_allclose(model.model_.theta, np.linalg.lstsq(ones, y)[0], rtol=1e-9)


def test_the_normal_equations_refuse_what_they_cannot_solve():
    X = np.linspace(1, 2, 30)[:, None] ** np.arange(1, 10)
    with pytest.raises(zg.InputError, match="Use solver='auto' or 'qr'"):
        zg.LinearRegression(solver="normal").fit(X, np.sin(X[:, 0]))
