"""On two real worker processes, Dask collections give the answers of the same rows in memory."""

import json
import os
import signal
import socket
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import zerogap as zg
from benchmarks.cluster import local_client
from benchmarks.kkt import kkt_violation
from zerogap.cli import main
from zerogap.data.dask.cluster import Partitioned

N = 4000
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(N, 3))
X = X[np.argsort(X[:, 0] + np.sin(2 * X[:, 1]))]  # So the first partitions hold one class.
TARGET = X[:, 0] + np.sin(2 * X[:, 1]) + 0.1 * RANDOM.normal(size=N)
LABELS = np.array(["a", "b", "c"])[np.digitize(TARGET, [-0.5, 0.7])]
WEIGHTS = RANDOM.integers(0, 4, N) * (np.arange(N) >= 300.0)  # A whole partition weighs nothing.
ROWS = (0, 300, 1, 1499, 0, 1200, 1000, 0)


@pytest.fixture(scope="module", autouse=True)
def client():
    with local_client() as client:
        yield client


def spread(values, rows=ROWS):
    return da.from_array(values, chunks=(rows, 2)[: values.ndim])


@pytest.mark.parametrize(
    "estimator", [zg.LinearRegression(), zg.Ridge(3.0), zg.RidgeCV([0.1, 30, 1e4])], ids=repr
)
def test_least_squares(estimator):
    data = spread(X), spread(TARGET, 700), WEIGHTS
    fitted, held = clone(estimator).fit(*data), clone(estimator).fit(X, TARGET, WEIGHTS)
    assert fitted.model_.theta == pytest.approx(held.model_.theta, rel=1e-11)
    assert getattr(fitted, "best_score_", 0) == pytest.approx(getattr(held, "best_score_", 0))
    assert fitted.score(*data) == pytest.approx(held.score(X, TARGET, WEIGHTS))
    assert zg.verify(fitted, *data).ok
    fitted.coef_ = fitted.coef_ * 1.01
    assert not zg.verify(fitted, *data).ok


@pytest.mark.parametrize("kind", ["nonrobust", "HC3", "HAC", "cluster"])
def test_standard_errors_are_those_of_statsmodels(kind):
    groups = np.array([f"g{row * 7 % 31}" for row in range(N)])
    ours = {"HAC": {"maxlags": 5}, "cluster": {"cluster": spread(groups, 900)}}.get(kind, {})
    theirs = {"HAC": {"maxlags": 5}, "cluster": {"groups": pd.factorize(groups)[0]}}.get(kind)
    data = spread(X), spread(TARGET)
    found = zg.LinearRegression().fit(*data).inference(*data, cov_type=kind, **ours)
    expected = sm.OLS(TARGET, sm.add_constant(X)).fit(cov_type=kind, cov_kwds=theirs)
    assert found.bse == pytest.approx(expected.bse, rel=1e-9)


@pytest.mark.parametrize(
    ("estimator", "y"), [(zg.LinearSVC(loss="hinge"), TARGET > 0), (zg.LinearSVR(), TARGET)]
)
def test_linear_svms(estimator, y):
    data = spread(X), spread(y), spread(WEIGHTS)
    fitted, held = clone(estimator).fit(*data), clone(estimator).fit(X, y, WEIGHTS)
    assert fitted.certificate_.primal == pytest.approx(held.certificate_.primal, rel=2e-4)
    assert zg.verify(fitted, X, y, WEIGHTS).ok
    assert zg.verify(held, *data).ok


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (zg.SVC(C=3, class_weight="balanced"), LABELS),
        (zg.NuSVC(nu=0.2), LABELS),
        (zg.SVR(epsilon=0.2), TARGET),
        (zg.NuSVR(nu=0.15), TARGET),
        (zg.OneClassSVM(nu=0.05), None),
    ],
    ids=["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"],
)
def test_kernel_svms(estimator, y):
    data = spread(X), None if y is None else spread(y, 1100), spread(WEIGHTS)
    fitted, held = clone(estimator).fit(*data), clone(estimator).fit(X, y, WEIGHTS)
    assert kkt_violation(fitted, X, y, WEIGHTS) <= 1e-3
    assert fitted.gamma_ == pytest.approx(held.gamma_)
    assert fitted.model_.raw_decisions(X) == pytest.approx(held.model_.raw_decisions(X), abs=0.02)
    for proof in fitted.certificate_, zg.verify(fitted, *data):
        for ours, whole in zip(proof, zg.verify(fitted, X, y, WEIGHTS), strict=True):
            assert ours.ok
            assert (ours.primal, ours.dual) == pytest.approx((whole.primal, whole.dual), rel=1e-5)
            assert ours.kkt_violation == pytest.approx(whole.kkt_violation, abs=1e-8)


@pytest.mark.parametrize("estimator", [zg.SVR(epsilon=0), zg.NuSVR(nu=0.3)], ids=repr)
def test_copies_of_rows_on_the_margin_count_in_the_proof(estimator):
    grid = X[:, :2].round()
    y = grid.prod(1)
    fitted = estimator.fit(spread(grid), y)
    assert kkt_violation(fitted, grid, y, None) <= 1e-3
    assert fitted.certificate_.gap == pytest.approx(zg.verify(fitted, grid, y).gap, rel=1e-4)


def test_a_stopped_fit_states_the_gap_of_all_the_rows_and_can_go_on():
    estimator, data = zg.SVC(max_iter=20, warm_start=True), (spread(X), spread(LABELS))
    with pytest.warns(zg.ConvergenceWarning, match="max_iter"):
        estimator.fit(*data)
    assert estimator.certificate_.status == "iteration_limit"
    for ours, whole in zip(estimator.certificate_, zg.verify(estimator, X, LABELS), strict=True):
        assert (ours.gap, ours.kkt_violation) == pytest.approx((whole.gap, whole.kkt_violation))
    assert kkt_violation(estimator.set_params(max_iter=-1).fit(*data), X, LABELS, None) <= 1e-3


def test_verify_refutes_other_data():
    fitted = zg.SVC().fit(X, LABELS)
    flipped = LABELS.copy()
    flipped[np.setdiff1d(np.arange(N), fitted.support_)[0]] = "c"
    assert not zg.verify(fitted, spread(X), flipped).ok
    assert "not the rows" in zg.verify(fitted, spread(X[::-1]), LABELS[::-1]).reason


@pytest.mark.parametrize(("scheduler", "method"), [("distributed", "p2p"), ("threads", "disk")])
def test_filtered_and_shuffled_frames(scheduler, method):
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=LABELS, key=np.arange(N) % 2)
    kept = table[table.a > -1]
    with dask.config.set(scheduler=scheduler):
        frame = dd.from_pandas(table, 4)
        # Two keys leave partitions empty.
        frame = frame[frame.a > -1].shuffle("key", shuffle_method=method)
        features = frame[["a", "b", "c"]]
        fitted = zg.SVC().fit(features, frame.y)
        score = fitted.score(features, frame.y)
        assert len(fitted.predict(features).compute()) == len(kept)
    held = zg.SVC().fit(kept[["a", "b", "c"]], kept.y)
    assert list(fitted.feature_names_in_) == ["a", "b", "c"]
    assert score == pytest.approx(held.score(kept[["a", "b", "c"]], kept.y), abs=1e-3)
    with pytest.raises(zg.InputError, match="same order"):
        fitted.predict(frame[["b", "a", "c"]])


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_log_proba"])
def test_predictions_are_lazy(method):
    apply = getattr(zg.SVC(probability=True).fit(X[::10], LABELS[::10]), method)
    lazy, expected = apply(spread(X)), apply(X)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert lazy.compute().ravel().tolist() == pytest.approx(expected.ravel().tolist())
    faulty = apply(spread(spoilt(X, np.nan)))
    with pytest.raises(zg.InputError, match="In partition 5, X contains NaN"):
        faulty.compute()


def spoilt(values, value):
    values = values.astype(float)
    values[2500] = value
    return values


@pytest.mark.parametrize(
    ("estimator", "data", "message"),
    [
        (zg.Ridge(), (spoilt(X, np.nan), TARGET), "X contains NaN .* at row 2500, column 0"),
        (zg.SVR(), (X, spoilt(TARGET, np.inf)), "y contains infinity at row 2500"),
        (zg.LinearSVR(), (X, TARGET, spoilt(WEIGHTS, -1)), "negative at row 2500"),
        (zg.Ridge(), (X, TARGET, 0 * WEIGHTS), "zero for every row"),
        (zg.Ridge(), (X, TARGET[1:]), "X has 4000 rows, and y has 3999"),
        (zg.SVC(), (X, TARGET), "continuous"),
        (zg.SVC(), (X, np.ones(N)), "only one class"),
        (zg.SVC(), (X, np.array([1] * 300 + ["a"] * 3700, object)), "mix text and numbers"),
        (zg.SVC(probability=True), (X, LABELS), "probability=True"),
        (zg.SVC(kernel="precomputed"), (X, LABELS), "precomputed"),
        (zg.SVC(C=np.inf, kernel="linear"), (X, LABELS), "No hard margin"),
        (zg.NuSVC(nu=0.9), (X, TARGET > 1), "nu is infeasible"),
        (zg.RidgeCV(cv=3), (X, TARGET), "'cv'"),
    ],
)
def test_faults_are_named(estimator, data, message):
    with pytest.raises(zg.InputError, match=message):
        estimator.fit(spread(data[0]), *data[1:])


@pytest.mark.parametrize("estimator", [zg.Ridge(), zg.LinearSVC(), zg.SVC(C=100)], ids=repr)
def test_the_clients_memory_does_not_grow_with_the_rows(estimator):
    def peak(n_rows):
        rows = da.random.default_rng(0).normal(size=(n_rows, 10), chunks=(n_rows // 4, 10))
        y = rows[:, 0] > 0
        rows = rows + 3 * y[:, None]  # Apart, so that the support vectors stay few.
        tracemalloc.start()
        try:
            assert estimator.fit(rows, y).certificate_.ok
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(40_000)
    assert peak(640_000) < small + 3e6  # The rows grew by 48 MB, and y alone by 5.


def test_later_rounds_are_shared_evenly(client):
    from distributed import get_worker

    from zerogap.data.dask.cluster import Partitioned

    workers = list(client.nthreads())
    rows = Partitioned(client.scatter(list(range(4)), workers=workers[:1], hash=False), 1)
    for _ in range(2):
        places = rows.reduce(lambda block: [get_worker().address], list.__add__)
    assert set(places) == set(workers)


def test_tuning_runs_on_the_workers():
    def process_id(estimator, X, y):
        return os.getpid()

    grid = {"Cs": [1, 10], "gammas": [0.1, 1], "cv": 3}
    rows, labels = X[::10], LABELS[::10]
    assert os.getpid() not in zg.SVCCV(**grid, scoring=process_id).fit(rows, labels).scores_
    expected = GridSearchCV(zg.SVC(), {"C": [1, 10], "gamma": [0.1, 1]}, cv=3).fit(rows, labels)
    scores = zg.SVCCV(**grid).fit(rows, labels).cv_results_["mean_test_score"]
    assert scores == pytest.approx(expected.cv_results_["mean_test_score"], abs=0.006)


@pytest.fixture
def fit_file(tmp_path, capsys):
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=TARGET, kind=LABELS)
    table.to_csv(tmp_path / "rows.csv", index=False)

    def fit(options, *more):
        assert main(["fit", str(tmp_path / "rows.csv"), "--json", *options.split(), *more]) == 0
        return json.loads(capsys.readouterr().out)

    return fit


@pytest.mark.parametrize(
    "options", ["-t y --cluster kind --memory 0.01", "-t kind --exclude y --cv 2"]
)
def test_the_command_line(client, fit_file, options):
    remote, local = fit_file(options, "--scheduler", client.scheduler.address), fit_file(options)
    assert remote["certificate"]["status"] == "optimal"
    for score in "training_score", "held_out_score":
        assert remote.get(score) == pytest.approx(local.get(score), abs=1e-3)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch, capsys):
    monkeypatch.setattr("zerogap.cli.fit.solve._SECONDS_TO_WAIT", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        houses = str(zg.datasets.path("houses"))
        assert main(["fit", houses, "--target", "price", "--scheduler", address]) == 1
    assert f"no Dask scheduler at {address}" in capsys.readouterr().err


@pytest.fixture
def killed(client, monkeypatch):
    """One of this module's own workers dies as the fourth pass of a fit sets out."""
    client.wait_for_workers(2)
    passes, reduce = [], Partitioned.reduce
    victim = next(iter(client.cluster.workers.values())).pid

    def fatal(dataset, summarise, merge):
        passes.append(summarise)
        if len(passes) == 4:
            os.kill(victim, signal.SIGKILL)
        return reduce(dataset, summarise, merge)

    monkeypatch.setattr(Partitioned, "reduce", fatal)
    yield
    assert len(passes) >= 4


def test_a_worker_is_killed_mid_fit(killed):
    fitted = zg.SVC().fit(spread(X), spread(LABELS))
    assert fitted.certificate_.ok
    assert kkt_violation(fitted, X, LABELS, None) <= 1e-3


def test_the_command_line_deals_out_lost_rows_again(client, fit_file, killed):
    remote = fit_file("-t kind --exclude y --scheduler", client.scheduler.address)
    local = fit_file("-t kind --exclude y")
    assert remote["certificate"]["status"] == "optimal"
    assert remote["training_score"] == pytest.approx(local["training_score"], abs=1e-3)
