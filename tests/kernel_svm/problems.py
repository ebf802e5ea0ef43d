"""Seeded data for the tests, and the marks that they share."""

import numpy as np
import pytest

KERNEL_ESTIMATORS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
ESTIMATORS = [*KERNEL_ESTIMATORS, "LinearSVC", "LinearSVR"]
# A fit that cannot prove its answer warns; here that is a failure.
MUST_CONVERGE = pytest.mark.filterwarnings("error::zerogap.errors.ConvergenceWarning")


def blobs(rows, features=4, classes=2, seed=0, apart=1.5):
    """Overlapping classes of equal size."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    centres = np.linalg.qr(rng.normal(size=(max(classes, features),) * 2))[0][:classes, :features]
    return rng.normal(size=(rows, features)) + apart * centres[y], y


def wave(rows, features=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] / 2 + rng.normal(scale=0.2, size=rows)


def data_for(name, rows, features=4, classes=2, seed=0):
    if name.endswith("SVC"):
        return blobs(rows, features, classes, seed, apart=2.5)
    return wave(rows, features, seed)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)
