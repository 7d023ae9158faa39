"""Numbers the groups that the labels in one or several columns define.

Groups, folds and clusters all start here. `group_rows` numbers one partition's rows, and
`Labels.merge` reconciles the numbers of several partitions.
"""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.columns import Values, factorize
from linform.data.pickled import own_categories
from linform.errors import DataError
from linform.linalg.batches import renumbering

Piece = TypeVar("Piece", bound=Sized)


@dataclass(frozen=True, eq=False)
class Labels:
    """Group g has the labels at position g of the ``columns``. No two groups have the same."""

    columns: tuple[pd.Series, ...]

    def __len__(self) -> int:
        return len(self.columns[0])

    @staticmethod
    def merge(pieces: Sequence["Labels"]) -> tuple[Indices, "Labels"]:
        """The new code of each piece's groups, end to end, and the labels of the union."""
        by_column = zip(*(piece.columns for piece in pieces), strict=True)
        return group_rows([_concatenated(columns) for columns in by_column])

    def take(self, codes: Indices) -> "Labels":
        return Labels(tuple(column.take(codes).reset_index(drop=True) for column in self.columns))

    def trimmed(self) -> "Labels":
        """Without the categories that name no group."""
        return Labels(tuple(map(own_categories, self.columns)))

    def find(self, others: "Labels") -> Indices:
        """The code that each of the other groups has among these, or -1."""
        codes, union = Labels.merge([self, others])
        return renumbering(codes[: len(self)], len(union))[codes[len(self) :]]

    def argsort(self) -> Indices:
        """By the first column, then the next. A Categorical keeps its own order."""
        return np.lexsort([_ranks(column) for column in reversed(self.columns)])

    def tolist(self) -> list[Any]:
        """A Python value for each group, or a tuple of them if there are several columns."""
        lists = [_as_python(column) for column in self.columns]
        return lists[0] if len(lists) == 1 else list(zip(*lists, strict=True))


@dataclass(frozen=True, eq=False)
class Pieces(Generic[Piece]):
    """Summaries by label, from several partitions, which ``join`` makes into one.

    A join reads every label. So ``+`` puts it off until the pieces have doubled in length, and
    many partitions cost linear time.
    """

    pieces: list[Piece]
    join: Callable[[Sequence[Piece]], Piece]

    def __add__(self, other: "Pieces[Piece]") -> "Pieces[Piece]":
        pieces = self.pieces + other.pieces
        has_doubled = sum(map(len, pieces)) >= 2 * len(pieces[0])
        return Pieces([self.join(pieces)] if has_doubled else pieces, self.join)

    def joined(self) -> Piece:
        return self.pieces[0] if len(self.pieces) == 1 else self.join(self.pieces)


def group_rows(columns: Sequence[Values]) -> tuple[Indices, Labels]:
    """Each row's code, which is -1 if a label is missing, and the labels. No group is empty."""
    codes, labels = _group_by_one(columns[0])
    for column in columns[1:]:
        more_codes, more = _group_by_one(column)
        labelled = (codes >= 0) & (more_codes >= 0)
        pair_codes, pairs = _group_by_one((codes * len(more) + more_codes)[labelled])
        codes = np.full(len(codes), -1, np.intp)
        codes[labelled] = pair_codes
        first, second = np.divmod(pairs.columns[0].to_numpy(), max(len(more), 1))
        labels = Labels(labels.take(first).columns + more.take(second).columns)
    return codes, labels


def _group_by_one(column: Values) -> tuple[Indices, Labels]:
    if column.ndim > 1:
        raise DataError("A matrix cannot name groups. Give a column with one label a row.")
    if isinstance(column, np.ndarray) and column.dtype.kind == "i" and len(column):
        # Identifiers nearly always fill a short range, and then need no hash table.
        low, high = int(column.min()), int(column.max())
        if high - low < len(column):
            codes, occurs = np.subtract(column, low, dtype=np.intp), np.zeros(high - low + 1, bool)
            occurs[codes] = True
            labels = Labels((pd.Series((np.flatnonzero(occurs) + low).astype(column.dtype)),))
            return codes if occurs.all() else (occurs.cumsum() - 1).take(codes), labels
    codes, distinct = factorize(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        occurs = np.zeros(len(distinct) + 1, bool)
        occurs[codes] = True
        present = np.flatnonzero(occurs[:-1])
        codes = renumbering(present, len(distinct)).take(codes)
        distinct = pd.Categorical.from_codes(present, dtype=column.dtype)
    dtype = object if distinct.dtype == object else None  # or pandas would guess a type
    return codes.astype(np.intp, copy=False), Labels((pd.Series(distinct, dtype=dtype),))


def _concatenated(columns: Sequence[pd.Series]) -> pd.Series:
    """Partitions of different types meet as objects, where no large integer is rounded."""
    columns = [column for column in columns if len(column)] or columns[:1]
    dtype = columns[0].dtype
    if all(column.dtype == dtype for column in columns):
        return pd.concat(columns, ignore_index=True)
    joined = pd.concat([column.astype(object) for column in columns], ignore_index=True)
    # A Categorical keeps its order, unless later partitions brought other categories.
    keeps_order = isinstance(dtype, pd.CategoricalDtype) and joined.isin(dtype.categories).all()
    return joined.astype(dtype) if keeps_order else joined


def _ranks(column: pd.Series) -> Indices:
    try:
        ranks: Indices = pd.factorize(column, sort=True)[0]
    except TypeError:
        ranks = pd.factorize(column.map(str), sort=True)[0]
    return ranks


def _as_python(column: pd.Series) -> list[Any]:
    items: list[Any] = column.tolist()
    if column.dtype != object:
        return items
    return [item.item() if isinstance(item, np.generic) else item for item in items]
