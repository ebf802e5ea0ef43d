"""The lasso's estimators and paths beside scikit-learn's, and on rows that lie elsewhere."""

import json
import tracemalloc
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.utils.estimator_checks import parametrize_with_checks

import zerogap as zg
from zerogap.cli import main
from zerogap.lasso import routes
from zerogap.lasso.cross_validation import spread_folds

X, Y = load_diabetes(return_X_y=True)
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(0, 4, len(Y)).astype(float)
TIGHT = {"tol": 1e-12, "max_iter": 100_000}


@pytest.fixture(params=["gram", "working_set"])
def route(request, force_route):
    force_route(routes.ROUTES, request.param)


@parametrize_with_checks([zg.Lasso(), zg.ElasticNet(), zg.LassoCV(), zg.ElasticNetCV()])
def test_scikit_learns_contract(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


def assert_same(ours, theirs, names):
    for name in names.split():
        found, expected = getattr(ours, name), getattr(theirs, name)
        assert np.shape(found) == np.shape(expected), name
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("y", [Y, Y[:, None], np.c_[Y, Y[::-1]]], ids=["one", "column", "two"])
@pytest.mark.parametrize("options", [{}, {"positive": True}, {"fit_intercept": False}])
@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
def test_a_fit_is_scikit_learns(route, name, options, y):
    ours = getattr(zg, name)(0.1, **options).fit(X, y, WEIGHTS)
    theirs = getattr(linear_model, name)(0.1, **options, **TIGHT).fit(X, y, WEIGHTS)
    assert_same(ours, theirs, "coef_ dual_gap_" + " intercept_" * ours.fit_intercept)
    assert np.array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert ours.predict(X).shape == theirs.predict(X).shape
    assert zg.verify(ours, X, y, WEIGHTS).ok


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "cv",
    [
        None,
        25,
        KFold(3, shuffle=True, random_state=0),
        ShuffleSplit(2, random_state=0),
        TimeSeriesSplit(2),
    ],
)
def test_cross_validation_is_scikit_learns(route, cv, storage):
    options = {"l1_ratio": [0.5, 1], "alphas": 8, "cv": cv}
    ours = zg.ElasticNetCV(**options).fit(storage(X + 1), Y, WEIGHTS)
    theirs = linear_model.ElasticNetCV(**options, **TIGHT).fit(X + 1, Y, WEIGHTS)
    assert_same(ours, theirs, "alphas_ mse_path_ alpha_ l1_ratio_ coef_ intercept_")


@pytest.mark.parametrize("options", [{}, {"positive": True}, {"alphas": [0.1, 1, 0.5]}])
@pytest.mark.parametrize("name", ["lasso_path", "enet_path"])
def test_a_path_is_scikit_learns(route, name, options):
    options = {"alphas": 12} | options
    ours = getattr(zg, name)(X, Y, **options)
    theirs = getattr(linear_model, name)(X, Y, **options, tol=1e-14, max_iter=10_000)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_groups_reach_the_splitter():
    groups = np.arange(len(Y)) % 7
    ours = zg.LassoCV(alphas=5, cv=GroupKFold(3)).fit(X, Y, groups=groups)
    splits = list(GroupKFold(3).split(X, Y, groups))
    assert_same(ours, linear_model.LassoCV(alphas=5, cv=splits, **TIGHT).fit(X, Y), "mse_path_")


def test_the_one_standard_error_rule_takes_the_largest_alpha_within_one():
    model = zg.LassoCV(rule="1se").fit(X, Y)
    means, errors = model.mse_path_.mean(1), model.mse_path_.std(1, ddof=1) / np.sqrt(5)
    best = means.argmin()
    assert model.alpha_ == model.alphas_[means <= means[best] + errors[best]].max()
    assert model.alpha_ > model.alphas_[best]
    assert_same(model, zg.Lasso(model.alpha_).fit(X, Y), "coef_")


def test_a_penalty_factor_is_a_change_of_units_and_zero_keeps_a_feature(route):
    factors = np.arange(1.0, 11)
    theirs = linear_model.Lasso(0.1, **TIGHT).fit(X / factors, Y)
    ours = zg.Lasso(0.1, penalty_factor=factors).fit(X, Y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_ / factors, atol=1e-6)
    coefs = zg.lasso_path(X, Y, penalty_factor=factors - 1)[1]
    assert coefs[0, 0] == pytest.approx(X[:, 0] @ Y / (X[:, 0] @ X[:, 0]))
    assert abs(coefs[1:, 0]).max() < 1e-9 < abs(coefs[1:, 1]).max()


def test_a_warm_start_begins_at_the_last_fit(route):
    model = zg.Lasso(0.01, warm_start=True).fit(X, Y)
    assert model.n_iter_ > 1 and model.fit(X, Y).n_iter_ == 1
    assert_same(model.fit(X[:, :4], Y), zg.Lasso(0.01).fit(X[:, :4], Y), "coef_")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0.0, 0.1, 1e9 / 7])
@pytest.mark.parametrize("estimator", [zg.Lasso(), zg.Lasso(0), zg.LassoCV()])
def test_a_constant_target_is_its_own_intercept(route, estimator, value):
    y = np.full(len(Y), value)
    estimator.fit(X, y)
    assert not estimator.coef_.any() and estimator.intercept_ == value
    assert zg.verify(estimator, X, y).ok


@pytest.mark.parametrize("estimator", [zg.Lasso(0.1), zg.ElasticNetCV(alphas=10)])
def test_dask_gives_the_answer_of_rows_in_memory(estimator):
    rows = [da.from_array(part, 100) for part in (X, Y, WEIGHTS)]
    lazy = type(estimator)(**estimator.get_params()).fit(*rows)
    assert_same(lazy, estimator.fit(X, Y, WEIGHTS), "coef_ intercept_")
    assert zg.verify(lazy, *rows).ok
    np.testing.assert_allclose(lazy.predict(rows[0]).compute(), estimator.predict(X))


@pytest.mark.parametrize("shape", [(20_000, 60), (300, 4_000), (2_000, 600)])
@pytest.mark.parametrize("estimator", [zg.Lasso(0.03), zg.LassoCV(alphas=5, eps=0.1, n_jobs=1)])
def test_x_is_not_copied_twice(estimator, shape):
    rows = np.random.default_rng(0).normal(size=shape)
    y = rows[:, :20].sum(axis=1)
    estimator.fit(rows[:, : shape[1] - 1], y)  # Compiling takes memory too.
    tracemalloc.start()
    estimator.fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * rows.nbytes


def with_nan(row, column):
    rows = X.copy()
    rows[row, column] = np.nan
    return rows


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: zg.Lasso(-1).fit(X, Y), "'alpha'"),
        (lambda: zg.ElasticNet(l1_ratio=2).fit(X, Y), "'l1_ratio'"),
        (lambda: zg.Lasso(penalty_factor=[1, 2]).fit(X, Y), "2 values, but X has 10"),
        (lambda: zg.Lasso(penalty_factor=-np.ones(10)).fit(X, Y), "'penalty_factor'"),
        (lambda: zg.Lasso().fit(with_nan(300, 2), Y), "NaN .* row 300, column 2"),
        (lambda: zg.LassoCV().fit(with_nan(300, 2), Y), "NaN .* row 300, column 2"),
        (lambda: zg.Lasso().fit(X, Y).predict(with_nan(1, 0)), "NaN .* row 1, column 0"),
        (lambda: zg.Lasso().fit(X * 1e200, Y), "X is too large"),
        (lambda: zg.Lasso().fit(X, Y * 1e200), "y is too large"),
        (lambda: zg.LassoCV(rule="best").fit(X, Y), "'rule'"),
        (lambda: zg.LassoCV(alphas=[]).fit(X, Y), "'alphas'"),
        (lambda: zg.LassoCV().fit(X[:3], Y[:3]), "5 folds and n_samples=3"),
        (lambda: zg.LassoCV().fit(X, Y, np.arange(len(Y)) > 100), "weight of zero"),
        (lambda: zg.LassoCV().fit(X, np.c_[Y, Y]), "one target"),
        (lambda: zg.ElasticNetCV(l1_ratio=0).fit(X, Y), "give the alphas"),
        (lambda: zg.lasso_path(X, np.c_[Y, Y]), "one target"),
        (lambda: zg.lasso_path(X, Y, tolerance=1), "no parameter tolerance"),
        (lambda: zg.lasso_path(X, Y, coef_init=[1]), "coef_init"),
    ],
)
def test_bad_input_gets_its_cause(route, call, message):
    with pytest.raises(zg.InputError, match=message):
        call()


def test_the_command_standardises_and_reports_in_the_datas_units(route, tmp_path, capsys):
    table = pd.DataFrame(X * np.arange(1, 11) + 5, columns=list("abcdefghij"))
    table.assign(y=Y).to_csv(path := tmp_path / "table.csv", index=False)
    line = "--target y --model elastic-net-cv --l1-ratio 0.9 --rule 1se --json"
    assert main(["fit", str(path), *line.split()]) == 0
    facts, scales = json.loads(capsys.readouterr().out), table.std(ddof=0).to_numpy()
    folds = PredefinedSplit(spread_folds(np.arange(len(Y)), 5))
    model = zg.ElasticNetCV(l1_ratio=0.9, rule="1se", cv=folds).fit(table / scales, Y)
    assert facts["parameters"]["alpha"] == pytest.approx(model.alpha_)
    assert list(facts["coefficients"].values()) == pytest.approx(model.coef_ / scales)


def test_a_stored_model_still_opens():
    """The file is never written again."""
    model = zg.load(Path(__file__).with_name("elastic-net-cv.zg"), zg.ElasticNetCV)
    np.testing.assert_allclose(model.predict(X[:2]), [205.151459112, 72.968383216])
    assert model.mse_path_.shape == (2, 4, 5) and zg.verify(model, X, Y).ok


def test_the_manual_lists_the_routes(documented_routes):
    assert list(documented_routes("The lasso")) == [route.name for route in routes.ROUTES]


@pytest.mark.parametrize("labelled", [pd.Series, dict])
def test_labelled_penalty_factors_go_by_name(labelled, tmp_path):
    table = pd.DataFrame(X[:, :3], columns=["a", "b", "c"])
    factors, in_order = labelled({"c": 5.0, "a": 0.0, "b": 1.0}), [0, 1, 5]
    for kind in zg.Lasso, zg.ElasticNetCV:
        expected = kind(penalty_factor=in_order).fit(table, Y).coef_
        zg.save(model := kind(penalty_factor=factors).fit(table, Y), tmp_path / "model.zg")
        np.testing.assert_array_equal(model.coef_, expected)
        np.testing.assert_array_equal(zg.load(tmp_path / "model.zg").fit(table, Y).coef_, expected)
    paths = [zg.lasso_path(table, Y, penalty_factor=given)[1] for given in (factors, in_order)]
    np.testing.assert_array_equal(*paths)
    for rows, cause in [
        (table.to_numpy(), "columns have none"),
        (table.assign(d=1), "no value for the column 'd'"),
        (table[["a", "b"]], "names 'c'"),
    ]:
        with pytest.raises(zg.InputError, match=cause):
            zg.Lasso(penalty_factor=factors).fit(rows, Y)
    counted = zg.Lasso(penalty_factor=labelled({2: 5, 0: 0, 1: 1})).fit(table, Y)
    assert counted.model_.settings.penalty_factor == (0, 1, 5)


def test_a_path_for_a_column_of_targets_has_scikit_learns_shape():
    coefs = zg.lasso_path(X, Y[:, None], alphas=4)[1]
    np.testing.assert_array_equal(coefs, zg.lasso_path(X, Y, alphas=4)[1][None])
