"""A column of any dtype: the form in which it travels, its gaps, and its numbers or codes.

Plain numbers and booleans travel as NumPy arrays. A Series is kept only where it says more:
text, categories, dates, durations, and integers or booleans with gaps.
"""

import datetime
import sys
from decimal import Decimal
from math import isnan
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linform.arrays import Floats, Indices, Mask
from linform.data.times import as_calendar_days, as_held, as_times_of_day
from linform.errors import DataError

Values: TypeAlias = NDArray[Any] | pd.Series

#: In ``attrs`` of a categorical: whether its levels had an order that their file did not keep.
LOST_ORDER = "lost order"

NUMBER_TYPES = (Real, Decimal, np.bool_)
_KINDS = {"b": "boolean", "f": "number", "i": "number", "u": "number", "M": "date", "m": "duration"}
# Up to this many values, a call into NumPy costs more than Python's own sum.
_SUMMED_IN_PYTHON = 64
_PLAIN = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """``isinstance`` without the import: whoever holds such an object has made it."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(data, tuple(getattr(loaded, c) for c in classes))


def is_plain(values: Any) -> bool:
    """Whether these are numbers or booleans that NumPy and pandas can both use as they are."""
    return type(values) is np.ndarray and values.dtype in _PLAIN


def is_plain_type(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype in _PLAIN


def normalize(series: pd.Series) -> Values:
    """The plainest form that holds the same values."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        if dtype.kind in "fiub":
            values: NDArray[Any] = series.values
            if dtype in _PLAIN:
                return values
            return values.astype(np.float64 if dtype.kind == "f" else dtype.newbyteorder("="))
        if dtype.kind == "c":
            raise DataError(
                f"Column {series.name!r} holds complex numbers. Use their real part or magnitude."
            )
        return _from_objects(series) if dtype.kind in "OS" else series
    if isinstance(dtype, pd.CategoricalDtype | pd.StringDtype | pd.DatetimeTZDtype):
        return series
    if isinstance(dtype, pd.SparseDtype):
        return normalize(series.sparse.to_dense())
    if isinstance(dtype, pd.ArrowDtype):
        from linform.data.arrow_columns import from_arrow

        column = from_arrow(series.array.__arrow_array__(), series.index, series.name)
        return column if isinstance(column, np.ndarray) else normalize(column)
    if dtype.kind == "f":
        return series.to_numpy(dtype.numpy_dtype, na_value=np.nan)
    if dtype.kind in "iub" and not series.hasnans:
        return series.to_numpy(dtype.numpy_dtype)
    return series


def _from_objects(series: pd.Series) -> Values:
    if pd.api.types.infer_dtype(series, skipna=True) in ("string", "bytes"):
        return series
    cells = series.to_numpy(object, na_value=None)
    types = set(map(type, cells)) - {type(None)}

    def all_are(*kinds: Any) -> bool:
        return all(issubclass(found, kinds) for found in types)

    def typed(dtype: str) -> Values:
        return normalize(pd.Series(pd.array(cells, dtype), series.index, name=series.name))

    if not types:
        return np.full(len(cells), np.nan)
    if all_are(bool, np.bool_):
        return typed("boolean")
    if all_are(pd.Period) and len({cell.freq for cell in cells if cell is not None}) == 1:
        return series.infer_objects()
    if all_are(datetime.timedelta, np.timedelta64):
        return pd.to_timedelta(series)
    if all_are(int, np.integer):
        present = series.dropna()
        low, high = int(present.min()), int(present.max())
        if low >= -(2**63) and high < 2**63:
            return typed("Int64")
        # Longer integers are identifiers, whose digits float64 would lose.
        return typed("UInt64") if low >= 0 and high < 2**64 else series
    if all_are(*NUMBER_TYPES):
        return cells.astype(np.float64)
    if types == {datetime.date}:
        return as_calendar_days(typed("datetime64[us]"))
    if all_are(datetime.date, np.datetime64):
        zones = [getattr(cell, "tzinfo", None) for cell in cells if cell is not None]
        return _zoned(series, zones) if any(zones) else typed("datetime64[us]")
    if types == {datetime.time} and not any(getattr(cell, "tzinfo", None) for cell in cells):
        return as_times_of_day(pd.to_timedelta(series.map(as_held)))
    return series


def _zoned(series: pd.Series, zones: list[Any]) -> pd.Series:
    """Timestamps in the zone that all the cells have, or in UTC if they have several."""
    if not all(zones):
        raise DataError(
            f"Column {series.name!r} holds times both with and without a time zone. Give each one."
        )
    stamps = pd.to_datetime(series, utc=True)
    return stamps.dt.tz_convert(zones[0]) if len(set(map(str, zones))) == 1 else stamps


def kind_of(values: Any) -> str:
    """``boolean``, ``number``, ``date``, ``duration`` or ``label``, for a column or a scalar."""
    dtype = getattr(values, "dtype", None)
    if dtype is not None:
        return _KINDS.get(dtype.kind) or ("date" if isinstance(dtype, pd.PeriodDtype) else "label")
    if isinstance(values, datetime.timedelta):
        return "duration"
    if isinstance(values, datetime.date | pd.Period):
        return "date"
    if isinstance(values, bool):
        return "boolean"
    return "number" if isinstance(values, NUMBER_TYPES) else "label"


def missing_mask(values: Values) -> Mask | None:
    """Which rows are missing, or None if none is."""
    mask: Any
    if isinstance(values, pd.Series):
        mask = np.asarray(values.array.isna())
    elif values.dtype.kind != "f" or _surely_has_no_nan(values):
        return None
    else:
        mask = np.isnan(values) if values.ndim == 1 else np.isnan(values).any(axis=1)
    return mask if mask.any() else None


def _surely_has_no_nan(values: Floats) -> bool:
    if values.ndim == 1 and len(values) <= _SUMMED_IN_PYTHON:
        return not isnan(sum(values.tolist()))
    # NaN shows in the maximum, which needs no mask. A dot product would wake BLAS's threads,
    # which then spin on the cores that a Parquet reader needs.
    return values.flags.c_contiguous and not isnan(np.maximum.reduce(values, None, initial=0))


_DAY = np.timedelta64(1, "D")


def as_moments(values: Any) -> Any:
    """Periods as the timestamps at which they start, and anything else as it is."""
    if isinstance(getattr(values, "dtype", None), pd.PeriodDtype):
        return values.dt.to_timestamp()
    return values.start_time if isinstance(values, pd.Period) else values


def as_numbers(values: Any, name: str = "The value") -> Any:
    """An array or scalar that NumPy can compute with. Dates and durations become days."""
    if is_plain(values):
        return values
    if isinstance(values, int | float):
        return float(values)
    kind = kind_of(values)
    if kind == "label":
        return _labels_as_numbers(values, name)
    if not isinstance(values, pd.Series):
        if kind in ("date", "duration"):
            return as_numbers(pd.Series([values]))[0]
        return values if isinstance(values, np.ndarray) else float(values)
    if kind in ("boolean", "number"):
        return values.to_numpy(np.float64, na_value=np.nan)
    values = as_moments(values)
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        values = values.dt.tz_convert(None)
    stamps = values.to_numpy()
    return (stamps - np.datetime64(0, "D") if kind == "date" else stamps) / _DAY


def as_floats(values: Any, name: str = "The value") -> Floats:
    return np.asarray(as_numbers(values, name), np.float64)


def _labels_as_numbers(values: Any, name: str) -> Any:
    if not isinstance(values, pd.Series):
        raise DataError(f"{values!r} is used as a number, but it is not one.")
    present = values.dropna()
    if isinstance(values.dtype, pd.CategoricalDtype):
        plain = normalize(values.astype(object))
        if kind_of(plain) != "label":
            return as_numbers(plain)
    elif all(isinstance(cell, NUMBER_TYPES) for cell in present):
        return values.to_numpy(object, na_value=np.nan).astype(np.float64)
    name = name if values.name is None else f"Column {values.name!r}"
    unreadable = present[pd.to_numeric(present.astype(str), errors="coerce").isna().to_numpy()]
    example = (unreadable if len(unreadable) else present).iloc[:1]
    raise DataError(
        f"{name} is needed as numbers, but it holds text such as {example.iloc[0]!r} "
        f"(row {example.index.tolist()[0]!r}). Convert it first, with pd.to_numeric or "
        "pd.to_datetime, or read the file with the right decimal=, thousands= and na_values=."
    )


# The rows sampled to tell an ID from a factor, and the room for values that a factor starts with.
_SAMPLE_SIZE = 1024


def encode(values: Values) -> tuple[Indices, list[Any]]:
    """Codes (-1 where missing) and the distinct values, as Python objects."""
    codes, distinct = factorize(values)
    return codes, labels(distinct)


def factorize(values: Values) -> tuple[Indices, Any]:
    """Codes (-1 where missing) and an array of the distinct values."""
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.CategoricalDtype):
        return values.array.codes, values.dtype.categories
    try:
        # Left to itself, pandas sizes its table for a new value in every row. Only an array
        # takes the hint.
        in_numpy = isinstance(values.dtype, np.dtype) and values.dtype.kind not in "Mm"
        cells: Any = np.asarray(values) if in_numpy else values
        if isinstance(values.dtype, pd.StringDtype):
            cells = cells.array  # a Series would have its distinct values made into an Index
        codes, distinct = pd.factorize(cells, size_hint=_expected_distinct(cells))
    except TypeError as error:
        raise DataError(
            f"Column {getattr(values, 'name', None)!r} holds cells that are neither numbers nor "
            f"labels ({error}). Give each row one plain value."
        ) from None
    return codes, distinct


def _expected_distinct(cells: Any) -> int:
    """A table of objects is slow to grow, so one for an ID starts at its full size."""
    if cells.dtype == object and len(cells) > 64 * _SAMPLE_SIZE:
        sample = cells[np.random.default_rng(0).choice(len(cells), _SAMPLE_SIZE, replace=False)]
        if len(set(sample)) == _SAMPLE_SIZE:
            return len(cells)
    return min(len(cells), _SAMPLE_SIZE)


def labels(distinct: Any) -> list[Any]:
    """An array of distinct values, as Python objects."""
    if isinstance(distinct.dtype, pd.StringDtype):
        return list(distinct.to_numpy(object))
    items: list[Any] = distinct.tolist()
    if distinct.dtype != object:
        return items
    return [item.item() if isinstance(item, np.generic) else item for item in items]
