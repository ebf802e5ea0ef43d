"""What the commands write: JSON and, on standard error, a long fit's progress."""

import json
import math
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from zerogap.arrays import Array
from zerogap.certificate import Certificate
from zerogap.runtime.progress import OnProgress, Progress
from zerogap.text import printable_json

_SECONDS_BEFORE_SHOWING = 0.5  # A quick fit shows nothing, and does not pay for importing Rich.
_SECONDS_BETWEEN_LINES = 1.0


def shown_labels(labels: Array) -> Array:
    """Classes that are whole numbers as such: 1, and not 1.0."""
    is_whole = labels.dtype.kind == "f" and ((labels % 1 == 0) & (abs(labels) < 2**53)).all()
    return labels.astype(np.int64) if is_whole else labels


def certificate_facts(certificate: Certificate) -> dict[str, Any]:
    facts = {field.name: getattr(certificate, field.name) for field in fields(certificate)}
    if "parts" in facts:
        facts["parts"] = [certificate_facts(part) for part in facts["parts"]]
    return {"ok": certificate.ok, **facts}


def print_json(facts: Mapping[str, Any]) -> None:
    print(printable_json(json.dumps(_plain(facts), indent=2, ensure_ascii=False)))


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if type(value) is str:  # There may be a million names of features.
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def showing_progress(
    verbose: bool = False, activity: str = "Fitting"
) -> Iterator[OnProgress | None]:
    """A bar on a terminal. Elsewhere, a line every second if `verbose`, or else nothing."""
    if not sys.stderr.isatty():
        yield _Lines(activity) if verbose else None
        return
    with ExitStack() as cleanup:
        yield _Bar(activity, cleanup)


def _figures(progress: Progress) -> str:
    known = {"gap": progress.gap, "KKT violation": progress.violation}
    parts = [f"{name} {value:.1e}" for name, value in known.items() if not math.isnan(value)]
    return ", ".join([f"{progress.seconds:.0f} s", *parts])


class _Lines:
    def __init__(self, activity: str) -> None:
        self._activity, self._due = activity, 0.0

    def __call__(self, progress: Progress) -> None:
        if progress.seconds >= self._due:
            self._due = progress.seconds + _SECONDS_BETWEEN_LINES
            print(
                f"{self._activity}: {progress.fraction:.0%}, {_figures(progress)}", file=sys.stderr
            )


class _Bar:
    def __init__(self, activity: str, cleanup: ExitStack) -> None:
        self._activity, self._cleanup = activity, cleanup
        self._display: Any = None
        self._lock = threading.Lock()  # Any of a fit's threads may report.

    def __call__(self, progress: Progress) -> None:
        if progress.seconds < _SECONDS_BEFORE_SHOWING:
            return
        with self._lock:
            self._display = self._display or self._started()
            (task,) = self._display.task_ids
            self._display.update(task, completed=progress.fraction, description=_figures(progress))

    def _started(self) -> Any:
        from rich import console, progress

        display = progress.Progress(
            self._activity,
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            "{task.description}",
            console=console.Console(stderr=True),
            transient=True,
        )
        display.add_task("", total=1.0)
        return self._cleanup.enter_context(display)
