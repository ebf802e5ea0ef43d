"""What a suite declares. Every process imports every suite, so keep their imports in functions."""

import pkgutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks import suites

Cells = Mapping[str, Any]  # Column heading: a number, or text.


@dataclass(frozen=True)
class Trial:
    """One contestant on one task, ready to run. Only `run` is timed."""

    run: Callable[[], Any]
    # From `run`'s result: figures of accuracy, and whatever `Table.compare` needs.
    judge: Callable[[Any], Cells] = lambda result: {}
    answer: Callable[[Any], Any] = lambda result: None
    warm_up: Callable[[], Any] | None = None  # Without one, the first run is the warm-up.
    is_long: bool = False  # Whether one run will do, as `warm_up` has compiled all that it needs.
    is_command: bool = False  # Whether `run` starts a program, whose memory is what counts.
    process: int | str = "self"  # The id of a running program that does the work of `run`.


@dataclass(frozen=True)
class Result:
    seconds: float
    megabytes: float  # The most that the run added to its process, or that a program it ran held.
    figures: Cells = field(default_factory=dict)
    answer: Any = None


@dataclass(frozen=True)
class Table:
    """A race. Each contestant is called with each task in a fresh process, and may return None."""

    name: str
    title: str
    about: str
    tasks: Mapping[str, Any] | Sequence[str]  # A row's name, and what contestants get for it.
    contestants: Mapping[str, Callable[[Any], Trial | None]]  # Ours first.
    against: Sequence[str] | None = None  # The peers that the speed-up counts; by default all.
    compare: Callable[[Any, Mapping[str, Result]], Cells] = lambda task, results: {}
    limit: float = 240  # The seconds that one contestant's process may take.
    environment: Mapping[str, str] = field(default_factory=dict)  # Added for every contestant.

    def task(self, name):
        return self.tasks[name] if isinstance(self.tasks, Mapping) else name


@dataclass(frozen=True)
class Listing:
    """Figures that are no race, such as correct digits: `rows` gives the whole table."""

    name: str
    title: str
    about: str
    rows: Callable[[], Sequence[Cells]]
    limit: float = 600


def suite_names():
    """In the page's order."""
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    return sorted(names, key=suites.ORDER.index)


def tables_of(suite):
    return {table.name: table for table in import_module(f"{suites.__name__}.{suite}").TABLES}


def scratch():
    """A folder that all the processes of this run share, and that is removed after it."""
    return Path(tempfile.gettempdir())
