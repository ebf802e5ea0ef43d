"""`zerogap example`: something to try the other commands on."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from zerogap import datasets
from zerogap.formats.atomic import replacing, require_unclaimed
from zerogap.text import printable

_ABOUT = {
    "houses": ("price", "four made-up houses"),
    "penguins": ("species", "344 penguins (CC0; Kristen Gorman and the Palmer Station LTER)"),
}


def example(
    name: datasets.Name = "penguins",
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o", allow_leading_hyphen=True)] = None,
) -> None:
    """Write one of the bundled tables to a CSV file.

    Parameters
    ----------
    name
        The table.
    output
        The file, or - for standard output. By default NAME.csv, unless another file has that name.
    """
    content = datasets.path(name).read_bytes()
    if output == "-":
        sys.stdout.write(content.decode())
        return
    path = Path(output or f"{name}.csv")
    if output is None:
        require_unclaimed(path, content, "-o")
    with replacing(path) as file:
        file.write(content)
    target, about = _ABOUT[name]
    print(printable(f"Wrote {path}: {about}."))
    print(printable(f"Try: zerogap fit {path} --target {target}"))
