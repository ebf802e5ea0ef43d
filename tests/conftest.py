import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

# No test may reach the network. These are read when MLflow is imported, here or in a child.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public reference data, with `nist/` and `libsvm/` in it."""
    if not os.environ.get("ZEROGAP_DATA"):
        pytest.skip("ZEROGAP_DATA does not name the folder of reference data")
    return Path(os.environ["ZEROGAP_DATA"])


@pytest.fixture
def force_route():
    """`force_route(ROUTES, name, ...)` leaves a table only those routes, with no thresholds."""
    originals = {}

    def force(table, *names):
        _, routes = originals.setdefault(id(table), (table, list(table)))
        by_name = {route.name: route for route in routes}
        table[:] = [replace(by_name[name], is_preferred=lambda problem: True) for name in names]

    yield force
    for table, routes in originals.values():
        table[:] = routes


@pytest.fixture(scope="session")
def documented_routes():
    """`documented_routes(heading)`: the first `solver_` table under that heading of solvers.md."""
    page = (Path(__file__).parents[1] / "docs/solvers.md").read_text(encoding="utf-8")

    def rows(heading):
        section = page[page.index(f"# {heading}\n") :]
        table = section[section.index("| `solver_` |") :].split("\n\n")[0]
        return dict(re.findall(r"^\| `(\w+)` \|(.*)$", table, re.MULTILINE)[1:])

    return rows


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and the workers must give each test the same name."""
    return argname if isinstance(val, bytes) else None


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any skip but a GPU test's")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device, and may skip without one")


def _forbid_skip(node, report):
    if report.skipped and node.config.getoption("no_skips") and not node.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"Only GPU tests may skip: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _forbid_skip(item, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip(collector, (yield))
