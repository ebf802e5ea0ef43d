"""The explanation of a least-squares fit: its derivation, and what it says about the data."""

from collections.abc import Iterator
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from zerogap.errors import InputError
from zerogap.explanation.document import (
    Block,
    Cell,
    Column,
    Document,
    Facts,
    Figure,
    Section,
    Table,
)
from zerogap.explanation.drawing import POINTS_DRAWN
from zerogap.explanation.least_squares import figures
from zerogap.explanation.least_squares.derivation import Derivation
from zerogap.explanation.least_squares.problem import Problem
from zerogap.explanation.subject import Subject
from zerogap.explanation.wording import COLUMNS_SHOWN, foremost, number, shortened
from zerogap.least_squares.inference.summary import dependence_note, notes_on
from zerogap.least_squares.verification import verify

_COEFFICIENTS_LISTED = 30


def report(subject: Subject, part: int | None, at: Any) -> Document:
    certificate = verify(subject.model, subject.X, subject.y, subject.weights)
    problem = Problem(subject, part, at)
    facts: dict[str, Cell | None] = {
        "Loss at the fit": problem.loss(problem.fit),
        "Scaled gradient": number(certificate.gradient_norm, 2),
        "Rank": certificate.rank,
        "Condition number": certificate.condition_number
        and number(certificate.condition_number, 3),
    }
    opening: list[Block] = [
        Facts({k: v for k, v in facts.items() if v is not None}),
        subject.summary(),
    ]
    if len(subject.targets) > 1:
        opening.append(
            f"Each of the {len(subject.targets)} targets is a problem of its own, and this is "
            f"{problem.target}'s. For another, give its number from 0 as part= or --part."
        )
    obstacle = _why_no_inference(problem, certificate.ok)
    sections = [
        *Derivation(problem).sections(),
        Section("The coefficients", list(_coefficients(problem, obstacle))),
        Section("Checking the residuals", list(_diagnostics(problem, not obstacle))),
    ]
    return Document(subject.title(), str(certificate), certificate.ok, opening, sections)


def _why_no_inference(problem: Problem, is_optimal: bool) -> str:
    if not is_optimal:
        return "These are not the best coefficients for this data, so they get no intervals."
    try:
        exact = problem.inference.is_exact
    except InputError as error:
        return str(error)
    return "The fit passes through every row, which leaves no errors to judge by." * exact


def _coefficients(problem: Problem, obstacle: str) -> Iterator[Block]:
    shown = problem.leading(_COEFFICIENTS_LISTED)
    which = shortened(shown, len(problem.names), "coefficients: those with the largest effects")
    model = problem.subject.model
    is_undetermined = np.isin(np.arange(1 + model.n_features), model.unidentified)
    is_undetermined = is_undetermined[-len(problem.names) :]
    columns: list[Column] = [
        ("term", [problem.names[k] for k in shown]),
        ("coefficient", np.where(is_undetermined, np.nan, problem.fit)[shown]),
    ]
    if obstacle:
        yield from (Table.of_columns(columns, which), obstacle)
        if is_undetermined.any():
            yield dependence_note(list(compress(problem.names, is_undetermined)))
        return
    found = problem.inference
    errors = "classical" if found.cov_type == "nonrobust" else found.cov_type
    low, high = found.conf_int()[shown].T
    chances = [float(f"{p:.2g}") if not p < 1e-16 else "<1e-16" for p in found.pvalues[shown]]
    yield (
        "A coefficient is the change in the prediction for one unit more of its column, with the "
        f"others held. The intervals use {errors} standard errors. On these rows, "
        f"{'' if found.has_constant else 'the uncentred '}R² is {number(found.rsquared, 4)}."
    )
    columns += [("std. error", found.bse[shown]), ("95% from", low), ("to", high), ("p", chances)]
    yield Table.of_columns(columns, which)
    yield from notes_on(found)


def _diagnostics(problem: Problem, has_inference: bool) -> Iterator[Block]:
    n_rows = len(problem.weights)
    yield (
        "From here on a residual is the observed value minus the prediction, as is usual in "
        "statistics."
    )
    caption = "A bend suggests a missing term, and a funnel errors of unequal size."
    if n_rows > POINTS_DRAWN:
        caption += f" Of the {n_rows:,} rows, these plots show the most extreme and a sample."
    yield Figure(partial(figures.residuals, problem=problem), caption)
    if not has_inference:
        return
    caption = "Q-Q plot. Normal errors follow the line, and heavy tails leave it at the ends."
    yield Figure(partial(figures.qq, problem=problem), caption)
    caption = (
        "Rows far to the right are unusual in X. With a large residual too, they sway the fit."
    )
    yield Figure(partial(figures.leverage, problem=problem), caption)
    found = problem.influence
    rows = foremost(np.nan_to_num(found.cooks_distance, nan=0), COLUMNS_SHOWN)
    columns: list[Column] = [
        ("row", problem.subject.labels(rows)),
        ("residual", -problem.residuals(problem.fit)[rows]),
        ("studentised", found.studentized_internal[rows]),
        ("leverage", found.leverage[rows]),
        ("Cook's distance", found.cooks_distance[rows]),
    ]
    yield "Cook's distance is how far the fit would move without a row."
    yield Table.of_columns(columns, shortened(rows, n_rows, "rows: the most influential"))
