"""Matches what the caller gives per row (a subset, weights, clusters) to the data's rows."""

from collections.abc import Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from linform.arrays import Indices, Mask
from linform.data.columns import Values, is_instance, kind_of, normalize
from linform.errors import DataError, counted, listing

_TEXT_ROWS = 2**15
_ARROW_COLUMNS = ("Array", "ChunkedArray")


def name_of(column: Any) -> str | None:
    """What the caller calls a column, given as its name or its values. polars has "" for none."""
    name = column if isinstance(column, str) else getattr(column, "name", None)
    return None if name is None else str(name) or None


def align(role: str, values: Any, index: pd.Index, chosen: Indices | None = None) -> pd.Series:
    """A copy of ``values`` for the ``chosen`` rows of ``index``: by label, else by position."""
    wanted = index if chosen is None else index.take(chosen)
    if is_common_weight(role, values):
        return pd.Series(float(values), wanted)
    labelled = isinstance(values, pd.Series | pd.DataFrame)
    values = as_series(role, values)
    if labelled and not values.index.equals(index):
        return values.copy() if values.index.equals(wanted) else _by_label(role, values, wanted)
    if len(values) != len(index):
        if len(values) == len(wanted):
            return values.copy().set_axis(wanted)
        raise DataError(
            f"{role} has {counted(len(values), 'value')}, but the data has "
            f"{counted(len(index), 'row')}. Give one for each row, dropped rows included."
        )
    return (values.copy() if chosen is None else values.take(chosen)).set_axis(wanted)


def is_common_weight(role: str, values: Any) -> bool:
    """One number may stand for every row's weight, but not for its cluster or group."""
    return role == "weights" and isinstance(values, Real)


def _by_label(role: str, values: pd.Series, index: pd.Index) -> pd.Series:
    remedy = "Put it in the data as a column, or pass .to_numpy() to match by position."
    if not (values.index.is_unique and index.is_unique):
        raise DataError(
            f"{role} is in another order than the data, and repeated index labels leave no way "
            f"to align it. {remedy}"
        )
    comparable = values.index.nlevels == index.nlevels
    positions = values.index.get_indexer(index) if comparable else np.full(len(index), -1)
    if (positions < 0).any():
        raise DataError(
            f"{role} cannot be aligned with the data: its index lacks the rows "
            f"{listing(index[positions < 0])}. {remedy}"
        )
    return values.take(positions).set_axis(index)


def subset_positions(subset: Any, index: pd.Index) -> Indices:
    """The rows that a boolean mask, index labels, a slice of labels or ``np.where`` picks."""
    if isinstance(subset, tuple) and len(subset) == 1 and isinstance(subset[0], np.ndarray):
        if not _could_be_positions(subset[0], index):
            raise DataError(
                f"subset comes from np.where, but not from a mask of the data's {len(index):,} "
                "rows. Pass such a mask."
            )
        return subset[0].astype(np.intp)
    positions = _labelled_rows(subset, index)
    if _could_be_positions(subset, index) and not np.array_equal(
        np.sort(subset), np.sort(positions)
    ):
        raise DataError(
            "subset is an array of integers, which picks other rows as positions than as index "
            "labels. For positions, pass (subset,), as np.where does. For labels, pass a list."
        )
    return positions


def _could_be_positions(subset: Any, index: pd.Index) -> bool:
    if not (isinstance(subset, np.ndarray) and subset.dtype.kind in "iu" and subset.ndim == 1):
        return False
    return bool(((subset >= 0) & (subset < len(index))).all())


def _labelled_rows(subset: Any, index: pd.Index) -> Indices:
    if not isinstance(subset, slice):
        if not pd.api.types.is_list_like(subset):
            raise DataError(
                "subset must be a boolean mask, a list of index labels or a column name."
            )
        given = as_series("subset", list(subset) if isinstance(subset, Set) else subset)
        if kind_of(normalize(given)) == "boolean":
            labelled = isinstance(subset, pd.Series | pd.DataFrame)
            return true_rows(normalize(align("subset", given if labelled else given.array, index)))
        if len(given) == len(index) > 2 and given.isin([0, 1]).sum() == given.count():
            raise DataError(
                "subset holds only 0 and 1, which could be a mask or index labels. "
                "For a mask, pass it as booleans: subset == 1."
            )
        subset = given.tolist()
    try:
        positions: Indices = pd.Series(np.arange(len(index)), index).loc[subset].to_numpy()
    except (KeyError, TypeError, pd.errors.IndexingError) as error:
        raise DataError(
            f"subset names rows that are not in the data's index ({str(error)[:120]}). "
            "Give labels from the index, or a boolean mask."
        ) from None
    return positions


def true_rows(mask: Values, name: str = "subset") -> Indices:
    """Where a boolean column is true. A missing value leaves its row out."""
    if kind_of(mask) == "boolean":
        return np.flatnonzero(
            mask if isinstance(mask, np.ndarray) else mask.to_numpy(bool, na_value=False)
        )
    if pd.isna(mask).all():
        return np.empty(0, np.intp)
    raise DataError(f"A subset must hold True and False, but {name!r} holds other values.")


def split_columns(table: Any) -> list[Any] | None:
    """The columns of a pandas, polars or Arrow table, each in its own type. Else None."""
    if isinstance(table, pd.DataFrame):
        return [column for _, column in table.items()]
    if is_instance(table, "polars", "DataFrame"):
        return list(table.get_columns())
    return list(table.columns) if is_instance(table, "pyarrow", "Table", "RecordBatch") else None


def as_series(role: str, values: Any) -> pd.Series:
    """Any one column of values. It has labels of its own only if it came with them."""
    if isinstance(values, pd.Series):
        return values
    if (columns := split_columns(values)) and len(columns) == 1:
        return as_series(role, columns[0])
    if hasattr(values, "dask"):
        raise DataError(f"{role} is a Dask collection, but the data is not. Pass its .compute().")
    if is_instance(values, "polars", "Series") or is_instance(values, "pyarrow", *_ARROW_COLUMNS):
        return _from_arrow_or_polars(values)
    if isinstance(values, pd.MultiIndex):
        values = values.to_flat_index()
    elif hasattr(values, "__array__") and not isinstance(values, pd.Index | ExtensionArray):
        values = np.asanyarray(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    listed = pd.api.types.is_list_like(values, allow_sets=False)
    if not listed or isinstance(values, Mapping) or getattr(values, "ndim", 1) != 1:
        raise DataError(f"{role} must hold one value for each row: a Series, an array or a list.")
    if isinstance(values, np.ma.MaskedArray):
        return _from_masked(as_series(role, values.data), np.ma.getmaskarray(values))
    if isinstance(values, np.ndarray) and values.dtype.kind == "U" and len(values) > _TEXT_ROWS:
        # pandas makes a Python string of every cell on the way, so give it a few at a time.
        pieces = np.array_split(values, len(values) // _TEXT_ROWS + 1)
        return pd.concat(map(pd.Series, pieces), ignore_index=True)
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    return pd.Series(values, copy=False)


def _from_arrow_or_polars(column: Any) -> pd.Series:
    """Converted as a table's column is. Through NumPy, nulls, levels and zones would be lost."""
    from linform.data.arrow_columns import from_arrow, from_polars, pa

    index = pd.RangeIndex(len(column))
    if is_instance(column, "polars", "Series"):
        values = from_polars(column, index)
    else:
        chunked = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
        values = from_arrow(chunked, index, None)
    name = getattr(column, "name", None) or None  # polars has "" for no name
    return (
        values.rename(name)
        if isinstance(values, pd.Series)
        else pd.Series(values, name=name, copy=False)
    )


def _from_masked(values: pd.Series, masked: Mask) -> pd.Series:
    """Masked is missing. Integers and booleans become nullable, since floats would lose digits."""
    return (values.convert_dtypes() if values.dtype.kind in "iub" else values).mask(masked)
