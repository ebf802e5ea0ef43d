"""Which GPU is used, and how sparingly: its memory, its launches and its transfers."""

import sys
import threading
import tracemalloc
from types import SimpleNamespace

import array_api_compat
import array_api_strict as xp
import numpy as np
import pytest
from pytest import approx

import zerogap as zg
from benchmarks.kkt import kkt_violation
from tests.kernel_svm.problems import MUST_CONVERGE, blobs
from zerogap.kernels import device as kernels
from zerogap.kernels.specs import KERNELS
from zerogap.runtime import device as devices
from zerogap.runtime.threads import parallel_map

pytestmark = MUST_CONVERGE


class CudaError(RuntimeError):
    pass


@pytest.fixture
def cupy(monkeypatch):
    """CuPy's rules for two GPUs: each thread has a current one, and starts on the first.

    Its `uploads` has the target, the current GPU and the thread of each.
    """
    local, uploads = threading.local(), []

    def current():
        return getattr(local, "number", 0)

    class Gpu:
        mem_info = 96_000_000, 10**10

        def __init__(self, number):
            self.number = number

        def __enter__(self):
            self.before, local.number = current(), self.number
            return self

        def __exit__(self, *_):
            local.number = self.before

    def asarray(values, device):
        uploads.append((device.number, current(), threading.current_thread()))
        return xp.asarray(values)

    namespace = type("Namespace", (), {"asarray": staticmethod(asarray)})
    for name in set(xp.__all__) - {"asarray", "__version__"}:
        setattr(namespace, name, getattr(xp, name))
    namespace.zeros = lambda shape, device: xp.zeros(shape)
    namespace.ones = lambda shape, device: xp.ones(shape)
    pool = SimpleNamespace(get_limit=lambda: 0, used_bytes=lambda: 10**6, free_bytes=lambda: 0)
    runtime = SimpleNamespace(getDevice=current, CUDARuntimeError=CudaError)
    module = type(sys)("cupy")
    module.cuda, module.uploads = SimpleNamespace(Device=Gpu, runtime=runtime), uploads
    module.get_default_memory_pool, module.fuse = lambda: pool, lambda function: function
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setitem(vars(array_api_compat), "cupy", namespace)
    monkeypatch.setattr(kernels, "ROUND_TRIP_COST", 0)
    return module


@pytest.mark.parametrize("name", ["SVC", "LinearSVC", "Ridge"])
def test_each_fit_uses_the_gpu_that_is_current_for_its_caller(cupy, name):
    X, y = blobs(9000, 30) if name == "LinearSVC" else blobs(3300, 5, classes=3)
    for number in (0, 1, 0):
        cupy.uploads.clear()
        with cupy.cuda.Device(number):
            model = getattr(zg, name)(device="cuda", n_jobs=3).fit(X, y)
            model.predict(X[:5])
        with cupy.cuda.Device(1 - number):  # The support vectors stay where they were sent.
            model.predict(X[:5])
        assert {upload[:2] for upload in cupy.uploads} == {(number, number)}


def test_our_threads_follow_their_caller(cupy):
    together = threading.Barrier(2, timeout=60)

    def opened(_):
        together.wait()
        return devices.open_device("cuda").place.number

    with cupy.cuda.Device(1):
        devices.open_device("cuda")
        assert parallel_map(opened, range(2), 2) == [1, 1]


def test_free_memory_counts_the_pool_and_its_limit(cupy):
    device, pool = devices.open_device("cuda"), cupy.get_default_memory_pool()
    assert device.free_bytes() == 96_000_000
    pool.free_bytes = lambda: 4_000_000
    assert device.free_bytes() == 100_000_000
    pool.get_limit = lambda: 3_000_000
    assert device.free_bytes() == 2_000_000


def test_a_missing_driver_is_named(cupy):
    def refuse():
        raise CudaError("cudaErrorInsufficientDriver")

    cupy.cuda.runtime.getDevice = refuse
    with pytest.raises(zg.InputError, match=r"found no GPU \(cudaErrorInsufficientDriver\)"):
        zg.Ridge(device="cuda").fit(*blobs(20))


def predictor(monkeypatch, kernel, n_rows, features, **options):
    """A model on a stand-in device, some rows, and their decision values on the CPU."""
    X, y = blobs(n_rows, features)
    X = np.abs(X)
    model = zg.SVC(kernel=kernel, C=1e-3).fit(X[:400], y[:400])
    expected = model.decision_function(X)
    stand_in = devices.Device(xp, xp.Device("device1"), **options)
    monkeypatch.setitem(devices.DEVICES, "cuda", lambda: stand_in)
    return model.set_params(device="cuda"), X, expected


@pytest.mark.parametrize("kernel", sorted(set(KERNELS) - {"linear"}))
def test_tiles_fit_the_free_memory(monkeypatch, kernel):
    model, X, expected = predictor(monkeypatch, kernel, 2000, 4, free_bytes=lambda: 2e6)
    model.decision_function(X[:1])
    tracemalloc.start()
    found = model.decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6 < 8 * len(X) * len(model.support_)
    assert found == approx(expected, abs=1e-10)


def test_launches_do_not_grow_with_the_features(monkeypatch):
    model, X, expected = predictor(monkeypatch, "laplacian", 400, 30)
    calls, absolute = [], xp.abs
    monkeypatch.setattr(xp, "abs", lambda x: calls.append(x.shape) or absolute(x))
    assert model.decision_function(X) == approx(expected, abs=1e-10)
    assert len(calls) == 1


@pytest.mark.parametrize(("n_rows", "is_worth_sending"), [(2200, False), (24_000, True)])
def test_one_upload_for_each_download(monkeypatch, n_rows, is_worth_sending):
    uploads, downloads, put = [], [], devices.Device.put
    stand_in = devices.Device(xp, xp.Device("device1"))
    assert stand_in.has_true_float32
    monkeypatch.setitem(devices.DEVICES, "cuda", lambda: stand_in)
    monkeypatch.setattr(devices.Device, "put", lambda self, a: uploads.append(a) or put(self, a))
    monkeypatch.setattr(kernels, "on_host", lambda a: downloads.append(a) or devices.on_host(a))
    X, y = blobs(n_rows, 5)
    model = zg.SVC(device="cuda", n_jobs=1).fit(X, y)
    assert kkt_violation(model, X, y) <= model.tol
    assert (len(downloads) > 5) == is_worth_sending
    assert len(uploads) <= len(downloads) + 4  # The rows and their norms, in each precision.


def test_an_array_elsewhere_is_asked_to_come_to_the_host():
    class Remote:
        def __array_namespace__(self):
            return xp

        def __dlpack_device__(self):
            return 14, 0

        def __dlpack__(self, dl_device=None, **_):
            assert dl_device == (1, 0)
            return np.arange(3.0).__dlpack__()

    assert devices.on_host(Remote()).tolist() == [0, 1, 2]
