"""Any column or scalar as numbers."""

from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.data.columns import NUMBER_TYPES, kind_of, normalize
from linform.errors import DataError

_DAY = np.timedelta64(1, "D")


def as_moments(values: Any) -> Any:
    """Periods as the timestamps at which they start, and anything else as it is."""
    if isinstance(getattr(values, "dtype", None), pd.PeriodDtype):
        return values.dt.to_timestamp()
    return values.start_time if isinstance(values, pd.Period) else values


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
