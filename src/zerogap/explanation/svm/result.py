"""What one sub-problem came to: its planes or its tube, w and b, and their pictures."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from zerogap.arrays import Floats
from zerogap.certificate import SvmCertificate
from zerogap.explanation.arithmetic import factor
from zerogap.explanation.document import (
    COLUMNS_SHOWN,
    ROWS_SHOWN,
    Block,
    Column,
    Equation,
    Figure,
    Formula,
    Section,
    Table,
    closed_forms,
    most_important,
    number,
    selection_note,
    sentences,
    snap_scalar,
    snap_to_zero,
    vector,
)
from zerogap.explanation.svm import figures
from zerogap.explanation.svm.formulas import formulas_of
from zerogap.explanation.svm.subproblem import AT_BOUND, AT_ZERO, Solution
from zerogap.language import tr


def section(solution: Solution) -> Section:
    subject, w = solution.subject, solution.w
    if solution.settings.classifies:
        title = tr("The three planes and the margin")
        planes = tr(
            "The plane f = 0 is the boundary between them. The planes f = +1 and f = −1 run "
            "beside it, and the distance between those two is the margin."
        )
        texts = [_sides(solution), planes]
    elif solution.settings.regresses:
        title = tr("The tube")
        texts = [
            tr(
                "The model predicts {target} by f. A row within ε of its prediction lies inside "
                "the tube and costs nothing, and the flattest f wins.",
                target=subject.targets[0],
            )
        ]
    else:
        title = tr("The region")
        texts = [
            tr(
                "The plane f = 0 parts the rows from the origin, as far out as it can be. Rows "
                "with a negative f are outliers, and at most a share ν of them end there."
            )
        ]
    if w is None:
        texts.append(
            tr("Here f is flat in φ(x), the features that the kernel stands in for, not in x.")
        )
    blocks: list[Block] = [sentences(*texts), Formula(formulas_of(solution).function)]
    blocks += _w_and_b(solution)
    if subject.is_standardised:
        blocks.append(
            tr(
                "Numeric columns were standardised for the fit, so w, the margin and the kernel "
                "count in standard deviations. To fit in the table's own units, use "
                "--no-standardise."
            )
        )
    if w is not None and (subject.is_standardised or len(w) > COLUMNS_SHOWN):
        blocks.append(_w_table(solution, w))
    return Section(title, [*blocks, *_pictures(solution)])


def summary(solution: Solution, certificate: SvmCertificate) -> Section:
    """The figures alone, for a sub-problem whose steps are like another's."""
    blocks = [_sides(solution), *_w_and_b(solution), *_pictures(solution), case_table(solution)]
    name = solution.subject.output_name(solution.output)
    return Section(tr("Another sub-problem: {name}", name=name), [*blocks, str(certificate)])


def _sides(solution: Solution) -> str:
    positive, negative = solution.sides
    return tr(
        "The rows have y = +1 for “{positive}” and y = −1 for “{negative}”.",
        positive=positive,
        negative=negative,
    )


def _w_and_b(solution: Solution) -> Iterator[Block]:
    w = solution.w
    slope = "" if w is None else f"w = {vector(snap_to_zero(w, np.abs(w).max()))},  "
    tube = f",  ε = {number(solution.epsilon)}" if solution.settings.regresses else ""
    yield Formula(f"{slope}b = {number(float(solution.snapped(solution.b)))}{tube}")
    if solution.settings.classifies and solution.squared_norm > 0:
        written = f"2/√{factor(solution.squared_norm)}"
        yield Equation(f"{tr('margin')} = 2/‖w‖", written, *closed_forms(solution.margin))


def _w_table(solution: Solution, w: Floats) -> Table:
    subject, shown, b = (
        solution.subject,
        most_important(np.abs(w)),
        float(solution.snapped(solution.b)),
    )
    columns: list[Column] = [(tr("feature"), [*subject.names(shown), "b"]), ("w", [*w[shown], b])]
    if subject.is_standardised:
        own = w / subject.scales
        offset = snap_scalar(
            b - float(own @ subject.centres), float(np.abs(own) @ np.abs(subject.centres))
        )
        columns.append((tr("in the table's own units"), [*own[shown], offset]))
    which = tr("Showing {shown:,} of {total:,} features: the largest weights.")
    return Table.of_columns(columns, selection_note(shown, len(w), which))


def _pictures(solution: Solution) -> Iterator[Block]:
    yield Figure(partial(figures.boundary, solution=solution), figures.boundary_caption(solution))
    if len(solution.members) <= ROWS_SHOWN and solution.subject.X.shape[1] <= 2:
        return
    if solution.is_sampled:
        scope = tr("The sample; the end bars hold any rows beyond.")
    else:
        scope = tr("All {count:,} rows; the end bars hold any beyond.", count=len(solution.members))
    if solution.settings.classifies:
        reading = tr("Rows left of 1 have slack, and those left of 0 are on the wrong side.")
    elif solution.settings.regresses:
        reading = tr("Rows between the dashed lines are inside the tube.")
    else:
        reading = tr("Rows left of 0 are outliers.")
    yield Figure(partial(figures.histogram, solution=solution), sentences(scope, reading))


def case_table(solution: Solution) -> Table:
    """How many rows are in each KKT case, and where that puts them."""
    if solution.settings.classifies:
        places = tr("clear of the margin"), tr("on the margin"), tr("inside it, or wrong")
    elif solution.settings.regresses:
        places = tr("inside the tube"), tr("on its edge"), tr("outside the tube")
    else:
        places = tr("inside the region"), tr("on its boundary"), tr("outside the region")
    if solution.settings.is_squared:
        places = places[AT_ZERO], places[AT_BOUND], ""
    counts = np.bincount(solution.cases, minlength=3).tolist()
    cases = zip(formulas_of(solution).cases, places, counts, strict=False)
    header = [tr("case"), tr("implies"), tr("the row is"), tr("rows")]
    return Table(header, [[*case, place, count] for case, place, count in cases])
