import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import zerogap as zg
from zerogap.formats.libsvm import parse_model
from zerogap.formats.libsvm.libsvm_file import format_kernel_model
from zerogap.formats.libsvm.scale import format_ranges, parse_ranges

KERNEL_MODEL = b"""svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 3
total_sv 4
rho 0.25 -0.5 0.125
label 7 -2 3
probA -1 -2 -3
probB 0.5 0.25 0.125
nr_sv 2 1 1
SV
1 0.5 1:1 2:0.5 \n0.25 2 2:-1 \n-1.25 3 1:-1 \n-2.5 -3 1:0.25 3:2 \n"""
BILLION_VECTORS = KERNEL_MODEL.replace(b"_sv 4", b"_sv 1000000000").replace(b"v 2", b"v 999999998")
LINEAR_MODEL = b"""solver_type L2R_LR
nr_class 3
label 7 -2 3
nr_feature 2
bias 2
w
1 2 3 \n-1 0.5 0 \n0.25 -1 4 \n"""
RANGES = b"y\n0 1\n-3 5\nx\n-1 1\n1 0 2.5\n4 -7 3\n"


def test_a_model_is_written_back_as_it_was_read():
    assert b"".join(format_kernel_model(parse_model(KERNEL_MODEL, "model"))) == KERNEL_MODEL
    assert format_ranges(parse_ranges(RANGES, "ranges")) == RANGES


@pytest.mark.parametrize(
    ("program", "flags"),
    [("svm", ""), ("svm", "-b 1"), ("liblinear", "-B 1"), ("liblinear", "-s 0")],
)
def test_load_reads_the_originals_models(sample, theirs, program, flags):
    sample("dna.scale")
    theirs(f"{program}-train {flags} train model")
    theirs(f"{program}-predict -b {int(flags == '-b 1')} test model out")
    expected = np.loadtxt("out", skiprows=int(flags == "-b 1"), usecols=0)
    model, X = zg.load("model"), load_svmlight_file("test")[0]
    assert np.array_equal(model.predict(X, calibrated=flags == "-b 1"), expected)
    theirs(f"{program}-predict test model out")
    expected = np.loadtxt("out")
    assert np.array_equal(model.predict(X), expected)
    assert np.array_equal(model.predict(X.toarray()), expected)


def test_features_that_training_never_saw_count_in_distances(ours, theirs):
    Path("train").write_text("1 1:1 5:1\n3 1:-1\n2 2000000000:1\n")
    Path("test").write_text("0 1:1 2:0.5 9:1\n0 5:1 2000000000:0.5 2000000001:1\n0\n")
    for train in (ours, theirs):
        train("svm-train -s 3 -g 0.5 train model")
        ours("svm-predict test model ours")
        theirs("svm-predict test model theirs")
        np.testing.assert_allclose(np.loadtxt("ours"), np.loadtxt("theirs"), rtol=1e-12)


@pytest.mark.parametrize(
    ("model", "old", "new", "cause"),
    [
        (KERNEL_MODEL, b"total_sv 4", b"total_sv 1000000000", "does not add up"),
        (BILLION_VECTORS, b"", b"", "promises 1000000000 rows, but 4 follow"),
        (KERNEL_MODEL, b"nr_class 3", b"nr_class 1000000000", "label line"),
        (KERNEL_MODEL, b"3:2 \n", b"3:2", "cut short"),
        (KERNEL_MODEL, b"gamma 0.5\n", b"", "no gamma line"),
        (KERNEL_MODEL, b"gamma", b"delta", "'delta' is unknown"),
        (KERNEL_MODEL, b"7 -2 3", b"7 -2 7", "repeated"),
        (KERNEL_MODEL, b"2:-1", b"2:x", "line 13 "),
        (LINEAR_MODEL, b"nr_feature 2", b"nr_feature 2000000000", "but 3 follow"),
        (LINEAR_MODEL, b"L2R_LR", b"OTHER", "solver_type is 'OTHER'"),
    ],
)
def test_a_damaged_model_is_refused_without_allocating(model, old, new, cause):
    parse_model(KERNEL_MODEL, "warm-up")
    tracemalloc.start()
    with pytest.raises(zg.InputError, match=cause):
        parse_model(model.replace(old, new), "model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


@pytest.mark.parametrize("text", [KERNEL_MODEL, LINEAR_MODEL], ids=["kernel", "linear"])
def test_a_model_cut_anywhere_is_refused(text):
    for length in range(len(text)):
        with pytest.raises(zg.InputError):
            parse_model(text[:length], "model")


@pytest.mark.parametrize("text", [KERNEL_MODEL, LINEAR_MODEL], ids=["kernel", "linear"])
def test_fuzzed_models_are_refused_or_predict(text, mutate):
    rng, n_read = random.Random(1), 0
    for _ in range(3000):
        try:
            model = parse_model(mutate(text, rng), "fuzz")
        except zg.InputError:
            continue
        n_read += 1
        assert set(model.predict(np.eye(3), calibrated=False)) <= set(model.labels)
    assert 50 < n_read < 2500


def test_fuzzed_ranges_are_refused_or_keep_every_number(mutate):
    rng, n_read = random.Random(2), 0
    for _ in range(3000):
        text = mutate(RANGES, rng)
        try:
            written = format_ranges(parse_ranges(text, "fuzz"))
        except zg.InputError:
            continue
        if b"#" not in text and b"0x" not in text:
            n_read += 1
            assert _words(written) == _words(text), text
    assert n_read > 100


def _words(text):
    return [word if word in b"xy" else float(word) for word in text.split()]
