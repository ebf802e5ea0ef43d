"""The kinds of value that the schema is made of, each with its two stored forms.

A file has JSON and raw arrays (`write`, `read`). Reading trusts nothing: it builds only the classes
that the schema names, from values of the declared kinds, and takes no more memory than the
archive's members already hold.

A pickle has the same records as dictionaries, with every other value as it is (`to_plain`,
`from_plain`). Nothing there is checked, converted or copied.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.formats.zg.archive import Archive, Damaged

Attributes = dict[str, Any]
Migration = Callable[[Attributes], Attributes]

_MAX_LABEL_CHARACTERS = 1 << 26  # NumPy pads every label to the length of the longest.


class Field(ABC):
    has_records = False

    @abstractmethod
    def write(self, value: Any, archive: Archive) -> Any: ...

    @abstractmethod
    def read(self, stored: Any, archive: Archive) -> Any: ...

    def to_plain(self, value: Any) -> Any:
        return value

    def from_plain(self, plain: Any, version: int) -> Any:
        return plain


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise Damaged(fault)


def _typed(stored: Any, *kinds: type) -> Any:
    if type(stored) not in kinds:
        raise Damaged(f"{str(stored)[:40]!r} should be of type {kinds[0].__name__}")
    return stored


@dataclass(frozen=True)
class Scalar(Field):
    kind: type

    def write(self, value: Any, archive: Archive) -> Any:
        return self.kind(value)

    def read(self, stored: Any, archive: Archive) -> Any:
        require(not isinstance(stored, int) or abs(stored) < 2**64, "a number is out of range")
        return _typed(stored, self.kind)


class Real(Field):
    """A number, or "inf", "-inf" or "nan", which JSON lacks."""

    def write(self, value: Any, archive: Archive) -> float | str:
        return float(value) if math.isfinite(value) else str(float(value))

    def read(self, stored: Any, archive: Archive) -> float:
        return float(_typed(stored, float, int, str))


class Maybe(Field):
    def __init__(self, field: Field) -> None:
        self.field, self.has_records = field, field.has_records

    def write(self, value: Any, archive: Archive) -> Any:
        return None if value is None else self.field.write(value, archive)

    def read(self, stored: Any, archive: Archive) -> Any:
        return None if stored is None else self.field.read(stored, archive)

    def to_plain(self, value: Any) -> Any:
        return None if value is None else self.field.to_plain(value)

    def from_plain(self, plain: Any, version: int) -> Any:
        return None if plain is None else self.field.from_plain(plain, version)


class Several(Field):
    def __init__(self, field: Field) -> None:
        self.field, self.has_records = field, field.has_records

    def write(self, value: Any, archive: Archive) -> list[Any]:
        return [self.field.write(item, archive) for item in value]

    def read(self, stored: Any, archive: Archive) -> tuple[Any, ...]:
        return tuple(self.field.read(item, archive) for item in _typed(stored, list))

    def to_plain(self, value: Any) -> list[Any]:
        return [self.field.to_plain(item) for item in value]

    def from_plain(self, plain: Any, version: int) -> tuple[Any, ...]:
        return tuple(self.field.from_plain(item, version) for item in plain)


class Setting(Field):
    """Plain data. What JSON lacks is an object of one key: float, tuple, array or pairs."""

    def write(self, value: Any, archive: Archive) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self.write(item, archive) for item in value]
        if isinstance(value, Mapping):
            return {"pairs": self.write([list(pair) for pair in value.items()], archive)}
        if isinstance(value, tuple):
            return {"tuple": self.write(list(value), archive)}
        if isinstance(value, np.ndarray) and value.ndim:
            return {"array": self.write(value.tolist(), archive)}
        raise _NotData(type(value).__name__)

    def read(self, stored: Any, archive: Archive) -> Any:
        if isinstance(stored, list):
            return [self.read(item, archive) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((tag, content),) = stored.items()
        builders: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "tuple": tuple,
            "pairs": dict,
            "array": lambda items: np.array(items, float),
        }
        return builders[tag](self.read(content, archive))


class Parameters(Field):
    """Settings by name."""

    def write(self, value: Mapping[str, Any], archive: Archive) -> dict[str, Any]:
        return {name: _named(name, Setting(), item, archive) for name, item in value.items()}

    def read(self, stored: Any, archive: Archive) -> dict[str, Any]:
        return {name: Setting().read(item, archive) for name, item in _typed(stored, dict).items()}


class Labels(Field):
    """Class labels, with NumPy's name for their type."""

    def write(self, value: Any, archive: Archive) -> dict[str, Any]:
        dtype = "str" if value.dtype.kind in "UT" else value.dtype.name
        return {"dtype": dtype, "values": Setting().write(value.tolist(), archive)}

    def read(self, stored: Any, archive: Archive) -> Any:
        values, dtype = Setting().read(_typed(stored["values"], list), archive), stored["dtype"]
        require(dtype in ("str", "object") or np.dtype(dtype).kind in "biuf", "unknown label type")
        longest = max(len(str(_typed(label, str, int, float, bool))) for label in values)
        require(longest * len(values) <= _MAX_LABEL_CHARACTERS, "the labels are too long")
        return np.array(values, dtype)


@dataclass(frozen=True)
class Numbers(Field):
    """An array: a member of little-endian values in row order. The first dtype is the usual one."""

    dtypes: tuple[str, ...]
    finite: bool = True

    def write(self, value: Any, archive: Archive) -> dict[str, Any]:
        array, file = np.asarray(value), f"arrays/{len(archive.members)}"
        dtype = array.dtype.name if array.dtype.name in self.dtypes else self.dtypes[0]
        little_endian = array.astype(np.dtype(dtype).newbyteorder("<"), copy=False)
        archive.members[file] = little_endian.tobytes()
        return {"file": file, "dtype": dtype, "shape": list(array.shape)}

    def read(self, stored: Any, archive: Archive) -> Any:
        require(stored["dtype"] in self.dtypes, f"an array should be of {self.dtypes[0]}")
        dtype = np.dtype(stored["dtype"])
        shape = Several(Scalar(int)).read(stored["shape"], archive)
        flat = np.frombuffer(archive.members.pop(stored["file"]), dtype.newbyteorder("<"))
        require(math.prod(shape) == flat.size, f"{flat.size} values cannot have the shape {shape}")
        require(not self.finite or np.isfinite(flat).all(), "an array holds NaN or infinity")
        return flat.astype(dtype).reshape(shape)[()]


class Rows(Field):
    """A matrix: an array, or compressed sparse rows."""

    _VALUES, _INDICES = Numbers(("float64", "float32")), Numbers(("int64", "int32"))

    def write(self, value: Any, archive: Archive) -> dict[str, Any]:
        if not is_sparse(value):
            return self._VALUES.write(value, archive)
        return {
            "shape": list(map(int, value.shape)),
            "values": self._VALUES.write(value.data, archive),
            "columns": self._INDICES.write(value.indices, archive),
            "starts": self._INDICES.write(value.indptr, archive),
        }

    def read(self, stored: Any, archive: Archive) -> Any:
        if "starts" not in stored:
            return self._VALUES.read(stored, archive)
        from scipy.sparse import csr_array

        values = self._VALUES.read(stored["values"], archive)
        columns, starts = (
            self._INDICES.read(stored[key], archive) for key in ("columns", "starts")
        )
        require((starts[1:] >= starts[:-1]).all(), "sparse rows are out of order")
        matrix = csr_array((values, columns, starts), shape=tuple(stored["shape"]))
        matrix.check_format(full_check=True)
        require(matrix.has_canonical_format, "a sparse row's columns are out of order")
        return matrix


@dataclass(frozen=True)
class Record(Field):
    """An object, stored as its `type` and its fields. An absent field takes the class's default."""

    type: str
    import_class: Callable[[], Any]
    fields: Mapping[str, Field]  # By their stored names.
    check: Callable[[Any], None] | None
    renamed: Mapping[str, str]  # The attribute of each field that is stored under another name.
    migrations: Mapping[int, Migration]  # Each takes the attributes of that version to the next.
    only_pickled: tuple[str, ...]  # Attributes that a file leaves out.

    has_records = True

    @cached_property
    def cls(self) -> Any:
        return self.import_class()

    @cached_property
    def attributes(self) -> dict[str, str]:
        """By their stored names."""
        return {name: self.renamed.get(name, name) for name in (*self.fields, *self.only_pickled)}

    @cached_property
    def _nested(self) -> dict[str, Field]:
        return {name: field for name, field in self.fields.items() if field.has_records}

    def extended(self, **fields: Field) -> "Record":
        return replace(self, fields={**self.fields, **fields})

    def describes(self, value: object) -> bool:
        # The first test spares importing the class, and its libraries, for any other kind of value.
        is_alike = all(hasattr(value, name) for name in self.attributes.values())
        return is_alike and type(value) is self.cls

    def write(self, value: Any, archive: Archive) -> dict[str, Any]:
        return {"type": self.type} | {
            name: _named(name, field, getattr(value, self.attributes[name]), archive)
            for name, field in self.fields.items()
        }

    def read(self, stored: Any, archive: Archive) -> Any:
        given = dict(_typed(stored, dict))
        require(given.pop("type", None) == self.type, f"a {self.type} is not where it should be")
        unknown = sorted(given.keys() - self.fields.keys())
        require(not unknown, f"a {self.type} has {unknown}, which only a newer zerogap may know")
        values = {name: self.fields[name].read(item, archive) for name, item in given.items()}
        value = self.cls(**self._current(values, archive.version))
        if self.check is not None:
            self.check(value)
        return value

    def to_plain(self, value: Any) -> dict[str, Any]:
        plain = {name: getattr(value, attribute) for name, attribute in self.attributes.items()}
        for name, field in self._nested.items():
            plain[name] = field.to_plain(plain[name])
        plain["type"] = self.type
        return plain

    def from_plain(self, plain: Any, version: int) -> Any:
        values = dict(plain)
        del values["type"]
        for name in self._nested.keys() & values.keys():
            values[name] = self._nested[name].from_plain(values[name], version)
        # As pickle does, skip `__init__`: it would refuse a device that this machine lacks.
        value = object.__new__(self.cls)
        vars(value).update(self._current(values, version))
        return value

    def _current(self, values: dict[str, Any], version: int) -> Attributes:
        """Today's attributes, from the fields that were stored in `version`."""
        if self.renamed:
            values = {self.attributes[name]: value for name, value in values.items()}
        for start in sorted(self.migrations):
            if version <= start:
                values = self.migrations[start](values)
        return values


def record(
    name: str,
    fields: Mapping[str, Field],
    check: Callable[[Any], None] | None = None,
    *,
    renamed: Mapping[str, str] | None = None,
    migrations: Mapping[int, Migration] | None = None,
    only_pickled: tuple[str, ...] = (),
) -> Callable[[Callable[[], type]], Record]:
    """Turn a function that imports and returns a dataclass into that class's `Record`."""
    return lambda import_class: Record(
        name, import_class, fields, check, renamed or {}, migrations or {}, only_pickled
    )


class OneOf(Field):
    has_records = True

    def __init__(self, *records: Record) -> None:
        self.records = {record.type: record for record in records}

    def record_of(self, value: object) -> Record | None:
        return next((record for record in self.records.values() if record.describes(value)), None)

    def write(self, value: Any, archive: Archive) -> dict[str, Any]:
        if (record := self.record_of(value)) is None:
            raise InputError(f"a {type(value).__name__} is not one of zerogap's fitted models")
        return record.write(value, archive)

    def read(self, stored: Any, archive: Archive) -> Any:
        kind = _typed(stored, dict)["type"]
        require(kind in self.records, f"it holds a {kind!r}, which only a newer zerogap may know")
        return self.records[kind].read(stored, archive)

    def to_plain(self, value: Any) -> Any:
        """An object of any other class, such as a user's subclass, stays as it is."""
        record = self.record_of(value)
        return value if record is None else record.to_plain(value)

    def from_plain(self, plain: Any, version: int) -> Any:
        if not isinstance(plain, dict):
            return plain
        return self.records[plain["type"]].from_plain(plain, version)


class _NotData(Exception):
    """A setting holds an object of this class."""


def _named(name: str, field: Field, value: Any, archive: Archive) -> Any:
    try:
        return field.write(value, archive)
    except _NotData as kind:
        raise InputError(f"its {name!r} is a {kind}, and a model file holds only data") from None
