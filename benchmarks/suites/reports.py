"""Reports on a large table: how long the page takes beyond the fit, and how large it is."""

from benchmarks.tables import Table, Trial, scratch

TASKS = {
    "least squares": ["--target", "arr_delay", "--exclude", "late"],
    "linear SVC": ["--target", "late", "--exclude", "arr_delay", "--model", "linear-svc"],
    "kernel SVC, without destinations": [
        *("--target", "late", "--exclude", "arr_delay", "--exclude", "dest", "--model", "svc")
    ],
    "least squares, on the four houses": None,
}
COLUMNS = ["arr_delay", "dep_delay", "air_time", "distance", "hour", "month", "carrier", "origin"]


def ours(options):
    import subprocess
    import sys

    import zerogap as zg
    from benchmarks import data

    def zerogap(*words):
        command = [sys.executable, "-m", "zerogap", *map(str, words)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    table, model, page = (scratch() / f"report.{ending}" for ending in ("csv", "zg", "html"))
    if options is None:
        options = ["--target", "price"]
        zg.datasets.houses().write_csv(table)
    else:
        flights = data.flights_table()[[*COLUMNS, "dest"]]
        late = flights.arr_delay.gt(15).where(flights.arr_delay.notna())
        flights.assign(late=late).to_csv(table, index=False)
    zerogap("fit", table, *options, "-o", model)
    return Trial(
        run=lambda: zerogap("explain", model, table, "-o", page),
        judge=lambda _: {"Page, MB": page.stat().st_size / 1e6},
        is_command=True,
    )


TABLES = [
    Table(
        "reports",
        "Reports",
        "`zerogap explain -o` as a whole process, reading the CSV file included, on all 327,346 "
        "complete flights with their carriers, origins and destinations as categories. "
        "The kernel model's page shows the fit's own certificate, and draws from a sample.",
        TASKS,
        {"zerogap": ours},
    )
]
