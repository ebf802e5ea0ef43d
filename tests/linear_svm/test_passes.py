"""The linear SVMs on a `Dataset` that is not in memory: few passes, and the same answer."""

import pickle
from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from pytest import approx

from tests.linear_svm.problems import awkward
from zerogap.data.dataset import Block
from zerogap.errors import InputError
from zerogap.runtime.progress import Control
from zerogap.svm.family import fit, verify
from zerogap.svm.linear.fit import fit_linear_dataset
from zerogap.svm.settings import SvmSettings


class Partitions:
    """Blocks that are reached through pickles alone, as on a cluster."""

    def __init__(self, X, y, weights=None, count=7):
        edges = np.linspace(0, len(y), count + 1).astype(int)
        self.blocks = [Block(X, y, weights).rows(*span) for span in pairwise(edges)]
        self.n_features, self.passes, self.most_bytes = X.shape[1], 0, 0

    def reduce(self, summarise, merge):
        summarise, merge = pickle.loads(pickle.dumps((summarise, merge)))
        summary = reduce(merge, map(summarise, self.blocks))
        self.passes += 1
        self.most_bytes = max(self.most_bytes, len(pickle.dumps(summary)))
        return summary


@pytest.mark.parametrize(
    ("settings", "most_passes"),
    [
        (SvmSettings.of("linear_svc"), 12),
        (SvmSettings.of("linear_svc", loss="hinge", class_weight="balanced"), 20),
        (SvmSettings.of("linear_svc", penalty="l1"), 14),
        (SvmSettings.of("linear_svr", epsilon=0.1), 20),
    ],
)
def test_sorted_partitions_give_the_in_memory_optimum_in_few_passes(settings, most_passes):
    X, score, weights = awkward(1, 60_000, 8)
    order = score.argsort()
    X, score, weights = X[order] + 1e6, score[order], weights[order]
    weights[:10_000] = 0
    y = np.where(score > 1, "late", "early") if settings.classifies else score
    data = Partitions(X, y, weights)
    model, expected = fit_linear_dataset(data, settings, Control()), fit(X, y, weights, settings)
    assert model.certificate.ok
    assert verify(model, X, y, weights).ok
    assert model.certificate.primal == approx(expected.certificate.primal, rel=settings.tol)
    assert data.passes <= most_passes
    assert data.most_bytes < X.nbytes / 2


def test_each_class_meets_the_rest():
    X, score, _ = awkward(2, 400, 3)
    y, settings = np.digitize(score, [-1, 1]) * 5, SvmSettings.of("linear_svc", loss="hinge")
    model = fit_linear_dataset(Partitions(X, y), settings, Control())
    assert model.classes.tolist() == [0, 5, 10]
    assert model.raw_decisions(X) == approx(fit(X, y, None, settings).raw_decisions(X), abs=1e-8)


def test_a_missing_value_is_named_by_its_row_in_the_whole():
    X, score, _ = awkward(2, 400, 3)
    X[333, 1] = np.nan
    with pytest.raises(InputError, match="row 333, column 1"):
        fit_linear_dataset(Partitions(X, score), SvmSettings.of("linear_svr"), Control())
