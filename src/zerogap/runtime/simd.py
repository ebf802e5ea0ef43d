"""Explicit vector instructions for compiled code.

A *strip* is several vector registers' worth of floats, used as one value: `+ - * /`, `min` and
`max` work lane by lane, with a scalar on either side, and `a * b + c` fuses. Six strips of sums, the
strip that they multiply and a scalar just fill the register file, which is the shape of a fast
matrix product. LLVM's own vectoriser cannot hold such a tile in registers.

Loads and stores address an array's memory by flat offset, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Strip: TypeAlias = Any

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# Four of AVX-512's 32 registers, two of AVX2's 16 or four of NEON's 32.
STRIP_BYTES = 256 if "+avx512f" in _FEATURES else 64


def strip_length(dtype: Any) -> int:
    return STRIP_BYTES // int(np.dtype(dtype).itemsize)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Any:
    """An array that starts on a cache line, so that no load of a register straddles two."""
    size = np.dtype(dtype).itemsize
    for extent in shape:
        size *= extent
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % 64)


class _StripType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.length = STRIP_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Strip({dtype})")

    @property
    def vector(self) -> Any:
        lane = ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType()
        return ir.VectorType(lane, self.length)


@register_model(_StripType)  # type: ignore[untyped-decorator]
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
    lane = context.cast(builder, value, given, strip.dtype)
    first = builder.insert_element(strip.vector(ir.Undefined), lane, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), strip.length)(None))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    vector = arguments[0].type
    suffix = f"v{vector.count}f{32 if isinstance(vector.element, ir.FloatType) else 64}"
    signature = ir.FunctionType(vector, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments)


@_instruction
def lanes(typing: Any, array: Any) -> Any:
    """`strip_length` of an array's type, as a constant of the compiled code."""
    length = _StripType(array.dtype).length
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, length)


@_instruction
def spread(typing: Any, value: Any, like: Any) -> Any:
    """`value` in every lane, at the precision of the array or strip `like`."""
    strip = _StripType(like.dtype)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _as_strip(context, builder, arguments[0], value, strip)

    return strip(value, like), build


@_instruction
def peek(typing: Any, array: Any, offset: Any) -> Any:
    """One number, without the test for a negative index that subscripts pay for."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments))

    return array.dtype(array, types.intp), build


@_instruction
def load(typing: Any, array: Any, offset: Any) -> Any:
    strip = _StripType(array.dtype)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, *arguments)
        pointer = builder.bitcast(address, strip.vector.as_pointer())
        return builder.load(pointer, align=array.dtype.bitwidth // 8)

    return strip(array, types.intp), build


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


@_instruction
def total(typing: Any, strip: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        value, half = arguments[0], strip.length // 2
        while half:
            picks = ir.VectorType(ir.IntType(32), half)
            low = builder.shuffle_vector(value, value, picks(list(range(half))))
            high = builder.shuffle_vector(value, value, picks(list(range(half, 2 * half))))
            value, half = builder.fadd(low, high), half // 2
        return builder.extract_element(value, ir.IntType(32)(0))

    return strip.dtype(strip), build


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


@_instruction
def magnitude(typing: Any, strip: Any) -> Any:
    return strip(strip), lambda context, builder, _, arguments: _call(builder, "fabs", *arguments)
