"""How well a model does on the rows that it was fitted to."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from zerogap.io.tables.dataset import TableDataset
from zerogap.io.tables.recipe import Encoded
from zerogap.matrix.dataset import Block

# Scoring every row of a large kernel fit could take as long as the fit.
_MOST_KERNEL_ROWS = 10_000


def training_score(model: Any, examples: Encoded | TableDataset) -> dict[str, float]:
    """The `rows` that were scored, and their `accuracy`, `outliers`, or `r2` and `rmse`."""
    core, inference = model.model_, getattr(model, "inference", None)
    if isinstance(examples, TableDataset):
        if inference is not None and inference.has_constant:  # This spares a pass over the files.
            rmse = np.sqrt(inference.ssr / core.factor.sums[0])
            return {"rows": core.factor.n_rows, "r2": inference.rsquared, "rmse": rmse}
        return score(core, examples.blocks())
    block = examples.as_block()
    if getattr(core, "planes", True) is None and len(block.y) > _MOST_KERNEL_ROWS:
        rows = np.sort(np.random.default_rng(0).permutation(len(block.y))[:_MOST_KERNEL_ROWS])
        weights = None if block.weights is None else block.weights[rows]
        block = Block(block.X[rows], block.y[rows], weights)
    return score(core, [block])


def score(core: Any, blocks: Iterable[Block]) -> dict[str, float]:
    """Weights count as repeats."""
    is_one_class = getattr(core.settings, "formulation", "") == "one_class"
    classifies = getattr(core, "classes", None) is not None
    n_rows, sums, origin = 0, np.zeros(4), None
    for block in blocks:
        weights = np.ones(len(block.y)) if block.weights is None else block.weights
        predicted, n_rows = core.predict(block.X), n_rows + len(block.y)
        if is_one_class or classifies:
            terms = [1, predicted == (-1 if is_one_class else block.y), 0, 0]
        else:
            origin = block.y.mean() if origin is None else origin  # Against cancellation.
            terms = [1, (predicted - block.y) ** 2, block.y - origin, (block.y - origin) ** 2]
        sums += [np.sum(weights * term) for term in terms]
    with np.errstate(all="ignore"):
        mean, first, second = sums[1:] / sums[0]
        if is_one_class or classifies:
            return {"rows": n_rows, "outliers" if is_one_class else "accuracy": mean}
        return {"rows": n_rows, "r2": 1 - mean / (second - first**2), "rmse": np.sqrt(mean)}
