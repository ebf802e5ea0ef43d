"""Solved sub-problems, and the kernel model that they make together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.svm.kernel_fit.engines import Engine
from zerogap.svm.kernels.given import is_exact
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import folded_lines, pair_sums
from zerogap.svm.probability import Calibration
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Subproblems
from zerogap.svm.training import Training


class Machine(NamedTuple):
    """What is kept of one solved sub-problem."""

    rows: Indices
    coefficients: Floats
    intercept: float  # About the engine's origin.
    margin: float
    iterations: int
    certificate: SvmCertificate
    plane: Floats | None = None  # Where the solver knows w better than the coefficients tell it.
    sigmoid: tuple[float, float] | None = None
    rounding: float = 0.0  # Of the certificate's violation.
    level: float = 1.0  # The violation that a unit of error in f makes: NuSVC's ρ, if above 1.


def assemble(
    machines: Sequence[Machine],
    training: Training,
    parts: Subproblems,
    engine: Engine,
    settings: SvmSettings,
) -> KernelModel:
    rows, coefficients, intercepts, margins, iterations, certificates, known, sigmoids, *_ = zip(
        *machines, strict=True
    )
    kernel, intercept, planes = engine.kernel, np.array(intercepts), None
    support, n_support, dual_coef = _folded(rows, coefficients, parts, training.X.shape[0])
    if kernel.name == "linear":
        planes = pair_sums(engine.X[support].T, dual_coef, n_support).T
        planes = np.array([a if b is None else b for a, b in zip(planes, known, strict=True)])
        intercept -= 0 if engine.origin is None else planes @ engine.origin
    vectors = np.empty((len(support), 0)) if kernel.name == "precomputed" else training.X[support]
    return KernelModel(
        settings=settings,
        n_features=training.X.shape[1],
        classes=training.classes,
        class_weights=training.class_weights,
        kernel=kernel,
        support=support,
        support_vectors=vectors if is_exact(vectors) else vectors.astype(np.float64, copy=False),
        n_support=n_support,
        dual_coef=dual_coef,
        intercept=intercept,
        margins=np.array(margins),
        iterations=np.array(iterations),
        certificate=SvmCertificate.worst_of(certificates),
        planes=planes,
        calibration=Calibration(*np.array(sigmoids).T.copy()) if settings.probability else None,
    )


def _folded(
    rows_of: Sequence[Indices], values_of: Sequence[Floats], parts: Subproblems, n_rows: int
) -> tuple[Indices, Indices, Floats]:
    """The support vectors by class, their counts, and their coefficients in LIBSVM's layout."""
    rows, values = np.concatenate(rows_of), np.concatenate(values_of)
    used = np.zeros(n_rows, bool)
    used[rows] = True
    by_class = [members[used[members]] for members in parts.rows_by_class]
    support = np.concatenate(by_class)
    columns = np.empty(n_rows, np.intp)
    columns[support] = np.arange(len(support))
    earlier, later = parts.pair_table.repeat(list(map(len, rows_of)), axis=0).T
    lines = np.where(values > 0, *folded_lines(earlier, later))
    dual_coef = np.zeros((max(len(by_class) - 1, 1), len(support)))
    dual_coef[lines, columns[rows]] = values
    return support, np.array([len(members) for members in by_class]), dual_coef
