"""Users' text, made safe to show on a terminal, in Markdown or in LaTeX."""

import copy
import re
import sys
import unicodedata
from collections.abc import Callable
from typing import Any, TypeVar

Shown = TypeVar("Shown")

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

# For an output whose code page lacks them.
_PLAIN = {mark: name.removeprefix("var") for mark, name in _SYMBOLS.items()} | {
    **{"≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "−": "-", "±": "+-", "∓": "-+", "·": "*"},
    **{"×": "x", "∕": "/", "½": "(1/2)", "¼": "(1/4)", "‖": "||", "ᵀ": "'", "…": "...", "–": "-"},
    **{"—": "-", "→": "->", "↦": "->", "←": "<-", "⇒": "=>", "∞": "inf", "√": "sqrt", "∂": "d"},
    **{"Σ": "sum", "∑": "sum", "∇": "grad", "∈": "in", "ŷ": "y_hat", "\u0302": "_hat", "✓": "ok"},
    **dict(zip("⎡⎢⎣⎤⎥⎦‘’“”", "[[[]]]''\"\"", strict=True)),
}
_NOT_ASCII = "(?P<above>[⁰¹²³⁴-⁹⁺⁻ᵖ]+)|(?P<below>[₀-₉ᵢⱼₖₚₛₜ]+)|[^\0-\x7f]"


def printable(text: str, keep: str = "") -> str:
    """Text with the characters that steer a terminal spelt out, except those in `keep`."""
    return _spelt(text, keep, lambda character: ascii(character)[1:-1])


def printable_json(text: str) -> str:
    """The same, in JSON's own escapes, so that it still parses to the same values."""
    return _spelt(text, "\n", lambda character: f"\\u{ord(character):04x}")


def _spelt(text: str, keep: str, spell: Callable[[str], str]) -> str:
    return _STEERING.sub(lambda found: found[0] if found[0] in keep else spell(found[0]), text)


def for_stdout(render: Callable[[Shown], str], shown: Shown) -> str:
    """`render(shown)`, with what standard output cannot encode spelt out, so that it prints.

    On Windows, output to a file or a pipe has a code page such as cp1252 or cp949.
    """
    text, encoding = render(shown), getattr(sys.stdout, "encoding", None) or "utf-8"
    if _is_encodable(text, encoding):
        return text
    # Before the layout, which keeps columns aligned; and after it, for what `render` adds.
    return str(_spelt_within(render(_spelt_within(shown, encoding)), encoding))


def _is_encodable(text: str, encoding: str) -> bool:
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return False
    return True


def _spelt_within(value: Any, encoding: str) -> Any:
    """A copy of text, or of containers and records that hold text, which `encoding` can write."""
    if isinstance(value, str):
        return re.sub(_NOT_ASCII, lambda found: _spelling(found, encoding), value)
    if isinstance(value, list | tuple):
        parts = [_spelt_within(part, encoding) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else parts
    if isinstance(value, dict):
        return dict(_spelt_within(list(value.items()), encoding))
    if hasattr(value, "__dict__") and not callable(value):
        vars(value := copy.copy(value)).update(_spelt_within(vars(value), encoding))
    return value


def _spelling(found: re.Match[str], encoding: str) -> str:
    mark = found[0]
    if _is_encodable(mark, encoding):
        return mark
    if found.lastgroup:
        inner = unicodedata.normalize("NFKC", mark).replace("−", "-")
        if found["below"]:
            return f"[{inner}]"
        return f"^{inner}" if len(inner) == 1 else f"^({inner})"
    plain = _PLAIN.get(mark, ascii(mark)[1:-1])
    if not (plain.isalpha() and len(plain) > 1):
        return plain
    # A name must not run into its neighbours: Xθ is X theta.
    before, after = found.string[: found.start()][-1:], found.string[found.end() :][:1]
    return " " * before.isalnum() + plain + " " * (after.isascii() and after.isalnum())


def markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~]", r"\\\g<0>", text)


def latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
