"""Printing where the output is not Unicode, as it is not in a file or a pipe on Windows."""

import io
from contextlib import redirect_stdout

import numpy as np
import pytest

import zerogap as zg

CODE_PAGES = ["cp1252", "cp949", "cp437", "ascii"]
X, Y = np.array([[0.0, 0], [1, 0], [2, 3], [3, 1]]), np.array([0, 0, 1, 1])


def printed(value, encoding):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding, newline="\n")) as stream:
        print(value, end="", flush=True)
    return stream.buffer.getvalue().decode(encoding)


@pytest.fixture(scope="module")
def results():
    penguins = zg.datasets.penguins().drop_nulls().rename({"body_mass_g": "몸무게"})
    fit = zg.ols("몸무게 ~ flipper_length_mm + sex", penguins)
    instruments = "flipper_length_mm ~ bill_length_mm + bill_depth_mm"
    two_stage = zg.ols(f"몸무게 ~ 1 | species | {instruments}", penguins)
    svm = zg.SVC(kernel="linear").fit(X, Y)
    return {
        "fit": fit,
        "summary": fit.summary(),
        "two-stage summary": two_stage.summary(),
        "Sargan": two_stage.sargan,
        "comparison": zg.compare([fit, two_stage]),
        "least squares": zg.explain(zg.LinearRegression().fit(X, Y), X, Y),
        "SVM": zg.explain(svm, X, Y),
        "Korean": zg.explain(svm, X, Y, language="ko"),
        "certificate": svm.certificate_,
        "diagnostics": two_stage.first_stage,
    }


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_every_result_prints_with_all_its_figures(results, encoding):
    for name, result in results.items():
        words = printed(result, encoding).split()
        figures = [word for word in printed(result, "utf-8").split() if word.isascii()]
        assert {word for word in figures if word[-1].isdigit()} <= set(words), name


@pytest.mark.parametrize("name", ["least squares", "SVM"])
def test_every_symbol_has_a_plain_spelling(results, name):
    assert "\\" not in printed(results[name], "ascii")


def test_only_what_the_code_page_lacks_is_spelt_out(results):
    assert "X'X" in printed(results["least squares"], "cp1252")
    assert "R²" in printed(results["summary"], "cp1252")
    assert "R^2" in printed(results["summary"], "ascii")
    assert "몸무게" in printed(results["summary"], "cp949")
    assert r"\ubab8\ubb34\uac8c" in printed(results["summary"], "cp1252")


def test_columns_stay_aligned(results):
    lines = printed(results["comparison"], "ascii").splitlines()
    rule = next(line for line in lines if line.startswith("---"))
    table = lines[: len(lines) - lines[::-1].index(rule)]
    assert max(map(len, table)) == len(rule)


def test_text_that_is_asked_for_keeps_its_symbols(results):
    report, summary = results["least squares"], results["summary"]
    expected = printed(report, "utf-8"), printed(summary, "utf-8")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")):
        print(report, summary)
        assert (report.to_text(), summary.as_text()) == expected
