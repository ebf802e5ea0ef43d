"""Things to try on an SVM's page: your own w and b, and fits at other settings.

A picture holds two features and some hundred rows, so the solver fits those afresh.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data import products
from zerogap.errors import NotSeparableError
from zerogap.explanation.arithmetic import rounded
from zerogap.explanation.controls import Axis, Panel, Range, View, dot_size
from zerogap.explanation.document import Block, Control, sentences, snap_to_zero
from zerogap.explanation.drawing import sampled_rows, short_name
from zerogap.explanation.svm.subproblem import Solution
from zerogap.kernels.specs import parameters_of, takes_negatives
from zerogap.language import tr
from zerogap.model import KernelExpansion
from zerogap.svm import family
from zerogap.svm.models import KernelModel, SvmModel

Function = Callable[[Floats], Floats]

_MOST_ROWS = 120
_GRID = 48  # Points along an axis.
_C_FACTORS, _GAMMA_FACTORS = (0.01, 0.1, 1, 10, 100), (0.1, 0.3, 1, 3, 10)
_SOFTENINGS = (0.01, 0.03, 0.1, 0.3, 1)
_NUS = (0.1, 0.3, 0.5, 0.7)
_SECONDS_A_FIT = 0.25  # Badly scaled rows at a large C must not hold up the page.


def controls(solution: Solution) -> Iterator[Block]:
    settings, form = solution.settings, solution.subject.form
    if isinstance(form, KernelExpansion) and form.kernel.is_given:
        return
    sample = Sample(solution)
    if settings.classifies and solution.w is not None and len(solution.w) >= 2:
        yield Control(tr("Try your own w and b"), sample.own_plane)
    yield Control(tr("Change the settings"), sample.other_settings)


class Sample:
    """The rows and features that a control draws, as the model sees them."""

    def __init__(self, solution: Solution) -> None:
        self._solution, self._subject = solution, solution.subject
        self._settings = solution.settings

    @cached_property
    def _rows(self) -> Indices:
        """As many of one class as of the other, if they are too many to take all."""
        y = self._solution.y
        if not self._settings.classifies or len(y) <= _MOST_ROWS:
            return sampled_rows(len(y), _MOST_ROWS)
        sides = np.flatnonzero(y > 0), np.flatnonzero(y < 0)
        return np.concatenate([rows[sampled_rows(len(rows), _MOST_ROWS // 2)] for rows in sides])

    @cached_property
    def _y(self) -> Floats:
        return self._solution.y[self._rows]

    @cached_property
    def _columns(self) -> Indices:
        """Those most correlated with the targets, or with none, those that spread most."""
        X = self._subject.X[self._solution.members[self._rows]].astype(float)
        spreads = np.sqrt(((X * X).mean(axis=0) - X.mean(axis=0) ** 2).clip(0))
        scores = spreads
        if self._subject.spec.needs_targets:
            scores = np.abs(products.transposed_times(X, self._y - self._y.mean()))
            scores = np.divide(scores, spreads, out=np.zeros_like(scores), where=spreads > 0)
        # An indicator would put all the rows on two lines.
        is_indicator = abs(X * X - X).sum(axis=0) == 0
        order = np.lexsort([-scores, is_indicator | (scores == 0)])
        return np.sort(order[: 1 if self._settings.regresses else 2])

    @cached_property
    def _X(self) -> Floats:
        return self._subject.values(self._solution.members[self._rows], self._columns)

    @cached_property
    def _points(self) -> Floats:
        return self._X if self._X.shape[1] == 2 else np.column_stack([self._X, self._y])

    def _view(self) -> View:
        names = self._subject.names(self._columns)
        titles = [*names, self._subject.targets[0] if self._settings.regresses else "f(x)"]
        return View(*map(Axis.around, map(short_name, titles), self._points.T))

    def _note(self) -> str:
        notes = []
        if self._X.shape != (len(self._solution.y), len(self._subject.features)):
            notes.append(
                tr(
                    "To fit in a picture, this is a smaller problem than your model's: "
                    "{count:,} rows, and only {names}.",
                    count=len(self._X),
                    names=", ".join(self._subject.names(self._columns)),
                )
            )
        if self._subject.is_standardised:
            notes.append(tr("The axes are in standardised units."))
        if self._settings.classifies:
            positive, negative = self._solution.sides
            notes.append(
                tr(
                    "Blue circles are “{positive}”, and orange squares “{negative}”.",
                    positive=positive,
                    negative=negative,
                )
            )
        return sentences(*notes)

    def _point_layers(self, view: View) -> dict[str, str]:
        is_negative = (self._y < 0) & self._settings.classifies
        points = self._points
        return {
            "positive": view.dots(points[~is_negative]),
            "negative": view.dots(points[is_negative]),
        }

    def _fit(self, **changes: Any) -> SvmModel:
        plain: dict[str, Any] = {
            "class_weight": None,
            "probability": False,
            "device": "cpu",
            "n_jobs": 1,
        }
        settings = replace(self._settings, **plain, max_iter=-1, max_time=_SECONDS_A_FIT, **changes)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The page says whether each fit was proved.
            return family.fit(self._X, self._y, self._solution.weights[self._rows], settings)

    def own_plane(self) -> Panel:
        C = self._settings.C
        problem: dict[str, Any] = {"formulation": "svc", "tol": 1e-8}
        try:
            model = self._fit(**problem)
        except NotSeparableError:  # Two of the features need not separate what all of them do.
            model = self._fit(**problem, C=(C := 1.0))
        form, view = model.decision_form(), self._view()
        assert form.coef is not None and model.certificate is not None
        w, b, view = form.coef[0], float(form.intercept[0]), view.to_scale()
        reach = 2 * (np.abs(w).max() or 1.0)
        middle = np.abs(self._X).max(axis=0) @ np.abs(w)
        ranges = [
            _range("w1", "w₁", reach, rounded(1.5 * w[0])),
            _range("w2", "w₂", reach, rounded(0.5 * w[1])),
            _range("b", "b", 2 * max(abs(b), middle, 1.0), 0),
        ]
        start = np.array([each.value for each in ranges[:2]])
        ranges[2] = ranges[2]._replace(value=float(-start @ self._X.mean(axis=0)))
        layers = {"best": view.lines(_contours(view, lambda X: X @ w + b).lines(0))}
        layers |= {"edges": "", "line": ""} | self._point_layers(view)
        if is_hard := math.isinf(C):
            aim = tr("Find the widest margin that no row enters. The grey line is the solver's.")
        else:
            aim = tr(
                "Make the objective ½‖w‖² + CΣξ as small as you can, with C = {C}. The grey line "
                "is the solver's.",
                C=f"{C:g}",
            )
        readings = {
            "margin": tr("Your margin"),
            "best_margin": tr("The solver's margin"),
            "short": tr("Rows with y·f < 1"),
            "objective": tr("Your objective"),
            "best_objective": tr("The least objective"),
        }
        data = {
            "points": np.column_stack([self._X, self._y]).tolist(),
            "costs": ((0.0 if is_hard else C) * self._solution.weights[self._rows]).tolist(),
            "hard": is_hard,
            "best": snap_to_zero([*w, b], 1e3 * reach).tolist(),
            "objective": model.certificate.primal,
            "dot": dot_size(len(self._X)),
        }
        caption, button = sentences(aim, self._note()), tr("Show the solver's w and b")
        return Panel("plane", caption, view, layers, ranges, readings, data, button)

    def _choices(self) -> dict[str, tuple[list[float], int]]:
        """For each setting, its values and the position of the one to start at."""
        settings, form = self._settings, self._subject.form
        choices: dict[str, tuple[list[float], int]] = {}
        if "C" not in self._subject.spec.parameters:
            most, weights = 1.0, self._solution.weights[self._rows]
            if settings.classifies:  # A larger ν asks for more support vectors than a class has.
                most = 2 * min(weights @ (self._y > 0), weights @ (self._y < 0)) / weights.sum()
            own = settings.nu if settings.nu < most else rounded(most * _NUS[-1], 2)
            nus = sorted({rounded(most * share, 2) for share in _NUS} | {own})
            choices["nu"] = nus, nus.index(own)
        elif settings.is_hard:
            # A C above every multiplier gives the hard margin again.
            enough = rounded(2 * np.abs(self._solution.beta).max()) or 1.0
            choices["C"] = [enough * each for each in _SOFTENINGS], len(_SOFTENINGS) - 1
        else:
            choices["C"] = [settings.C * each for each in _C_FACTORS], _C_FACTORS.index(1)
        if isinstance(form, KernelExpansion) and "gamma" in parameters_of(settings.kernel):
            # With fewer features the rows are closer together, and gamma must grow to match.
            growth = len(self._subject.features) / len(self._columns)
            gamma = form.kernel.gamma if growth == 1 else rounded(growth * form.kernel.gamma, 2)
            choices["gamma"] = [gamma * each for each in _GAMMA_FACTORS], _GAMMA_FACTORS.index(1)
        return choices

    def other_settings(self) -> Panel:
        choices, view = self._choices(), self._view()
        if len(self._columns) == 1 and not self._settings.regresses:
            view = view._replace(y=Axis("f(x)", -3.0, 3.0))
        cells = product(*(values for values, _ in choices.values()))
        frames = [self._frame(view, dict(zip(choices, cell, strict=True))) for cell in cells]
        symbols = {"C": "C", "nu": "ν", "gamma": "γ"}
        ranges = [
            Range.over(k, symbols[k], len(values), start) for k, (values, start) in choices.items()
        ]
        readings = {"primal": tr("Primal"), "proved": tr("Proved optimal")}
        if not self._settings.is_primal:
            readings["support"] = tr("Support vectors")
        if self._settings.classifies:
            readings |= {"margin": tr("margin"), "wrong": tr("Rows on the wrong side")}
        layers = dict.fromkeys(["region", "edges", "line"], "") | self._point_layers(view)
        caption = tr("Each position is a fit that zerogap's solver made for this page.")
        data = {"frames": frames, "dot": dot_size(len(self._X))}
        caption = sentences(caption, self._note())
        return Panel("frames", caption, view, layers | {"rings": ""}, ranges, readings, data)

    def _frame(self, view: View, chosen: dict[str, float]) -> dict[str, object]:
        model = self._fit(**chosen)
        certificate = model.certificate
        assert certificate is not None

        def f(X: Floats) -> Floats:
            # A picture's border may reach below zero, where a kernel of counts has no value.
            X = X if takes_negatives(self._settings.kernel) else X.clip(0)
            return model.from_decisions(X, lambda batch: model.sign * batch[:, 0])

        readings: dict[str, object] = {
            **chosen,
            "primal": certificate.primal if math.isfinite(certificate.primal) else "∞",
            "proved": tr("yes") if certificate.ok and certificate.convex else tr("no"),
        }
        layers = self._curve(view, f) if len(self._columns) == 1 else self._regions(view, f)
        if isinstance(model, KernelModel):
            readings["support"] = len(model.support)
            layers["rings"] = view.rings(self._points[model.support], 0.9 * dot_size(len(self._X)))
        if self._settings.classifies:
            margin = math.inf if model.margins is None else float(model.margins[0])
            readings["margin"] = margin if math.isfinite(margin) else "∞"
            readings["wrong"] = int(np.count_nonzero((f(self._X) > 0) != (self._y > 0)))
        return {"layers": layers, "readings": readings}

    def _regions(self, view: View, f: Function) -> dict[str, str]:
        contours = _contours(view, f)
        edges = [-1.0, 1.0] if self._settings.classifies else []
        return {
            "region": view.lines(_loops(contours.filled(0, np.inf))),
            "line": view.lines(contours.lines(0)),
            "edges": view.lines(line for level in edges for line in contours.lines(level)),
        }

    def _curve(self, view: View, f: Function) -> dict[str, str]:
        x = np.linspace(view.x.low, view.x.high, 2 * _GRID)
        heights = f(x[:, None])
        if self._settings.classifies:
            edges = [np.full(len(x), level) for level in (-1, 0, 1)]
        elif self._settings.formulation in ("svr", "linear_svr"):
            edges = [heights - self._settings.epsilon, heights + self._settings.epsilon]
        else:
            edges = []
        return {
            "line": view.lines([np.column_stack([x, heights])]),
            "edges": view.lines(np.column_stack([x, edge]) for edge in edges),
        }


def _range(name: str, label: str, reach: float, start: float) -> Range:
    step = 10.0 ** math.floor(math.log10(reach / 50))
    end = rounded(math.ceil(rounded(reach / step, 6)) * step, 12)
    return Range(name, label, -end, end, start, step)


def _contours(view: View, f: Function) -> Any:
    from contourpy import contour_generator

    x, y = (np.linspace(axis.low, axis.high, _GRID) for axis in view)
    heights = f(np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)).reshape(_GRID, _GRID)
    return contour_generator(x, y, heights, line_type="Separate", fill_type="OuterOffset")


def _loops(filled: tuple[list[Floats], list[Indices]]) -> Iterator[Floats]:
    """The outlines of filled contours, and of their holes."""
    for points, offsets in zip(*filled, strict=True):
        yield from np.split(points, offsets[1:-1])
