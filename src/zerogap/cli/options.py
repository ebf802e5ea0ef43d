"""The options that several commands share. Each field is an option, and its text is the help."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Group, Parameter

from zerogap.tables.options import ReadOptions

# A path, a glob or "-".
Data = Annotated[str, Parameter(allow_leading_hyphen=True)]
Json = Annotated[bool, Parameter(show_default=False)]

_READING = Group("Reading the table", sort_key=9)
FileOptions = Annotated[ReadOptions, Parameter(name="*", group=_READING)]


@Parameter(name="*", group=_READING)
@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions):
    target: str | None = None
    "The column that was predicted, if the model was not fitted by zerogap fit."

    weights: str | None = None
    "The column of weights, if the model was not fitted by zerogap fit."
