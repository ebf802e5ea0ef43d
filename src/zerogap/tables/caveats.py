"""What users are told of rows that are unlike those of the fit."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from zerogap.arrays import Array, Indices
from zerogap.tables.batch import listing
from zerogap.tables.encoding import Column, Encoding

_MOST_UNKNOWN_LEVELS = 10_000  # To remember, so that memory does not grow with the file.


def complaints(unknown: dict[tuple[str, str], int]) -> Iterator[str]:
    """For each column with unknown levels, a sentence that names them."""
    by_line = sorted(unknown, key=unknown.__getitem__)
    for name in dict.fromkeys(name for name, _ in by_line):
        levels = [level for column, level in by_line if column == name]
        yield (
            f"In column {name!r}, training never saw {listing(levels)} "
            f"(first on line {unknown[name, levels[0]]})"
        )


class Caveats:
    """The sentences that go with some predictions: on unknown levels, and on far values."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._unknown: dict[tuple[str, str], int] = {}
        # By whether the columns are clipped: the number of rows, and each column's first line.
        self._counts: Counter[bool] = Counter()
        self._lines: dict[bool, dict[str, int]] = {False: {}, True: {}}

    def add(
        self, unknown: dict[tuple[str, str], int], outside: dict[Column, Array], at: Indices
    ) -> None:
        """The `unknown` levels and rows `outside` of a batch whose rows are on the lines `at`."""
        if len(self._unknown) < _MOST_UNKNOWN_LEVELS:
            self._unknown = unknown | self._unknown
        for clipped, lines in self._lines.items():
            found = {c.name: rows for c, rows in outside.items() if c.clipped == clipped}
            self._counts[clipped] += int(np.any(list(found.values()), axis=0).sum())
            for name, rows in found.items():
                lines.setdefault(name, int(at[rows.argmax()]))

    def __iter__(self) -> Iterator[str]:
        if not self._encoding.imputes:
            outcome = "such rows get no prediction"
        elif any(column.unknown_code >= 0 for column in self._encoding.columns):
            outcome = "taken as the commonest level"
        else:
            outcome = "taken as none of the known"
        for complaint in complaints(self._unknown):
            yield f"{complaint}: {outcome}."
        for clipped, lines in self._lines.items():
            if not lines:
                continue
            count = self._counts[clipped]
            rows = "1 row lies" if count == 1 else f"{count:,} rows lie"
            where = f"in {listing(list(lines))} (first on line {min(lines.values())})"
            if clipped:
                yield f"{rows} beyond the training dates {where}: the nearest of those stands in."
            else:
                yield f"{rows} far outside the training data {where}: trust such predictions less."
