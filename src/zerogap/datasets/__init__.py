"""Two small tables that come with zerogap. README.md, beside this file, credits them."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from zerogap.errors import InputError
from zerogap.runtime.forks import with_polars

if TYPE_CHECKING:
    import polars as pl

Name = Literal["houses", "penguins"]


def path(name: Name) -> Path:
    """The CSV file of a bundled table."""
    if name not in get_args(Name):
        raise InputError(f"The bundled tables are {' and '.join(get_args(Name))}, not {name!r}.")
    return Path(__file__).with_name(f"{name}.csv")


def houses() -> "pl.DataFrame":
    """Four made-up houses: `area`, `rooms` and `price`."""
    return with_polars(_read, "houses")


def penguins() -> "pl.DataFrame":
    """344 penguins of three species from the Palmer Archipelago, with text columns and gaps."""
    return with_polars(_read, "penguins")


def _read(name: Name) -> "pl.DataFrame":
    import polars as pl

    return pl.read_csv(path(name), null_values="NA", glob=False)
