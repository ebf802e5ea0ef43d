"""What holds the data never changes the answer: index, row order, dtypes, sparsity or Dask."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import LeaveOneGroupOut

import zerogap as zg

N = 45
RANDOM = np.random.default_rng(12)
# Quarters, which every dtype here holds exactly.
X = pd.DataFrame(
    {
        "amount": RANDOM.integers(-12, 12, N) / 4,
        "count": RANDOM.integers(0, 4, N),
        "flag": RANDOM.random(N) < 0.4,
    }
)
TARGET = X.amount - X["count"] * X.flag + RANDOM.integers(-8, 8, N) / 4
LABELS = pd.Series(np.array(["low", "mid", "top"])[np.digitize(TARGET, [-1.5, 0.5])])
WEIGHTS = pd.Series(RANDOM.integers(1, 4, N))
GROUPS = pd.Series(RANDOM.integers(0, 3, N))
ORDER = RANDOM.permutation(N)


def narrow(data):
    if data.ndim == 2:
        return data.apply(narrow)
    return data.astype({"f": "float32", "i": "uint8"}.get(data.dtype.kind, data.dtype))


def in_arrow(data):
    if data.ndim == 2:
        return data.apply(in_arrow)
    return data.astype(pd.ArrowDtype(pa.array(data).type))


def categorical(data):
    """Text as categories, one of them unused."""
    if data.ndim == 2:
        return data.apply(categorical)
    return data if data.dtype.kind != "O" else data.astype("category").cat.add_categories("zero")


def numbers(data):
    return data.to_numpy(float) if data.ndim == 2 else np.array(data.tolist())


def rows_as(convert):
    return lambda data: convert(numbers(data)) if data.ndim == 2 else numbers(data)


FRAMES = {
    "pandas": lambda data: data,
    "shuffled index": lambda data: data.set_axis(ORDER),
    "repeated index": lambda data: data.set_axis(["a", "b", "c"] * (N // 3)),
    "two-level index": lambda data: data.set_axis(pd.MultiIndex.from_arrays([ORDER % 2, ORDER])),
    "narrow": narrow,
    "objects": lambda data: data.astype(object),
    "nullable": lambda data: data.convert_dtypes(),
    "arrow-backed": in_arrow,
    "categorical": categorical,
    "polars": pl.from_pandas,
    "polars categorical": lambda data: pl.from_pandas(categorical(data)),
    "pyarrow": lambda data: pa.table(data) if data.ndim == 2 else pa.chunked_array([data]),
    "dask": lambda data: dd.from_pandas(data, data.ndim + 1),
    "dask nullable": lambda data: dd.from_pandas(data.convert_dtypes(), 2),
}
CONTAINERS = FRAMES | {
    "lists": lambda data: numbers(data).tolist(),
    "strided": lambda data: np.asfortranarray(numbers(data)[::-1].repeat(2, 0))[::-2],
    "big-endian": rows_as(lambda rows: rows.astype(">f8")),
    "csr": rows_as(sparse.csr_array),
    "csc matrix": rows_as(sparse.csc_matrix),
    "coo": rows_as(sparse.coo_array),
    "sparse frame": rows_as(lambda rows: pd.DataFrame(rows).astype(pd.SparseDtype(float, 0))),
    "dask array": lambda data: da.from_array(numbers(data), 20 + data.ndim),
    "dask sparse": rows_as(lambda rows: da.from_array(rows, 25).map_blocks(sparse.csr_array)),
}
ON_DASK = [name for name in CONTAINERS if name.startswith("dask")]
TIGHT = {"tol": 1e-9}
GRID = {"Cs": [0.1, 3], "gammas": [0.2], "cv": LeaveOneGroupOut(), **TIGHT}
ESTIMATORS = [
    zg.LinearRegression(),
    zg.Ridge(2.0),
    zg.RidgeCV([0.1, 10, 1000]),
    zg.LinearSVC(**TIGHT),
    zg.LinearSVR(**TIGHT),
    zg.SVC(class_weight="balanced", **TIGHT),
    zg.NuSVC(nu=0.6, **TIGHT),
    zg.SVR(**TIGHT),
    zg.NuSVR(**TIGHT),
    zg.OneClassSVM(**TIGHT),
    zg.SVCCV(**GRID),
    zg.SVRCV(**GRID),
]


def answers(estimator, hold, order=slice(None)):
    """What a fit to the rows in this order says of the rows in their own."""
    y = LABELS if is_classifier(estimator) else TARGET
    *data, groups = (hold(own.iloc[order]) for own in (X, y, WEIGHTS, GROUPS))
    fitted = clone(estimator).fit(*data, **({"groups": groups} if hasattr(estimator, "Cs") else {}))
    assert zg.verify(fitted, *data).ok
    found = {
        "scores": np.asarray(getattr(fitted, "decision_function", fitted.predict)(hold(X))),
        "best": getattr(fitted, "best_score_", 0),
    }
    if is_classifier(estimator):
        assert fitted.classes_.tolist() == ["low", "mid", "top"]
    if hasattr(fitted, "score"):
        found["score"] = fitted.score(*data)
    return found


@pytest.fixture(scope="module", params=ESTIMATORS, ids=lambda one: type(one).__name__)
def estimator(request):
    return request.param


@pytest.fixture(scope="module")
def expected(estimator):
    return answers(estimator, numbers)


def assert_same(found, expected):
    for name, value in expected.items():
        assert_allclose(found[name], value, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("container", [name for name in CONTAINERS if name not in ON_DASK])
def test_an_estimator_ignores_the_container(estimator, expected, container):
    assert_same(answers(estimator, CONTAINERS[container]), expected)


def test_an_estimator_ignores_dask(estimator, expected):
    """Dask is slow to set up, so the estimators take its containers in turn."""
    container = ON_DASK[ESTIMATORS.index(estimator) % len(ON_DASK)]
    assert_same(answers(estimator, CONTAINERS[container]), expected)


def test_an_estimator_ignores_the_order_of_rows(estimator, expected):
    assert_same(answers(estimator, FRAMES["pandas"], ORDER), expected)


@pytest.mark.parametrize("container", CONTAINERS)
def test_standard_errors_and_explanations_ignore_the_container(container):
    def described(hold):
        data = hold(X), hold(TARGET), hold(WEIGHTS)
        fitted = zg.LinearRegression().fit(*data)
        assert zg.explain(fitted, *data).ok
        return fitted.inference(*data, cluster=hold(LABELS)).bse

    assert_allclose(described(CONTAINERS[container]), described(numbers))


TABLE = X.assign(y=TARGET, kind=LABELS, w=WEIGHTS, g=RANDOM.integers(0, 9, N))
GAPS = TABLE.assign(amount=TABLE.amount.mask(ORDER == 3), kind=TABLE.kind.mask(ORDER == 7))
FORMULAS = [
    "y ~ amount * flag + kind",
    "y ~ C(count) + I(kind == 'mid') * amount + flag",
    "I(y - count) ~ np.log1p(count) + I(count**5) + amount.where(flag, 0) + count.clip(1, 2)",
]
TABLES = FRAMES | {
    "reordered": lambda data: data.iloc[ORDER],
    "columns": lambda data: data.to_dict("list") if data.ndim == 2 else data.tolist(),
}


@pytest.mark.parametrize("container", TABLES)
@pytest.mark.parametrize("table", [TABLE, GAPS], ids=["whole", "gaps"])
def test_ols_ignores_the_container(table, container):
    hold = TABLES[container]
    for formula in FORMULAS:
        expected = zg.ols(formula, table, weights="w", cluster="g")
        for weights, cluster in ("w", "g"), (hold(table.w), hold(table.g)):
            found = zg.ols(formula, hold(table), weights=weights, cluster=cluster)
            assert list(found.params.index) == list(expected.params.index)
            assert_allclose([found.params, found.bse], [expected.params, expected.bse])
        assert_allclose(found.predict(table), expected.predict(table))
        own = table.iloc[ORDER] if container == "reordered" else table
        assert_allclose(expected.predict(hold(table)), expected.predict(own))


@pytest.mark.parametrize("container", FRAMES)
def test_two_clusterings_in_one_frame(container):
    hold, names = FRAMES[container], ["g", "kind"]
    found = zg.ols("y ~ amount", hold(TABLE), cluster=hold(TABLE[names]))
    assert_allclose(found.bse, zg.ols("y ~ amount", TABLE, cluster=names).bse)


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]", "category", "Int8", object])
def test_classes_of_any_dtype_are_scored(dtype):
    labels = (TARGET > 0).astype(dtype)
    expected = zg.SVC().fit(X, TARGET > 0).score(X, TARGET > 0, WEIGHTS)
    assert zg.SVC().fit(X, labels).score(X, labels, WEIGHTS) == pytest.approx(expected)


def test_containers_without_numbers_in_them_are_named():
    with pytest.raises(zg.InputError, match="not a LazyFrame"):
        zg.Ridge().fit(pl.from_pandas(X).lazy(), TARGET)
    with pytest.raises(zg.InputError, match="y must be a dense array"):
        zg.Ridge().fit(dd.from_pandas(X, 2), sparse.csr_array(TARGET.to_frame()))


def test_that_answer_of_ols_is_statsmodels():
    for formula in FORMULAS:
        truth = smf.wls(formula, TABLE, weights=TABLE.w).fit()
        assert_allclose(zg.ols(formula, TABLE, weights="w").fittedvalues, truth.fittedvalues)
