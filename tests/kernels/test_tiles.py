"""The hand-vectorised loops: right at both strip widths, and never outside their arrays."""

import ctypes
import mmap

import mpmath
import numba
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from zerogap.data import gram
from zerogap.data.products import frozen
from zerogap.kernels import microkernels, packing, specs, tiles
from zerogap.kernels.functions import Kernel
from zerogap.kernels.packing import Points, RowLayout
from zerogap.kernels.panels import pack_all, panels_size
from zerogap.runtime import simd
from zerogap.runtime.simd import exp2, lanes, load, magnitude, square_root, store

NAMES = ["linear", "poly", "rbf", "sigmoid", "laplacian"]
PARAMETERS = {"gamma": 0.01, "degree": 3, "coef0": 0.5}
# Rows, features and the share of entries that are filled: about each size of tile, strip and panel.
SHAPES = [(1, 1, 1), (7, 3, 1), (49, 8, 1), (65, 13, 1), (50, 129, 1)]
SPARSE_SHAPES = [(70, 1100, 0.01), (70, 1100, 0.1), (130, 400, 0.02)]


@pytest.fixture(params=["start", "end"])
def guarded(request, monkeypatch):
    """Copies an array so that one of its ends touches a page that no load or store may reach.

    The tiles' own buffers are placed so too, at exactly the size that they ask for.
    """
    mprotect, page = ctypes.CDLL(None).mprotect, mmap.PAGESIZE
    mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def copy(array):
        room = array.nbytes + -array.nbytes % page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for guard in 0, page + room:
            assert mprotect(memory.ctypes.data + guard, page, 0) == 0
        start = page if request.param == "start" else page + room - array.nbytes
        placed = np.ndarray(array.shape, array.dtype, memory, start)
        placed[...] = array
        return placed

    def empty(shape, dtype):
        return copy(np.full(shape, np.nan, dtype))

    monkeypatch.setattr(tiles, "scratch", lambda name, size, dtype: empty(size, dtype))
    monkeypatch.setattr(tiles, "aligned_empty", empty)
    monkeypatch.setattr(gram, "aligned_empty", empty)
    return copy


def rows_of(shape, seed):
    n_rows, width, density = shape
    if density < 1:
        X = sparse.random_array(
            (n_rows, width), density=density, random_state=np.random.default_rng(seed), format="csr"
        )
        # Some releases of SciPy make 64-bit indices, which scikit-learn's Laplacian refuses.
        return sparse.csr_array((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)
    return np.random.default_rng(seed).normal(size=(n_rows, width))


def selection(layout, X, dtype, guarded):
    parts = layout.points(X, dtype)
    points = Points(*(guarded(part) if np.ndim(part) else part for part in parts))
    return tiles.Selection(points, guarded(np.arange(X.shape[0])))


def assert_close(values, expected, dtype):
    error = 200 * np.finfo(dtype).eps * max(1, np.abs(expected).max())
    np.testing.assert_allclose(values, expected, rtol=0, atol=error)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", NAMES)
def test_values_and_sums(name, dtype, guarded):
    kernel = Kernel(name, **PARAMETERS)
    for shape in SHAPES + SPARSE_SHAPES:
        A, B = rows_of(shape, 0), rows_of((shape[0] + 2, *shape[1:]), 1)
        layout = RowLayout.around(A, kernel.spec.base, must_be_dense=False)
        sources, targets = (selection(layout, X, dtype, guarded) for X in (A, B))
        assert len(sources.points.starts) == (A.shape[0] + 1 if sparse.issparse(A) else 0)
        compiled, weights = kernel.compiled(sources.points), np.linspace(-1, 2, A.shape[0])
        expected = pairwise_kernels(A, B, name, filter_params=True, **PARAMETERS)
        values = tiles.kernel_values(compiled, sources, targets, threads=1)
        assert_close(values[:, : B.shape[0]], expected, dtype)
        sums = tiles.kernel_sums(compiled, sources, targets, tiles.single_sum(guarded(weights)), 1)
        assert_close(sums[:, 0], weights @ expected, dtype)
        both, among = (
            np.c_[weights, weights**2],
            pairwise_kernels(A, A, name, filter_params=True, **PARAMETERS),
        )
        assert_close(tiles.symmetric_sums(compiled, sources, both, 1), among @ both, dtype)


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_a_few_wide_sources(name, guarded):
    kernel, X = Kernel(name, 0.01), rows_of((150, 3000, 0.01), 0).tolil()
    X[0] = 1  # With this source, the columns outnumber the panel's bands.
    X, others = X.tocsr(), np.arange(1, 150)
    points = selection(kernel.layout(X), X, np.float64, guarded).points
    for few in np.array([7, 3, 9]), np.array([0, 5]):
        sides = tiles.Selection(points, few), tiles.Selection(points, others)
        values = tiles.kernel_values(kernel.compiled(points), *sides, threads=1)[:, : len(others)]
        assert_close(values, pairwise_kernels(X[few], X[others], name, gamma=0.01), float)


def test_threads_share_a_symmetric_sum():
    X, kernel = rows_of((1500, 20, 1), 0), Kernel("rbf", 0.05)
    own = tiles.Selection.all_of(kernel.layout(X).points(X, float))
    sums = tiles.symmetric_sums(kernel.compiled(own.points), own, X[:, :3], threads=3)
    assert_close(sums, pairwise_kernels(X, X, "rbf", gamma=0.05) @ X[:, :3], float)


@numba.njit
def fill_on_demand(compiled, points, panels, values):
    for row in range(len(points.norms)):
        microkernels.fill_row(compiled, points, row, panels, values, row)
    microkernels.fill_diagonal(compiled, points, panels, values, len(points.norms))


@pytest.mark.parametrize("name", NAMES)
def test_rows_and_the_diagonal_on_demand(name, guarded):
    kernel, dtype = Kernel(name, **PARAMETERS), np.float32
    for shape in SHAPES + SPARSE_SHAPES[-1:]:
        X, padded = rows_of(shape, 0), simd.whole_strips(shape[0], dtype)
        layout = RowLayout.around(X, kernel.spec.base, must_be_dense=False)
        points, rows = selection(layout, X, dtype, guarded)
        panels = guarded(np.empty(panels_size(len(rows), points.width, dtype), dtype))
        values = guarded(np.empty((len(rows) + 1, padded), dtype))
        pack_all(points, rows, guarded(np.empty(simd.strip_length(dtype), np.intp)), panels)
        fill_on_demand(kernel.compiled(points), points, panels, values)
        expected = pairwise_kernels(X, X, name, filter_params=True, **PARAMETERS)
        assert_close(values[:, : len(rows)], np.vstack([expected, expected.diagonal()]), dtype)


def test_the_gram_matrix(guarded):
    for n_rows, width in (1, 1), (9, 7), (121, 31), (400, 1), (400, 32), (250, 65):
        X = guarded(rows_of((n_rows, width, 1), 0))
        weights, Z = np.arange(1.0, n_rows + 1) % 5, np.c_[np.ones(n_rows), X]
        assert_close(gram.gram(X, guarded(weights)), Z.T @ (Z * weights[:, None]), float)


@numba.njit
def powers_of_two(exponents, out):
    for at in range(0, len(exponents), lanes(exponents)):
        store(out, at, exp2(load(exponents, at)))


@pytest.mark.parametrize(("dtype", "least"), [(np.float32, -90), (np.float64, -900)])
def test_exp2_has_its_stated_accuracy(dtype, least):
    spans = (-0.5, 0.5), (-3, 3), (least, 99.9), (-1e-6, 1e-6)
    exponents = np.concatenate([np.linspace(*span, 1024, dtype=dtype) for span in spans])
    values = np.empty_like(exponents)
    powers_of_two(exponents, values)
    with mpmath.workprec(100):
        errors = [
            abs(float(value) - mpmath.power(2, float(exponent))) / float(np.spacing(value))
            for exponent, value in zip(exponents, values, strict=True)
        ]
    assert max(errors) <= 2  # Units in the last place.

    edges = np.resize(np.array([0, 1, -1, least - 1, -np.inf], dtype), 64)
    powers_of_two(edges, values)
    assert values[:5].tolist() == [1, 2, 0.5, 2.0**least, 2.0**least]


@numba.njit
def roots_of_magnitudes(values):
    store(values, 0, square_root(magnitude(load(values, 0))))


def test_square_roots_and_magnitudes():
    given = np.linspace(-3, 5, simd.strip_length(float))
    roots_of_magnitudes(values := given.copy())
    np.testing.assert_array_equal(values, np.sqrt(np.abs(given)))


@pytest.mark.parametrize("field", ["code", "base"])
def test_a_code_without_a_branch_is_an_error(field):
    X = rows_of((3, 2, 1), 0)
    rows = tiles.Selection.all_of(RowLayout.around(X, specs.L1_DISTANCE, True).points(X, float))
    unknown = Kernel("laplacian").compiled(rows.points)._replace(**{field: -1})
    with pytest.raises(NotImplementedError, match="no branch"):
        tiles.kernel_values(unknown, rows, rows, threads=1)


@pytest.mark.parametrize("width", [4, 16])
def test_norms_do_not_depend_on_where_the_arrays_lie(width):
    rng, memory, norms = np.random.default_rng(0), np.empty(5000), np.empty((2, 100))
    X, origin = frozen(rng.normal(size=(100, width))), memory[:width]
    origin[:] = rng.normal(size=width)
    for start, out in zip((width + 2, 1000), norms, strict=True):
        for row in range(len(X)):
            values = memory[None, start : start + width]
            packing._shift(X, np.array([row]), origin, values, out[row:])
    assert np.array_equal(*norms)
