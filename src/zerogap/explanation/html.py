"""A formula's Unicode as MathML, so that it is written once for the terminal and the page.

The template, and the figures as SVG.
"""

import io
import re
import unicodedata
import warnings
from functools import cache
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.figure
import matplotlib.style
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from zerogap.explanation.document import Document, Figure, cell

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


_INCHES = (5.0, 3.7)  # Its lettering is legible both at a phone's width and at half a page's.
# Text stays text, for the browser to set in its own fonts. The salt makes pages repeatable.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "zerogap", "font.size": 10.5}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def render(document: Document, *, whole_page: bool) -> str:
    """A complete page, or else an element for a notebook."""
    return _template().render(document=document, whole_page=whole_page)


@cache
def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("assets")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=cell, mathml=to_mathml, svg=_svg, runs=_runs)
    return environment.get_template("report.html")


def _runs(blocks: list[Any]) -> list[tuple[str, list[Any]]]:
    """Neighbouring blocks of one kind, with its name."""
    return [(kind.__name__, list(run)) for kind, run in groupby(blocks, type)]


def _svg(figure: Figure) -> str:
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas, text = matplotlib.figure.Figure(_INCHES, layout="constrained"), io.StringIO()
        figure.draw(canvas.add_subplot())
        canvas.savefig(text, format="svg", metadata=_NO_METADATA, transparent=True)
    return "<svg" + text.getvalue().partition("<svg")[2]
