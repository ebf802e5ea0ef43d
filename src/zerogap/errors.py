"""What zerogap raises and warns."""

from collections.abc import Sequence


class InputError(ValueError):
    """Data, a file or a setting that cannot be used. The message names the cause."""


class NotSeparableError(InputError):
    """No hard margin exists: the convex hulls of `rows`, taken class by class, overlap."""

    def __init__(self, message: str, rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.rows = tuple(rows)


class ConvergenceWarning(UserWarning):
    """A fit stopped before it could prove its answer."""
