"""The report on a lasso: its figures are the data's, and it draws and reads in each language."""

import numpy as np
import pytest
from scipy import sparse

import zerogap as zg
from tests.explanation.test_languages import english_in, everything_said
from zerogap.explanation.document import Table

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 20)) + 3
Y = 3 * X[:, 0] - X[:, 1] + RANDOM.normal(size=60)
WEIGHTS = RANDOM.integers(0, 3, 60).astype(float)
CASES = {
    "lasso": (zg.Lasso(0.3), X, Y),
    "nothing kept": (zg.Lasso(100), X, Y),
    "no penalty": (zg.Lasso(0), X, Y),
    "constant target": (zg.LassoCV(), X, 0 * Y),
    "positive": (zg.ElasticNet(0.3, positive=True, penalty_factor=np.arange(20)), X, Y),
    "two targets": (zg.Lasso(0.3), sparse.csr_array(X), np.c_[Y, -Y]),
    "searched": (zg.ElasticNetCV(l1_ratio=[0.5, 1], rule="1se", alphas=[3, 1, 0]), X, Y),
}


def table_in(explanation, title):
    (section,) = [section for section in explanation.sections if section.title == title]
    return next(block for block in section.blocks if isinstance(block, Table))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES)
def test_it_draws_and_has_no_english_left_in_korean(case):
    model, rows, y = CASES[case]
    explanation = zg.explain(model.fit(rows, y, WEIGHTS), rows, y, WEIGHTS, language="ko")
    assert explanation.ok and english_in(everything_said(explanation)) == set()


def test_the_zeros_shown_are_those_nearest_to_their_threshold():
    model = zg.Lasso(0.3).fit(X, Y, WEIGHTS)
    correlations = WEIGHTS * (Y - model.predict(X)) @ X / WEIGHTS.sum()
    table = table_in(zg.explain(model, X, Y, WEIGHTS), "Why a coefficient is exactly zero")
    names, found, thresholds = zip(*table.rows, strict=True)
    nearest = np.argsort(-abs(correlations) * (model.coef_ == 0))[: len(names)]
    assert list(names) == [f"x{column + 1}" for column in nearest]
    np.testing.assert_allclose(found, correlations[nearest], atol=1e-9)
    assert set(thresholds) == {0.3}


def test_the_curve_names_both_rules_alphas():
    best, simpler = (zg.LassoCV(rule=rule).fit(X, Y) for rule in ("min", "1se"))
    rows = table_in(zg.explain(simpler, X, Y), "Choosing α by cross-validation").rows
    assert [(row[1], row[-1]) for row in rows] == [(best.alpha_, ""), (simpler.alpha_, "✓")]
