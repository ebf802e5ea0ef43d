"""An encoding whose features, and whose target, are the terms of a formula."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from zerogap.arrays import Array, Floats, Matrix
from zerogap.errors import InputError
from zerogap.formula.design import Design, learn
from zerogap.formula.expressions import PANEL
from zerogap.formula.frames import Frame
from zerogap.formula.terms import columns_in, is_bare_name, parse
from zerogap.formula.terms import mentioned as mentioned
from zerogap.tables.batch import Batch
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.profile import Preprocessing, Profile
from zerogap.tables.reader import LINE


def columns_of(formula: str, batch: Batch, others: Sequence[str]) -> list[str]:
    """The columns that a formula reads, as it spells them. Its "." stands for `others`."""
    spelling = {batch.spelt(name): name for name in columns_in(formula, batch)}
    response, terms, removed, _ = parse(formula, [spelling.get(name, name) for name in others])
    for name in removed:
        batch.position(name)
    names = []
    for label in (response, *(label for term in terms for label in term)):
        if label in batch or is_bare_name(label):
            names.append(batch[label].name)
        else:
            names += columns_in(label, batch)
    return list(dict.fromkeys(names))


@dataclass(frozen=True, kw_only=True)
class FormulaEncoding(Encoding):
    design: Design
    responses: tuple[Column, ...]

    @classmethod
    def learnt(
        cls, formula: str, names: list[str], profile: Profile, rows: pl.DataFrame, keep_case: bool
    ) -> "FormulaEncoding":
        columns = {name: profile.column(name, Preprocessing(keep_case=keep_case)) for name in names}
        dates = {name: "" for name, column in columns.items() if column.kind == "date"}

        def design_of(rows: pl.DataFrame, statistics: dict[str, float]) -> Design:
            coded = [
                column.codes(rows[name]).replace(-1, None) if column.levels else rows[name]
                for name, column in columns.items()
            ]
            frame = Frame(_typed(pl.DataFrame(coded), list(columns.values())), rows[LINE])
            with _as_input_errors():
                return learn(formula, frame, dates=dates, statistics=statistics)[0]

        complete = rows.drop_nulls()
        design = design_of(complete, {})
        if complete.height < rows.height and _statistics(design):
            # As in `zg.ols`, mean(a) is over every row that has an a.
            design = design_of(complete, _statistics(design_of(rows, {})))
        if PANEL in design.state:  # Its batches would each lack their neighbours.
            raise InputError("lag() is only for the least squares of zerogap fit and zg.ols.")
        if not design.feature_names:
            raise InputError(f"The formula {formula!r} needs a feature to the right of '~'.")
        inputs, responses = (
            tuple(columns[name] for name in used)
            for used in (design.columns, design.response_columns)
        )
        return cls(inputs, design=design, responses=responses)

    @property
    def feature_names(self) -> list[str]:
        return list(self.design.feature_names)

    @property
    def centres(self) -> Floats:
        return np.zeros(len(self.feature_names))

    @property
    def scales(self) -> Floats:
        return np.ones(len(self.feature_names))

    def arrays(self, rows: pl.DataFrame, training: bool) -> tuple[Matrix, Array | None, Array]:
        frame = _typed(rows, self.columns + self.responses if training else self.columns)
        with _as_input_errors():
            X, y, usable = self.design.rows(
                Frame(frame, rows[LINE]), with_response=training, skip_unseen=True
            )
        if not usable.all():
            skipped = Frame(frame.filter(~usable), rows[LINE].filter(~usable))
            warn_of_new_level(self.design, skipped, training)
        return X, y, usable


def warn_of_new_level(design: Design, frame: Frame, with_response: bool) -> None:
    """Only the design's refusal names a level that training never saw."""
    try:
        with _as_input_errors():
            design.rows(frame, with_response=with_response)
    except InputError as error:
        warnings.warn(str(error), stacklevel=1)


def _statistics(design: Design) -> dict[str, float]:
    return {call: value for call, value in design.state.items() if not isinstance(value, dict)}


@contextmanager
def _as_input_errors() -> Iterator[None]:
    """The design may come from a damaged file."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The formula's terms cannot be worked out: {error!r}.") from None


def _typed(coded: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """With levels as they were spelt in training, and whole numbers and truth values as such."""
    return pl.DataFrame(
        {column.name: typed_values(column, coded[column.name]) for column in columns}
    )


def typed_values(column: Column, cells: pl.Series) -> pl.Series:
    if not column.levels:
        return cells.cast(pl.Int64) if ((cells % 1 == 0) & (cells.abs() < 2**53)).all() else cells
    if [level.lower() for level in column.levels] == ["false", "true"]:
        return cells == 1
    return pl.Series(column.levels).gather(cells)
