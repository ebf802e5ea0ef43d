"""A formula's terms, and how their categories are coded so that no column repeats the others."""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError

from zerogap.errors import InputError

Term = tuple[str, ...]  # The labels of its factors; the intercept has none.
# A product of factors, each with whether it leaves out a baseline. A term is one or more of these.
Product = tuple[tuple[str, bool], ...]


class Parsed(NamedTuple):
    response: str
    terms: list[Term]


def parse(formula: str, columns: Sequence[Any]) -> Parsed:
    context = {"__formulaic_variables_available__": [str(name) for name in columns]}  # For ".".
    try:
        parsed: Any = Formula(formula, _context=context)
    except (FormulaicError, SyntaxError) as error:
        raise InputError(
            f"Cannot read the formula {formula!r}: {str(error).splitlines()[0]}"
        ) from None
    left, right = (getattr(parsed, side, None) for side in ("lhs", "rhs"))
    if not (isinstance(left, SimpleFormula) and isinstance(right, SimpleFormula)):
        raise InputError(f"A formula must have the form 'y ~ a + b'; got {formula!r}.")
    if len(left) != 1 or len(response := _labels(left[0])) != 1:
        raise InputError(f"The formula {formula!r} needs one response to the left of '~'.")
    if len(right) == 0:
        raise InputError(f"The formula {formula!r} has nothing to fit.")
    terms = [_labels(term) for term in right]
    if any(response[0] in term for term in terms):
        raise InputError(f"The formula {formula!r} has its response on both sides.")
    return Parsed(response[0], terms)


def _labels(term: Any) -> Term:
    literal = [factor.expr for factor in term.factors if factor.eval_method.value == "literal"]
    if literal not in ([], ["1"]):
        raise InputError(f"Write arithmetic in the term {str(term)!r} inside I(), as in I(2*x).")
    return tuple(factor.expr for factor in term.factors if factor.expr not in literal)


def products_of(
    terms: Sequence[Term], categorical: Collection[str]
) -> tuple[tuple[Product, ...], ...]:
    """Each term spans a piece for every subset of its categories; it keeps the new pieces.

    The intercept spans one too, but is not listed.
    """
    spanned: set[frozenset[str]] = set()
    coded = []
    for term in terms:
        categories = [label for label in term if label in categorical]
        numbers = [label for label in term if label not in categorical]
        pieces: list[dict[str, bool]] = []
        for size in range(len(categories) + 1):
            for subset in combinations(categories, size):
                if (key := frozenset([*numbers, *subset])) not in spanned:
                    spanned.add(key)
                    _absorb(pieces, {label: label in subset for label in term if label in key})
        if term:
            coded.append(tuple(tuple(piece.items()) for piece in pieces))
    return tuple(coded)


def _absorb(pieces: list[dict[str, bool]], piece: dict[str, bool]) -> None:
    """A piece, and the same piece times a reduced category, make the piece times the full one."""
    for other in pieces:
        extra = dict(piece.items() - other.items())
        if len(piece) == len(other) + 1 and list(extra.values()) == [True]:
            pieces.remove(other)
            return _absorb(pieces, piece | dict.fromkeys(extra, False))
    return pieces.append(piece)
