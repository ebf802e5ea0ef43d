"""The table of kernels. Settings, tuning, devices, exports and reports read all they need here.

Every kernel is an outer function of one number, u = scale·t + offset, where

    t       is its *base*, a sum over the features: x·z, ‖x - z‖², ‖x - z‖₁ or χ²(x, z);
    scale   is gamma, or 1 if it takes none, and negated for a distance;
    offset  is coef0, or 0 if it takes none.

To add a kernel, give it a code and a row here, and a branch in `microkernels.outer`. A new base
takes a branch in `microkernels.add_term`.

This module imports neither NumPy nor Numba, so that the command line's help can read it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, runtime_checkable

from zerogap.errors import InputError
from zerogap.params import is_whole, require, require_choice, require_number

# A kernel's name, or a function from two matrices of rows to their kernel matrix.
KernelChoice: TypeAlias = str | Callable[[Any, Any], Any]
Parameter: TypeAlias = Literal["degree", "gamma", "coef0"]
Tensor: TypeAlias = Any  # An array of any library, or a value in an ONNX graph.

# How compiled code tells kernels apart. Their order means nothing, and none is stored.
LINEAR, POLYNOMIAL, RBF, SIGMOID, LAPLACIAN, CHI2, TANIMOTO, COSINE = range(8)


@runtime_checkable
class KernelSettings(Protocol):
    """The part of any model's settings that chooses its kernel."""

    @property
    def kernel(self) -> KernelChoice: ...
    @property
    def gamma(self) -> float | str: ...
    @property
    def degree(self) -> int: ...
    @property
    def coef0(self) -> float: ...


class Operations(Protocol):
    """What a formula here may call, beside + - * / **. An array API namespace has them all."""

    def abs(self, x: Tensor, /) -> Tensor: ...
    def exp(self, x: Tensor, /) -> Tensor: ...
    def sign(self, x: Tensor, /) -> Tensor: ...
    def sqrt(self, x: Tensor, /) -> Tensor: ...
    def tanh(self, x: Tensor, /) -> Tensor: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Base:
    """A sum over the features of term(xₖ, zₖ)."""

    code: int
    term: Callable[[Operations, Tensor, Tensor], Tensor]
    power: int  # Scaling the features by s scales the sum by s to this power.
    is_distance: bool  # Zero between equal rows, and positive otherwise.
    is_shift_invariant: bool
    takes_negatives: bool = True


def _squared_difference(ops: Operations, x: Tensor, z: Tensor) -> Tensor:
    difference = x - z
    return difference * difference


def _ratio(ops: Operations, above: Tensor, below: Tensor) -> Tensor:
    """Zero for 0/0. `below` is never negative."""
    return above / (below + (1 - ops.sign(below)))


DOT = Base(
    code=0, term=lambda ops, x, z: x * z, power=2, is_distance=False, is_shift_invariant=False
)
SQUARED_DISTANCE = Base(
    code=1, term=_squared_difference, power=2, is_distance=True, is_shift_invariant=True
)
L1_DISTANCE = Base(
    code=2,
    term=lambda ops, x, z: ops.abs(x - z),
    power=1,
    is_distance=True,
    is_shift_invariant=True,
)
CHI2_DISTANCE = Base(
    code=3,
    term=lambda ops, x, z: (x - z) * _ratio(ops, x - z, x + z),
    power=1,
    is_distance=True,
    is_shift_invariant=False,
    takes_negatives=False,
)


class Operands(NamedTuple):
    """What an outer function is applied to."""

    u: Tensor  # scale·t + offset, for each pair of rows.
    degree: int
    xx: Tensor = None  # ‖x‖² and ‖z‖², which broadcast against u. Only if the kernel `uses_norms`.
    zz: Tensor = None


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelSpec:
    name: str
    code: int
    base: Base
    parameters: tuple[Parameter, ...]  # In the order of LIBSVM's model files.
    text: str  # The formula, with γ for gamma, c for coef0 and {degree} for a superscript.
    outer: Callable[[Operations, Operands], Tensor]
    # The units of rounding error in K, from those in u and the degree.
    rounding: Callable[[Tensor, int], Tensor]
    is_psd: Callable[[float], bool]  # Whether it is positive semi-definite at this coef0.
    libsvm_name: str | None = None  # Its kernel_type in a model file, if LIBSVM has it.
    uses_norms: bool = False  # For a kernel of x·z, such as the cosine.
    is_for_counts: bool = False  # Zero then means absence, which standardising would hide.
    is_polynomial: bool = False  # Whether its feature map is the monomials of the features.
    half_at: float | None = None  # The γ·t at which a kernel of distances has fallen to one half.

    def scale(self, gamma: float) -> float:
        size = gamma if "gamma" in self.parameters else 1.0
        return -size if self.base.is_distance else size

    def offset(self, coef0: float) -> float:
        return coef0 if "coef0" in self.parameters else 0.0


_SPECS = (
    KernelSpec(
        name="linear",
        code=LINEAR,
        base=DOT,
        parameters=(),
        text="x·z",
        outer=lambda ops, of: of.u,
        rounding=lambda error, degree: error,
        is_psd=lambda coef0: True,
        libsvm_name="linear",
    ),
    KernelSpec(
        name="poly",
        code=POLYNOMIAL,
        base=DOT,
        parameters=("degree", "gamma", "coef0"),
        text="(γx·z + c){degree}",
        outer=lambda ops, of: of.u**of.degree,
        rounding=lambda error, degree: (1 + degree) * error**degree,
        is_psd=lambda coef0: coef0 >= 0,
        libsvm_name="polynomial",
        is_polynomial=True,
    ),
    KernelSpec(
        name="rbf",
        code=RBF,
        base=SQUARED_DISTANCE,
        parameters=("gamma",),
        text="exp(−γ‖x − z‖²)",
        outer=lambda ops, of: ops.exp(of.u),
        rounding=lambda error, degree: 0.5 + error,
        is_psd=lambda coef0: True,
        libsvm_name="rbf",
        half_at=math.log(2),
    ),
    KernelSpec(
        name="sigmoid",
        code=SIGMOID,
        base=DOT,
        parameters=("gamma", "coef0"),
        text="tanh(γx·z + c)",
        outer=lambda ops, of: ops.tanh(of.u),
        rounding=lambda error, degree: 1 + error,
        is_psd=lambda coef0: False,
        libsvm_name="sigmoid",
    ),
    KernelSpec(
        name="laplacian",
        code=LAPLACIAN,
        base=L1_DISTANCE,
        parameters=("gamma",),
        text="exp(−γ‖x − z‖₁)",
        outer=lambda ops, of: ops.exp(of.u),
        rounding=lambda error, degree: 0.5 + error,
        is_psd=lambda coef0: True,
        half_at=math.log(2),
    ),
    KernelSpec(
        name="chi2",
        code=CHI2,
        base=CHI2_DISTANCE,
        parameters=("gamma",),
        text="exp(−γΣ(xₖ − zₖ)²/(xₖ + zₖ))",
        outer=lambda ops, of: ops.exp(of.u),
        rounding=lambda error, degree: 0.5 + 2 * error,
        is_psd=lambda coef0: True,
        is_for_counts=True,
        half_at=math.log(2),
    ),
    KernelSpec(
        name="tanimoto",
        code=TANIMOTO,
        base=DOT,
        parameters=(),
        text="x·z / (‖x‖² + ‖z‖² − x·z)",
        outer=lambda ops, of: _ratio(ops, of.u, of.xx + of.zz - of.u),
        rounding=lambda error, degree: 1 + 3 * error,
        is_psd=lambda coef0: True,
        uses_norms=True,
        is_for_counts=True,
    ),
    KernelSpec(
        name="cosine",
        code=COSINE,
        base=DOT,
        parameters=(),
        text="x·z / (‖x‖‖z‖)",
        outer=lambda ops, of: _ratio(ops, of.u, ops.sqrt(of.xx) * ops.sqrt(of.zz)),
        rounding=lambda error, degree: 1 + error,
        is_psd=lambda coef0: True,
        uses_norms=True,
    ),
)
KERNELS = {spec.name: spec for spec in _SPECS}
KERNEL_NAMES = (*KERNELS, "precomputed")


def spec_of(kernel: KernelChoice) -> KernelSpec | None:
    """None for a precomputed or callable kernel, whose values come from the user."""
    return KERNELS.get(kernel) if isinstance(kernel, str) else None


def parameters_of(kernel: KernelChoice) -> tuple[Parameter, ...]:
    spec = spec_of(kernel)
    return spec.parameters if spec else ()


def kernels_with(parameter: Parameter) -> tuple[str, ...]:
    return tuple(spec.name for spec in _SPECS if parameter in spec.parameters)


def is_indefinite(kernel: KernelChoice, coef0: float) -> bool:
    """Whether this is a kernel of the table that need not be positive semi-definite."""
    spec = spec_of(kernel)
    return spec is not None and not spec.is_psd(coef0)


def takes_negatives(kernel: KernelChoice) -> bool:
    spec = spec_of(kernel)
    return spec is None or spec.base.takes_negatives


def suits_standardising(kernel: KernelChoice) -> bool:
    spec = spec_of(kernel)
    return not spec.is_for_counts if spec else kernel != "precomputed"


def check_kernel_settings(settings: KernelSettings) -> None:
    if not callable(settings.kernel):
        require_choice("kernel", settings.kernel, KERNEL_NAMES)
    if not (isinstance(settings.gamma, str) and settings.gamma in ("scale", "auto")):
        wanted = "'scale', 'auto' or a number, at least 0"
        require_number("gamma", settings.gamma, lambda gamma: gamma >= 0, wanted)
    require_number("coef0", settings.coef0, lambda coef0: True, "a finite number")
    require("degree", settings.degree, is_whole(settings.degree, 0), "a whole number, at least 0")


def check_n_centers(n_centers: object, settings: KernelSettings) -> None:
    is_count = is_whole(n_centers, 1) and n_centers is not True  # That would be one centre.
    require("n_centers", n_centers, is_count, "a whole number, at least 1, or None")
    if spec_of(settings.kernel) is None or is_indefinite(settings.kernel, settings.coef0):
        raise InputError(
            "n_centers needs a built-in kernel that is positive semi-definite: not sigmoid, poly "
            "with a negative coef0, a precomputed matrix or a function."
        )
