"""Ids too long for float64 stay distinct: as clusters, categories, groups and classes."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import zerogap as zg
from zerogap.cli import main

X = [1.0, 2, 3, 4, 5, 6, 7, 8, 9]
Y = [2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.8, 16.1, 30]
SHORT = pd.DataFrame({"x": X[:8], "y": Y[:8], "id": np.arange(8) // 2})


def ids(first):
    return [first + 50 * (row // 2) for row in range(8)] + [None]


def in_pandas(values, dtype):
    return pd.DataFrame({"x": X, "y": Y, "id": pd.Series(values, dtype=dtype)})


def in_polars(values, dtype):
    return pl.DataFrame({"x": X, "y": Y, "id": pl.Series(values, dtype=dtype)})


DECIMALS = [one and Decimal(one) for one in ids(10**20)]
FRAMES = {
    "nullable": in_pandas(ids(10**18), "Int64"),
    "negative": in_pandas(ids(-(10**18)), "Int64"),
    "unsigned": in_pandas(ids(2**63 - 60), "UInt64"),
    "arrow": in_pandas(ids(10**18), "int64[pyarrow]"),
    "arrow decimal": in_pandas(DECIMALS, pd.ArrowDtype(pa.decimal128(38, 0))),
    "objects": in_pandas(ids(10**30), object),
    "objects and NaN": in_pandas([*ids(10**18)[:8], np.nan], object),
    "lists": {"x": X, "y": Y, "id": ids(10**18)},
    "polars": in_polars(ids(10**18), pl.Int64),
    "polars unsigned": in_polars(ids(2**63 - 60), pl.UInt64),
    "polars 128": in_polars(ids(10**30), pl.Int128),
    "polars decimal": in_polars(DECIMALS, pl.Decimal(38, 0)),
}


def clustered():
    return smf.ols("y ~ x", SHORT).fit(cov_type="cluster", cov_kwds={"groups": SHORT.id})


@pytest.mark.parametrize("name", FRAMES)
def test_long_ids_beside_a_gap_are_clusters_and_categories(name):
    data = FRAMES[name]
    for cluster in ("id", data["id"]):
        assert_allclose(zg.ols("y ~ x", data, cluster=cluster).bse, clustered().bse)
    fit, truth = zg.ols("y ~ x + C(id)", data), smf.ols("y ~ x + C(id)", SHORT).fit()
    assert_allclose(fit.predict(data), [*truth.fittedvalues, np.nan])
    assert f"C(id)[T.{data['id'][2]}]" in fit.params.index


def test_arithmetic_on_long_ids_is_exact():
    for label, short in {
        "I(id == 1000000000000000050)": "I(id == 1)",
        "I(id - 1000000000000000000)": "I(50 * id)",
        "C(id // 100)": "C(id // 2)",
    }.items():
        fit = zg.ols(f"y ~ {label}", FRAMES["nullable"])
        assert_allclose(fit.params, smf.ols(f"y ~ {short}", SHORT).fit().params)


def test_unsigned_amounts_do_not_wrap_round():
    data = SHORT.assign(x=np.arange(1, 9, dtype=np.uint64) * np.uint64(2**60 + 2**59))
    slope = smf.ols("y ~ x", SHORT).fit().params["x"]
    assert_allclose(zg.ols("y ~ x", data).params["x"] * (2**60 + 2**59), slope)


def test_long_ids_beside_a_grouping_of_floats():
    data = SHORT.assign(long=10**18 + SHORT.id, half=np.arange(8) % 3 / 2)
    expected = zg.ols("y ~ x", data, cluster=["id", "half"]).cov_params()
    for cluster in (["long", "half"], data[["long", "half"]], [data.long, data.half]):
        assert_allclose(zg.ols("y ~ x", data, cluster=cluster).cov_params(), expected)


@pytest.fixture(params=["csv", "parquet"])
def written(request, tmp_path):
    def write(frame):
        path = tmp_path / f"rows.{request.param}"
        getattr(frame, f"write_{request.param}")(path)
        return str(path)

    return write


@pytest.mark.parametrize("name", ["polars", "polars unsigned", "polars decimal"])
@pytest.mark.parametrize("n_rows", [8, 9])
def test_the_command_line_keeps_long_ids_apart(written, tmp_path, name, n_rows):
    data, model = FRAMES[name][:n_rows], str(tmp_path / "m.zg")

    def fitted(*options):
        assert main(["fit", written(data), "-o", model, *options]) == 0
        return zg.load(model)

    for options in ("-t", "y"), ("--formula", "y ~ x"):
        assert_allclose(fitted(*options, "--cluster", "id").inference.bse, clustered().bse)
    truth = smf.ols("y ~ x + C(id)", SHORT).fit().fittedvalues
    for options in ("-t", "y", "--categorical", "id"), ("--formula", "y ~ x + C(id)"):
        assert_allclose(fitted(*options).predict(written(data[:8])), truth)
    assert fitted("--formula", "y ~ C(id)", "--cluster", "id").inference.n_clusters == (4,)
    for options in (), ("--model", "svc"):
        found = fitted("-t", "id", "--features", "x", "-C", "100", *options).predict(data[:8])
        assert list(map(int, found)) == list(map(int, data["id"][:8]))


def test_the_command_line_refuses_sums_that_would_merge_long_ids(written, capsys):
    for options in ["y ~ C(id // 100)"], ["y ~ I(id == 5)"], ["y ~ id", "--cluster", "id"]:
        assert main(["fit", written(FRAMES["polars"]), "--formula", *options]) == 1
        assert "beyond 2**53" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["nullable", "unsigned", "arrow", "objects", "polars unsigned"])
@pytest.mark.parametrize("kind", [zg.SVC, zg.LinearSVC])
def test_long_ids_are_classes(tmp_path, kind, name):
    rows, labels = np.eye(4).repeat(2, axis=0), FRAMES[name]["id"][:8]
    fitted = kind(C=100).fit(rows, labels)
    zg.save(fitted, tmp_path / "m.zg")
    for model in fitted, zg.load(tmp_path / "m.zg"):
        assert model.predict(rows).tolist() == list(labels)
        assert zg.verify(model, rows, labels).ok
