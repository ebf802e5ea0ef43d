"""Watching, stopping and resuming a long fit."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from pytest import approx
from sklearn.exceptions import ConvergenceWarning as SklearnWarning
from threadpoolctl import threadpool_info

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import KERNEL_ESTIMATORS, blobs, data_for, scores
from zerogap.runtime import progress
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import parallel_map, single_threaded_blas
from zerogap.svm.smo import decomposition


def endless(classes):
    """Noise, which at a large C takes far longer to fit than any test waits."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(30_000, 5)), rng.integers(classes, size=30_000)


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
@pytest.mark.parametrize(
    ("limit", "status"), [({"max_time": 1e-9}, "time_limit"), ({"max_iter": 5}, "iteration_limit")]
)
def test_an_early_stop_warns_and_leaves_a_feasible_model(name, limit, status):
    X, y = data_for(name, 1500)
    with pytest.warns(
        zg.ConvergenceWarning, match=rf"gap of .*tolerance 0.001.*{next(iter(limit))}"
    ):
        model = getattr(zg, name)(**limit).fit(X, y)
    assert (model.certificate_.status, model.certificate_.ok, model.fit_status_) == (
        status,
        False,
        1,
    )
    assert model.tol < kkt_violation(model, X, y) < np.inf
    assert np.isfinite(scores(model, X)).all()
    assert not zg.verify(model, X, y).ok


def test_scikit_learns_warning_filters_apply():
    with pytest.warns(SklearnWarning):
        zg.SVC(max_iter=1).fit(*blobs(500))


def test_a_tolerance_below_rounding_is_not_claimed():
    with pytest.warns(zg.ConvergenceWarning, match="tol"):
        assert zg.SVC(tol=1e-30).fit(*blobs(500)).certificate_.status == "stalled"


@pytest.mark.parametrize("classes", [2, 6])
def test_max_time_ends_a_long_fit_that_reports_its_gap(classes, capsys):
    with pytest.warns(zg.ConvergenceWarning, match="time ran out"):
        zg.SVC(C=1e6, max_time=0.5, verbose=True).fit(*endless(classes))
    *reports, verdict = capsys.readouterr().out.splitlines()
    assert any("gap" in line for line in reports)
    assert verdict.startswith("Not proved optimal")


@pytest.mark.parametrize("classes", [2, 6])
def test_ctrl_c_ends_a_fit_within_a_round_and_leaves_the_earlier_model(classes, monkeypatch):
    X, y = blobs(300, features=5)
    model = zg.SVC(C=1e6, gamma=1, n_jobs=2).fit(X, y)
    before, blas = model.decision_function(X), threadpool_info()
    rounds, late_rounds, interrupted = count(), [], threading.Event()
    optimise, await_stragglers = decomposition.optimise, progress.await_stragglers

    def wait_for_other_threads():
        interrupted.set()
        await_stragglers()

    def one_round(*arguments):
        if interrupted.is_set():
            late_rounds.append(threading.get_ident())
        elif threading.current_thread() is threading.main_thread() and next(rounds) == 10:
            signal.raise_signal(signal.SIGINT)
        return optimise(*arguments)

    monkeypatch.setattr(decomposition, "optimise", one_round)
    monkeypatch.setattr(progress, "await_stragglers", wait_for_other_threads)
    # A shell may have hidden the default handler.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.set_params(max_time=60).fit(*endless(classes))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert interrupted.is_set() and next(rounds) == 11
    assert len(late_rounds) <= 1  # The other thread may have been about to begin one.
    assert np.array_equal(model.decision_function(X), before)
    assert threadpool_info() == blas


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_a_warm_start_at_the_optimum_has_little_to_do(name):
    X, y = data_for(name, 1000, classes=3)
    model = getattr(zg, name)(warm_start=True).fit(X, y)
    cold = np.sum(model.n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) <= cold / 4
    assert kkt_violation(model, X, y) <= model.tol


def test_a_stopped_fit_goes_on_from_where_it_was():
    X, y = blobs(1500)
    model = zg.SVC(max_iter=100, warm_start=True)
    with pytest.warns(zg.ConvergenceWarning):
        duals = [model.fit(X, y).certificate_.dual for _ in range(3)]
    assert duals[0] < duals[1] < duals[2]
    assert model.set_params(max_iter=-1).fit(X, y).certificate_.ok


@pytest.mark.parametrize("name", KERNEL_ESTIMATORS)
def test_a_warm_start_from_other_data_and_settings_changes_no_answer(name):
    model = getattr(zg, name)(warm_start=True, tol=1e-7).fit(*data_for(name, 500))
    for rows, features, classes, change in [
        (500, 4, 2, {"C": 0.1, "nu": 0.7}),
        (300, 4, 2, {"C": 30, "nu": 0.4, "gamma": 1}),
        (600, 3, 3, {"kernel": "laplacian"}),
    ]:
        X, y = data_for(name, rows, features, classes, seed=rows)
        model.set_params(**{key: change[key] for key in change if key in model.get_params()})
        cold = type(model)(**model.get_params()).fit(X, y)
        assert scores(model.fit(X, y), X) == approx(scores(cold, X), abs=1e-4)


def test_blas_is_limited_and_restored_whichever_threads_come_first_and_last():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with single_threaded_blas():
        pass
    before, limit = counts(), single_threaded_blas()
    with ThreadPoolExecutor(1) as other:
        other.submit(limit.__enter__).result()
        with single_threaded_blas():
            other.submit(limit.__exit__, None, None, None).result()
            assert counts() == {1}
        assert counts() == before


def test_exact_solves_give_one_answer_on_any_threads():
    X, y = blobs(900, 3, classes=3)
    one, several = (zg.SVC(C=1e5, n_jobs=n_jobs).fit(X, y).dual_coef_ for n_jobs in (1, 3))
    assert np.array_equal(one, several)


def test_a_failed_job_returns_only_once_its_helper_threads_have_stopped():
    control, begun, ended = Control(), threading.Event(), []

    def work(_):
        if threading.current_thread() is threading.main_thread():
            begun.wait(30)
            raise KeyboardInterrupt
        begun.set()
        try:
            while not control.out_of_time():
                pass
        finally:
            threading.Event().wait(0.1)  # It is slow to tidy up.
            ended.append(True)

    with pytest.raises(KeyboardInterrupt), control.running():
        parallel_map(work, range(2), 2)
    assert ended == [True]
