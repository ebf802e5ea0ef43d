"""A formula's Unicode as MathML, so that it is written once for the terminal and the page."""

import re
import unicodedata
from html import escape

_TOKEN = re.compile(
    r"(?:(?P<number>-?\d+(?:\.\d+)?(?:e[+-]\d+)?)"
    r"|(?P<function>(?:max|min|exp|tanh|sign)(?=\())"
    r"|(?P<words>[a-z]{3,}(?: [a-z]{2,})*(?: (?=[^=]))?)"
    r"|(?P<symbol>\S))"
    r"(?P<below>[₀-₉ᵢⱼₛ]*)(?P<above>[⁰¹²³⁴-⁹⁻⁺ᵀ]*)"
)
_TIGHT = "()[]‖|/√∂·∇+−"  # Browsers would stretch these, or space them as relations.


def to_mathml(formula: str) -> str:
    """One element for each clause, so that a narrow screen can break the line between them."""
    spaced = formula.replace(",  ", ",␣  ").replace("  subject", "␣  subject")
    return "".join(f"<math>{_row(clause)}</math>" for clause in spaced.split("  "))


def _row(clause: str) -> str:
    elements = []
    for token in _TOKEN.finditer(clause):
        element = _base(token)
        below, above = token["below"], token["above"]
        if below or above:
            tag = "m" + "sub" * bool(below) + "sup" * bool(above)
            element = (
                f"<{tag}>{element}{''.join(map(_script, filter(None, [below, above])))}</{tag}>"
            )
        elements.append(element)
    return f"<mrow>{''.join(elements)}</mrow>"


def _script(characters: str) -> str:
    return (
        "<mtext>T</mtext>" if characters == "ᵀ" else _row(unicodedata.normalize("NFKC", characters))
    )


def _base(token: re.Match[str]) -> str:
    if token["number"]:
        return f"<mn>{token['number'].replace('-', '−')}</mn>"
    if words := token["function"] or token["words"]:
        return f"<mtext>{words.replace(' ', '&ensp;')}</mtext>"
    return _symbol(token["symbol"], token.string[token.end() :].startswith(" "))


def _symbol(symbol: str, is_spaced: bool) -> str:
    if symbol in "½¼":
        return f"<mfrac><mn>1</mn><mn>{2 if symbol == '½' else 4}</mn></mfrac>"
    if symbol == "␣":
        return '<mspace width="1em"/>'
    if symbol == "Σ":
        return '<mo lspace="0.1em" rspace="0.1em">∑</mo>'
    if symbol.isalpha():
        return f"<mi>{symbol}</mi>"
    if symbol in "+−" and is_spaced:  # Not a sign, even at the start of a clause.
        return f'<mo form="infix">{symbol}</mo>'
    if symbol in _TIGHT:
        return f'<mo stretchy="false" lspace="0" rspace="0">{symbol}</mo>'
    return f"<mo>{escape(symbol)}</mo>"
