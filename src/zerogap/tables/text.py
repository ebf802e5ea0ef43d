"""Free text as the tf-idf weights of its words, and of its pairs of neighbouring words.

A term that a text holds n times weighs (1 + ln n)·idf, where idf = 1 + ln((1 + N) / (1 + d)) if d
of the N training texts hold it. A pair weighs half of that, since its words have counted already.
Each text's weights are then scaled to length one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from zerogap.arrays import Floats, Indices, Matrix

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
_BYTES_AT_ONCE = 1 << 19  # Of text. Its terms take some thirty times as much.
_TEXTS_AT_ONCE = 1 << 16  # So that a text's number and two words' fit in one integer.
_PAIR_WEIGHT = 0.5


def is_free_text(cells: pl.Series) -> bool:
    """Whether these are sentences or documents, and neither levels nor names."""
    texts = cells.cast(pl.String).drop_nulls()
    distinct = texts.unique()
    count = len(distinct)
    if count < len(texts) and count <= max(_FEW_LEVELS, len(texts) / _ROWS_PER_LEVEL):
        return False
    plain, spaced = (distinct.str.count_matches(each).sum() for each in (_PLAIN_WORD, r"\s\pL"))
    return plain >= _LEAST_PLAIN_WORDS * count or spaced >= (_LEAST_WORDS - 1) * count


class _Occurrences(NamedTuple):
    """An entry for each term in each text that holds it, in the order of `terms`."""

    terms: pl.Series
    n_texts: Indices  # For each term.
    rows: Indices
    counts: Indices


def _occurrences(texts: pl.Series) -> Iterator[_Occurrences]:
    """For a run of texts at a time. Words are numbered, since integers sort far faster."""
    n_bytes = int(texts.str.len_bytes().sum())
    step = min(1 + _BYTES_AT_ONCE * len(texts) // (1 + n_bytes), _TEXTS_AT_ONCE)
    for start in range(0, len(texts), step):
        split = (
            texts.slice(start, step).str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD)
        )
        rows = np.arange(len(split)).repeat(split.list.len().fill_null(0).to_numpy())
        if not len(rows):
            continue
        words = split.explode().drop_nulls()
        distinct = words.unique()
        numbers = words.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)
        # A term is a number of two digits: a word, and then zero or one more than the next word.
        base, is_pair = len(distinct) + 1, rows[1:] == rows[:-1]
        pairs = (numbers[:-1] * base + numbers[1:] + 1) * step + rows[1:]
        keys = np.append(numbers * base * step + rows, pairs[is_pair])
        keys, counts = np.unique(keys, return_counts=True)
        terms, n_texts = np.unique(keys // step, return_counts=True)
        endings = pl.Series([""]).append(" " + distinct)
        spelt = distinct.gather(terms // base) + endings.gather(terms % base)
        yield _Occurrences(spelt.alias("term"), n_texts, start + keys % step, counts)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    terms: tuple[str, ...]  # In lower case. A pair has one space between its words.
    idf: Floats  # Already halved for a pair.
    terms_per_row: int = 1  # In an average training text.

    def tf_idf(self, texts: pl.Series, start: int, shape: tuple[int, int]) -> Matrix:
        """A sparse matrix with the weights from column `start` on. Unknown terms are ignored."""
        from scipy.sparse import csr_array

        known = pl.DataFrame({"term": pl.Series(self.terms, dtype=pl.String)}).with_row_index("at")
        parts = []
        for found in _occurrences(texts):
            places = found.terms.to_frame().join(known, "term", "left", maintain_order="left")["at"]
            at = places.cast(pl.Int32).fill_null(-1).to_numpy().repeat(found.n_texts)
            kept = np.flatnonzero(at >= 0)
            weights = (1 + np.log(found.counts[kept])) * self.idf[at[kept]]
            parts.append((weights, found.rows[kept].astype(np.int32), start + at[kept]))
        if not parts:
            return csr_array(shape)
        weights, *where = map(np.concatenate, zip(*parts, strict=True))
        X = csr_array((weights, tuple(where)), shape)
        rows = np.arange(shape[0]).repeat(np.diff(X.indptr))
        X.data /= np.sqrt(np.bincount(rows, X.data**2))[rows]
        return X


class TermCounts:
    """How many of the texts so far hold each term."""

    def __init__(self) -> None:
        self._n_texts = 0
        self._counts = pl.DataFrame(schema={"term": pl.String, "len": pl.Int64})

    def add(self, texts: pl.Series) -> None:
        self._n_texts += len(texts)
        counts = [
            pl.DataFrame({"term": each.terms, "len": each.n_texts}) for each in _occurrences(texts)
        ]
        self._counts = pl.concat([self._counts, *counts]).group_by("term").sum()
        if self._counts.height > _MOST_COUNTED:
            self._counts = _commonest(self._counts, _MOST_COUNTED // 2)

    def vocabulary(self) -> Vocabulary:
        shared = self._counts.filter(pl.col("len") >= _LEAST_TEXTS)
        kept = _commonest(shared if shared.height else self._counts, _MOST_TERMS).sort("term")
        counts = kept["len"].to_numpy()
        idf = 1 + np.log((1 + self._n_texts) / (1 + counts))
        idf[kept["term"].str.contains(" ", literal=True).to_numpy()] *= _PAIR_WEIGHT
        return Vocabulary(tuple(kept["term"]), idf, 1 + int(counts.sum()) // (1 + self._n_texts))


def _commonest(counts: pl.DataFrame, most: int) -> pl.DataFrame:
    return counts.top_k(most, by=["len", "term"]) if counts.height > most else counts
