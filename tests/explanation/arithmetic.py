"""Reads the mathematics that a page prints, and recomputes it as a reader with a pencil would.

It shares no code with the product. A printed number stands for any value that rounds to it, so
each side of an equation comes to a range, and the ranges of equal sides must overlap.
"""

import random
import re
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
from mpmath import iv

from zerogap.explanation.document import Equation, Formula
from zerogap.explanation.html import to_mathml

TOKEN = re.compile(r"\d+(?:\.\d+)?(?:e[+−]\d+)?|exp|tanh|max|\S")
FUNCTIONS = {
    "exp": iv.exp,
    "tanh": lambda x: 1 - 2 / (iv.exp(2 * x) + 1),
    "max": lambda pair: iv.mpf([max(x.a for x in pair), max(x.b for x in pair)]),
}


class NotArithmetic(Exception):
    pass


def flattened(element):
    """MathML as one line. A matrix is {a, b; c, d}."""
    parts = [flattened(child) for child in element]
    match element.tag:
        case "mtable":
            return "{" + ";".join(parts) + "}"
        case "mtr":
            return ",".join(parts)
        case "mfrac":
            return "({}/{})".format(*parts).replace("(1/2)", "½")
        case "msup":
            return "{}^({})".format(*parts)
        case "msub" | "msubsup":
            return "_".join(parts)
    return (element.text or "") + " ".join(parts)


def printed(block):
    markup = to_mathml(block).replace("&ensp;", " ")
    return flattened(ElementTree.fromstring(f"<line>{markup}</line>"))


def rounds_to(text):
    value = float(text.replace("−", "-"))
    half = 0.5 * 10.0 ** (np.floor(np.log10(value)) - 5) if value else 1e-11
    return iv.mpf([value - half, value + half])


class Reader:
    def __init__(self, text, delta):
        self.tokens, self.delta = [*TOKEN.findall(text), "end"], delta

    def take(self, *wanted):
        return self.tokens.pop(0) if self.tokens[0] in wanted else None

    def closed(self, value, mark):
        if not self.take(mark):
            raise NotArithmetic(self.tokens)
        return value

    def sum(self):
        value = self.product()
        while sign := self.take("+", "−"):
            value = value + self.product() if sign == "+" else value - self.product()
        return value

    def product(self):
        if self.take("−"):
            return -self.product()
        value = self.power()
        while self.tokens[0] in "·/({δ":
            if self.take("/"):
                value = value / self.power()
                continue
            self.take("·")
            other = self.power()
            if np.ndim(value) and np.ndim(other):
                value = value @ other
            else:
                value = other * value if np.ndim(other) else value * other
        return value

    def power(self):
        value = self.atom()
        if self.take("^"):
            self.take("(")
            return self.closed(value ** int(self.tokens.pop(0)), ")")
        return value

    def list(self):
        values = [self.sum()]
        while self.take(","):
            values.append(self.sum())
        return values

    def atom(self):
        token = self.tokens.pop(0)
        if token[0].isdigit():
            return rounds_to(token)
        if token in "([":
            values = self.closed(self.list(), ")" if token == "(" else "]")
            return values[0] if len(values) == 1 else np.array(values, object)
        if token == "{":
            rows = [self.list()]
            while self.take(";"):
                rows.append(self.list())
            return self.closed(np.array(rows, object), "}")
        if token == "|":
            return self.closed(abs(self.sum()), "|")
        if token == "√":
            return iv.sqrt(abs(self.atom()))
        if token in FUNCTIONS:
            return FUNCTIONS[token](self.atom())
        if token in "½δ":
            return iv.mpf(0.5 if token == "½" else self.delta)
        raise NotArithmetic(token)


def value_of(text, delta=0.0):
    reader = Reader(text, delta)
    return reader.closed(reader.sum(), "end")


def agree(left, right):
    pairs = zip(np.ravel(left), np.ravel(right), strict=True)
    return all(one.a <= other.b and other.a <= one.b for one, other in pairs)


def check(line, n_sides=0):
    """The last `n_sides` sides must be arithmetic. All that are, must be equal."""
    sides, compared = line.split("="), 0
    for delta in 1e-4, random.Random(line).uniform(-2, 2), 1e4:
        values = []
        for position, side in enumerate(sides):
            try:
                values.append(value_of(side, delta))
            except NotArithmetic:
                assert position < len(sides) - n_sides, f"{side!r} cannot be read in {line!r}"
        assert all(agree(*pair) for pair in combinations(values, 2)), line
        compared = max(len(values) - 1, 0)
        if "δ" not in line:
            break
    return compared


def recomputed(explanation):
    """Checks every equation, and returns the number of equals signs that it could check."""
    count, text = 0, "".join(str(explanation).split())
    for block in (block for section in explanation.sections for block in section.blocks):
        if isinstance(block, Equation):
            count += check(printed(block), len(block.sides))
            if all(isinstance(part, str) for part in block.parts):
                assert "".join("".join(block.parts).split()) in text
        elif isinstance(block, Formula):
            for clause in re.split("⇒|,  ", block.text):
                count += check(printed(Formula(clause)))
    return count
