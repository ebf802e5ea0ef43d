"""`fit`, `predict` and `verify`, against scikit-learn on the same preprocessing."""

import gzip
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from sklearn import linear_model, svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import zerogap as zg
from zerogap.cli import output
from zerogap.runtime.progress import Progress
from zerogap.tables import csv

PENGUINS = pd.read_csv(zg.datasets.path("penguins"))
COMPLETE = PENGUINS.dropna()
SIZES = ["bill_length_mm", "flipper_length_mm", "body_mass_g"]


def encoded(numbers="passthrough", drop=None):
    steps = (numbers, SIZES), (OneHotEncoder(drop=drop), ["island"])
    return make_column_transformer(*steps).fit_transform(PENGUINS.dropna(subset=SIZES))


@pytest.mark.parametrize(
    ("options", "target", "peer"),
    [
        ("", "species", svm.SVC(break_ties=True)),
        ("-m NuSVC --nu 0.2 --gamma 0.3", "species", svm.NuSVC(nu=0.2, gamma=0.3)),
        (
            "-C 5 --kernel poly --degree 2 --coef0 1 --class-weight gentoo=0.1",
            "species",
            svm.SVC(C=5, kernel="poly", degree=2, coef0=1, class_weight={"Gentoo": 0.1}),
        ),
        ("-m linear-svc --intercept-scaling 1", "species", svm.LinearSVC(tol=1e-9)),
        ("-m svr -C 1 --epsilon 0.3", "bill_depth_mm", svm.SVR(epsilon=0.3)),
        ("-m nu-svr --C 3", "bill_depth_mm", svm.NuSVR(C=3)),
        ("-m one-class --nu 0.1", None, svm.OneClassSVM(nu=0.1)),
    ],
)
def test_an_svm_scores_as_scikit_learn_does_and_verifies(run, options, target, peer):
    columns = f"--features {','.join(SIZES)} island" + (f" --target {target}" if target else "")
    assert run(f"fit penguins.csv {columns} {options} --drop-missing --tol 1e-7 -o m.zg").code == 0
    X, y = encoded(StandardScaler()), target and PENGUINS.dropna(subset=SIZES)[target]
    peer.set_params(tol=1e-9).fit(X, y)
    expected = getattr(peer, "decision_function", peer.predict)(X)
    scores = run("predict m.zg penguins.csv --scores").table.drop_nulls().drop("prediction")
    np.testing.assert_allclose(scores.to_numpy().squeeze(), expected, atol=2e-3)
    assert run("verify m.zg penguins.csv --json").json["ok"]


@pytest.mark.parametrize(
    ("options", "drop", "peer"),
    [
        ("", "first", linear_model.LinearRegression()),
        ("--no-intercept", None, linear_model.LinearRegression(fit_intercept=False)),
        ("-m ridge --alpha 30", None, linear_model.Ridge(30)),
        ("-m ridge-cv --alphas 0.1 5 1e3", None, linear_model.RidgeCV([0.1, 5, 1e3])),
    ],
)
def test_least_squares_has_scikit_learns_coefficients(run, options, drop, peer):
    line = f"fit penguins.csv -t bill_depth_mm --features {' '.join(SIZES)} island {options}"
    facts = run(f"{line} --drop-missing --json -o m.zg").json
    X, y = encoded(drop=drop), PENGUINS.bill_depth_mm.dropna()
    peer.fit(X, y)
    if hasattr(peer, "alpha_"):  # In scikit-learn 1.6, RidgeCV loses digits here.
        peer = linear_model.Ridge(peer.alpha_).fit(X, y)
    assert list(facts["coefficients"].values()) == pytest.approx(peer.coef_, rel=1e-6)
    assert facts["training_score"]["r2"] == pytest.approx(peer.score(X, y))
    predicted = run("predict m.zg penguins.csv").table["prediction"].drop_nulls()
    np.testing.assert_allclose(predicted, peer.predict(X), rtol=1e-8)
    assert run("verify m.zg penguins.csv").code == 0


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ("", {}),
        ("--cov-type hc3 --weights bill_depth_mm", {"cov_type": "HC3"}),
        ("--cov-type HAC --maxlags 3", {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
        ("--cluster flipper_length_mm", {"cov_type": "cluster"}),
        ("--cluster flipper_length_mm --memory 0.001", {"cov_type": "cluster"}),
    ],
)
def test_inference_and_intervals_are_those_of_statsmodels(run, options, peer, monkeypatch):
    monkeypatch.setattr(csv, "CHUNK_BYTES", 5000)
    line = f"fit penguins.csv -t body_mass_g --features sex bill_length_mm {options}"
    ours = run(f"{line} --json -o m.zg").json["inference"]
    weights = COMPLETE.bill_depth_mm.to_numpy() if "weights" in options else 1.0
    if "cluster" in options:
        peer = peer | {"cov_kwds": {"groups": COMPLETE.flipper_length_mm.astype(int)}}
    model = smf.wls("body_mass_g ~ sex + bill_length_mm", COMPLETE, weights=weights)
    theirs = model.fit(**peer, use_t=True)
    for name in ("params", "bse", "pvalues"):
        assert list(ours[name].values()) == pytest.approx(getattr(theirs, name).tolist(), rel=1e-7)
    prediction = theirs.get_prediction(COMPLETE, weights=weights)
    if "cluster" in options:  # Its intervals for rows overlook the clusters' degrees of freedom.
        prediction.dist_args = (theirs.df_resid_inference,)
    bounds = prediction.summary_frame(alpha=0.1)
    for interval, prefix in (("prediction", "obs"), ("confidence", "mean")):
        table = run(f"predict m.zg penguins.csv --interval {interval} --level 0.9").table
        expected = bounds[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]]
        np.testing.assert_allclose(table.drop_nulls().to_numpy(), expected, rtol=1e-8)
    assert "std err" in run(line).out
    assert run("verify m.zg penguins.csv").code == 0


@pytest.mark.parametrize(
    "formula",
    [
        "np.log(body_mass_g) ~ sex * I(bill_length_mm ** 2) + C(year)",
        "body_mass_g ~ 0 + island + center(flipper_length_mm) + np.sqrt(bill_depth_mm - 14)",
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_formula_is_that_of_statsmodels_and_is_stored(run, formula):
    usable = PENGUINS.dropna(subset=[name for name in PENGUINS if name in formula])
    usable = usable[usable.bill_depth_mm >= 14 * ("sqrt" in formula)]
    theirs = smf.ols(formula, usable).fit(cov_type="HC1")
    facts = run(f"fit penguins.csv --formula '{formula}' --cov-type HC1 --json -o m.zg").json
    assert (facts["rows"], facts["rows_dropped"]) == (len(usable), len(PENGUINS) - len(usable))
    assert sorted(facts["inference"]["bse"].values()) == pytest.approx(sorted(theirs.bse))
    PENGUINS.drop(columns="body_mass_g").rename(columns=str.upper)[:120].to_csv("new.csv")
    predicted = run("predict m.zg new.csv --interval prediction").table["prediction"]
    np.testing.assert_allclose(predicted, theirs.fittedvalues.reindex(range(120)))
    assert run("verify m.zg penguins.csv").code == 0


def test_a_formula_names_a_level_that_it_never_saw(run):
    run("fit penguins.csv --formula 'body_mass_g ~ C(year)' -o m.zg")
    Path("new.csv").write_text("year\nNA\n2008\n2030\n")
    result = run("predict m.zg new.csv")
    assert result.table["prediction"].is_null().to_list() == [True, False, True]
    assert "'2030' on line 4" in result.err


def test_columns_may_have_any_name(run):
    Path("t.csv").write_text("^a$,*,x,X,y\nu,2,1,5,a\nv,1,2,3,b\nu,7,3,4,a\nv,5,4,1,b\n")
    assert len(run("fit t.csv -t y -C 9 -o m.zg --json").json["features"]) == 5
    assert run("predict m.zg t.csv --keep '^a$,*'").table["prediction"].to_list() == list("abab")


def test_a_dot_in_a_formula_is_every_usable_column(run):
    PENGUINS.to_csv("t.csv")
    terms = run("fit t.csv --formula 'year ~ . - sex' --exclude species,island --json").json
    assert terms["features"] == [name for name in PENGUINS if name.endswith(("_mm", "_g"))]


def test_frequency_weights_are_repeats(run):
    table = COMPLETE[SIZES].assign(n=lambda rows: rows.index % 3)
    table.to_csv("counted.csv", index=False)
    table.loc[table.index.repeat(table.n), SIZES].to_csv("repeated.csv", index=False)
    counted = run("fit counted.csv -t body_mass_g --freq-weights n --json").json["inference"]
    repeated = run("fit repeated.csv -t body_mass_g --json").json["inference"]
    assert counted["df_resid"] == repeated["df_resid"]
    assert counted["bse"] == pytest.approx(repeated["bse"])


def test_fit_says_what_it_chose_filled_and_proved(run):
    out = run("fit penguins.csv --target Species").out
    for words in (
        "(svc)",
        "--model",
        "Used 344 rows",
        "Filled in and flagged missing values (sex 11",
        "training rows",
        "Optimal",
    ):
        assert words in out


@pytest.mark.parametrize(
    ("values", "model"),
    [("0 1 1 0", "svc"), ("true FALSE True false", "svc"), ("1 2 3 2", "least-squares")],
)
def test_auto_goes_by_the_target(run, values, model):
    pl.DataFrame({"x": [0, 5, 6, 1], "y": values.split()}).write_csv("t.csv")
    assert run("fit t.csv -t y --json -o m.zg").json["model"] == model
    if values == "0 1 1 0":
        assert run("predict m.zg t.csv").out == "prediction\n0\n1\n1\n0\n"


@pytest.mark.parametrize(
    "labels", ["+1 -1", "1.0 2.0", "0.50 1.50", "007 08 100", "None Mild", "TRUE FALSE"]
)
def test_predictions_are_in_the_tables_own_labels(run, labels):
    y = [label for label in labels.split() for _ in range(2)]
    pl.DataFrame({"x": range(len(y)), "y": y}).write_csv("t.csv")
    assert run("fit t.csv -t y -C 100 -o m.zg").code == 0
    assert run("predict m.zg t.csv").out.split() == ["prediction", *y]
    assert run("verify m.zg t.csv").code == 0
    if labels == "+1 -1":
        assert run("predict m.zg t.csv --json").json[0] == {"prediction": 1}


@pytest.mark.parametrize("codes", [["NA", "EU", "AS"], ["Na", "K", "Ca"]])
def test_na_among_codes_must_be_settled(run, codes):
    table = pl.DataFrame({"x": list("123456"), "y": codes * 2})
    table.write_csv("t.csv")
    assert f"{codes[0]!r} on line 2 of t.csv may be a code" in run("fit t.csv -t y").err
    assert run("fit t.csv -t y --missing '' --json").json["classes"] == sorted(codes)
    assert run("fit t.csv -t y --missing NA --json").json["rows"] == 4
    table.with_columns(pl.col("x").replace("1", codes[0])).write_csv("t.csv")
    assert run("fit t.csv -t y --json").json["rows"] == 4


def test_a_kept_column_stays_as_written_in_every_batch(run, monkeypatch):
    run("fit houses.csv -t price -o m.zg")
    Path("new.csv").write_text("area,rooms\n" + "02.50,1\n" * 200)
    monkeypatch.setattr(csv, "CHUNK_BYTES", 100)
    rows = run("predict m.zg new.csv --keep area").out.split()[1:]
    assert [row.split(",")[0] for row in rows] == ["02.50"] * 200


def test_a_linear_svm_is_shown_in_the_users_units(run):
    pl.DataFrame({"x": [100, 101, 103, 104], "y": list("nnpp")}).write_csv("t.csv")
    facts = run("fit t.csv -t y --kernel linear -C inf --json").json
    assert (facts["intercept"], facts["coefficients"]["x"]) == pytest.approx((-102, 1))


def test_predict_keeps_every_row_in_its_place(run, monkeypatch):
    run("fit penguins.csv -t species --probability --drop-missing -o m.zg")
    changed = PENGUINS[PENGUINS.columns[::-1]].rename(columns=str.upper)
    changed["SEX"] = " " + changed["SEX"].str.title()
    changed.loc[200, "ISLAND"] = "Atlantis"
    changed.to_csv("new.csv", index=False)
    monkeypatch.setattr(csv, "CHUNK_BYTES", 2000)
    result = run("predict m.zg new.csv --keep year --probabilities")
    assert "'Atlantis' (first on line 202)" in result.err
    assert "12 rows" in result.err
    table, known = result.table, COMPLETE.index.drop(200).to_numpy()
    assert table["YEAR"].to_list() == PENGUINS.year.tolist()
    assert table["prediction"].is_not_null().arg_true().to_list() == known.tolist()
    with pytest.warns(match="Atlantis"):
        chances = zg.load("m.zg").predict_proba(changed)
    np.testing.assert_allclose(table[:, 2:].to_numpy(), chances)
    assert table["prediction"][known].to_list() == zg.load("m.zg").predict(PENGUINS)[known].tolist()
    assert len(pd.read_csv(io.StringIO(run("predict m.zg new.csv").out))) == len(PENGUINS)
    assert run("predict m.zg new.csv --json").json[3] == {"prediction": None}


def test_predict_with_no_complete_row(run):
    run("fit houses.csv -t price -o m.zg")
    Path("new.csv").write_text("area,rooms\n5,NA\n")
    assert run("predict m.zg new.csv").out == 'prediction\n""\n'


def test_written_text_is_never_a_formula(run):
    notes = ["=1+1", "@x", " +cmd|a", "-1.5"]
    pl.DataFrame({"x": [0, 1, 5, 6], "=h": notes, "y": ["=A1", "=A1", "-", "-"]}).write_csv("t.csv")
    run("fit t.csv -t y --features x -o m.zg")
    assert run("predict m.zg t.csv --keep '=h' -o out.csv").code == 0
    expected = "'=h,prediction\n'=1+1,'=A1\n'@x,'=A1\n' +cmd|a,-\n-1.5,-\n"
    assert Path("out.csv").read_text() == expected


def test_identifiers_are_left_out_and_named(run):
    table = COMPLETE.assign(tag=[f"T{n}" for n in COMPLETE.index], birdId=COMPLETE.index * 7)
    table.assign(step=range(len(table)), blank=None).to_csv("t.csv")
    assert list(run("fit t.csv -t species --json").json["left_out"]) == [
        *("unnamed 1", "tag", "birdId", "blank")
    ]
    assert "'step' rises by one" in run("fit t.csv -t species").out
    COMPLETE.assign(case=COMPLETE.index, nest_id=COMPLETE.index // 9).to_csv("u.csv", index=False)
    facts = run("fit u.csv -t species --json").json
    assert (list(facts["left_out"]), list(facts["doubtful"])) == (["case"], ["nest_id"])
    assert run("fit t.csv -t species --features birdId --json").json["features"] == ["birdId"]


def test_levels_can_be_numbers_or_keep_their_case(run):
    pl.DataFrame({"k": [10, 2, 2, 10], "c": list("aAbb"), "y": [1, 2, 3, 5]}).write_csv("t.csv")
    line = "fit t.csv -t y -m ridge --categorical k --json -o m.zg"
    assert run(f"{line} --keep-case").json["features"] == ["k=2", "k=10", "c=A", "c=a", "c=b"]
    assert run(line).json["features"] == ["k=2", "k=10", "c=A", "c=b"]
    floats = pl.read_csv("t.csv").cast({"k": float})
    assert zg.load("m.zg").predict(floats).tolist() == zg.load("m.zg").predict("t.csv").tolist()


def test_many_levels_give_the_group_means(run):
    y = np.random.default_rng(0).normal(size=(3, 300))
    pl.DataFrame({"g": [f"g{n}" for n in range(300)] * 3, "y": y.ravel()}).write_csv("t.csv")
    assert run("fit t.csv -t y -o m.zg").code == 0
    assert zg.load("m.zg").features("t.csv").X.nnz < 900
    np.testing.assert_allclose(zg.load("m.zg").predict("t.csv")[:300], y.mean(0), atol=1e-10)


def test_an_svms_weights_are_repeats(run):
    table = COMPLETE[::4].assign(n=lambda rows: 1 + rows.index % 3)
    table.to_csv("weighted.csv", index=False)
    table.loc[table.index.repeat(table.n)].to_csv("repeated.csv", index=False)
    run("fit weighted.csv -t sex --weights n -o a.zg")
    run("fit repeated.csv -t sex --exclude n -o b.zg")
    scores = [zg.load(name).decision_function(COMPLETE) for name in ("a.zg", "b.zg")]
    np.testing.assert_allclose(*scores, atol=1e-6)
    assert run("verify a.zg weighted.csv").code == 0


def test_verify_fails_on_other_data(run):
    for target in ("species", "body_mass_g"):
        run(f"fit penguins.csv -t {target} -o m.zg")
        PENGUINS[10:].to_csv("other.csv", index=False)
        result = run("verify m.zg other.csv")
        assert (result.code, "Not proved" in result.out) == (1, True)


def test_standard_input_and_gzip(run, monkeypatch):
    content = gzip.compress(Path("houses.csv").read_bytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    facts = run("fit - -t price --json").json
    assert [facts["intercept"], *facts["coefficients"].values()] == pytest.approx([0.75, 0.5, 1])


def test_libsvm_data(run):
    X, y = encoded(StandardScaler()), PENGUINS.dropna(subset=SIZES).year.to_numpy() == 2008
    dump_svmlight_file(X, 2 * y - 1, "data", zero_based=False)
    assert run("fit data -C 10 --tol 1e-7 -o m.zg").code == 0
    table = run("predict m.zg data --scores --keep label").table
    expected = svm.SVC(C=10, tol=1e-7).fit(X, y).decision_function(X)
    np.testing.assert_allclose(table["score"], expected, atol=1e-3)
    assert table["label"].to_list() == (2 * y - 1).tolist()
    assert run("verify m.zg data").code == 0


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_a_saved_estimator_works_on_the_command_line(run, convert):
    estimator = zg.SVC().fit(convert(COMPLETE[SIZES]), COMPLETE.species)
    zg.save(estimator, "m.zg")
    COMPLETE[SIZES].to_csv("x.csv", index=False)
    COMPLETE[["species", *SIZES]].to_csv("xy.csv", index=False)
    predicted = run("predict m.zg x.csv").table["prediction"].to_list()
    assert predicted == estimator.predict(convert(COMPLETE[SIZES])).tolist()
    assert run("verify m.zg xy.csv --target species").code == 0
    assert "--target" in run("verify m.zg x.csv").err


@pytest.mark.parametrize(
    "options", ["-t body_mass_g", "-t body_mass_g -m ridge --weights year", "-t sex -m linear-svc"]
)
def test_a_streamed_fit_is_the_fit_in_memory(run, options, monkeypatch):
    for number, part in enumerate(pl.from_pandas(PENGUINS).iter_slices(150)):
        part.write_parquet(f"part{number}.parquet")
    held = run(f"fit penguins.csv {options} --tol 1e-10 --json").json
    monkeypatch.setattr(csv, "CHUNK_BYTES", 5000)
    for data in ("penguins.csv", "part*.parquet"):
        streamed = run(f"fit {data} {options} --tol 1e-10 --memory 0.001 --json -o m.zg").json
        assert (held["streamed"], streamed["streamed"]) == (False, True)
        for fact in ("coefficients", "training_score", "rows", "rows_dropped"):
            assert streamed[fact] == pytest.approx(held[fact], rel=1e-6)
        assert run(f"verify m.zg {data}").code == 0


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        ("", "-t y", "empty"),
        ("x,y\n", "-t y", "empty"),
        ("x,y\n1,a\n2,a\n", "-t y", "only one class, 'a'"),
        ("x,y\n1,a\n2,b\n", "-t z", "no column 'z'"),
        ("x,y\n1,a\n2,b\n", "", "--target"),
        ("x,y\n1,a\n2,b\nn.d.,b\n", "-t y", "line 4"),
        ("x,y\n1,\n,b\n", "-t y --drop-missing", "Every row lacks"),
        ("x,y\n1,a\n2,b\n", "-t y -m svr", "holds labels"),
        ("x,y\n1,.1\n2,.2\n3,.3\n", "-t y -m svc", "fractions"),
        ("x,y\n1,a\n2,b\n", "-t y -m forest", "no model 'forest'"),
        ("x,y\n1,a\n2,b\n", "-t y --alpha 1", "--alpha does not apply to svc"),
        ("x,y\n1,a\n2,b\n", "-t y --degree 2", "--kernel poly"),
        ("x,y\n1,a\n2,b\n", "-t y --cov-type HC1", "--cov-type does not apply"),
        ("x,y\n1,a\n2,b\n", "-t y --class-weight c=2", "labels are 'a', 'b'"),
        ("x,y\n1,a\n2,b\n", "-t y -C -1", "'C' parameter"),
        ("x,y\n1,a\n2,b\n", "-t y -C many", "many"),
        ("x,y,w\n1,a,1\n2,b,-1\n", "-t y --weights w", "negative on line 3"),
        ("x,y,w\n1,a,1\n2,b,1\n", "-t y --weights y", "both a category and the weights"),
        ("x,y\n0,a\n\n1,b\n2,a\n", "-t y --kernel linear -C inf", "lines 2, 4, 5"),
        ("x,y\n1,1\n2,3\n", "--formula 'y ~ z'", "no column 'z'"),
        ("x,y\n1,1\n2,3\n", "--formula 'y ~ x' -m svr", "--formula does not apply"),
        ("x,y\n1,1\n2,3\n", "--formula 'y ~ open(x)'", "cannot be used"),
        ("x,y\n,1\n1,1\n0,3\n", "--formula 'y ~ log(x)'", "infinite on line 4"),
        ("1 1:1\n2 1:2\n", "-t y", "--target is for tables"),
        ("1 1:1\n2 1:x\n", "", "line 2"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_the_earlier_model(run, content, arguments, cause):
    Path("t.csv").write_text(content)
    Path("m.zg").write_text("earlier")
    result = run(f"fit t.csv {arguments} -o m.zg")
    assert result.code != 0
    assert result.err.startswith("zerogap: error: ")
    assert (result.err.count("\n"), cause in result.err) == (1, True), result.err
    assert Path("m.zg").read_text() == "earlier"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit absent.csv -t y", "absent.csv: No such file"),
        ("fit houses.csv -t price -o ./houses.csv", "would overwrite"),
        ("fit houses.csv -t price -o absent/m.zg", "folder"),
        ("predict m.zg houses.csv -o houses.csv", "would overwrite"),
        ("predict m.zg penguins.csv", "no column 'area'"),
        ("predict houses.csv m.zg", "not a model file"),
        ("predict m.zg houses.csv --probabilities", "no probabilities"),
        ("fot", "fit"),
    ],
)
def test_other_refusals(run, line, cause):
    run("fit houses.csv -t price -o m.zg")
    result = run(line)
    assert (result.code > 0, cause in result.err, result.out) == (True, True, "")


def test_example_never_replaces_other_content(run):
    Path("houses.csv").write_text("mine")
    assert run("example houses").code == 1
    assert run("example houses -o -").table["price"].to_list() == [5, 6.5, 6.5, 7]
    assert Path("houses.csv").read_text() == "mine"


def test_a_long_fit_shows_a_bar_on_a_terminal_only(capsys, monkeypatch):
    with output.showing_progress() as report:
        assert report is None
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with output.showing_progress() as report:
        report(Progress(seconds=3, fraction=0.5, gap=0.01))
    assert "gap 1.0e-02" in capsys.readouterr().err


def test_an_interrupt_is_one_line(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("zerogap.svm.family.fit", interrupt)
    assert run("fit penguins.csv -t sex -o m.zg") == (130, "", "zerogap: interrupted\n")
    assert not Path("m.zg").exists()
