"""A document as a page: Jinja's template, with figures as SVG and formulas as MathML.

A formula is written once, in Unicode, for the terminal and the page alike.
"""

import io
import re
import unicodedata
import warnings
from functools import cache
from html import escape
from itertools import groupby
from pathlib import Path

import matplotlib
import matplotlib.figure
import matplotlib.style
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from matplotlib.layout_engine import TightLayoutEngine

from zerogap.explanation import controls
from zerogap.explanation.document import Block, Document, Equation, Figure, Formula, Grid, cell
from zerogap.language import in_language, tr

_LETTER = "[\u0400-\u1cff\u3040-\ud7af]"  # Of the scripts that mathematics does not borrow from.
_TOKEN = re.compile(
    r"(?:(?P<number>-?\d+(?:\.\d+)?(?:e[+-]\d+)?)"
    r"|(?P<function>(?:max|min|exp|tanh|sign)(?=\())"
    rf"|(?P<words>(?:[a-zß-ɏ]{{3,}}|{_LETTER}+)(?: (?:[a-zß-ɏ]{{2,}}|{_LETTER}+))*(?: (?=[^=]))?)"
    r"|(?P<symbol>\S))"
    r"(?P<below>[₀-₉ᵢⱼₖₚₛ]*)(?P<above>[⁰¹²³⁴-⁹⁻⁺ᵖᵀ]*)"
)
_TIGHT = "()[]‖|/∂·∇+−"  # Browsers would stretch these, or space them as relations.

_INCHES = (5.0, 3.7)  # Its lettering is legible both at a phone's width and at half a page's.
# Text stays text, for the browser to set in its own fonts. The salt makes pages repeatable.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "zerogap", "font.size": 10.5}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def render(document: Document, *, whole_page: bool) -> str:
    """A complete page, or else an element for a notebook."""
    with in_language(document.language):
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
    environment.globals.update(tr=tr, WIDTH=controls.WIDTH, HEIGHT=controls.HEIGHT)
    return environment.get_template("report.html")


def _runs(blocks: list[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbouring blocks of one kind, with its name."""
    kinds = groupby(blocks, lambda block: Formula if isinstance(block, Equation) else type(block))
    return [(kind.__name__, list(run)) for kind, run in kinds]


def _svg(figure: Figure) -> str:
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas, text = matplotlib.figure.Figure(_INCHES), io.StringIO()
        figure.draw(canvas.add_subplot())
        # As the figure's own engine, it would have everything drawn twice.
        TightLayoutEngine(pad=0.4).execute(canvas)
        canvas.savefig(text, format="svg", metadata=_NO_METADATA, transparent=True)
    return "<svg" + text.getvalue().partition("<svg")[2]


def to_mathml(block: Formula | Equation) -> str:
    """One element for each part, so that a narrow screen can break the line between them."""
    if isinstance(block, Equation):
        parts = block.parts
    else:  # Where no operator follows a break, a gap sets the clauses apart.
        parts = [*re.sub("  (?![-+−=≤≥⇒→])", "␣  ", block.text).split("  ")]
    elements = (_row(part) if isinstance(part, str) else _matrix(part) for part in parts)
    return "".join(f"<math>{element}</math>" for element in elements)


def _matrix(grid: Grid) -> str:
    """The style sheet draws its brackets, since few phones have a font that can stretch them."""
    rows = ("".join(f"<mtd>{_row(entry)}</mtd>" for entry in row) for row in grid.rows)
    return f"<mtable>{''.join(f'<mtr>{row}</mtr>' for row in rows)}</mtable>"


def _row(clause: str) -> str:
    elements = []
    for token in _TOKEN.finditer(clause):
        element = _base(token)
        below, above = token["below"], token["above"]
        if below and above:
            element = f"<msubsup>{element}{_script(below)}{_script(above)}</msubsup>"
        elif below:
            element = f"<msub>{element}{_script(below)}</msub>"
        elif above:
            element = f"<msup>{element}{_script(above)}</msup>"
        elements.append(element)
    return f"<mrow>{''.join(elements)}</mrow>"


def _script(characters: str) -> str:
    if characters == "ᵀ":
        return "<mtext>T</mtext>"
    return _row(unicodedata.normalize("NFKC", characters))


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
    if symbol == "√":  # Some fonts for mathematics hang theirs below the line.
        return '<mtext class="root">√</mtext>'
    if symbol == "Σ":
        return '<mo lspace="0.1em" rspace="0.1em">∑</mo>'
    if symbol.isalpha():
        return f"<mi>{symbol}</mi>"
    if symbol in "+−=" and is_spaced:  # Not a sign, even at the start of a clause.
        return f'<mo form="infix">{symbol}</mo>'
    if symbol in _TIGHT:
        return f'<mo stretchy="false" lspace="0" rspace="0">{symbol}</mo>'
    return f"<mo>{escape(symbol)}</mo>"
