"""Seeded problems of every condition, against mpmath and against the fit's invariances."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import zerogap as zg
from benchmarks.nist import exact_regression

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)


@st.composite
def problems(draw, most_digits=12):
    """X of a chosen condition number, and y with residuals from none to overwhelming."""
    random = np.random.default_rng(draw(seeds))
    n_rows, n_features = draw(st.integers(12, 30)), draw(st.integers(2, 6))
    left = np.linalg.qr(random.normal(size=(n_rows, n_features)))[0]
    right = np.linalg.qr(random.normal(size=(n_features, n_features)))[0]
    X = left * np.logspace(0, -draw(st.sampled_from(range(most_digits + 1))), n_features) @ right
    noise = draw(st.sampled_from([0, 1e-8, 1e-2, 1e3])) * random.normal(size=n_rows)
    return X, 1 + X @ random.uniform(1, 2, n_features) + noise, random


def params(model):
    return np.append(model.intercept_, model.coef_)


def assert_digits(found, exact, rtol=1e-13):
    assert_allclose(found, exact, rtol=0, atol=rtol * np.abs(exact).max())


@seeded
@given(problems(), st.booleans(), st.sampled_from(["auto", "qr", "svd", "newton"]))
def test_every_digit_up_to_a_condition_of_1e12(problem, has_intercept, solver):
    X, y, random = problem
    weights = random.uniform(0.1, 10, len(y))
    exact = exact_regression(X, y, has_intercept, weights)
    model = zg.LinearRegression(fit_intercept=has_intercept, solver=solver).fit(X, y, weights)
    assert_digits(params(model)[1 - has_intercept :], exact.params)
    assert model.rank_ == X.shape[1] and zg.verify(model, X, y, weights).ok
    errors = model.inference(X, y, weights).bse
    if np.abs(model.predict(X) - y).max() < 1e-14:  # An exact fit has no standard errors.
        assert np.isnan(errors).all()
    else:
        assert_allclose(errors, exact.bse, rtol=1e-7)


@seeded
@given(problems(), st.sampled_from([1e-18, 1e-9, 1.0]))
def test_ridge_and_sparse_input_get_every_digit_too(problem, alpha):
    X, y, _ = problem
    model = zg.Ridge(alpha).fit(csr_array(X), y)
    assert_digits(params(model), exact_regression(X, y, alpha=alpha).params)


@seeded
@given(problems())
def test_rescaling_a_column_rescales_its_coefficient(problem):
    X, y, random = problem
    units = 2.0 ** random.integers(-200, 200, X.shape[1])
    scaled = zg.LinearRegression().fit(X * units, y)
    assert_digits(scaled.coef_ * units, zg.LinearRegression().fit(X, y).coef_)


@seeded
@given(problems(most_digits=3), st.integers(0, 26))
def test_shifting_changes_only_the_intercept(problem, bits):
    X, y, random = problem
    X, y = np.round(X * 2**22) / 2**22, np.round(y * 2**22) / 2**22  # So that shifts are exact.
    offsets = random.integers(-(2**bits), 2**bits, X.shape[1] + 1)
    plain = zg.LinearRegression().fit(X, y)
    moved = zg.LinearRegression().fit(X + offsets[1:], y + offsets[0])
    assert_digits(moved.coef_, plain.coef_)


@seeded
@given(problems())
def test_row_order_does_not_matter(problem):
    X, y, random = problem
    order = random.permutation(len(y))
    shuffled = zg.LinearRegression().fit(X[order], y[order])
    assert_digits(params(shuffled), params(zg.LinearRegression().fit(X, y)))


@seeded
@given(problems(most_digits=11))
def test_weights_are_repeats(problem):
    X, y, random = problem
    counts = np.append(random.integers(0, 4, len(y) - 10), random.integers(1, 4, 10))
    repeated = zg.LinearRegression().fit(X.repeat(counts, 0), y.repeat(counts))
    assert_digits(params(zg.LinearRegression().fit(X, y, counts)), params(repeated))


@seeded
@given(problems(most_digits=4), st.integers(1, 12), st.booleans())
def test_chunks_give_the_batch_answer(problem, size, starts_with_fit):
    X, y, random = problem
    X, weights, model = X + 100, random.uniform(0.1, 10, len(y)), zg.LinearRegression()
    for start in range(0, len(y), size):
        add = model.fit if starts_with_fit and start == 0 else model.partial_fit
        add(*(values[start : start + size] for values in (X, y, weights)))
    assert_digits(params(model), exact_regression(X, y, weights=weights).params, 1e-7)


@pytest.mark.parametrize("digits", [0, 3, 4, 7, 11])
def test_large_fits_on_threads_get_every_digit(digits):
    """Repeating rows changes nothing, so the exact answer of a few holds for many."""
    random = np.random.default_rng(digits)
    X = random.normal(size=(20, 4)) * np.logspace(0, -digits, 4) @ random.normal(size=(4, 4))
    y = X.sum(axis=1) + random.normal(size=20)
    model = zg.LinearRegression(n_jobs=3).fit(X.repeat(5000, 0), y.repeat(5000))
    assert_digits(params(model), exact_regression(X, y).params, 1e-12)
    assert model.solver_ == ("normal" if digits < 5 else "qr")
    bse = model.inference(X.repeat(5000, 0), y.repeat(5000)).bse
    assert_allclose(bse * np.sqrt((100_000 - 5) / (20 - 5)), exact_regression(X, y).bse, 1e-9)


@pytest.mark.parametrize("unit", [1e-250, 1e-160, 1e160, 1e250])
def test_numbers_too_extreme_to_square(unit):
    X = np.random.default_rng(0).normal(size=(30, 3))
    y = X @ [1, 2, 3] + np.sin(np.arange(30))
    model = zg.LinearRegression().fit(X * [1, unit, 1], y)
    assert_digits(model.coef_ * [1, unit, 1], exact_regression(X, y).params[1:])
    assert model.certificate_.ok
