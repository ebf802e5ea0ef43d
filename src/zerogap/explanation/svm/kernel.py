"""Rows that no line separates: slack and C, a feature map, and the kernel that spares it."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from zerogap.arrays import Floats
from zerogap.explanation.arithmetic import (
    ROWS_WRITTEN,
    amount,
    dot,
    entries,
    factor,
    product,
    rest,
    total,
)
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    Block,
    Equation,
    Figure,
    Formula,
    Section,
    Table,
    derivation,
    most_important,
    number,
    polynomial,
    selection_note,
    sentences,
    snap_scalar,
    subscript,
    superscript,
)
from zerogap.explanation.svm import figures
from zerogap.explanation.svm.worked import Worked
from zerogap.kernels.functions import Kernel
from zerogap.kernels.specs import DOT, L1_DISTANCE, SQUARED_DISTANCE
from zerogap.language import tr, trn
from zerogap.model import KernelExpansion

_MOST_MONOMIALS = 21  # Five features at degree 2, or two at degree 5.
_BASES = {DOT: "x·z", SQUARED_DISTANCE: "‖x − z‖²", L1_DISTANCE: "‖x − z‖₁"}
_XOR = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]])
_QUADRATIC = Kernel("poly", 1.0, 2, 1.0)


def kernel_steps(worked: Worked) -> list[Section]:
    form, steps = worked.solution.subject.form, []
    kernel = form.kernel if isinstance(form, KernelExpansion) and form.coef is None else None
    if worked.solution.settings.classifies:
        blocks = [*_slack(worked), *_lift(worked, kernel)]
        steps.append((tr("When no line separates the rows"), blocks))
    if kernel is not None:
        steps.append(
            (tr("What the kernel stands in for"), [*_own(worked, kernel), *_matrix(worked)])
        )
    elif steps:
        steps.append((tr("What a kernel would stand in for"), list(_instead(worked))))
    return derivation(*steps)


def _slack(worked: Worked) -> Iterator[Block]:
    solution = worked.solution
    row = int(np.nanargmax(solution.signed_slack.round(9)))
    yield tr(
        "One remedy is slack: let a row fall short of y·f ≥ 1 by ξ, at a charge of C for each "
        "unit. A large C bends the boundary to every row, and a small one buys a wider margin "
        "with some mistakes. Row {row} has the least y·f:",
        row=worked.label(row),
    )
    level = product(solution.y[row], solution.decisions[row])
    yield Equation(f"ξ{worked.index(row)}", f"max(0, 1 − {level})", amount(solution.slack[row]))
    if solution.slack[row] > 1:
        yield tr("A slack above 1 puts a row on the wrong side of the boundary, as here.")
    elif not solution.is_sampled:
        yield tr("No slack is above 1, so this boundary does separate your rows.")


def _lift(worked: Worked, kernel: Kernel | None) -> Iterator[Block]:
    solution = worked.solution
    yield tr(
        "The other remedy is a feature map φ, which gives each row more features. Rows that no "
        "line separates can be separated by a plane among those."
    )
    if kernel is None or kernel.is_precomputed or solution.subject.X.shape[1] != 2:
        caption = tr(
            "An example, not your data: XOR. No line separates these four points. Lifted by the "
            "new feature x₁x₂, they lie on either side of a plane."
        )
        points = np.column_stack([_XOR, _XOR.prod(axis=1)])
        draw = partial(figures.lift, points=points, y=points[:, 2], level=0.0, sides=("+1", "−1"))
        yield Figure(partial(draw, titles=["x₁", "x₂", "x₁x₂"], labels=[]), caption)
        return
    terms = _multiplied_out(worked, kernel, 0.0)
    height = polynomial(terms) if 0 < sum(bool(value) for value, _ in terms) <= 2 else "w·φ(x)"
    caption = tr(
        "Your rows, each lifted to the height {height}. The curved boundary has become a level "
        "plane, at the height −b.",
        height=height,
    )
    yield Figure(partial(figures.lifted_rows, solution=solution, height=height), caption)


def _pair(worked: Worked) -> tuple[int, int]:
    """Two rows to work a kernel on. A row of zeros would show nothing."""
    rows = [*np.flatnonzero(worked.solution.beta)[:ROWS_WRITTEN], *worked.rows]
    ranked = sorted(dict.fromkeys(rows), key=lambda row: not worked.x(row)[worked.columns].any())
    return int(ranked[0]), int(ranked[1 % len(ranked)])


def _instead(worked: Worked) -> Iterator[Block]:
    pair = _pair(worked)
    x, z = (worked.x(row)[worked.columns[:2]] for row in pair)
    yield tr(
        "Your model is linear, and needs no φ. If it had one, the dual would use it only through "
        "products φ(x)·φ(z), and a kernel gives those directly. Take the quadratic kernel, with x "
        "and z from rows {first} and {second}, in the columns {names}:",
        first=worked.label(pair[0]),
        second=worked.label(pair[1]),
        names=", ".join(worked.solution.subject.names(worked.columns[:2])),
    )
    written = f"(1 + {total(*dot(x, z))})²"
    yield Equation("K(x,z) = (1 + x·z)²", written, amount((1 + float(x @ z)) ** 2))
    yield from _the_long_way(_QUADRATIC, x, z)


def _own(worked: Worked, kernel: Kernel) -> Iterator[Block]:
    yield tr(
        "The dual and f use the rows only through products φ(x)·φ(z). The kernel gives such a "
        "product directly, so φ itself is never computed."
    )
    if kernel.is_given:
        yield tr("These values are your own. A φ exists only if they are positive semi-definite.")
        return
    spec, pair = kernel.spec, _pair(worked)
    text = spec.text.format(degree=superscript(kernel.degree))
    clauses = [f"K(x,z) = φ(x)·φ(z)  = {text}"]
    if "gamma" in spec.parameters:
        clauses.append(f"γ = {number(kernel.gamma)}")
    if "coef0" in spec.parameters:
        clauses.append(f"c = {amount(kernel.coef0)}")
    yield Formula(",  ".join(clauses))
    yield from _one_value(worked, kernel, text)
    if kernel.may_be_indefinite:
        yield tr("This kernel need not be positive semi-definite, and then no such φ exists.")
    elif spec.is_polynomial:
        yield from _polynomial(worked, kernel, *map(worked.x, pair))
    elif spec.half_at is not None and kernel.scale:
        yield tr(
            "This φ has infinitely many features. Read K as a likeness: it is 1 for equal rows "
            "and one half at a distance of {reach}, so a support vector sways only the "
            "predictions near it.",
            reach=number((spec.half_at / abs(kernel.scale)) ** (1 / spec.base.power), 3),
        )


def _one_value(worked: Worked, kernel: Kernel, text: str) -> Iterator[Block]:
    """Nothing for a kernel that needs more than one of the usual sums over the features."""
    base, pair = kernel.spec.base, _pair(worked)
    if base not in _BASES or kernel.spec.uses_norms or _BASES[base] not in text:
        return
    x, z = map(worked.x, pair)
    each = base.term(np, x, z)
    terms = dot(x[worked.columns], z[worked.columns])
    if base.is_distance:
        form = "({} − {})²" if base is SQUARED_DISTANCE else "|{} − {}|"
        terms = [form.format(amount(x[k]), factor(z[k])) for k in worked.columns]
    first, second = map(worked.label, pair)
    yield tr("With x and z from rows {first} and {second}:", first=first, second=second)
    written = total(*terms, rest(np.delete(each, worked.columns)))
    yield Equation(_BASES[base], written, amount(each.sum()))
    text = text.replace(_BASES[base], factor(each.sum())).replace("γ", f"{factor(kernel.gamma)}·")
    value = worked.inner_products(np.array(pair))[0, 1]
    yield Equation("K(x,z)", text.replace("+ c", f"+ {factor(kernel.coef0)}"), amount(value))


def _count(kernel: Kernel, width: int) -> int:
    return math.comb(width + (kernel.coef0 > 0) + kernel.degree - 1, kernel.degree)


def _monomials(kernel: Kernel, width: int) -> list[tuple[float, list[int], str]]:
    """(γx·z + c)^d by the multinomial theorem: each term's coefficient, features and symbol.

    Nothing for another kernel, or if they are too many.
    """
    degree, terms = kernel.degree, []
    if kernel.is_given or not kernel.spec.is_polynomial or kernel.may_be_indefinite:
        return []
    if degree == 0 or _count(kernel, width) > _MOST_MONOMIALS:
        return []
    for factors in combinations_with_replacement(range(-int(kernel.coef0 > 0), width), degree):
        powers = Counter(factors)  # The factor -1 is the constant.
        ways = math.factorial(degree) / math.prod(map(math.factorial, powers.values()))
        constants = powers.pop(-1, 0)
        size = ways * kernel.coef0**constants * kernel.gamma ** (degree - constants)
        symbol = "".join(f"x{subscript(k + 1)}{superscript(power)}" for k, power in powers.items())
        terms.append((size, list(powers.elements()), symbol))
    return terms


def _the_long_way(kernel: Kernel, x: Floats, z: Floats) -> Iterator[Block]:
    monomials = _monomials(kernel, len(x))
    features = (polynomial([(math.sqrt(size), symbol)]) for size, _, symbol in monomials)
    yield tr("The long way, through φ, gives the same number:")
    yield Formula(f"φ(x) = ({',  '.join(features)})")
    left, right = (
        np.array([math.sqrt(size) * row[factors].prod() for size, factors, _ in monomials])
        for row in (x, z)
    )
    vectors = f"{entries(left)}  · {entries(right)}"
    value = (kernel.gamma * float(x @ z) + kernel.coef0) ** kernel.degree
    yield Equation("φ(x)·φ(z)", vectors, total(*dot(left, right)), amount(value))


def _multiplied_out(worked: Worked, kernel: Kernel, constant: float) -> list[tuple[float, str]]:
    """w·φ(x) + constant, as the terms of a polynomial."""
    solution, width = worked.solution, worked.solution.subject.X.shape[1]
    if not (monomials := _monomials(kernel, width)):
        return []
    support, found = np.flatnonzero(solution.beta), []
    vectors = solution.subject.values(solution.members[support], np.arange(width))
    for size, factors, symbol in monomials if kernel.coef0 else [(0.0, [], ""), *monomials]:
        terms = size * solution.beta[support] * vectors[:, factors].prod(1)
        value = terms.sum() + (0 if factors else constant)
        found.append((snap_scalar(value, 100 * np.abs(terms).sum()), symbol))
    return found


def _polynomial(worked: Worked, kernel: Kernel, x: Floats, z: Floats) -> Iterator[Block]:
    subject, degree, size = worked.solution.subject, kernel.degree, _count(kernel, len(x))
    if kernel.coef0 > 0:
        yield trn(
            "This φ holds every product of up to {count} feature: {size:,} of them.",
            "This φ holds every product of up to {count} features: {size:,} of them.",
            degree,
            size=size,
        )
    else:
        yield trn(
            "This φ holds every product of exactly {count} feature: {size:,} of them.",
            "This φ holds every product of exactly {count} features: {size:,} of them.",
            degree,
            size=size,
        )
    if not (terms := _multiplied_out(worked, kernel, worked.b)):
        return
    yield from _the_long_way(kernel, x, z)
    yield tr("Multiplied out, the sum over the support vectors is an ordinary polynomial:")
    yield Formula(f"f(x) = {polynomial(terms, '  ')}")
    key = ", ".join(f"x{subscript(k + 1)} = {name}" for k, name in enumerate(subject.features))
    if subject.is_standardised:
        yield tr("Here the symbols are the standardised features: {key}.", key=key)
    else:
        yield tr("Here the symbols are the features: {key}.", key=key)


def _matrix(worked: Worked) -> Iterator[Block]:
    sizes = np.abs(worked.solution.beta)
    used = np.flatnonzero(sizes)
    if len(shown := used[most_important(sizes[used], COLUMNS_SHOWN)]):
        names = [tr("row {row}", row=worked.label(row)) for row in shown]
        which = selection_note(
            shown, len(used), tr("Showing {shown:,} of {total:,} support vectors.")
        )
        columns = [("K", names), *zip(names, worked.inner_products(shown).T, strict=True)]
        yield Table.of_columns(columns, sentences(tr("The kernel's values."), which))
