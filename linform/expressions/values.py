"""The forms of an expression's value (scalar, array, Series, ``Deferred``), and conversions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats, Mask, Positions
from linform.data.columns import as_numbers, normalize
from linform.errors import DataError, FormulaError, LinformError

#: How many rows to ask for at a time, where the whole column need not be held.
BLOCK_ROWS = 2**13
_FAILURE = " cannot be computed: "


@dataclass(slots=True)
class Deferred:
    """Stands in for a float64 array: indexing it computes just those rows."""

    function: Callable[..., Floats]
    args: tuple[Any, ...]
    text: str = "An expression"

    dtype = np.dtype(np.float64)

    def __getitem__(self, rows: Positions) -> Floats:
        args = [arg[rows] if isinstance(arg, Deferred | np.ndarray) else arg for arg in self.args]
        try:
            return self.function(*args)
        except Exception as error:
            raise failure(self.text, error) from None


_COLUMNS = (Deferred, np.ndarray, pd.Series)


def computed(value: Any) -> Any:
    """The whole column, or the value as it is."""
    return value[:] if isinstance(value, Deferred) else value


def failure(text: str, error: Exception) -> LinformError:
    """A refusal that names the innermost expression to fail."""
    if isinstance(error, LinformError) and _FAILURE in str(error):
        return error
    reason = str(getattr(error, "message", error)).rstrip(".")
    if not isinstance(error, ValueError):
        reason = f"{type(error).__name__}: {reason}"
    misuse = isinstance(error, FormulaError | TypeError | AttributeError | NameError)
    return (FormulaError if misuse else DataError)(f"{text}{_FAILURE}{reason}.")


def plain_scalar(value: Any) -> Any:
    """A NumPy number or string as Python's own, and anything else as it is."""
    from_numpy = isinstance(value, np.generic | np.ndarray) and not value.ndim
    return value.item() if from_numpy and value.dtype.kind in "biufU" else value


def numbers(value: Any) -> Any:
    """`as_numbers`, but a ``Deferred`` is left uncomputed."""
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
    return isinstance(value, _COLUMNS)


def as_series(args: Iterable[Any]) -> list[Any]:
    return [series(arg) if is_column(arg) else arg for arg in args]


def gaps_of(*args: Any) -> Mask:
    """The rows in which any of the columns among these is missing."""
    gaps: Mask = np.logical_or.reduce([np.asarray(pd.isna(a)) for a in args if is_column(a)])
    return gaps


def with_gaps(result: Any, gaps: Mask) -> Any:
    """The result, made missing in these rows."""
    result = series(result)
    if gaps.any():
        nullable = {"b": "boolean", "i": "Int64"}.get(result.dtype.kind, result.dtype)
        result = result.astype(nullable).mask(gaps)
    return normalize(result)
