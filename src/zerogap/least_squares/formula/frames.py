"""The columns of a pandas or Polars frame, as arrays of numbers or as categories."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from zerogap.arrays import Array
from zerogap.errors import InputError
from zerogap.matrix.checks import is_dask

Values = Any  # A NumPy array with NaN for what is missing, or a `pd.Categorical`.


class Frame:
    def __init__(self, data: Any) -> None:
        data = data.compute() if is_dask(data) else data
        if isinstance(data, Mapping | pd.Series):
            data = pd.DataFrame({name: _listed(values) for name, values in data.items()})
        elif not isinstance(data, pd.DataFrame):
            try:
                data = nw.from_native(data).lazy().collect().to_polars()
            except (TypeError, AttributeError):
                raise InputError(f"data must be a data frame, not {type(data).__name__}.") from None
        self.native, self.names = data, list(data.columns)
        self.index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> Values:
        if (count := self.names.count(name)) != 1:
            fault = "There is no column" if count == 0 else "More than one column is named"
            raise InputError(
                f"{fault} {name!r}. The columns are: {', '.join(map(str, self.names))}."
            )
        return values_of(self.native[name])

    def series(self, name: str) -> Any:
        """The column in pandas, with its own type, for the methods of that type."""
        column = self.native[name]
        return column if isinstance(column, pd.Series) else pd.Series(column.to_numpy())


def _listed(values: Any) -> Any:
    return [values] if np.ndim(values) == 0 else values


def values_of(column: Any) -> Values:
    """Dates become days since 1970, and durations days."""
    if type(column).__module__.startswith("polars"):
        column = _from_polars(column)
    if np.ndim(column) != 1:
        return np.asarray(column, float)
    series = column if isinstance(column, pd.Series) else pd.Series(column)
    if series.dtype == object:
        series = series.infer_objects()
    kind = series.dtype.kind
    if kind in "mM":
        origin = pd.Timestamp(0, tz=series.dt.tz) if kind == "M" else pd.Timedelta(0)
        series, kind = (series - origin) / pd.Timedelta(days=1), "f"
    if kind in "biu" and not series.hasnans:
        return series.to_numpy(bool if kind == "b" else np.int64)
    if kind in "biuf" or (series.dtype == object and _holds_numbers(series)):
        return series.to_numpy(float, na_value=np.nan)
    return pd.Categorical(series)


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
    return column.to_numpy()


def is_missing(values: Values) -> Array:
    missing: Array = pd.isna(values)
    return missing if missing.ndim == 1 else np.asarray(missing.any(axis=1))
