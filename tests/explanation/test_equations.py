"""Every equation that a page prints is recomputed from the printed numbers alone."""

import numpy as np
import polars as pl
import pytest

import zerogap as zg
from tests.explanation.arithmetic import check, printed, recomputed, value_of
from tests.explanation.models import CLASSES, MACHINES, REGRESSIONS, X
from zerogap.explanation.document import Equation, Formula, Table


def blocks_of(explanation, kind):
    blocks = (block for section in explanation.sections for block in section.blocks)
    return [block for block in blocks if isinstance(block, kind)]


def results(explanation):
    """The last side of each named equation, as numbers."""
    found = {}
    for block in blocks_of(explanation, Equation):
        value = value_of(printed(block).rpartition("=")[2])
        found[block.name] = np.array([float(each.mid) for each in np.ravel(value)])
    return found


@pytest.mark.parametrize(
    "wrong",
    [
        "½(3^(2) + 4^(2)) = 12.501",
        "(0.5 + 2δ)^(2) = 0.25 + 2δ + 4.001δ^(2)",
        "{1,2;3,4}{1;1} = {3;7.001}",
        "(0, 0) + 4·(0.5, 0.5) = (2, −2)",
        "2/√0.5 = 2.8285",
        "x + 1 = 2",
    ],
)
def test_the_check_itself_finds_a_mistake(wrong):
    with pytest.raises(AssertionError):
        check(wrong, n_sides=2)


@pytest.mark.parametrize(
    "case", [*MACHINES.values(), *REGRESSIONS.values()], ids=[*MACHINES, *REGRESSIONS]
)
@pytest.mark.parametrize("n_rows", [6, 60])
def test_every_kind_of_model(case, n_rows):
    model, X, y, weights = case
    X = X[:n_rows, :n_rows] if getattr(model, "kernel", "") == "precomputed" else X[:n_rows]
    y, weights = (None if each is None else each[:n_rows] for each in (y, weights))
    explanation = zg.explain(model.fit(X, y, sample_weight=weights), X, y, weights)
    assert recomputed(explanation) >= 5
    if (certificate := getattr(model, "certificate_", None)) and hasattr(certificate, "dual"):
        assert results(explanation)["D"] == pytest.approx(certificate.dual, rel=1e-4, abs=1e-9)


def test_the_worked_examples():
    houses = zg.datasets.houses()
    X, y = houses["area", "rooms"], houses["price"]
    for at in None, [2, 0.5, 0.5]:
        assert recomputed(zg.explain(zg.LinearRegression().fit(X, y), X, y, at=at)) >= 30
    X, y = [[2, 2], [3, 3], [0, 0], [-1, 0]], [1, 1, -1, -1]
    assert recomputed(zg.explain(zg.SVC(kernel="linear", C=np.inf).fit(X, y), X, y)) >= 30
    X, y = [[1, 1], [-1, -1], [1, -1], [-1, 1]], [1, 1, -1, -1]
    xor = zg.SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=np.inf).fit(X, y)
    assert recomputed(zg.explain(xor, X, y, language="ko")) >= 25


def random_rows(rng):
    shape = rng.integers(3, 15), rng.integers(1, 9)
    return (rng.normal(size=shape) + rng.integers(3)) * 10.0 ** rng.integers(-2, 3)


@pytest.mark.parametrize("seed", range(25))
def test_least_squares_on_random_data(seed):
    rng = np.random.default_rng(seed)
    X, alpha, first = random_rows(rng), rng.choice([0, 2.5]), int(rng.random() < 0.8)
    y, weights = rng.normal(size=len(X)), rng.integers(1, 4, len(X)) if seed % 2 else None
    theta = rng.normal(size=first + X.shape[1]).round(2)
    model = zg.Ridge(alpha, fit_intercept=bool(first)).fit(X, y, sample_weight=weights)
    explanation = zg.explain(model, X, y, weights, at=theta)
    assert recomputed(explanation) >= 15

    design = np.column_stack([np.ones(len(X)), X])[:, 1 - first :]
    r, w = design @ theta - y, 1 if weights is None else weights
    slopes = theta * (np.arange(len(theta)) >= first)
    found, gradient = results(explanation), design.T @ (w * r) + alpha * slopes
    assert found["J"] == pytest.approx(((w * r) @ r + alpha * slopes @ slopes) / 2, rel=1e-5)
    partials = {int(name[-1].translate(DIGITS)): found[name] for name in found if "∂J/" in name}
    assert len(partials) == min(len(theta), 6)
    for position, value in partials.items():
        assert value == pytest.approx(gradient[position - 1 + first], rel=1e-5)


DIGITS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")


@pytest.mark.parametrize("seed", range(30))
def test_a_machine_on_random_data(seed):
    rng = np.random.default_rng(seed)
    X = random_rows(rng)
    y, kernel = rng.permutation(len(X)) % 2, ["linear", "rbf", "poly"][seed % 3]
    model = [zg.SVC(C=rng.choice([0.3, 5])), zg.SVC(), zg.NuSVC(nu=0.3), zg.SVR()][seed % 4]
    model.set_params(kernel=kernel, degree=2, coef0=seed % 2)
    assert recomputed(zg.explain(model.fit(X, y), X, y)) >= 5


@pytest.mark.parametrize("seed", range(4))
def test_the_dual_in_the_users_numbers_is_the_dual(seed):
    rng = np.random.default_rng(seed)
    X, y, alpha = rng.normal(size=(5, 2)), np.array([1, -1, 1, 1, -1]), rng.random(5)
    explanation = zg.explain(zg.SVC(kernel="linear").fit(X, y), X, y)
    text = next(b.text for b in blocks_of(explanation, Formula) if "maximise α₁" in b.text)
    text = text.removeprefix("maximise").partition("subject")[0]
    for digit, value in zip("₁₂₃₄₅", alpha, strict=True):
        text = text.replace(f"α{digit}", f"({value:.9f})")
    w = (alpha * y) @ X
    assert alpha.sum() - w @ w / 2 in value_of(printed(Formula(text)))


@pytest.mark.parametrize("model", ["svc --kernel linear", "svc", "ridge --standardise"])
def test_a_standardised_page_shows_the_numbers_that_it_multiplies(run, model, table):
    frame = pl.DataFrame({"a": 100 + 7 * X[:6, 0], "b": X[:6, 1], "y": [0, 1, 1, 0, 1, 0]})
    frame.write_csv("rows.csv")
    run(f"fit rows.csv --target y --model {model} -o model.zg")
    explanation = zg.explain(zg.load("model.zg"), "rows.csv")
    assert recomputed(explanation) >= 20
    shown = [cells[0] for name, cells in table(explanation, "a").items() if name.isdigit()]
    assert shown == pytest.approx((X[:6, 0] - X[:6, 0].mean()) / X[:6, 0].std())


def test_a_pair_of_many_classes():
    assert recomputed(zg.explain(zg.SVC().fit(X, CLASSES), X, CLASSES, part=1)) >= 15


def test_the_residual_has_one_sign_and_rows_count_from_one():
    X, y = np.array([[0.0], [1], [2], [3]]), np.array([1, 3, 4, 8])
    model = zg.LinearRegression().fit(X, y)
    explanation = zg.explain(model, X, y, at=[model.intercept_, *model.coef_])
    tables = [table for table in blocks_of(explanation, Table) if "residual" in table.header]
    assert len(tables) == 2
    for table in tables:
        assert [row[0] for row in table.rows[:4]] == ["1", "2", "3", "4"]
        residuals = [row[table.header.index("residual")] for row in table.rows[:4]]
        assert residuals == pytest.approx(model.predict(X) - y)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_the_gradient_lesson_starts_away_from_the_optimum(name):
    model, X, y, weights = REGRESSIONS[name]
    explanation = zg.explain(model.fit(X, y, sample_weight=weights), X, y, weights)
    found = results(explanation)
    assert found["J"] > 1.01 * explanation.opening[0].values["Loss at the fit"]
    assert any(found[name] for name in found if "∂J/" in name)
