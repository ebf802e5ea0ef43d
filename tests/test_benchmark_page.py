"""The benchmark's page: its arithmetic, and that one table or row can be rewritten alone."""

import pytest

from benchmarks import page, readme
from benchmarks.tables import Result, Table, suite_names, tables_of

RACES = [
    Table(name, f"Race {name}", "About.", ["x", "y"], dict.fromkeys(["zerogap", "a", "b"]))
    for name in ("first", "second")
]


def row(task, ours, a, b):
    results = {"zerogap": Result(ours, 1, {"Gap": 1e-5}), "a": Result(a, 2), "b": b}
    return page.row_of(RACES[0], task, results)


@pytest.fixture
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


def test_rows_read_back_rewrite_the_same_page_but_not_on_another_machine(own_page, monkeypatch):
    order = [race.name for race in RACES]
    for race in reversed(RACES):
        page.record(race, [row("x", 1, 2000, None), row("y", 1, 5, None)], order)
    written, known = page.PAGE.read_text("utf-8"), page.recorded_rows(RACES[0])
    assert written.index("## Race first") < written.index("## Race second")
    page.record(RACES[0], [known["x"], known["y"]], order)
    assert page.PAGE.read_text("utf-8") == written

    assert written.count("this machine") == 1

    monkeypatch.setattr(page, "machine", lambda: "another")
    assert page.recorded_rows(RACES[0]) == {}
    page.record(RACES[1], [row("x", 1, 3, None)], order)
    machines = {name: section.machine for name, section in page.sections().items()}
    assert machines == {"first": "this machine", "second": "another"}


def test_a_headline_gives_the_mean_and_the_range_of_its_tables(own_page, monkeypatch):
    page.record(RACES[0], [row("x", 1, 2, None), row("y", 1, 4, None)], ["first"])
    page.record(RACES[1], [row("x", 1, 8, None)], ["first", "second"])
    headlines = [("Both", "a", "first", "second"), ("One row", "a", "first/y")]
    monkeypatch.setattr(readme, "HEADLINES", headlines)
    assert readme.headline_table().splitlines()[2:] == [
        "| Both | a | 3 | **4.00×** | 2.00× to 8.00× |",
        "| One row | a | 1 | **4.00×** |  |",
    ]


def test_the_readme_has_the_figures_of_the_page():
    assert readme.headline_table() in readme.README.read_text("utf-8")


def test_every_suite_loads_and_no_two_tables_share_a_name():
    names = [name for suite in suite_names() for name in tables_of(suite)]
    assert len(set(names)) == len(names) > 0
