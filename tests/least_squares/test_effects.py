"""Absorbed effects and instruments, against explicit indicators and the textbook's formulas."""

import pickle
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import zerogap as zg
from zerogap.least_squares.effects import schur
from zerogap.least_squares.effects.absorb import Absorber

pytestmark = pytest.mark.filterwarnings("ignore:Dependent columns")
SAMPLES = Path(__file__).parent / "samples"


def panel(seed=0, n=240, n_islands=1):
    """Units and firms lie on islands that no row connects. Every row's cell has another row."""
    random = np.random.default_rng(seed)
    island = random.integers(n_islands, size=n // 2)
    cells = {
        "unit": island * 100 + random.integers(24 // n_islands, size=n // 2),
        "firm": island * 100 + random.integers(9 // n_islands, size=n // 2),
        "year": random.integers(2000, 2005, size=n // 2),
    }
    data = pd.concat([pd.DataFrame(cells)] * 2, ignore_index=True)
    data[["x", "z", "z2", "u", "v"]] = random.normal(size=(n, 5))
    data["w"], data["count"] = random.uniform(0.2, 3, n), random.integers(1, 4, n)
    data["kind"] = random.choice(list("abc"), n)
    data["d"] = data.z + data.z2 / 2 + data.u + data.v + np.sin(data.unit)
    data["y"] = data.x + 2 * data.d + data.u + np.cos(data.unit) + data.firm % 3 + data.year / 4
    return data


@pytest.fixture(params=["dense", "diagonal", "approximate", "cells"])
def preconditioner(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(schur, "_DENSE_LEVELS", 0)
    if request.param == "cells":  # The firms are then many, and the years few.
        monkeypatch.setattr(schur, "_FEW_LEVELS", 5)
    if request.param == "approximate":
        monkeypatch.setattr(schur, "_FEW_LEVELS", 0)
        monkeypatch.setattr(schur, "_ROWS_PER_EDGE", 1)


@pytest.mark.parametrize("seed", range(12))
def test_random_panels_equal_their_indicators(seed, preconditioner):
    data = panel(seed, n_islands=1 + seed % 3)
    effects = [["unit", "firm"], ["year", "unit", "firm"], ["firm", "unit"], ["unit"]][seed % 4]
    options = [{}, {"weights": "w"}, {"freq_weights": "count"}, {"cov_type": "HC1"}][seed // 3]
    fit = zg.ols(f"y ~ x + d + kind | {' + '.join(effects)}", data, **options)
    terms = " + ".join(f"C({name})" for name in effects)
    truth = zg.ols(f"y ~ x + d + kind + {terms}", data, **options)
    assert list(fit.names) == ["x", "d", "kind[T.b]", "kind[T.c]"]
    for name in "params", "bse", "pvalues":
        assert_allclose(getattr(fit, name), getattr(truth, name)[list(fit.names)], rtol=1e-7)
    for name in "df_resid", "rsquared", "rsquared_adj", "llf", "aic", "bic":
        assert getattr(fit, name) == pytest.approx(getattr(truth, name), rel=1e-9)
    assert_allclose(fit.resid, truth.resid, atol=1e-8)
    for predicted in fit.fittedvalues, fit.predict(data):
        assert_allclose(predicted, truth.fittedvalues, atol=1e-8)
    assert fit.certificate_.ok
    assert zg.verify(fit, data).ok


@pytest.mark.parametrize("cov_type", ["HC0", "HC2", "HC3", "HAC"])
def test_robust_errors_equal_those_of_statsmodels_with_indicators(cov_type):
    data, extra = panel(), {"cov_kwds": {"maxlags": 2}} if cov_type == "HAC" else {}
    fit = zg.ols("y ~ x | firm + unit + year", data, weights="w", cov_type=cov_type, **extra)
    model = smf.wls("y ~ x + C(firm) + C(unit) + C(year)", data, weights=data.w)
    assert fit.bse["x"] == pytest.approx(model.fit(cov_type=cov_type, **extra).bse["x"], rel=1e-9)


def test_three_ways_of_clusters_add_up_by_inclusion_and_exclusion():
    data, ways = panel(), ["unit", "firm", "year"]
    model, total = smf.ols("y ~ x", data), 0
    for size in 1, 2, 3:
        for crossed in combinations(ways, size):
            groups = data.groupby(list(crossed)).ngroup()
            part = model.fit(cov_type="cluster", cov_kwds={"groups": groups}).cov_params()
            total = total - (-1) ** size * part
    assert_allclose(zg.ols("y ~ x", data, cluster=ways).cov_params(), total, rtol=1e-9)
    crossed = zg.ols("y ~ x", data, cluster="firm^year").bse
    assert_allclose(crossed, zg.ols("y ~ x", data, cluster=data.firm * 10_000 + data.year).bse)


def test_the_effects_are_those_of_the_indicators():
    data = panel()
    effects = zg.ols("y ~ x | unit + kind^year", data).fixed_effects()
    data["cell"] = data.kind + data.year.astype(str)
    truth = smf.ols("y ~ 0 + C(unit) + C(cell) + x", data).fit().params
    assert_allclose(effects["unit"], truth.filter(like="unit"))
    assert_allclose(effects["kind^year"], [0, *truth.filter(like="cell")], atol=1e-12)
    assert effects["kind^year"].index[1] == ("a", 2001)


def test_a_poorly_connected_graph_is_solved_in_few_steps():
    """Each worker joins two neighbouring firms of a long chain."""
    random, n_firms = np.random.default_rng(0), 3000
    worker = np.arange(60_000) // 4
    firm = worker % (n_firms - 1) + np.arange(len(worker)) % 2
    planted = random.normal(size=15_000)[worker] + np.sin(firm / 500)
    noise = random.normal(size=len(worker) // 4)[worker] * np.resize([1, 1, -1, -1], len(worker))
    absorber = Absorber(np.array([worker, firm], np.int32), [15_000, n_firms], n_jobs=2)
    assert_allclose(absorber.project([planted + noise]).residuals[0], noise, atol=1e-7)
    assert absorber.schur.steps < 50  # The diagonal alone takes a step for each firm.
    assert absorber.rank() == 15_000 + n_firms - 1


def test_an_iteration_that_does_not_converge_gives_no_number(monkeypatch):
    monkeypatch.setattr(schur, "_DENSE_LEVELS", 0)
    monkeypatch.setattr(schur, "MAX_STEPS", 2)
    with pytest.raises(zg.InputError, match=r"from x, y.* did not converge"):
        zg.ols("y ~ x | unit + firm", panel())


def test_singletons_are_dropped_until_none_is_left():
    data = panel()
    chain = data[:3].assign(unit=[900, 900, 901], firm=[0, 900, 900]).set_axis([-1, -2, -3])
    longer = pd.concat([chain, data])
    fit, truth = (zg.ols("y ~ x | unit + firm", rows, cluster="unit") for rows in (longer, data))
    assert (fit.nobs, fit.n_singletons, fit.n_dropped) == (240, 3, 0)
    assert_allclose(fit.bse, truth.bse)
    assert fit.resid.index.equals(data.index)
    assert "Dropped 3 singletons" in str(fit)
    assert zg.verify(fit, longer).ok
    repeated = zg.ols("y ~ x | unit + firm", longer.assign(count=2), freq_weights="count")
    assert (repeated.nobs, repeated.n_singletons) == (486, 0)


def test_incomplete_and_weightless_rows_are_left_out():
    data = panel().astype({"unit": float, "kind": object})
    data.loc[0, "unit"], data.loc[1, "kind"], data.loc[2, "z"], data.loc[3, "d"] = [np.nan] * 4
    data.loc[data.firm == 3, "w"] = 0
    formula, used = "y ~ x | unit + kind + firm | d ~ z", data.dropna().query("w > 0")
    fit, truth = (zg.ols(formula, rows, weights="w", cluster="firm") for rows in (data, used))
    assert (fit.n_dropped, fit.nobs) == (4, truth.nobs)
    assert_allclose([fit.params, fit.bse], [truth.params, truth.bse])


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_absorbed_and_collinear_columns_are_dropped_by_name(scale, preconditioner):
    data = panel()
    data["age"] = scale * (data.year - np.sqrt(data.unit) + np.exp(data.firm / 7))
    data["sum"] = scale * (data.x - 3 * data.z + np.log1p(data.firm))
    data["far"], data["fixed"] = scale * (data.z2 + 1e7 * data.firm), scale * (1e6 + data.unit / 7)
    with pytest.warns(UserWarning, match="Dropped"):
        fit = zg.ols("y ~ age + x + fixed + z + sum + far | unit + firm + year", data, weights="w")
    assert (fit.absorbed_columns, fit.collinear_columns) == (("age", "fixed"), ("sum",))
    assert "Dropped age, fixed, which the effects absorb" in str(fit)
    truth = zg.ols("y ~ x + z + z2 | unit + firm + year", data, weights="w")
    assert_allclose(fit.params * [1, 1, scale], truth.params, rtol=1e-6)
    assert_allclose(fit.predict(data), truth.fittedvalues, rtol=1e-6)
    assert fit.certificate_.ok


def test_an_exact_fit_has_no_errors(preconditioner):
    data = panel().eval("y = 3 * x + sin(unit) + cos(firm)")
    fit = zg.ols("y ~ x | unit + firm", data, cluster="unit")
    assert fit.params["x"] == pytest.approx(3)
    assert np.isnan(fit.bse["x"])


@pytest.mark.parametrize("options", [{}, {"cluster": "unit"}, {"cov_type": "HC1"}])
def test_effects_alone(options, tmp_path):
    data = panel()
    zg.save(fit := zg.ols("y ~ 1 | unit + firm", data, **options), tmp_path / "m.zg")
    truth = smf.ols("y ~ C(unit) + C(firm)", data).fit()
    assert fit.params.empty
    assert_allclose(zg.load(tmp_path / "m.zg").predict(data), truth.fittedvalues)
    assert zg.verify(fit, data).ok


@pytest.mark.parametrize(
    "convert",
    [
        lambda unit: unit.map("u{}".format),
        lambda unit: unit.astype("category").cat.add_categories([-1]),
        lambda unit: unit / 7,
        lambda unit: unit * 10**12 + 2**60,
        lambda unit: unit.map(lambda number: number + 2**70),
        lambda unit: pd.to_datetime(unit, unit="D"),
        lambda unit: unit.astype("Int16"),
    ],
)
def test_levels_of_any_type(convert, tmp_path):
    data = panel()
    truth, data = zg.ols("y ~ x | unit", data, cluster="unit"), data.assign(unit=convert(data.unit))
    zg.save(fit := zg.ols("y ~ x | unit", data, cluster="unit"), tmp_path / "m.zg")
    assert_allclose(fit.bse, truth.bse)
    assert_allclose(zg.load(tmp_path / "m.zg").predict(data[::7]), truth.fittedvalues[::7])


def test_bars_and_tildes_inside_terms_and_names_are_not_parts():
    data = panel().rename(columns={"unit": "a | b"})
    formula = "y ~ I((x > 0) | ~(z > 0)) | `a | b` + C(year)"
    fit = zg.ols(formula, pl.from_pandas(data))
    truth = zg.ols("y ~ I((x > 0) | ~(z > 0)) + C(`a | b`) + C(year)", data)
    assert fit.params.iloc[0] == pytest.approx(truth.params.iloc[1])


def test_rows_that_the_fit_does_not_determine_get_no_prediction(preconditioner):
    fit = zg.ols("y ~ x | unit + firm", panel(n_islands=2))
    new = {"x": [0.0] * 4, "unit": [1, 1, 999, None], "firm": [1, 101, 1, 1]}
    with pytest.warns(UserWarning) as caught:
        assert fit.predict(new).isna().tolist() == [False, True, True, True]
    assert [str(each.message) for each in caught] == [
        "No prediction for 1 row whose level of unit was not fitted.",
        "No prediction for 1 row whose levels no chain of fitted rows connects.",
    ]


@pytest.mark.parametrize("effects", ["", "| unit + firm"])
@pytest.mark.parametrize("intercept", ["", "0 +"])
def test_two_stages_follow_the_textbook(effects, intercept):
    data = panel(n_islands=2)
    formula = f"y ~ {intercept} x {effects} | d ~ z + z2"
    fit, robust = (zg.ols(formula, data, weights="w", cov_type=kind) for kind in (None, "HC0"))
    others = [data.x] if intercept else [data.x, np.ones(240)]
    if effects:
        others += [pd.get_dummies(data[name]) for name in ("unit", "firm")]
    root = np.sqrt(data.w.to_numpy())[:, None]
    X, Z = (np.column_stack([*own, *others]) * root for own in ([data.d], [data.z, data.z2]))
    y, hat = data.y * root[:, 0], Z @ np.linalg.pinv(Z, 1e-10)
    solver = np.linalg.pinv(hat @ X, 1e-10)
    residuals, df = (y - X @ solver @ y).to_numpy(), 240 - np.linalg.matrix_rank(X)
    squares = residuals @ residuals
    assert_allclose(fit.params[["d", "x"]], (solver @ y)[:2])
    assert_allclose(fit.bse[["d", "x"]], np.linalg.norm(solver[:2], axis=1) * np.sqrt(squares / df))
    assert_allclose(robust.bse[["d", "x"]], np.linalg.norm(solver[:2] * residuals, axis=1))
    assert_allclose(data.y - fit.predict(data), residuals / root[:, 0], atol=1e-9)
    assert_allclose(fit.first_stage["d"].predict(data), hat @ X[:, 0] / root[:, 0], atol=1e-9)
    assert fit.sargan.statistic == pytest.approx(240 * residuals @ hat @ residuals / squares)
    assert "weak" not in str(fit)


def test_weak_instruments_are_called_so():
    data = panel().eval("d2 = d + v / 100").eval("noise = sin(1000 * w)")
    assert "instruments are weak" in str(zg.ols("y ~ x | d ~ noise", data))
    alike = zg.ols(
        "y ~ x | d + d2 ~ z + z2", data
    )  # Strong for each, but not for their difference.
    assert min(test.fvalue for test in alike.first_stage_f.values()) > 10
    assert "instruments are weak" in str(alike)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | d + u ~ z", "not identified: it has 2 endogenous regressor.s. and only 1"),
        ("y ~ x | unit | d ~ I(unit / 3)", r"not identified: .*I\(unit / 3\) add"),
        ("y ~ x | d ~ I(2 * x)", "not identified: .* nothing to the other regressors"),
        ("y ~ x | unit | I(unit / 3) ~ z", "not identified: .* no variation in I"),
        ("y ~ 1 | d ~ orthogonal", "not identified: the instruments explain nothing of d"),
        ("y ~ I(unit / 3) | unit", "not identified: the effects absorb"),
        ("y ~ x | d ~ d + z", "d is endogenous, so it cannot"),
        ("y ~ x | w", "Every row is a singleton"),
        ("y ~ x | unit[x]", "Cannot absorb 'unit.x.'"),
        ("y ~ x | nowhere", "no column 'nowhere'"),
        ("y ~ . | unit", "name the regressors"),
        ("y ~ x | unit | firm", "has the form"),
        ("y ~ x | d ~ z | unit", "has the form"),
        ("y ~ x |", "has the form"),
    ],
)
def test_what_cannot_be_fitted_is_named(formula, message):
    data = panel()
    data["orthogonal"] = smf.ols("z ~ d", data).fit().resid
    with pytest.raises(zg.InputError, match=message):
        zg.ols(formula, data)


@pytest.mark.parametrize("formula", ["y ~ x | unit + firm", "y ~ x | unit | d ~ z + z2"])
def test_verify_sees_a_wrong_slope_effect_or_row(formula):
    data = panel()
    fit = zg.ols(formula, data, weights="w")
    assert zg.verify(fit, data).ok
    assert not zg.verify(fit, data, sample_weight=np.ones(240)).ok
    assert not zg.verify(fit, data.assign(y=data.y + 1e-4 * (data.index == 5))).ok
    values = fit.panel.values + 1e-5 * (np.arange(len(fit.panel.values)) == 3)
    moved = zg.verify(replace(fit, panel=replace(fit.panel, values=values)), data)
    assert "within their levels" in moved.reason
    within = zg.ols("x ~ 1 | unit + firm", data, weights="w").resid  # No level can see this.
    tilted = zg.verify(fit, data.assign(y=data.y + 1e-5 * within))
    assert not tilted.ok
    assert tilted.level_norm < tilted.tol


def test_what_needs_indicators_is_refused_by_name():
    fit = zg.ols("y ~ x | unit", panel())
    for call in fit.anova, fit.influence, fit.get_prediction, lambda: zg.explain(fit):
        with pytest.raises(zg.InputError, match="absorbed effects or instruments"):
            call()


def test_a_stored_fit_opens_whole(tmp_path):
    """samples/effects.zg is this fit, as format version 2 has it."""
    data = panel()
    fit = zg.ols("y ~ x | unit + kind^year | d ~ z + z2", data, cluster="unit")
    zg.save(fit, tmp_path / "m.zg")
    stored = [zg.load(tmp_path / "m.zg"), zg.load(SAMPLES / "effects.zg")]
    for loaded in (*stored, pickle.loads(pickle.dumps(fit))):
        assert loaded.summary().facts == fit.summary().facts
        assert_allclose(loaded.predict(data), fit.fittedvalues)
        assert_allclose(loaded.first_stage["d"].bse, fit.first_stage["d"].bse)
        assert zg.verify(loaded, data).ok
