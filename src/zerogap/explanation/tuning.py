"""How the settings were chosen, or scored, by cross-validation."""

from functools import partial
from typing import Any

from zerogap.explanation.document import Block, Figure, Section, Table
from zerogap.explanation.drawing import heat_map
from zerogap.explanation.wording import counted, number
from zerogap.tuning.search import Search


def sections(search: Search | None) -> list[Section]:
    if search is None:
        return []
    shown, folds = search.shown, counted(search.scores.shape[-1], "fold")
    best = ", ".join(f"{name} = {_text(value)}" for name, value in search.best.items())
    score = f"{search.measure} on the held-out rows is {number(shown.flat[search.best_index], 4)}"
    method = f"Each of {folds} was held out in turn, and predicted by a fit to the other rows."
    if shown.size == 1:
        return [Section("Cross-validation", [f"{method} The mean {score}."])]
    verdict = (
        f"{method} The best of {shown.size} settings is {best}, whose mean {score}. That is a "
        "little optimistic, since the same rows chose it. The model was then fitted to every row."
    )
    return [Section("Choosing the settings", [verdict, *_grid(search)])]


def _grid(search: Search) -> list[Block]:
    down, *others = [(name, list(map(_text, values))) for name, values in search.axes.items()]
    across = others[0] if others else ("", [search.measure])
    values = search.shown.reshape(len(down[1]), -1)
    caption = f"The mean {search.measure} on held-out rows, by {' and '.join(search.axes)}."
    rows = [
        [name, *(number(value, 4) for value in row)]
        for name, row in zip(down[1], values, strict=True)
    ]
    return [
        Figure(partial(heat_map, values=values, across=across, down=down), caption),
        Table([" \\ ".join(search.axes), *across[1]], rows, caption),
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.5g}"
