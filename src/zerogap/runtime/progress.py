"""How a long fit is watched and stopped."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from zerogap.runtime.threads import await_stragglers

_SECONDS_BETWEEN_REPORTS = 0.1


@dataclass(frozen=True)
class Progress:
    """One report from a running fit."""

    seconds: float
    fraction: float  # A rough share of the whole job, from 0 to 1.
    gap: float = math.nan  # The relative duality gap of the problem in hand, where it has one.
    violation: float = math.nan


OnProgress = Callable[[Progress], None]


class _Abandoned(Exception):
    """Ends a helper thread's work once the fit has failed or been interrupted."""


class Control:
    """The clock and the progress callback that all the threads of one job share."""

    def __init__(self, max_time: float | None = None, on_progress: OnProgress | None = None):
        self._started = self._reported = time.monotonic()
        self._deadline = math.inf if max_time is None else self._started + max_time
        self._on_progress = on_progress
        self._abandoned = False
        self.ran_out_of_time = False  # Whether a solver has been told so.
        self._parts = 1
        self._finished: list[None] = []  # Appending is atomic; adding to an int is not.

    def expect(self, parts: int) -> None:
        """Say how many sub-problems the job has."""
        self._parts = parts

    def finish_part(self, count: int = 1) -> None:
        self._finished.extend([None] * count)

    def checkpoint(self) -> None:
        """A place where a helper thread can be stopped, if the job has been given up."""
        if self._abandoned:
            raise _Abandoned

    def out_of_time(self, needed: float = 0.0) -> bool:
        """Solvers ask this at least several times a second, with any seconds needed to stop."""
        self.checkpoint()
        if is_late := time.monotonic() + needed > self._deadline:
            self.ran_out_of_time = True
        return is_late

    def wants_report(self) -> bool:
        """Whether `report` is due: a solver need not compute its gap otherwise."""
        due = self._reported + _SECONDS_BETWEEN_REPORTS
        return self._on_progress is not None and time.monotonic() > due

    def report(self, fraction: float, gap: float = math.nan, violation: float = math.nan) -> None:
        """Pass on the state of the sub-problem in hand, of which `fraction` is done."""
        if self._on_progress is not None:
            self._reported = time.monotonic()
            overall = min(1.0, (len(self._finished) + fraction) / self._parts)
            self._on_progress(Progress(self._reported - self._started, overall, gap, violation))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wrap the job, so that Ctrl-C or an error in one thread stops the others."""
        try:
            yield
        except BaseException:
            self._abandoned = True
            await_stragglers()
            raise
