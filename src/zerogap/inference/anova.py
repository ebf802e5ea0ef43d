"""The analysis of variance: what each term adds to a fit that has certain others already.

The three types of sums of squares are those of R's car (Fox and Weisberg, "An R Companion to
Applied Regression").
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd

from zerogap.arrays import Floats, Indices
from zerogap.data.dataset import Block
from zerogap.errors import InputError
from zerogap.formula.design import Design
from zerogap.inference.covariance import infer_block
from zerogap.inference.hypotheses import FTest
from zerogap.inference.result import Inference, ratio

_ANOVA_TYPES: dict[int | str, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


def anova_table(design: Design, block: Block, whole: Inference, typ: int | str) -> pd.DataFrame:
    """The sums of squares are always the classical ones; the tests follow the fit's covariance."""
    if (number := _ANOVA_TYPES.get(typ)) is None:
        raise InputError(f"typ must be 1, 2 or 3; got {typ!r}.")
    factors = [dict.fromkeys(label for label, _ in term[-1]) for term in design.terms]
    spans = [range(*edges) for edges in pairwise(np.cumsum([0, *design.term_widths]))]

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

    is_robust = whole.cov_type != "nonrobust"
    if is_robust:
        effects = _projected(block, whole, lambda rows: rows.y - whole.centred.shift[-1])
    table: dict[str, tuple[float, ...]] = {}
    for term, own in enumerate(factors):
        others = _adjusted_for(term, factors, number)
        smaller, larger = fit(others), fit(others | {term})
        df, squares = round(smaller.df_resid - larger.df_resid), _added_squares(smaller, larger)
        if is_robust and df > 0:
            test = _wald(whole, effects, span(others), span(others | {term}), number == 2)
        else:
            test = FTest(ratio(ratio(squares, df), whole.error_variance), df, whole.df_resid)
        table[":".join(own)] = df, squares, ratio(squares, df), test.fvalue, test.pvalue
    table["Residual"] = whole.df_resid, whole.ssr, whole.scale, np.nan, np.nan
    columns = ["df", "sum_sq", "mean_sq", "F", "PR(>F)"]
    return pd.DataFrame(list(table.values()), list(table), columns)


def _adjusted_for(term: int, factors: list[dict[str, None]], typ: int) -> frozenset[int]:
    """The terms that are in the fit before `term` is added."""
    if typ == 1:
        return frozenset(range(term))
    if typ == 2:
        own = factors[term].keys()
        return frozenset(other for other, theirs in enumerate(factors) if not own <= theirs.keys())
    return frozenset(range(len(factors))) - {term}


def _projected(block: Block, whole: Inference, vectors: Callable[[Block], Floats]) -> Floats:
    """The whole fit's orthonormal coordinates of vectors that have an entry for each row."""
    total: Floats = np.zeros(())
    for rows, q_rows in whole.centred.chunks(block):
        weighted = q_rows.T if rows.weights is None else q_rows.T * rows.weights
        total = total + weighted @ vectors(rows)
    return total


def _wald(
    whole: Inference, effects: Floats, smaller: Floats, larger: Floats, given_rest: bool
) -> FTest:
    """Test the directions that `larger` adds to `smaller`, under the whole fit's covariance.

    `given_rest` supposes that the effects beyond `larger` are zero, as R's car does for type 2.
    """
    covariance, df = whole.covariance, whole.overall.df_denom
    count = larger.shape[1] - smaller.shape[1]
    added = np.linalg.svd(larger - smaller @ (smaller.T @ larger), False)[0][:, :count].T
    if given_rest and larger.shape[1] < len(larger):
        rest = np.linalg.qr(larger, "complete")[0][:, larger.shape[1] :].T
        if np.isnan(covariance.orthonormal_wald(rest, rest @ effects, df).fvalue):
            return FTest(np.nan, count, df)
        shared = rest @ whole.meat
        added = added - np.linalg.solve(shared @ rest.T, shared @ added.T).T @ rest
    return covariance.wald(added, added @ effects, np.zeros(count), df)


def _added_squares(smaller: Inference, larger: Inference) -> float:
    """By whichever subtraction has the smaller terms."""
    if smaller.has_constant == larger.has_constant and larger.ess < smaller.ssr:
        return max(larger.ess - smaller.ess, 0.0)
    return max(smaller.ssr - larger.ssr, 0.0)
