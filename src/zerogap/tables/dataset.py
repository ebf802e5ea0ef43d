"""With a recipe, a table is a `Dataset`, whose passes hold one batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import TypeVar

import numpy as np
import polars as pl

from zerogap.arrays import Array
from zerogap.data.dataset import Block, InMemory
from zerogap.errors import InputError
from zerogap.tables.batch import CELLS_PER_BATCH
from zerogap.tables.cells import level_keys
from zerogap.tables.recipe import Encoded, Recipe

Result = TypeVar("Result")


class ParsedBatches:
    """Batches that can be gone through again and again: from memory if they fit in `budget`
    bytes, and otherwise by way of `reread`."""

    def __init__(
        self,
        first_pass: Iterator[pl.DataFrame],
        reread: Callable[[], Iterator[pl.DataFrame]],
        budget: float,
    ) -> None:
        self._first_pass, self._reread, self._budget = first_pass, reread, budget
        self._kept: list[pl.DataFrame] = []
        self._n_rows: int | None = None

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._n_rows is None:
            return self._keeping()
        return iter(self._kept) if self._kept else self._again()

    def _keeping(self) -> Iterator[pl.DataFrame]:
        n_rows, size = 0, 0.0
        for batch in self._first_pass:
            n_rows, size = n_rows + batch.height, size + batch.estimated_size()
            self._kept = [*self._kept, batch] if size <= self._budget else []
            yield batch
        self._n_rows = n_rows

    def _again(self) -> Iterator[pl.DataFrame]:
        n_rows = 0
        for batch in self._reread():
            n_rows += batch.height
            yield batch
        if n_rows != self._n_rows:
            raise InputError("The data changed while it was being read.")


class TableDataset:
    def __init__(
        self, rows: Iterable[pl.DataFrame], recipe: Recipe, n_jobs: int | None = None
    ) -> None:
        self._rows, self._recipe, self._n_jobs = rows, recipe, n_jobs
        self.n_features = len(recipe.encoding.feature_names)
        self._cluster_numbers: dict[str, dict[str, int]] = {name: {} for name in recipe.clusters}

    def whole(self) -> Encoded:
        return self._encode(pl.concat(self._rows))

    def _encode(self, rows: pl.DataFrame) -> Encoded:
        encoded = self._recipe.encode(rows, training=True)
        groups = [self._numbered(rows[name].filter(encoded.kept)) for name in self._recipe.clusters]
        return replace(encoded, groups=np.column_stack(groups)) if groups else encoded

    def _numbered(self, cells: pl.Series) -> Array:
        """A cluster has the same number in every batch."""
        cells, numbers = cells.cast(pl.String), self._cluster_numbers[cells.name]
        distinct = cells.unique(maintain_order=True)
        own = [
            numbers.setdefault(key, len(numbers)) for key in level_keys(distinct, keep_case=True)
        ]
        return cells.replace_strict(distinct, own, return_dtype=pl.Int64).to_numpy()

    def blocks(self) -> Iterator[Block]:
        first_row, step = 0, 1 + CELLS_PER_BATCH // self._recipe.encoding.entries_per_row
        for batch in self._rows:
            for rows in batch.iter_slices(step):
                if (encoded := self._encode(rows)).lines.size:
                    yield encoded.as_block(first_row)
                    first_row += len(encoded.lines)

    def reduce(
        self, summarise: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        shares = (InMemory(block, self._n_jobs) for block in self.blocks())
        return reduce(merge, (share.reduce(summarise, merge) for share in shares))
