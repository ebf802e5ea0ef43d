"""Time and peak memory of one trial, taken in a process of its own. Linux only."""

import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.tables import Listing, Result, scratch, tables_of

REPEAT_FOR_SECONDS = 1.0
SLOW_SECONDS = 8.0  # A peer that takes longer than this runs once.


def measure(table, suite, task="", contestant=""):
    """A `Result`, a listing's rows, None for an absent contestant, or text on what went wrong."""
    output = scratch() / "result.pickle"
    command = [sys.executable, "-m", __name__, output, suite, table.name, task, contestant]
    env = None if isinstance(table, Listing) else os.environ | table.environment
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env, process_group=0) as process:
        try:
            failed = process.wait(table.limit)
        except subprocess.TimeoutExpired:
            return f"over {table.limit:g} s"
        finally:
            with suppress(ProcessLookupError):  # With it go the programs that it started.
                os.killpg(process.pid, signal.SIGKILL)
    return "failed" if failed else pickle.loads(output.read_bytes())


def _megabytes(field, process="self"):
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def _timed(run):
    started = time.perf_counter()
    outcome = run()
    return time.perf_counter() - started, outcome


def _first_run(trial):
    """The seconds, the outcome and the peak memory of a run."""
    Path(f"/proc/{trial.process}/clear_refs").write_text("5")  # Resets the peak.
    before = _megabytes("VmRSS", trial.process)
    seconds, outcome = _timed(trial.run)
    if trial.is_command:
        return seconds, outcome, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return seconds, outcome, _megabytes("VmHWM", trial.process) - before


def _result(trial, is_ours):
    if trial.warm_up:
        trial.warm_up()
    best, outcome, megabytes = _first_run(trial)
    if not trial.is_long and (best < SLOW_SECONDS or is_ours):  # Our first run may have compiled.
        deadline = time.perf_counter() + REPEAT_FOR_SECONDS
        while time.perf_counter() < deadline:
            best = min(best, _timed(trial.run)[0])
    return Result(best, megabytes, trial.judge(outcome), trial.answer(outcome))


def _work(suite, name, task, contestant):
    table = tables_of(suite)[name]
    if isinstance(table, Listing):
        return list(table.rows())
    trial = table.contestants[contestant](table.task(task))
    return trial and _result(trial, contestant.startswith("zerogap"))


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(_work(*sys.argv[2:])))
