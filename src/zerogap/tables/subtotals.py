"""Subtotals: rows that each sum up the group beside them, or several such groups.

Labels, gaps or running sums suggest which rows those may be, and then every one must add up.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import polars as pl

from zerogap.arrays import Array, Floats, Indices

_LABEL = r"(?i)\b((sub|grand)?totaa?l|sum\b|somm?[ea])|summe|ergebnis|gesamt|итог|[계計计]\s*$"
_ROUNDING = 0.005  # The share by which a subtotal may be off.
_TOTALS_PER_GROUP = 4  # At most, for each group of several terms: its own, and those of others.
_MOST_LEVELS = 6  # Of nesting, the grand total included.
_ENOUGH_GROUPS = 20  # To tell whether a column's sums vary, and whether its groups have terms.


def is_labelled() -> pl.Expr:
    """Whether a row has a word such as "Total"."""
    return pl.any_horizontal(False, pl.selectors.string().str.contains(_LABEL).fill_null(False))


def marked_rows(cells: pl.DataFrame) -> list[Array]:
    """Sets of rows that may be the subtotals: those labelled so, and those with a gap in some
    column. Each has the first row or the last, which spares most tables the search."""
    ends = cells[[0, -1]]
    labelled = is_labelled()
    marks = [pl.nth(at).is_null() for at, column in enumerate(ends) if column.has_nulls()]
    if ends.select(labelled).to_series().any():
        marks += [labelled, *(labelled | pl.nth(at).is_null() for at in range(cells.width))]
    found = (cells.select(mark).to_series().to_numpy() for mark in marks)
    return list({mark.tobytes(): mark for mark in found if _is_spread(mark)}.values())


def _is_spread(mark: Array) -> bool:
    """Whether they part the other rows into groups. Missing values tend to come in runs."""
    return 2 <= mark.sum() <= 2 * len(mark) / 3 and b"\1" * (_MOST_LEVELS + 1) not in mark.tobytes()


def subtotals(numbers: Floats, marks: list[Array], search: bool) -> Iterator[tuple[Indices, float]]:
    """Each set of rows that sum up all the others, with the chance that data would match so well.
    With `search`, the set need not be one of the `marks`."""
    down = np.arange(len(numbers))
    # Subtotals lie below their groups or above them, and a grand total at either end.
    for order in down, down[::-1], np.roll(down, -1), np.roll(down[::-1], -1):
        ordered = numbers[order]
        found: Iterable[Array] = _by_running_sums(ordered) if search else ()
        for is_total in chain((mark[order] for mark in marks), found):
            if is_total[-1] and not is_total[0] and (chance := _chance(ordered, is_total)) < 1:
                yield np.sort(order[is_total]), chance


def _adds_up(values: Floats, sums: Floats) -> Array:
    return np.asarray(abs(values - sums) <= _ROUNDING * abs(values))


def _is_sum_so_far(numbers: Floats) -> Array:
    """For each row but the first, whether it is the sum of those above it, and not zero."""
    return np.asarray((numbers[1:] != 0) & _adds_up(numbers[1:], numbers.cumsum(0)[:-1]))


def _by_running_sums(numbers: Floats) -> Iterator[Array]:
    """The totals of each column that is all groups followed by their sums."""
    for column in numbers.T[_is_sum_so_far(numbers).any(0)]:
        if (np.diff(column) >= 0).all():  # A series that only grows, as Fibonacci's, has no groups.
            continue
        # A total of one group equals that group's own, as the next group's first row may too.
        for least_groups in 2, 1:
            if (is_total := _split(column, least_groups)) is not None:
                yield is_total


def _split(column: Floats, least_groups: int) -> Array | None:
    """Which rows are the totals of one group, or of `least_groups` and more. None if no such rows
    reach to the column's end."""
    is_total, start, allowed = np.zeros(len(column), bool), 0, _ENOUGH_GROUPS
    sums: list[float] = []  # From the latest group back.
    while len(rest := column[start:]):
        if (allowed := allowed - 1) < 0:  # Among zeros and ones, most rows pass for totals.
            return None
        if not _adds_up(rest[0], np.cumsum(sums)[least_groups - 1 :]).any():
            sizes = (1 + np.flatnonzero(_is_sum_so_far(rest))[:2]).tolist()
            if not sizes:
                return None
            size = min(sizes, key=lambda size: size == 1)  # 5, 5, 10 is one group.
            if np.count_nonzero(rest[:size]) > 1:
                allowed += _TOTALS_PER_GROUP
            sums.insert(0, rest[size])
            start += size
        is_total[start], start = True, start + 1
    return is_total


def _chance(numbers: Floats, is_total: Array) -> float:
    """That data would add up as well as these totals, which follow their terms. 1 if they fail."""
    places = np.flatnonzero(is_total)
    starts, terms = np.append(0, places[:-1] + 1), np.where(is_total[:, None], 0, numbers)
    values, sums, is_inner = numbers[places], np.add.reduceat(terms, starts), places > starts
    has_terms = (np.add.reduceat(terms != 0, starts, dtype=int) > 1) & (values != 0)
    agree = _adds_up(values, sums)[is_inner].all(0)
    agree &= 2 * has_terms.sum(0) >= max(4, is_inner.sum())
    for outer in np.flatnonzero(~is_inner):
        if not agree.any():
            return 1.0
        agree &= _adds_up(values[outer], sums[outer::-1].cumsum(0)).any(0)
    # Periods or doses that run 1, 2, 3 in each group add up too, but always to the same.
    groups = values[has_terms.any(1)]
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(groups, 0), axis=0), 0)
    agree &= 2 * n_distinct > min(len(groups), _ENOUGH_GROUPS)
    if 3 * agree.sum() < groups.any(0).sum():
        return 1.0
    matched = values[has_terms & agree]
    return float(np.where(matched % 1, 0, 1 / abs(matched)).clip(2 * _ROUNDING, 1).prod())
