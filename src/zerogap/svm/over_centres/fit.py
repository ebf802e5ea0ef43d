"""Fitting and verifying a model over centres.

The model has LIBSVM's layout, with the centres as its vectors. So of three or more classes, each
pair's function is over the centres of its own two classes.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.centres import Candidates, Sample, Span, Targets, chunks, weights_of
from zerogap.certificate import Status, SvmCertificate
from zerogap.data.dataset import Block, Dataset, as_dataset
from zerogap.data.products import stacked
from zerogap.errors import InputError
from zerogap.kernels.functions import Kernel
from zerogap.params import require
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import thread_count
from zerogap.svm.calibration import Calibration, fit_sigmoid
from zerogap.svm.certify import NOT_ITS_CLASSES, has_other_classes, refuted
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import class_pairs, folded_lines, pair_sums
from zerogap.svm.over_centres.loss import Iterate, Loss
from zerogap.svm.over_centres.problem import Bounds, Problem
from zerogap.svm.over_centres.solver import solve
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import ClassCensus, Training, resolve_class_weights

_CALIBRATION_FOLDS = 3


def _census(block: Block) -> ClassCensus:
    census = ClassCensus()
    for part in chunks(block):
        if (weights := weights_of(part)).any():
            census = census.merge(ClassCensus.of(part.y, weights))
    return census


def _count(block: Block) -> int:
    return int(np.count_nonzero(weights_of(block)))


@dataclass(frozen=True, eq=False)
class _Examples:
    """The rows, and what one pass learns of their targets."""

    source: Block | Dataset
    settings: SvmSettings
    counts: Indices  # Per class; a single one where there are no classes.
    classes: Array | None = None
    class_weights: Floats | None = None
    labels: Any = None  # How the source's `y` writes each class.
    targets: Targets | None = None

    @classmethod
    def of(cls, rows: Training | Dataset, settings: SvmSettings) -> "_Examples":
        source = Block(rows.X, rows.y, rows.weights) if isinstance(rows, Training) else rows
        data = as_dataset(source, settings.n_jobs)
        if not settings.classifies:
            targets, count = data.reduce(Targets.of, Targets.merge), data.reduce(_count, np.add)
            return cls(source, settings, np.array([count]), targets=targets)
        census = data.reduce(_census, ClassCensus.merge)
        if not census.weights:
            raise InputError("sample_weight is zero for every row: at least one must be non-zero.")
        classes = rows.classes if isinstance(rows, Training) else census.classes
        assert classes is not None
        weights, labels = resolve_class_weights(settings, classes, census.totals), census.classes
        return cls(source, settings, census.counts, classes, weights, labels.tolist())

    @property
    def data(self) -> Dataset:
        return as_dataset(self.source, self.settings.n_jobs)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [(0, 0)] if self.classes is None else class_pairs(len(self.classes))

    def name(self, pair: tuple[int, int]) -> str:
        return "" if self.classes is None else "{} against {}".format(*self.classes[list(pair)])

    def loss(self, pair: tuple[int, int]) -> Loss:
        C = float(self.settings.C)
        if self.class_weights is None:
            return Loss((C, C), float(self.settings.epsilon))
        costs = C * self.class_weights[pair[0]], C * self.class_weights[pair[1]]
        return Loss(costs, pair=(self.labels[pair[0]], self.labels[pair[1]]))

    def rows_of(self, pair: tuple[int, int]) -> Block | Dataset:
        """Rows in memory are picked out once. A pass over any others skips what is not its own."""
        block = self.source
        if not isinstance(block, Block) or len(self.counts) <= 2:
            return block
        at = np.flatnonzero(np.isin(block.y, pair))
        return Block(block.X[at], block.y[at], weights_of(block)[at])

    def problem(self, pair: tuple[int, int], rows: Block | Dataset, span: Span) -> Problem:
        n_rows, tol = int(self.counts[sorted(set(pair))].sum()), self.settings.tol
        data, threads = as_dataset(rows, self.settings.n_jobs), thread_count(self.settings.n_jobs)
        return Problem(data, span, self.loss(pair), n_rows, tol, threads)

    def start(self, size: int) -> Iterate:
        """A constant, with a δ that most rows' misses are within."""
        if self.targets is None:
            return Iterate(np.zeros(size), 0.0, 2.0)
        delta = 2 * float(self.targets.sizes[0]) / math.sqrt(self.targets.weight)
        return Iterate(np.zeros(size), float(self.targets.mean), delta)


def _shares(n_centers: int, counts: Indices) -> list[int]:
    """One centre for each class, and the others by the square root of its number of rows."""
    wanted = f"at least the number of classes, {len(counts)}"
    require("n_centers", n_centers, n_centers >= len(counts), wanted)
    if n_centers >= counts.sum():
        return list(counts.tolist())
    shares = np.ones(len(counts), int)
    for _ in range(n_centers - len(counts)):
        shares[np.where(shares < counts, shares / np.sqrt(counts), np.inf).argmin()] += 1
    return list(shares.tolist())


def _centres(examples: _Examples) -> tuple[Kernel, Candidates, Indices]:
    """The kernel, the centres grouped by class, and how many each class has."""
    settings, n_classes = examples.settings, len(examples.counts)
    count, seed = int(settings.n_centers or 0), settings.random_state
    shares = _shares(count, examples.counts) if n_classes > 2 else []
    sample = Sample.of(examples.data, max(shares, default=count), seed, by_class=bool(shares))
    kernel = sample.kernel(settings, examples.data.n_features)
    if shares:
        chosen = zip(shares, examples.labels, strict=True)
        groups = [sample.centres(kernel, share, seed, label) for share, label in chosen]
    else:
        groups = [centres := sample.centres(kernel, count, seed)]
        if examples.labels is not None:
            groups = [centres.at(np.flatnonzero(centres.y == label)) for label in examples.labels]
    n_support = np.array([len(group.rows) for group in groups])
    return kernel, Candidates(*map(stacked, zip(*groups, strict=True))), n_support


def _places(n_support: Indices, pair: tuple[int, int]) -> tuple[Indices, Indices]:
    """Where in `dual_coef` a pair's coefficients are: their rows, and their vectors."""
    owners = np.arange(len(n_support)).repeat(n_support)
    vectors, lines = np.flatnonzero(np.isin(owners, pair)), folded_lines(*pair)
    return np.where(owners[vectors] == pair[0], *lines), vectors


def _function(model: KernelModel, number: int, pair: tuple[int, int]) -> Iterate:
    assert model.widths is not None
    coefficients = model.dual_coef[_places(model.n_support, pair)]
    return Iterate(coefficients, float(model.intercept[number]), float(model.widths[number]))


def _certificate(
    examples: _Examples, pair: tuple[int, int], f: Iterate, bounds: Bounds, stop: Status
) -> SvmCertificate:
    return SvmCertificate(
        status="optimal" if bounds.gap <= examples.settings.tol else stop,
        tol=examples.settings.tol,
        primal=bounds.primal,
        dual=bounds.dual,
        gap=bounds.gap,
        kkt_violation=bounds.violation,
        criterion="gap",
        name=examples.name(pair),
        n_centers=len(f.coefficients),
    )


def fit_over_centres(
    rows: Training | Dataset, settings: SvmSettings, control: Control, earlier: KernelModel | None
) -> KernelModel:
    if settings.probability and not isinstance(rows, Training):
        raise InputError("probability=True needs all the rows in memory, to hold some of them out.")
    examples = _Examples.of(rows, settings)
    kernel, centres, n_support = _centres(examples)
    is_warm = earlier is not None and _has_same_span(earlier, kernel, centres.X, n_support)
    dual_coef = np.zeros((max(len(n_support) - 1, 1), len(centres.rows)))
    fits, sigmoids = [], []
    control.expect(len(examples.pairs))
    for number, pair in enumerate(examples.pairs):
        places, own = _places(n_support, pair), examples.rows_of(pair)
        span = Span(kernel, centres.X[places[1]])
        start = examples.start(len(places[1]))
        if is_warm and earlier is not None:
            last = _function(earlier, number, pair)
            # Another C moves the rows near the margin, and a small δ would leave none quadratic.
            delta = last.delta if earlier.settings.C == settings.C else start.delta / 8
            start = last._replace(delta=delta)
        fits.append(solve(examples.problem(pair, own, span), start, settings.max_iter, control))
        dual_coef[places] = fits[-1].function.coefficients
        if settings.probability and isinstance(own, Block):
            sigmoids.append(_sigmoid(examples, pair, own, span, control))
        control.finish_part()
    parts = [
        _certificate(examples, pair, fit.function, fit.bounds, fit.stop)
        for pair, fit in zip(examples.pairs, fits, strict=True)
    ]
    planes = pair_sums(centres.X.T, dual_coef, n_support).T.copy() if kernel.is_linear else None
    return KernelModel(
        settings=settings,
        n_features=centres.X.shape[1],
        classes=examples.classes,
        class_weights=examples.class_weights,
        intercept=np.array([fit.function.intercept for fit in fits]),
        certificate=replace(SvmCertificate.worst_of(parts), n_centers=len(centres.rows)),
        margins=np.array([2 / fit.bounds.norm if fit.bounds.norm else np.inf for fit in fits]),
        iterations=np.array([max(fit.steps, 1) for fit in fits]),
        solver="centres",
        kernel=kernel,
        support=centres.rows,
        support_vectors=centres.X,
        n_support=n_support,
        dual_coef=dual_coef,
        planes=planes,
        calibration=Calibration(*np.array(sigmoids).T.copy()) if sigmoids else None,
        widths=np.array([fit.function.delta for fit in fits]),
    )


def _has_same_span(model: KernelModel, kernel: Kernel, X: Matrix, n_support: Indices) -> bool:
    if model.widths is None or model.kernel != kernel or model.support_vectors.shape != X.shape:
        return False
    return np.array_equal(model.n_support, n_support) and not (model.support_vectors != X).sum()


def _sigmoid(
    examples: _Examples, pair: tuple[int, int], rows: Block, span: Span, control: Control
) -> tuple[float, float]:
    """Platt's, on the decisions of fits that each hold out a third of both classes."""
    weights, rng = weights_of(rows), np.random.default_rng(examples.settings.random_state)
    folds, decisions = np.empty(len(weights), int), np.zeros(len(weights))
    order = np.lexsort((rng.random(len(folds)), rows.y, weights > 0))
    folds[order] = np.arange(len(folds)) % _CALIBRATION_FOLDS
    for fold in np.unique(folds):
        out, start = np.flatnonzero(folds == fold), examples.start(span.expansion.size)
        others = examples.problem(pair, replace(rows, weights=weights * (folds != fold)), span)
        f = solve(others, start, examples.settings.max_iter, control).function
        sums = span.expansion.sums(f.coefficients[:, None], span.expansion.rows(rows.X[out]))
        decisions[out] = sums[:, 0] + f.intercept
    used = weights > 0
    return fit_sigmoid(decisions[used], rows.y[used] == pair[0], weights[used])


def verify_over_centres(model: KernelModel, rows: Training | Dataset) -> SvmCertificate:
    examples, parts = _Examples.of(rows, model.settings), []
    if has_other_classes(model, examples.classes):
        return refuted(model, NOT_ITS_CLASSES)
    if model.planes is not None and not _are_its_planes(model, model.planes):
        return refuted(model, "the plane is not the sum of its support vectors")
    for number, pair in enumerate(examples.pairs):
        span = Span(model.kernel, model.support_vectors[_places(model.n_support, pair)[1]])
        f = _function(model, number, pair)
        bounds = examples.problem(pair, examples.rows_of(pair), span).proof(f, Control())
        parts.append(_certificate(examples, pair, f, bounds, "stalled"))
    return replace(SvmCertificate.worst_of(parts), n_centers=len(model.support))


def _are_its_planes(model: KernelModel, planes: Floats) -> bool:
    columns = model.support_vectors.T
    sizes = pair_sums(abs(columns), np.abs(model.dual_coef), model.n_support)
    errors = pair_sums(columns, model.dual_coef, model.n_support) - planes.T
    return bool((np.abs(errors) <= 1e-12 * sizes).all())
