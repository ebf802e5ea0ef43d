"""Everything in the API reference is documented, truly, and is seen by a type checker."""

import dataclasses
import doctest
import inspect
import pkgutil
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpydoc.docscrape import ClassDoc
from numpydoc.validate import validate

import zerogap as zg

ROOT = Path(__file__).parents[1]
RESULTS = re.findall(r"~(zerogap\S+)", (ROOT / "docs/api/index.rst").read_text("utf-8"))
MODULES = (zg, zg.plots, zg.datasets)
NAMES = [f"{module.__name__}.{name}" for module in MODULES for name in module.__all__] + RESULTS
ESTIMATORS = [name for name in zg.__all__ if hasattr(getattr(zg, name), "get_params")]

# Matters of taste: the summary on the line after the quotes, a longer description, "See Also",
# and no summary that starts with a plural noun.
OPTIONAL = {"GL01", "ES01", "SA01", "SS05"}
# A property needs only its summary, which may stand on one line with its quotes.
OPTIONAL_IN_PROPERTIES = OPTIONAL | {"GL02", "RT01", "EX01"}


def documented():
    """Each public name, and each member of a public class under the class that defines it."""
    found = {name: pkgutil.resolve_name(name) for name in NAMES}
    for cls in filter(inspect.isclass, list(found.values())):
        for name in dir(cls):
            owner = next(base for base in cls.__mro__ if name in vars(base))
            member = vars(owner)[name]
            is_ours = owner.__module__.startswith("zerogap") and not name.endswith("_request")
            is_code = inspect.isroutine(member) or isinstance(member, property | cached_property)
            # Sphinx leaves out what is marked so, as only other modules of ours call it.
            is_private = name.startswith("_") or ":meta private:" in (member.__doc__ or "")
            if is_ours and is_code and not is_private:
                found[f"{owner.__module__}.{owner.__name__}.{name}"] = member
    return found


DOCUMENTED = documented()


def described(cls, section):
    entries = ClassDoc(cls, config={"show_class_members": False})[section]
    return {name.strip(): entry for entry in entries for name in entry.name.split(",")}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstring_matches_its_signature_and_its_examples_run(name, tmp_path, monkeypatch):
    is_property = isinstance(DOCUMENTED[name], property | cached_property)
    optional = OPTIONAL_IN_PROPERTIES if is_property else OPTIONAL
    if name in RESULTS:  # Users do not construct them, so their fields are listed as attributes.
        optional = optional | {"PR01"}
    report = validate(name)
    assert [error for error in report["errors"] if error[0] not in optional] == []

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    examples = doctest.DocTestParser().get_doctest(report["docstring"], {}, name, None, 0)
    failures = []
    doctest.DocTestRunner(verbose=False).run(examples, out=failures.append)
    plt.close("all")
    assert not failures, "".join(failures)


@pytest.mark.parametrize("name", RESULTS)
def test_a_results_attributes_exist(name):
    cls = pkgutil.resolve_name(name)
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    known = {*dir(cls), *fields, *inspect.get_annotations(cls)}
    assert hasattr(cls, "__getattr__") or described(cls, "Attributes").keys() <= known


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_documents_its_defaults_and_declares_each_fitted_attribute(name):
    cls = getattr(zg, name)
    parameters = inspect.signature(cls).parameters
    for parameter, entry in described(cls, "Parameters").items():
        assert eval(entry.type.partition("default=")[2]) == parameters[parameter].default
    keywords = [key for key, value in parameters.items() if value.kind is value.KEYWORD_ONLY]
    assert "C" not in parameters or "C" in keywords[:2]

    # These parameters bring out the attributes that not every fit has.
    extras = {"kernel": "linear", "solver": "newton", "store_cv_results": True}
    extras |= {"solver": "highs"} if name == "QuantileRegressor" else {}
    model = cls(**{key: value for key, value in extras.items() if key in parameters})
    model.fit(pd.DataFrame({"a": np.arange(20.0), "b": np.arange(20) % 3}), np.arange(20) // 10)
    fitted = {key for key in dir(model) if re.fullmatch(r"[^_].*_", key) and hasattr(model, key)}
    assert described(cls, "Attributes").keys() == fitted
    declared = {key for base in cls.__mro__ for key in inspect.get_annotations(base)}
    assert fitted <= {*declared, *dir(cls)}
    assert model.solver_


def test_dir_lists_the_public_names_and_a_bare_import_loads_no_library():
    assert {"SVC", "ols", "plots", "datasets"} <= set(dir(zg))
    assert all(hasattr(zg, name) for name in dir(zg))
    script = "import sys, zerogap; dir(zerogap); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


# With `warn_unused_ignores`, each ignored line must be an error of that code.
USERS_PROGRAM = """
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import zerogap as zg

X, y = np.eye(2), np.arange(2)
svc = zg.SVC(C=10, kernel="linear").fit(X, y)
assert_type(svc, zg.SVC)
assert_type(svc.certificate_.gap, float)
assert_type(svc.support_, NDArray[np.int32])
assert_type(svc.solver_, str)
assert_type(zg.verify(svc, X, y).gap, float)
assert_type(zg.SVRCV().fit(X, y).best_score_, float)

ridge = zg.Ridge(0.5).fit(X, y)
assert_type(ridge.coef_, NDArray[np.float64])
assert_type(ridge.certificate_.gradient_norm, float)
assert_type(zg.verify(ridge, X, y).rank, int | None)
assert_type(zg.ols("price ~ area", zg.datasets.houses()).rsquared, float)

zg.SVCC  # type: ignore[attr-defined]
zg.SVC(Cc=1)  # type: ignore[call-arg]
zg.SVC(C="ten")  # type: ignore[arg-type]
ridge.certificate_.gap  # type: ignore[attr-defined]
"""


def test_a_type_checker_sees_the_results_and_catches_typos(tmp_path):
    (program := tmp_path / "program.py").write_text(USERS_PROGRAM)
    # From the root, it shares the settings and the cache of `make lint`.
    command = [sys.executable, "-m", "mypy", program]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "1 source file" in done.stdout, done.stdout + done.stderr
    assert [line for line in done.stdout.splitlines() if program.name in line] == []
