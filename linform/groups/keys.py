"""The groups that some key columns define, in all partitions, with their sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Indices, Mask
from linform.data.columns import Values
from linform.data.table import Table
from linform.design.grouping import Labels, group_rows
from linform.design.model_frame import ROWS_LISTED
from linform.design.part import Part
from linform.design.rows import Filter, Rows
from linform.linalg.batches import Split, code_type


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups in sorted order, those whose rows were all dropped included.

    Attributes
    ----------
    columns
        The names of the key columns.
    sizes, nobs
        Each group's usable rows, and those among them with a positive weight.
    unkeyed, unkeyed_rows
        How many usable rows lack a key, and the first few of their index labels.
    """

    columns: tuple[str, ...]
    labels: Labels
    sizes: Indices
    nobs: Indices
    unkeyed: int
    unkeyed_rows: list[Any]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def keys(self) -> list[Any]:
        """A value for each group, or a tuple of them if there are several key columns."""
        return self.labels.tolist()

    @property
    def split(self) -> Split:
        return Split(self._codes_of_usable, len(self))

    def codes(self, table: Table) -> Indices:
        """The group of each row, usable or not: -1 if it lacks a key."""
        key = ("group codes", self.columns)
        if key not in table.memo:
            codes, labels = _group_table(table, self.columns)
            places = np.append(self.labels.find(labels), [-1]).astype(code_type(len(self)))
            table.memo[key] = places.take(codes)
        found: Indices = table.memo[key]
        return found

    def filter(self, code: int) -> Filter:
        """Picks one group's rows. It knows nothing of the others, so nor does that group's fit."""
        return partial(_with_label, self.columns, self.labels.take(np.array([code])).trimmed())

    def _codes_of_usable(self, part: Part) -> Indices:
        codes: Indices = part.on_usable(self.codes(part.table))
        return codes


def find_groups(rows: Rows, columns: Sequence[str]) -> Groups:
    """One pass over the key columns, which ``rows`` must already carry."""
    found = rows.reduce(partial(_groups_in_part, tuple(columns)), _merged)
    order = found.labels.argsort()
    return Groups(
        found.columns,
        found.labels.take(order),
        found.sizes[order],
        found.nobs[order],
        found.unkeyed,
        found.unkeyed_rows,
    )


def in_groups(groups: Groups, wanted: Mask, part: Part) -> Indices:
    """The rows of the ``wanted`` groups. Its last entry stands for the rows without a key."""
    return np.flatnonzero(wanted[groups.codes(part.table)])


def _with_label(columns: tuple[str, ...], label: Labels, part: Part) -> Indices:
    codes, labels = _group_table(part.table, columns)
    return np.flatnonzero((codes == labels.find(label)[0]) & (codes >= 0))


def _groups_in_part(columns: tuple[str, ...], part: Part) -> Groups:
    codes, labels = _group_table(part.table, columns)
    places = part.on_usable(codes) + 1  # place 0 counts the rows without a key
    sizes = nobs = np.bincount(places, minlength=len(labels) + 1)
    if part.weights is not None:
        nobs = np.bincount(places[part.weights > 0], minlength=len(sizes))
    unkeyed_rows = part.index[places == 0][:ROWS_LISTED].tolist() if sizes[0] else []
    return Groups(columns, labels, sizes[1:], nobs[1:], int(sizes[0]), unkeyed_rows)


def _merged(first: Groups, second: Groups) -> Groups:
    codes, labels = Labels.merge([first.labels, second.labels])
    sizes, nobs = np.zeros((2, len(labels)), np.intp)
    np.add.at(sizes, codes, np.append(first.sizes, second.sizes))
    np.add.at(nobs, codes, np.append(first.nobs, second.nobs))
    unkeyed_rows = (first.unkeyed_rows + second.unkeyed_rows)[:ROWS_LISTED]
    return Groups(first.columns, labels, sizes, nobs, first.unkeyed + second.unkeyed, unkeyed_rows)


def _group_table(table: Table, columns: tuple[str, ...]) -> tuple[Indices, Labels]:
    key = ("group labels", columns)
    if key not in table.memo:
        codes, labels = group_rows([_key_column(table, name) for name in columns])
        table.memo[key] = codes.astype(code_type(len(labels))), labels
    found: tuple[Indices, Labels] = table.memo[key]
    return found


def _key_column(table: Table, name: str) -> Values:
    """As given, so that a date stays a date. Arrow cannot group or sort all its other types."""
    dtype = table.columns[name].dtype
    is_converted = isinstance(dtype, pd.ArrowDtype) and dtype.kind in "fO"
    return table.values(name) if is_converted else table.columns[name]
