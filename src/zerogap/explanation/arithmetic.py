"""Sums and products of the user's numbers, written out as the sides of an `Equation`.

A negative factor goes in parentheses, and the sum of terms that are left unwritten in square
brackets. Two spaces mark where a line may break.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from zerogap.explanation.document import Grid, number
from zerogap.language import tr

ROWS_WRITTEN = 8  # A sum of more terms is no longer read, so one row stands for them all.
_UNBROKEN = 24  # Characters of a vector that fit on a phone's line.


def amount(value: float) -> str:
    """Without a whole number's thousands separators, which would read as a vector's commas."""
    return number(float(value))


def factor(value: float) -> str:
    text = amount(value)
    return f"({text})" if value < 0 or "e" in text else text


def product(*values: float) -> str:
    return "·".join(map(factor, values))


def square(value: float) -> str:
    return f"{factor(value)}²"


def entries(values: Iterable[float]) -> str:
    texts = list(map(amount, values))
    return f"({(',  ' if sum(map(len, texts)) > _UNBROKEN else ', ').join(texts)})"


def signed(value: float) -> str:
    """A term of `total` that is subtracted if it is negative."""
    return f"−{amount(-value)}" if value < 0 else amount(value)


def minus(value: float) -> str:
    return f"−{factor(value)}"


def rest(values: ArrayLike) -> str:
    """The sum of the terms that are not written out; nothing if there are none."""
    return f"[{amount(np.sum(values))}]" if np.size(values) else ""


def total(*terms: str) -> str:
    """The sum of those that are not empty. One that starts with − is subtracted."""
    first, *others = [term for term in terms if term] or ["0"]
    return first + "".join(f"  − {t[1:]}" if t.startswith("−") else f"  + {t}" for t in others)


def dot(left: Iterable[float], right: Iterable[float]) -> list[str]:
    return [product(*pair) for pair in zip(left, right, strict=True)]


def grid(values: ArrayLike) -> Grid:
    """A matrix. A vector becomes a column."""
    rows = np.asarray(values)
    return Grid([[*map(amount, row)] for row in rows.reshape(len(rows), -1)])


def rounded(value: float, digits: int = 1) -> float:
    return float(f"{value:.{digits}g}")


def reading_note() -> str:
    return tr(
        "Numbers are rounded to six digits. A number in square brackets is the sum of the terms "
        "that are not written out."
    )
