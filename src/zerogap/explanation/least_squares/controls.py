"""Things to try on a least-squares page: a line to drag, and a learning rate."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from zerogap.explanation.arithmetic import rounded
from zerogap.explanation.controls import Axis, Panel, Range, View, dot_size
from zerogap.explanation.document import Block, Control, Slider, sentences
from zerogap.explanation.drawing import sampled_rows, short_name
from zerogap.explanation.least_squares.contours import Quadratic, Valley, valley_of
from zerogap.explanation.least_squares.problem import TargetProblem
from zerogap.language import tr, trn

_POINTS = 60  # More residuals would hide each other.
_SHARES_OF_THE_LIMIT = (0.005, 0.02, 0.1, 0.25, 0.5, 0.7, 0.85, 0.95, 1.05, 1.2)
_N_STEPS = 15
_NEARLY_THERE = 0.05  # The share of the excess loss that a descent may leave, and have converged.


def controls(problem: TargetProblem) -> Iterator[Block]:
    if problem.ranked_features:
        yield Control(tr("Drag the line"), partial(_line, problem))
    yield Slider(sorted(problem.slices, key=lambda s: s is not problem.steepest))
    if valley_of(problem):
        yield Control(tr("Choose a learning rate"), partial(_learning_rate, problem))


def _line(problem: TargetProblem) -> Panel:
    k, has_intercept = problem.ranked_features[0], bool(problem.first)
    # Without an intercept the script keeps the level at zero, so its column does not matter.
    loss, centre = Quadratic.of(problem, [0 if has_intercept else k, k]), problem.means[k]
    if not has_intercept:
        loss.fit[0] = 0.0
    rows = np.flatnonzero(problem.weights)
    rows = rows[sampled_rows(len(rows), _POINTS)]
    x, name = problem.columns[rows, k], problem.shown_names[k]
    y = loss.fit[0] + loss.fit[1] * (x - centre) - problem.residuals(problem.fit)[rows]
    extent = problem.columns[:, k] if np.ptp(x) == 0 else x
    ends = np.array([extent.min(), extent.max()] if has_intercept else [max(extent, key=abs)])
    best = loss.fit[0] + loss.fit[1] * (ends - centre)
    height = short_name(problem.target)
    if len(problem.subject.features) > 1:
        height = tr("{target} − other features", target=height)
    view = View(Axis.around(short_name(name), [*x, *ends]), Axis.around(height, [*y, *best]))
    labels = (
        [tr("Height on the left"), tr("Height on the right")] if has_intercept else [tr("Height")]
    )
    step = 10.0 ** np.floor(np.log10(view.y.length / 100))
    low, high = np.ceil(view.y.low / step) * step, view.y.high
    ranges = [
        Range(f"height{n}", label, rounded(low, 12), high, y.mean(), step)
        for n, label in enumerate(labels)
    ]
    readings = {
        "intercept": tr("intercept"),
        "slope": tr("slope"),
        "loss": tr("Loss J"),
        "least": tr("Loss at the fit"),
        "intercept_gradient": tr("Gradient, for the intercept"),
        "slope_gradient": tr("Gradient, for the slope"),
    }
    if not has_intercept:
        del readings["intercept"], readings["intercept_gradient"]
    notes = [tr("Drag the line or move its sliders, and watch the residuals, loss and gradient.")]
    if len(problem.subject.features) > 1:
        notes.append(tr("The other features' fitted parts are taken off each observation first."))
    if len(rows) < np.count_nonzero(problem.weights):
        notes.append(tr("A sample of the rows is drawn, but the figures count them all."))
    points = np.column_stack([x, y])
    data = {name: np.asarray(value).tolist() for name, value in vars(loss).items()} | {
        "centre": centre,
        "ends": ends.tolist(),
        "best": best.tolist(),
        "points": points.tolist(),
        "dot": dot_size(len(rows)),
    }
    layers = {"residuals": "", "line": "", "handles": "", "positive": view.dots(points)}
    button = tr("Show the fitted line")
    return Panel("line", sentences(*notes), view, layers, ranges, readings, data, button)


def _learning_rate(problem: TargetProblem) -> Panel:
    valley = valley_of(problem)
    assert valley is not None
    contours, limit = valley.contours(), 2 / valley.eigenvalues[-1]
    axes = map(Axis.around, valley.titles, contours[-1].T)
    view = View(*axes).to_scale(valley.scales[0] / valley.scales[1])
    frames = [_frame(valley, view, share, limit) for share in _SHARES_OF_THE_LIMIT]
    caption = tr(
        "Too small a rate crawls, a good one converges, and one above {limit} diverges.",
        limit=f"{limit:.3g}",
    )
    readings = {
        "outcome": tr("The descent"),
        "start": tr("Loss at the start"),
        "loss": trn("Loss after {count} step", "Loss after {count} steps", _N_STEPS),
        "least": tr("Least loss"),
    }
    layers = {"contours": view.lines(contours), "path": "", "steps": ""}
    layers["positive"] = view.dots(valley.minimum)
    ranges = [Range.over("rate", tr("Learning rate η"), len(frames), 1)]
    data = {"frames": frames, "dot": dot_size(1)}
    return Panel("frames", sentences(caption, valley.note), view, layers, ranges, readings, data)


def _frame(valley: Valley, view: View, share: float, limit: float) -> dict[str, object]:
    rate = rounded(share * limit, 3)
    path = valley.path(rate, _N_STEPS)
    start, loss, least = map(valley.loss, (path[0], path[-1], valley.minimum))
    if share > 1:
        outcome = tr("diverges") if loss > start else tr("will diverge")
    elif loss - least <= _NEARLY_THERE * (start - least):
        outcome = tr("converges")
    else:
        outcome = tr("crawls")
    return {
        "layers": {"path": view.lines([path]), "steps": view.dots(path)},
        "readings": {
            "rate": rate,
            "outcome": outcome,
            "start": start,
            "loss": loss,
            "least": least,
        },
    }
