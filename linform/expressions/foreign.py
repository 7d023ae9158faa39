"""Calls that linform knows nothing of: how they are made, and whether they work row by row."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.columns import Values, as_floats, kind_of, normalize
from linform.expressions.deferred import computed
from linform.expressions.operands import widened

_SAMPLE = 32


@dataclass(frozen=True)
class Member:
    """Reads or calls an attribute of its first argument, such as ``str.zfill``."""

    path: tuple[str, ...]
    called: bool

    def __call__(self, base: Any, /, *args: Any, **options: Any) -> Any:
        member = attrgetter(".".join(self.path))(base)
        return member(*args, **options) if self.called else member


def call(function: Any, /, *args: Any, **options: Any) -> Any:
    return function(*args, **options)


def memorized(transform: type, /, *args: Any, **options: Any) -> Any:
    """Train one of the caller's stateful transforms, as patsy defines them."""
    state = transform()
    state.memorize_chunk(*args, **options)
    state.memorize_finish()
    return state.transform


def as_argument(value: Any, index: pd.Index, name: str) -> Any:
    """A column as the caller's functions expect it: a Series of their own, in a wide dtype."""
    value = computed(value)
    if value.ndim > 1:
        return np.array(value, np.float64)
    cells = value.array if isinstance(value, pd.Series) else value
    return widened(pd.Series(cells, index, name=name, copy=True))


def as_rows(result: Any, index: pd.Index) -> Values | None:
    """A call's result as a value per row, or None if it is something else."""
    if isinstance(result, pd.Series | pd.DataFrame) and len(result) == len(index):
        if not (result.index.equals(index) or result.index.equals(pd.RangeIndex(len(index)))):
            if not (result.index.is_unique and index.is_unique and index.isin(result.index).all()):
                return None
            result = result.reindex(index)
    elif isinstance(result, list | range):
        result = np.array(result) if np.ndim(result[:1]) > 1 else pd.Series(result, dtype=object)
    shape: Any = result.shape if hasattr(type(result), "shape") else ()
    if len(shape) not in (1, 2) or shape[0] != len(index):
        return None
    if isinstance(result, np.ma.MaskedArray):
        result = pd.DataFrame(result)
    if np.ndim(result) == 1:
        return normalize(pd.Series(result).set_axis(index))
    columns = [normalize(column) for _, column in pd.DataFrame(result).items()]
    return columns[0] if len(columns) == 1 else np.column_stack([*map(as_floats, columns)])


def telling_rows(columns: list[Any], n_rows: int) -> tuple[Indices, list[int]]:
    """A spread of rows, and the single rows where a dependence on the others shows best."""
    singles = {0, n_rows // 2, n_rows - 1}
    for column in columns:
        if column.ndim == 1:
            gaps = np.asarray(pd.isna(column))
            singles.add(int(gaps.argmax()))
            column = column if isinstance(column, np.ndarray) else normalize(column)
            if kind_of(column) != "label" and not gaps.all():
                numbers = as_floats(column)
                singles |= {int(np.nanargmin(numbers)), int(np.nanargmax(numbers))}
    spread = np.linspace(0, n_rows - 1, min(n_rows, _SAMPLE)).astype(np.intp)
    return spread, sorted(singles)


def works_row_by_row(
    function: Any,
    arguments: dict[int | str, Any],
    varying: set[int | str],
    whole: Values,
    index: pd.Index,
) -> bool:
    """Whether some rows get the same values alone as they got among all the others."""
    if getattr(function, "path", None) == ("cat", "codes"):  # codes vary with the other levels
        return False
    columns = [column for key in varying for column in _columns(arguments[key], len(index))]
    spread, singles = telling_rows([*columns, whole], len(index))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for rows in (spread[::-1], spread[::2], *np.array(singles)[:, None]):
            taken = {
                k: _take(v, rows, len(index)) if k in varying else v for k, v in arguments.items()
            }
            try:
                result = apply(function, taken)
                found = as_rows(
                    np.atleast_1d(result) if np.isscalar(result) else result, index[rows]
                )
                if found is None or not _same(found, whole.take(rows, axis=0)):
                    return False
            except Exception:  # such as too few rows for the quantiles
                return False
    return True


def apply(function: Any, arguments: dict[int | str, Any]) -> Any:
    """Call with the arguments that are keyed by place or by name."""
    args = [value for key, value in arguments.items() if isinstance(key, int)]
    return function(*args, **{k: value for k, value in arguments.items() if isinstance(k, str)})


def _is_column(argument: Any, n_rows: int) -> bool:
    return hasattr(type(argument), "shape") and argument.shape[:1] == (n_rows,)


def _columns(argument: Any, n_rows: int) -> Iterator[Any]:
    if _is_column(argument, n_rows):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from _columns(item, n_rows)


def _take(argument: Any, rows: Indices, n_rows: int) -> Any:
    if _is_column(argument, n_rows):
        return argument.take(rows, axis=0)
    if not isinstance(argument, list | tuple):
        return argument
    if len(argument) == n_rows and not any(np.ndim(item) for item in argument):
        return [argument[row] for row in rows]
    return type(argument)(_take(item, rows, n_rows) for item in argument)


def _same(found: Values, expected: Values) -> bool:
    if found.shape != expected.shape:
        return False
    gaps = np.asarray(pd.isna(expected))
    if not np.array_equal(np.asarray(pd.isna(found)), gaps):
        return False
    if "label" in (kind_of(found), kind_of(expected)):
        return bool((np.asarray(found, object)[~gaps] == np.asarray(expected, object)[~gaps]).all())
    # Vectorised loops and matrix products round differently at different lengths.
    rtol = 1e-5 if expected.dtype == np.float32 else 1e-11
    return np.allclose(as_floats(found), as_floats(expected), rtol, 0, equal_nan=True)
