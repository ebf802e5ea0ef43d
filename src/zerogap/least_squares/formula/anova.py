"""The analysis of variance: what each term adds to a fit that has certain others already."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from zerogap.errors import InputError
from zerogap.least_squares.formula.design import Design
from zerogap.least_squares.inference.building import infer_block
from zerogap.least_squares.inference.hypotheses import FTest
from zerogap.least_squares.inference.result import Inference, ratio
from zerogap.matrix.dataset import Block

_TYPES: dict[int | str, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


def anova_table(design: Design, block: Block, whole: Inference, typ: int | str) -> Any:
    """The others are the earlier terms (type 1), all that do not contain it (2), or all (3)."""
    if (number := _TYPES.get(typ)) is None:
        raise InputError(f"typ must be 1, 2 or 3; got {typ!r}.")
    factors = [dict.fromkeys(label for label, _ in term[-1]) for term in design.terms]
    spans = [range(*edges) for edges in pairwise(np.cumsum([0, *design.term_widths]))]

    @cache
    def fit(terms: Collection[int]) -> Inference:
        columns = np.array([column for term in sorted(terms) for column in spans[term]], int)
        if len(columns) == block.X.shape[1]:
            return whole
        return infer_block(replace(block, X=block.X[:, columns]), whole.model.settings)

    table: dict[str, tuple[float, ...]] = {}
    for term, own in enumerate(factors):
        others = frozenset(
            other
            for other, theirs in enumerate(factors)
            if (other < term, not own.keys() <= theirs.keys(), other != term)[number - 1]
        )
        smaller, larger = fit(others), fit(others | {term})
        df, squares = round(smaller.df_resid - larger.df_resid), _added(smaller, larger)
        test = FTest(ratio(ratio(squares, df), whole.scale), df, whole.df_resid)
        table[":".join(own)] = df, squares, ratio(squares, df), test.fvalue, test.pvalue
    table["Residual"] = whole.df_resid, whole.ssr, whole.scale, np.nan, np.nan
    columns = ["df", "sum_sq", "mean_sq", "F", "PR(>F)"]
    return pd.DataFrame(list(table.values()), list(table), columns)


def _added(smaller: Inference, larger: Inference) -> float:
    """By whichever subtraction has the smaller terms."""
    if smaller.has_constant == larger.has_constant and larger.ess < smaller.ssr:
        return max(larger.ess - smaller.ess, 0.0)
    return max(smaller.ssr - larger.ssr, 0.0)
