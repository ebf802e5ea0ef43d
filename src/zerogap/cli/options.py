"""Groups of options, and those that several commands share.

Each field is an option, and the text below it is its help.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from zerogap.tables.options import ReadOptions

# A path, a glob or "-".
Data = Annotated[str, Parameter(allow_leading_hyphen=True)]
Words = Annotated[tuple[str, ...] | None, Parameter(consume_multiple=True)]
Json = Annotated[bool, Parameter(show_default=False)]
Language = Annotated[str, Parameter(help="The language of the report: en or ko.")]

_READING = Group("Reading the table", sort_key=9)
FileOptions = Annotated[ReadOptions, Parameter(name="*", group=_READING)]


@Parameter(name="*", group=_READING)
@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions):
    target: str | None = None
    "The column that was predicted, if the model was not fitted by zerogap fit."

    weights: str | None = None
    "The column of weights, if the model was not fitted by zerogap fit."


@Parameter(name="*", group=Group("More columns", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Extras:
    keep: Words = None
    "Input columns to copy, with commas or spaces between."

    scores: Annotated[bool, Parameter(show_default=False)] = False
    "An SVM's decision values."

    probabilities: Annotated[bool, Parameter(show_default=False)] = False
    "Each class's probability, from a model fitted with --probability."

    interval: Literal["prediction", "confidence"] | None = None
    "For least squares, the bounds of a new observation, or of the mean response."

    level: float | None = None
    "The coverage of --interval, if not 0.95."
