import re
from pathlib import Path

import numpy as np
import pytest


def weights(path):
    header, body = Path(path).read_text().split("\nw\n")
    return header, np.loadtxt(body.splitlines())


def assert_predictions_agree(ours, theirs, model):
    mine = ours(f"liblinear-predict test {model} ours").out
    assert mine == theirs(f"liblinear-predict test {model} theirs").out
    np.testing.assert_allclose(np.loadtxt("ours"), np.loadtxt("theirs"), rtol=1e-12)


@pytest.mark.parametrize("bias", [-1, 0, 2])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *[("heart_scale", f"-s {solver} -c 0.1 -w-1 2") for solver in (1, 2, 3, 5)],
        *[("dna.scale", f"-s {solver} -c 0.05 -w3 2") for solver in (1, 3)],
        *[("housing_scale", f"-s {solver} -c 0.1 -p 0.5") for solver in (11, 12, 13)],
        ("w8a", "-s 2"),
    ],
)
def test_models_are_the_originals_and_cross(ours, theirs, sample, name, flags, bias):
    sample(name)
    ours(f"liblinear-train {flags} -B {bias} -e 1e-9 train ours.model")
    theirs(f"liblinear-train {flags} -B {bias} -e 1e-7 train theirs.model")
    (header, mine), (real_header, real) = weights("ours.model"), weights("theirs.model")
    assert header == real_header
    np.testing.assert_allclose(mine, real, atol=2e-3)
    assert_predictions_agree(ours, theirs, "ours.model")
    assert_predictions_agree(ours, theirs, "theirs.model")


@pytest.mark.parametrize("name", ["heart_scale", "dna.scale"])
@pytest.mark.parametrize("solver", [0, 4, 6, 7])
def test_models_of_solvers_that_we_lack_still_predict(ours, theirs, sample, name, solver):
    sample(name)
    theirs(f"liblinear-train -s {solver} -B 1 train model")
    assert_predictions_agree(ours, theirs, "model")
    if solver != 4:
        ours("liblinear-predict -b 1 test model ours")
        theirs("liblinear-predict -b 1 test model theirs")
        assert Path("ours").read_text() == Path("theirs").read_text()


def test_a_one_class_model_subtracts_rho(ours):
    header = "solver_type ONECLASS_SVM\nnr_class 2\nnr_feature 1\nbias -1\nrho 3\nw\n"
    Path("model").write_text(header + "2 \n")
    Path("test").write_text("1 1:1.4\n1 1:1.6\n")
    assert ours("liblinear-predict test model out").out == "Accuracy = 50% (1/2)\n"
    assert Path("out").read_text() == "-1\n1\n"


def test_an_unpenalised_bias_reaches_a_distant_boundary(ours):
    Path("train").write_text("-1 1:100\n-1 1:101\n1 1:103\n1 1:104\n")
    ours("liblinear-train -s 2 -B 1 -R -e 1e-10 train")
    np.testing.assert_allclose(weights("train.model")[1], [0.8, -0.8 * 102], rtol=1e-5)


def test_cross_validation_has_liblinears_folds(ours, theirs, sample):
    sample("dna.scale")
    line = "liblinear-train -q -s 2 -e 1e-8 -v 3 train"
    assert ours(line).out == theirs(line).out


@pytest.mark.parametrize(
    ("name", "flags"), [("heart_scale", ""), ("housing_scale", "-s 11 -p 2.6")]
)
def test_the_search_finds_liblinears_best(ours, theirs, sample, name, flags):
    sample(name)
    mine, real = (run(f"liblinear-train -C {flags} -e 1e-7 train").out for run in (ours, theirs))
    assert mine.splitlines()[0] == real.splitlines()[0]
    best = [re.split(r" = ([\d.]+)", text.splitlines()[-1]) for text in (mine, real)]
    assert best[0][::2] == best[1][::2]
    np.testing.assert_allclose(*(np.array(words[1::2], float) for words in best), rtol=1e-3)


def test_a_single_class_gives_a_constant_model(ours, theirs):
    Path("test").write_text("4 1:1\n4 2:-1\n")
    ours("liblinear-train test model")
    assert_predictions_agree(ours, theirs, "model")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-s 0 data", "solver 0 (L2R_LR) is not supported"),
        ("-s 4 data", "MCSVM_CS"),
        ("-s 21 data", "ONECLASS_SVM"),
        ("-s 8 data", "unknown solver type"),
        ("-R data", "-R needs -B 1"),
        ("zero", "Wrong input format at line 2"),
        ("huge", "above the limit of 100000000"),
    ],
)
def test_refusals(ours, words, message):
    Path("data").write_text("1 1:1\n-1 1:-1\n")
    Path("zero").write_text("1 1:1\n-1 0:-1\n")
    Path("huge").write_text("1 1:1\n-1 2000000000:1\n")
    assert message in ours(f"liblinear-train {words}", code=1).err
    assert not list(Path().glob("*.model"))
