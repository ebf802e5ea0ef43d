"""The analysis of variance: what each term adds to a fit that has certain others already.

The three types of sums of squares are those of R's car (Fox and Weisberg, "An R Companion to
Applied Regression").
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from zerogap.arrays import Array, Floats, Indices
from zerogap.data.dataset import Block
from zerogap.data.gram import gram
from zerogap.errors import InputError
from zerogap.formula.design import Design
from zerogap.inference.covariance import infer_block
from zerogap.inference.formula_result import labels
from zerogap.inference.hypotheses import FTest
from zerogap.inference.influence import CentredFit
from zerogap.inference.result import Inference, ratio
from zerogap.least_squares.rank import Basis, solve_upper

_ANOVA_TYPES: dict[int | str, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}
_FACTOR_ERROR = 1e-13  # A factor this good is as accurate as a difference of two fits' squares.
_MAX_CONDITION = 1e3  # Up to here, one more pass over the rows makes it so.


class _Step(NamedTuple):
    """What a term adds, and for robust tests, its place in the fit's orthonormal coordinates."""

    df: int
    squares: float
    added: Floats | None = None  # Rows that span what it adds.
    rest: Floats | None = None  # The same for the terms that are still left out.


def anova_table(
    design: Design, block: Block, whole: Inference, basis: Basis, typ: int | str
) -> pd.DataFrame:
    """The sums of squares are always the classical ones; the tests follow the fit's covariance."""
    if (number := _ANOVA_TYPES.get(typ)) is None:
        raise InputError(f"typ must be 1, 2 or 3; got {typ!r}.")
    factors = [dict.fromkeys(label for label, _ in term[-1]) for term in design.terms]
    spans = [range(*edges) for edges in pairwise(np.cumsum([0, *design.term_widths]))]
    before = [_adjusted_for(term, factors, number) for term in range(len(factors))]
    # A single term's squares are the fit's own, which may have been refined.
    if len(factors) > 1 and not whole.null.size and basis.condition <= _MAX_CONDITION:
        is_accurate = basis.error <= _FACTOR_ERROR
        inverse = whole.centred.inverse_root if is_accurate else _corrected(whole.centred, block)
        steps = _from_factor(whole, inverse, spans, before, number == 1)
    else:
        steps = _from_fits(block, whole, spans, before)
    if whole.cov_type != "nonrobust":
        effects = _projected(block, whole, lambda rows: rows.y - whole.centred.shift[-1])
    table: dict[str, tuple[float, ...]] = {}
    for own, (df, squares, added, rest) in zip(factors, steps, strict=True):
        if added is not None and df > 0:
            test = _wald(whole, effects, added, rest if number == 2 else None)
        else:
            test = FTest(ratio(ratio(squares, df), whole.error_variance), df, whole.df_resid)
        table[":".join(own)] = df, squares, ratio(squares, df), test.fvalue, test.pvalue
    table["Residual"] = whole.df_resid, whole.ssr, whole.scale, np.nan, np.nan
    columns = labels("df", "sum_sq", "mean_sq", "F", "PR(>F)")
    return pd.DataFrame(list(table.values()), labels(*table), columns)


def _adjusted_for(term: int, factors: list[dict[str, None]], typ: int) -> frozenset[int]:
    """The terms that are in the fit before `term` is added."""
    if typ == 1:
        return frozenset(range(term))
    if typ == 2:
        own = factors[term].keys()
        return frozenset(other for other, theirs in enumerate(factors) if not own <= theirs.keys())
    return frozenset(range(len(factors))) - {term}


def _corrected(centred: CentredFit, block: Block) -> Floats:
    """R⁻¹, less the errors that leave Q short of orthonormal: Cholesky QR2."""
    squares = sum(gram(q_rows, rows.weights)[1:, 1:] for rows, q_rows in centred.chunks(block))
    root: Array = np.linalg.cholesky(squares).T
    return solve_upper(root, centred.inverse_root.T, transposed=True).T


def _from_factor(
    whole: Inference,
    inverse_root: Floats,
    spans: list[range],
    before: list[frozenset[int]],
    is_sequential: bool,
) -> Iterator[_Step]:
    """At full rank, the rows of R⁻¹ of the columns that a fit leaves out span all that it misses.

    Orthonormalise those of the terms left out, then those of the term itself. The coefficients,
    transformed alike, are the response's coordinates, so no sum of squares is subtracted.
    """
    theta, last_first = whole.centred.theta, range(len(spans))[::-1]

    @cache
    def orthonormalised(terms: tuple[int, ...]) -> tuple[Floats, Floats]:
        places = [1 + column for term in terms for column in spans[term]]
        axes, upper = np.linalg.qr(inverse_root[places].T)
        return axes.T, solve_upper(upper, theta[places, None], transposed=True)[:, 0]

    for term, others in enumerate(before):
        rest = [other for other in last_first if other != term and other not in others]
        # In sequence, each term's order begins that of the first term, which serves them all.
        axes, coordinates = orthonormalised((*last_first,) if is_sequential else (*rest, term))
        start, df = sum(len(spans[other]) for other in rest), len(spans[term])
        step = _Step(df, float(np.square(coordinates[start : start + df]).sum()))
        if whole.cov_type != "nonrobust":
            step = step._replace(added=axes[start : start + df], rest=axes[:start])
        yield step


def _from_fits(
    block: Block, whole: Inference, spans: list[range], before: list[frozenset[int]]
) -> Iterator[_Step]:
    """Each smaller fit finds its own rank, and is refined on the rows."""

    def columns_of(terms: Collection[int]) -> Indices:
        return np.array([column for term in sorted(terms) for column in spans[term]], int)

    @cache
    def fit(terms: Collection[int]) -> Inference:
        if len(columns := columns_of(terms)) == block.X.shape[1]:
            return whole
        return infer_block(replace(block, X=block.X[:, columns]), whole.model.settings)

    @cache
    def span(terms: frozenset[int]) -> Floats:
        """The orthonormal axes of a smaller fit, in the whole fit's coordinates."""
        if (part := fit(terms)) is whole:
            return np.eye(len(whole.meat))
        columns = columns_of(terms)
        return _projected(block, whole, lambda rows: part.centred.orthonormal(rows.X[:, columns]))

    for term, others in enumerate(before):
        smaller, larger = fit(others), fit(others | {term})
        step = _Step(round(smaller.df_resid - larger.df_resid), _added_squares(smaller, larger))
        if whole.cov_type != "nonrobust" and step.df > 0:
            inner, outer = span(others), span(others | {term})
            added = np.linalg.svd(outer - inner @ (inner.T @ outer), False)[0][:, : step.df]
            rest = np.linalg.qr(outer, "complete")[0][:, outer.shape[1] :]
            step = step._replace(added=added.T, rest=rest.T)
        yield step


def _projected(block: Block, whole: Inference, vectors: Callable[[Block], Floats]) -> Floats:
    """The whole fit's orthonormal coordinates of vectors that have an entry for each row."""
    total: Floats = np.zeros(())
    for rows, q_rows in whole.centred.chunks(block):
        weighted = q_rows.T if rows.weights is None else q_rows.T * rows.weights
        total = total + weighted @ vectors(rows)
    return total


def _wald(whole: Inference, effects: Floats, added: Floats, rest: Floats | None) -> FTest:
    """Test the `added` directions under the whole fit's covariance.

    The effects along `rest` are supposed to be zero, as R's car has it for type 2.
    """
    covariance, df = whole.covariance, whole.overall.df_denom
    if rest is not None and len(rest):
        if np.isnan(covariance.orthonormal_wald(rest, rest @ effects, df).fvalue):
            return FTest(np.nan, len(added), df)
        shared = rest @ whole.meat
        added = added - np.linalg.solve(shared @ rest.T, shared @ added.T).T @ rest
    return covariance.wald(added, added @ effects, np.zeros(len(added)), df)


def _added_squares(smaller: Inference, larger: Inference) -> float:
    """By whichever subtraction has the smaller terms."""
    if smaller.has_constant == larger.has_constant and larger.ess < smaller.ssr:
        return max(larger.ess - smaller.ess, 0.0)
    return max(smaller.ssr - larger.ssr, 0.0)
