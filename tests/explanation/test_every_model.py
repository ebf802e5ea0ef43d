"""What an explanation shows must add up, whatever the model."""

from importlib import import_module

import numpy as np
import polars as pl
import pytest
import sklearn.metrics
import sklearn.svm
import statsmodels.api as sm
from matplotlib.figure import Figure as Canvas

import zerogap as zg
from tests.explanation.models import (
    CLASSES,
    LABELS,
    LINEAR_MACHINES,
    MACHINES,
    REGRESSIONS,
    TARGET,
    TIGHT,
    X,
)
from zerogap.data.products import dense
from zerogap.explanation.document import Figure, Section
from zerogap.explanation.report import REPORTS
from zerogap.explanation.svm import report as svm_report
from zerogap.registry import MODELS


def explained(model, X, y, weights, at=None):
    explanation = zg.explain(model.fit(X, y, sample_weight=weights), X, y, weights, at=at)
    assert "nan" not in str(explanation).split()
    for block in (block for section in explanation.sections for block in section.blocks):
        if isinstance(block, Figure):
            block.draw(Canvas().add_subplot())
    return explanation


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MACHINES)
def test_a_machines_figures_add_up(name, table):
    model, X, y, weights = MACHINES[name]
    explanation = explained(*MACHINES[name])
    *terms, primal, _, _ = (cells[0] for cells in table(explanation, "term").values())
    assert sum(terms) == pytest.approx(primal, rel=1e-5)

    *parts, total = (cells[-1] for cells in table(explanation, "contribution").values())
    assert sum(parts) == pytest.approx(total, abs=1e-12)
    decide = getattr(model, "decision_function", model.predict)
    assert total == pytest.approx(decide(X[:1])[0], abs=1e-10)

    if hasattr(model, "classes_"):
        expected = sklearn.metrics.confusion_matrix(y, model.predict(X), sample_weight=weights)
        assert list(table(explanation, "actual").values()) == expected.tolist()


@pytest.mark.parametrize("name", sorted(MACHINES.keys() - {"scaled intercept", "linear svr"}))
def test_the_free_support_vectors_give_the_intercept(name, table):
    model, X, y, weights = MACHINES[name]
    explanation = zg.explain(model.fit(X, y, sample_weight=weights), X, y, weights)
    *_, mean, own = (cells[-1] for cells in table(explanation, "so b is").values())
    assert [mean, own] == pytest.approx([model.intercept_[0]] * 2, abs=1e-4)


@pytest.mark.parametrize("name", LINEAR_MACHINES)
def test_the_support_vectors_add_up_to_w(name, table):
    model, X, y, weights = MACHINES[name]
    explanation = zg.explain(model.fit(X, y, sample_weight=weights), X, y, weights)
    *_, rebuilt, own = table(explanation, "βᵢ" if y is TARGET else "αᵢyᵢ").values()
    w = np.ravel(dense(model.coef_))
    largest = w if len(w) <= 6 else w[np.sort(np.argsort(-np.abs(w), kind="stable")[:6])]
    assert own[1:] == pytest.approx(largest)
    if name == "l1":  # The sum is a subgradient of ‖w‖₁.
        assert np.abs(rebuilt[1:]).max() <= 1 + 1e-3
        assert np.array(rebuilt[1:])[w != 0] == pytest.approx(np.sign(w[w != 0]), abs=1e-3)
    else:
        assert rebuilt[1:] == pytest.approx(largest, abs=1e-3)


def test_every_kind_of_model_has_a_report():
    for spec in MODELS.values():
        assert callable(import_module(REPORTS[spec.module]).report), spec.kind


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_regressions_figures_add_up(name, table):
    model, X, y, weights = REGRESSIONS[name]
    model.fit(X, y, sample_weight=weights)
    theta = [model.intercept_, *model.coef_][not model.fit_intercept :]
    explanation = explained(*REGRESSIONS[name], at=theta)
    loss = np.average((model.predict(X) - y) ** 2, weights=weights) / 2
    loss *= len(y) if weights is None else weights.sum()
    loss += getattr(model, "alpha", 0) * model.coef_ @ model.coef_ / 2
    *shares, total = (cells[-1] for cells in table(explanation, "prediction").values())
    assert [sum(shares), total] == pytest.approx([loss, loss])
    total = table(explanation, "contribution")["sum"][-1]
    assert total == pytest.approx(model.predict(X[:1])[0])


def test_intervals_and_influence_are_statsmodels(table):
    explanation = zg.explain(zg.LinearRegression().fit(X, TARGET), X, TARGET)
    theirs = sm.OLS(TARGET, sm.add_constant(X)).fit()
    shown = np.array([cells[2:4] for cells in table(explanation, "95% from").values()])
    assert shown == pytest.approx(theirs.conf_int())
    distances = theirs.get_influence().cooks_distance[0]
    row, cells = next(iter(table(explanation, "Cook's distance").items()))
    assert (int(row), cells[-1]) == (1 + distances.argmax(), pytest.approx(distances.max()))


def test_a_formulas_result_keeps_its_own_standard_errors(table):
    frame = pl.DataFrame({"a": X[:, 0], "kind": LABELS, "y": TARGET})
    result = zg.ols("y ~ a + kind", frame, cov_type="HC3")
    errors = [cells[1] for cells in table(zg.explain(result), "std. error").values()]
    assert errors == pytest.approx(list(result.bse))
    total = table(zg.explain(result, frame.drop("y"), row=7), "contribution")["sum"][-1]
    assert total == pytest.approx(np.asarray(result.predict(frame))[7])


def test_each_of_several_targets(table):
    Y = pl.DataFrame({"near": TARGET, "far": 1000 - TARGET})
    model = zg.LinearRegression().fit(X, Y)
    explanation = zg.explain(model, X, Y, part=1)
    assert "this is far's" in " ".join(str(explanation).split())
    assert table(explanation, "std. error")["intercept"][0] == pytest.approx(model.intercept_[1])


@pytest.mark.parametrize("model", [zg.SVC(), zg.LinearSVC(class_weight={0: 3}, **TIGHT)])
def test_multiclass_goes_part_by_part(model, table):
    model.fit(X, CLASSES)
    for part in range(3):
        terms = [
            cells[0] for cells in table(zg.explain(model, X, CLASSES, part=part), "term").values()
        ]
        assert terms[0] + terms[1] == pytest.approx(model.certificate_[part].primal)
    explanation = zg.explain(model, X, CLASSES)
    assert len(table(explanation, "sub-problem")) == 3
    expected = sklearn.metrics.confusion_matrix(CLASSES, model.predict(X))
    assert list(table(explanation, "actual").values()) == expected.tolist()


@pytest.mark.filterwarnings("ignore:The specified nu is infeasible")
def test_a_pair_with_a_rare_class_shows_the_nu_that_it_got(table):
    y = np.where(np.arange(60) < 2, 2, TARGET > 3)
    explanation = zg.explain(zg.NuSVC().fit(X, y), X, y, part=1)
    *terms, primal, _, _ = (cells[0] for cells in table(explanation, "term").values())
    assert sum(terms) == pytest.approx(primal)


@pytest.mark.parametrize("model", [zg.SVC(), zg.LinearSVC(), zg.LinearRegression()])
def test_other_data_is_never_called_optimal(model):
    explanation = zg.explain(model.fit(X, CLASSES), X[::-2], CLASSES[::-2])
    assert not explanation.ok
    assert "Not proved optimal" in str(explanation)
    assert "95% from" not in str(explanation)


@pytest.fixture
def little_work(monkeypatch):
    monkeypatch.setattr(svm_report, "_MOST_WORK", 0)
    monkeypatch.setattr(svm_report, "_SAMPLED_ROWS", 20)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["rbf, weighted", "hard", "nu", "svr", "one class", "calibrated"])
def test_too_much_work_takes_the_fits_certificate_and_says_so(name, table, request):
    model, X, y, weights = MACHINES[name]
    whole = zg.explain(model.fit(X, y, sample_weight=weights), X, y, weights)
    request.getfixturevalue("little_work")
    sampled = explained(*MACHINES[name])
    assert sampled.verdict == f"From the fit, not recomputed. {model.certificate_}"
    assert "a random sample of 20 rows" in " ".join(str(sampled).split())
    assert table(sampled, "implies") == table(whole, "implies")
    terms = [np.ravel(list(table(each, "term").values())) for each in (sampled, whole)]
    assert terms[0] == pytest.approx(terms[1], rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("model", [zg.SVC(), zg.NuSVR()])
def test_a_sample_that_contradicts_the_fit_has_every_row_checked(model, little_work):
    model.fit(X, CLASSES)
    assert zg.explain(model, X, CLASSES).verdict.startswith("From the fit")
    assert zg.explain(model, X, CLASSES[::-1]).verdict.startswith("Not proved optimal")


def test_nu_svr_shows_the_tube_that_it_found():
    theirs = sklearn.svm.NuSVR(**TIGHT).fit(X, TARGET)
    free = theirs.support_[np.abs(theirs.dual_coef_[0]) < 1]
    tube = np.abs(TARGET - theirs.predict(X))[free].mean()
    shown = str(zg.explain(zg.NuSVR(**TIGHT).fit(X, TARGET), X, TARGET)).split("ε = ")[1]
    assert float(shown.split()[0]) == pytest.approx(tube, rel=1e-4)


def test_a_long_table_shows_the_rows_that_matter_and_says_so(table):
    y = TARGET + 100 * (np.arange(60) == 41)
    explanation = zg.explain(zg.LinearRegression().fit(X, y), X, y)
    assert next(iter(table(explanation, "prediction"))) == "42"
    assert "Showing 12 of 60 rows" in str(explanation)


def test_a_selection_of_coefficients_keeps_the_order_of_theta(table):
    wide = np.column_stack([X, X**2, X**3])
    explanation = zg.explain(zg.LinearRegression().fit(wide, TARGET), wide, TARGET, at=np.ones(13))
    names = list(table(explanation, "H"))[1:]
    assert names == sorted(names, key=lambda name: int(name[1:]))
    assert "∇J = Xᵀr = (" not in str(explanation)


def test_a_tuned_model_shows_its_search(table):
    model = zg.SVCCV(Cs=[1, 10], gammas=[0.1, 1], cv=2).fit(X, CLASSES)
    shown = np.array(list(table(zg.explain(model, X, CLASSES), "C \\ gamma").values()), float)
    assert shown.ravel() == pytest.approx(model.cv_results_["mean_test_score"], abs=1e-4)


def test_a_section_can_be_added():
    model = zg.LinearRegression().fit(X, TARGET)
    text = str(zg.explain(model, X, row=3, extra=[Section("Notes", ["Checked."])]))
    assert text.endswith("2. Notes\n--------\n\nChecked.")
