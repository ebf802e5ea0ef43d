"""What zerogap raises and warns."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from zerogap.text import printable


class InputError(ValueError):
    """Data, a file or a setting that cannot be used.

    It is a ``ValueError`` whose message names the cause.

    Examples
    --------
    >>> import zerogap as zg
    >>> try:
    ...     zg.SVC(tol=-1).fit([[0], [1]], [0, 1])
    ... except zg.InputError as error:
    ...     print(error)
    The 'tol' parameter must be positive; got -1.
    """

    def __str__(self) -> str:
        return printable(super().__str__(), keep="\n")


class NotSeparableError(InputError):
    """No hard margin or hard tube exists, so a fit with an infinite C has no solution.

    Parameters
    ----------
    message : str
        The cause.
    rows : sequence of int, default=()
        The value of the attribute.

    Attributes
    ----------
    rows : tuple of int
        Rows of X that prove it: the convex hulls of their classes overlap, or no tube holds them.

    Examples
    --------
    >>> import numpy as np
    >>> import zerogap as zg
    >>> try:
    ...     zg.SVC(kernel="linear", C=np.inf).fit([[0], [1], [2]], [-1, 1, -1])
    ... except zg.NotSeparableError as error:
    ...     print(sorted(error.rows))
    [0, 1, 2]
    """

    def __init__(self, message: str, rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.rows = tuple(rows)


class ConvergenceWarning(UserWarning):
    """A fit stopped before it could prove its answer.

    The model is usable, and its certificate says how far from optimal it may be. Filters on
    scikit-learn's warning of this name catch this one too.

    Examples
    --------
    >>> import warnings
    >>> import numpy as np
    >>> import zerogap as zg
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> with warnings.catch_warnings(action="ignore", category=zg.ConvergenceWarning):
    ...     model = zg.SVC(max_iter=1).fit(X, X[:, 0] > 0)
    >>> model.certificate_.status
    'iteration_limit'
    """


@cache
def _combined_with(other: type[Warning]) -> type[Warning]:
    # It pickles as the plain class, so that workers can send it home.
    members = {"__reduce__": lambda self: (ConvergenceWarning, self.args), "__module__": __name__}
    return type("ConvergenceWarning", (ConvergenceWarning, other), members)


_is_refusing = ContextVar("is_refusing", default=False)


@contextmanager
def refusing_unproved() -> Iterator[None]:
    """Make an unproved fit an error in this thread alone, as a warning filter cannot."""
    token = _is_refusing.set(True)
    try:
        yield
    finally:
        _is_refusing.reset(token)


def warn_unproved(message: str) -> None:
    """Warn in a way that filters for scikit-learn's own ConvergenceWarning catch too."""
    if _is_refusing.get():
        raise InputError(message)
    theirs = sys.modules.get("sklearn.exceptions")
    category = _combined_with(theirs.ConvergenceWarning) if theirs else ConvergenceWarning
    warnings.warn(message, category, stacklevel=4)
