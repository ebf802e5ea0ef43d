"""`zerogap compare`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from zerogap.cli.options import Words
from zerogap.errors import InputError
from zerogap.formats.atomic import replacing, require_writable

_FORMATS = {".md": "markdown", ".html": "html", ".htm": "html", ".tex": "latex"}
_NOT_WRITTEN = {".doc", ".docx", ".odt", ".rtf", ".pdf", ".xls", ".xlsx", ".ods", ".csv", ".json"}
Levels = Annotated[tuple[float, ...], Parameter(consume_multiple=True, negative="--no-stars")]


def compare(
    *models: Path,
    names: Words = None,
    terms: Words = None,
    labels: Words = None,
    digits: int = 3,
    stars: Levels = (0.1, 0.05, 0.01),
    statistic: Literal["se", "t", "p", "ci"] = "se",
    title: str | None = None,
    to: Literal["text", "markdown", "html", "latex"] | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    plot: Path | None = None,
) -> None:
    """Set least-squares models side by side, in a table for a paper.

    Parameters
    ----------
    models
        The .zg files.
    names
        A heading for each model, with spaces between. By default, (1), (2) and so on.
    terms
        The coefficients to show, in order, with spaces between. By default, all.
    labels
        NAME=LABEL, for each coefficient, response or effect that is to be shown otherwise.
    digits
        The decimal places.
    stars
        The p-values below which a coefficient has one more star.
    statistic
        Below each coefficient: its standard error, t, p-value or 95% interval.
    title
        The caption.
    to
        The format. By default, that of the output's extension, or else text.
    output
        Write the table to this file.
    plot
        Draw the coefficients and their intervals in this PNG, SVG or PDF file.
    """
    from zerogap.formats.zg import load_model
    from zerogap.inference import comparison

    require_writable(output, *models)
    require_writable(plot, *models, *filter(None, [output]))
    if (ending := output.suffix.lower() if output else "") in _NOT_WRITTEN:
        raise InputError(
            f"{output} names a format that is not written. Choose .txt, .md or .tex; or .html, "
            "which word processors and spreadsheets open."
        )
    if names and not len(names) == len(set(names)) == len(models):
        raise InputError(f"--names needs a different heading for each of {len(models)} model(s).")
    loaded = [load_model(path) for path in models]
    fits = comparison.inferences_of(dict(zip(names, loaded, strict=True)) if names else loaded)
    shown = _labels(labels or (), [name for fit in fits.values() for name in fit.names])
    table = comparison.compare(
        fits,
        terms=terms,
        labels=shown,
        digits=digits,
        stars=stars,
        statistic=statistic,
        title=title,
    )
    text = getattr(table, f"as_{to or _FORMATS.get(ending, 'text')}")()
    if plot:
        _draw(plot, fits, terms, shown)
    if output is None:
        print(text)
        return
    with replacing(output) as file:
        file.write(f"{text}\n".encode())


def _labels(entries: tuple[str, ...], known: list[str]) -> dict[str, str]:
    """A name may itself hold an equals sign, as bs(a, df=4)[1] does, and so may a label."""
    labels = {}
    for entry in entries:
        if "=" not in entry:
            raise InputError(f"--labels takes NAME=LABEL, not {entry!r}.")
        starts = [name for name in known if entry.startswith(f"{name}=")]
        name = max(starts, key=len, default=entry.partition("=")[0])
        labels[name] = entry[len(name) + 1 :]
    return labels


def _draw(path: Path, fits: object, terms: tuple[str, ...] | None, labels: dict[str, str]) -> None:
    from zerogap.explanation.coefficients import draw_coefficients
    from zerogap.explanation.report import require_report_extra

    if (kind := path.suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise InputError(f"--plot takes a .png, .svg or .pdf file, not {path}.")
    require_report_extra()
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    draw_coefficients(figure.subplots(), fits, terms, labels)
    with replacing(path) as file:
        figure.savefig(file, format=kind, dpi=200)
