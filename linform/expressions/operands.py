"""Conversions between the forms of a value: scalar, array, Series and ``Deferred``."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Mask
from linform.data.columns import normalize
from linform.data.numeric import as_numbers
from linform.expressions.deferred import Deferred, computed


def plain_scalar(value: Any) -> Any:
    """A NumPy number or string as Python's own, and anything else as it is."""
    from_numpy = isinstance(value, np.generic | np.ndarray) and not value.ndim
    return value.item() if from_numpy and value.dtype.kind in "biufU" else value


def numbers(value: Any) -> Any:
    return value if isinstance(value, Deferred) else as_numbers(value)


def series(value: Any) -> pd.Series:
    """A Series by position, so that index labels never align anything."""
    value = computed(value)
    if isinstance(value, pd.Series):
        return value.reset_index(drop=True)
    return pd.Series(value, copy=False)


def widened(column: pd.Series) -> pd.Series:
    """Numbers in 64 bits, and signed where they fit, so that pandas' arithmetic does not wrap."""
    dtype = column.dtype
    if dtype.kind not in "fiu" or (dtype.kind == "u" and (column >= 2**63).any()):
        return column
    wide = "Float64" if dtype.kind == "f" else "Int64"
    return column.astype(wide.lower() if isinstance(dtype, np.dtype) else wide)


def is_column(value: Any) -> bool:
    return isinstance(value, Deferred | np.ndarray | pd.Series)


def as_series(args: Iterable[Any]) -> list[Any]:
    return [series(arg) if is_column(arg) else arg for arg in args]


def gaps_of(*args: Any) -> Mask:
    gaps: Mask = np.logical_or.reduce([np.asarray(pd.isna(a)) for a in args if is_column(a)])
    return gaps


def with_gaps(result: Any, gaps: Mask) -> Any:
    """The result, made missing in these rows."""
    result = series(result)
    if gaps.any():
        nullable = {"b": "boolean", "i": "Int64"}.get(result.dtype.kind, result.dtype)
        result = result.astype(nullable).mask(gaps)
    return normalize(result)
