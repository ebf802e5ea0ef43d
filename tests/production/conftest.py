import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import zerogap as zg

SETTINGS = {
    "SVC": {"probability": True, "class_weight": "balanced"},
    "SVCCV": {"Cs": [1, 10], "gammas": [0.5], "cv": 2},
    "SVRCV": {"Cs": [1, 10], "gammas": [0.5], "cv": 2},
    "KernelRidge": {"kernel": "rbf"},
    "Lasso": {"alpha": 0.01},
    "ElasticNet": {"alpha": 0.01},
    "QuantileRegressor": {"alpha": 0.001},
}


@pytest.fixture(scope="session")
def rows():
    """Features that float32 holds exactly, three classes and a number."""
    rng = np.random.default_rng(0)
    X = rng.random((90, 4)).astype(np.float32).astype(float)
    y = X[:, 0] + X[:, 1] ** 2 + rng.normal(0, 0.1, len(X))
    return X, np.array(["low", "mid", "high"])[np.digitize(y, [0.6, 1.0])], y


@pytest.fixture(scope="session")
def estimators(rows):
    """Every public estimator, fitted, by its name."""
    X, labels, y = rows
    classes = {name: getattr(zg, name) for name in zg.__all__}
    return {
        name: cls(**SETTINGS.get(name, {})).fit(X, labels if "SVC" in name else y)
        for name, cls in classes.items()
        if isinstance(cls, type) and issubclass(cls, BaseEstimator)
    }


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in the test's folder, and gives what it printed."""

    def run(*arguments, **environment):
        done = subprocess.run(
            [sys.executable, *map(textwrap.dedent, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def image(tmp_path):
    """A copy of the package with nothing compiled, which `python` imports in place of ours."""
    package = tmp_path / "zerogap"
    shutil.copytree(Path(zg.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    return package
