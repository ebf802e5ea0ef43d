"""What a user can say about a file, where the file does not say it itself."""

from dataclasses import dataclass
from typing import Literal

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    encoding: str = "utf-8"
    "The encoding of a text file."

    separator: str | None = None
    "The character between fields, if not a comma, semicolon, tab or bar."

    ragged: bool | None = None
    "Let rows differ in length: one with too few fields then lacks its last values."

    decimal: DecimalMark | None = None
    "The decimal mark, which settles what 1,234 and 1.234 mean."

    date_order: DateOrder | None = None
    "The order of day, month and year, which settles what 01/02/2024 means."

    missing: tuple[str, ...] | None = None
    "Another word or number that means missing. With '', text such as NA no longer does."

    sheet: str | None = None
    "The sheet of a workbook, if not the first that has the columns."
