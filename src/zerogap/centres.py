"""Centres: a few training rows, over whose span a kernel model is fitted in linear time.

With K(Z, Z) = RᵀR for the centres Z, the function Σcⱼ·K(zⱼ, ·) is a linear model with weights
w = Rc on the features R⁻ᵀK(Z, x), and its squared norm is ‖w‖² (Williams and Seeger, 2001, "Using
the Nyström method to speed up kernel machines"). Those features are never stored.

The centres are pivots of a randomly pivoted Cholesky factorisation of a sample of distinct rows.
The sample goes by a hash of each row, so neither the rows' order nor their blocks change it.
"""

import math
from collections.abc import Iterator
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
from zerogap.kernels.functions import Kernel, entry_moments, scale_gamma
from zerogap.kernels.specs import KernelSettings, parameters_of
from zerogap.kernels.tiles import Selection
from zerogap.linalg.cholesky import EPSILON, pivoted_factor
from zerogap.linalg.low_rank import randomly_pivoted_cholesky
from zerogap.runtime.limits import available_memory

_CANDIDATES_PER_CENTRE, _LEAST_CANDIDATES = 4, 300
# Shares of K(z, z) that a row must add to the span: to be chosen, and to count among the chosen.
_CHOICE_FLOOR, _SPAN_FLOOR = 1e-9, 1e-13
_SQUARE_MATRICES = 12  # A fit holds about so many of the centres' size at once.
_ROWS_AT_ONCE, _VALUES_AT_ONCE = 8192, 1 << 20
_GRAM_ERROR = 0.01  # The rounding allowed in a Gram matrix, beside the penalty's identity.


def weights_of(block: Block) -> Floats:
    return np.ones(len(block.y)) if block.weights is None else block.weights


def chunks(block: Block, stride: int = 1) -> Iterator[Block]:
    """Parts of a block, small enough that a pass's memory does not grow with the rows."""
    step = stride * max(
        64, min(_ROWS_AT_ONCE, _VALUES_AT_ONCE * len(block.y) // max(block.X.size, 1))
    )
    return (block.rows(start, start + step) for start in range(0, len(block.y), step))


def _mixed(bits: Array) -> Array:
    """The finaliser of SplitMix64, which keeps zero at zero."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> 31))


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
        return candidates.at(pivots if len(pivots) else np.arange(1))


class Span:
    """The features of some centres. A centre that the others span to rounding has none."""

    def __init__(self, kernel: Kernel, centres: Matrix) -> None:
        from scipy.linalg import solve_triangular

        self.expansion = Expansion(kernel, centres)
        among = self.expansion.values(self.expansion.own)
        lengths = np.sqrt(np.where(among.diagonal() > 0, among.diagonal(), 1))
        order, triangle = pivoted_factor(among / lengths / lengths[:, None], _SPAN_FLOOR)
        self.rank = len(triangle)
        kept, triangle = order[: self.rank], triangle * lengths[order[: self.rank]]
        self.inverse = np.zeros((len(among), self.rank))  # From w to c.
        self.inverse[kept] = solve_triangular(triangle, np.eye(self.rank))
        self.root = self.inverse.T @ among  # From c to w.
        self.root[:, kept] = triangle
        # How much R⁻¹ magnifies a rounding error in K(Z, x)K(x, Z).
        self._growth = EPSILON * float(np.square(self.inverse * lengths[:, None]).sum())
        self._growth *= float(lengths.max()) ** 2

    def gram_pass(self, curvature: float) -> "GramPass":
        """For rows whose factors add up to about `curvature`, beside a penalty of 1."""
        is_precise = self._growth * curvature < _GRAM_ERROR * math.sqrt(max(self.rank, 1))
        return GramPass(self.expansion, None if is_precise else self.inverse)

    def hessian(self, made_by: "GramPass", gram: Floats) -> Floats:
        """Σ factor·φφᵀ for φ = (1, features), from the sum of what `made_by` gave."""
        if made_by.inverse is not None:
            return gram
        half = np.vstack([gram[:1], self.inverse.T @ gram[1:]])
        return np.hstack([half[:, :1], half[:, 1:] @ self.inverse])


class GramPass(NamedTuple):
    """R⁻¹ is applied to each row only where applying it to the sum would lose the digits."""

    expansion: Expansion
    inverse: Floats | None

    def zeros(self) -> Floats:
        size = self.expansion.size if self.inverse is None else self.inverse.shape[1]
        return np.zeros((1 + size, 1 + size))

    def add(self, gram: Floats, rows: Selection, factors: Floats) -> None:
        for span in spans(len(factors), len(gram), max(256, 2 * _VALUES_AT_ONCE // len(gram))):
            roots, values = np.sqrt(factors[span]), self.expansion.values(some(rows, span))
            values = values if self.inverse is None else values @ self.inverse
            values *= roots[:, None]
            gram[1:, 1:] += values.T @ values
            gram[0, 1:] += roots @ values
            gram[0, 0] += roots @ roots
        gram[1:, 0] = gram[0, 1:]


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
