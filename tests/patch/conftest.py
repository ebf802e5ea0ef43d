import pytest

import zerogap as zg


@pytest.fixture(autouse=True)
def unpatched_afterwards():
    yield
    zg.unpatch_sklearn()
