"""Users' Dask collections brought into memory, for the work that needs all the rows at once."""

import sys
from typing import Any

from zerogap.matrix.checks import is_dask


def collected(**given: Any) -> tuple[Any, ...]:
    """These values, in order, with the Dask collections among them computed and their rows paired.

    Such a collection may also be in a mapping of columns, or in a list of them.
    """
    if "dask" not in sys.modules:
        return tuple(given.values())
    members = {name: _members(name, values) for name, values in given.items()}
    columns = {name: values for own in members.values() for name, values in own.items()}
    if not any(map(is_dask, columns.values())):
        return tuple(given.values())
    from zerogap.matrix.pairing import gathered

    columns |= gathered({name: values for name, values in columns.items() if _has_rows(values)})
    return tuple(
        _refilled(values, [columns[member] for member in members[name]], name in members[name])
        for name, values in given.items()
    )


def _members(name: str, values: Any) -> dict[str, Any]:
    if isinstance(values, dict):
        return {f"{name}[{key!r}]": column for key, column in values.items()}
    if isinstance(values, list | tuple) and any(map(is_dask, values[:2])):
        return {f"{name}[{place}]": column for place, column in enumerate(values)}
    return {name: values}


def _refilled(container: Any, members: list[Any], is_single: bool) -> Any:
    if is_single:
        return members[0]
    return dict(zip(container, members, strict=True)) if isinstance(container, dict) else members


def _has_rows(values: Any) -> bool:
    """Not None, a number, a path, a column's name, or a list of one or two names."""
    if isinstance(values, list | tuple):
        return len(values) > 2
    return is_dask(values) or bool(getattr(values, "shape", ()))


def require_paired(X: Any, **columns: Any) -> None:
    """Beside rows in memory, a Dask collection must come out in one order only."""
    if "dask" in sys.modules and any(map(is_dask, columns.values())):
        collected(X=X, **columns)
