"""Free text as the tf-idf weights of its words, and of its pairs of neighbouring words.

A term that a text holds n times weighs (1 + ln n)·idf, where idf = 1 + ln((1 + N) / (1 + d)) if d
of the N training texts hold it. Each text's weights are then scaled to length one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from zerogap.arrays import Floats, Matrix

# Chinese and Japanese are written without spaces, so each of their characters is taken as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = rf"[{_UNSPACED}]|[\w--[{_UNSPACED}]]+"
# Names, titles and addresses have few words, which mostly begin with a capital or a digit.
_PLAIN_WORD = r"(?:^|\s)[\p{Ll}\p{Lo}]|\p{Hiragana}|\p{Han}\B"
_LEAST_PLAIN_WORDS, _LEAST_WORDS = 3, 8  # In an average text; either is enough.
_FEW_LEVELS, _ROWS_PER_LEVEL = 20, 20  # Sentences that repeat more are a category's levels.

_LEAST_TEXTS = 2  # A term of one text says nothing of any other.
_MOST_TERMS = 500_000  # The commonest are kept.
_MOST_COUNTED = 4_000_000  # Beyond this the rarer half is forgotten, which bounds the memory.
_BYTES_AT_ONCE = 1 << 20  # Of text. Its terms take some thirty times as much.


def is_free_text(cells: pl.Series) -> bool:
    """Whether these are sentences or documents, and neither levels nor names."""
    texts = cells.cast(pl.String).drop_nulls()
    distinct = texts.unique()
    if len(distinct) < len(texts) and len(distinct) <= max(
        _FEW_LEVELS, len(texts) / _ROWS_PER_LEVEL
    ):
        return False
    plain, spaced = (distinct.str.count_matches(each).sum() for each in (_PLAIN_WORD, r"\s\pL"))
    return plain >= _LEAST_PLAIN_WORDS * len(distinct) or spaced >= (_LEAST_WORDS - 1) * len(
        distinct
    )


def _terms(texts: pl.Series) -> Iterator[pl.DataFrame]:
    """For a run of texts at a time: each `term` as often as it occurs, with its text's `row`."""
    frame = texts.alias("text").to_frame().with_row_index("row")
    n_bytes = int(texts.str.len_bytes().sum())
    word, row = pl.col("term"), pl.col("row")
    split = pl.col("text").str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD)
    pair = pl.when(row == row.shift()).then(pl.concat_str(word.shift(), word, separator=" "))
    for part in frame.iter_slices(1 + _BYTES_AT_ONCE * len(texts) // (1 + n_bytes)):
        words = part.select(row, term=split).explode("term").drop_nulls()
        yield pl.concat([words, words.select(row, term=pair).drop_nulls()])


@dataclass(frozen=True, eq=False)
class Vocabulary:
    terms: tuple[str, ...]  # In lower case. A pair has one space between its words.
    idf: Floats
    terms_per_row: int = 1  # In an average training text.

    def tf_idf(self, texts: pl.Series, start: int, shape: tuple[int, int]) -> Matrix:
        """A sparse matrix with the weights from column `start` on. Unknown terms are ignored."""
        from scipy.sparse import csr_array

        known = pl.DataFrame({"term": pl.Series(self.terms, dtype=pl.String)}).with_row_index("at")
        found = [terms.join(known, "term").select("row", "at") for terms in _terms(texts)]
        if not found:
            return csr_array(shape)
        rows, places = (column.to_numpy().astype(np.int32) for column in pl.concat(found))
        X = csr_array((np.ones(len(rows)), (rows, start + places)), shape)  # It adds up repeats.
        X.data = (1 + np.log(X.data)) * self.idf[X.indices - start]
        rows = np.arange(shape[0]).repeat(np.diff(X.indptr))
        X.data /= np.sqrt(np.bincount(rows, X.data**2))[rows]
        return X


class TermCounts:
    """How many of the texts so far hold each term."""

    def __init__(self) -> None:
        self._n_texts = 0
        self._counts = pl.DataFrame(schema={"term": pl.String, "len": pl.UInt32})

    def add(self, texts: pl.Series) -> None:
        self._n_texts += len(texts)
        counts = [terms.unique().group_by("term").len() for terms in _terms(texts)]
        self._counts = pl.concat([self._counts, *counts]).group_by("term").sum()
        if self._counts.height > _MOST_COUNTED:
            self._counts = _commonest(self._counts, _MOST_COUNTED // 2)

    def vocabulary(self) -> Vocabulary:
        shared = self._counts.filter(pl.col("len") >= _LEAST_TEXTS)
        kept = _commonest(shared if shared.height else self._counts, _MOST_TERMS).sort("term")
        counts = kept["len"].to_numpy()
        idf = 1 + np.log((1 + self._n_texts) / (1 + counts))
        return Vocabulary(tuple(kept["term"]), idf, 1 + int(counts.sum()) // (1 + self._n_texts))


def _commonest(counts: pl.DataFrame, most: int) -> pl.DataFrame:
    return counts.top_k(most, by=["len", "term"]) if counts.height > most else counts
