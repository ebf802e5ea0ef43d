import threading

import pytest

from zerogap.runtime import threads

WORK = """
import atexit, threading
import zerogap as zg

def work():
    import numpy as np
    from zerogap.cli import main
    from zerogap.runtime.threads import parallel_map

    both = threading.Barrier(2, timeout=60)
    assert sorted(parallel_map(lambda _: both.wait(), range(2), 2)) == [0, 1]
    X = np.random.default_rng(0).normal(size=(3000, 4))
    model = zg.SVC(n_jobs=2).fit(X, X[:, 0] > 0)
    assert model.certificate_.ok and model.score(X, X[:, 0] > 0) > 0.98
    zg.datasets.penguins().write_parquet("p.parquet")
    assert main(["fit", "p.parquet", "--target", "body_mass_g", "-o", "p.zg"]) == 0
    print(len(zg.load("p.zg").predict("p.parquet")))
"""


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()",
        "atexit.register(work)",
    ],
)
def test_the_first_fit_may_come_after_the_main_thread_has_ended(run_python, tmp_path, start):
    assert run_python(WORK + start, tmp_path)[-1] == "344"


def test_the_caller_does_all_the_work_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads._process, "pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert threads.parallel_map(abs, range(-3, 0), 3) == [3, 2, 1]
