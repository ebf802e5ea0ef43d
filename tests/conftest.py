import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public reference data, with `nist/` and `libsvm/` in it."""
    if not os.environ.get("ZEROGAP_DATA"):
        pytest.skip("ZEROGAP_DATA does not name the folder of reference data")
    return Path(os.environ["ZEROGAP_DATA"])
