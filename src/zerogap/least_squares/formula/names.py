"""The names in a formula's text, which need not be names to Python: `a b`, yield, Petal.Length."""

import ast
import keyword
import re
import unicodedata
from typing import Protocol

_STRING = r"""(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_PIECE = re.compile(rf"{_STRING}|`(?P<quoted>[^`]*)`|(?<![\w.])(?P<word>[^\W\d][\w.]*)")
_CALLED, _ASSIGNED = re.compile(r"\s*\("), re.compile(r"\s*=(?!=)")
_QUOTING = re.compile(r"\bQ\(\s*$")
_CHAINED = re.compile(r"(?<=[)\]])\.[^\W\d][\w.]*")
_GRAMMAR = {"True", "False", "None", "and", "else", "for", "if", "in", "is", "not", "or"}


class ColumnNames(Protocol):
    def __contains__(self, name: str, /) -> bool: ...


class Masked:
    """A formula in which a plain name stands in for all that a parser could misread."""

    def __init__(self, formula: str) -> None:
        self._prefix = "_m"
        while self._prefix in formula:
            self._prefix += "m"
        self._numbers: dict[str, int] = {}
        text = _PIECE.sub(self._mask, formula)
        # formulaic ends a factor at the dot in a.rolling(3).mean(), but not at a bracket.
        self.text = _CHAINED.sub(lambda match: f"[{self._name(match[0])}chained]", text)
        self._pieces = list(self._numbers)

    def _mask(self, match: re.Match[str]) -> str:
        piece = match[0]
        if match["word"] and (piece in _GRAMMAR or all(map(_is_plain, piece.split(".")))):
            return piece
        if match["string"]:
            piece = repr(ast.literal_eval(piece))
        return self._name(piece)

    def _name(self, piece: str) -> str:
        return f"{self._prefix}{self._numbers.setdefault(piece, len(self._numbers))}_"

    def restored(self, text: str) -> str:
        pattern = rf"\[{self._prefix}(\d+)_chained\]|{self._prefix}(\d+)_"
        return re.sub(pattern, lambda match: self._pieces[int(match[1] or match[2])], text)


def _is_plain(word: str) -> bool:
    """Python would turn the micro sign of µg into the Greek letter."""
    is_name = word.isidentifier() and not keyword.iskeyword(word)
    return is_name and unicodedata.is_normalized("NFKC", word)


def as_python(label: str, columns: ColumnNames) -> str:
    """With Q('name') for each column that Python would not read as one name."""

    def quote(match: re.Match[str]) -> str:
        if match["quoted"] is not None:
            return f"Q({match['quoted']!r})"
        name = _column_of(match, columns)
        if name is None or match["string"] or _is_plain(name):
            return match[0]
        return f"Q({name!r}){match[0][len(name) :]}"

    return _PIECE.sub(quote, label)


def columns_in(text: str, columns: ColumnNames) -> list[str]:
    """Those that a formula, or a part of one, mentions."""
    names = (_column_of(match, columns) for match in _PIECE.finditer(text))
    return [name for name in names if name is not None]


def mentioned(text: str) -> list[str]:
    """The words of a formula that may be columns."""
    return [name for match in _PIECE.finditer(text) for name in _readings(match)[:1]]


def _column_of(match: re.Match[str], columns: ColumnNames) -> str | None:
    return next((name for name in _readings(match) if name in columns), None)


def _readings(match: re.Match[str]) -> list[str]:
    """The columns that a piece could name, longest first: a.b.mean() is of a.b, or else of a."""
    text, end = match.string, match.end()
    if match["string"]:
        return [ast.literal_eval(match[0])] if _QUOTING.search(text, 0, match.start()) else []
    if match["quoted"] is not None:
        return [match["quoted"]]
    if match[0] in _GRAMMAR or _ASSIGNED.match(text, end):
        return []
    parts = match[0].split(".")
    if _CALLED.match(text, end):
        parts.pop()
    return [".".join(parts[:size]) for size in range(len(parts), 0, -1)]
