"""Dates in a formula: days since 1970 that are known to be dates, so that text can name one.

The columns of a pandas or Polars frame, as arrays of numbers or as categories.

The columns of a design, with only those entries of each row that can be non-zero.
"""

import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from operator import getitem
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from scipy.sparse import csr_array

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.distributed import collected
from zerogap.data.validation import EXACT_IN_FLOATS
from zerogap.errors import InputError
from zerogap.runtime.forks import with_polars

DURATION = "duration"  # In place of a time zone, for a length of time.
MOMENTS = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period

_DAY = pd.Timedelta(days=1)
_TICKS_PER_DAY = 8_640_000_000  # Of 10 µs: float64 holds a count of days no more finely.


@dataclass(frozen=True, eq=False)
class Days:
    """One number or a column of them."""

    values: Any
    zone: str  # A time zone's name, "" for none, or DURATION.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.values, dtype, copy=copy)

    @property
    def ticks(self) -> Any:
        """Equal for the same moment, in whatever unit it was given."""
        return np.round(np.multiply(self.values, float(_TICKS_PER_DAY)))

    def in_pandas(self) -> Any:
        microseconds = np.atleast_1d(self.ticks * 10).astype("m8[us]")
        if self.zone == DURATION:
            moments = pd.Series(microseconds)
        else:
            moments = pd.Series(np.datetime64(0, "us") + microseconds)
            if self.zone:
                moments = moments.dt.tz_localize("UTC").dt.tz_convert(self.zone)
        return moments if np.ndim(self.values) else moments[0]

    def as_categories(self) -> Any:
        """Named as dates, in their order."""
        moments = pd.Categorical(self.in_pandas())
        return moments.rename_categories([spelt(moment) for moment in moments.categories])


def spelt(moment: datetime.date | pd.Period) -> str:
    stamp = moment.start_time if isinstance(moment, pd.Period) else pd.Timestamp(moment)
    return str(stamp.date() if stamp.time() == datetime.time() else stamp)


def days_of(moment: Any, zone: str) -> Days:
    """Text, and a date without a time zone, are read in `zone`."""
    is_text = isinstance(moment, str)
    if isinstance(moment, datetime.timedelta | np.timedelta64) or (is_text and zone == DURATION):
        return Days(pd.Timedelta(moment) / _DAY, DURATION)
    if is_text and not re.match(r"\d{4}", moment):  # Else day and month could be either way round.
        raise ValueError(f"write the date {moment!r} with its year first, as in '2024-01-31'.")
    stamp = moment.start_time if isinstance(moment, pd.Period) else pd.Timestamp(moment)
    if stamp.tz is None and zone not in ("", DURATION):
        stamp = stamp.tz_localize(zone)
    days = (stamp.to_datetime64() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return Days(float(days), "" if stamp.tz is None else str(stamp.tz))


def days_of_each(moments: pd.Categorical, zone: str) -> Days:
    days = [days_of(moment, zone).values for moment in moments.categories]
    return Days(np.array([*days, np.nan])[moments.codes], zone)


def timed(series: Any) -> Any:
    """With pandas' own types for periods, `datetime.date` objects and Arrow's dates and times."""
    if series.dtype.kind in "biuf":
        return series
    if series.dtype == object:
        kind = pd.api.types.infer_dtype(series)
        if kind in ("date", "datetime"):
            zones = {getattr(moment, "tzinfo", None) for moment in series.dropna()}
            return pd.to_datetime(series, utc=len(zones) > 1)
        if kind == "period":
            series = series.infer_objects()
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.dt.start_time
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind in "mM":
        arrow = series.array.__arrow_array__()
        return arrow.to_pandas(date_as_object=False).set_axis(series.index)
    return series


def zone_of(series: Any) -> str | None:
    """As `Days` has it, or None if the column holds neither dates nor durations."""
    series = timed(series)
    if series.dtype.kind == "m":
        return DURATION
    if series.dtype.kind == "M":
        return str(getattr(series.dtype, "tz", ""))
    return None


# A NumPy array with NaN for what is missing, or a `pd.Categorical`. Whole numbers that neither
# int64 nor float64 can hold, such as long ids beside a gap, are an array of Python's own.
Values = Any


class Frame:
    def __init__(self, data: Any) -> None:
        (data,) = collected(data=data)
        if isinstance(data, Mapping | pd.Series):
            data = pd.DataFrame({name: _listed(values) for name, values in data.items()})
        elif not isinstance(data, pd.DataFrame):
            try:
                data = with_polars(_collected, data)
            except (TypeError, AttributeError):
                raise InputError(f"data must be a data frame, not {type(data).__name__}.") from None
        self.native, self.names = data, list(data.columns)
        self.index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))
        self._taken: dict[str, Any] = {}  # pandas is slow to hand out a column.

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> Values:
        if (count := self.names.count(name)) != 1:
            fault = "There is no column" if count == 0 else "More than one column is named"
            raise InputError(
                f"{fault} {name!r}. The columns are: {', '.join(map(str, self.names))}."
            )
        return values_of(self._column(name))

    def _column(self, name: str) -> Any:
        if name not in self._taken:
            self._taken[name] = self.native[name]
        return self._taken[name]

    def series(self, name: str) -> Any:
        """The column in pandas, with its own type, for the methods of that type."""
        column = self._column(name)
        if isinstance(column, pd.Series):
            return timed(column) if column.dtype == object else column
        series = pd.Series(column.to_numpy())
        if zone := getattr(column.dtype, "time_zone", None):
            return series.dt.tz_localize("UTC").dt.tz_convert(zone)
        return series

    def zone(self, name: str) -> str | None:
        """As `Days` has it, or None if the column holds neither dates nor durations."""
        if isinstance(self.native, pd.DataFrame) or self._column(name).dtype.is_temporal():
            return zone_of(self.series(name))
        return None

    def select(self, names: list[str]) -> "Frame":
        """A copy, which later changes to the caller's frame do not reach."""
        if isinstance(self.native, pd.DataFrame) or not names:
            arrays = {name: self._column(name).array for name in names}
            return Frame(pd.DataFrame(arrays, self.index, copy=True))
        return Frame(with_polars(getitem, self.native, names))

    def take(self, rows: Array) -> "Frame":
        if isinstance(self.native, pd.DataFrame):
            return Frame(self.native.iloc[rows])
        return Frame(with_polars(getitem, self.native, rows))


def _collected(data: Any) -> Any:
    return nw.from_native(data).lazy().collect().to_polars()


def _listed(values: Any) -> Any:
    if isinstance(values, list | tuple) and are_long_integers(values):
        return np.array(values, object)  # pandas would make floats of those beside a gap.
    return [values] if np.ndim(values) == 0 else values


def values_of(column: Any) -> Values:
    """Dates become days since 1970, and durations days."""
    if type(column).__module__.startswith("polars"):
        column = with_polars(_from_polars, column)
    if np.ndim(column) != 1:
        return np.asarray(column, float)
    series = column if isinstance(column, pd.Series) else pd.Series(_listed(column))
    if series.dtype in (np.float64, np.int64):
        return series.to_numpy()
    if series.dtype != np.int32 and are_long_integers(series):
        return _unrounded(series)
    if series.dtype == object:
        series = series.infer_objects()
    series = timed(series)
    kind = series.dtype.kind
    if kind in "mM":
        moments = series.to_numpy(f"{kind}8[{series.dt.unit}]")  # In UTC, if they have a zone.
        return moments.view(f"m8[{series.dt.unit}]") / np.timedelta64(1, "D")
    if kind in "biu" and not series.hasnans:
        return series.to_numpy(bool if kind == "b" else np.int64)
    if kind in "biuf" or (kind == "O" and _holds_numbers(series)):
        return series.to_numpy(float, na_value=np.nan)
    return pd.Categorical(series)


def are_long_integers(values: Any) -> bool:
    """Whether these are whole numbers, gaps aside, that floats would round."""
    if pd.api.types.infer_dtype(values) not in ("integer", "integer-na", "decimal"):
        return False
    present = pd.Series(values, dtype=getattr(values, "dtype", object)).dropna()
    if (
        present.empty
        or not EXACT_IN_FLOATS <= max(float(present.max()), -float(present.min())) < np.inf
    ):
        return False
    return present.dtype.kind in "iu" or all(value == int(value) for value in present)


def _unrounded(series: Any) -> Array:
    present = series.notna().to_numpy()
    values = np.full(len(series), np.nan, object)
    values[present] = list(map(int, series[present].tolist()))
    fits = present.all() and -(2**63) <= values.min() <= values.max() < 2**63
    return values.astype(np.int64) if fits else values


def _holds_numbers(series: Any) -> bool:
    numeric = "boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"
    return pd.api.types.infer_dtype(series) in numeric


def _from_polars(column: Any) -> Any:
    import polars as pl

    if column.dtype in (pl.String, pl.Categorical):
        column = column.cast(pl.String)
        column = column.cast(pl.Enum(column.drop_nulls().unique().sort()))
    if isinstance(column.dtype, pl.Enum):
        codes = column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, column.dtype.categories.to_list())
    is_whole = column.dtype.is_integer() or column.dtype.is_decimal()
    if is_whole and (column.has_nulls() or column.dtype in (pl.Int128, pl.UInt128)):
        is_long = (column.cast(pl.Float64).abs() >= EXACT_IN_FLOATS).any()
        return column.to_list() if is_long else column.cast(pl.Float64).to_numpy()
    return column.to_numpy()


def is_missing(values: Values) -> Array:
    missing: Array = pd.isna(values)
    return missing if missing.ndim == 1 else np.asarray(missing.any(axis=1))


_SPARSE_SHARE = 1 / 4  # Fuller than this, a dense matrix is the faster one.
_SMALL = 1 << 17  # Entries; a matrix of fewer is always dense.
_MOST_CONTRASTED = 5000  # Contrasts other than Treatment need a square matrix of the levels.
_MOST_ENTRIES = 500_000_000  # 4 GB, which a few words of a formula could otherwise far exceed.
_FEW_SLOTS = 50  # With no more numbers than this for each row, the table itself is what is large.
_PLAIN = str, int, float, tuple, np.number, np.bool_


class Columns(NamedTuple):
    names: list[str]
    values: Floats  # (slots, rows).
    places: Array  # Each value's column: (slots, rows), or (slots, 1) if alike in all rows.

    def __mul__(self, other: Any) -> "Columns":
        """Every column times every one of the other's; the first factor varies fastest."""
        names = [f"{mine}:{theirs}" for theirs in other.names for mine in self.names]
        slots = len(self.values) * len(other.values)
        values = other.values[:, None] * self.values
        places = other.places[:, None] * len(self.names) + self.places
        return Columns(
            names, values.reshape(slots, values.shape[2]), places.reshape(slots, places.shape[2])
        )


def of_numbers(label: str, values: Array, reduced: bool) -> Columns:
    """A spline basis that sums to one is `reduced` by its first column, as a category is."""
    if values.ndim == 1:
        return _full([label], values[None])
    names = [f"{label}[{place + 1}]" for place in range(values.shape[1])]
    return _full(names[reduced:], values.T[reduced:])


def plain_level(level: Any) -> Any:
    """One that is an object, such as an interval of `pd.cut`, is known by its text."""
    if isinstance(level, _PLAIN):
        return level
    if isinstance(level, Decimal):
        return int(level) if level == level.to_integral_value() else float(level)
    return spelt(level) if isinstance(level, datetime.date | pd.Period) else str(level)


def of_categories(
    label: str, codes: Indices, levels: Sequence[Any], contrasts: Any, reduced: bool
) -> Columns:
    if len(levels) == reduced:
        return _full([], np.empty((0, len(codes))))
    try:
        if not isinstance(contrasts, Contrasts):
            contrasts = TreatmentContrasts() if contrasts is None else CustomContrasts(contrasts)
        if type(contrasts) is TreatmentContrasts:
            contrasts = _based(contrasts, levels)
        elif len(levels) > _MOST_CONTRASTED and not isinstance(contrasts, TreatmentContrasts):
            raise ValueError(f"these contrasts take at most {_MOST_CONTRASTED} levels.")
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        form = contrasts.get_factor_format(levels, reduced_rank=reduced)
        names = [form.format(name=label, field=field) for field in fields]
        if not isinstance(contrasts, TreatmentContrasts):
            require_room(len(codes), len(names))
            return _full(names, contrasts.get_coding_matrix(levels, reduced).to_numpy().T[:, codes])
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"Cannot code {label!r}: {error}") from None
    column_of = {field: place for place, field in enumerate(fields)}
    places = np.array([column_of.get(level, -1) for level in levels], np.int32)
    return Columns(names, (places >= 0).astype(float)[codes][None], places.clip(0)[codes][None])


def _based(contrasts: TreatmentContrasts, levels: Sequence[Any]) -> TreatmentContrasts:
    """As in patsy, a whole number among text levels is the baseline's position."""
    base = contrasts.base
    is_position = isinstance(base, int) and all(isinstance(level, str) for level in levels)
    if is_position:
        return TreatmentContrasts(levels[base])
    if base not in levels and plain_level(base) in levels:
        return TreatmentContrasts(plain_level(base))
    return contrasts


def require_room(n_rows: int, n_slots: int) -> None:
    """Of the numbers that a formula adds to each row of its table."""
    if n_rows * n_slots > _MOST_ENTRIES and n_slots > _FEW_SLOTS:
        raise InputError(
            f"The formula adds {n_slots} numbers to each of {n_rows} rows; "
            f"the limit is {_MOST_ENTRIES} in all."
        )


def _full(names: list[str], values: Array) -> Columns:
    return Columns(names, np.asarray(values, float), np.arange(len(names), dtype=np.int32)[:, None])


def assemble(terms: Sequence[Sequence[Columns]], n_rows: int) -> Matrix:
    """Side by side: sparse if there are many indicators."""
    parts = [part for term in terms for part in term]
    starts = np.cumsum([0, *(len(part.names) for part in parts)]).tolist()
    slots = [
        (values, start + places)
        for part, start in zip(parts, starts, strict=False)
        for values, places in zip(part.values, part.places, strict=True)
    ]
    width = starts[-1]
    if len(slots) > _SPARSE_SHARE * width or n_rows * width < _SMALL:
        X, every = np.zeros((width, n_rows)), np.arange(n_rows)
        for values, places in slots:
            X[(places[0], slice(None)) if len(places) == 1 else (places, every)] = values
        return X.T
    data = np.column_stack([values for values, _ in slots]).ravel()
    columns = np.column_stack([np.broadcast_to(places, n_rows) for _, places in slots]).ravel()
    ends = np.arange(0, len(data) + 1, len(slots), dtype=np.int32 if len(data) < 2**31 else int)
    matrix = csr_array((data, columns, ends), (n_rows, width))
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix
