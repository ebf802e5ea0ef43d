"""`zg.compare`: several regressions side by side, as a paper shows them."""

import html
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from rich.cells import cell_len, set_cell_size

from zerogap.errors import InputError
from zerogap.fitted import as_fitted
from zerogap.inference.covariance import classical
from zerogap.inference.estimates import Estimates
from zerogap.inference.formula_result import FormulaResult
from zerogap.inference.instruments import WEAK_BELOW
from zerogap.inference.result import Inference
from zerogap.inference.summary import listed
from zerogap.inference.within import WithinInference
from zerogap.least_squares.model import LeastSquaresModel
from zerogap.params import is_finite, is_whole, require, require_choice
from zerogap.text import for_stdout, latex, markdown, printable

Statistic = Literal["se", "t", "p", "ci"]

_BELOW = {
    "se": "Standard errors in parentheses.",
    "t": "t statistics in parentheses.",
    "p": "p-values in parentheses.",
    "ci": "95% confidence intervals in brackets.",
}
_MAX_DIGITS = 15  # float64 holds no more.
_MAX_ZEROS = 6  # After the point; a smaller number is written with an exponent.


class Cell(NamedTuple):
    text: str = ""
    stars: str = ""
    is_number: bool = False


class Row(NamedTuple):
    label: str
    cells: Sequence[Cell]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """A table with a column for each model. It prints as text, and shows as HTML in a notebook.

    Names and labels are escaped in every format. `to_html`, `to_markdown` and `to_latex` are other
    names for the `as_` methods.

    Attributes
    ----------
    title : str or None
        The caption.
    head : tuple
        The rows that name the models and their responses.
    sections : tuple
        The rows of the coefficients, of the absorbed effects, and of the fits as wholes.
    notes : tuple of str
        What the parentheses hold, and any warning about a model.
    stars : tuple of float
        The p-values below which a coefficient has one star, two, and so on.

    Examples
    --------
    >>> import zerogap as zg
    >>> zg.compare([zg.ols("price ~ area", zg.datasets.houses())]).notes
    ('Standard errors in parentheses.',)
    """

    title: str | None
    head: tuple[Row, ...]
    sections: tuple[tuple[Row, ...], ...]
    notes: tuple[str, ...]
    stars: tuple[float, ...]

    def as_text(self) -> str:
        """The table as plain text.

        Returns
        -------
        str
            Aligned for a fixed-width font.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.compare([zg.ols("price ~ area", zg.datasets.houses())]).as_text().split()[:2]
        ['(1)', 'price']
        """

        def texts(row: Row) -> list[str]:
            """Stars and closing brackets hang to the right of the digits."""
            hang = max(len(self.stars), 1)
            return [row.label] + [
                text + stars.ljust(hang - (is_number and text.endswith((")", "]"))))
                for text, stars, is_number in row.cells
            ]

        parts = [list(map(texts, rows)) for rows in (self.head, *self.sections)]
        first, *widths = (max(map(cell_len, column)) for column in zip(*chain(*parts), strict=True))
        lines = [self.title, ""] if self.title else []
        for label, *cells in chain.from_iterable([*part, ["-"]] for part in parts):
            padded = (
                " " * (n - cell_len(cell)) + cell for cell, n in zip(cells, widths, strict=False)
            )
            line = "  ".join([set_cell_size(label, first), *padded]).rstrip()
            lines.append(line if cells else "-" * (first + sum(widths) + 2 * len(widths)))
        return "\n".join([*lines, *self._notes()])

    def as_markdown(self) -> str:
        """The table as Markdown.

        Returns
        -------
        str
            A pipe table, and its notes.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.compare([zg.ols("price ~ area", zg.datasets.houses())]).as_markdown().split("\\n")[0]
        '|  | (1) |'
        """
        head, *body = (
            [markdown(row.label), *(markdown(text + stars) for text, stars, _ in row.cells)]
            for row in chain(self.head, *self.sections)
        )
        rows = [head, [":--"] + [":-:"] * (len(head) - 1), *body]
        title = [f"**{markdown(self.title)}**"] if self.title else []
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return "\n\n".join([*title, table, markdown(" ".join(self._notes()))])

    def as_html(self) -> str:
        """The table as HTML.

        Returns
        -------
        str
            One ``table``, which needs no style sheet.

        Examples
        --------
        >>> import zerogap as zg
        >>> zg.compare([zg.ols("price ~ area", zg.datasets.houses())]).as_html().count("<table")
        1
        """

        def cell(tag: str, text: str, stars: str = "", align: str = "center") -> str:
            content = html.escape(text) + (f"<sup>{stars}</sup>" if stars else "")
            return f'<{tag} style="text-align:{align};padding:0.1em 0.6em">{content}</{tag}>'

        def group(name: str, tag: str, rows: Iterable[Row]) -> str:
            lines = (
                f"<tr>{cell('th', label, align='left')}"
                + "".join(cell(tag, text, stars) for text, stars, _ in cells)
                + "</tr>"
                for label, cells in rows
            )
            return "\n".join([f'<{name} style="border-bottom:1px solid">', *lines, f"</{name}>"])

        notes, width = html.escape(" ".join(self._notes())), len(self.head[0].cells) + 1
        parts = [  # The classes keep a notebook from reading dollar signs as mathematics.
            '<table class="tex2jax_ignore mathjax_ignore" '
            'style="border-collapse:collapse;border-top:2px solid">',
            *([f"<caption>{html.escape(self.title)}</caption>"] if self.title else []),
            group("thead", "th", self.head),
            *(group("tbody", "td", rows) for rows in self.sections),
            f'<tfoot><tr><td colspan="{width}" style="text-align:left">{notes}</td></tr></tfoot>',
        ]
        return "\n".join([*parts, "</table>"])

    def as_latex(self, label: str | None = None) -> str:
        r"""The table as LaTeX, which needs no package.

        Parameters
        ----------
        label : str, optional
            The key for ``\ref``, such as "tab:main". It needs a `title`.

        Returns
        -------
        str
            A ``table`` environment, with its caption and its notes.

        Examples
        --------
        >>> import zerogap as zg
        >>> table = zg.compare([zg.ols("price ~ area", zg.datasets.houses())], title="Prices")
        >>> print(table.as_latex("tab:prices").split("\n")[2])
        \caption{Prices}\label{tab:prices}
        """
        if label is not None:
            is_key = label.isascii() and all(mark.isalnum() or mark in ":._-" for mark in label)
            require("label", label, is_key, "letters, digits and the marks :._-")
            require("label", label, self.title, "left out, or else the table given a title")
        caption = [f"\\caption{{{latex(self.title)}}}"] if self.title else []
        lines = [
            r"\begin{table}[htbp]",
            r"\centering",
            *(line + (f"\\label{{{label}}}" if label else "") for line in caption),
            f"\\begin{{tabular}}{{l{'c' * len(self.head[0].cells)}}}",
            r"\hline\hline",
        ]
        for rows in (self.head, *self.sections):
            for name, cells in rows:
                lines.append(" & ".join([latex(name), *map(_latex_cell, cells)]) + r" \\")
            lines.append(r"\hline")
        key = ", ".join(f"$^{{{marks}}}p<{level:g}$" for marks, level in self._levels())
        notes = " ".join([*map(latex, self.notes), *([f"{key}."] if key else [])])
        ending = [r"\end{tabular}", r"\par\smallskip", f"{{\\footnotesize {notes}\\par}}"]
        return "\n".join([*lines, r"\hline", *ending, r"\end{table}"])

    def __repr__(self) -> str:
        return for_stdout(Comparison.as_text, self)

    _repr_html_ = to_html = as_html
    to_markdown, to_latex = as_markdown, as_latex

    def _levels(self) -> list[tuple[str, float]]:
        return [("*" * count, level) for count, level in enumerate(self.stars, 1)]

    def _notes(self) -> list[str]:
        key = ", ".join(f"{marks} p < {level:g}" for marks, level in self._levels())
        return [*self.notes, *([key] if key else [])]


def _latex_cell(cell: Cell) -> str:
    text = latex(cell.text).replace("-", "$-$") if cell.is_number else latex(cell.text)
    return text + (f"$^{{{cell.stars}}}$" if cell.stars else "")


def compare(
    fits: Any,
    *,
    terms: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    stars: bool | Sequence[float] | None = True,
    statistic: Statistic = "se",
    title: str | None = None,
) -> Comparison:
    """Set least-squares fits side by side.

    Parameters
    ----------
    fits : list of fits, or dict of str to fit
        Results of `zg.ols`, or other least-squares models. A dictionary's keys head the columns.
    terms : str or list of str, optional
        The coefficients to show, in order; by default, all. A category's name stands for all its
        levels, and a spline's for all its columns.
    labels : dict of str to str, optional
        Text to show in place of the names of coefficients, responses and effects.
    digits : int, default=3
        The decimal places. A number that would round to zero gets more.
    stars : bool or list of float, default=True
        The p-values below which a coefficient has one more star. True is 0.1, 0.05 and 0.01.
    statistic : {"se", "t", "p", "ci"}, default="se"
        What stands below each coefficient. "ci" is its 95% confidence interval.
    title : str, optional
        The caption.

    Returns
    -------
    Comparison
        It prints as text, and converts to Markdown, HTML or LaTeX.

    Examples
    --------
    >>> import zerogap as zg
    >>> data, formula = zg.datasets.penguins(), "body_mass_g ~ flipper_length_mm"
    >>> fits = [zg.ols(formula, data), zg.ols(formula + " | species", data)]
    >>> print(zg.compare(fits, terms="flipper_length_mm", labels={"body_mass_g": "Mass"}, digits=2))
                                 (1)           (2)
                                Mass          Mass
    -------------------------------------------------
    flipper_length_mm          49.69***      40.71***
                               (1.52)        (3.07)
    -------------------------------------------------
    species fixed effects         No           Yes
    -------------------------------------------------
    Observations                 342           342
    R²                          0.76          0.78
    Adjusted R²                 0.76          0.78
    Within R²                                 0.34
    Standard errors        Classical     Classical
    -------------------------------------------------
    Standard errors in parentheses.
    * p < 0.1, ** p < 0.05, *** p < 0.01
    """
    require("digits", digits, is_whole(digits, 0) and digits <= _MAX_DIGITS, "from 0 to 15")
    require_choice("statistic", statistic, tuple(_BELOW))
    models, levels, shown = inferences_of(fits), _star_levels(stars), labeller(labels)
    inferences = list(models.values())
    names = chosen_terms(inferences, terms)
    figures = [_figures(fit, digits, levels, statistic) for fit in inferences]
    coefficients = tuple(
        Row(label, [own.get(name, (Cell(), Cell()))[line] for own in figures])
        for name in names
        for line, label in enumerate([shown(name), ""])
    )
    absorbed = [fit.effect_names if isinstance(fit, WithinInference) else () for fit in inferences]
    effects = tuple(
        Row(
            f"{shown(name)} fixed effects",
            [Cell("Yes" if name in own else "No") for own in absorbed],
        )
        for name in dict.fromkeys(chain(*absorbed))
    )
    facts = [dict(_facts(fit, digits, shown)) for fit in inferences]
    wholes = tuple(
        Row(label, [own.get(label, Cell()) for own in facts])
        for label in dict.fromkeys(chain(*sorted(facts, key=len, reverse=True)))
    )
    head = (
        Row("", [Cell(printable(name)) for name in models]),
        Row("", [Cell(shown(fit.target)) for fit in inferences]),
    )
    sections = tuple(filter(None, (coefficients, effects, wholes)))
    notes = (_BELOW[statistic], *_warnings(models, names))
    return Comparison(title and printable(title), head, sections, notes, levels)


@runtime_checkable
class HoldsResult(Protocol):
    """A table's model with absorbed effects, instruments or lags."""

    @property
    def result(self) -> FormulaResult: ...


def inferences_of(fits: Any) -> dict[str, Estimates]:
    """By the names of their columns."""
    if isinstance(fits, Mapping):
        named = {str(name): fit for name, fit in fits.items()}
    else:
        each = fits if isinstance(fits, list | tuple | Iterator | ValuesView) else [fits]
        named = {f"({number})": fit for number, fit in enumerate(each, 1)}
    if not named:
        raise InputError("Give at least one fit.")
    return {name: _inference_of(name, fit) for name, fit in named.items()}


def _inference_of(name: str, fit: object) -> Estimates:
    if isinstance(fit, Estimates):
        return fit
    if isinstance(fit, FormulaResult | HoldsResult):
        return (fit.result if isinstance(fit, HoldsResult) else fit).inference
    fitted = as_fitted(fit)
    if fitted.inference is not None:
        return fitted.inference
    if not isinstance(fitted.core, LeastSquaresModel):
        raise InputError(f"Model {name} has no standard errors: it is {fitted.spec.name}.")
    return classical(fitted.core, fitted.features.names, *(fitted.features.targets or ())[:1])


def chosen_terms(fits: Sequence[Estimates], terms: str | Sequence[str] | None) -> list[str]:
    """The coefficients' names. By default the intercept comes last, as is usual in a paper."""
    known = list(dict.fromkeys(name for fit in fits for name in fit.names))
    if terms is None:
        return sorted(known, key="Intercept".__eq__)
    chosen = []
    for term in [terms] if isinstance(terms, str) else terms:
        found = [name for name in known if term in (name, re.sub(r"\[.*?\](?=:|$)", "", name))]
        if not found:
            raise InputError(f"No model has the term {term!r}. They have: {listed(known)}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def labeller(labels: Mapping[str, str] | None) -> Callable[[str], str]:
    """A name as it is to be shown."""
    require("labels", labels, isinstance(labels, Mapping | None), "a dictionary of names to labels")
    return lambda name: printable(str((labels or {}).get(name, name)))


def _star_levels(stars: Any) -> tuple[float, ...]:
    if isinstance(stars, bool | None):
        return (0.1, 0.05, 0.01) if stars else ()
    levels = list(stars) if isinstance(stars, Iterable) else [stars]
    are_levels = all(is_finite(level) and 0 < level < 1 for level in levels)
    require("stars", stars, are_levels, "True, False or a list of p-values, such as [0.05, 0.01]")
    return tuple(sorted(set(levels), reverse=True))


def _figures(
    fit: Estimates, digits: int, levels: Sequence[float], statistic: str
) -> dict[str, tuple[Cell, Cell]]:
    """Each coefficient, and what stands below it."""
    if statistic == "ci":
        below = [f"[{_number(low, digits)}, {_number(up, digits)}]" for low, up in fit.conf_int()]
    elif statistic == "p":
        least = 10.0 ** -max(digits, 1)
        below = [f"({'<' * int(p < least)}{_number(max(p, least), digits)})" for p in fit.pvalues]
    else:
        below = [f"({_number(x, digits)})" for x in (fit.bse if statistic == "se" else fit.tvalues)]
    stars = ["*" * sum(bool(p < level) for level in levels) for p in fit.pvalues]
    return {
        name: (Cell(_number(value, digits), marks, True), Cell(text, "", True))
        for name, value, marks, text in zip(fit.names, fit.params, stars, below, strict=True)
    }


def _number(value: float, digits: int) -> str:
    if not math.isfinite(value):
        return "n/a"
    if value == 0 or round(value, digits):
        return f"{value + 0:.{digits}f}"
    zeros = -math.floor(math.log10(abs(value))) - 1
    return f"{value:.{zeros + 2}f}" if zeros <= _MAX_ZEROS else f"{value:.1e}"


def _facts(fit: Estimates, digits: int, shown: Callable[[str], str]) -> Iterator[tuple[str, Cell]]:
    figures = {}
    if isinstance(fit, Inference):
        figures = {"R²": fit.rsquared, "Adjusted R²": fit.rsquared_adj}
    if isinstance(fit, WithinInference):
        if fit.effect_names:
            figures["Within R²"] = fit.rsquared_within
        if fit.instrument_tests:
            for name, test in fit.first_stage_wald.items():
                figures[f"First-stage F, {shown(name)}"] = test.fvalue
    yield "Observations", Cell(f"{fit.nobs:,.12g}")
    for label, value in figures.items():
        yield label, Cell(_number(round(value, max(digits, 2)), max(digits, 2)), "", True)
    yield "Standard errors", Cell(_errors(fit, shown))
    if fit.n_clusters:
        yield "Clusters", Cell("; ".join(f"{count:,}" for count in fit.n_clusters))


def _errors(fit: Estimates, shown: Callable[[str], str]) -> str:
    if fit.n_clusters:
        names = " & ".join(map(shown, fit.cluster_names))
        kind = "Clustered" if fit.cov_type == "cluster" else fit.cov_type
        return f"{kind}: {names}" if names else kind
    if isinstance(fit, Inference) and fit.maxlags is not None:
        return f"{'Driscoll-Kraay' if fit.cov_type == 'DK' else 'Newey-West'} ({fit.maxlags})"
    return "Classical" if fit.cov_type == "nonrobust" else fit.cov_type


def _warnings(models: Mapping[str, Estimates], names: Sequence[str]) -> Iterator[str]:
    is_blank = False
    for heading, fit in models.items():
        is_blank |= any(
            math.isnan(sd) for at, sd in zip(fit.names, fit.bse, strict=True) if at in names
        )
        certificate, tests = fit.model.certificate, None
        if isinstance(fit, WithinInference):
            certificate, tests = fit.certificate, fit.instrument_tests
        if certificate is not None and not certificate.ok:
            yield f"The fit of {printable(heading)} is not proved optimal."
        if tests and tests.least_f < WEAK_BELOW:
            yield f"The instruments of {printable(heading)} are weak."
        if not (fit.has_constant or (isinstance(fit, WithinInference) and fit.effect_names)):
            yield f"{printable(heading)} has no constant, so its R² is uncentred."
    if is_blank:
        yield "n/a: the data do not determine the figure."
