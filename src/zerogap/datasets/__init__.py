"""Two small tables that come with zerogap. README.md, beside this file, credits them."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from zerogap.errors import InputError
from zerogap.runtime.forks import with_polars

if TYPE_CHECKING:
    import polars as pl

__all__ = ["houses", "path", "penguins"]

Name = Literal["houses", "penguins"]


def path(name: Name) -> Path:
    """Find the CSV file of a bundled table.

    Parameters
    ----------
    name : {"houses", "penguins"}
        The table.

    Returns
    -------
    Path
        A file inside the installed package.

    Examples
    --------
    >>> import zerogap as zg
    >>> zg.datasets.path("houses").name
    'houses.csv'
    """
    if name not in get_args(Name):
        raise InputError(f"The bundled tables are {' and '.join(get_args(Name))}, not {name!r}.")
    return Path(__file__).with_name(f"{name}.csv")


def houses() -> "pl.DataFrame":
    """Load four made-up houses, few enough to be fitted by hand.

    Returns
    -------
    polars.DataFrame
        Their ``area``, ``rooms`` and ``price``.

    Examples
    --------
    >>> import zerogap as zg
    >>> zg.datasets.houses()["price"].to_list()
    [5.0, 6.5, 6.5, 7.0]
    """
    return with_polars(_read, "houses")


def penguins() -> "pl.DataFrame":
    """Load the Palmer penguins (Gorman, Williams and Fraser, 2014).

    Returns
    -------
    polars.DataFrame
        Measurements of three species, with text columns and missing values.

    Examples
    --------
    >>> import zerogap as zg
    >>> zg.datasets.penguins().shape
    (344, 8)
    """
    return with_polars(_read, "penguins")


def _read(name: Name) -> "pl.DataFrame":
    import polars as pl

    return pl.read_csv(path(name), null_values="NA", glob=False)
