"""A document as plain text."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from zerogap.explanation.document import (
    Block,
    Document,
    Equation,
    Facts,
    Formula,
    Grid,
    Table,
    cell,
)
from zerogap.language import in_language
from zerogap.text import printable

_WIDTH, _INDENT, _GAP = 100, "    ", "  "


def render(document: Document) -> str:
    with in_language(document.language):
        parts = [
            _heading(document.title, "="),
            _block(document.verdict),
            *map(_block, document.opening),
        ]
        bodies = [(section.title, _body(section.blocks)) for section in document.sections]
    for position, (title, body) in enumerate((each for each in bodies if each[1]), 1):
        parts += ["\n" + _heading(f"{position}. {title}", "-"), body]
    return "\n\n".join(filter(None, parts))


def _body(blocks: Sequence[Block]) -> str:
    """Equations of one line each, in a run, have no blank lines between them."""
    text, was_line = "", False
    for block in blocks:
        if written := _block(block):
            is_line = isinstance(block, Formula | Equation) and "\n" not in written
            text += ("\n" if is_line and was_line else "\n\n") + written
            was_line = is_line
    return text.lstrip("\n")


def _heading(title: str, rule: str) -> str:
    title = printable(title)
    return f"{title}\n{rule * min(cell_len(title), _WIDTH)}"


def _block(block: Block) -> str:
    match block:
        case str():
            return _wrapped(block)
        case Formula(text):
            return _filled(text.split("  "), _INDENT, _INDENT * 2)
        case Equation():
            return _equation(block.parts)
        case Facts(values):
            width = max(map(cell_len, values))
            lines = (f"{set_cell_size(k, width)}{_GAP}{cell(v)}" for k, v in values.items())
            return _joined(list(lines))
        case Table():
            return "\n\n".join(filter(None, [*_panels(block), _wrapped(block.caption, _INDENT)]))
    return ""  # Figures and controls belong to the page.


def _wrapped(text: str, indent: str = "") -> str:
    return _filled(printable(text).split(" "), indent, indent)


def _filled(words: Iterable[str], indent: str, hanging: str) -> str:
    """By the width on a terminal, where a Korean syllable takes two cells."""
    lines: list[str] = []
    for word in filter(None, words):
        if lines and cell_len(f"{lines[-1]} {word}") <= _WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append((hanging if lines else indent) + word)
    return "\n".join(lines)


def _equation(parts: Sequence[str | Grid]) -> str:
    """Its parts side by side, each about the middle line of the tallest matrix beside it."""
    if all(isinstance(part, str) for part in parts):
        return _filled(map(str, parts), _INDENT, _INDENT * 2)
    bands: list[list[list[str]]] = [[]]
    for box in ([part] if isinstance(part, str) else _matrix(part) for part in parts):
        if bands[-1] and sum(len(each[0]) + 1 for each in [*bands[-1], box]) > _WIDTH:
            bands.append([])
        bands[-1].append(box)
    return "\n\n".join(map(_side_by_side, bands))


def _matrix(grid: Grid) -> list[str]:
    rows = [[entry.replace("  ", " ") for entry in row] for row in grid.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    edges = ["[]"] if len(rows) == 1 else ["⎡⎤", *["⎢⎥"] * (len(rows) - 2), "⎣⎦"]
    return [
        edge[0] + _GAP.join(map(str.rjust, row, widths)) + edge[1]
        for edge, row in zip(edges, rows, strict=True)
    ]


def _side_by_side(boxes: list[list[str]]) -> str:
    height, columns = max(map(len, boxes)), []
    for box in boxes:
        blank, above = " " * len(box[0]), (height - len(box)) // 2
        columns.append([blank] * above + box + [blank] * (height - above - len(box)))
    return _joined([" ".join(line) for line in zip(*columns, strict=True)])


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
