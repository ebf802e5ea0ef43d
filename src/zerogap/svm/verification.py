"""A model's certificate, recomputed in float64 from the model and the data alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError
from zerogap.matrix.checks import is_sparse
from zerogap.svm.certifying import Judge
from zerogap.svm.engines import linear_origin
from zerogap.svm.models import KernelModel, LinearModel, SvmModel
from zerogap.svm.subproblems import Subproblems
from zerogap.svm.training import Training, prepare

_DECISIONS_AT_ONCE = 1 << 24


def verify(model: SvmModel, X: Any, y: Any, weights: Any = None) -> SvmCertificate:
    training = prepare(model.checked(X), y, weights, model.settings)
    if model.classes is not None and not np.array_equal(model.classes, training.classes):
        return _refuted(model, "the data's classes are not the model's")
    if isinstance(model, LinearModel):
        from zerogap.svm.linear.verification import verify_linear

        return verify_linear(model, training)
    assert isinstance(model, KernelModel)
    if len(model.support) != model.dual_coef.shape[1]:
        raise InputError("This model does not say which training rows its support vectors are.")
    if not support_is_in(model, training.X):
        return _refuted(model, "the support vectors are not the rows of this data that they claim")
    return _verify_expansion(model, training)


def _refuted(model: SvmModel, reason: str) -> SvmCertificate:
    figures = {"primal": np.inf, "dual": -np.inf, "gap": np.inf, "kkt_violation": np.inf}
    return SvmCertificate(status="stalled", reason=reason, tol=model.settings.tol, **figures)  # type: ignore[arg-type]


def support_is_in(model: KernelModel, X: Matrix) -> bool:
    support = model.support
    if len(np.unique(support[(support >= 0) & (support < X.shape[0])])) != len(support):
        return False
    if model.kernel.name == "precomputed" or len(support) == 0:
        return True
    rows, claimed = X[support], model.support_vectors
    if is_sparse(rows) and is_sparse(claimed):
        return bool((rows != claimed).nnz == 0)
    return np.array_equal(
        *(side.toarray() if is_sparse(side) else side for side in (rows, claimed))
    )


def _verify_expansion(model: KernelModel, training: Training) -> SvmCertificate:
    parts, X = Subproblems(training, model.settings), training.X
    judge = Judge(model.settings, not model.kernel.may_be_indefinite)
    intercepts, mismatch = model.intercept, ""
    if model.kernel.name == "linear":
        model, X, intercepts, mismatch = _centred(model, X)
    # Without its intercepts, the model gives Kβ.
    bare = replace(model, intercept=np.zeros(len(intercepts)))
    products = [
        _own_products(bare, X, rows, label) for label, rows in enumerate(parts.rows_by_class)
    ]
    by_row, certificates = np.zeros(X.shape[0]), []
    for number, (earlier, later) in enumerate(parts.pairs):
        part, by_row[model.support] = parts[number], model.coefficients[:, number]
        own = products[earlier][:, max(later - 1, 0)]
        if later:
            own = np.concatenate([own, products[later][:, earlier]])
        found, reason = judge.examine(part, by_row[part.members], own, intercepts[number])
        if np.count_nonzero(by_row) > np.count_nonzero(by_row[part.members]):
            reason = "a support vector has another label in this data, or no weight"
        certificates.append(judge.certify(part, found, reason=reason or mismatch))
    return SvmCertificate.worst_of(certificates)


def _own_products(model: KernelModel, X: Matrix, rows: Any, label: int) -> Floats:
    """One class's decisions in the sub-problems that it takes part in."""
    from zerogap.svm.multiclass import pair_numbers

    columns = pair_numbers(len(model.n_support))[label]
    batches = (
        1
        + len(rows)
        * max(len(model.intercept), X.shape[1] * (not is_sparse(X)))
        // _DECISIONS_AT_ONCE
    )
    batches = np.array_split(rows, min(batches, len(rows)))
    return np.vstack([model.raw_decisions(X[batch])[:, columns] for batch in batches])


def _centred(model: KernelModel, X: Matrix) -> tuple[KernelModel, Matrix, Floats, str]:
    """A linear-kernel model about an origin amid the data, and whether w = Σ coefficient·x fails."""
    origin = linear_origin(X, model.settings)
    X = X if origin is None else X - origin
    vectors = X[model.support]
    rebuilt = (vectors.T @ model.coefficients).T
    planes = rebuilt if model.planes is None else model.planes
    allowed = 1e-9 * (abs(vectors).T @ np.abs(model.coefficients)).T
    agrees = (np.abs(planes - rebuilt) <= allowed + 1e-9 * np.abs(planes).max()).all()
    intercepts = model.intercept if origin is None else model.intercept + planes @ origin
    mismatch = "" if agrees else "the plane is not the sum of its support vectors"
    return replace(model, planes=planes), X, intercepts, mismatch
