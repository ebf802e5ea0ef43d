import pytest
from sklearn.datasets import load_svmlight_file


@pytest.fixture(scope="session")
def libsvm_file(data_dir):
    """Reads a reference file as (sparse X, y), with a reader that is not ours."""
    return lambda name: load_svmlight_file(data_dir / "libsvm" / name)


@pytest.fixture(scope="session")
def svmguide1(libsvm_file):
    """Scaled to [-1, 1]."""
    X, y = libsvm_file("svmguide1")
    X = X.toarray()
    return 2 * (X - X.min(0)) / (X.max(0) - X.min(0)) - 1, y
