"""Matches what the caller gives per row (a subset, weights, clusters) to the data's rows."""

from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.columns import kind_of, normalize
from linform.errors import DataError, counted, listing


def align(role: str, values: Any, index: pd.Index, chosen: Indices | None = None) -> pd.Series:
    """A copy of ``values`` for the ``chosen`` rows of ``index``: by label, else by position."""
    wanted = index if chosen is None else index.take(chosen)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        if values.index.equals(wanted):
            return values.copy()
        if not values.index.equals(index):
            return _by_label(role, values, wanted)
    else:
        if np.ndim(values) == 2 and np.shape(values)[1] == 1:
            values = np.asarray(values)[:, 0]
        if np.ndim(values) != 1:
            raise DataError(f"{role} must be a column name, or hold one value for each row.")
        values = pd.Series(values, copy=True)
        if len(values) == len(wanted) != len(index):
            return values.set_axis(wanted)
        if len(values) != len(index):
            raise DataError(
                f"{role} has {counted(len(values), 'value')}, but the data has "
                f"{counted(len(index), 'row')}. Give one for each row, dropped rows included."
            )
    return (values.copy() if chosen is None else values.take(chosen)).set_axis(wanted)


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
    """The rows that a boolean mask, a list of index labels or a slice of labels picks."""
    if isinstance(subset, slice):
        return np.arange(len(index))[index.slice_indexer(subset.start, subset.stop, subset.step)]
    if not pd.api.types.is_list_like(subset):
        raise DataError("subset must be a boolean mask, a list of index labels or a column name.")
    given = (
        subset
        if isinstance(subset, pd.Series)
        else pd.Series(list(subset) if isinstance(subset, set | pd.MultiIndex) else subset)
    )
    if kind_of(normalize(given)) == "boolean":
        return np.flatnonzero(align("subset", subset, index).to_numpy(bool, na_value=False))
    if len(given) == len(index) > 2 and given.isin([0, 1]).all():
        raise DataError(
            "subset holds only 0 and 1, which could be a mask or index labels. "
            "For a mask, pass it as booleans: subset.astype(bool)."
        )
    positions: Indices = index.get_indexer_for(given.tolist())
    if (positions < 0).any():
        absent = [label for label in given if label not in index]
        raise DataError(f"subset names rows that are not in the data's index: {listing(absent)}.")
    return positions
