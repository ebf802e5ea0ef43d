"""Rows of X, y and the weights stay paired, however Dask shuffled and converted each of them."""

from itertools import product

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import zerogap as zg

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(300, 2)), columns=["a", "b"])
TABLE = TABLE.assign(
    y=2 * TABLE.a - TABLE.b + RANDOM.normal(size=300),
    w=RANDOM.uniform(0.1, 3, 300),
    key=RANDOM.integers(0, 12, 300),
    place=RANDOM.permutation(300),
)
KEYS = pd.DataFrame({"key": range(12), "z": 1.0})
ROOTS = np.sqrt(TABLE.w.to_numpy())
THETA = np.linalg.lstsq(ROOTS[:, None] * np.c_[np.ones(300), TABLE[["a", "b"]]], ROOTS * TABLE.y)[0]

SHUFFLES = {
    "merge": lambda frame: frame.merge(dd.from_pandas(KEYS, 2), on="key"),
    "sort_values": lambda frame: frame.sort_values("key"),
    "set_index": lambda frame: frame.set_index("key"),
    "shuffle": lambda frame: frame.shuffle("key", shuffle_method="disk"),
}
FORMS = {
    "frame": lambda columns: columns,
    "measured": lambda columns: columns.to_dask_array(lengths=True),
    "values": lambda columns: columns.values,
}


@pytest.fixture(scope="module", params=["threads", "client"])
def scheduler(request):
    if request.param == "threads":
        with dask.config.set(scheduler="threads", num_workers=4):
            yield
    else:
        with Client(
            n_workers=1,
            threads_per_worker=2,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ):
            yield


WITHOUT_A_CLIENT = pytest.mark.parametrize("scheduler", ["threads"], indirect=True)


def shuffled(how="merge"):
    return SHUFFLES[how](dd.from_pandas(TABLE, 3))


def columns_of(frame, forms=("measured", "frame", "values")):
    columns = frame[["a", "b"]], frame.y, frame.w
    return [FORMS[form](own) for form, own in zip(forms, columns, strict=True)]


MIXES = [(first, second, "frame") for first, second in product(FORMS, repeat=2)]


@pytest.mark.parametrize("how", SHUFFLES)
def test_any_mix_of_arrays_and_frames(scheduler, how):
    start = list(SHUFFLES).index(how)
    for forms in [("measured", "frame", "values"), *MIXES[start::4]][:3]:
        fitted = zg.LinearRegression().fit(*columns_of(shuffled(how), forms))
        assert_allclose(fitted.model_.theta, THETA, err_msg=str(forms))


@WITHOUT_A_CLIENT
def test_every_way_in_reads_the_same_rows(scheduler):
    frame = shuffled()
    X, y, w = data = columns_of(frame)
    held = TABLE[["a", "b"]].to_numpy(), TABLE.y, TABLE.w
    fitted = zg.SVR(epsilon=2.5).fit(*data)
    assert zg.verify(fitted, *data).ok  # Its support vectors are known by their rows' numbers.
    assert fitted.score(*data) == pytest.approx(fitted.score(*held))
    line = zg.LinearRegression().fit(*held)
    assert zg.explain(line, *data).ok
    assert zg.LeastSquares(*data).loss(THETA) == pytest.approx(zg.LeastSquares(*held).loss(THETA))
    tuned = zg.SVRCV(Cs=[1], kernel="linear", cv=2, tol=1e-8).fit(*data)
    assert_allclose(tuned.coef_, zg.SVR(kernel="linear", tol=1e-8).fit(*held).coef_, rtol=1e-5)
    expected = zg.ols("y ~ a + b", TABLE, weights="w", cluster="key")
    for table in frame, {"a": X[:, 0], "b": frame.b, "y": y}:
        found = zg.ols("y ~ a + b", table, weights=w, cluster=[frame.key.values])
        assert_allclose([found.params, found.bse], [THETA, expected.bse])


@pytest.mark.parametrize("how", SHUFFLES)
def test_predictions_stay_beside_their_rows(scheduler, how):
    line, frame = zg.LinearRegression().fit(TABLE[["a", "b"]], TABLE.y, TABLE.w), shuffled(how)
    exact = THETA[0] + THETA[1] * frame.a + THETA[2] * frame.b
    predicted = line.predict(frame[["a", "b"]])
    assert_allclose(*dask.compute(predicted, exact))
    assert_allclose(*frame.assign(p=predicted, exact=exact).compute()[["p", "exact"]].T.values)
    rows = frame[["a", "b"]].values
    unnamed = zg.LinearRegression().fit(TABLE[["a", "b"]].to_numpy(), TABLE.y, TABLE.w)
    assert_allclose(*dask.compute(unnamed.predict(rows), THETA[0] + (rows * THETA[1:]).sum(1)))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_labels_scores_and_probabilities_stay_beside_their_rows(scheduler, n_classes):
    labels = pd.qcut(TABLE.y, n_classes, list("pqr")[:n_classes]).astype(str)
    fitted = zg.SVC(probability=True, decision_function_shape="ovo").fit(TABLE[["a", "b"]], labels)
    X = shuffled()[["a", "b"]]
    methods = fitted.predict, fitted.decision_function, fitted.predict_log_proba
    rows, predicted, *numbers = dask.compute(X, *(method(X) for method in methods))
    assert list(predicted) == list(fitted.predict(rows))
    for found, method in zip(numbers, methods[1:], strict=True):
        assert_allclose(found, method(rows), atol=1e-12)


def test_arrays_of_unknown_length(scheduler):
    frame, kept = dd.from_pandas(TABLE, 3), TABLE[TABLE.w > 1]
    expected = zg.Ridge().fit(kept[["a", "b"]].to_numpy(), kept.y)
    array, filtered = frame.to_dask_array(lengths=True), frame[frame.w > 1]
    masked = array[array[:, 3] > 1]
    for X, y in (masked[:, :2], masked[:, 2]), (filtered[["a", "b"]].values, filtered.y.values):
        fitted = zg.Ridge().fit(X, y)
        assert_allclose(fitted.coef_, expected.coef_)
        assert_allclose(fitted.predict(X).compute(), expected.predict(kept[["a", "b"]].to_numpy()))


def test_rows_that_a_race_put_in_order_have_no_partner_in_memory(scheduler):
    frame = shuffled("shuffle")
    X, y = frame[["a", "b"]], frame.y
    for data in (X, y.compute()), (X.compute(), y), (X, y.persist()):
        with pytest.raises(zg.InputError, match=r"another order each time.*persist"):
            zg.Ridge().fit(*data)
    with pytest.raises(zg.InputError, match="another order each time"):
        zg.ols("y ~ a", frame, weights=TABLE.w.to_numpy())
    frame = frame.persist()
    fitted = zg.LinearRegression().fit(frame[["a", "b"]], frame.y.compute(), frame.w)
    assert_allclose(fitted.model_.theta, THETA)


def test_a_sort_without_ties_has_one_order(scheduler):
    frame, table = dd.from_pandas(TABLE, 4).sort_values("place"), TABLE.sort_values("place")
    fitted = zg.LinearRegression().fit(frame[["a", "b"]], table.y.to_numpy(), table.w)
    assert_allclose(fitted.model_.theta, THETA)


def test_different_shuffles_are_refused(scheduler):
    frame = dd.from_pandas(TABLE, 4)
    for other in frame.shuffle("place"), frame.shuffle("key", npartitions=2):
        with pytest.raises(zg.InputError, match="different shuffles"):
            zg.Ridge().fit(frame.shuffle("key")[["a", "b"]].values, other.y)


@WITHOUT_A_CLIENT
def test_parquet_whose_partitions_depend_on_the_columns_read(scheduler, tmp_path):
    dd.from_pandas(TABLE, 12).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    fitted = zg.LinearRegression().fit(*columns_of(frame, ["frame", "values", "frame"]))
    assert_allclose(fitted.model_.theta, THETA)
    predicted = fitted.predict(frame[["a", "b"]]).compute()
    assert_allclose(predicted, fitted.predict(frame[["a", "b"]].compute()))
    frame = frame.sort_values("key")
    fitted = zg.LinearRegression().fit(*columns_of(frame, ["frame"] * 3))
    assert_allclose(fitted.model_.theta, THETA)
    with pytest.raises(zg.InputError, match="different shuffles"):
        zg.LinearRegression().fit(frame[["a", "b", "w", "place"]].values, frame.y)
