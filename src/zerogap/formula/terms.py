"""From a formula's text to its terms, in the notation of Wilkinson and Rogers (1973).

formulaic parses the text, after `Masked` has hidden the names that Python cannot read, such as
`a b`, yield or Petal.Length. The terms are multiplied out here, within a limit on their number.
`products_of` then decides which categories drop a baseline, by patsy's rule, so that no column
repeats the others.
"""

import ast
import keyword
import math
import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, combinations, pairwise
from typing import Any, NamedTuple, Protocol

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Token

from zerogap.errors import InputError
from zerogap.least_squares.routes import MAX_FACTORED

_STRING = r"""(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_PIECE = re.compile(rf"{_STRING}|`(?P<quoted>[^`]*)`|(?<![\w.])(?P<word>[^\W\d][\w.]*)")
_CALLED, _ASSIGNED = re.compile(r"\s*\("), re.compile(r"\s*=(?!=)")
_QUOTING = re.compile(r"\bQ\(\s*$")
_CHAINED = re.compile(r"(?<=[)\]])\.[^\W\d][\w.]*")
_KEYWORDS = {"True", "False", "None", "and", "else", "for", "if", "in", "is", "not", "or"}
_syntax_tree = lru_cache(DefaultFormulaParser().get_ast)  # A fit may ask for one several times.
_MAX_PAIRS = 50 * MAX_FACTORED  # Of terms that are multiplied at once; many may be the same.

Term = tuple[str, ...]  # The labels of its factors; the intercept has none.
# A product of factors, each with whether it leaves out a baseline. A term is one or more of these.
Product = tuple[tuple[str, bool], ...]
# Terms in order, each under a key that has a bit for each of its factors, so that a:b is b:a.
Terms = dict[int, Term]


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
        if match["word"] and (piece in _KEYWORDS or all(map(_is_plain, piece.split(".")))):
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


def is_bare_name(label: str) -> bool:
    """Whether a factor can only be a column, and not an expression."""
    return re.fullmatch(r"[\w.]+", label) is not None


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
    return [name for match in _PIECE.finditer(text) for name in _candidate_names(match)[:1]]


def _column_of(match: re.Match[str], columns: ColumnNames) -> str | None:
    return next((name for name in _candidate_names(match) if name in columns), None)


def _candidate_names(match: re.Match[str]) -> list[str]:
    """The columns that a piece could name, longest first: a.b.mean() is of a.b, or else of a."""
    text, end = match.string, match.end()
    if match["string"]:
        return [ast.literal_eval(match[0])] if _QUOTING.search(text, 0, match.start()) else []
    if match["quoted"] is not None:
        return [match["quoted"]]
    if match[0] in _KEYWORDS or _ASSIGNED.match(text, end):
        return []
    parts = match[0].split(".")
    if _CALLED.match(text, end):
        parts.pop()
    return [".".join(parts[:size]) for size in range(len(parts), 0, -1)]


class Parsed(NamedTuple):
    response: str
    terms: list[Term]
    removed: list[str]  # The bare names that are subtracted, which nothing else would look up.
    powers: list[tuple[Term, str]]  # Single terms times themselves, with each exponent.


def parse(formula: str, columns: Sequence[Any]) -> Parsed:
    """`columns` are what "." stands for, but for those of the response."""
    try:
        masked = Masked(formula)
        left, right = _sides(masked.text, formula)
        response = _response(left, masked, formula)
        names = dict.fromkeys(map(str, columns))
        used = {response} if response in names else set(columns_in(response, names))
        expansion = _Expansion(masked, [name for name in names if name not in used])
        tree: Any = _syntax_tree(f"y ~ {right}")
        terms = sorted(expansion.terms(tree.args[1]).values(), key=len)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error).splitlines()[0]
        raise InputError(f"Cannot read the formula {formula!r}: {cause}") from None
    if not terms:
        raise InputError(f"The formula {formula!r} has nothing to fit.")
    if any(response in term for term in terms):
        raise InputError(f"The formula {formula!r} has its response on both sides.")
    return Parsed(response, terms, expansion.removed, expansion.powers)


def split_at(text: str, separator: str) -> list[str]:
    """At each `separator` that is outside brackets and quotes."""
    plain = _PIECE.sub(lambda match: "_" * len(match[0]), text)
    depths = accumulate((mark in "([{") - (mark in ")]}") for mark in plain)
    cuts = [at for at, depth in enumerate(depths) if depth == 0 and plain[at] == separator]
    return [text[start + 1 : stop] for start, stop in pairwise([-1, *cuts, len(text)])]


def _sides(text: str, formula: str) -> tuple[str, str]:
    sides = split_at(text, "~")
    if len(sides) != 2 or not sides[0].strip():
        raise InputError(f"A formula must have the form 'y ~ a + b'; got {formula!r}.")
    return sides[0], sides[1]


def _response(text: str, masked: Masked, formula: str) -> str:
    """The left side is arithmetic, as in R."""
    plain = text.replace("{", "(").replace("}", ")").replace("\n", " ").strip()
    with suppress(SyntaxError):
        match node := ast.parse(plain, mode="eval").body:
            case ast.Name(name):
                return masked.restored(name).removeprefix("`").removesuffix("`")
            case ast.BinOp(first, ast.Add(), second) if "{" not in text and not (
                isinstance(first, ast.Constant) or isinstance(second, ast.Constant)
            ):  # Other libraries read this as two responses.
                raise InputError(
                    f"The formula {formula!r} needs one response to the left of '~'. "
                    f"For the sum, write I({masked.restored(plain)})."
                )
        return masked.restored(ast.unparse(node))
    if is_bare_name(plain):  # Such as 2nd.
        return plain
    raise InputError(f"The formula {formula!r} needs one response to the left of '~'.")


class _Expansion:
    """Multiplies out formulaic's syntax tree in formulaic's order, but gives up at the limit."""

    def __init__(self, masked: Masked, others: list[str]) -> None:
        self._masked, self._others = masked, others
        self._bits: dict[str, int] = {}
        self.removed: list[str] = []
        self.powers: list[tuple[Term, str]] = []

    def terms(self, node: Any) -> Terms:
        steps = []  # A sum of thousands of terms is too deep for recursion.
        while isinstance(node, ASTNode) and len(node.args) == 2 and str(node.operator) in "+-":
            self._require_no_number(node)
            steps.append((str(node.operator), node.args[1]))
            node = node.args[0]
        terms = self._operand(node)
        for sign, operand in reversed(steps):
            if sign == "+":
                _extend(terms, self.terms(operand))
            else:
                for key, term in self.terms(operand).items():
                    terms.pop(key, None)
                    self.removed += [label for label in term if label.isidentifier()]
        return terms

    def _operand(self, node: Any) -> Terms:
        if isinstance(node, Token):
            return self._token(node)
        match str(node.operator), *node.args:
            case (".",):
                return {self._bit(name): (name,) for name in self._others}
            case "+", operand:
                return self.terms(operand)
            case "-", _:
                return {}
            case "**" | "^", base, exponent:
                return self._power(base, exponent)
            case "*" | ":" as sign, first, second:
                self._require_no_number(node)
                left, right = self.terms(first), self.terms(second)
                self._note_square(sign, first, second)
                product = _product(left, right)
                return _extend(_extend(left, right), product) if sign == "*" else product
            case ("/", outer, inner) | ("in", inner, outer):
                self._require_no_number(node)
                parents = self.terms(outer)
                common = tuple(dict.fromkeys(label for term in parents.values() for label in term))
                nested = _product({sum(map(self._bit, common)): common}, self.terms(inner))
                return _extend(parents, nested)
        raise InputError(f"A formula must have the form 'y ~ a + b', with no '{node.operator}'.")

    def _require_no_number(self, node: Any) -> None:
        """Of an operator's two operands. Only 1 is a term: the intercept."""
        texts = [
            self._masked.restored(operand.token)
            if isinstance(operand, Token) and operand.kind is Token.Kind.VALUE
            else "x"
            for operand in node.args
        ]
        if set(texts) - {"x", "1"}:
            sign = str(node.operator) if str(node.operator) in "+-/" else "*"
            first, second = ("x" if text == "1" else text for text in texts)
            raise InputError(f"Write arithmetic inside I(), as in I({first} {sign} {second}).")

    def _token(self, token: Token) -> Terms:
        label = self._masked.restored(token.token)
        if token.kind is Token.Kind.VALUE:
            if label != "1":
                raise InputError(f"Write arithmetic with {label} inside I(), as in I({label}*x).")
            return {0: ()}
        if token.kind is Token.Kind.NAME:
            label = label.removeprefix("`").removesuffix("`")
        return {self._bit(label): (label,)}

    def _bit(self, label: str) -> int:
        return self._bits.setdefault(label, 1 << len(self._bits))

    def _power(self, base: Any, exponent: Any) -> Terms:
        terms, power = self.terms(base), str(exponent) if isinstance(exponent, Token) else "p"
        power = self._masked.restored(power)
        if len(terms) == 1 and power != "1" and str(getattr(base, "operator", "")) != ".":
            self.powers += [(term, power) for term in terms.values()]
            return terms
        if not power.isdecimal() or int(power) == 0:
            raise InputError(
                "The power of a sum of terms is its highest order of interaction, a whole number. "
                "Write arithmetic inside I(), as in I((a + b)**0.5)."
            )
        product = terms
        for _ in range(min(int(power), len(terms)) - 1):
            product = _product(product, terms)
        return product

    def _note_square(self, sign: str, first: Any, second: Any) -> None:
        """As in x * x, or x:z:x."""
        if not isinstance(second, Token) or second.kind is Token.Kind.VALUE:
            return
        earlier = []
        while isinstance(first, ASTNode) and str(first.operator) == sign:
            first, last = first.args
            earlier.append(last)
        if second in (first, *earlier):
            self.powers += [(term, "2") for term in self._token(second).values()]


def require_no_powers(parsed: Parsed, categorical: Container[str], columns: Container[str]) -> None:
    """A term times itself is only that term, which is right for a category alone."""
    for term, power in parsed.powers:
        if not all(label in categorical for label in term):
            names = (f"`{x}`" if x in columns and not x.isidentifier() else x for x in term)
            base = " * ".join(names)
            raise InputError(
                "In a formula, a term times itself is only that term. "
                f"For its power, write I({base if len(term) == 1 else f'({base})'}**{power})."
            )


def _extend(terms: Terms, more: Terms) -> Terms:
    for key, term in more.items():
        terms.setdefault(key, term)
    _require_few(len(terms))
    return terms


def _product(left: Terms, right: Terms) -> Terms:
    if len(left) * len(right) > _MAX_PAIRS:
        raise InputError(f"The formula multiplies too many terms; the limit is {_MAX_PAIRS}.")
    product: Terms = {}
    for key, term in left.items():
        for other_key, other in right.items():
            if key | other_key not in product:
                product[key | other_key] = tuple(dict.fromkeys(term + other))
        _require_few(len(product))
    return product


def _require_few(n_columns: int) -> None:
    """Of at least this many, the intercept included."""
    if n_columns > MAX_FACTORED + 1:
        raise InputError(f"The formula makes too many columns; the limit is {MAX_FACTORED}.")


def products_of(terms: Sequence[Term], sizes: Mapping[str, int]) -> tuple[tuple[Product, ...], ...]:
    """Each term spans a piece for every subset of its categories; it keeps the new pieces.

    `sizes` counts the columns of each factor that holds a constant, as a category's indicators do.
    The intercept spans a piece too, but is not listed.
    """
    for term in terms:
        _require_few(math.prod(max(sizes[label], 2) for label in term if label in sizes))
    spanned: set[frozenset[str]] = set()
    coded = []
    for term in terms:
        categories = [label for label in term if label in sizes]
        numbers = [label for label in term if label not in sizes]
        pieces: dict[Product, int] = {}  # Each with the time at which it was added.
        for size in range(len(categories) + 1):
            for subset in combinations(categories, size):
                if (key := frozenset([*numbers, *subset])) not in spanned:
                    spanned.add(key)
                    piece = tuple((label, label in subset) for label in term if label in key)
                    pieces[_absorb(pieces, piece)] = len(spanned)
        _require_few(len(spanned))
        if term:
            coded.append(tuple(pieces))
    return tuple(coded)


def _absorb(pieces: dict[Product, int], piece: Product) -> Product:
    """A piece, and the same piece times a reduced category, make the piece times the full one."""
    smaller = {piece[:at] + piece[at + 1 :]: at for at, (_, reduced) in enumerate(piece) if reduced}
    if not (found := smaller.keys() & pieces.keys()):
        return piece
    earliest = min(found, key=pieces.__getitem__)
    del pieces[earliest]
    at = smaller[earliest]
    return _absorb(pieces, (*piece[:at], (piece[at][0], False), *piece[at + 1 :]))
