import pickle
import sys

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import KERNEL_ESTIMATORS, MUST_CONVERGE, blobs, data_for, scores
from zerogap.cli import main
from zerogap.runtime import device as devices

pytestmark = MUST_CONVERGE


@pytest.mark.parametrize(
    ("name", "kernel"),
    [(name, "rbf") for name in KERNEL_ESTIMATORS] + [("SVC", "poly"), ("SVR", "laplacian")],
)
def test_kernel_fits_are_as_accurate_as_on_the_cpu(transfers, name, kernel):
    X, y = data_for(name, 2500, features=5)
    model = getattr(zg, name)(kernel=kernel, coef0=1, device="cuda").fit(X, y)
    assert model.solver_.startswith("smo_device")
    assert transfers.count(X.size) in (1, 2)  # Once in each precision at most, not once a round.
    assert kkt_violation(model, X, y) <= model.tol
    on_device = scores(model, X)
    assert on_device == approx(scores(model.set_params(device="cpu"), X), abs=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "sigmoid"])
def test_many_features_classes_and_sparse_rows(transfers, kernel):
    X, y = blobs(900, 400, classes=3)
    rows = sparse.csr_array(X * (X > 1.2))
    model = zg.SVC(kernel=kernel, device="cuda").fit(rows, y)
    assert transfers
    assert kkt_violation(model, rows, y) <= model.tol
    plain = zg.SVC(kernel=kernel).fit(rows, y)
    assert np.mean(model.predict(rows) == plain.predict(rows)) > 0.995


def test_products_that_drop_bits_are_not_used(device, monkeypatch):
    def coarse(self, values):  # TF32 keeps ten bits of each factor.
        if values.dtype == np.float32:
            values = (values.view(np.uint32) & 0xFFFFE000).view(np.float32)
        return self.xp.asarray(values, device=self.place)

    monkeypatch.setattr(devices.Device, "put", coarse)
    lossy = devices.Device(device.xp, device.place)
    monkeypatch.setitem(devices.DEVICES, "cuda", lambda: lossy)
    X, y = blobs(2500, 5)
    model = zg.SVC(C=10, device="cuda").fit(X, y)
    assert not lossy.has_true_float32
    assert kkt_violation(model, X, y) <= model.tol


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "LinearSVC", "LinearSVR"])
def test_gram_products(transfers, name):
    X, y = data_for("SVC" if name == "LinearSVC" else "SVR", 9000, features=30)
    weights = np.random.default_rng(0).choice([0, 1, 2.5], len(y))
    model = getattr(zg, name)(device="cuda").fit(X + 50, y, weights)
    assert sum(transfers) > X.size / 2
    assert zg.verify(model, X + 50, y, weights).ok
    plain = getattr(zg, name)().fit(X + 50, y, weights)
    assert model.coef_ == approx(plain.coef_, rel=1e-3 if "SV" in name else 1e-10)


@pytest.mark.parametrize("name", ["SVC", "LinearRegression"])
def test_the_devices_own_arrays_are_accepted(device, name):
    X, y = blobs(300, 4)
    weights = np.linspace(1, 2, len(y))
    model = getattr(zg, name)(device="cuda").fit(*map(device.put, (X, y, weights)))
    plain = getattr(zg, name)().fit(X, y, weights)
    assert model.predict(device.put(X)) == approx(plain.predict(X))
    assert zg.verify(model, *map(device.put, (X, y, weights))).ok


def test_a_model_from_a_gpu_opens_without_one(device, tmp_path, monkeypatch):
    X, y = blobs(300, 4)
    model = zg.SVC(device="cuda").fit(X, y)
    expected = model.predict(X)
    zg.save(model, tmp_path / "model.zg")
    pickled = pickle.dumps(model)
    monkeypatch.delitem(devices.DEVICES, "cuda")
    for again in zg.load(tmp_path / "model.zg"), pickle.loads(pickled):
        assert (again.set_params(device="cpu").predict(X) == expected).all()


def test_the_command_line(transfers, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["example", "penguins"])
    assert (
        main(["fit", "penguins.csv", "--target", "species", "--device", "cuda", "-o", "m.zg"]) == 0
    )
    capsys.readouterr()
    main(["predict", "m.zg", "penguins.csv"])
    plain, sent = capsys.readouterr().out, len(transfers)
    main(["predict", "m.zg", "penguins.csv", "--device", "cuda"])
    assert capsys.readouterr().out == plain
    assert len(transfers) > sent


@pytest.mark.parametrize("name", ["SVC", "LinearSVC", "LinearRegression"])
def test_without_cupy_the_error_says_what_to_install(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(zg.InputError, match=r"needs CuPy.*pip install"):
        getattr(zg, name)(device="cuda").fit(*blobs(20))


def test_tuning(transfers):
    X, y = blobs(4400, 5)
    grid = {"Cs": [1, 10], "gammas": [0.05, 0.5], "cv": 2}
    tuned = zg.SVCCV(device="cuda", **grid).fit(X, y)
    assert len(transfers) > 50
    plain = zg.SVCCV(**grid).fit(X, y).cv_results_["mean_test_score"]
    assert tuned.cv_results_["mean_test_score"] == approx(plain, abs=2e-3)


@pytest.mark.parametrize(
    ("kernel", "size"), [("poly", 1e120), ("poly", 1e200), ("rbf", 1e200), ("sigmoid", 1e200)]
)
def test_a_kernel_that_overflows_gives_the_cpus_error(device, kernel, size):
    X, y = blobs(60)
    model = zg.SVC(kernel=kernel, probability=True).fit(X, y)
    X[3] *= size
    for place in ("cpu", "cuda"):
        model.set_params(device=place)
        for method in (model.predict, model.decision_function, model.predict_proba):
            with pytest.raises(zg.InputError, match="the kernel overflows"):
                method(X)
