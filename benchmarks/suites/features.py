"""The calls that follow a fit, and its variants, on a small table and on a large one."""

import timeit
import warnings
from functools import partial

from benchmarks.tables import Listing, scratch

_SIZES = 200, 100_000
_FORMULA = "y ~ a + b + c + I(price**2) + group"
_SECONDS = 0.1  # That each call is repeated for.


def _table(n_rows):
    import numpy as np
    import pandas as pd

    random, (unit, year) = np.random.default_rng(0), np.divmod(np.arange(n_rows), 10)
    table = pd.DataFrame(random.normal(size=(n_rows, 4)), columns=["a", "b", "c", "z"])
    table["price"], table["group"] = random.gamma(2, 10, n_rows), random.choice([*"pqrst"], n_rows)
    table["d"] = table.z + random.normal(size=n_rows)
    table["y"] = table.a + table.d + random.standard_t(4, n_rows) * (1 + abs(table.b))
    return table.assign(unit=unit, year=year, state=unit % 20)


def _errors(table):
    """Each feature's name, our call, and the peer's if it has one."""
    import statsmodels.formula.api as smf

    import zerogap as zg

    def ours(kind, formula=_FORMULA, **options):
        return lambda: zg.ols(formula, table, cov_type=kind, **options).bse

    def theirs(kind, **options):
        return lambda: smf.ols(_FORMULA, table).fit(cov_type=kind, cov_kwds=options).bse

    ways, panel = ["unit", "year"], {"time": "year", "unit": "unit", "maxlags": 2}
    units, years = table[ways].to_numpy().T
    yield "fit, HC3", ours("HC3"), theirs("HC3")
    yield (
        "fit, two-way clusters",
        ours("cluster", cluster=ways),
        theirs("cluster", groups=table[ways].to_numpy()),
    )
    yield "fit, panel Newey-West", ours("NW", **panel), theirs("hac-panel", groups=units, maxlags=2)
    yield "fit, Driscoll-Kraay", ours("DK", **panel), theirs("hac-groupsum", time=years, maxlags=2)
    yield "fit, CR2", ours("CR2", cluster="state"), None
    yield "fit, effects and instruments", ours("HC1", "y ~ a | unit + year | d ~ z"), None
    yield (
        "quantile fit, kernel errors",
        lambda: zg.quantile(_FORMULA, table, 0.75, cov_type="ker").bse,
        lambda: smf.quantreg(_FORMULA, table).fit(0.75).bse,
    )


def _afterwards(table):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf
    from statsmodels.stats import api as tests

    import zerogap as zg

    ours, theirs, path = zg.ols(_FORMULA, table), smf.ols(_FORMULA, table).fit(), scratch() / "fit"

    def influence():
        found = theirs.get_influence()
        return found.hat_matrix_diag, found.resid_studentized_internal, found.cooks_distance

    def diagnostics():
        tests.het_breuschpagan(theirs.resid, theirs.model.exog)
        tests.acorr_breusch_godfrey(theirs, 1)
        tests.linear_reset(theirs)
        tests.durbin_watson(theirs.resid)
        tests.jarque_bera(theirs.resid)

    yield (
        "clustered errors",
        lambda: ours.with_errors(cluster="unit").bse,
        lambda: theirs.get_robustcov_results("cluster", groups=table.unit).bse,
    )
    yield "F test", partial(ours.f_test, "a = b, c = 0"), partial(theirs.f_test, "a = b, c = 0")
    yield "anova, type 2", partial(ours.anova, 2), partial(sm.stats.anova_lm, theirs, typ=2)
    smaller = zg.ols("y ~ a + b", table), smf.ols("y ~ a + b", table).fit()
    yield (
        "nested models",
        lambda: ours.nested_test(smaller[0]).pvalue,
        partial(theirs.compare_f_test, smaller[1]),
    )
    yield "influence", ours.influence, influence
    yield (
        "intervals of the fitted rows",
        lambda: ours.get_prediction().summary_frame(),
        lambda: theirs.get_prediction().summary_frame(),
    )
    yield "save", partial(zg.save, ours, path), partial(theirs.save, path)
    yield "diagnostics", ours.diagnostics, diagnostics
    yield (
        "prediction intervals",
        lambda: ours.get_prediction(table).summary_frame(),
        lambda: theirs.get_prediction(table).summary_frame(),
    )
    yield (
        "save and load",
        lambda: (zg.save(ours, path), zg.load(path)),
        lambda: (theirs.save(path), sm.load(path)),
    )
    yield "wild bootstrap", partial(ours.wild_bootstrap, "a", cluster="state"), None
    yield "average slopes", ours.slopes, None


def _lassos(n_rows):
    import numpy as np
    from scipy import sparse
    from sklearn import linear_model

    import zerogap as zg

    random, side = np.random.default_rng(0), int(n_rows**0.5)
    tall = random.normal(size=(n_rows, 20)) + random.normal(size=(n_rows, 1))
    for name, X, n_targets in [
        ("lasso, 20 features and 8 targets", tall, 8),
        ("lasso, 6√n × 4√n and no correlation", random.normal(size=(6 * side, 4 * side)), 1),
        ("lasso, 200 sparse features", sparse.random(n_rows, 200, 0.03, "csc", None, random), 1),
    ]:
        Y = X[:, :20] @ random.normal(size=(20, n_targets))
        Y += random.normal(size=Y.shape) * Y.std() / 2
        alpha = abs(X.T @ (Y - Y.mean(axis=0))).max() / len(Y) / 100
        yield name, *(partial(library.Lasso(alpha).fit, X, Y) for library in (zg, linear_model))


def _seconds(call):
    call()  # It may compile.
    once = timeit.timeit(call, number=1)
    return min([once, *timeit.repeat(call, number=1, repeat=int(_SECONDS / once))])


def _rows():
    from benchmarks.page import digits

    warnings.simplefilter("ignore")
    rows = {}
    for n_rows in _SIZES:
        table = _table(n_rows)
        for name, *calls in (*_errors(table), *_afterwards(table), *_lassos(n_rows)):
            ours, theirs = (call and _seconds(call) for call in calls)
            times = digits(1000 * ours), digits(1000 * theirs) if theirs else "–"
            rows.setdefault(name, {"Task": name}).update(
                {
                    f"n = {n_rows:,}, ms": " / ".join(times),
                    f"Ratio at {n_rows:,}": f"{digits(theirs / ours)}×" if theirs else "",
                }
            )
    return rows.values()


TABLES = [
    Listing(
        "features",
        "Standard errors, tests and other features",
        "Our time, then that of statsmodels or, for a lasso, scikit-learn; the ratio is the peer's "
        f"over ours. Fits start from a simulated panel's frame, with `{_FORMULA}`. The calls after "
        "them start from a fit. Only we check that nested models are so, and read a file back "
        "before it is saved. A lasso's alpha is a hundredth of the greatest.",
        _rows,
        limit=60,
    )
]
