"""Models over centres, against other solvers on the same centres' explicit features."""

import json
import pickle
import tracemalloc
from itertools import combinations

import clarabel
import dask.array as da
import numpy as np
import onnxruntime
import pytest
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import check_estimator

import zerogap as zg
from zerogap.cli import main
from zerogap.cli.fit import defaults
from zerogap.kernels.expansion import Expansion
from zerogap.svm.over_centres import newton, passes, solver

GAMMA = 0.5
LEAST_SAMPLED_ROWS = "zerogap.svm.over_centres.problem._LEAST_SAMPLED_ROWS"
MODELS = {
    "svc": zg.SVC(n_centers=30, gamma=GAMMA, break_ties=False),
    "svr": zg.SVR(n_centers=30, gamma=GAMMA),
    "kernel-ridge": zg.KernelRidge(n_centers=30, gamma=GAMMA, kernel="rbf"),
}


def problem(n_rows=600, n_classes=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, n_rows)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]))
    return X, y, rng.integers(0, 4, n_rows)


def features(X, centres):
    values, vectors = np.linalg.eigh(rbf_kernel(centres, gamma=GAMMA))
    return rbf_kernel(X, centres, gamma=GAMMA) @ vectors / np.sqrt(values)


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


@pytest.fixture
def rows(name):
    return problem(n_classes=3 if name == "svc" else None)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_pair_is_libsvms_optimum_over_its_centres(n_classes):
    X, y, weights = problem(n_classes=n_classes)
    chosen = {"C": 3, "tol": 1e-8, "class_weight": {0: 2.0}, "decision_function_shape": "ovo"}
    model = clone(MODELS["svc"]).set_params(**chosen).fit(X, y, weights)
    assert len(model.support_) == 30 and weights[model.support_].all()
    np.testing.assert_array_equal(X[model.support_], model.support_vectors_)
    found = model.decision_function(X).reshape(len(X), -1) * (1 if n_classes == 2 else -1)
    for number, pair in enumerate(combinations(range(n_classes), 2)):
        mapped = features(X, model.support_vectors_[np.isin(y[model.support_], pair)])
        own = np.isin(y, pair) & (weights > 0)
        costs = weights[own] * np.where(y[own] == 0, 2.0, 1.0)
        peer = svm.SVC(kernel="linear", C=3, tol=1e-7).fit(mapped[own], y[own], costs)
        np.testing.assert_allclose(found[:, number], peer.decision_function(mapped), atol=1e-3)


@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_the_bounds_of_svr_hold_libsvms_optimum(epsilon, monkeypatch):
    monkeypatch.setattr(LEAST_SAMPLED_ROWS, 50)  # Few rows are held,
    monkeypatch.setattr(newton, "_LEAST_HESSIAN_ROWS", 50)  # and the Hessian is sampled.
    X, y, _ = problem(2000)
    model = clone(MODELS["svr"]).set_params(epsilon=epsilon).fit(X, y + 1e6)
    mapped, c, found = features(X, model.support_vectors_), model.dual_coef_[0], model.certificate_
    peer = svm.SVR(kernel="linear", epsilon=epsilon, tol=1e-6).fit(mapped, y)

    def loss(predicted):
        return (np.abs(predicted - y) - epsilon).clip(0).sum()

    best = loss(peer.predict(mapped)) + (peer.coef_**2).sum() / 2
    own = loss(model.predict(X) - 1e6) + c @ rbf_kernel(model.support_vectors_, gamma=GAMMA) @ c / 2
    assert found.primal == pytest.approx(own) and found.dual <= best <= own <= best * (1 + 1e-3)


@pytest.fixture
def in_float32(monkeypatch):
    """Few rows are solved as many would be. For each pass, whether it was in float32."""
    monkeypatch.setattr(solver, "_LEAST_FIRST_ROWS", 0)
    monkeypatch.setattr(LEAST_SAMPLED_ROWS, 0)
    monkeypatch.setattr(solver, "_LEAST_FLOAT32_VALUES", 0)
    one_pass, found = passes.summarise, []

    def counted(float64, float32, *rest):
        found.append(float32 is not None)
        return one_pass(float64, float32, *rest)

    monkeypatch.setattr(passes, "summarise", counted)
    return found


@pytest.mark.parametrize("share", [0.5, 0.003])
def test_a_few_passes_over_sorted_rows_reach_libsvms_optimum(share, in_float32):
    X, y, _ = problem(6000)
    X, y = X[y.argsort()], np.where(np.arange(6000) < share * 6000, -1, 1)
    model = clone(MODELS["svc"]).set_params(n_jobs=1).fit(X, y)
    assert in_float32[0] and not in_float32[-1] and len(in_float32) <= 12
    mapped, found = features(X, model.support_vectors_), model.certificate_
    peer = svm.SVC(kernel="linear", tol=1e-6).fit(mapped, y)
    best = (1 - y * peer.decision_function(mapped)).clip(0).sum() + (peer.coef_**2).sum() / 2
    assert found.ok and found.dual <= best <= found.primal * (1 + 1e-6)
    assert zg.verify(model, X[::-1], y[::-1]).primal == pytest.approx(found.primal, rel=1e-12)


def test_passes_leave_float32_once_its_errors_stall_them(in_float32, monkeypatch):
    exact = Expansion.values

    def with_large_errors(*arguments):
        values = exact(*arguments)
        return values.round(2, out=values) if values.dtype == np.float32 else values

    monkeypatch.setattr(Expansion, "values", with_large_errors)
    X, y, _ = problem(6000)
    model = zg.SVR(C=1000, gamma=0.1, n_centers=30, n_jobs=1).fit(X, y)
    assert model.certificate_.ok and in_float32[0] and len(in_float32) <= 25


def test_an_unscaled_cubic_kernel_is_proved():
    def cubes(X):
        rows = np.c_[X / 10, np.ones(len(X))]
        return np.einsum("ni,nj,nk->nijk", rows, rows, rows).reshape(len(X), -1)

    X, y, _ = problem(1000)
    X, y = X * [1, 10, 100] + [0, 50, 300], np.where(y > 0, 1, -1)
    model = zg.SVC(kernel="poly", gamma=0.01, coef0=1, n_centers=40).fit(X, y)
    mapped = cubes(X) @ np.linalg.qr(cubes(model.support_vectors_).T)[0]
    scales, found = np.abs(mapped).max(0), model.certificate_
    margins = y[:, None] * np.c_[mapped / scales, np.ones(1000)]
    peer = clarabel.DefaultSolver(
        sparse.diags_array(np.r_[scales**-2, np.zeros(1001)], format="csc"),
        np.r_[np.zeros(margins.shape[1]), np.ones(1000)],
        -sparse.block_array([[margins, sparse.eye(1000)], [None, sparse.eye(1000)]], format="csc"),
        np.repeat([-1.0, 0.0], 1000),
        [clarabel.NonnegativeConeT(2000)],
        clarabel.DefaultSettings(),
    ).solve()
    assert found.dual <= peer.obj_val * (1 + 1e-6) and peer.obj_val <= found.primal * (1 + 1e-6)
    assert model.certificate_.ok and zg.verify(model, X[::-1], y[::-1]).ok


@pytest.mark.parametrize("C", [1e6, 1e12, 1e16])
def test_separated_classes_at_a_huge_cost_have_the_widest_margin(C):
    X, _, _ = problem(1500)
    X = X[np.abs(X[:, 0]) > 0.3]
    y = X[:, 0] > 0
    model = clone(MODELS["svc"]).set_params(C=C).fit(X, y)
    mapped, found = features(X, model.support_vectors_), model.certificate_
    best = (svm.SVC(kernel="linear", C=1e6, tol=1e-8).fit(mapped, y).coef_ ** 2).sum() / 2
    assert found.ok and found.dual <= best * (1 + 1e-4) and best <= found.primal * (1 + 1e-4)
    assert zg.verify(model, X[::-1], y[::-1]).ok


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_kernel_ridge_is_ridge_on_the_features(fit_intercept):
    X, y, weights = problem()
    y, chosen = np.c_[y, y**2 + 5], {"alpha": np.array([0.01, 3]), "fit_intercept": fit_intercept}
    model = clone(MODELS["kernel-ridge"]).set_params(**chosen).fit(X, y, weights)
    mapped = features(X, model.X_fit_)
    expected = linear_model.Ridge(**chosen).fit(mapped, y, weights).predict(mapped)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-7)


def test_with_every_row_a_centre_it_is_the_exact_model(name, rows):
    X, y, _ = (values[:120] for values in rows)
    every, exact = (clone(MODELS[name]).set_params(n_centers=n).fit(X, y) for n in (10**9, None))
    np.testing.assert_allclose(scores(every, X), scores(exact, X), atol=1e-4)


@pytest.mark.parametrize("chosen", [{"gamma": 1e-3}, {"kernel": "linear"}, {"kernel": "poly"}])
def test_centres_that_nearly_span_each_other(name, rows, chosen):
    X, y, _ = rows
    model = clone(MODELS[name]).set_params(n_centers=200, **chosen).fit(X, y)
    exact = clone(model).set_params(n_centers=None).fit(X, y)
    assert len(model.support_) < 200 and zg.verify(model, X, y).ok
    if name == "kernel-ridge":
        np.testing.assert_allclose(model.predict(X), exact.predict(X), atol=1e-4)
    else:
        for own, best in zip(model.certificate_, exact.certificate_, strict=True):
            assert best.dual <= own.primal <= best.primal * (1 + model.tol)


def test_it_is_verified_saved_explained_and_exported(name, rows, tmp_path):
    X, y, weights = rows
    model = clone(MODELS[name]).fit(X, y, weights)
    zg.save(model, stored := tmp_path / "model.zg")
    for copy in (model, zg.load(stored), pickle.loads(pickle.dumps(model))):
        proof = zg.verify(copy, X[::-1], y[::-1], weights[::-1])
        assert str(proof).startswith("Optimal over the span of 30 centres")
        np.testing.assert_array_equal(scores(copy, X), scores(model, X))
    assert not zg.verify(model, X, y).ok
    assert "span of these centres only" in zg.explain(model, X, y, weights).to_html()
    assert "중심점 30개" in str(zg.explain(model, X, y, weights, language="ko"))
    for to in ("onnx", "libsvm"):
        assert main(["export", str(stored), "--to", to, "-o", str(tmp_path / to)]) == 0
    (exported,) = onnxruntime.InferenceSession(tmp_path / "onnx").run(["prediction"], {"X": X})
    np.testing.assert_allclose(exported, model.predict(X), atol=1e-8)
    np.testing.assert_allclose(zg.load(tmp_path / "libsvm").predict(X), exported, atol=1e-6)
    model.dual_coef_ = model.dual_coef_ * 1.2
    assert not zg.verify(model, X, y, weights).ok


def test_storage_and_order_change_nothing(name, rows):
    X, y, _ = rows
    X = np.pad(X, ((0, 0), (0, 400)))
    expected = scores(clone(MODELS[name]).fit(X, y), X)
    lazy = da.from_array(X, (170, -1)), da.from_array(y, 170)
    for given in lazy, (sparse.csr_array(X), y), (X[::-1], y[::-1]):
        model = clone(MODELS[name]).fit(*given)
        np.testing.assert_allclose(scores(model, X), expected, atol=1e-4)
        assert zg.verify(model, *given).ok


def test_a_file_is_streamed(name, rows, tmp_path, capsys, monkeypatch):
    X, y, _ = rows
    table = tmp_path / "rows.csv"
    np.savetxt(table, np.c_[X, y], "%.17g", ",", header="a,b,c,y", comments="")
    fit, found = ["fit", str(table), "-t", "y", "--model", name, "--json"], []
    monkeypatch.setattr(defaults, "_MINUTE", 0)
    for more in [], ["--n-centers", "60"], ["--n-centers", "60", "--memory", "0.005"]:
        assert main([*fit, *more]) == 0
        out, err = capsys.readouterr()
        assert ("--n-centers" in err) == (not more)
        found.append(json.loads(out))
    assert [facts["streamed"] for facts in found] == [False, False, True]
    assert found[2]["certificate"]["ok"] and found[2]["certificate"]["n_centers"] == 60
    assert found[2]["training_score"] == pytest.approx(found[1]["training_score"], abs=0.05)


def test_memory_does_not_follow_rows_times_centres():
    X, y, _ = problem(50_000, 2)
    # Enough rows to load the float32 code too, which would count as memory.
    model = zg.SVC(n_centers=200, n_jobs=1).fit(X[:25_000], y[:25_000])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.certificate_.ok and peak < 8 * len(X) * 200 / 3


@pytest.mark.parametrize(("tuned", "name"), [(zg.SVCCV, "svc"), (zg.SVRCV, "svr")])
def test_tuning_scores_as_separate_fits_do(tuned, name, rows):
    X, y, _ = rows
    shared = {"cv": KFold(2), "scoring": "accuracy" if name == "svc" else "r2"}
    found = tuned(Cs=[0.3, 30], gammas=[GAMMA], n_centers=30, **shared).fit(X, y)
    expected = GridSearchCV(MODELS[name], {"C": [0.3, 30]}, **shared).fit(X, y).cv_results_
    means = found.cv_results_["mean_test_score"]
    np.testing.assert_allclose(means, expected["mean_test_score"], atol=2e-3)
    assert found.certificate_.n_centers == 30


def test_probabilities_are_calibrated():
    X, y, _ = problem(1500, 2)
    model = clone(MODELS["svc"]).set_params(probability=True).fit(X[:700], y[:700])
    probabilities = model.predict_proba(X[700:])[:, 1]
    for side in probabilities > 0.7, probabilities < 0.3:
        assert probabilities[side].mean() == pytest.approx(y[700:][side].mean(), abs=0.06)


def test_a_fit_that_is_cut_short_goes_on_from_there():
    X, y, _ = problem(n_classes=2)
    model = clone(MODELS["svc"]).set_params(max_iter=3, warm_start=True)
    with pytest.warns(zg.ConvergenceWarning, match="iterations ran out"):
        model.fit(X, y)
    assert model.set_params(max_iter=-1).fit(X, y).certificate_.ok
    assert model.fit(X, y).n_iter_ == [1]
    assert zg.verify(model.set_params(n_centers=None).fit(X, y), X, y).n_centers is None


@pytest.mark.parametrize(
    "wrong",
    [
        *({"n_centers": count} for count in (0, 2.5, "many", 2)),
        *({"kernel": kernel} for kernel in ("sigmoid", "precomputed", rbf_kernel)),
        {"C": np.inf},
    ],
)
def test_a_bad_setting_is_named(wrong):
    with pytest.raises(zg.InputError, match="n_centers"):
        clone(MODELS["svc"]).set_params(**wrong).fit(*problem(30, 3))


@pytest.mark.parametrize("model", [zg.SVC(n_centers=20), zg.SVR(n_centers=80)])
def test_scikit_learns_checks(model):
    check_estimator(model, on_skip=None)
