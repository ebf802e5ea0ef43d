"""Explicit vector instructions for compiled code.

A *strip* is several vector registers' worth of floats, used as one value: `+ - * /`, `min` and
`max` work lane by lane, with a scalar on either side, and `a * b + c` fuses. Six strips of sums,
the strip that they multiply and a scalar just fill the register file, which is the shape of a fast
matrix product. LLVM's own vectoriser cannot hold such a tile in registers. A *band* is a whole
number of strips, so long that a single running sum of bands keeps the arithmetic units busy.

Loads and stores address an array's memory by flat offset, and check no bounds.
"""

import operator
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from zerogap.arrays import Array

Strip: TypeAlias = Any

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_HAS_AVX512 = "+avx512bw" in _FEATURES
# Four of AVX-512's 32 registers, two of AVX2's 16 or four of NEON's 32.
STRIP_BYTES = 256 if _HAS_AVX512 else 64
BAND_BYTES = 256  # Four of AVX-512's registers, eight of AVX2's or sixteen of NEON's.
MULTIPLIES_PAIRS = "+avx2" in _FEATURES  # Whether `add_pair_products` outruns float32.
# The same for `add_byte_products`, which takes the instructions called VNNI.
MULTIPLIES_BYTES = "+avx512vnni" in _FEATURES or "+avxvnni" in _FEATURES
SHORT = 4  # The lanes of `load_short`, on every processor.
MOST_PLACES = 1 << 13  # That `keep_best` tells apart.
SQUARE = 8  # The side of the square that `transpose_square` moves.
# For each precision, q's coefficients in 2^r = 1 + r·q(r) on [-1/2, 1/2], so that 2^0 is exactly 1.
# In float32 they fit the relative error at 64 Chebyshev nodes, by least squares. In float64 they
# interpolate q at Chebyshev nodes, as `mpmath.chebyfit` does.
_EXP2_SERIES = {
    32: (
        *(0.6931468559416913, 0.24022238002741134, 0.0555089295245122),
        *(0.00967169793840152, 0.0013218672481580414),
    ),
    64: (
        *(0.6931471805599453, 0.24022650695910097, 0.0555041086648216),
        *(0.009618129107606888, 0.0013333558146416936, 0.0001540353044173605),
        *(1.525273382983612e-05, 1.321544258792169e-06, 1.0178062445845774e-07),
        *(7.072585949269223e-09, 4.4549605981865186e-10),
    ),
}
# Where one instruction looks up 2^(j/16), the float64 series need only span [-1/32, 1/32].
_SHORT_EXP2_SERIES = (
    *(0.6931471805599457, 0.24022650695910075, 0.0555041086566393),
    *(0.009618129106919537, 0.0013333781576784268, 0.00015403723980749256),
)
_LARGEST_SCRATCH = 1 << 22  # Entries. Larger buffers are not kept after their use.

_scratch = threading.local()


def strip_length(dtype: Any) -> int:
    return STRIP_BYTES // int(np.dtype(dtype).itemsize)


def band_length(dtype: Any) -> int:
    return BAND_BYTES // int(np.dtype(dtype).itemsize)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Any:
    """An array that starts on a cache line, so that no load of a register straddles two."""
    size = np.dtype(dtype).itemsize
    for extent in shape:
        size *= extent
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % 64)


def scratch(name: str, size: int, dtype: Any) -> Array:
    """This thread's own buffer of that name. Fresh memory costs more than a small solve."""
    key = f"{name}{np.dtype(dtype).char}"
    buffer: Array | None = getattr(_scratch, key, None)
    if buffer is None or len(buffer) < size:
        buffer = aligned_empty((size,), dtype)
        if size <= _LARGEST_SCRATCH:
            setattr(_scratch, key, buffer)
    return buffer[:size]


def whole_strips(count: int, dtype: Any) -> int:
    return count + -count % strip_length(dtype)


class _StripType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, length: int | None = None) -> None:
        self.dtype = dtype
        self.length = length or STRIP_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Strip({dtype}, {self.length})")

    @property
    def vector(self) -> Any:
        lane = ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType()
        return ir.VectorType(lane, self.length)


@register_model(_StripType)
class _StripModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, strip: _StripType) -> None:
        super().__init__(manager, strip, strip.vector)


def _instruction(typing: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(typing)  # type: ignore[no-any-return]


def _as_strip(context: Any, builder: Any, value: Any, given: Any, strip: _StripType) -> Any:
    if given == strip:
        return value
    if isinstance(given, _StripType):
        raise TypeError(f"{given} and {strip} cannot be combined")
    return _splat(builder, context.cast(builder, value, given, strip.dtype), strip.vector)


def _splat(builder: Any, lane: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), lane, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _call_named(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    vector = arguments[0].type
    suffix = f"v{vector.count}f{32 if isinstance(vector.element, ir.FloatType) else 64}"
    return _call_named(builder, f"llvm.{name}.{suffix}", vector, *arguments)


@_instruction
def lanes(typing: Any, array: Any) -> Any:
    """`strip_length` of an array's type, as a constant of the compiled code."""
    length = _StripType(array.dtype).length
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, length)


@_instruction
def band_lanes(typing: Any, array: Any) -> Any:
    """`band_length` of an array's type, as a constant of the compiled code."""
    length = band_length(array.dtype.name)
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, length)


@_instruction
def zero_band(typing: Any, array: Any) -> Any:
    """Zeros at an array's precision. Whatever takes strips takes bands too."""
    band = _StripType(array.dtype, band_length(array.dtype.name))
    return band(array), lambda *_: band.vector(None)


@_instruction
def broadcast(typing: Any, value: Any, like: Any) -> Any:
    """`value` in every lane of a strip like `like`, or at the precision of that array."""
    strip = like if isinstance(like, _StripType) else _StripType(like.dtype)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _as_strip(context, builder, arguments[0], value, strip)

    return strip(value, like), build


@_instruction
def peek(typing: Any, array: Any, offset: Any) -> Any:
    """One number, without the test for a negative index that subscripts pay for."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments))

    return array.dtype(array, types.intp), build


def _loading(array: Any, strip: _StripType) -> Callable[..., Any]:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, *arguments[:2])
        pointer = builder.bitcast(address, strip.vector.as_pointer())
        return builder.load(pointer, align=array.dtype.bitwidth // 8)

    return build


def _load(length: int | None) -> Callable[..., Any]:
    def typing(_: Any, array: Any, offset: Any) -> Any:
        strip = _StripType(array.dtype, length)
        return strip(array, types.intp), _loading(array, strip)

    return _instruction(typing)


@_instruction
def load_like(typing: Any, array: Any, offset: Any, like: Any) -> Any:
    """As many lanes as `like` has."""
    strip = _StripType(array.dtype, like.length)
    return strip(array, types.intp, like), _loading(array, strip)


# Both take (array, offset). A short strip suits scattered reads, where a long one wastes the cache.
load, load_short = _load(None), _load(SHORT)


def _store(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def typing(_: Any, array: Any, offset: Any, strip: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            value = arguments[2]
            vector = ir.VectorType(context.get_value_type(array.dtype), strip.length)
            if array.dtype != strip.dtype:
                value = (builder.fpext if array.dtype > strip.dtype else builder.fptrunc)(
                    value, vector
                )
            address = _address(context, builder, array, *arguments[:2])
            pointer = builder.bitcast(address, vector.as_pointer())
            builder.store(combine(builder, pointer, value), pointer, align=4)

        return types.void(array, types.intp, strip), build

    return _instruction(typing)


# Both take (array, offset, strip), and convert the lanes to the array's precision.
store = _store(lambda builder, pointer, value: value)
add_to = _store(lambda builder, pointer, value: builder.fadd(builder.load(pointer, align=4), value))


def _lowering(emit: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (
            _as_strip(context, builder, value, given, signature.return_type)
            for value, given in zip(arguments, signature.args, strict=True)
        )
        return emit(builder, left, right)

    return build


def _define(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Give a two-argument operator or builtin its meaning on strips."""

    def typer(left: Any, right: Any) -> Any:
        return next((side for side in (left, right) if isinstance(side, _StripType)), None)

    type_callable(function)(lambda context: typer)
    for sides in (_StripType, _StripType), (_StripType, types.Number), (types.Number, _StripType):
        lower_builtin(function, *sides)(_lowering(emit))


def _arithmetic(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))


def _extreme(order: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(order, a, b), a, b)


for _function, _emit in {
    operator.add: _arithmetic("fadd"),
    operator.iadd: _arithmetic("fadd"),
    operator.sub: _arithmetic("fsub"),
    operator.mul: _arithmetic("fmul"),
    operator.imul: _arithmetic("fmul"),
    operator.truediv: _arithmetic("fdiv"),
    max: _extreme(">"),
    min: _extreme("<"),
}.items():
    _define(_function, _emit)


def _lanewise(name: str) -> Callable[..., Any]:
    def typing(_: Any, strip: Any) -> Any:
        return strip(strip), lambda context, builder, _, arguments: _call(builder, name, *arguments)

    return _instruction(typing)


magnitude, square_root = _lanewise("fabs"), _lanewise("sqrt")


def _picks(positions: Any) -> Any:
    positions = [int(position) for position in positions]
    return ir.VectorType(ir.IntType(32), len(positions))(positions)


def _reduced(builder: Any, value: Any, emit: Callable[[Any, Any, Any], Any]) -> Any:
    while half := value.type.count // 2:
        low = builder.shuffle_vector(value, value, _picks(range(half)))
        high = builder.shuffle_vector(value, value, _picks(range(half, 2 * half)))
        value = emit(builder, low, high)
    return builder.extract_element(value, ir.IntType(32)(0))


def _reduction(emit: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def typing(_: Any, strip: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return _reduced(builder, arguments[0], emit)

        return strip.dtype(strip), build

    return _instruction(typing)


# The sum, the largest and the smallest of a strip's lanes.
total = _reduction(_arithmetic("fadd"))
largest = _reduction(_extreme(">"))
smallest = _reduction(_extreme("<"))


def _larger_integer(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_signed(">", left, right), left, right)


@_instruction
def keep_best(typing: Any, best: Any, merits: Any, first: Any) -> Any:
    """A step of an approximate argmax, which starts from zeros and ends in `place_of_best`.

    Each lane's place, counted from `first`, replaces the last bits of its merit, so that one
    maximum finds both. Positive floats have the order of their bits; negative ones never win.
    """

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(best.dtype.bitwidth), best.length)
        kept, new = (builder.bitcast(strip, vector) for strip in arguments[:2])
        start = _splat(builder, builder.trunc(arguments[2], vector.element), vector)
        places = builder.add(start, vector(list(range(best.length))))
        new = builder.or_(builder.and_(new, vector([-MOST_PLACES] * best.length)), places)
        return builder.bitcast(_larger_integer(builder, new, kept), best.vector)

    return best(best, best, types.intp), build


@_instruction
def place_of_best(typing: Any, best: Any) -> Any:
    """That of a merit within 0.1% of the largest, provided that this is positive."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        whole = ir.IntType(best.dtype.bitwidth)
        bits = builder.bitcast(arguments[0], ir.VectorType(whole, best.length))
        place = builder.and_(_reduced(builder, bits, _larger_integer), whole(MOST_PLACES - 1))
        return builder.zext(place, cgutils.intp_t)

    return types.intp(best), build


@_instruction
def where_greater(typing: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where the strip `left` exceeds `right`, and `otherwise` elsewhere."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, yes, no = (
            _as_strip(context, builder, value, given, left)
            for value, given in zip(arguments, signature.args, strict=True)
        )
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return left(left, right, chosen, otherwise), build


def _neighbour_sums(builder: Any, integers: Any) -> Any:
    halves = (_picks(range(first, integers.type.count, 2)) for first in range(2))
    return builder.add(*(builder.shuffle_vector(integers, integers, half) for half in halves))


def _by_registers(builder: Any, emit: Callable[..., Any], size: int, *vectors: Any) -> Any:
    """`emit` of each `size` lanes of some vectors, as an instruction of one processor needs."""
    count = vectors[0].type.count
    if count <= size:
        return emit(*vectors)
    halves = _picks(range(count // 2)), _picks(range(count // 2, count))
    parts = ([builder.shuffle_vector(v, v, half) for v in vectors] for half in halves)
    low, high = (_by_registers(builder, emit, size, *part) for part in parts)
    return builder.shuffle_vector(low, high, _picks(range(count)))


def _integer_products(builder: Any, bits: int, sums: Any, left: Any, right: Any) -> Any:
    """Of one register of 32-bit integers each."""
    words, size = sums.type, 32 * sums.type.count
    if bits == 8:  # The instruction takes its left bytes as unsigned.
        left = builder.xor(left, words([0x80808080] * words.count))
    if MULTIPLIES_BYTES:
        name = f"llvm.x86.avx512.{'vpdpbusd' if bits == 8 else 'vpdpwssd'}.{size}"
        return _call_named(builder, name, words, sums, left, right)
    narrow, wide = (ir.VectorType(ir.IntType(each), size // bits) for each in (bits, 32))
    left, right = builder.bitcast(left, narrow), builder.bitcast(right, narrow)
    if MULTIPLIES_PAIRS and bits == 16:
        name = "llvm.x86.avx512.pmaddw.d.512" if size == 512 else "llvm.x86.avx2.pmadd.wd"
        return builder.add(sums, _call_named(builder, name, words, left, right))
    extend = builder.zext if bits == 8 else builder.sext
    products = builder.mul(extend(left, wide), builder.sext(right, wide))
    while products.type != words:
        products = _neighbour_sums(builder, products)
    return builder.add(sums, products)


def _as_words(builder: Any, vector: Any, strip: _StripType) -> Any:
    count = strip.length * strip.dtype.bitwidth // 32
    return builder.bitcast(vector, ir.VectorType(ir.IntType(32), count))


def _add_products(bits: int) -> Callable[..., Any]:
    def typing(_: Any, sums: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            words = (_as_words(builder, vector, sums) for vector in arguments)
            emit, size = partial(_integer_products, builder, bits), 16 if _HAS_AVX512 else 8
            return builder.bitcast(_by_registers(builder, emit, size, *words), sums.vector)

        return sums(sums, sums, sums), build

    return _instruction(typing)


# Both take (sums, left, right) and read the bits of `sums` as 32-bit integers. To each they add the
# dot product of the signed integers that the others have in its place: two of 16 bits, or four of
# 8 bits with 128 added to those of `left`. `from_integers` gives the result.
add_pair_products, add_byte_products = _add_products(16), _add_products(8)


@_instruction
def add_integers(typing: Any, left: Any, right: Any) -> Any:
    """The sums of the 32-bit integers whose bits two strips hold."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        words = (_as_words(builder, vector, left) for vector in arguments)
        return builder.bitcast(builder.add(*words), left.vector)

    return left(left, left), build


@_instruction
def from_integers(typing: Any, strip: Any) -> Any:
    """The 32-bit integer whose bits each lane holds. A float64 lane gives the sum of its two."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        integers = _as_words(builder, arguments[0], strip)
        if integers.type.count > strip.length:
            integers = _neighbour_sums(builder, integers)
        return builder.sitofp(integers, strip.vector)

    return strip(strip), build


def _sixteenths(builder: Any, rounded: Any) -> Any:
    """2^(k/16) in one register of AVX-512, for the whole numbers k in its lowest bits."""
    whole = ir.VectorType(ir.IntType(64), 8)
    counts, places = builder.bitcast(rounded, whole), np.arange(16)
    # The shift below moves k's whole part to the exponent, and its place in the table just beneath.
    table = np.array([2 ** (place / 16) for place in range(16)]).view(np.int64) - (places << 48)
    low, high = whole(table[:8].tolist()), whole(table[8:].tolist())
    entries = _call_named(builder, "llvm.x86.avx512.vpermi2var.q.512", whole, low, counts, high)
    return builder.bitcast(builder.add(entries, builder.shl(counts, whole([48] * 8))), rounded.type)


@_instruction
def exp2(typing: Any, strip: Any) -> Any:
    """2 to the power of each lane, which must be below 100, to two units in the last place.

    That is with fused multiply-add. Without it, float32 can err by 2.2 units.

    Results never fall into the subnormal range, where some processors crawl.
    """
    bits = strip.dtype.bitwidth
    mantissa, floor = (23, -90.0) if bits == 32 else (52, -900.0)
    by_table = _HAS_AVX512 and bits == 64
    series = _SHORT_EXP2_SERIES if by_table else _EXP2_SERIES[bits]

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def constant(value: float) -> Any:
            return strip.vector([float(value)] * strip.length)

        power = _extreme(">")(builder, arguments[0], constant(floor))
        # Adding this leaves the nearest whole number, or number of sixteenths, in the lowest bits.
        rounder = constant(1.5 * 2**mantissa / (16 if by_table else 1))
        rounded = builder.fadd(power, rounder)
        rest = builder.fsub(power, builder.fsub(rounded, rounder))
        value = constant(series[-1])
        for coefficient in series[-2::-1]:
            value = _call(builder, "fmuladd", value, rest, constant(coefficient))
        if by_table:
            near = _by_registers(builder, partial(_sixteenths, builder), 8, rounded)
            return _call(builder, "fmuladd", builder.fmul(value, rest), near, near)
        value = _call(builder, "fmuladd", value, rest, constant(1))
        whole = ir.VectorType(ir.IntType(bits), strip.length)
        exponent = builder.shl(builder.bitcast(rounded, whole), whole([mantissa] * strip.length))
        return builder.bitcast(builder.add(builder.bitcast(value, whole), exponent), strip.vector)

    return strip(strip), build


@_instruction
def transpose_square(
    typing: Any, source: Any, starts: Any, first: Any, skip: Any, target: Any, offset: Any
) -> Any:
    """target[offset + k·band + r] = source[starts[first + r] + skip + k], for r, k < SQUARE."""
    length = band_length(source.dtype.name)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        values, table, first, skip, out, offset = arguments
        row_type = ir.VectorType(context.get_value_type(source.dtype), SQUARE).as_pointer()
        rows = []
        for r in range(SQUARE):
            entry = _address(context, builder, starts, table, builder.add(first, first.type(r)))
            start = builder.add(builder.load(entry), skip)
            address = _address(context, builder, source, values, start)
            rows.append(builder.load(builder.bitcast(address, row_type), align=4))
        # Interleaving the two halves of the list, three times over, transposes it.
        halves = np.arange(2 * SQUARE).reshape(2, SQUARE).T.reshape(2, SQUARE)
        for _ in range(3):
            pairs = zip(rows[: SQUARE // 2], rows[SQUARE // 2 :], strict=True)
            rows = [builder.shuffle_vector(a, b, _picks(half)) for a, b in pairs for half in halves]
        for k, row in enumerate(rows):
            place = builder.add(offset, offset.type(k * length))
            address = _address(context, builder, target, out, place)
            builder.store(row, builder.bitcast(address, row_type), align=4)

    return types.void(source, starts, types.intp, types.intp, target, types.intp), build


@_instruction
def fetch_and_increment(typing: Any, counter: Any) -> Any:
    """Atomically read and raise `counter[0]`: how threads share out a loop's iterations."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", address, address.type.pointee(1), "monotonic")

    return counter.dtype(counter), build


@_instruction
def fused(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend` with a single rounding, for certain. `left` may be a number too."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(left, _StripType):
            return builder.fma(*arguments)
        pairs = zip(arguments, signature.args, strict=True)
        return _call(builder, "fma", *(_as_strip(context, builder, *pair, left) for pair in pairs))

    return left(left, right, addend), build


@_instruction
def load_doubles(typing: Any, array: Any, offset: Any) -> Any:
    """A float64 strip from an array of either precision."""
    strip = _StripType(types.float64)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(array.dtype), strip.length)
        pointer = builder.bitcast(
            _address(context, builder, array, *arguments), stored.as_pointer()
        )
        return builder.fpext(builder.load(pointer, align=4), strip.vector)

    return strip(array, types.intp), build


@_instruction
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to bring an entry's cache line to the second-level cache. Any offset is harmless."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *arguments), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 2, 1))])

    return types.void(array, types.intp), build
