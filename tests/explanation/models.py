"""A model of each kind, with its data."""

import numpy as np
import scipy.sparse
import sklearn.svm

import zerogap as zg

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4)) + 0.5
TARGET = X @ [1, -2, 0, 0.5] + 3 + rng.normal(size=60)
LABELS = np.where(TARGET > 3, "high", "low")
CLASSES = np.digitize(TARGET, np.quantile(TARGET, [0.3, 0.6]))
WEIGHTS = rng.integers(0, 4, 60).astype(float)
WIDE = scipy.sparse.random_array(
    (60, 3000), density=0.01, random_state=np.random.default_rng(0), format="csr"
)
TIGHT = {"tol": 1e-9}

MACHINES = {
    "linear": (zg.SVC(kernel="linear"), X, LABELS, None),
    "rbf, weighted": (zg.SVC(class_weight="balanced"), X[:, :2], LABELS, WEIGHTS),
    "hard": (zg.SVC(C=np.inf), X, LABELS, None),
    "poly": (zg.SVC(kernel="poly", coef0=1), X[:, :1], LABELS, None),
    "sigmoid": (zg.SVC(kernel="sigmoid"), X, LABELS, None),
    "precomputed": (zg.SVC(kernel="precomputed"), X @ X.T, LABELS, None),
    "callable": (zg.SVC(kernel=lambda A, B: A @ B.T), X, LABELS, None),
    "calibrated": (zg.SVC(kernel="laplacian", probability=True), X, LABELS, None),
    "wide": (zg.SVC(kernel="linear"), WIDE, LABELS, None),
    "nu": (zg.NuSVC(nu=0.4), X, LABELS, WEIGHTS),
    "svr": (zg.SVR(), X[:, :1], TARGET, WEIGHTS),
    "nu svr": (zg.NuSVR(kernel="linear", C=2), X, TARGET, None),
    "hard tube": (zg.SVR(C=np.inf, kernel="linear", epsilon=3), X, TARGET, WEIGHTS),
    "interpolating": (zg.NuSVR(C=np.inf), X, TARGET, None),
    "one class": (zg.OneClassSVM(nu=0.2), X[:, :2], None, WEIGHTS),
    "squared hinge": (zg.LinearSVC(**TIGHT), X, LABELS, WEIGHTS),
    "hinge": (zg.LinearSVC(loss="hinge", C=0.5, **TIGHT), X.astype("f"), LABELS, None),
    "l1": (zg.LinearSVC(penalty="l1", C=0.1, **TIGHT), X, LABELS, None),
    "scaled intercept": (zg.LinearSVC(intercept_scaling=2, **TIGHT), X, LABELS, None),
    "linear svr": (zg.LinearSVR(epsilon=0.3, fit_intercept=False, **TIGHT), X, TARGET, None),
    "squared svr": (zg.LinearSVR(loss="squared_epsilon_insensitive", **TIGHT), X, TARGET, None),
    "scikit-learn's": (sklearn.svm.SVC(**TIGHT), X, LABELS, None),
}
LINEAR_MACHINES = [
    name for name, (model, *_) in MACHINES.items() if getattr(model, "kernel", "linear") == "linear"
]
REGRESSIONS = {
    "plain": (zg.LinearRegression(), X, TARGET, None),
    "weighted": (zg.LinearRegression(), X[:, :1], TARGET, WEIGHTS),
    "ridge": (zg.Ridge(alpha=5), X, TARGET, WEIGHTS),
    "through zero": (zg.LinearRegression(fit_intercept=False), X[:, :1], TARGET, None),
    "dependent": (zg.LinearRegression(), X[:, [0, 1, 1]], TARGET, None),
    "constant target": (zg.LinearRegression(), X, np.zeros(60), None),
    "sparse": (zg.LinearRegression(), scipy.sparse.csr_array(X * (X > 0)), TARGET, None),
    "wide": (zg.Ridge(), WIDE, TARGET, None),
}
