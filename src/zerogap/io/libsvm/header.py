"""The `key value ...` lines that open a model file of LIBSVM or LIBLINEAR."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.errors import InputError
from zerogap.io.libsvm.rows import LARGEST_INDEX, Rows, parse_rows


class Header:
    """Nothing is allocated on the header's word: each count is checked against what is there."""

    def __init__(self, text: bytes, source: str, keys: Collection[str], last_line: str) -> None:
        self._text, self._source = text, source
        end = re.search(rb"[\r\n]%s[ \t]*[\r\n]" % last_line.encode(), text)
        if end is None or not text.endswith((b"\n", b"\r")):
            raise self.fault("it is cut short, or lacks the newline at its end")
        self._body_start = end.end()
        self._words: dict[str, list[str]] = {}
        for line in text[: end.start()].decode("utf-8-sig", "replace").splitlines():
            key, *words = line.split() or [""]
            if key and (key not in keys or key in self._words):
                raise self.fault(f"the key {key[:40]!r} is unknown or repeated")
            self._words[key] = words

    def __contains__(self, key: str) -> bool:
        return key in self._words

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self._source} is not a usable model file: {cause}.")

    def choice(self, key: str, allowed: Collection[str]) -> str:
        (word,) = self._exactly(key, 1)
        if word not in allowed:
            raise self.fault(f"its {key} is {word[:40]!r}, and not one of {', '.join(allowed)}")
        return word

    def numbers(self, key: str, count: int) -> Floats:
        line = " ".join(self._exactly(key, count)).encode()
        try:
            return parse_rows(line, self._source, count).leading.reshape(count)
        except ValueError:
            raise self.fault(f"its {key} line must hold finite numbers") from None

    def number(self, key: str) -> float:
        return float(self.numbers(key, 1)[0])

    def integers(self, key: str, count: int, least: int = 0) -> Indices:
        values = self.numbers(key, count)
        if not ((values % 1 == 0) & (least <= values) & (values <= LARGEST_INDEX)).all():
            raise self.fault(f"its {key} must be whole, from {least} to {LARGEST_INDEX}")
        return values.astype(np.intp)

    def integer(self, key: str, least: int = 0) -> int:
        return int(self.integers(key, 1, least)[0])

    def labels(self) -> Indices:
        labels = self.integers("label", self.integer("nr_class", 1), -LARGEST_INDEX - 1)
        if len(np.unique(labels)) < len(labels):
            raise self.fault("a label is repeated")
        return labels

    def body(self, n_rows: int, n_leading: int) -> Rows:
        """The rows that follow the header."""
        rows = parse_rows(self._text, self._source, n_leading, start=self._body_start)
        if len(rows.leading) != n_rows:
            raise self.fault(f"its header promises {n_rows} rows, but {len(rows.leading)} follow")
        return rows

    def _exactly(self, key: str, count: int) -> list[str]:
        if key not in self._words:
            raise self.fault(f"it has no {key} line")
        if len(words := self._words[key]) != count:
            raise self.fault(f"its {key} line should hold {count} value(s), not {len(words)}")
        return words


def format_header(entries: Mapping[str, object], last_line: str) -> bytes:
    """Entries are words, numbers or sequences of numbers; those that are None are left out."""
    lines = [" ".join([key, *_words(value)]) for key, value in entries.items() if value is not None]
    return "\n".join([*lines, last_line, ""]).encode()


def _words(value: object) -> Iterable[str]:
    if isinstance(value, str):
        return [value]
    return (f"{number:.17g}" for number in np.asarray(value, float).ravel())
