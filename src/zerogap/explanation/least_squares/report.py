"""The report on a least-squares fit: what it says about the data, its derivation, things to try."""

from collections.abc import Iterator
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from zerogap.errors import InputError
from zerogap.explanation.document import (
    COEFFICIENTS_SHOWN,
    COLUMNS_SHOWN,
    Block,
    Cell,
    Column,
    Document,
    Facts,
    Figure,
    Section,
    Table,
    most_important,
    number,
    selection_note,
    sentences,
)
from zerogap.explanation.drawing import POINTS_DRAWN
from zerogap.explanation.least_squares import figures
from zerogap.explanation.least_squares.controls import controls
from zerogap.explanation.least_squares.derivation import LeastSquaresDerivation
from zerogap.explanation.least_squares.problem import TargetProblem
from zerogap.explanation.subject import Subject
from zerogap.inference.summary import dependence_note, notes_on
from zerogap.language import tr
from zerogap.least_squares.verify import verify

_FEWEST_PLOTTED = 10  # Fewer residuals show no pattern.


def report(subject: Subject, part: int | None, at: ArrayLike | None) -> Document:
    certificate = verify(subject.model, subject.X, subject.y, subject.weights)
    problem = TargetProblem(subject, part, at)
    facts: dict[str, Cell] = {
        tr("Loss at the fit"): problem.loss(problem.fit),
        tr("Scaled gradient"): number(certificate.gradient_norm, 2),
    }
    if certificate.rank is not None:
        facts[tr("Rank")] = certificate.rank
    if certificate.condition_number is not None:
        facts[tr("Condition number")] = number(certificate.condition_number, 3)
    opening: list[Block] = [Facts(facts), subject.summary(), *subject.which_target(problem.target)]
    obstacle = _why_no_inference(problem, certificate.ok)
    picture = Figure(partial(figures.fit, problem=problem), figures.fit_caption(problem))
    sections = [
        Section(tr("The fit"), [*_coefficients(problem, obstacle), picture]),
        Section(tr("Checking the residuals"), list(_diagnostics(problem, not obstacle))),
        *LeastSquaresDerivation(problem).sections(certificate.ok),
        Section(tr("Things to try"), list(controls(problem))),
    ]
    return Document(subject.title(), str(certificate), certificate.ok, opening, sections)


def _why_no_inference(problem: TargetProblem, is_optimal: bool) -> str:
    if not is_optimal:
        return tr("These are not the best coefficients for this data, so they get no intervals.")
    try:
        exact = problem.inference.is_exact
    except InputError as error:
        return tr(str(error))
    return (
        tr("The fit passes through every row, which leaves no errors to judge by.") if exact else ""
    )


def _coefficients(problem: TargetProblem, obstacle: str) -> Iterator[Block]:
    shown = problem.leading(COEFFICIENTS_SHOWN)
    which = selection_note(
        shown,
        len(problem.names),
        tr("Showing {shown:,} of {total:,} coefficients: those with the largest effects."),
    )
    model = problem.subject.model
    is_undetermined = np.isin(np.arange(1 + model.n_features), model.unidentified)
    is_undetermined = is_undetermined[-len(problem.names) :]
    columns: list[Column] = [
        (tr("term"), [problem.names[k] for k in shown]),
        (tr("coefficient"), np.where(is_undetermined, np.nan, problem.fit)[shown]),
    ]
    if obstacle:
        yield from (Table.of_columns(columns, which), obstacle)
        if is_undetermined.any():
            yield dependence_note(list(compress(problem.names, is_undetermined)))
        return
    found = problem.inference
    errors = tr("classical") if found.cov_type == "nonrobust" else tr(found.cov_type)
    low, high = found.conf_int()[shown].T
    p_values = [float(f"{p:.2g}") if not p < 1e-16 else "<1e-16" for p in found.pvalues[shown]]
    share = number(found.rsquared, 4)
    yield sentences(
        tr(
            "A coefficient is the change in the prediction for one unit more of its column, with "
            "the others held. The intervals use {kind} standard errors.",
            kind=errors,
        ),
        tr("On these rows, R² is {share}.", share=share)
        if found.has_constant
        else tr("On these rows, the uncentred R² is {share}.", share=share),
    )
    columns += [
        (tr("std. error"), found.bse[shown]),
        (tr("95% from"), low),
        (tr("to"), high),
        ("p", p_values),
    ]
    yield Table.of_columns(columns, which)
    yield from notes_on(found)


def _diagnostics(problem: TargetProblem, has_inference: bool) -> Iterator[Block]:
    n_rows = len(problem.weights)
    yield tr(
        "Throughout this report a residual is the prediction minus the observation. Statistical "
        "packages, and the resid of zg.ols, give it the opposite sign."
    )
    if n_rows >= _FEWEST_PLOTTED:
        yield from _residual_plots(problem, has_inference)
    if not has_inference:
        return
    found = problem.influence
    rows = most_important(np.nan_to_num(found.cooks_distance, nan=0), COLUMNS_SHOWN)
    columns: list[Column] = [
        (tr("row"), problem.subject.labels(rows)),
        (tr("residual"), problem.residuals(problem.fit)[rows]),
        (tr("studentised"), -found.studentized_internal[rows]),
        (tr("leverage"), found.leverage[rows]),
        (tr("Cook's distance"), found.cooks_distance[rows]),
    ]
    yield tr("Cook's distance is how far the fit would move without a row.")
    yield Table.of_columns(
        columns,
        selection_note(
            rows, n_rows, tr("Showing {shown:,} of {total:,} rows: the most influential.")
        ),
    )


def _residual_plots(problem: TargetProblem, has_inference: bool) -> Iterator[Block]:
    caption = tr("A bend suggests a missing term, and a funnel errors of unequal size.")
    if (count := len(problem.weights)) > POINTS_DRAWN:
        which = tr(
            "Of the {count:,} rows, these plots show the most extreme and a sample.", count=count
        )
        caption = sentences(caption, which)
    yield Figure(partial(figures.residuals, problem=problem), caption)
    if has_inference:
        caption = tr(
            "Q-Q plot. Normal errors follow the line, and heavy tails leave it at the ends."
        )
        yield Figure(partial(figures.qq, problem=problem), caption)
        caption = tr(
            "Rows far to the right are unusual in X. With a large residual too, they sway the fit."
        )
        yield Figure(partial(figures.leverage, problem=problem), caption)
