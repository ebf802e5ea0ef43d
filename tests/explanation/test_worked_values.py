"""The three worked examples, through the command line."""

from pathlib import Path

import pytest

import zerogap as zg

POINTS = "x1,x2,label\n2,2,1\n3,3,1\n0,0,-1\n-1,0,-1\n"
XOR = "x1,x2,label\n1,1,1\n-1,-1,1\n1,-1,-1\n-1,1,-1\n"


@pytest.fixture
def houses(run):
    run("example houses -o houses.csv")
    run("fit houses.csv --target price -o houses.zg")
    return "explain houses.zg houses.csv"


def missing(text, expected):
    return [line for line in expected if line not in text]


def test_the_houses_at_a_given_theta(run, houses):
    expected = [
        "θ = (2, 0.5, 0.5), J = 0.25",
        "1 5 2 5 5.5 0.5 0.125 2 5 3 6.5 6 -0.5 0.125 3 7 2 6.5 6.5 0 0 4 7 3 7 7 0 0",
        "intercept J = 0.25 + 2δ² area J = 0.25 + 74δ² rooms J = 0.25 − 0.5δ + 13δ²",
        "-0.01 0.2563 0.0063 -0.63 0.01 0.2463 -0.0037 -0.37 0.001 0.249513 -0.000487 -0.487",
        "r₁(δ) = 0.5 + 2·δ = 0.5 + 2δ",
        "= ½(0.5 − δ + 26δ²) = 0.25 − 0.5δ + 13δ²",
        "½(4 + 9 + 4 + 9) = 13",
        "½(25 + 25 + 49 + 49) = 74",
        "/δ = −0.5 + 13δ",
        "(0.25 − 0.5δ) = 13δ²",
        "∂L₁/∂θ₂ = 0.5·2 = 1",
        "∂J/∂θ₂ = 0.5·2 + (-0.5)·3 + 0·2 + 0·3 = -0.5",
        "(2, 0.5, 0.5) − (1.25, 0, -0.5) = (0.75, 0.5, 1)",
        "10θ₀ + 60θ₁ + 26θ₂ = 63.5",
        "tends to -0.5",
        "1 0.5 2.5 1 2 -0.5 -2.5 -1.5 3 0 0 0 4 0 0 0",
        "∇J = Xᵀr = (0, 0, -0.5)",
        "intercept 4 24 10 area 24 148 60 rooms 10 60 26",
        "θ = (0.75, 0.5, 1), J = 0.125",
    ]
    assert missing(run(f"{houses} --at 2,0.5,0.5"), expected) == []


def test_the_houses_at_the_fit(run, houses):
    text = run(houses)
    assert text.index("Optimal") < text.index("θ = (0.75, 0.5, 1), J = 0.125")
    assert text.index("area 0.5 0.25") < text.index("θ = (3.4, 0.2, 0.5), J = 0.75")


@pytest.mark.parametrize("typed", ["-2,0.5,1", "-2 0.5 1", "(-2, .5, 1)"])
def test_theta_as_people_type_it(run, houses, typed):
    assert "θ = (-2, 0.5, 1)" in run([*houses.split(), "--at", typed])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--at 1,2", "θ must hold 3 numbers"),
        ("--at 1,two,3", "--at takes numbers"),
        ("--at 1,nan,3", "NaN"),
        ("--row 0", "the rows go from 1 to 4"),
        ("--part 1", "the model has 1 target"),
        ("--row 1 --at 1,2,3", "'at'"),
        ("--language fr", "language must be one of en, ko"),
        ("--kernel linear", "--kernel is for a new fit"),
        ("-o houses.csv", "overwrite an input"),
    ],
)
def test_bad_options_name_their_cause(run, houses, options, cause):
    assert cause in run(f"{houses} {options}", code=1)


def test_a_row_of_new_data_keeps_its_number(run, houses):
    Path("new.csv").write_text("rooms,area\n2,NA\n4,10\n")
    text = run("explain houses.zg new.csv --row 2")
    assert missing(text, ["price = 9.75", "area 10 0.5 5 rooms 4 1 4 intercept 0.75"]) == []
    assert "1 that the model cannot use" in run("explain houses.zg new.csv --row 1", code=1)


def test_the_four_points(run):
    Path("points.csv").write_text(POINTS)
    run("fit points.csv --target label --kernel linear -C inf --no-standardise -o points.zg")
    expected = [
        "α = (0.25, 0, 0.25, 0)",
        "w = (0.5, 0.5), b = -1",
        "√8 = 2.82843",
        "λ = 2/0.5 = 4",
        "x⁺ = (0, 0) + 4·(0.5, 0.5) = (2, 2)",
        "3w₁ + 3w₂ + b ≥ 1",
        "∂L/∂w₁ = w₁ − 2α₁ − 3α₂ − α₄ = 0",
        "α₁ + α₂ + α₃ + α₄ − ½(8α₁² + 24α₁α₂ + 4α₁α₄ + 18α₂² + 6α₂α₄ + α₄²)",
        "Complementary slackness",
        "αᵢ(yᵢf(xᵢ) − 1) = 0",
        "0.25·1·(2, 2) + 0.25·(-1)·(0, 0) = (0.5, 0.5)",
        "1 − (0.5·2 + 0.5·2) = 1 − 2 = -1",
        "primal 0.25 dual 0.25 gap 0",
    ]
    assert missing(run("explain points.zg points.csv"), expected) == []


def test_a_standardised_fit_says_so_and_gives_the_plane_in_the_tables_units(run):
    Path("line.csv").write_text("x,label\n100,no\n101,no\n103,yes\n104,yes\n")
    run("fit line.csv --target label --kernel linear -C inf -o line.zg")
    text = run("explain line.zg line.csv")
    assert missing(text, ["--no-standardise", "x 1.58114 1 b 0 -102"]) == []


def test_xor(run):
    Path("xor.csv").write_text(XOR)
    run("fit xor.csv --target label --kernel poly --degree 2 --gamma 1 --coef0 1 -C inf -o xor.zg")
    expected = ["Every α is 1/8 = 0.125", "b = 0 ", "f(x) = x₁x₂ "]
    assert missing(run("explain xor.zg xor.csv"), expected) == []


def test_data_in_libsvms_format(run):
    Path("points").write_text("1 1:2 3:2\n1 1:3 3:3\n-1 1:0\n-1 1:-1\n")
    run("fit points --kernel linear -C inf -o points.zg")
    assert "w = (0.5, 0, 0.5), b = -1" in run("explain points.zg points")
    assert "x3 3 0.5 1.5" in run("explain points.zg points --row 2")


def test_a_table_is_fitted_and_explained_in_one_step(run, houses):
    assert run("explain houses.csv --target price") == run(houses)
    assert "price = 6.25" in run("explain houses.csv --target price --row 2")
    assert "정규방정식" in run("explain houses.csv --target price --language ko")
    Path("points.csv").write_text(POINTS)
    text = run("explain points.csv --target label --kernel linear -C inf --no-standardise")
    assert "w = (0.5, 0.5), b = -1" in text


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("houses.csv", "--target"),
        ("houses.zg", "is a model"),
        ("houses.csv --target price -o houses.csv", "overwrite an input"),
    ],
)
def test_one_file_alone_must_be_data_with_a_target(run, houses, command, cause):
    assert cause in run(f"explain {command}", code=1)


def test_an_arrays_columns_can_be_named():
    X, y = [[5, 2], [5, 3], [7, 2], [7, 3]], [5, 6.5, 6.5, 7]
    model = zg.LinearRegression().fit(X, y)
    text = " ".join(str(zg.explain(model, X, y, feature_names=["area", "rooms"])).split())
    assert "area 24 148 60 rooms 10 60 26" in text
    for names in ["area"], "ar", [1, 2], 2:
        with pytest.raises(zg.InputError, match="for each of the model's 2 features"):
            zg.explain(model, X, y, feature_names=names)


def test_the_report_of_a_fit_can_be_korean(run, houses):
    run("fit houses.csv --target price --report houses.html --language ko")
    assert '<html lang="ko">' in Path("houses.html").read_text("utf-8")
