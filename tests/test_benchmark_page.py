"""The benchmark's page: its arithmetic, and that one table or row can be rewritten alone."""

import pytest

from benchmarks import page
from benchmarks.tables import Result, Table, suite_names, tables_of

RACES = [
    Table(name, f"Race {name}", "About.", ["x", "y"], dict.fromkeys(["zerogap", "a", "b"]))
    for name in ("first", "second")
]


def row(task, ours, a, b):
    results = {"zerogap": Result(ours, 1, {"Gap": 1e-5}), "a": Result(a, 2), "b": b}
    return page.row_of(RACES[0], task, results)


@pytest.fixture(autouse=True)
def own_page(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "PAGE", tmp_path / "benchmarks.md")
    monkeypatch.setattr(page, "machine", lambda: "this machine")


def test_the_speed_up_is_over_the_fastest_peer_that_finished():
    text = page.markdown([row("x", 0.5, 4.0, Result(1.0, 3)), row("y", 0.002, 0.016, "failed")])
    assert text.splitlines()[2:] == [
        "| x | 0.500 s, 1 MB | 4.00 s, 2 MB | 1.00 s, 3 MB | 2.00× | 1e-05 / – / – |",
        "| y | 2.00 ms, 1 MB | 16.0 ms, 2 MB | failed | 8.00× | 1e-05 / – / – |",
        "| **Geometric mean** |  |  |  | **4.00×** |  |",
    ]


def test_rows_read_back_rewrite_the_same_page_but_not_on_another_machine(monkeypatch):
    order = [race.name for race in RACES]
    for race in reversed(RACES):
        page.record(race, [row("x", 1, 2000, None), row("y", 1, 5, None)], order)
    written, known = page.PAGE.read_text(), page.recorded_rows(RACES[0])
    assert written.index("## Race first") < written.index("## Race second")
    page.record(RACES[0], [known["x"], known["y"]], order)
    assert page.PAGE.read_text() == written

    monkeypatch.setattr(page, "machine", lambda: "another")
    assert page.recorded_rows(RACES[0]) == {}


def test_every_suite_loads_and_no_two_tables_share_a_name():
    names = [name for suite in suite_names() for name in tables_of(suite)]
    assert len(set(names)) == len(names) > 0
