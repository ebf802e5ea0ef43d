"""A kernel model's certificate, recomputed in float64 from the model and the data alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import SvmCertificate
from zerogap.data.products import dense
from zerogap.data.validation import is_sparse
from zerogap.svm.formulations import formulation_of
from zerogap.svm.models import KernelModel, SvmModel
from zerogap.svm.multiclass import folded_lines, pair_numbers, pair_sums
from zerogap.svm.subproblems import (
    Subproblem,
    Subproblems,
    Training,
    linear_origin,
)

_DECISIONS_AT_ONCE = 1 << 24  # 128 MB.
_SAME_PLANE = 1e-9  # Relative to the terms of w = Σβx.
NOT_ITS_CLASSES = "the data's classes are not the model's"
NOT_ITS_ROWS = "the support vectors are not the rows of this data that they claim"

# Given a sub-problem's number, rows, coefficients, products and intercept, redoes the last four.
Completion = Callable[
    [int, Subproblem, Floats, Floats, float], tuple[Subproblem, Floats, Floats, float]
]


def verify(model: SvmModel, X: Any, y: Any, weights: Any = None) -> SvmCertificate:
    from zerogap.svm import family

    return family.verify(model, X, y, weights)


def has_other_classes(model: SvmModel, classes: Array | None) -> bool:
    if model.classes is None:
        return False
    return classes is None or not np.array_equal(model.classes, classes)


def refuted(model: SvmModel, reason: str) -> SvmCertificate:
    return SvmCertificate(
        status="stalled",
        reason=reason,
        tol=model.settings.tol,
        primal=np.inf,
        dual=-np.inf,
        gap=np.inf,
        kkt_violation=np.inf,
    )


def support_is_in(model: KernelModel, X: Matrix) -> bool:
    support = model.support
    if len(np.unique(support[(support >= 0) & (support < X.shape[0])])) != len(support):
        return False
    if model.kernel.is_precomputed or len(support) == 0:
        return True
    rows, claimed = X[support], model.support_vectors
    if is_sparse(rows) and is_sparse(claimed):
        return bool((rows != claimed).nnz == 0)
    return np.array_equal(dense(rows), dense(claimed))


def verify_expansion(
    model: KernelModel, training: Training, completed: Completion | None = None
) -> SvmCertificate:
    """`completed` adds, to a sub-problem and its function, the rows that `training` lacks."""
    parts, X = Subproblems(training, model.settings), training.X
    formulation, convex = formulation_of(model.settings), not model.kernel.may_be_indefinite
    intercepts, mismatch = model.intercept, ""
    if model.kernel.is_linear:
        model, X, intercepts, mismatch = _centred(model, X)
    # Without its intercepts, the model gives Kβ.
    bare = replace(model, intercept=np.zeros(len(intercepts)))
    products = [
        own_decisions(bare, X, rows, label) for label, rows in enumerate(parts.rows_by_class)
    ]
    by_row, certificates = np.zeros(X.shape[0]), []
    for number, (earlier, later) in enumerate(parts.pairs):
        part, by_row[model.support] = parts[number], model.coefficients_of(number)
        lines = folded_lines(earlier, later)
        own = products[earlier][:, lines[0]]
        if later:
            own = np.concatenate([own, products[later][:, lines[1]]])
        whole, function = part, (by_row[part.members], own, intercepts[number])
        if completed is not None:
            whole, coefficients, own, intercept = completed(number, part, *function)
            function = coefficients, own, intercept
        found, reason = formulation.assess_model(whole.y, whole.costs, *function)
        if np.count_nonzero(by_row) > np.count_nonzero(by_row[part.members]):
            reason = "a support vector has another label in this data, or no weight"
        certificates.append(formulation.certify(part.name, found, convex, why=reason or mismatch))
    return SvmCertificate.worst_of(certificates)


def own_decisions(model: KernelModel, X: Matrix, rows: Indices, label: int) -> Floats:
    """One class's decisions in the sub-problems that it takes part in."""
    columns = pair_numbers(len(model.n_support))[label]
    width = max(len(model.intercept), 0 if is_sparse(X) else X.shape[1])
    batches = np.array_split(rows, min(1 + len(rows) * width // _DECISIONS_AT_ONCE, len(rows)))
    return np.vstack([model.raw_decisions(X[batch])[:, columns] for batch in batches])


def _centred(model: KernelModel, X: Matrix) -> tuple[KernelModel, Matrix, Floats, str]:
    """A linear-kernel model about an origin amid the data, and any fault in its w = Σβx."""
    origin = linear_origin(X, model.settings)
    X = X if origin is None else X - origin
    vectors = X[model.support]
    rebuilt = pair_sums(vectors.T, model.dual_coef, model.n_support).T
    planes = rebuilt if model.planes is None else model.planes
    allowed = _SAME_PLANE * pair_sums(abs(vectors).T, np.abs(model.dual_coef), model.n_support).T
    agrees = (np.abs(planes - rebuilt) <= allowed + _SAME_PLANE * np.abs(planes).max()).all()
    intercepts = model.intercept if origin is None else model.intercept + planes @ origin
    mismatch = "" if agrees else "the plane is not the sum of its support vectors"
    return replace(model, planes=planes), X, intercepts, mismatch
