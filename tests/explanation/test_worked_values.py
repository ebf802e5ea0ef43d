"""The three worked examples, through the command line."""

from pathlib import Path

import pytest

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
    assert "∇J = Xᵀr = (0, 0, 0)" in text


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
