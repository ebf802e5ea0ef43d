"""An estimator's pickle holds its versioned record, names nothing internal, and loses nothing."""

import copy
import dataclasses
import io
import pickle
import threading
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import KFold

import zerogap as zg
from zerogap.formats.zg.archive import VERSION

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = np.digitize(X @ [1, -2, 0.5] + RNG.normal(size=40), [-1, 1])
FRAME = pd.DataFrame(X, columns=list("abc"))
NAMES = [name for name in zg.__all__ if hasattr(getattr(zg, name), "get_params")]


def dot(A, B):
    return A @ B.T


def requesting_weights():
    with sklearn.config_context(enable_metadata_routing=True):
        return zg.Ridge().set_fit_request(sample_weight="w").fit(X, Y)


def edited():
    model = zg.SVC().fit(X, Y)
    model.intercept_ += 1  # Not yet noticed by any prediction.
    return model


def used(model):
    model.predict(X)
    return model


CASES = {
    **{name: lambda name=name: getattr(zg, name)().fit(FRAME, Y) for name in NAMES},
    **{f"unfitted {name}": getattr(zg, name) for name in NAMES},
    "probabilities": lambda: zg.SVC(probability=True).fit(X, np.array(list("abc"))[Y]),
    "sparse": lambda: zg.SVR(kernel="linear").fit(csr_array(X), Y),
    "callable kernel": lambda: zg.SVC(kernel=dot, random_state=7).fit(X, Y),
    "splitter and scorer": lambda: zg.SVRCV(
        Cs=[1], gammas=[1], cv=KFold(2), scoring=make_scorer(mean_absolute_error)
    ).fit(X, Y),
    "trace": lambda: zg.LinearRegression(solver="newton").fit(X, np.c_[Y, -Y]),
    "sparsified": lambda: zg.LinearSVC().fit(X, Y).sparsify(),
    "edited": edited,
    "edited and used": lambda: used(edited()),
    "metadata request": requesting_weights,
}


def through_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


COPIES = {
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "oldest protocol": lambda model, _: pickle.loads(pickle.dumps(model, 0)),
    "copy": lambda model, _: copy.copy(model),
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "memory map": through_joblib,
}


def content(value):
    """Nested plain values, which `assert_equal` can compare."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return type(value), {name: content(getattr(value, name)) for name in names}
    if isinstance(value, BaseEstimator):
        return type(value), content(vars(value))
    if isinstance(value, dict):
        return {name: content(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value), [content(item) for item in value]
    if issparse(value):
        return type(value), value.toarray()
    if isinstance(value, np.ndarray):
        return value.dtype, np.asarray(value)
    return type(value), repr(value)


def names_in(stored):
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(stored)).load()
    return found


@pytest.mark.parametrize("case", CASES)
def test_every_copy_is_whole_and_a_pickle_names_one_function_of_ours(case, tmp_path):
    model = CASES[case]()
    ours = {name for name in names_in(pickle.dumps(model)) if name.startswith("zerogap")}
    assert ours == {"zerogap._unpickle"}
    twins = [make(model, tmp_path / "model.joblib") for make in COPIES.values()]
    for twin in twins:
        np.testing.assert_equal(content(twin), content(model))
    if not case.startswith("unfitted"):
        rows = FRAME if case in NAMES else X
        for twin in twins:
            np.testing.assert_array_equal(twin.predict(rows), model.predict(rows))


def test_pickles_of_version_2_still_open():
    """The file is never written again. It holds estimators with their predictions."""
    stored = pickle.loads(Path(__file__).with_name("version-2.pkl").read_bytes())
    assert len(stored["models"]) == 5
    for model, expected in stored["models"]:
        np.testing.assert_allclose(model.predict(stored["X"]), expected, rtol=1e-10, atol=1e-12)
        assert zg.verify(model, stored["X"], stored["y"]).ok
        assert model.certificate_.ok


def test_joblib_maps_the_core_models_arrays(tmp_path):
    twin = through_joblib(zg.SVC().fit(X, Y), tmp_path / "model.joblib")
    assert isinstance(twin.model_.support_vectors, np.memmap)


@pytest.mark.parametrize("how", ["pickle", "deepcopy"])
def test_a_copy_follows_its_own_edits_alone(how):
    model = zg.LinearRegression().fit(X, Y)
    before, twin = model.predict(X), COPIES[how](model, None)
    twin.coef_[:] = 0
    np.testing.assert_array_equal(twin.predict(X), model.intercept_)
    np.testing.assert_array_equal(model.predict(X), before)


class OwnKernel(zg.SVC):
    def __init__(self, power=2):
        super().__init__(C=3)
        self.power = power

    def gram(self, A, B):
        return (1 + A @ B.T) ** self.power

    def fit(self, X, y):
        self.kernel = self.gram
        return super().fit(X, y)


class OwnState(zg.SVC):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state):
        vars(self).update(state, lock=threading.Lock())


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("cls", [OwnKernel, OwnState])
def test_a_subclass_keeps_its_class_and_its_attributes(cls, how, tmp_path):
    model = cls().fit(X, Y)
    model.note = SimpleNamespace(owner=model)
    if cls is OwnState:
        model.lock = threading.Lock()
    twin = COPIES[how](model, tmp_path / "model.joblib")
    assert type(twin) is cls
    assert vars(twin).keys() == vars(model).keys()
    assert twin.note.owner is (model if how == "copy" else twin)
    assert twin.certificate_ == model.certificate_
    np.testing.assert_array_equal(twin.decision_function(X), model.decision_function(X))
    ours = {name for name in names_in(pickle.dumps(model)) if name.startswith("zerogap")}
    assert ours == {"zerogap._unpickle"}


def test_a_model_of_another_device_opens_and_moves_to_this_one():
    model = zg.SVR().fit(X, Y)
    expected = model.predict(X)
    model.device = vars(model.model_.settings)["device"] = "cuda"  # As a fit on a GPU leaves it.
    twin = pickle.loads(pickle.dumps(model))
    assert twin.device == twin.model_.settings.device == "cuda"
    np.testing.assert_array_equal(twin.set_params(device="cpu").predict(X), expected)


def test_a_parameter_that_a_pickle_lacks_takes_its_default():
    model = zg.RidgeCV()
    del model.device
    assert pickle.loads(pickle.dumps(model)).get_params() == zg.RidgeCV().get_params()


def test_a_pickle_of_a_newer_version_is_refused(monkeypatch):
    monkeypatch.setattr("zerogap.estimators.base.VERSION", VERSION + 1)
    with pytest.raises(zg.InputError, match=rf"version {VERSION + 1} .* Upgrade"):
        pickle.loads(pickle.dumps(zg.SVC()))
