"""Linear hypotheses, from text such as "a = 2 * b, g[T.x] = 0" to (matrix, values)."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.errors import InputError


def restrictions(hypothesis: Any, names: Sequence[str]) -> tuple[Any, Any]:
    """From text or a list of texts, a matrix, or a pair (matrix, values)."""
    if isinstance(hypothesis, str):
        hypothesis = [hypothesis]
    if not all(isinstance(part, str) for part in hypothesis):
        return hypothesis if isinstance(hypothesis, tuple) else (hypothesis, 0.0)
    # Names may hold brackets, colons and commas, so each gives way to its position.
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern, text = rf"(?<![\w.])`?({known})`?(?![\w.\[:])", ",".join(hypothesis)
    plain = re.sub(pattern, lambda match: f"θ[{names.index(match[1])}]", text)
    try:
        rows = np.array([row for part in plain.split(",") for row in _rows(part, len(names))])
    except (SyntaxError, ValueError):
        raise InputError(
            f"Cannot read the hypothesis {text!r}. It must be linear in: {', '.join(names)}."
        ) from None
    return rows[:, :-1], -rows[:, -1]


def _rows(equation: str, size: int) -> list[Floats]:
    """Each is a multiple of every coefficient, then a constant, and should come to zero."""
    if bracketed := re.fullmatch(r"\s*\((.*=.*)\)\s*", equation):
        with suppress(SyntaxError):  # In "(a + b) = (c)", the brackets are not a pair.
            return _rows(bracketed[1], size)
    trees = (ast.parse(side.strip(), mode="eval").body for side in re.split("=+", equation))
    sides = [_linear(tree, size) for tree in trees]
    return [left - right for left, right in pairwise(sides)] or sides


def _linear(node: ast.expr, size: int) -> Floats:
    match node:
        case ast.Constant(int() | float() as number):
            return np.eye(1, size + 1, size)[0] * number  # type: ignore[no-any-return]
        case ast.Subscript(ast.Name("θ"), ast.Constant(int(place))):
            return np.eye(1, size + 1, place)[0]  # type: ignore[no-any-return]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operation, second):
            left, right = _linear(first, size), _linear(second, size)
            match operation, bool(left[:-1].any()), bool(right[:-1].any()):
                case ast.Add(), _, _:
                    return left + right
                case ast.Sub(), _, _:
                    return left - right
                case ast.Mult(), False, _:
                    return right * float(left[-1])
                case ast.Mult(), _, False:
                    return left * float(right[-1])
                case ast.Div(), _, False if right[-1]:
                    return left / float(right[-1])
    raise ValueError("not linear")
