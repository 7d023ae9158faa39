"""Any dtype to numbers or to codes, with a mask of what is missing.

Plain numbers and booleans travel as NumPy arrays. A Series is kept only where it says more:
text, categories, dates, durations, and integers or booleans with gaps.
"""

import datetime
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linform.arrays import Floats, Indices, Mask
from linform.errors import DataError

Values: TypeAlias = NDArray[Any] | pd.Series

_DAY = np.timedelta64(1, "D")
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def normalize(series: pd.Series) -> Values:
    """The plainest form that holds the same values."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        if dtype.kind in "fiub":
            values: Values = series.values
            return values
        return _from_objects(series) if dtype.kind in "OS" else series
    if isinstance(dtype, pd.CategoricalDtype | pd.StringDtype | pd.DatetimeTZDtype):
        return series
    if isinstance(dtype, pd.SparseDtype):
        return normalize(series.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return series.dt.to_timestamp()
    if dtype.kind == "f":
        return series.to_numpy(dtype.numpy_dtype, na_value=np.nan)
    if dtype.kind in "iub":
        if not series.hasnans:
            return series.to_numpy(dtype.numpy_dtype)
        return series.astype({"i": "Int64", "u": "UInt64", "b": "boolean"}[dtype.kind])
    if isinstance(dtype, pd.ArrowDtype):
        plain = series.array.__arrow_array__().to_pandas(date_as_object=False)
        return normalize(plain.set_axis(series.index).rename(series.name))
    return series


def _from_objects(series: pd.Series) -> Values:
    kind = pd.api.types.infer_dtype(series, skipna=True)
    if kind in ("string", "bytes"):
        return series
    present = series.dropna()
    kind = pd.api.types.infer_dtype(present, skipna=True) if len(present) else "floating"
    if kind == "mixed" and all(_is_number(cell) for cell in present):
        kind = "floating"
    if kind == "boolean":
        return normalize(series.where(series.notna(), None).astype("boolean"))
    if kind == "integer":
        if max(map(abs, (present.min(), present.max()))) >= 2**63:
            return series
        return normalize(series.where(series.notna(), None).astype("Int64"))
    if kind == "mixed-integer" and all(_is_number(cell) for cell in present):
        kind = "floating"
    if kind in ("floating", "decimal", "mixed-integer-float"):
        return series.to_numpy(object, na_value=np.nan).astype(np.float64)
    if kind in ("date", "datetime", "datetime64"):
        zoned = any(getattr(cell, "tzinfo", None) for cell in present)
        return pd.to_datetime(series, utc=zoned)
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta(series)
    return series


def _is_number(cell: object) -> bool:
    return pd.api.types.is_number(cell) and not isinstance(cell, complex)


def kind_of(values: Any) -> str:
    """``boolean``, ``number``, ``date``, ``duration`` or ``label``, for a column or a scalar."""
    dtype = getattr(values, "dtype", None)
    if dtype is None:
        if isinstance(values, _TIMES):
            return "duration" if isinstance(values, datetime.timedelta) else "date"
        return (
            "boolean" if isinstance(values, bool) else "number" if _is_number(values) else "label"
        )
    return _KINDS.get(dtype.kind, "label")


_KINDS = {"b": "boolean", "f": "number", "i": "number", "u": "number", "M": "date", "m": "duration"}


def as_numbers(values: Any, name: str = "The value") -> Any:
    """An array or scalar that NumPy can compute with. Dates and durations become days."""
    kind = kind_of(values)
    if kind == "label":
        return _labels_as_numbers(values, name)
    if not isinstance(values, pd.Series):
        if kind in ("date", "duration"):
            return as_numbers(pd.Series([values]))[0]
        return values if isinstance(values, np.ndarray) else float(values)
    if kind in ("boolean", "number"):
        return values.to_numpy(np.float64, na_value=np.nan)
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
    elif present.empty or (values.dtype == object and _is_number(present.iloc[0])):
        if all(_is_number(cell) for cell in present):
            return values.to_numpy(object, na_value=np.nan).astype(np.float64)
    name = name if values.name is None else f"Column {values.name!r}"
    if values.dtype.kind == "c":
        raise DataError(f"{name} holds complex numbers. Use their real part or magnitude.")
    unreadable = present[pd.to_numeric(present.astype(str), errors="coerce").isna().to_numpy()]
    example = (unreadable if len(unreadable) else present).iloc[:1]
    raise DataError(
        f"{name} is needed as numbers, but it holds text such as {example.iloc[0]!r} "
        f"(row {example.index.tolist()[0]!r}). Convert it first, with pd.to_numeric or "
        "pd.to_datetime, or read the file with the right decimal=, thousands= and na_values=."
    )


def missing_mask(values: Values) -> Mask | None:
    """Which rows are missing, or None if none is."""
    if isinstance(values, pd.Series):
        mask = np.asarray(values.array.isna())
    elif values.dtype.kind != "f":
        return None
    elif values.ndim == 1 and not np.isnan(values.dot(values)):
        # The dot product is the quickest full read, and only NaN makes it NaN.
        return None
    else:
        mask = np.isnan(values) if values.ndim == 1 else np.isnan(values).any(axis=1)
    return mask if mask.any() else None


def encode(values: Values) -> tuple[Indices, list[Any]]:
    """Codes (-1 where missing) and the distinct values, as Python objects."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array.codes, values.dtype.categories.tolist()
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise DataError(
            f"Column {getattr(values, 'name', None)!r} holds cells that are neither numbers nor "
            f"labels ({error}). Give each row one plain value."
        ) from None
    return codes, [
        item.item() if isinstance(item, np.generic) else item for item in distinct.tolist()
    ]
