import pytest

from zerogap.runtime import device as devices


@pytest.fixture(params=["strict", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """What `device="cuda"` opens: the GPU, or a stand-in that forbids stray host transfers."""
    monkeypatch.setattr("zerogap.kernels.device.ROUND_TRIP_COST", 0)  # Small problems go there too.
    if request.param == "cuda":
        if not pytest.importorskip("cupy", reason="CuPy is not installed").cuda.is_available():
            pytest.skip("there is no GPU")
        return devices.open_device("cuda")
    import array_api_strict as xp

    stand_in = devices.Device(xp, xp.Device("device1"), free_bytes=lambda: 5e6)
    monkeypatch.setitem(devices.DEVICES, "cuda", lambda: stand_in)
    return stand_in


@pytest.fixture
def transfers(device, monkeypatch):
    """The size of each array sent to the device."""
    sizes, put = [], devices.Device.put
    monkeypatch.setattr(devices.Device, "put", lambda self, a: sizes.append(a.size) or put(self, a))
    return sizes
