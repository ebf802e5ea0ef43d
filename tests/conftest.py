import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public reference data, with `nist/` and `libsvm/` in it."""
    if not os.environ.get("ZEROGAP_DATA"):
        pytest.skip("ZEROGAP_DATA does not name the folder of reference data")
    return Path(os.environ["ZEROGAP_DATA"])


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
