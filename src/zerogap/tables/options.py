"""What a file may not say about itself: from the user, or from the table that trained a model."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    encoding: str | None = None
    "The encoding of a text file, if not UTF-8, UTF-16, Windows-1252 or CP949."

    separator: str | None = None
    "The character between fields, if not a comma, semicolon, tab, bar or spaces."

    no_header: bool | None = None
    "The first row is data. The columns are then named 1, 2, 3 and so on."

    header: bool | None = None
    "The first row names the columns, although it looks like data."

    ragged: bool | None = None
    "Let rows differ in length: one with too few fields then lacks its last values."

    decimal: DecimalMark | None = None
    "The decimal mark, which settles what 1,234 and 1.234 mean."

    date_order: DateOrder | None = None
    "The order of day, month and year, which settles what 01/02/2024 means."

    missing: tuple[str, ...] | None = None
    "Another word or number that means missing. With '', text such as NA no longer does."

    sheet: str | None = None
    "The sheet of a workbook, if not the first visible one that has the columns."


@dataclass(kw_only=True)
class Conventions:
    """How a table is written, filled in as it is read. A model keeps its table's, for files that
    do not settle these matters themselves. The dictionaries go by column."""

    encoding: str | None = None
    decimal: DecimalMark | None = None
    date_orders: dict[str, DateOrder] = field(default_factory=dict)
    last_years: dict[str, int] = field(default_factory=dict)  # That two digits can stand for.
    units: dict[str, str] = field(default_factory=dict)
    # Of a table without a header: the names of all its columns, and of all but the target.
    layouts: list[list[str]] = field(default_factory=list)


# Stands in for a model that recorded none. Its files keep the readings that they always had.
UNRECORDED = Conventions()


@dataclass
class PlainNumbers:
    """The columns that have held nothing but plain numbers so far, and their mark if one was seen.

    Reading them as numbers is twice as fast as by way of text. Whoever takes the batches keeps
    this up to date, and a chunk that does not conform to it comes as text.
    """

    names: Collection[str] = ()
    mark: DecimalMark | None = None


@dataclass(frozen=True)
class Context:
    """All that the reader of a file is told, and what it reports back in `found`."""

    options: ReadOptions = ReadOptions()
    expected: Collection[str] = ()  # Names of columns, which help to find the header.
    remembered: Conventions | None = None  # None when no model is being applied.
    every_row: bool = False  # Keep even a row of totals, if it could pass for data.
    found: Conventions = field(default_factory=Conventions)
    plain: PlainNumbers = field(default_factory=PlainNumbers)
