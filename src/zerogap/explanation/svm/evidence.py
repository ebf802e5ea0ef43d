"""What a report rests on: a certificate, and the rows at which the model is evaluated.

Recomputing a kernel model's certificate takes a kernel value for each row and support vector. Where
that is too much, the fit's own certificate stands in, provided that a sample of the rows agrees.
"""

from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.explanation.subject import Subject
from zerogap.explanation.svm.machine import Function, Machine, machine_of
from zerogap.svm.models import KernelModel
from zerogap.svm.subproblems import Subproblem
from zerogap.svm.training import Training
from zerogap.svm.verification import verify, verify_expansion

# Multiplications, which take about two seconds on two cores. The kernel's function counts as 14.
_MOST_WORK, _FUNCTION_WORK = 2e11, 14
_MULTICLASS_PASSES = 3  # For the certificate, the confusion matrix and the derived pairs.
_SAMPLED_ROWS = 5000


class Evidence(NamedTuple):
    certificate: SvmCertificate
    machines: list[Machine]
    sample: Indices | None = None  # If there is one, the certificate is the fit's own.


def gather(subject: Subject, training: Training, parts: list[int]) -> Evidence:
    """For a model on what seems to be its own data, with a machine for each of these parts."""
    model = subject.model
    if _is_too_dear(subject) and (sampled := _from_sample(subject, parts)):
        return sampled
    if len(model.intercept) == 1 and Function(model, 0).plane is None:
        return _in_one_pass(subject, training)
    certificate = verify(model, subject.X, subject.y, subject.weights)
    return Evidence(certificate, [machine_of(subject, part) for part in parts])


def _is_too_dear(subject: Subject) -> bool:
    model, n_rows = subject.model, len(subject.rows)
    if not isinstance(model, KernelModel) or model.kernel.name in ("linear", "precomputed"):
        return False
    work = len(model.support) * (subject.X.size + n_rows * _FUNCTION_WORK)
    passes = min(len(model.intercept), _MULTICLASS_PASSES)
    return bool(n_rows > _SAMPLED_ROWS and work * passes > _MOST_WORK)


def _from_sample(subject: Subject, parts: list[int]) -> Evidence | None:
    """None if the fit left no proof, or if these rows contradict it."""
    certificate = subject.model.certificate
    if certificate is None:
        return None
    sample = np.random.default_rng(0).choice(len(subject.rows), _SAMPLED_ROWS, replace=False)
    machines = [machine_of(subject, part, sample) for part in parts]
    allowed = 2 * max(certificate.tol, certificate.kkt_violation)
    agrees = all(machine.violation <= allowed for machine in machines)
    return Evidence(certificate, machines, sample) if agrees else None


def _in_one_pass(subject: Subject, training: Training) -> Evidence:
    """The kernel sums are nearly all of a report's time, so those of the check are kept."""
    sign, decisions = Function(subject.model, 0).sign, np.zeros(len(subject.rows))

    def keep(_: int, part: Subproblem, beta: Floats, products: Floats, b: float) -> Any:
        decisions[part.members] = sign * (products + b)
        return part, beta, products, b

    certificate = verify_expansion(subject.model, training, keep)
    return Evidence(certificate, [machine_of(subject, 0, known=decisions)])
