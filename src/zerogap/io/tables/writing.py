"""Batches of results as CSV or JSON text, one piece at a time."""

from collections.abc import Iterable, Iterator

import polars as pl

# A spreadsheet computes a cell that starts so, unless it is a lone sign or a plain number.
_FORMULA = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠](?s:.))"
_PLAIN_NUMBER = r"^\s*[+-][0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?\s*$|^\s*[+-][.,][0-9]+\s*$"


def csv_pieces(batches: Iterable[pl.DataFrame]) -> Iterator[str]:
    """Text that a spreadsheet would compute gets an apostrophe in front, which keeps it text."""
    for number, batch in enumerate(batches):
        if number == 0:
            header = _as_text(pl.Series(batch.columns)).to_frame().transpose()
            yield header.write_csv(include_header=False)
        safe = pl.DataFrame([_as_text(c) if c.dtype == pl.String else c for c in batch])
        # Most readers would skip an empty line, and put the rows after it out of step.
        yield safe.write_csv(include_header=False, null_value='""' if batch.width == 1 else "")


def _as_text(texts: pl.Series) -> pl.Series:
    risky = texts.str.contains(_FORMULA).fill_null(False)
    if not risky.any():
        return texts
    return (
        ("'" + texts).zip_with(risky & ~texts.str.contains(_PLAIN_NUMBER), texts).alias(texts.name)
    )


def json_pieces(batches: Iterable[pl.DataFrame]) -> Iterator[str]:
    """One array, with an object for each row."""
    opening = "[\n"
    for batch in batches:
        if batch.height:
            yield opening + batch.write_ndjson().rstrip("\n").replace("\n", ",\n")
            opening = ",\n"
    yield "[]\n" if opening == "[\n" else "\n]\n"
