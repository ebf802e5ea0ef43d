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
}
# pdfLaTeX stops at these characters outside a formula.
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = {
    **dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)),
    **{"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "∆": "Delta", "√": "surd"},
}
_LATEX |= {mark: f"$\\{name}$" for mark, name in _SYMBOLS.items()} | {"−": "$-$"}
_LATEX |= {mark: f"$^{digit}$" for digit, mark in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
_LATEX |= {mark: f"$_{digit}$" for digit, mark in enumerate("₀₁₂₃₄₅₆₇₈₉")}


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
