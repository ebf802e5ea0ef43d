"""Users' text, made safe to show on a terminal, in Markdown or in LaTeX."""

import re
from collections.abc import Callable

# Control characters, line separators, changes of writing direction, and undecodable bytes.
_STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LATEX = {mark: "\\" + mark for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "²": "$^2$",
}


def printable(text: str, keep: str = "") -> str:
    """Text with the characters that steer a terminal spelt out, except those in `keep`."""
    return _spelt(text, keep, lambda character: ascii(character)[1:-1])


def printable_json(text: str) -> str:
    """The same, in JSON's own escapes, so that it still parses to the same values."""
    return _spelt(text, "\n", lambda character: f"\\u{ord(character):04x}")


def _spelt(text: str, keep: str, spell: Callable[[str], str]) -> str:
    return _STEERING.sub(lambda found: found[0] if found[0] in keep else spell(found[0]), text)


def markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~]", r"\\\g<0>", text)


def latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
