"""ONNX graphs, written as Python arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, ValueInfoProto, helper, numpy_helper

from zerogap.arrays import Array, Floats

Shape: TypeAlias = Sequence[int | str | None]

OPSET = 17  # Old enough for any maintained runtime.
_AXES_AS_INPUTS = 13  # Before this opset they were attributes.


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Numbers and arrays that meet it become constants."""

    graph: "Graph"
    name: str

    def __add__(self, other: "Operand") -> "Tensor":
        return self.graph.arithmetic("Add", self, other)

    def __sub__(self, other: "Operand") -> "Tensor":
        return self.graph.arithmetic("Sub", self, other)

    def __mul__(self, other: "Operand") -> "Tensor":
        return self.graph.arithmetic("Mul", self, other)

    def __truediv__(self, other: "Operand") -> "Tensor":
        return self.graph.arithmetic("Div", self, other)

    def __pow__(self, other: float) -> "Tensor":
        return self.graph.arithmetic("Pow", self, other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.graph.arithmetic("Sub", other, self)

    def __rtruediv__(self, other: float) -> "Tensor":
        return self.graph.arithmetic("Div", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Tensor":
        return self.then("Neg")

    def __gt__(self, other: float) -> "Tensor":
        return self.then("Greater", other)

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.node(operator, self, *others, **attributes)

    def affine(self, matrix: Floats, offset: "Operand") -> "Tensor":
        return self.then("MatMul", matrix).then("Add", offset)

    def take(self, places: ArrayLike, axis: int = 1) -> "Tensor":
        return self.then("Gather", np.asarray(places, np.int64), axis=axis)

    def summed(self, axis: int = 1) -> "Tensor":
        """The axis stays, with length one."""
        return self.along("ReduceSum", axis)

    def along(self, operator: str, axis: int) -> "Tensor":
        if self.graph.opset < _AXES_AS_INPUTS:
            return self.then(operator, axes=[axis])
        return self.then(operator, [axis])

    def cast(self, kind: DTypeLike = np.float64) -> "Tensor":
        return self.then("Cast", to=_element(kind))

    def beside(self, *others: "Tensor", axis: int = 1) -> "Tensor":
        return self.then("Concat", *others, axis=axis)


Operand: TypeAlias = Tensor | Array | float


class Graph:
    """A graph being built. As the `Operations` of a kernel's formula, it adds that formula."""

    def __init__(self, prefix: str = "zerogap", opset: int = OPSET) -> None:
        self.opset, self._prefix, self._numbers = opset, prefix, count()
        self._proto = GraphProto(name=self._fresh_name())

    def subgraph(self) -> "Graph":
        return Graph(self._fresh_name(), self.opset)

    def input(self, name: str | None, kind: DTypeLike, shape: Shape, about: str = "") -> Tensor:
        tensor = Tensor(self, name or self._fresh_name())
        self._proto.input.append(_describe(tensor.name, kind, shape, about))
        return tensor

    def output(self, name: str | None, value: Tensor, kind: DTypeLike, shape: Shape) -> None:
        name = name or self._fresh_name()
        while any(name == taken.name for taken in self._proto.input):
            name += "_"
        self._proto.node.append(helper.make_node("Identity", [value.name], [name]))
        self._proto.output.append(_describe(name, kind, shape))

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        names, result = [self.constant(value).name for value in inputs], self._fresh_name()
        self._proto.node.append(helper.make_node(operator, names, [result], **attributes))
        return Tensor(self, result)

    def arithmetic(self, operator: str, *operands: Operand) -> Tensor:
        """ONNX does not promote integers."""
        return self.node(operator, *(float(x) if isinstance(x, int) else x for x in operands))

    def abs(self, x: Tensor, /) -> Tensor:
        return self.node("Abs", x)

    def exp(self, x: Tensor, /) -> Tensor:
        return self.node("Exp", x)

    def sign(self, x: Tensor, /) -> Tensor:
        return self.node("Sign", x)

    def sqrt(self, x: Tensor, /) -> Tensor:
        return self.node("Sqrt", x)

    def tanh(self, x: Tensor, /) -> Tensor:
        return self.node("Tanh", x)

    def constant(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        name = self._fresh_name()
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return Tensor(self, name)

    def finished(self) -> GraphProto:
        return self._proto

    def _fresh_name(self) -> str:
        return f"{self._prefix}/{next(self._numbers)}"


def _element(kind: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(kind))


def _describe(name: str, kind: DTypeLike, shape: Shape, about: str = "") -> ValueInfoProto:
    return helper.make_tensor_value_info(name, _element(kind), shape, about)
