"""The regression table, for a terminal, a notebook, Markdown, LaTeX or a data frame."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from rich.cells import cell_len, set_cell_size

from zerogap.arrays import Floats
from zerogap.language import tr
from zerogap.text import for_stdout, latex, markdown, printable

if TYPE_CHECKING:
    import pandas as pd

    from zerogap.inference.estimates import Estimates
    from zerogap.inference.result import Inference

Rows = Sequence[Sequence[str]]

_NAMED_COLUMNS = 20  # A note names so many, and counts the rest.


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The regression table. It prints as text, and shows as HTML in a notebook.

    `to_html`, `to_markdown` and `to_latex` are other names for the `as_` methods.

    Attributes
    ----------
    title : str
        It names the response.
    facts : tuple of (str, str)
        The label and value of each figure above the table.
    names : tuple of str
        The table's rows.
    columns : dict of str to ndarray
        The coefficients, errors, statistics, p-values and confidence limits.
    notes : tuple of str
        Why any figure is missing, then the certificate.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
    >>> dict(fit.summary().facts)["R²"]
    '0.806 (adjusted 0.805)'
    """

    title: str
    facts: tuple[tuple[str, str], ...]
    names: tuple[str, ...]
    columns: dict[str, Floats]
    notes: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """The coefficient table, unrounded.

        Returns
        -------
        pandas.DataFrame
            With a row for each coefficient.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.summary().to_frame().shape
        (3, 6)
        """
        import pandas as pd

        return pd.DataFrame(self.columns, index=list(self.names))

    def as_text(self) -> str:
        """The summary as plain text.

        Returns
        -------
        str
            Aligned for a fixed-width font.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.summary().as_text().splitlines()[0]
        'Least squares of body_mass_g'
        """
        width = max(len(label) for label, _ in self.facts)
        facts = [f"{label:{width}}  {value}" for label, value in self.facts]
        rows = self._rows()
        first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
        table = [
            "  ".join([set_cell_size(name, first), *map(str.rjust, cells, widths)])
            for name, *cells in rows
        ]
        table.insert(1, "-" * cell_len(table[0]))
        parts = [[self.title], facts, table, self.notes]
        return "\n\n".join("\n".join(part) for part in parts)

    def as_markdown(self) -> str:
        r"""The summary as Markdown.

        Returns
        -------
        str
            With a pipe table. Names are escaped.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.summary().as_markdown().splitlines()[0]
        '**Least squares of body\\_mass\\_g**'
        """
        head, *body = ([markdown(cell) for cell in row] for row in self._rows())
        table = [head, [":--"] + ["--:"] * len(self.columns), *body]
        parts = [
            f"**{markdown(self.title)}**",
            "\n".join(f"- {label}: {markdown(value)}" for label, value in self.facts),
            "\n".join(f"| {' | '.join(row)} |" for row in table),
            *map(markdown, self.notes),
        ]
        return "\n\n".join(parts)

    def as_html(self) -> str:
        """The summary as HTML.

        Returns
        -------
        str
            One ``div``. Names are escaped.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.summary().as_html().count("<table>")
        2
        """

        def table(rows: Rows, head: str = "") -> str:
            lines = (
                f'<tr><th style="text-align:left">{html.escape(label)}</th>'
                + "".join(f"<td>{html.escape(cell)}</td>" for cell in cells)
                + "</tr>"
                for label, *cells in rows
            )
            return f"<table>{head}<tbody>{''.join(lines)}</tbody></table>"

        labels, *body = self._rows()
        head = "".join(f"<th>{html.escape(label)}</th>" for label in labels)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return (  # The classes keep a notebook from reading dollar signs as mathematics.
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"{table(self.facts)}{table(body, f'<thead><tr>{head}</tr></thead>')}{notes}</div>"
        )

    def as_latex(self) -> str:
        """The summary as LaTeX.

        Returns
        -------
        str
            Two ``tabular`` environments, which need no package. Names are escaped.

        Examples
        --------
        >>> import zerogap as zg
        >>> fit = zg.ols("body_mass_g ~ flipper_length_mm + sex", zg.datasets.penguins())
        >>> fit.summary().as_latex().count("begin{tabular}")
        2
        """

        def table(layout: str, *sections: Rows) -> str:
            parts = (
                "".join(" & ".join(map(latex, row)) + " \\\\\n" for row in rows) + "\\hline\n"
                for rows in sections
            )
            return f"\\begin{{tabular}}{{{layout}}}\n\\hline\n{''.join(parts)}\\end{{tabular}}"

        head, *body = self._rows()
        tables = table("ll", self.facts), table("l" + "r" * len(self.columns), [head], body)
        return "\n\n".join([f"\\textbf{{{latex(self.title)}}}", *tables, *map(latex, self.notes)])

    def __repr__(self) -> str:
        return for_stdout(Summary.as_text, self)

    _repr_html_ = to_html = as_html
    to_markdown, to_latex = as_markdown, as_latex

    def _rows(self) -> list[list[str]]:
        formats = ".6g", ".6g", ".3f", ".3g", ".6g", ".6g"
        body = (
            [printable(name), *map(_number, values, formats)]
            for name, *values in zip(self.names, *self.columns.values(), strict=True)
        )
        return [["", *self.columns], *body]


def coefficient_columns(fit: "Estimates", alpha: float) -> dict[str, Floats]:
    letter, (low, high) = "t" if fit.use_t else "z", fit.conf_int(alpha).T
    return {
        "coef": fit.params,
        "std err": fit.bse,
        letter: fit.tvalues,
        f"P>|{letter}|": fit.pvalues,
        f"[{alpha / 2:g}": low,
        f"{1 - alpha / 2:g}]": high,
    }


def summarise(fit: "Inference", alpha: float) -> Summary:
    columns = coefficient_columns(fit, alpha)
    title = f"Least squares of {printable(fit.target)}"
    return Summary(
        title, _facts(fit), fit.names, columns, (*notes_on(fit), str(fit.model.certificate))
    )


def _facts(fit: "Inference") -> tuple[tuple[str, str], ...]:
    dropped = f" ({fit.n_dropped} with missing values dropped)" if fit.n_dropped else ""
    share = f"{_number(fit.rsquared, '.3f')} (adjusted {_number(fit.rsquared_adj, '.3f')})"
    deviation = _number(math.sqrt(fit.scale), ".6g")
    errors = {
        "nonrobust": "classical",
        "cluster": f"clustered, in {' and '.join(map(str, fit.n_clusters))} clusters",
        "HAC": f"Newey-West (HAC), {fit.maxlags} lags",
        "NW": f"Newey-West, {fit.maxlags} lags",
        "DK": f"Driscoll-Kraay, {fit.maxlags} lags",
    }
    errors |= {kind: f"{errors['cluster']} ({kind})" for kind in ("CR2", "CR3")}
    if fit.df_params is not None and fit.use_t and len(known := fit.df_params[fit.df_params > 0]):
        ends = " to ".join(dict.fromkeys(f"{df:.1f}" for df in (known.min(), known.max())))
        errors["CR2"] += f", with {ends} degrees of freedom"
    return (
        ("observations", f"{fit.nobs:.12g}{dropped}"),
        ("R²" if fit.has_constant else "uncentred R²", share),
        ("residual deviation", f"{deviation} on {fit.df_resid:.12g} degrees of freedom"),
        ("overall test", "not available" if math.isnan(fit.fvalue) else str(fit.overall)),
        ("log-likelihood", f"{fit.llf:.2f} (AIC {fit.aic:.2f}, BIC {fit.bic:.2f})"),
        ("standard errors", errors.get(fit.cov_type, f"robust ({fit.cov_type})")),
    )


def notes_on(fit: "Inference") -> list[str]:
    """Why each figure that is missing is so."""
    notes = [dependence_note(fit.dependent_columns)] if fit.dependent_columns else []
    if fit.df_resid <= 0:
        return [*notes, tr("No degrees of freedom are left to estimate the errors from.")]
    if fit.is_exact:
        return [*notes, tr("The fit passes through every row, which leaves no errors to judge by.")]
    is_blank = np.isnan(fit.bse) & ~np.isnan(fit.params)
    directions = fit.centred.coefficient_directions()[len(fit.centred.theta) - len(fit.names) :]
    is_degenerate = fit.covariance.is_degenerate(directions)
    alone = tr("the estimate rests on a single row, whose own error no residual can show")
    if fit.n_clusters:
        alone = tr("the estimate rests on a single cluster, whose own error no residual can show")
    elif fit.cov_type == "DK":
        alone = tr("the estimate rests on a single period, whose own error no residual can show")
    vanishing = tr("the estimate has a variance that comes out as zero")
    if len(fit.n_clusters) > 1:
        vanishing = tr("the estimate has a variance that comes out as zero or negative")
    for chosen, reason in (is_degenerate, alone), (~is_degenerate, vanishing):
        if names := list(compress(fit.names, is_blank & chosen)):
            message = tr("No standard error for {names}: {reason}.")
            notes.append(message.format(names=listed(names), reason=reason))
    if fit.overall.df_denom <= 0:
        notes.append(tr("No overall test: the clusters are too few for so many slopes."))
    elif math.isnan(fit.overall.df_denom):
        notes.append(
            tr("No overall test: with so many slopes and clusters it is slow. Use f_test.")
        )
    elif fit.df_model and math.isnan(fit.fvalue):
        notes.append(tr("No overall test: the covariance of the slopes is not positive definite."))
    return notes


def dependence_note(names: Sequence[str]) -> str:
    return tr(
        "Dependent columns: {names}. The data do not determine their coefficients, so "
        "none is given.",
        names=listed(names),
    )


def listed(names: Sequence[str]) -> str:
    shown = (tr("Intercept") if name == "Intercept" else name for name in names[:_NAMED_COLUMNS])
    first = ", ".join(map(printable, shown))
    n_more = len(names) - _NAMED_COLUMNS
    return tr("{names} and {count} more", names=first, count=n_more) if n_more > 0 else first


def _number(value: float, form: str) -> str:
    if math.isnan(value):
        return "-"
    return format(value, ".4g" if form.endswith("f") and abs(value) >= 1e6 else form)
