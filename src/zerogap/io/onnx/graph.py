"""ONNX graphs, written as arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper, numpy_helper

Shape = Sequence[int | str | None]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Python's floats join it as float64 constants, and arrays as they are."""

    graph: "Graph"
    name: str

    def __add__(self, other: Any) -> "Tensor":
        return self.then("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.then("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.then("Div", other)

    def __gt__(self, other: Any) -> "Tensor":
        return self.then("Greater", other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.graph.node("Sub", other, self)

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.node(operator, self, *others, **attributes)

    def affine(self, matrix: Any, offset: Any) -> "Tensor":
        return self.then("MatMul", matrix).then("Add", offset)

    def take(self, places: Any, axis: int = 1) -> "Tensor":
        return self.then("Gather", np.asarray(places, np.int64), axis=axis)

    def summed(self, axis: int = 1) -> "Tensor":
        """The axis stays, with length one."""
        return self.then("ReduceSum", [axis])

    def cast(self, kind: type = np.float64) -> "Tensor":
        return self.then("Cast", to=_element(kind))

    def beside(self, *others: Any, axis: int = 1) -> "Tensor":
        return self.then("Concat", *others, axis=axis)


class Graph:
    def __init__(self, outer: "Graph | None" = None) -> None:
        self._numbers: Iterator[int] = outer._numbers if outer else count()
        self._proto = GraphProto(name=self._fresh_name())

    def input(self, name: str | None, kind: Any, shape: Shape, about: str = "") -> Tensor:
        tensor = Tensor(self, name or self._fresh_name())
        self._proto.input.append(_describe(tensor.name, kind, shape, about))
        return tensor

    def output(self, name: str | None, value: Tensor, kind: Any, shape: Shape) -> None:
        name = name or self._fresh_name()
        while any(name == taken.name for taken in self._proto.input):
            name += "_"
        self._proto.node.append(helper.make_node("Identity", [value.name], [name]))
        self._proto.output.append(_describe(name, kind, shape))

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        names, result = [self.tensor(value).name for value in inputs], self._fresh_name()
        self._proto.node.append(helper.make_node(operator, names, [result], **attributes))
        return Tensor(self, result)

    def tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        name = self._fresh_name()
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return Tensor(self, name)

    def finished(self) -> GraphProto:
        return self._proto

    def _fresh_name(self) -> str:
        return f"zerogap/{next(self._numbers)}"


def _element(kind: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(kind))


def _describe(name: str, kind: Any, shape: Shape, about: str = "") -> ValueInfoProto:
    return helper.make_tensor_value_info(name, _element(kind), shape, about)
