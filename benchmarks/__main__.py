"""Time zerogap beside its peers, and write the results into docs/benchmarks.md and the README."""

import argparse
import compileall
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import zerogap
from benchmarks import page, readme
from benchmarks.measure import measure
from benchmarks.tables import Listing, suite_names, tables_of

# They hold OpenBLAS to a slower kernel than the processor can run, for every contestant.
_BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def _arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="SUITE, TABLE, TASK or TABLE/TASK; by default all")
    parser.add_argument("--list", action="store_true", help="name what would run, and stop")
    parser.add_argument("--dry", action="store_true", help="print results, leave the page alone")
    parser.add_argument("--who", action="append", help="this contestant only; implies --dry")
    return parser.parse_args()


def _chosen_tasks(suite, table, only):
    tasks = [""] if isinstance(table, Listing) else list(table.tasks)
    if not only or {suite, table.name} & set(only):
        return tasks
    return [task for task in tasks if {task, f"{table.name}/{task}"} & set(only)]


def _race(suite, table, task, who):
    entered = [name for name in table.contestants if not who or name in who]
    results = dict.fromkeys(table.contestants)
    results |= {name: measure(table, suite, task, name) for name in entered}
    row = page.row_of(table, task, results)
    print(f"{table.name}/{task}: {list(row.values())[1:]}", file=sys.stderr)
    return row


def _rows(suite, table, tasks, who):
    if not isinstance(table, Listing):
        return [_race(suite, table, task, who) for task in tasks]
    rows = measure(table, suite)
    return [{"Result": rows}] if isinstance(rows, str) else rows


def _with_recorded(table, rows):
    if isinstance(table, Listing):
        return rows
    known = page.recorded_rows(table) | {row["Task"]: row for row in rows}
    return [known[task] for task in table.tasks if task in known]


def _run(chosen, order, arguments):
    """Measure and record the chosen tables; true if any contestant failed."""
    failed = False
    for suite, table, tasks in chosen:
        started = time.monotonic()
        rows = _rows(suite, table, tasks, arguments.who)
        took = time.monotonic() - started
        print(f"\n{table.title} (measured in {took:.0f} s)\n{page.markdown(rows)}\n", flush=True)
        failed |= any("failed" in row.values() for row in rows)
        nobody_ran = all(set(list(row.values())[1:]) == {"–"} for row in rows)  # Without a GPU.
        if not (arguments.dry or arguments.who or nobody_ran):
            page.record(table, _with_recorded(table, rows), order)
            readme.rewrite()
    return failed


def main():
    arguments = _arguments()
    for name in _BLAS_OVERRIDES:  # Before NumPy loads, so that the page names the kernels in use.
        os.environ.pop(name, None)
    everything = [(suite, table) for suite in suite_names() for table in tables_of(suite).values()]
    chosen = [
        (suite, table, tasks)
        for suite, table in everything
        if (tasks := _chosen_tasks(suite, table, arguments.only))
    ]
    if not chosen:
        return f"Nothing is named {' or '.join(arguments.only)}; --list shows what there is."
    if arguments.list:
        for suite, table, tasks in chosen:
            print(f"{suite}: {table.name}: {'; '.join(tasks)}")
        return 0
    compileall.compile_dir(Path(zerogap.__file__).parent, quiet=1)  # As an install does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that contestants end too.
    with tempfile.TemporaryDirectory(prefix="zerogap-bench-") as folder:
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        return int(_run(chosen, [table.name for _, table in everything], arguments))


if __name__ == "__main__":
    sys.exit(main())
