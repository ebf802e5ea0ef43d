"""The certificate does not cover the probabilities, so their own time limit must be told."""

from types import SimpleNamespace

import numpy as np
import pytest

import zerogap as zg
from zerogap.runtime import progress
from zerogap.svm import kernel_fit
from zerogap.svm.over_centres import fit as over_centres


@pytest.mark.parametrize(
    ("owner", "name", "chosen"),
    [
        (over_centres, "_sigmoid", {"n_centers": 20}),
        (kernel_fit._Calibrator, "sigmoid", {"max_iter": 10**6}),
    ],
)
def test_folds_that_are_cut_short_warn(monkeypatch, owner, name, chosen):
    rng, now, sigmoid = np.random.default_rng(0), [0.0], getattr(owner, name)
    X = rng.normal(size=(600, 3))
    y = X[:, 0] + rng.normal(size=600) > 0

    def late(*arguments):
        now[0] = 100.0
        return sigmoid(*arguments)

    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(owner, name, late)
    with pytest.warns(zg.ConvergenceWarning, match="calibrate its probabilities"):
        model = zg.SVC(probability=True, max_time=10, **chosen).fit(X, y)
    assert model.certificate_.ok
