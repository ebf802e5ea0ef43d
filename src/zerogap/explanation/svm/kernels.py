"""What a kernel stands in for."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.explanation.document import Block, Formula, Section, Table
from zerogap.explanation.svm.machine import Machine
from zerogap.explanation.wording import (
    COLUMNS_SHOWN,
    counted,
    foremost,
    number,
    polynomial,
    shortened,
    subscript,
    superscript,
    tidy,
)
from zerogap.matrix.products import dense
from zerogap.svm.kernels.functions import Kernel
from zerogap.svm.models import KernelModel

_MOST_MONOMIALS = 21  # Five features at degree 2, or two at degree 5.
_FORMULAS = {
    "rbf": "exp(−γ‖x − z‖²)",
    "laplacian": "exp(−γ‖x − z‖₁)",
    "sigmoid": "tanh(γx·z + c)",
}


def kernel_values(model: KernelModel, X: Matrix, vectors: Indices) -> Floats:
    """K between the rows of X and these of the model's support vectors."""
    if len(vectors) == 0:
        return np.empty((X.shape[0], 0))
    if model.kernel.name == "precomputed":
        return dense(X[:, model.support[vectors]]).astype(np.float64)
    return model.kernel(X, model.support_vectors[vectors])


def kernel_section(machine: Machine) -> Section:
    opening = (
        "The dual and f use the rows only through products φ(x)·φ(z). The kernel gives such a "
        "product directly, so φ itself is never computed."
    )
    blocks = [opening, *_feature_map(machine), *_matrix(machine)]
    return Section("What the kernel stands in for", blocks)


def _feature_map(machine: Machine) -> Iterator[Block]:
    kernel: Kernel = machine.subject.model.kernel
    if kernel.is_given:
        yield "These values are your own. A φ exists only if they are positive semi-definite."
        return
    formula = _FORMULAS.get(str(kernel.name), f"(γx·z + c){superscript(kernel.degree)}")
    offset = "" if kernel.of_distances else f",  c = {number(kernel.coef0)}"
    yield Formula(f"K(x,z) = φ(x)·φ(z)  = {formula},  γ = {number(kernel.gamma)}{offset}")
    if kernel.may_be_indefinite:
        yield "This kernel need not be positive semi-definite, and then no such φ exists."
    elif kernel.name == "poly":
        yield from _monomials(machine, kernel)
    elif kernel.gamma > 0:
        reach = (math.log(2) / kernel.gamma) ** (0.5 if kernel.name == "rbf" else 1)
        yield (
            "This φ has infinitely many features. Read K as a likeness: it is 1 for equal rows "
            f"and one half at a distance of {number(reach, 3)}, so a support vector sways only "
            "the predictions near it."
        )


def _monomials(machine: Machine, kernel: Kernel) -> Iterator[Block]:
    """Expand (γx·z + c)^d by the multinomial theorem, and f with it."""
    subject, degree = machine.subject, kernel.degree
    width, has_constant = subject.X.shape[1], kernel.coef0 > 0
    count = math.comb(width + has_constant + degree - 1, degree)
    how = "up to" if has_constant else "exactly"
    yield f"This φ holds every product of {how} {counted(degree, 'feature')}: {count:,} of them."
    if count > _MOST_MONOMIALS or degree == 0:
        return
    support = np.flatnonzero(machine.beta)
    vectors = subject.values(machine.members[support], np.arange(width))
    rows = []
    for factors in combinations_with_replacement(range(-has_constant, width), degree):
        powers = Counter(factors)  # The factor -1 is the constant.
        ways = math.factorial(degree) / math.prod(map(math.factorial, powers.values()))
        constants = powers.pop(-1, 0)
        square = ways * kernel.coef0**constants * kernel.gamma ** (degree - constants)
        terms = square * machine.beta[support] * vectors[:, list(powers.elements())].prod(1)
        symbol = "".join(f"x{subscript(k + 1)}{superscript(power)}" for k, power in powers.items())
        total = terms.sum() + (0 if powers else machine.f.intercept)
        rows.append((math.sqrt(square), symbol, float(tidy(total, 100 * np.abs(terms).sum()))))
    yield Formula(f"φ(x) = ({',  '.join(polynomial([row[:2]]) for row in rows)})")
    yield "Multiplied out, the sum over the support vectors is an ordinary polynomial:"
    yield Formula(f"f(x) = {polynomial(((total, symbol) for _, symbol, total in rows), '  ')}")
    key = ", ".join(f"x{subscript(k + 1)} is {name}" for k, name in enumerate(subject.features))
    yield f"Here {key}{', after standardising' * subject.is_standardised}."


def _matrix(machine: Machine) -> Iterator[Block]:
    subject, model = machine.subject, machine.subject.model
    sizes = np.abs(model.coefficients_of(machine.f.number))
    used = np.flatnonzero(sizes)[model.support[sizes > 0].argsort()]
    shown = used[foremost(sizes[used], COLUMNS_SHOWN)]
    if len(shown):
        values = kernel_values(model, subject.X[model.support[shown]], shown)
        names = [f"row {row}" for row in subject.rows[model.support[shown]]]
        caption = "The kernel's values. " + shortened(shown, len(used), "support vectors")
        yield Table.of_columns([("K", names), *zip(names, values.T, strict=True)], caption)
