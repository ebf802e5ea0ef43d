"""What zerogap raises and warns."""

import sys
import warnings
from collections.abc import Sequence
from functools import cache

from zerogap.text import printable


class InputError(ValueError):
    """Data, a file or a setting that cannot be used. The message names the cause."""

    def __str__(self) -> str:
        return printable(super().__str__(), keep="\n")


class NotSeparableError(InputError):
    """C is infinite, and `rows` show that no model fits: their classes' convex hulls overlap, or
    no tube holds them all."""

    def __init__(self, message: str, rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.rows = tuple(rows)


class ConvergenceWarning(UserWarning):
    """A fit stopped before it could prove its answer."""


@cache
def _also(other: type[Warning]) -> type[Warning]:
    # It pickles as the plain class, so that workers can send it home.
    members = {"__reduce__": lambda self: (ConvergenceWarning, self.args), "__module__": __name__}
    return type("ConvergenceWarning", (ConvergenceWarning, other), members)


def warn_unproved(message: str) -> None:
    """Warn in a way that filters for scikit-learn's own ConvergenceWarning catch too."""
    theirs = sys.modules.get("sklearn.exceptions")
    category = _also(theirs.ConvergenceWarning) if theirs else ConvergenceWarning
    warnings.warn(message, category, stacklevel=4)
