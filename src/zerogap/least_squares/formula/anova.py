"""The analysis of variance: what each term adds to a fit that has certain others already."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from zerogap.arrays import Floats, Indices
from zerogap.errors import InputError
from zerogap.least_squares.formula.design import Design
from zerogap.least_squares.inference.building import infer_block
from zerogap.least_squares.inference.hypotheses import FTest
from zerogap.least_squares.inference.result import Inference, ratio
from zerogap.matrix.dataset import Block

_TYPES: dict[int | str, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


def anova_table(design: Design, block: Block, whole: Inference, typ: int | str) -> Any:
    """The others are the earlier terms (type 1), all that do not contain it (2), or all (3).

    The sums of squares are always the classical ones; the tests follow the fit's covariance.
    """
    if (number := _TYPES.get(typ)) is None:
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
        return _projected(block, whole, lambda rows: part.plane.whitened(rows.X[:, columns]))

    is_robust = whole.cov_type != "nonrobust"
    if is_robust:
        effects = _projected(block, whole, lambda rows: rows.y - whole.plane.shift[-1])
    table: dict[str, tuple[float, ...]] = {}
    for term, own in enumerate(factors):
        others = frozenset(
            other
            for other, theirs in enumerate(factors)
            if (other < term, not own.keys() <= theirs.keys(), other != term)[number - 1]
        )
        smaller, larger = fit(others), fit(others | {term})
        df, squares = round(smaller.df_resid - larger.df_resid), _added(smaller, larger)
        if is_robust and df > 0:
            test = _wald(whole, effects, span(others), span(others | {term}), number == 2)
        else:
            test = FTest(ratio(ratio(squares, df), whole.error_variance), df, whole.df_resid)
        table[":".join(own)] = df, squares, ratio(squares, df), test.fvalue, test.pvalue
    table["Residual"] = whole.df_resid, whole.ssr, whole.scale, np.nan, np.nan
    columns = ["df", "sum_sq", "mean_sq", "F", "PR(>F)"]
    return pd.DataFrame(list(table.values()), list(table), columns)


def _projected(block: Block, whole: Inference, vectors: Callable[[Block], Floats]) -> Floats:
    """The whole fit's orthonormal coordinates of vectors that have an entry for each row."""
    total: Any = 0.0
    for rows, whitened in whole.plane.chunks(block):
        weighted = whitened.T if rows.weights is None else whitened.T * rows.weights
        total = total + weighted @ vectors(rows)
    return total  # type: ignore[no-any-return]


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


def _added(smaller: Inference, larger: Inference) -> float:
    """By whichever subtraction has the smaller terms."""
    if smaller.has_constant == larger.has_constant and larger.ess < smaller.ssr:
        return max(larger.ess - smaller.ess, 0.0)
    return max(smaller.ssr - larger.ssr, 0.0)
