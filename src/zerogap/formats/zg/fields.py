"""The kinds of value that the schema is made of. Each writes itself as JSON and reads itself back.

Reading trusts nothing: it builds only the classes that the schema names, from values of the
declared kinds, and takes no more memory than the archive's members already hold.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.formats.zg.archive import Damaged

Members = dict[str, bytes]

_MOST_LABEL_CHARACTERS = 1 << 26  # NumPy pads every label to the length of the longest.


class Field(Protocol):
    def write(self, value: Any, members: Members) -> Any: ...

    def read(self, stored: Any, members: Members) -> Any: ...


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise Damaged(fault)


def _typed(stored: Any, *kinds: type) -> Any:
    if type(stored) not in kinds:
        raise Damaged(f"{str(stored)[:40]!r} should be of type {kinds[0].__name__}")
    return stored


@dataclass(frozen=True)
class Scalar:
    kind: type

    def write(self, value: Any, members: Members) -> Any:
        return self.kind(value)

    def read(self, stored: Any, members: Members) -> Any:
        require(not isinstance(stored, int) or abs(stored) < 2**64, "a number is out of range")
        return _typed(stored, self.kind)


class Real:
    """A number, or "inf", "-inf" or "nan", which JSON lacks."""

    def write(self, value: Any, members: Members) -> float | str:
        return float(value) if math.isfinite(value) else str(float(value))

    def read(self, stored: Any, members: Members) -> float:
        return float(_typed(stored, float, int, str))


@dataclass(frozen=True)
class Maybe:
    field: Field

    def write(self, value: Any, members: Members) -> Any:
        return None if value is None else self.field.write(value, members)

    def read(self, stored: Any, members: Members) -> Any:
        return None if stored is None else self.field.read(stored, members)


@dataclass(frozen=True)
class Several:
    field: Field

    def write(self, value: Any, members: Members) -> list[Any]:
        return [self.field.write(item, members) for item in value]

    def read(self, stored: Any, members: Members) -> tuple[Any, ...]:
        return tuple(self.field.read(item, members) for item in _typed(stored, list))


class Setting:
    """Plain data. What JSON lacks is an object of one key: float, tuple, array or pairs."""

    def write(self, value: Any, members: Members) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self.write(item, members) for item in value]
        if isinstance(value, Mapping):
            return {"pairs": self.write([list(pair) for pair in value.items()], members)}
        if isinstance(value, tuple):
            return {"tuple": self.write(list(value), members)}
        if isinstance(value, np.ndarray) and value.ndim:
            return {"array": self.write(value.tolist(), members)}
        raise _NotData(type(value).__name__)

    def read(self, stored: Any, members: Members) -> Any:
        if isinstance(stored, list):
            return [self.read(item, members) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((tag, content),) = stored.items()
        builders: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "tuple": tuple,
            "pairs": dict,
            "array": lambda items: np.array(items, float),
        }
        return builders[tag](self.read(content, members))


class Parameters:
    """Settings by name."""

    def write(self, value: Mapping[str, Any], members: Members) -> dict[str, Any]:
        return {name: _named(name, Setting(), item, members) for name, item in value.items()}

    def read(self, stored: Any, members: Members) -> dict[str, Any]:
        return {name: Setting().read(item, members) for name, item in _typed(stored, dict).items()}


class Labels:
    """Class labels, with NumPy's name for their type."""

    def write(self, value: Any, members: Members) -> dict[str, Any]:
        dtype = "str" if value.dtype.kind in "UT" else value.dtype.name
        return {"dtype": dtype, "values": Setting().write(value.tolist(), members)}

    def read(self, stored: Any, members: Members) -> Any:
        values, dtype = Setting().read(_typed(stored["values"], list), members), stored["dtype"]
        require(dtype in ("str", "object") or np.dtype(dtype).kind in "biuf", "unknown label type")
        longest = max(len(str(_typed(label, str, int, float, bool))) for label in values)
        require(longest * len(values) <= _MOST_LABEL_CHARACTERS, "the labels are too long")
        return np.array(values, dtype)


@dataclass(frozen=True)
class Numbers:
    """An array: a member of little-endian values in row order. The first dtype is the usual one."""

    dtypes: tuple[str, ...]
    finite: bool = True

    def write(self, value: Any, members: Members) -> dict[str, Any]:
        array, file = np.asarray(value), f"arrays/{len(members)}"
        dtype = array.dtype.name if array.dtype.name in self.dtypes else self.dtypes[0]
        members[file] = array.astype(np.dtype(dtype).newbyteorder("<"), copy=False).tobytes()
        return {"file": file, "dtype": dtype, "shape": list(array.shape)}

    def read(self, stored: Any, members: Members) -> Any:
        require(stored["dtype"] in self.dtypes, f"an array should be of {self.dtypes[0]}")
        dtype, shape = np.dtype(stored["dtype"]), Several(Scalar(int)).read(stored["shape"], {})
        flat = np.frombuffer(members.pop(stored["file"]), dtype.newbyteorder("<"))
        require(math.prod(shape) == flat.size, f"{flat.size} values cannot have the shape {shape}")
        require(not self.finite or np.isfinite(flat).all(), "an array holds NaN or infinity")
        return flat.astype(dtype).reshape(shape)[()]


class Rows:
    """A matrix: an array, or compressed sparse rows."""

    _VALUES, _PLACES = Numbers(("float64", "float32")), Numbers(("int64", "int32"))

    def write(self, value: Any, members: Members) -> dict[str, Any]:
        if not is_sparse(value):
            return self._VALUES.write(value, members)
        return {
            "shape": list(map(int, value.shape)),
            "values": self._VALUES.write(value.data, members),
            "columns": self._PLACES.write(value.indices, members),
            "starts": self._PLACES.write(value.indptr, members),
        }

    def read(self, stored: Any, members: Members) -> Any:
        if "starts" not in stored:
            return self._VALUES.read(stored, members)
        from scipy.sparse import csr_array

        values = self._VALUES.read(stored["values"], members)
        columns, starts = (self._PLACES.read(stored[key], members) for key in ("columns", "starts"))
        require((starts[1:] >= starts[:-1]).all(), "sparse rows are out of order")
        matrix = csr_array((values, columns, starts), shape=tuple(stored["shape"]))
        matrix.check_format(full_check=True)
        require(matrix.has_canonical_format, "a sparse row's columns are out of order")
        return matrix


@dataclass(frozen=True)
class Record:
    """An object with its `type` and these fields. One that is absent takes the class's default."""

    type: str
    home: str  # "module:class" in zerogap, imported only if the file has one.
    fields: Mapping[str, Field]
    check: Callable[[Any], None] = lambda _: None
    # A field that version 1 lacks and that has no default, and the function in the class's module
    # that builds the object from the other fields.
    migration: tuple[str, str] | None = None

    def extended(self, **fields: Field) -> "Record":
        return replace(self, fields={**self.fields, **fields})

    def describes(self, value: object) -> bool:
        return f"{type(value).__module__}:{type(value).__name__}" == f"zerogap.{self.home}"

    def write(self, value: Any, members: Members) -> dict[str, Any]:
        return {"type": self.type} | {
            name: _named(name, field, getattr(value, name), members)
            for name, field in self.fields.items()
        }

    def read(self, stored: Any, members: Members) -> Any:
        given = dict(_typed(stored, dict))
        require(given.pop("type", None) == self.type, f"a {self.type} is not where it should be")
        unknown = sorted(given.keys() - self.fields.keys())
        require(not unknown, f"a {self.type} has {unknown}, which only a newer zerogap may know")
        module, name = self.home.split(":")
        values = {name: self.fields[name].read(item, members) for name, item in given.items()}
        if self.migration is not None and self.migration[0] not in given:
            name = self.migration[1]
        value = getattr(import_module(f"zerogap.{module}"), name)(**values)
        self.check(value)
        return value


class OneOf:
    def __init__(self, *records: Record) -> None:
        self.records = {record.type: record for record in records}

    def write(self, value: Any, members: Members) -> dict[str, Any]:
        for record in self.records.values():
            if record.describes(value):
                return record.write(value, members)
        raise InputError(f"a {type(value).__name__} is not one of zerogap's fitted models")

    def read(self, stored: Any, members: Members) -> Any:
        kind = _typed(stored, dict)["type"]
        require(kind in self.records, f"it holds a {kind!r}, which only a newer zerogap may know")
        return self.records[kind].read(stored, members)


class _NotData(Exception):
    """A setting holds an object of this class."""


def _named(name: str, field: Field, value: Any, members: Members) -> Any:
    try:
        return field.write(value, members)
    except _NotData as kind:
        raise InputError(f"its {name!r} is a {kind}, and a model file holds only data") from None
