"""The certificate of one kernel sub-problem, at the end of a fit or from a model's coefficients.

A model's certificate, recomputed in float64 from the model and the data alone.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats, Matrix
from zerogap.certificate import Status, SvmCertificate, relative_gap
from zerogap.data.dataset import Dataset
from zerogap.data.products import dense
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.svm import formulations
from zerogap.svm.dual_qp import Assessment, DualProblem, assess
from zerogap.svm.models import KernelModel, LinearModel, SvmModel
from zerogap.svm.multiclass import folded_lines, pair_numbers, pair_sums
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import (
    Subproblem,
    Subproblems,
    Training,
    elsewhere,
    linear_origin,
    prepare,
)

# What rounding may add to a bound or a sum, relative to the coefficients' own size.
_ROUNDING = 1e-9
_NO_MARGIN = 1e-3  # A level of the ν-margin so low that it explains a failure.
_OVERLAP = "the classes overlap too much to leave a margin at this nu; raise nu"


class Judge(NamedTuple):
    settings: SvmSettings
    convex: bool

    def certify(
        self, name: str, found: Assessment, failure: Status = "stalled", reason: str = ""
    ) -> SvmCertificate:
        violation, tol = found.violation, self.settings.tol
        if self.settings.formulation == "nu_svc":
            # Scaling a narrow margin up to 1 magnifies the violation with it.
            violation /= min(1.0, found.spread) if found.spread > 0 else 1.0
            is_too_narrow = failure == "stalled" and violation > tol and found.spread < _NO_MARGIN
            is_closed = found.spread <= 0 and (failure == "stalled" or violation <= tol)
            if not reason and (is_too_narrow or is_closed):
                reason = _OVERLAP
        return SvmCertificate(
            status="optimal" if violation <= tol and not reason else failure,
            reason=reason,
            tol=tol,
            primal=found.dual + found.gap,
            dual=found.dual,
            gap=relative_gap(found.dual + found.gap, found.dual),
            kkt_violation=violation,
            convex=self.convex,
            name=name,
        )

    def examine(
        self, part: Subproblem, coefficients: Floats, products: Floats, intercept: float
    ) -> tuple[Assessment, str]:
        """Assess the function Σ coefficient·K + intercept, and say why if it is infeasible."""
        problem, scale = self._problem_of(part, coefficients)
        wanted = coefficients * scale
        beta = formulations.variables_of(problem, wanted)
        gradient = products[problem.rows] * scale + problem.linear
        # A ν-classifier's scale states the level of its margin, and is held to it.
        level = scale if self.settings.formulation == "nu_svc" else math.nan
        found = assess(problem, beta, gradient, intercept * scale, level)
        if self.settings.has_hard_margin:
            # Only once w is scaled until every row clears the margin is the primal feasible.
            least = float((part.y * (products + found.intercept)).min())
            primal = found.squared_norm / 2 / least / least if least > 0 else math.inf
            found = found._replace(gap=max(primal - found.dual, 0.0))
        return found, _infeasibility(problem, beta, wanted)

    def _problem_of(self, part: Subproblem, coefficients: Floats) -> tuple[DualProblem, float]:
        """The problem that these coefficients claim to solve, and their factor to its units."""
        mass = float(np.abs(coefficients).sum())
        if self.settings.has_hard_margin:
            return formulations.soft_margin(part.y, np.full(len(part.y), 2 * mass + 1)), 1.0
        if self.settings.has_hard_tube:
            # A bound that no multiplier reaches is as good as none.
            bounds = np.full(len(part.y), 2 * np.abs(coefficients).max() or 1.0)
            return formulations.tube(part.y, bounds, self.settings.hard_tube_width), 1.0
        problem = formulations.build(self.settings, part.y, part.costs)
        due = float(np.abs(problem.start).sum())
        if self.settings.formulation == "nu_svc" and mass > 0:
            return problem, due / mass
        if self.settings.formulation == "nu_svr" and mass < due * (1 - _ROUNDING):
            # Σ|β| ≤ ν·C·n holds with room to spare, which is optimal only for a tube of no width.
            return formulations.tube(part.y, self.settings.C * part.costs, 0.0), 1.0
        return problem, 1.0


def _infeasibility(problem: DualProblem, beta: Floats, wanted: Floats) -> str:
    reached = formulations.coefficients_of(beta, len(wanted))
    if not np.allclose(reached, wanted, rtol=_ROUNDING, atol=0):
        return "a dual coefficient lies outside its bounds"
    allowed = _ROUNDING * np.abs(beta).sum()
    if any(
        abs(beta[group].sum() - problem.start[group].sum()) > allowed for group in problem.groups
    ):
        return "the dual coefficients do not have the sum that they must"
    return ""


_DECISIONS_AT_ONCE = 1 << 24
NOT_ITS_CLASSES = "the data's classes are not the model's"
NOT_ITS_ROWS = "the support vectors are not the rows of this data that they claim"


def verify(model: SvmModel, X: Any, y: Any, weights: Any = None) -> SvmCertificate:
    if isinstance(model, KernelModel) and len(model.support) != model.dual_coef.shape[1]:
        raise InputError("This model does not say which training rows its support vectors are.")
    if not np.isfinite(model.intercept).all():
        return refuted(model, "an intercept is not a finite number")
    if (dataset := elsewhere(X, y, weights, model.settings)) is not None:
        return _verify_dataset(model, dataset)
    training = prepare(model.checked(X), y, weights, model.settings)
    if has_other_classes(model, training.classes):
        return refuted(model, NOT_ITS_CLASSES)
    if isinstance(model, LinearModel):
        from zerogap.svm.linear.certify import verify_linear

        return verify_linear(model, training)
    assert isinstance(model, KernelModel)
    if not support_is_in(model, training.X):
        return refuted(model, NOT_ITS_ROWS)
    return verify_expansion(model, training)


def _verify_dataset(model: SvmModel, dataset: Dataset) -> SvmCertificate:
    from zerogap.svm.linear.certify import verify_task
    from zerogap.svm.linear.problem import task_of
    from zerogap.svm.out_of_core import verify_by_passes

    model.checked(np.zeros((1, dataset.n_features)))
    if isinstance(model, KernelModel):
        return verify_by_passes(model, dataset)
    assert isinstance(model, LinearModel)
    task = task_of(dataset, model.settings)
    if has_other_classes(model, task.classes):
        return refuted(model, NOT_ITS_CLASSES)
    return verify_task(model, task)


def has_other_classes(model: SvmModel, classes: Any) -> bool:
    return model.classes is not None and not np.array_equal(model.classes, classes)


def refuted(model: SvmModel, reason: str) -> SvmCertificate:
    figures: dict[str, Any] = dict.fromkeys(("primal", "gap", "kkt_violation"), np.inf)
    return SvmCertificate(
        status="stalled", reason=reason, tol=model.settings.tol, dual=-np.inf, **figures
    )


def support_is_in(model: KernelModel, X: Matrix) -> bool:
    support = model.support
    if len(np.unique(support[(support >= 0) & (support < X.shape[0])])) != len(support):
        return False
    if model.kernel.name == "precomputed" or len(support) == 0:
        return True
    rows, claimed = X[support], model.support_vectors
    if is_sparse(rows) and is_sparse(claimed):
        return bool((rows != claimed).nnz == 0)
    return np.array_equal(dense(rows), dense(claimed))


def verify_expansion(
    model: KernelModel, training: Training, completed: Callable[..., Any] | None = None
) -> SvmCertificate:
    """`completed` adds, to a sub-problem and its function, the rows that `training` lacks."""
    parts, X = Subproblems(training, model.settings), training.X
    judge = Judge(model.settings, not model.kernel.may_be_indefinite)
    intercepts, mismatch = model.intercept, ""
    if model.kernel.name == "linear":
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
        claim = part, by_row[part.members], own, intercepts[number]
        found, reason = judge.examine(*(completed(number, *claim) if completed else claim))
        if np.count_nonzero(by_row) > np.count_nonzero(by_row[part.members]):
            reason = "a support vector has another label in this data, or no weight"
        certificates.append(judge.certify(part.name, found, reason=reason or mismatch))
    return SvmCertificate.worst_of(certificates)


def own_decisions(model: KernelModel, X: Matrix, rows: Any, label: int) -> Floats:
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
    allowed = 1e-9 * pair_sums(abs(vectors).T, np.abs(model.dual_coef), model.n_support).T
    agrees = (np.abs(planes - rebuilt) <= allowed + 1e-9 * np.abs(planes).max()).all()
    intercepts = model.intercept if origin is None else model.intercept + planes @ origin
    mismatch = "" if agrees else "the plane is not the sum of its support vectors"
    return replace(model, planes=planes), X, intercepts, mismatch
