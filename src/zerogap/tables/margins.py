"""Rows of a table that are no data: units, totals, means and notes at its ends, and subtotals."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from zerogap.arrays import Floats, Indices
from zerogap.errors import InputError
from zerogap.tables.batch import Batch, filled_rows, listing
from zerogap.tables.header import is_row_of_units, shape_of
from zerogap.tables.options import Context, DecimalMark
from zerogap.tables.subtotals import is_labelled, marked_rows, subtotals

NOTE = r"(?i)^\s*([*#©※] ?\S+ |```|(sources?|notes?|quelle|출처|주) ?[:)])"
_MOST_SUMMARIES = 3
_NEIGHBOURS = 30  # The rows that show what a column's cells look like.
_WINDOW_CELLS, _WINDOW_COLUMNS = 30_000, 40  # The most that a summary is compared with.
_LABEL_COLUMNS = 4  # The first ones, in which a long file is searched for subtotals' labels.
# The greatest chance that a row of data would match as well as a summary does: for a row that
# stands out in other ways too, for one that matches throughout and has a label, and for any other.
_CHANCE_IF_ODD, _CHANCE_IF_LABELLED, _CHANCE = 0.1, 0.05, 1e-3
_FAR = 10  # The total of a long table is at least so many times any term.
_NEAR = 0.1  # The share by which a total may be off, when it is stale or some rows are withheld.
_PLAIN = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")
_AMOUNT = re.compile(rf"{_PLAIN.pattern}|([^\W\d]{{1,3}}[ .$]|)[^\w]{{0,3}}\d[\d.,'’\s]*\D{{0,12}}")


def without_margins(batches: Iterable[Batch], context: Context) -> Iterator[Batch]:
    """The batches of one file, less the rows at its ends that are no data. A warning names each."""
    held: list[Batch] = []  # They are part of the table only if more data follows.
    is_first = True
    for batch in batches:
        start, end = 0, _end_of_data(batch.cells)
        if is_first and end and _starts_with_units(batch, context):
            _warn("units", batch, 0)
            start = 1
        ends_here = batch.is_last or end < len(batch.lines)
        if is_first or ends_here:
            batch, start, end = _between_summaries(batch, start, end, is_first, ends_here, context)
        if end:
            yield from held
            held.clear()
            yield batch.rows(start, end)
            is_first = False
        if end < len(batch.lines):
            held.append(batch.rows(end, len(batch.lines)))
    for batch in held:
        for row in filled_rows(batch.cells).arg_true():
            _warn("totals" if _is_data(batch.cells[row])[0] else "notes", batch, row)


def _warn(what: str, batch: Batch, row: int) -> None:
    warnings.warn(f"The {what} on {batch.place(row)} were left out.", stacklevel=1)


def _texts(cells: pl.DataFrame) -> list[list[str]]:
    return [["" if cell is None else str(cell) for cell in row] for row in cells.rows()]


def _starts_with_units(batch: Batch, context: Context) -> bool:
    top, *below = _texts(batch.cells.head(_NEIGHBOURS)[:, :_WINDOW_COLUMNS])
    missing = [word.strip().lower() for word in context.options.missing or ()]
    return len(top) > 1 and is_row_of_units(top, below, missing)


def _is_data(cells: pl.DataFrame) -> pl.Series:
    first = cells.to_series()
    if cells.width == 1:  # Then "" is a row with a missing value, and only a blank line is none.
        return first.is_not_null()
    is_word = first.cast(pl.String).str.contains(r"\S") & ~first.cast(pl.String).str.contains(NOTE)
    return is_word.fill_null(False) | filled_rows(cells[:, 1:])


def _end_of_data(cells: pl.DataFrame) -> int:
    if cells.is_empty() or any(cell and str(cell).strip() for cell in cells.row(-1)[1:]):
        return cells.height
    return int(np.flatnonzero(_is_data(cells).to_numpy()).max(initial=-1)) + 1


def _without_totals(batch: Batch, rows: Indices) -> Batch:
    lines = listing(batch.lines[rows].tolist())
    place = f"{'lines' if batch.separator else 'rows'} {lines} of {batch.source}"
    warnings.warn(f"The totals on {place} were left out.", stacklevel=1)
    kept = np.delete(np.arange(len(batch.lines)), rows)
    return replace(batch, cells=batch.cells[kept], lines=batch.lines[kept])


def _between_summaries(
    batch: Batch, start: int, end: int, is_first: bool, is_last: bool, context: Context
) -> tuple[Batch, int, int]:
    """The rows from `start` to `end`, less their subtotals, or else less one summary at the top
    and a few at the bottom."""
    columns = batch.cells[:, :_WINDOW_COLUMNS]
    cells = columns[start:end]
    if cells.width < 2 or cells.height < 3:
        return batch, start, end
    size = _WINDOW_CELLS // cells.width
    is_whole = is_first and is_last and cells.height <= size
    if is_last:
        bottom = _Edge(cells.tail(size).reverse(), is_whole, context)
        every = bottom if is_whole else _Edge(cells.reverse(), False, context)
        if is_first and len(rows := every.subtotals()):
            return _without_totals(batch, end - 1 - rows[::-1]), start, end - len(rows)
        end -= bottom.n_summaries(_MOST_SUMMARIES)
    elif not context.every_row:
        _refuse_subtotals(batch.rows(start, end), context)
    if is_first and _Edge(columns[start:end].head(size), is_whole, context).n_summaries(1):
        _warn("totals", batch, start)
        start += 1
    return batch, start, end


def _refuse_subtotals(first: Batch, context: Context) -> None:
    """Groups reach across batches, so a long file's subtotals cannot be checked and left out."""
    cells = first.cells[:, :_WINDOW_COLUMNS]
    labelled = cells[:, :_LABEL_COLUMNS].select(is_labelled()).to_series().arg_true()
    if len(labelled) < 2:
        return
    # Whole groups end with a subtotal, or just before one.
    for stop in labelled[-1] + 1, labelled[-1]:
        if len(rows := _Edge(cells.head(stop).reverse(), False, context).subtotals()):
            lines = listing(first.lines[stop - 1 - rows[::-1]].tolist())
            raise InputError(
                f"Lines {lines} of {first.source} are subtotals, and the file is too long for "
                "them to be left out safely. Save it without its subtotals."
            )


class _Edge:
    """A table's rows from one end inwards. They are all of its rows if `is_whole`."""

    def __init__(self, cells: pl.DataFrame, is_whole: bool, context: Context) -> None:
        self._cells, self._is_whole, self._every_row = cells, is_whole, context.every_row
        self._outer = _texts(cells.head(_MOST_SUMMARIES))

    def n_summaries(self, most: int) -> int:
        """How many of the outermost rows sum up the rest."""
        for numbers in self._readings:
            for count in range(min(most, len(numbers) - 2), 0, -1):
                if self._is_summary(numbers, count - 1, count) and all(
                    self._is_summary(numbers, row, count) or self._is_odd(row, count)
                    for row in range(count - 1)
                ):
                    return count
        return 0

    def subtotals(self) -> Indices:
        """The rows that sum up the groups that the others fall into. It needs all the rows, and
        unless they are few, labels or gaps that mark those."""
        marks = marked_rows(self._cells)
        for numbers in self._readings if marks or self._is_whole else ():
            for rows, chance in subtotals(np.nan_to_num(numbers), marks, search=self._is_whole):
                if self._all_have_a_gap(rows):
                    if chance < _CHANCE_IF_ODD:
                        return rows
                elif chance < _CHANCE and not self._every_row and self._all_stand_out(rows):
                    return rows
        return np.array([], int)

    def _all_have_a_gap(self, rows: Indices) -> bool:
        """Whether they lack a value in a column where no other row does."""
        gaps = self._cells.select(pl.all().is_null()).to_numpy()
        return bool(gaps[rows][:, ~np.delete(gaps, rows, 0).any(0)].any(1).all())

    def _all_stand_out(self, rows: Indices) -> bool:
        """Whether each has a gap, or a word that no other row has in that column."""
        others = self._cells[np.delete(np.arange(self._cells.height), rows)].cast(pl.String)
        known = [set(cells.unique()) for cells in others]
        return all(
            any(
                (shape := shape_of(cell)) is None or (shape == "word" and cell not in words)
                for cell, words in zip(row, known, strict=True)
            )
            for row in _texts(self._cells[rows])
        )

    @cached_property
    def _readings(self) -> list[Floats]:
        """The cells as numbers, with each decimal mark that they may have."""
        written = " ".join(cell for row in self._outer for cell in row if _AMOUNT.fullmatch(cell))
        if "," in written or re.search(r"(?<![\d.])[1-9]\d{0,2}(\.\d{3})+(?!\d)", written):
            return [self._numbers("."), self._numbers(",")]
        return [self._numbers(".")]

    def _numbers(self, mark: DecimalMark) -> Floats:
        columns = []
        for cells, outer in zip(self._cells, zip(*self._outer, strict=True), strict=True):
            figures = [cell for cell in outer if _AMOUNT.fullmatch(cell)]
            is_plain = mark == "." and all(map(_PLAIN.fullmatch, figures))
            if figures and not is_plain and cells.dtype == pl.String:
                digits = cells.str.replace(r"^[^0-9]*[(−]", "-").str.replace_all(
                    f"[^-0-9{mark}]", ""
                )
                cells = digits.str.replace(",", ".", literal=True)
            columns.append(cells)
        numbers = pl.DataFrame(columns).cast(pl.Float64, strict=False).to_numpy()
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def _is_summary(self, numbers: Floats, row: int, first_term: int) -> bool:
        terms = numbers[first_term:]
        used = (np.nan_to_num(numbers[row]) != 0) & (np.count_nonzero(np.nan_to_num(terms), 0) > 1)
        if not used.any():
            return False
        match = _Match(numbers[row, used], terms[:, used], self._is_whole)
        n_sums, n_numbers = int(match.is_sum.sum()), int(used.sum())
        n_matches = int((match.is_sum | match.is_mean).sum())
        is_complete = n_matches == n_numbers
        if 2 * match.is_near.sum() >= n_numbers and len(terms) >= 3:
            if match.chance_if_near < _CHANCE_IF_LABELLED and self._is_odd(row, first_term):
                return True
            is_unlikely = match.chance_if_near < _CHANCE and not self._every_row
            if is_unlikely and self._labelled_columns(row, first_term):
                return True
        if not (n_sums or is_complete):
            return False
        chance = match.chance * math.comb(n_numbers, min(n_matches, n_numbers - n_matches, 20))
        is_sum_throughout = n_numbers > 1 and match.is_exact.all() and (match.is_sum.all())
        is_odd = self._is_odd(row, first_term)
        if self._every_row or len(terms) < 3:
            return is_odd and (
                is_sum_throughout or chance < (_CHANCE_IF_LABELLED if n_sums else _CHANCE)
            )
        labelled = self._labelled_columns(row, first_term)
        if is_odd or any(3 * cells.n_unique() <= 2 * len(cells) for cells in labelled):
            return is_sum_throughout or chance < (_CHANCE_IF_ODD if n_sums else _CHANCE)
        if not labelled:
            return is_sum_throughout
        if is_complete and n_sums:
            return is_sum_throughout or chance < _CHANCE_IF_LABELLED
        # In a series that doubles, each term is about the sum of those before it.
        is_doubling = n_sums == 1 and not match.towers.any()
        is_broad = self._is_whole or 2 * n_sums >= n_numbers
        return is_broad and not is_doubling and chance < _CHANCE

    @cached_property
    def _shapes(self) -> list[list[str | None]]:
        return [list(map(shape_of, row)) for row in _texts(self._cells.head(_NEIGHBOURS))]

    def _is_odd(self, row: int, first_term: int) -> bool:
        """Whether it has a gap in a column that has none, or a word among numbers or dates."""
        columns = map(set, zip(*self._shapes[first_term:], strict=True))
        return any(
            shape in (None, "word") and shape not in others and others != {None}
            for shape, others in zip(self._shapes[row], columns, strict=True)
        )

    def _labelled_columns(self, row: int, first_term: int) -> list[pl.Series]:
        """The other rows' cells, in the columns where this one has a word that they lack."""
        columns = zip(self._cells[first_term:], self._outer[row], self._shapes[row], strict=True)
        return [
            cells
            for cells, cell, shape in columns
            if shape == "word" and cell not in cells.cast(pl.String)
        ]


class _Match:
    """Which of a row's `values` are the sums or means of their columns of `terms`, as printed."""

    @np.errstate(all="ignore")
    def __init__(self, values: Floats, terms: Floats, is_whole: bool) -> None:
        known, counts = np.nan_to_num(terms), (~np.isnan(terms)).sum(0)
        sums, largest = known.sum(0), abs(known).max(0)
        means = sums / counts
        spread = np.sqrt(np.maximum((known**2).sum(0) / counts - means**2, 0))
        steps = 10.0 ** -np.arange(10)[:, None]
        is_multiple = abs(values / steps - np.round(values / steps)) < 1e-4
        rounding = np.where(is_multiple, steps, 0).max(0) / 2 + 1e-9 * abs(values)
        if is_whole:
            self.is_exact = abs(values - sums) <= rounding
            # Terms that were rounded for print need not add up to the printed total.
            sum_slack = np.where(self.is_exact, rounding, rounding * (1 + np.sqrt(counts)))
            self.is_sum, mean_slack = abs(values - sums) <= sum_slack, rounding
        else:
            self.is_sum = self.is_exact = abs(values) >= np.maximum(_FAR * largest, abs(sums))
            sum_slack, mean_slack = spread, 4 * spread / np.sqrt(counts)
        self.is_mean = ~self.is_sum & (abs(values - means) <= mean_slack)
        self.towers = self.is_sum & (abs(values) > 2 * largest + sum_slack)
        as_sum = np.fmin(1, 2 * sum_slack / spread) * np.fmin(1, (largest / values) ** 2)
        as_mean = np.fmin(1, 2 * mean_slack / spread)
        self.chance = float(as_sum[self.is_sum].prod() * as_mean[self.is_mean].prod())
        error = abs(values / sums - 1)
        # Well over twice any term, which the last of a series that doubles is not.
        self.is_near = is_whole & (error <= _NEAR) & (abs(values) > 2.2 * largest)
        as_near = 2 * np.fmax(error, rounding / abs(values)) * (largest / values) ** 2
        self.chance_if_near = float(as_near[self.is_near].prod())
