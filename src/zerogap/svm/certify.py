"""A kernel model's certificate, recomputed in float64 from the model and the data alone."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import SvmCertificate
from zerogap.data.products import dense, spans
from zerogap.data.validation import is_sparse
from zerogap.model import CoreModel, KernelExpansion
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
_LESS_ROUNDING = 1 - 1e-9  # Rounding may put a coefficient just above its bound.
NOT_ITS_CLASSES = "the data's classes are not the model's"
NOT_ITS_ROWS = "the support vectors are not the rows of this data that they claim"

# Given a sub-problem's number, rows, coefficients, products and intercept, redoes the last four.
Completion = Callable[
    [int, Subproblem, Floats, Floats, float], tuple[Subproblem, Floats, Floats, float]
]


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


def support_is_in(model: CoreModel, X: Matrix) -> bool:
    """Whether the model is a kernel expansion whose vectors are the rows of X that it says."""
    form = model.decision_form()
    if not isinstance(form, KernelExpansion) or len(form.support) != form.dual_coef.shape[1]:
        return False
    support = form.support
    if len(np.unique(support[(support >= 0) & (support < X.shape[0])])) != len(support):
        return False
    if form.kernel.is_precomputed or len(support) == 0:
        return True
    rows, claimed = X[support], form.vectors
    if is_sparse(rows) and is_sparse(claimed):
        return bool((rows != claimed).nnz == 0)
    return np.array_equal(dense(rows), dense(claimed))


def with_support_in(model: KernelModel, X: Matrix, y: Array, weights: Floats | None) -> KernelModel:
    """The model with its vectors' positions among rows in any order, if all are there."""
    if model.kernel.is_precomputed or support_is_in(model, X):
        return model
    support = matching_rows(model, X, y, weights)
    return model if (support < 0).any() else replace(model, support=support)


def matching_rows(
    model: KernelModel, X: Matrix, y: Array, weights: Floats | None = None
) -> Indices:
    """Each support vector's row in X, or -1. This only proposes: the certificate judges.

    Among equal rows, a regression's positive coefficients belong to the highest targets and its
    negative ones to the lowest. Larger coefficients belong to heavier rows.
    """
    regresses, sizes = model.settings.regresses, np.abs(model.dual_coef).max(axis=0, initial=0)
    weights = np.ones(len(y)) if weights is None else weights
    targets = y if regresses else np.zeros(len(y))
    signs = np.sign(model.dual_coef[0]) if regresses else np.zeros(len(sizes))
    # The least weight whose bound admits each coefficient. Without a C, take the heaviest row.
    needed = _LESS_ROUNDING * sizes / model.settings.C if regresses else np.full(len(sizes), np.inf)
    labels = None if model.classes is None else model.classes.repeat(model.n_support)
    keys, groups = list(_keys(model.support_vectors, labels)), defaultdict(list)
    for vector in np.argsort(-sizes).tolist():
        groups[keys[vector], signs[vector]].append(vector)
    unused: dict[Any, list[int]] = {key: [] for key in keys}
    for row, key in enumerate(_keys(X, None if labels is None else y)):
        if key in unused and weights[row] > 0:
            unused[key].append(row)
    support = np.full(len(sizes), -1)
    for (key, sign), vectors in groups.items():
        ranked = sorted(unused[key], key=lambda row: (-sign * targets[row], -weights[row]))
        rows, unused[key] = ranked[: len(vectors)], ranked[len(vectors) :]
        rows.sort(key=weights.__getitem__)
        for vector in vectors[: len(rows)]:
            weight = min(needed[vector], weights[rows[-1]])
            support[vector] = rows.pop(bisect_left(rows, weight, key=weights.__getitem__))
    return support


def _keys(X: Matrix, labels: Array | None) -> Iterator[tuple[Any, bytes, bytes]]:
    """Equal for rows of equal label and values, whether dense or sparse, and of whatever type."""
    from scipy.sparse import csr_array

    for span in spans(X.shape[0], 1 + X.size // max(X.shape[0], 1)):
        rows = csr_array(X[span], dtype=float, copy=True)
        rows.eliminate_zeros()
        rows.sort_indices()
        columns, starts = rows.indices.astype(np.int64), rows.indptr.tolist()
        own = [None] * rows.shape[0] if labels is None else labels[span].tolist()
        for label, start, end in zip(own, starts, starts[1:], strict=False):
            yield label, columns[start:end].tobytes(), rows.data[start:end].tobytes()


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
