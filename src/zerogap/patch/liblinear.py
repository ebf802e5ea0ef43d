"""Our linear SVMs in the place of LIBLINEAR, whose intercept is the weight of a constant column."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.extmath import row_norms

from zerogap.arrays import Array, Floats, Matrix
from zerogap.patch.outcome import Function, decline_if, ours_or_theirs, record, weighted_rows

# By LIBLINEAR's numbers: the formulation, the loss and the penalty.
_PROBLEMS = {
    1: ("linear_svc", "squared_hinge", "l2"),
    2: ("linear_svc", "squared_hinge", "l2"),
    3: ("linear_svc", "hinge", "l2"),
    5: ("linear_svc", "squared_hinge", "l1"),
    11: ("linear_svr", "squared_epsilon_insensitive", "l2"),
    12: ("linear_svr", "squared_epsilon_insensitive", "l2"),
    13: ("linear_svr", "epsilon_insensitive", "l2"),
}
_LOGISTIC, _REGRESSION = (0, 6, 7), (11, 12, 13)
_DEFAULT_TOL, _DEFAULT_MAX_ITER = 1e-4, 1000
# LIBLINEAR's tol bounds a gradient, and ours a gap. At these, decision values are about as near the
# optimum's as LIBLINEAR's default leaves them, to 1e-3.
_GAP, _WIDE_HINGE_GAP = 1e-6, 1e-4
_WIDE = 200  # Features, beyond which the hinge's last digits are dear.
# LIBLINEAR stops far from the optimum where a column's root mean square dwarfs the intercept's.
_UNSCALED = 30


def train(original: Function, X: Matrix, y: Floats, sparse: bool, solver: int, *rest: Any) -> Any:
    theirs = partial(original, X, y, sparse, solver, *rest)
    if solver in _LOGISTIC:
        return theirs()
    name = "LinearSVR" if solver in _REGRESSION else "LinearSVC"
    return ours_or_theirs(name, lambda: _train(X, y, solver, *rest), theirs)


def _train(
    X: Matrix,
    y: Floats,
    solver: int,
    tol: float,
    bias: float,
    C: float,
    class_weight: Floats,
    max_iter: int,
    seed: int,
    epsilon: float,
    weights: Floats,
) -> tuple[Floats, Array]:
    # Logistic regression comes through this module too, and should not wait for these.
    from zerogap.patch.uniqueness import are_independent
    from zerogap.svm import family

    decline_if(solver not in _PROBLEMS, "multi_class='crammer_singer' is another problem")
    decline_if(max_iter < _DEFAULT_MAX_ITER, "max_iter counts LIBLINEAR's steps")
    decline_if(tol > _DEFAULT_TOL, "so large a tol leaves the result to LIBLINEAR's steps")
    kind, loss, penalty = _PROBLEMS[solver]
    X, y, weights = weighted_rows(X, y, weights, kind == "linear_svc")
    is_unscaled = row_norms(X.T, squared=True).max() > _UNSCALED**2 * len(y)
    decline_if(is_unscaled, "on unscaled features, LIBLINEAR stops short of the optimum")
    gap = _GAP if "squared" in loss or X.shape[1] <= _WIDE else _WIDE_HINGE_GAP
    if penalty == "l1":
        is_unique = are_independent(X, centred=bias > 0)
        decline_if(not is_unique, "with dependent columns, an L1 penalty may have many optima")
    settings = family.settings(
        kind,
        loss=loss,
        penalty=penalty,
        C=C,
        epsilon=epsilon,
        class_weight=dict(enumerate(class_weight.tolist())) or None,
        fit_intercept=bias > 0,
        intercept_scaling=bias if bias > 0 else None,
        tol=gap * max(tol / _DEFAULT_TOL, 0.01),
    )
    model: Any = family.fit(X, y.astype(np.intp) if settings.classifies else y, weights, settings)
    record(model.certificate)
    columns = [model.planes, model.intercept[:, None] / bias] if bias > 0 else [model.planes]
    # Reaching max_iter would make scikit-learn warn, though the optimum is proved.
    steps = model.iterations.clip(1, max_iter - 1).astype(np.intc)
    return np.asfortranarray(np.hstack(columns)), steps
