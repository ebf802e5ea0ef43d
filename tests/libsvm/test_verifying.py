"""`verify` on files that record neither their settings nor which rows their vectors are."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import zerogap as zg

KERNEL_FLAGS = [
    ("heart_scale", ""),
    ("heart_scale", "-t 0 -c 7 -w1 3"),
    ("heart_scale", "-c 1e4 -b 1"),
    ("dna.scale", "-t 1 -c 30 -w2 0.25"),
    ("dna.scale", "-s 1 -n 0.3 -e 1e-5"),
    ("w8a", "-s 2 -n 0.2 -g 0.1"),
    ("housing_scale", "-s 3 -c 10 -p 0.7"),
    ("housing_scale", "-s 3 -t 0 -p 0"),
    ("housing_scale", "-s 4 -c 3 -n 0.4"),
]
LINEAR_FLAGS = [
    ("heart_scale", ""),
    ("heart_scale", "-s 2 -c 0.01 -B 1"),
    ("heart_scale", "-s 3 -c 30 -B 1 -R"),
    ("heart_scale", "-s 3 -c 0.3 -w1 3"),
    ("heart_scale", "-s 5 -c 0.2 -B 2"),
    ("dna.scale", "-c 0.05 -w2 2"),
    ("housing_scale", "-s 11 -c 4"),
    ("housing_scale", "-s 13 -c 0.5 -p 2 -B 1"),
]


def edit_numbers(pattern, change):
    def changed(found):
        return found[1] + " ".join(str(change(float(word))) for word in found[2].split())

    Path("wrong").write_text(re.sub(pattern, changed, Path("model").read_text(), count=1))


@pytest.mark.parametrize(("name", "flags"), KERNEL_FLAGS)
def test_a_kernel_model_passes_on_its_own_data_alone(ours, theirs, sample, name, flags):
    sample(name)
    for train in (theirs, ours):
        train(f"svm-train {flags} train model")
        assert "Optimal" in ours("verify model train").out
        assert "not the rows" in ours("verify model test", code=1).out
        edit_numbers(r"(rho )(.*)", lambda rho: rho + 0.05)
        ours("verify wrong train", code=1)
        edit_numbers(r"(SV\n)(\S+)", lambda coefficient: coefficient * 0.9 + 0.01)
        ours("verify wrong train", code=1)


@pytest.mark.parametrize(("name", "flags"), LINEAR_FLAGS)
def test_a_linear_model_passes_on_its_own_data(ours, sample, name, flags):
    sample(name)
    ours(f"liblinear-train {flags} train model")
    assert "Optimal" in ours("verify model train").out


@pytest.mark.parametrize("solver", [2, 3])
def test_liblinears_own_model_passes_on_its_own_data_alone(ours, theirs, sample, solver):
    sample("heart_scale")
    theirs(f"liblinear-train -s {solver} -c 0.1 -e 1e-6 train model")
    settings = json.loads(ours("verify model train --json").out)["inferred_settings"]
    assert settings == {"C": pytest.approx(0.1, rel=0.1)}
    ours("verify model test", code=1)
    edit_numbers(r"(\nw\n)(\S+)", lambda weight: weight + 0.2)
    ours("verify wrong train", code=1)


def test_the_settings_are_found_and_a_loose_tolerance_can_be_stated(ours, theirs, sample):
    sample("housing_scale")
    theirs("svm-train -s 3 -c 10 -p 0.7 -e 0.05 train model")
    ours("verify model train", code=1)
    facts = json.loads(ours("verify model train --tol 0.05 --json").out)
    assert facts["inferred_settings"] == {"C": 10, "epsilon": 0.7}


def test_rows_that_repeat_or_lose_digits_are_found(ours, theirs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2)).repeat(4, axis=0)
    dump_svmlight_file(X, X[:, 0] + rng.normal(size=160), "train", zero_based=False)
    for train in (ours, theirs):
        train("svm-train -s 3 -e 1e-5 train model")
        ours("verify model train")
        assert zg.verify(zg.load("model"), *load_svmlight_file("train")).ok
        assert "Optimal" in ours("explain model train").out


def test_a_feature_that_no_support_vector_has_still_counts(ours):
    Path("train").write_text("1 1:1\n-1 1:-1\n1 1:5 2:1\n")
    Path("other").write_text("1 1:1 2:1\n-1 1:-1\n1 1:5 2:1\n")
    ours("svm-train -t 0 train model")
    ours("verify model train")
    ours("verify model other", code=1)


def test_a_precomputed_kernel_goes_by_its_serial_numbers(ours, theirs):
    X = np.random.default_rng(0).normal(size=(40, 3))
    rows = np.column_stack([np.arange(40) + 1, X @ X.T])[::-1]
    dump_svmlight_file(rows, np.sign(X[::-1, 0] + X[::-1, 1] ** 2), "train")
    dump_svmlight_file(rows, np.sign(X[:, 0]), "other")
    for train in (ours, theirs):
        train("svm-train -t 4 train model")
        ours("verify model train")
        ours("verify model other", code=1)


def test_a_solver_that_cannot_be_checked_is_named(ours, theirs, sample):
    sample("heart_scale")
    theirs("liblinear-train -s 0 train model")
    assert "only 1, 2, 3" in ours("verify model train", code=1).err
