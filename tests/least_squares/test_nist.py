import numpy as np
import pandas as pd
import pytest

import zerogap as zg
from benchmarks import nist


@pytest.mark.parametrize("name", nist.REGRESSIONS)
def test_regressions_reach_their_ceilings(data_dir, name):
    problem = nist.regression(data_dir / "nist" / f"{name}.dat")
    X, y, certified = problem.X, problem.y, problem.certified
    exact = nist.exact_regression(X, y, problem.has_intercept)
    model = zg.LinearRegression(fit_intercept=problem.has_intercept).fit(X, y)
    params = np.append(model.intercept_, model.coef_)[1 - problem.has_intercept :]
    assert nist.digits(params, certified.params) >= (7.5 if name == "Filip" else 13)
    assert nist.digits(params, exact.params) >= 14.5
    assert model.certificate_.ok and zg.verify(model, X, y).ok

    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    for fit in model.inference(X, y), zg.ols(f"y ~ {int(problem.has_intercept)} + .", table):
        if certified.deviation == 0:
            assert fit.is_exact and np.isnan(fit.bse).all()
        else:
            assert nist.digits(fit.bse, certified.bse) >= nist.digits(exact.bse, certified.bse) - 1
        ceiling = nist.digits(exact.deviation, certified.deviation)
        assert nist.digits(np.sqrt(fit.scale), certified.deviation) >= ceiling - 1


@pytest.mark.parametrize("name", nist.ANOVAS)
def test_analyses_of_variance_reach_their_ceilings(data_dir, name):
    groups, y, certified = nist.anova(data_dir / "nist" / f"{name}.dat")
    ceiling = nist.digits(nist.exact_f(groups, y), certified)
    fit = zg.ols("y ~ C(group)", {"y": y, "group": groups})
    assert nist.digits(fit.fvalue, certified) >= ceiling - 1
    assert nist.digits(fit.anova().loc["C(group)", "F"], certified) >= ceiling - 1
