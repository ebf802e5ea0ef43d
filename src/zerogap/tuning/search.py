"""The search of a grid by cross-validation. The grid grows while its best cell is on an edge."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.data.dataset import Block
from zerogap.errors import InputError, NotSeparableError, warn_unproved
from zerogap.kernels.sources import cache_bytes
from zerogap.kernels.specs import KernelSettings
from zerogap.registry import Fits, Fold
from zerogap.runtime.progress import Control, OnProgress
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.svm.settings import SvmSettings
from zerogap.tuning.folds import Splits, rows_at
from zerogap.tuning.grid import STEP, Axes

if TYPE_CHECKING:
    from zerogap.svm.kernel_path import Distances

_MOST_GROWTH = 6  # New values of one parameter.
# The largest C must beat the others by this share of its score, since a larger one is slower still.
_WORTHWHILE_GAIN = 1e-4


class FoldPath(NamedTuple):
    """One task of a search: fit a path of settings without a fold, and score each on that fold."""

    path: tuple[Any, ...]  # Settings.
    fold: int


class Cell(NamedTuple):
    score: float
    proved: bool


@dataclass(frozen=True, eq=False)
class Validation:
    """The function of a `FoldPath` that a search maps over threads, or sends to other machines.

    A fit is handed its fold's training rows alone, so no held-out row can influence it.
    """

    rows: Block
    splits: Splits
    score: Callable[..., float]  # Of a core model on a `Block`; higher is better.
    fit: Callable[[Fold, Sequence[Any]], Fits]  # As a family's `fit_path`.
    # From a split: both its parts, with features that were learnt from the training rows.
    encode: Callable[[Indices, Indices], tuple[Block, Block]] | None = None
    distances: "Distances | None" = None  # Among `rows`.
    control: Control = field(default_factory=Control)
    score_arguments: Sequence[dict[str, Any]] = ()  # More for `score`, by fold.

    def __call__(self, task: FoldPath) -> list[Cell]:
        training, held_out = self._parts(task)
        distances = self.distances and self.distances.among(*self.splits[task.fold])
        extra = self.score_arguments[task.fold] if self.score_arguments else {}
        try:
            fits = self.fit(Fold(training, held_out.X, self.control, distances), task.path)
            return [
                Cell(float(self.score(model, held_out, **extra)), bool(ok)) for model, ok in fits
            ]
        except InputError as error:
            # That error numbers the rows within the fold.
            cause = str(error)
            if isinstance(error, NotSeparableError):
                cause = f"No hard {'margin' if task.path[0].classifies else 'tube'} exists."
            raise InputError(f"In fold {task.fold + 1} of {len(self.splits)}: {cause}") from None

    def _parts(self, task: FoldPath) -> tuple[Block, Block]:
        split = self.splits[task.fold]
        if self.encode is not None:
            return self.encode(*split)
        parts = [rows_at(self.rows, at) for at in split]
        if isinstance(task.path[0], KernelSettings) and task.path[0].kernel == "precomputed":
            parts = [replace(part, X=part.X[:, split[0]]) for part in parts]
        return parts[0], parts[1]


# Like `map`: the results of the tasks, in their order.
TaskMap = Callable[[Validation, Sequence[FoldPath]], Iterable[list[Cell]]]


@dataclass(frozen=True, eq=False)
class Search:
    axes: Axes
    scores: Floats  # Held out: an axis for each parameter, and a last one for the folds.
    measure: str = "score"

    @property
    def means(self) -> Floats:
        return np.asarray(self.scores.mean(-1))

    @property
    def shown(self) -> Floats:
        """The means as people read them: a loss is kept negated, and an RMSE squared too."""
        if self.measure in ("MAE", "pinball loss"):
            return -self.means
        return np.sqrt(-self.means) if self.measure == "RMSE" else self.means

    @property
    def cells(self) -> list[dict[str, Any]]:
        return [dict(zip(self.axes, cell, strict=True)) for cell in product(*self.axes.values())]

    @property
    def best_index(self) -> int:
        """Among `cells`; the first of equals."""
        return int(np.nanargmax(self.means))

    @property
    def best(self) -> dict[str, Any]:
        return self.cells[self.best_index]


def search(
    validation: Validation,
    settings: Any,
    axes: Axes,
    growing: Collection[str] = (),
    on_progress: OnProgress | None = None,
    task_map: TaskMap | None = None,
) -> Search:
    """Score `settings` in every cell of `axes`, of which those named in `growing` must ascend."""
    shares_rows = task_map is None and validation.encode is None
    if shares_rows and isinstance(settings, SvmSettings) and len(axes.get("gamma", ())) > 1:
        validation, settings = _with_distances(validation, settings)
    run, grown = _Run(validation, settings, on_progress, task_map), axes
    with run.validation.control.running():
        while (wider := _widened(found := run.complete(grown), axes, growing)) != grown:
            grown = wider
    if unproved := sum(not cell.proved for cell in run.cells.values()):
        warn_unproved(
            f"{unproved} of the {len(run.cells)} cross-validation fits stopped short of their "
            "tolerance, so their scores may be off. Raise max_iter or max_time, or scale the data."
        )
    return found


def _with_distances(
    validation: Validation, settings: SvmSettings
) -> tuple[Validation, SvmSettings]:
    """Their memory comes out of the fits' caches."""
    from zerogap.svm.kernel_path import Distances

    distances = Distances.if_worthwhile(validation.rows, settings)
    room = cache_bytes(settings.cache_size) - (distances.matrix.nbytes if distances else 0)
    return replace(validation, distances=distances), replace(settings, cache_size=room / 2**20)


def _widened(found: Search, first: Axes, growing: Collection[str]) -> Axes:
    axes, best = dict(found.axes), found.best
    top, runner_up = np.nanmax(found.means), found.means[:-1].max(initial=-np.inf)
    for name in growing:
        values = axes[name]
        is_futile = name == "C" and top - runner_up < _WORTHWHILE_GAIN * abs(top)
        if len(values) - len(first[name]) == _MOST_GROWTH:
            continue
        if best[name] == values[0]:
            axes[name] = [values[0] / STEP, *values]
        elif best[name] == values[-1] and not is_futile:
            axes[name] = [*values, values[-1] * STEP]
    return axes


class _Run:
    def __init__(
        self,
        validation: Validation,
        settings: Any,
        on_progress: OnProgress | None,
        task_map: TaskMap | None,
    ) -> None:
        self._settings, self._task_map = settings, task_map
        self._progress, self._n_tasks = Control(None, on_progress), 0
        # A long solve shows that it is alive, though only whole tasks move the bar.
        heartbeat = (lambda _: self._progress.report(0.0)) if on_progress and not task_map else None
        self.validation = replace(validation, control=Control(None, heartbeat))
        self._folds = range(len(validation.splits))
        self.cells: dict[tuple[Any, ...], Cell] = {}  # By the parameters' values and the fold.

    def complete(self, axes: Axes) -> Search:
        """Score the cells that are not yet known."""
        (first, *others), waiting = axes.values(), []
        for rest in product(*others, self._folds):
            if values := [value for value in set(first) if (value, *rest) not in self.cells]:
                waiting.append([(value, *rest) for value in sorted(values)])
        waiting.reverse()  # The largest gamma is the slowest, so it should not come last.
        for keys, cells in zip(waiting, self._results(axes, waiting), strict=True):
            self.cells.update(zip(keys, cells, strict=True))
        scores = [self.cells[key].score for key in product(*axes.values(), self._folds)]
        found = Search(axes, np.reshape(scores, (*map(len, axes.values()), -1)))
        if np.isnan(found.means).all():
            raise InputError("No setting has a score in every fold: use fewer, larger folds.")
        return found

    def _results(self, axes: Axes, waiting: list[list[tuple[Any, ...]]]) -> list[list[Cell]]:
        self._n_tasks += len(waiting)
        self._progress.expect(self._n_tasks)
        threads = thread_count(self._settings.n_jobs)
        at_once = min(threads, len(waiting))
        shared = self._settings if self._task_map else _share_of(self._settings, threads, at_once)
        tasks = []
        for keys in waiting:
            cells = [dict(zip(axes, values, strict=True)) for *values, _ in keys]
            *_, fold = keys[0]
            tasks.append(FoldPath(tuple(replace(shared, **cell) for cell in cells), fold))
        if self._task_map:
            return list(map(self._counted, self._task_map(self.validation, tasks)))
        return parallel_map(lambda task: self._counted(self.validation(task)), tasks, at_once)

    def _counted(self, cells: list[Cell]) -> list[Cell]:
        self._progress.finish_part()
        self._progress.report(0.0)
        return cells


def _share_of(settings: Any, threads: int, at_once: int) -> Any:
    """The settings for one of so many simultaneous fits, which divide the threads and the cache."""
    settings = replace(settings, n_jobs=threads // at_once)
    if not isinstance(settings, SvmSettings):
        return settings
    return replace(settings, cache_size=cache_bytes(settings.cache_size) / 2**20 / at_once)
