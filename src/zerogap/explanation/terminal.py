"""A document as plain text."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len

from zerogap.explanation.document import Block, Document, Facts, Formula, Table, cell
from zerogap.text import printable

_WIDTH, _INDENT, _GAP = 100, "    ", "  "


def render(document: Document) -> str:
    parts = [
        _heading(document.title, "="),
        _block(document.verdict),
        *map(_block, document.opening),
    ]
    for position, section in enumerate(document.sections, 1):
        parts += [
            "\n" + _heading(f"{position}. {section.title}", "-"),
            *map(_block, section.blocks),
        ]
    return "\n\n".join(filter(None, parts))


def _heading(title: str, rule: str) -> str:
    title = printable(title)
    return f"{title}\n{rule * min(cell_len(title), _WIDTH)}"


def _block(block: Block) -> str:
    match block:
        case str():
            return _wrapped(block)
        case Formula(text):
            between = f"\n{_INDENT * 2}" if len(text) > _WIDTH else " "
            return text and _INDENT + text.replace("  ", between)
        case Facts(values):
            width = max(map(cell_len, values))
            return "\n".join(f"{_INDENT}{k:<{width}}{_GAP}{cell(v)}" for k, v in values.items())
        case Table():
            return "\n\n".join(filter(None, [*_panels(block), _wrapped(block.caption, _INDENT)]))
    return ""  # Figures and sliders belong to the page.


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), _WIDTH, initial_indent=indent, subsequent_indent=indent
    ).rstrip()


def _panels(table: Table) -> Iterator[str]:
    """The table in as many pieces as the width requires, each with the first column."""
    first, *others = (_column(table, k, numeric) for k, numeric in enumerate(table.numeric))
    lines = first
    for column in others:
        if lines is not first and cell_len(_INDENT + lines[0] + _GAP + column[0]) > _WIDTH:
            yield _joined(lines)
            lines = first
        lines = [line + _GAP + entry for line, entry in zip(lines, column, strict=True)]
    yield _joined(lines)


def _joined(lines: list[str]) -> str:
    return "\n".join(_INDENT + line.rstrip() for line in lines)


def _column(table: Table, position: int, numeric: bool) -> list[str]:
    entries = [cell(row[position]) for row in [table.header, *table.rows]]
    width = max(map(cell_len, entries))
    spaces = [" " * (width - cell_len(entry)) for entry in entries]
    lines = [s + e if numeric else e + s for e, s in zip(entries, spaces, strict=True)]
    if table.totals:
        lines.insert(-table.totals, "-" * width)
    return [lines[0], "-" * width, *lines[1:]]
