"""Least squares: fits, standard errors, formulas, ridge's penalty, and correct digits."""

from functools import partial

from benchmarks.libraries import INTEL, OURS, SKLEARN, each, estimator
from benchmarks.tables import Listing, Table, Trial

STATSMODELS = "statsmodels"
_SHAPES = [(2_000_000, 20), (500_000, 100), (50_000, 1_000)]
_WARM_UP_ROWS = 2_000
_AS_ACCURATE = "scikit-learn, as accurate"
_MATCHING_TOL = {"LinearRegression": 1e-13, "Ridge": 1e-10}
_FLIGHTS = "arr_delay ~ dep_delay + distance + air_time + carrier + origin + C(month)"


def _name(rows, columns, *more):
    return ", ".join([f"{rows:,}×{columns:,}", *more])


def _trial(work, task, answer):
    """`work(X, y)` on Gaussian data of the task's shape and order."""
    from benchmarks import data

    X, y, _ = data.gaussian(*task)
    small = X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS]
    return Trial(partial(work, X, y), answer=answer, warm_up=partial(work, *small))


def _fit(library, task):
    if library == SKLEARN and task[2] == "F":  # Its LAPACK call copies X in either order.
        return None
    return _trial(estimator(library, "LinearRegression").fit, task, lambda fitted: fitted.coef_)


def _errors(library, task):
    *shape, cov_type = task
    if library == OURS:
        from zerogap.inference.covariance import infer

        return _trial(lambda X, y: infer(X, y, cov_type=cov_type).bse, shape, lambda bse: bse)
    import statsmodels.api as sm

    from benchmarks import data

    X, y, _ = data.gaussian(*shape)
    X = sm.add_constant(X)

    def errors(rows=None):
        return sm.OLS(y[:rows], X[:rows]).fit(cov_type=cov_type).bse

    return Trial(errors, answer=lambda bse: bse, warm_up=partial(errors, _WARM_UP_ROWS))


def _formula(library, rows):
    import statsmodels.formula.api as smf

    import zerogap as zg
    from benchmarks import data

    def errors(table):
        return (zg.ols(_FLIGHTS, table) if library == OURS else smf.ols(_FLIGHTS, table).fit()).bse

    table = data.flights_table()
    table = table if rows is None else table.sample(rows, random_state=0)
    return Trial(
        partial(errors, table),
        answer=lambda bse: bse.sort_index().to_numpy(),
        warm_up=partial(errors, table.dropna()[::20] if rows is None else table),
    )


def _ridge_cv(library, task):
    import numpy as np

    model = estimator(library, "RidgeCV", alphas=np.logspace(-2, 4, 13))
    return _trial(model.fit, task, lambda fitted: fitted.coef_)


def _sparse_data(source):
    """Reuters R8, ten random entries a row in so many columns, or categories of so many levels."""
    import numpy as np
    from scipy import sparse

    from benchmarks import data

    if source == "r8":
        X, labels, _ = data.load(source)
        return X, (labels == labels[0]).astype(float)
    random, rows = np.random.default_rng(0), 100_000
    if isinstance(source, int):
        X = sparse.random_array((rows, source), density=10 / source, format="csr", rng=random)
    else:
        codes = [(levels * random.random(rows) ** 3).astype(int) for levels in source]
        X = sparse.hstack([sparse.eye_array(1 + max(each), format="csr")[each] for each in codes])
    return X, X @ random.normal(size=X.shape[1]) + random.normal(size=rows)


def _sparse(library, task):
    name, source = task
    X, y = _sparse_data(source)
    if library == _AS_ACCURATE:
        model = estimator(SKLEARN, name, tol=_MATCHING_TOL[name])
    else:
        model = estimator(library, name)
    return Trial(partial(model.fit, X, y), answer=lambda fitted: fitted.coef_)


def _awkward(library, task):
    import numpy as np

    from benchmarks import data

    name, shape, kind = task
    X, y, _ = data.gaussian(*shape)
    parameters, is_positive = {}, kind.startswith("positive")
    if is_positive:
        parameters = {"positive": True}
    if kind == "positive, few active":
        X += 3 * np.random.default_rng(1).normal(size=(len(X), 1))
    elif kind == "200 targets":
        y = y[:, None] + np.random.default_rng(1).normal(size=(len(y), 200))
    elif kind == "float32":
        X, y = X.astype(np.float32), y.astype(np.float32)
    elif kind == "unlike units":
        X[:, :5] *= 1e7
        if library == _AS_ACCURATE:
            parameters = {"solver" if name == "Ridge" else "gcv_mode": "svd"}
    model = estimator(OURS if library == OURS else SKLEARN, name, **parameters)

    def fit():
        is_widened = library == _AS_ACCURATE and kind == "float32"
        return model.fit(X.astype(float), y.astype(float)) if is_widened else model.fit(X, y)

    # Many sets of positive coefficients fit wide data equally well.
    return Trial(fit, answer=lambda found: found.predict(X) if is_positive else found.coef_)


def _agreement(heading, peer):
    def compare(task, results):
        if not {OURS, peer} <= results.keys():
            return {}
        ours, theirs = results[OURS].answer, results[peer].answer
        return {heading: f"{abs(ours - theirs).max() / abs(theirs).max():.0e}"}

    return compare


def _both_agreements(task, results):
    by_default = _agreement("Difference", SKLEARN)(task, results)
    return by_default | _agreement("Difference, as accurate", _AS_ACCURATE)(task, results)


def _peer_params(library, problem):
    import numpy as np
    import statsmodels.api as sm

    if library == STATSMODELS:
        X = sm.add_constant(problem.X) if problem.has_intercept else problem.X
        return sm.OLS(problem.y, X).fit().params
    model = estimator(library, "LinearRegression", fit_intercept=problem.has_intercept)
    model.fit(problem.X, problem.y)
    return np.append(model.intercept_, model.coef_)[1 - problem.has_intercept :]


def _regression_digits(name):
    from benchmarks import data, nist
    from zerogap import LinearRegression

    problem = nist.regression(data.reference_file(f"nist/{name}.dat"))
    X, y, certified = problem.X, problem.y, problem.certified
    exact = nist.exact_regression(X, y, problem.has_intercept)
    ours = LinearRegression(fit_intercept=problem.has_intercept).fit(X, y).inference(X, y)

    def beside_ceiling(found, best, truth):
        return f"{nist.digits(found, truth):.1f} ({nist.digits(best, truth):.1f})"

    return {
        "File": name,
        OURS: beside_ceiling(ours.params, exact.params, certified.params),
        **{
            peer: f"{nist.digits(_peer_params(peer, problem), certified.params):.1f}"
            for peer in (SKLEARN, INTEL, STATSMODELS)
        },
        "Our standard errors": (
            "none: exact fit"
            if ours.is_exact
            else beside_ceiling(ours.bse, exact.bse, certified.bse)
        ),
        "Our residual deviation": beside_ceiling(
            ours.scale**0.5, exact.deviation, certified.deviation
        ),
    }


def _anova_digits(name):
    import pandas as pd
    import statsmodels.formula.api as smf

    import zerogap as zg
    from benchmarks import data, nist

    groups, y, certified = nist.anova(data.reference_file(f"nist/{name}.dat"))
    table = pd.DataFrame({"y": y, "g": groups})
    found = {
        OURS: zg.ols("y ~ C(g)", table).fvalue,
        STATSMODELS: smf.ols("y ~ C(g)", table).fit().fvalue,
        "Ceiling": nist.exact_f(groups, y),
    }
    return {"File": name} | {who: f"{nist.digits(f, certified):.1f}" for who, f in found.items()}


def _each_file(row, names):
    from benchmarks import nist

    return [row(name) for name in getattr(nist, names)]


TABLES = [
    Table(
        "least-squares",
        "Least squares: fit",
        "Gaussian data in C or Fortran order. The last column is the largest difference from "
        "LAPACK's coefficients (scikit-learn's), relative to the largest coefficient.",
        {_name(200, 5, "C"): (200, 5, "C"), _name(5_000_000, 7, "C"): (5_000_000, 7, "C")}
        | {_name(*shape, order): (*shape, order) for shape in _SHAPES for order in "CF"},
        each(_fit),
        compare=_agreement("From LAPACK", SKLEARN),
    ),
    Table(
        "standard-errors",
        "Least squares: fit and standard errors",
        "From arrays. statsmodels is given its column of ones beforehand, and leaves its F test "
        "until that is asked for.",
        {
            _name(*task): task
            for task in [
                (200, 5, "nonrobust"),
                (200, 5, "HC1"),
                (2_000_000, 20, "HC1"),
                (200_000, 100, "nonrobust"),
            ]
        },
        each(_errors, (OURS, STATSMODELS)),
        compare=_agreement("Difference", STATSMODELS),
    ),
    Table(
        "formula",
        "Least squares: a formula on the flights table",
        f"From a pandas frame to the standard errors of `{_FLIGHTS}`.",
        {"200 rows": 200, "336,776 rows": None},
        each(_formula, (OURS, STATSMODELS)),
        compare=_agreement("Difference", STATSMODELS),
    ),
    Table(
        "ridge-cv",
        "RidgeCV",
        "Exact leave-one-out for 13 penalties, and the fit at the best.",
        {_name(*shape): shape for shape in [(200, 5), (200_000, 50), (20_000, 500), (500, 5_000)]},
        each(_ridge_cv, (OURS, SKLEARN)),
        compare=_agreement("Difference", SKLEARN),
    ),
    Table(
        "sparse-least-squares",
        "Least squares: sparse data",
        "Random matrices with ten entries a row; three categories of 1,000, 500 and 30 levels, "
        "some of them rare; and Reuters R8. At its defaults scikit-learn stops early, and the "
        "difference is its error. To be as accurate it gets a `tol` of 1e-13, or for `Ridge` "
        "1e-10.",
        {
            _name(100_000, 1_900, "LinearRegression"): ("LinearRegression", 1_900),
            _name(100_000, 5_000, "Ridge"): ("Ridge", 5_000),
            "100,000 one-hot rows, LinearRegression": ("LinearRegression", (1_000, 500, 30)),
            "Reuters R8, Ridge": ("Ridge", "r8"),
        },
        each(_sparse, (OURS, SKLEARN, _AS_ACCURATE)),
        against=[_AS_ACCURATE],
        compare=_both_agreements,
    ),
    Table(
        "awkward-least-squares",
        "Least squares: wide, positive and float32 data",
        "Gaussian data. Few positive coefficients are active where the columns share a large part. "
        "In unlike units, five columns are 1e7 times as long. To be as accurate, scikit-learn then "
        "needs its SVD, and float32 cast to float64. At its defaults it is quicker than that, and "
        "at times than zerogap, but loses digits.",
        {
            _name(*shape, name, kind): (name, shape, kind)
            for name, shape, kind in [
                ("LinearRegression", (400, 900), "positive"),
                ("LinearRegression", (400, 900), "positive, few active"),
                ("Ridge", (300, 3_000), "unlike units"),
                ("RidgeCV", (300, 3_000), "unlike units"),
                ("Ridge", (300, 3_000), "200 targets"),
                ("Ridge", (3_000, 1_500), "float32"),
            ]
        },
        each(_awkward, (OURS, _AS_ACCURATE)),
        compare=_agreement("Difference", _AS_ACCURATE),
    ),
    Listing(
        "nist",
        "NIST's linear regressions",
        "Correct digits of the worst coefficient, at default settings. In brackets is the ceiling: "
        "the digits of the exact solution of the data once rounded to float64.",
        partial(_each_file, _regression_digits, "REGRESSIONS"),
    ),
    Listing(
        "nist-anova",
        "NIST's analyses of variance",
        "Correct digits of F.",
        partial(_each_file, _anova_digits, "ANOVAS"),
    ),
]
