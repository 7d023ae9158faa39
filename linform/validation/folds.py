"""The fold that each row is in."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.table import Table
from linform.design.model_frame import RowCounts, partition_starts
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import DataError, LinformError, counted, listing
from linform.groups.keys import find_groups
from linform.linalg.batches import Split, code_type
from linform.linalg.sampling import shuffled_folds


@dataclass(frozen=True, eq=False)
class Folds:
    """Each fold is held out in turn, and all other rows train. It holds no rows, so it can travel.

    ``split`` divides the rows that all formulas can use, and ``sizes`` counts them. None is zero.
    """

    split: Split
    sizes: Indices

    def __len__(self) -> int:
        return len(self.sizes)

    def held_out(self, code: int, part: Part) -> Indices:
        """Positions among the part's usable rows."""
        return np.flatnonzero(self.split.codes(part) == code)

    def training(self, code: int, part: Part) -> Indices:
        return np.flatnonzero(self.split.codes(part) != code)


@dataclass(frozen=True, eq=False)
class ListedFolds:
    """As `Folds`, where each lists its own rows. They may overlap, and need not cover the data.

    ``pairs`` has the training and the held-out rows of each, as increasing positions in the data.
    ``starts`` says how many rows of the data precede each table.
    """

    pairs: Sequence[tuple[Indices, Indices]]
    starts: Mapping[int, int]

    def __len__(self) -> int:
        return len(self.pairs)

    def held_out(self, code: int, part: Part) -> Indices:
        return self._among_usable(self.pairs[code][1], part)

    def training(self, code: int, part: Part) -> Indices:
        return self._among_usable(self.pairs[code][0], part)

    def _among_usable(self, positions: Indices, part: Part) -> Indices:
        start, is_listed = self.starts[part.table.number], np.zeros(len(part.table), bool)
        low, high = positions.searchsorted([start, start + len(is_listed)])
        is_listed[positions[low:high] - start] = True
        return np.flatnonzero(part.on_usable(is_listed))


def is_splitter(folds: Any) -> bool:
    return hasattr(folds, "get_n_splits") and hasattr(folds, "split")


def is_loo(folds: Any) -> bool:
    return isinstance(folds, str) and folds == "loo"


def is_labels(folds: Any) -> bool:
    return not is_loo(folds) and (isinstance(folds, str) or pd.api.types.is_list_like(folds))


def check_folds(folds: Any, seed: Any) -> None:
    is_count = isinstance(folds, Integral) and int(folds) > 1
    is_instance = is_splitter(folds) and not isinstance(folds, type)
    if not (is_count or is_instance or is_loo(folds) or is_labels(folds)):
        raise LinformError(
            'folds must be a whole number of at least 2, "loo", the name of a column of fold '
            f"labels, or a scikit-learn splitter such as TimeSeriesSplit(), not {folds!r}."
        )
    if isinstance(seed, bool) or not isinstance(seed, Integral) or int(seed) < 0:
        raise LinformError(f"seed must be a whole number that is not negative, not {seed!r}.")


def random_folds(count: int, seed: int, row_counts: RowCounts) -> Folds:
    """Random folds whose sizes differ by at most one, however the rows are partitioned."""
    total = len(row_counts)
    if count > total:
        raise DataError(
            f"{counted(total, 'row')} cannot be split into {count:,} folds. "
            'Use fewer folds, or folds="loo".'
        )
    order = shuffled_folds(count, seed, total)
    rest, labels = total % len(order), np.arange(count)
    last = shuffled_folds(count, seed, rest)
    shuffle = _RepeatedShuffle(order, last, total - rest, row_counts.starts())
    return Folds(Split(shuffle, count), total // count + (labels < total % count))


def labelled_folds(rows: Rows, column: str) -> Folds:
    groups = find_groups(rows, [column])
    if groups.unkeyed:
        raise DataError(
            f"The fold label is missing in {counted(groups.unkeyed, 'row')} "
            f"(index {listing(groups.unkeyed_rows)}). Fill it in, or leave those rows out."
        )
    used = np.flatnonzero(groups.sizes)
    if len(used) < 2:
        raise DataError(
            f"All rows have the fold label {groups.keys[used[0]]!r}, which leaves none to train "
            "on. Give at least two different labels."
        )
    return Folds(groups.split.among(used), groups.sizes[used])


def single_rows(chosen: Mapping[int, Indices]) -> Folds:
    """A fold for each of some usable rows. The others always train.

    ``chosen`` has their positions in each table, by its number.
    """
    lengths = {number: len(positions) for number, positions in chosen.items()}
    starts, total = partition_starts(lengths), sum(lengths.values())
    return Folds(Split(partial(_codes_at, chosen, starts), total), np.ones(total, np.intp))


def every_row(rows: Rows) -> Folds:
    return single_rows(rows.reduce(_usable_positions, operator.or_))


def splitter_folds(rows: Rows, splitter: Any) -> Folds | ListedFolds:
    """A splitter numbers all rows of the data, those that lack a value too."""
    lengths = rows.source.reduce(_table_length, operator.or_)
    starts, total = partition_starts(lengths), sum(lengths.values())
    codes = np.full(total, -1)
    pairs: list[tuple[Indices | None, Indices]] = []
    for training, held_out in _splits(splitter, total):
        # Where all other rows train, they are listed only if another fold makes that necessary.
        is_rest = len(training) + len(held_out) == total and not np.isin(held_out, training).any()
        is_plain = is_rest and (codes[held_out] < 0).all()
        codes[held_out] = len(pairs)
        pairs.append((None if is_plain else training, held_out))
    if all(training is None for training, _ in pairs) and codes.min() >= 0:
        split = Split(
            partial(_codes_in_data, codes.astype(code_type(len(pairs))), starts), len(pairs)
        )
        sizes = rows.reduce(partial(fold_totals, split, weighted=False))
        return Folds(split.among(np.flatnonzero(sizes)), sizes[sizes > 0])
    rest = partial(np.delete, np.arange(total))
    return ListedFolds([(rest(held) if own is None else own, held) for own, held in pairs], starts)


def fold_totals(split: Split, part: Part, weighted: bool) -> Any:
    """Each fold's rows, or the sum of their weights."""
    return np.bincount(split.codes(part), part.weights if weighted else None, len(split))


def _splits(splitter: Any, n_rows: int) -> Iterator[tuple[Indices, Indices]]:
    positions = np.arange(n_rows)
    try:
        for training, held_out in splitter.split(positions[:, None]):
            yield np.unique(positions[training]), np.unique(positions[held_out])
    except (TypeError, ValueError, IndexError) as error:
        raise LinformError(
            f"{type(splitter).__name__} cannot split the {counted(n_rows, 'row')} by their "
            f"positions alone: {str(error).rstrip('.')}. For folds that go by groups or by the "
            'response, add a column of fold labels and name it, as in folds="customer".'
        ) from error


def _table_length(table: Table) -> dict[int, int]:
    return {table.number: len(table)}


def _codes_in_data(codes: Indices, starts: Mapping[int, int], part: Part) -> Indices:
    own: Indices = part.on_usable(codes[starts[part.table.number] :][: len(part.table)])
    return own


def _usable_positions(part: Part) -> dict[int, Indices]:
    return {part.table.number: part.usable_positions()}


def _codes_at(chosen: Mapping[int, Indices], starts: Mapping[int, int], part: Part) -> Indices:
    number, codes = part.table.number, np.full(len(part.table), -1)
    codes[chosen[number]] = starts[number] + np.arange(len(chosen[number]))
    own: Indices = part.on_usable(codes)
    return own


@dataclass(frozen=True, eq=False)
class _RepeatedShuffle:
    """``order`` repeats for the first ``repeated`` rows, and ``last`` covers the rest."""

    order: Indices
    last: Indices
    repeated: int
    starts: Mapping[int, int]

    def __call__(self, part: Part) -> Indices:
        start = self.starts.get(part.table.number, 0)
        stop, edge = start + len(part), self.repeated
        last = self.last[max(start - edge, 0) : max(stop - edge, 0)]
        if start >= edge:
            return last
        repeats = np.resize(np.roll(self.order, -start), min(stop, edge) - start)
        return np.concatenate([repeats, last])
