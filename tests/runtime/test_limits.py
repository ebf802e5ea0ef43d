import math
import threading
from types import SimpleNamespace

import joblib
import psutil
import pytest

from zerogap.runtime import limits
from zerogap.runtime.threads import parallel_map, thread_count

MB = 1 << 20
FREE = 64_000 * MB
V2 = "30 24 0:26 / {0}/all rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "36 27 0:32 / {0} rw - tmpfs tmpfs rw,mode=755\n"
    "37 36 0:33 {1} {0}/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "40 36 0:36 {1} {0}/memory rw - cgroup cgroup rw,memory\n"
)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Describes the cgroups of a machine with 64 cores and `FREE` bytes free."""

    def describe(memberships=None, mounts="", files=(), root="/"):
        if memberships:
            (tmp_path / "cgroup").write_text(memberships)
            (tmp_path / "mountinfo").write_text(mounts.format(tmp_path, root))
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        forget()

    def forget():
        limits.available_cores.cache_clear()
        limits._memory_limits.cache_clear()

    monkeypatch.setattr(limits, "_PROCESS", tmp_path)
    monkeypatch.setattr(limits, "_left_by_rlimits", lambda: math.inf)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=FREE))
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield describe
    forget()


def test_without_cgroups_the_whole_machine_is_available(machine):
    machine()
    assert (limits.available_memory(), thread_count()) == (FREE, 64)


def test_the_tightest_of_the_nested_cgroups_of_version_2_holds(machine):
    files = {
        "all/jobs/memory.max": 1000 * MB,
        "all/jobs/memory.current": 900 * MB,
        "all/jobs/memory.stat": f"anon 5\nactive_file {100 * MB}\ninactive_file {200 * MB}",
        "all/jobs/cpu.max": "250000 100000",
        "all/jobs/mine/memory.max": 800 * MB,
        "all/jobs/mine/memory.current": 100 * MB,
        "all/jobs/mine/memory.stat": "anon 5",
        "all/jobs/mine/cpu.max": "800000 100000",
        "all/jobs/mine/step/memory.max": "max",
        "all/jobs/mine/step/cpu.max": "max 100000",
        "all/other/memory.max": MB,
    }
    machine("0::/jobs/mine/step\n", V2, files)
    assert (limits.available_memory(), thread_count()) == (400 * MB, 3)
    machine(files={"all/jobs/mine/memory.current": 801 * MB})
    assert limits.available_memory() == MB


@pytest.mark.parametrize(("root", "folder"), [("/", "docker/abc/"), ("/docker/abc", "")])
def test_cgroups_of_version_1_hold_on_the_host_and_in_a_container(machine, root, folder):
    files = {
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100_000,
    }
    machine("4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n", V1 + V2, files, root)
    assert (limits.available_memory(), thread_count()) == (FREE, 64)
    files = {
        f"memory/{folder}memory.limit_in_bytes": 512 * MB,
        f"memory/{folder}memory.usage_in_bytes": 500 * MB,
        f"memory/{folder}memory.stat": f"inactive_file 1\ntotal_inactive_file {88 * MB}",
        f"cpu/{folder}cpu.cfs_quota_us": 50_000,
        f"cpu/{folder}cpu.cfs_period_us": 100_000,
    }
    machine(files=files)
    assert (limits.available_memory(), thread_count()) == (100 * MB, 1)


def test_joblibs_threads_share_the_memory_and_so_do_our_threads_that_work_for_them(machine):
    machine()
    everyone = threading.Barrier(6, timeout=60)

    def share(_):
        everyone.wait()  # So that half of the calls are on the pool's threads.
        return limits.available_memory()

    jobs = [joblib.delayed(parallel_map)(share, range(2), 2)] * 3
    assert joblib.Parallel(3, backend="threading")(jobs) == [[FREE / 3] * 2] * 3
    assert limits.available_memory() == FREE


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_joblibs_processes_share_the_memory(run_python, backend):
    code = f"""
        import joblib, psutil, time
        from zerogap.runtime.limits import available_memory

        def share():
            time.sleep(0.2)
            return available_memory()

        shares = joblib.Parallel(3, backend="{backend}")([joblib.delayed(share)()] * 3)
        print(round(sum(shares) / available_memory()))
    """
    assert run_python(code) == ["1"]


@pytest.mark.parametrize(("limit", "use"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_fit_whose_kernel_matrix_exceeds_an_rlimit_caches_what_fits(run_python, limit, use):
    code = f"""
        import resource, numpy as np, psutil, zerogap as zg

        X = np.random.default_rng(0).normal(size=(16_000, 120))  # Its kernel matrix takes 1 GB.
        y = np.arange(len(X)) % 2
        X[:, :20] += 3 * y[:, None]
        zg.SVC().fit(X[:3000], y[:3000])
        room = psutil.Process().memory_info().{use} + (600 << 20)
        resource.setrlimit(resource.{limit}, (room, room))
        print(zg.SVC(n_jobs=2).fit(X, y).certificate_.ok)
    """
    assert run_python(code) == ["True"]


def test_the_default_threads_follow_the_affinity_that_a_forked_child_is_given(run_python):
    code = """
        import os
        from zerogap.runtime.threads import thread_count

        thread_count()
        if os.fork():
            os.wait()
        else:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            print(thread_count())
    """
    assert run_python(code) == ["1"]
