"""Centres: a few training rows, over whose span a kernel model is fitted in linear time.

With K(Z, Z) = RᵀR for the centres Z, the function Σcⱼ·K(zⱼ, ·) is a linear model with weights
w = Rc on the features R⁻ᵀK(Z, x), and its squared norm is ‖w‖² (Williams and Seeger, 2001, "Using
the Nyström method to speed up kernel machines"). Those features are never stored.

The centres are pivots of a randomly pivoted Cholesky factorisation of a sample of distinct rows.
The sample goes by a hash of each row, so neither the rows' order nor their blocks change it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.dataset import Block, Dataset
from zerogap.data.products import spans, stacked
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.kernels.expansion import Expansion, some
from zerogap.kernels.functions import Kernel, entry_moments, fits_float32, scale_gamma
from zerogap.kernels.specs import KernelSettings, parameters_of
from zerogap.linalg.cholesky import EPSILON, RIDGE, pivoted_factor, regularised_solver
from zerogap.linalg.low_rank import randomly_pivoted_cholesky
from zerogap.runtime.limits import available_memory
from zerogap.runtime.simd import scratch

_CANDIDATES_PER_CENTRE, _LEAST_CANDIDATES = 4, 300
# Shares of K(z, z) that a row must add to the span: to be chosen, to stay, and to have a feature.
_CHOICE_FLOOR, _KEPT_FLOOR, _SPAN_FLOOR = 1e-9, 1e-11, 1e-13
_SQUARE_MATRICES = 20  # A fit holds about so many of the centres' size at once.
_ROWS_AT_ONCE, _VALUES_AT_ONCE = 8192, 1 << 20
_GRAM_ERROR = 0.01  # The rounding allowed in a Gram matrix, beside the penalty's identity.
_EPSILON32 = float(np.finfo(np.float32).eps)
_FEATURE_ERROR = 3e-3  # The rounding allowed in a feature of unit length, while it proves nothing.


def weights_of(block: Block) -> Floats:
    return np.ones(len(block.y)) if block.weights is None else block.weights


def chunks(block: Block) -> Iterator[Block]:
    """Parts of a block, small enough that a pass's memory does not grow with the rows."""
    step = max(64, min(_ROWS_AT_ONCE, _VALUES_AT_ONCE * len(block.y) // max(block.X.size, 1)))
    return (block.rows(start, start + step) for start in range(0, len(block.y), step))


def _mixed(bits: Array) -> Array:
    """The finaliser of SplitMix64, which keeps zero at zero."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> 31))


def uniforms(numbers: Floats, seed: int) -> Floats:
    """For each row number a draw from (0, 1), the same wherever the row lies."""
    bits = _mixed(numbers.astype(np.uint64) + np.uint64((seed << 48) + 1))
    return np.asarray(((bits >> 12) + 0.5) / 2.0**52)


def row_hashes(X: Matrix, seed: int) -> Array:
    """Equal for equal rows, whether dense or sparse."""
    salt = _mixed(np.array([seed % 2**63 + 1], np.uint64))
    columns = X.indices if is_sparse(X) else np.arange(X.shape[1])
    keys = _mixed(columns.astype(np.uint64) + salt) | np.uint64(1)
    values = np.add(X.data if is_sparse(X) else X, 0.0, dtype=np.float64)  # -0 becomes 0.
    terms = _mixed(values.view(np.uint64)) * keys
    if is_sparse(X):
        return _mixed(np.diff(np.append(np.uint64(0), terms.cumsum())[X.indptr]) + salt)
    return _mixed(terms.sum(1) + salt)


class Candidates(NamedTuple):
    """Some training rows."""

    X: Matrix
    y: Array
    rows: Indices  # Their positions in the training data.
    hashes: Array

    def at(self, places: Indices) -> "Candidates":
        return Candidates(*(values[places] for values in self))


def _least(hashes: Array, count: int) -> Indices:
    return np.unique(hashes, return_index=True)[1][:count]


@dataclass(frozen=True, eq=False)
class Sample:
    """The distinct rows of least hash: of each class, or else of all as the class None."""

    size: int
    groups: dict[Any, Candidates]
    moments: Floats  # Of the entries, as `scale_gamma` takes them.

    @classmethod
    def of(cls, dataset: Dataset, n_centers: int, seed: int, by_class: bool = False) -> "Sample":
        """Enough to choose `n_centers` from each group."""
        size = max(_CANDIDATES_PER_CENTRE * n_centers, _LEAST_CANDIDATES)
        return dataset.reduce(partial(cls._of_block, size, seed, by_class), cls._merge)

    @classmethod
    def _of_block(cls, size: int, seed: int, by_class: bool, block: Block) -> "Sample":
        sample = cls(size, {}, np.empty(0))
        for part in chunks(block):
            weights, hashes, groups = weights_of(part), row_hashes(part.X, seed), {}
            whole = Candidates(part.X, part.y, part.first_row + np.arange(len(weights)), hashes)
            for label in np.unique(part.y[weights > 0]).tolist() if by_class else [None]:
                is_wanted = (weights > 0) & (part.y == label) if by_class else weights > 0
                if (held := sample.groups.get(label)) and len(held.hashes) == size:
                    is_wanted &= hashes < held.hashes[-1]
                if len(wanted := np.flatnonzero(is_wanted)):
                    groups[label] = whole.at(wanted[_least(hashes[wanted], size)])
            sample = sample._merge(cls(size, groups, entry_moments(part.X, weights)))
        return sample

    def _merge(self, other: "Sample") -> "Sample":
        groups = self.groups | other.groups
        for label in self.groups.keys() & other.groups.keys():
            both = Candidates(*map(stacked, zip(self.groups[label], groups[label], strict=True)))
            groups[label] = both.at(_least(both.hashes, self.size))
        return replace(self, groups=groups, moments=np.append(self.moments, other.moments))

    def kernel(self, settings: KernelSettings, width: int) -> Kernel:
        """With gamma resolved on all the rows."""
        gamma = settings.gamma
        if gamma == "scale" and "gamma" in parameters_of(settings.kernel):
            gamma = scale_gamma(self.moments, width, settings.kernel)
        elif isinstance(gamma, str):
            gamma = 1 / width
        return Kernel(settings.kernel, float(gamma), int(settings.degree), float(settings.coef0))

    def centres(self, kernel: Kernel, count: int, seed: int, label: Any = None) -> Candidates:
        """Fewer than `count` if they already span all the candidates."""
        if not self.groups:
            raise InputError("sample_weight is zero for every row: at least one must be non-zero.")
        candidates = self.groups[label]
        candidates = candidates._replace(X=candidates.X.astype(np.float64))
        count = min(count, len(candidates.rows))
        if (needed := 8 * _SQUARE_MATRICES * count**2) > max(2**27, available_memory()):
            raise InputError(
                f"n_centers is too large: {count:,} centres need {needed / 1e9:,.1f} GB of memory."
            )
        among = Expansion(kernel, candidates.X)
        pivots = randomly_pivoted_cholesky(
            lambda at: among.values(some(among.own, at)),
            among.diagonal(),
            count,
            _CHOICE_FLOOR,
            seed,
        ).pivots
        # A later pivot can leave an earlier one spanned to rounding, where no proof would cover it.
        if len(pivots):
            chosen = Expansion(kernel, candidates.X[pivots])
            order, triangle, _ = _scaled_factor(chosen.values(chosen.own), _KEPT_FLOOR)
            pivots = pivots[np.sort(order[: len(triangle)])]
        return candidates.at(pivots if len(pivots) else np.arange(1))


def _scaled_factor(among: Floats, floor: float) -> tuple[Indices, Floats, Floats]:
    """The `pivoted_factor` of a kernel matrix with a unit diagonal, and the rows' true lengths."""
    lengths = np.sqrt(np.where(among.diagonal() > 0, among.diagonal(), 1))
    return *pivoted_factor(among / lengths / lengths[:, None], floor), lengths


class Span:
    """The features of some centres. A centre that the others span to rounding has none."""

    def __init__(self, kernel: Kernel, centres: Matrix) -> None:
        from scipy.linalg.lapack import dtrtri

        self.expansion = Expansion(kernel, centres)
        self.row_size = 1 + int(centres.size) // max(centres.shape[0], 1)  # In stored entries.
        self._among = among = self.expansion.values(self.expansion.own)
        order, triangle, lengths = _scaled_factor(among, _SPAN_FLOOR)
        self.rank, self.longest = len(triangle), float(lengths.max())
        kept, others = order[: self.rank], order[self.rank :]
        triangle = triangle * lengths[kept]
        self.inverse = np.zeros((len(among), self.rank))  # From w to c.
        if self.rank:
            self.inverse[kept] = dtrtri(triangle)[0]
        root = np.empty_like(self.inverse)
        root[kept], root[others] = triangle.T, among[others] @ self.inverse
        self.root = root.T  # From c to w.
        # How much R⁻¹ magnifies a rounding error in K(Z, x).
        self._growth = float(np.linalg.norm(self.inverse * lengths[:, None]))
        self.float32 = None  # The same functions in float32, if their errors leave a step intact.
        if kernel.spec.base.is_distance and fits_float32(centres):
            error = _EPSILON32 * self._growth * np.median(self.expansion.rounding())
            if error < _FEATURE_ERROR:
                self.float32 = Expansion(kernel, centres, np.float32)

    def whitening(self, curvature: float) -> Floats | None:
        """R⁻¹, if it must be applied to each row because a Gram matrix of kernel values would lose
        the digits. The rows' factors add up to about `curvature`, beside a penalty of 1."""
        error = EPSILON * (self._growth * self.longest) ** 2 * max(curvature, 1 / self.longest**2)
        is_precise = self.rank == self.expansion.size and error < _GRAM_ERROR * math.sqrt(self.rank)
        return None if is_precise else self.inverse

    def solver(
        self, gram: "Gram", penalty: float, flat: float | None
    ) -> Callable[[Floats], Floats]:
        """From minus the gradient by (b, w) to the Newton step in (b, c), if the Hessian is `gram`
        plus `penalty` for w. `flat` is b's curvature if it has none; None holds b still."""
        is_raw, hessian = gram.whitening is None, gram.sums.copy()
        if is_raw:
            hessian[1:, 1:] += penalty * self._among
        diagonal = hessian.diagonal() + (0 if is_raw else penalty)
        if flat is None:
            hessian[0], hessian[:, 0] = 0, 0
        diagonal[0] = hessian[0, 0] if hessian[0, 0] > 0 else flat or 1
        # Even the least ridge would swamp the penalty on centres that nearly span each other.
        solve = regularised_solver(hessian, diagonal / (1 + RIDGE * is_raw))

        def step(descent: Floats) -> Floats:
            by_b, by_w = descent[:1] * (flat is not None), descent[1:]
            if is_raw:
                return solve(np.concatenate([by_b, self.root.T @ by_w]))
            found = solve(np.concatenate([by_b, by_w]))
            return np.concatenate([found[:1], self.inverse @ found[1:]])

        return step


class Gram:
    """Σ factor·φφᵀ, where φ is 1 and then a row's kernel values, times `whitening` if given."""

    def __init__(self, size: int, whitening: Floats | None) -> None:
        self.whitening = whitening
        self.sums = np.zeros((1 + (size if whitening is None else whitening.shape[1]),) * 2)

    def add(self, values: Array, rows: Indices, factors: Floats) -> None:
        """Those `rows` of the kernel values. A negative factor takes one out again."""
        width, size = len(self.sums), values.shape[1]
        for operation, own in (np.add, factors > 0), (np.subtract, factors < 0):
            places, roots = rows[own], np.sqrt(np.abs(factors[own, None]))
            for at in spans(len(places), width, max(256, 2 * _VALUES_AT_ONCE // size)):
                chosen = values[places[at]]
                chosen = chosen if self.whitening is None else chosen @ self.whitening
                scaled = scratch("gram", len(chosen) * width, np.float64).reshape(-1, width)
                scaled[:, :1] = roots[at]
                np.multiply(chosen, roots[at], out=scaled[:, 1:])
                product = scratch("product", width**2, np.float64).reshape(width, width)
                operation(self.sums, np.matmul(scaled.T, scaled, out=product), out=self.sums)


class Targets(NamedTuple):
    """Their total weight, and each one's weighted mean and summed squared deviation."""

    weight: float
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, block: Block) -> "Targets":
        weights, y = weights_of(block), block.y
        mean = weights @ y / (weights.sum() or 1)
        return cls(float(weights.sum()), mean, weights @ (y - mean) ** 2)

    def merge(self, other: "Targets") -> "Targets":
        weight, apart = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        scatter = self.scatter + other.scatter + self.weight * share * apart**2
        return Targets(weight, self.mean + share * apart, scatter)

    @property
    def sizes(self) -> Floats:
        """What errors are measured against: the spread, but never less than rounding allows."""
        least = 1e-5 * np.sqrt(self.weight) * np.abs(self.mean)
        sizes = np.atleast_1d(np.maximum(np.sqrt(self.scatter), least))
        return np.where(sizes > 0, sizes, 1.0)


def summed(left: tuple[Any, ...], right: tuple[Any, ...]) -> Any:
    """Merges two blocks' tuples of sums."""
    return tuple(a + b for a, b in zip(left, right, strict=True))
