"""Checks of the parameters that users set. Each failure is worded as scikit-learn words it."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

from zerogap.errors import InputError

# The built-in types come first: a check against an abstract class takes several times as long.
_REAL, _WHOLE = (float, int, Real), (int, Integral)


def require(name: str, value: object, holds: object, wanted: str) -> None:
    """Refuse a parameter unless `holds`. `wanted` completes "The parameter must be ..."."""
    if not holds:
        raise InputError(f"The '{name}' parameter must be {wanted}; got {value!r}.")


def require_choice(name: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        require(name, value, False, f"one of {', '.join(map(repr, allowed))}")


def require_number(name: str, value: object, holds: Callable[[Any], bool], wanted: str) -> None:
    """Refuse all but a finite real number for which `holds(value)`."""
    require(name, value, is_finite(value) and holds(value), wanted)


def is_finite(value: Any) -> bool:
    return isinstance(value, _REAL) and math.isfinite(value)


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, _WHOLE) and int(value) >= least
