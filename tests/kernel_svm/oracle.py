"""Each formulation's *primal* problem, solved by Clarabel in explicit features."""

import clarabel
import numpy as np
from scipy import sparse

from benchmarks.kkt import kernel_of


def explicit_features(kernel, X):
    """Those of (1 + x·z)², or X itself."""
    Z = np.c_[np.ones(len(X)), X]
    return X if kernel == "linear" else np.einsum("ij,ik->ijk", Z, Z).reshape(len(X), -1)


def features_of(model, X, weights):
    """Rows whose inner products are the kernel's values."""
    if model.kernel == "linear":
        return X
    values, vectors = np.linalg.eigh(kernel_of(model, X, weights)(X, X))
    return vectors * np.sqrt(values.clip(0))


def minimise(width, costs, rows, least):
    """The least ½‖v[:width]‖² + costs·v[width:] with rows·v ≥ least or else NaN, and v[:width]."""
    options = clarabel.DefaultSettings()
    options.verbose, options.max_threads = False, 1
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = 1e-10
    solution = clarabel.DefaultSolver(
        sparse.diags(np.r_[np.ones(width), 0 * costs], format="csc"),
        np.r_[np.zeros(width), costs],
        sparse.csc_matrix(-rows),
        -least,
        [clarabel.NonnegativeConeT(len(least))],
        options,
    ).solve()
    optimum = solution.obj_val if str(solution.status) == "Solved" else np.nan
    return optimum, np.array(solution.x[:width])


def primal_optimum(name, model, features, y, weights):
    """The variables are w, the intercept, a level (ν's margin or tube), and each row's slack."""
    features, y, weights = (part[weights > 0] for part in (features, y, weights))
    size, width = features.shape
    one, slack = np.ones((size, 1)), np.eye(size)
    share = getattr(model, "nu", 0) * weights.sum()
    if name == "OneClassSVM":
        rows, least, costs = np.c_[features, -one, slack], np.zeros(size), np.r_[-share, weights]
    elif name == "SVC":
        rows = np.c_[(2 * y - 1)[:, None] * np.c_[features, one], slack]
        least, costs = np.ones(size), np.r_[0, model.C * weights]
    elif name == "NuSVC":
        rows = np.c_[(2 * y - 1)[:, None] * np.c_[features, one], -one, slack]
        least, costs = np.zeros(size), np.r_[0, -share, weights]
    else:
        tube = one * (name == "NuSVR")
        rows = np.r_[np.c_[features, one, tube, slack], np.c_[-features, -one, tube, slack]]
        least = np.r_[y, -y] - getattr(model, "epsilon", 0)
        costs = model.C * np.r_[0, share, weights]
    positive = np.eye(rows.shape[1])[-size - name.endswith("SVR") :]
    return minimise(width, costs, np.r_[rows, positive], np.r_[least, np.zeros(len(positive))])
