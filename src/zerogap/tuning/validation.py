"""One unit of a search: fit a path of settings without one fold, and score each on that fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from zerogap.errors import InputError, NotSeparableError
from zerogap.matrix.dataset import Block
from zerogap.runtime.control import Control
from zerogap.tuning.folds import Splits, rows_at
from zerogap.tuning.paths import Fits, Fold, fit_path


class Task(NamedTuple):
    path: tuple[Any, ...]  # Settings.
    fold: int


class Cell(NamedTuple):
    score: float
    proved: bool


@dataclass(frozen=True, eq=False)
class Validation:
    """The function of a `Task` that a search maps over threads, or sends to other machines.

    A fit is handed its fold's training rows alone, so no held-out row can influence it.
    """

    rows: Block
    splits: Splits
    score: Callable[..., float]  # Of a core model on a `Block`; higher is better.
    # Learns from the training rows how to transform both parts, and does so.
    preprocess: Callable[[Block, Block], tuple[Block, Block]] | None = None
    fit: Callable[[Fold, Sequence[Any]], Fits] = fit_path
    distances: Any = None  # The `Distances` among `rows`.
    control: Control = field(default_factory=Control)
    score_arguments: Sequence[dict[str, Any]] = ()  # More for `score`, by fold.

    def __call__(self, task: Task) -> list[Cell]:
        training, held_out = self._parts(task)
        distances = self.distances and self.distances.among(self.splits[task.fold][0])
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

    def _parts(self, task: Task) -> tuple[Block, Block]:
        split = self.splits[task.fold]
        parts = [rows_at(self.rows, at) for at in split]
        if getattr(task.path[0], "kernel", None) == "precomputed":
            parts = [replace(part, X=part.X[:, split[0]]) for part in parts]
        return self.preprocess(*parts) if self.preprocess else (parts[0], parts[1])
