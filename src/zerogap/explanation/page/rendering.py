"""The template, and the figures as SVG."""

import io
import warnings
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.figure
import matplotlib.style
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from zerogap.explanation.document import Document, Figure
from zerogap.explanation.page.mathml import to_mathml
from zerogap.explanation.wording import cell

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
        loader=FileSystemLoader(Path(__file__).parent),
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
