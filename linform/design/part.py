"""The usable rows of one table, as blocks of features."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from math import isfinite
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices, Mask, Positions
from linform.data.columns import Values, labels
from linform.design.absorbed_factor import AbsorbedFactor
from linform.design.features import MOST_ROWS, BlockBuilder, FeatureMap
from linform.design.model_frame import ModelFrame, RowCounts
from linform.design.terms import Variable
from linform.design.unseen import LevelWeights, Unseen
from linform.errors import DataError, counted, listing
from linform.linalg.absorbed_effects import AbsorbedLevels, Effects
from linform.linalg.blocks import Block
from linform.threads import in_threads, row_ranges

T = TypeVar("T")

TOO_LARGE = (
    "Some values are so large that their products overflow float64. Look for a placeholder such "
    "as 1e308 among them, or change their units."
)


class Part:
    """A row is usable if it lacks nothing and has no level that the design has not seen.

    Attributes
    ----------
    usable
        Their positions in the table, or None for all.
    start
        How many usable rows the parts before this one hold.
    is_finite
        Whether the values are known to be finite, or the caller will see if they are not.
    absorbed, singletons
        After `absorb`: the usable rows' levels, and the rows of the table that were dropped.
    """

    start = 0
    _range: range | None = None
    is_finite = False
    absorbed: AbsorbedLevels | None = None
    singletons: Indices | None = None

    def __init__(
        self,
        frame: ModelFrame,
        feature_map: FeatureMap,
        variables: Sequence[Variable],
        responses: Sequence[Variable],
        unseen: Unseen,
    ) -> None:
        self.frame = frame
        self.table = frame.table
        self.usable = frame.complete
        self._numeric = [v for v in (*responses, *variables) if not v.contrast]
        self._responses = responses
        weights = frame.weights
        codes = {
            v.code: self._level_lookup(v, unseen) for v in variables if v.contrast and len(self)
        }
        self.weights = None if weights is None else self.on_usable(weights)
        sources = []
        if len(self):
            self._check_widths()
            n_read = len(feature_map.inputs) - (0 if responses else feature_map.n_responses)
            sources = [frame.numbers(node) for node, _ in feature_map.inputs[:n_read]]
            # Less its centre, the feature of a response that is not read is zero.
            for _, [(_, centre, _)] in feature_map.inputs[n_read:]:
                sources.append(np.float64(centre))
        sizes = {v.code: len(v.contrast.levels) for v in variables if v.contrast}
        averaged = None if isinstance(unseen, str) else unseen
        self._builder = BlockBuilder(feature_map, sources, codes, sizes, averaged)

    def __len__(self) -> int:
        return len(self.table if self.usable is None else self.usable)

    @property
    def index(self) -> pd.Index:
        return self.table.index if self.usable is None else self.table.index.take(self.usable)

    @property
    def row_range(self) -> range:
        """The usable rows that `blocks` gives: all of them, but for a part from `by_range`."""
        return self._range or range(len(self))

    def column(self, name: str) -> Values:
        return self.on_usable(self.table.values(name))

    def on_usable(self, values: Any) -> Any:
        """From a value for each row of the table."""
        return values if self.usable is None else values.take(self.usable, axis=0)

    def response(self) -> Floats:
        with np.errstate(all="ignore"):
            values = self.frame.numbers(self._responses[0].node)[self.in_table(slice(None))]
        return np.array(values, np.float64).reshape(len(self))

    def in_table(self, rows: Any) -> Any:
        """From positions among the usable rows to positions in the table."""
        return rows if self.usable is None else self.usable[rows]

    def usable_positions(self) -> Indices:
        """`usable`, written out even where it is every row of the table."""
        return np.arange(len(self.table)) if self.usable is None else self.usable

    def weights_or_ones(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def subset(self, rows: Indices) -> "Part":
        """The usable rows among these of the table. Each keeps its values."""
        part = copy(self)
        part.frame, part._range = self.frame.subset(rows), None
        part.usable, part.absorbed, part.singletons = part.frame.complete, None, None
        part.weights = None if self.frame.weights is None else part.on_usable(self.frame.weights)
        return part

    def take(self, positions: Indices) -> "Part":
        """Some of the usable rows."""
        part = self.subset(self.in_table(positions))
        part.absorbed = self.absorbed and self.absorbed.picked(positions)
        return part

    def among_complete(self, values: Indices) -> Indices:
        """From a value for each complete row to one for each usable row."""
        complete = self.frame.complete
        if self.usable is complete or self.usable is None:
            return values
        return values[self.usable if complete is None else complete.searchsorted(self.usable)]

    def absorb(
        self, factors: Sequence[AbsorbedFactor], effects: Effects | None, unseen: Unseen
    ) -> None:
        """Look up each row's levels. From then on, blocks come less the ``effects``.

        Among the fitted rows ``unseen`` is "drop": a level is unknown there if it was a singleton,
        or if it has no weight, in which case its rows stay.
        """
        codes = [self.among_complete(factor.codes(self.frame)) for factor in factors]
        averaged = isinstance(unseen, LevelWeights)
        self.absorbed = AbsorbedLevels(codes, effects, averaged)
        # A singleton may be unusable already, for a level that only singletons have.
        is_whole = unseen != "drop" or self.usable is self.frame.complete
        if averaged or (is_whole and all(each.min(initial=0) >= 0 for each in codes)):
            return
        if unseen == "raise":
            factor = next(f for f, own in zip(factors, codes, strict=True) if own.min() < 0)
            raise factor.unseen_error(self.frame, factor.codes(self.frame) < 0)
        is_unseen = np.logical_or.reduce([each < 0 for each in codes])
        if unseen == "drop":
            is_unseen &= True if self.weights is None else self.weights > 0
        stays = np.flatnonzero(~is_unseen)
        self.usable, self.absorbed = self.in_table(stays), self.absorbed.picked(stays)
        self.weights = None if self.weights is None else self.weights[stays]
        if unseen == "drop":
            is_singleton = np.zeros(len(self.table), bool)
            is_singleton[slice(None) if self.frame.complete is None else self.frame.complete] = True
            is_singleton[self.usable] = False
            self.singletons = np.flatnonzero(is_singleton)

    def unchecked(self) -> "Part":
        """For a pass whose sums will show a value that is not finite."""
        part = copy(self)
        part.is_finite = True
        return part

    def row_counts(self) -> RowCounts:
        counts = RowCounts.of(self.frame, self.usable)
        if self.singletons is None:
            return counts
        return replace(counts, singletons=counts.singletons + len(self.singletons))

    def levels(self, factor: str) -> Indices:
        """Each row's position among the factor's levels. It is -1 where those are averaged."""
        if not len(self):
            return np.empty(0, np.intp)
        return self._builder.codes[factor](self.in_table(slice(None)))

    def has_unseen_level(self) -> Mask:
        """Which rows get the average over some factor's levels, absorbed or not."""
        levels = [*map(self.levels, self._builder.codes)]
        is_unseen = np.zeros(len(self), bool)
        for own in (*levels, *(self.absorbed.codes if self.absorbed else ())):
            is_unseen |= own < 0
        return is_unseen

    def level_weights(self) -> LevelWeights:
        if not len(self):
            return LevelWeights({})
        return self._builder.level_weights(self.in_table(slice(None)), self.weights)

    def blocks(self, precise: bool = False, positions: Indices | None = None) -> Iterator[Block]:
        """At least one, so that a result has its shape even where there are no rows."""
        buffer = None
        # Effects that had to be refined cancel more digits than float64 has to spare.
        effects = self.absorbed.effects if self.absorbed else None
        precise = precise or (effects is not None and effects.corrections is not None)
        if not len(self) and positions is None:
            empty = self._builder.empty(precise)
            yield replace(empty, weights=self.weights, absorbed=self.absorbed)
        for builder, in_builder, rows, size in self._spans(positions):
            buffer = builder.buffer(size) if buffer is None else buffer[:, :size]
            with np.errstate(all="ignore"):
                block = builder.block(buffer, in_builder, precise)
                if not (self.is_finite or isfinite(np.vdot(buffer, buffer))):
                    self._refuse_undefined()
            block.rows = rows
            block.weights = None if self.weights is None else self.weights[rows]
            if self.absorbed:
                block.absorbed = self.absorbed.picked(rows)
                block = block.without_effects() if effects else block
            yield block

    def by_range(self, work: Callable[["Part"], T], summary_size: int = 0) -> list[T]:
        """What ``work`` gives for each range of the rows. A large part has several, on threads.

        ``work`` is handed this same part, whose `blocks` then cover only its `row_range`. Give the
        count of numbers in a result as ``summary_size``, if that may be large.
        """
        # A range fills a block at least, and costs more to read than its result does to merge.
        shortest = max(MOST_ROWS, summary_size)
        ranges = row_ranges(len(self), len(self._builder.feature_map.rows), shortest)
        if len(ranges) == 1:
            return [work(self)]
        return in_threads(work, [*map(self._within, ranges)])

    def sum(
        self,
        summarise: Callable[["Part"], T],
        merge: Callable[[T, T], T] = operator.add,
        summary_size: int = 0,
    ) -> T:
        """``summarise(self)`` for a function that sums over the `blocks`, taken `by_range`."""
        return reduce(merge, self.by_range(summarise, summary_size))

    def collect(
        self,
        compute: Callable[[Block], Floats],
        blocks: Callable[["Part"], Iterable[Block]] = blocks,
    ) -> Floats:
        """Join what ``compute`` gives for each of the ``blocks``, along the last axis."""
        joined: list[Floats] = []

        def fill(part: Part) -> None:
            for block in blocks(part):
                values = compute(block)
                if not joined:  # should two threads both get here, the first one's array counts
                    joined.append(np.empty((*values.shape[:-1], len(self)), values.dtype))
                joined[0][..., block.rows] = values

        self.by_range(fill)
        return joined[0]

    def labelled(
        self, compute: Callable[["Part"], Any], name: str | None, pad: bool
    ) -> pd.Series | pd.DataFrame:
        """This part's share of ``Rows.per_row``."""

        def placed(values: Floats) -> Floats:
            if self.usable is None or len(values) == len(index):
                return values
            padded = np.full(len(index), np.nan)
            padded[self.usable if rows is None else rows.searchsorted(self.usable)] = values
            return padded

        result, rows = compute(self), self.frame.rows
        index = self.frame.index if pad else self.index
        if isinstance(result, Mapping):
            columns = {key: placed(values) for key, values in result.items()}
            return pd.DataFrame(columns, index, copy=False)
        return pd.Series(placed(result), index, name=name, copy=False)

    def _within(self, rows: range) -> "Part":
        part = copy(self)
        part._range = rows
        return part

    def _spans(
        self, positions: Indices | None
    ) -> Iterator[tuple[BlockBuilder, Positions, Positions, int]]:
        """For each block: a builder, its rows there and among the usable ones, and their count."""
        if positions is None:
            for span in self._builder.spans(self.row_range):
                yield self._builder, self.in_table(span), span, span.stop - span.start
            return
        for window in self._builder.windows(len(positions)):
            chosen = positions[window]
            with np.errstate(all="ignore"):
                builder = self._builder.gathered(self.in_table(chosen))
            for span in builder.spans(range(len(chosen))):
                yield builder, span, chosen[span], span.stop - span.start

    def _level_lookup(self, variable: Variable, unseen: Unseen) -> Callable[[Positions], Indices]:
        assert variable.contrast
        codes, distinct = self.frame.encoded(variable.node)
        known = variable.contrast.positions
        lookup = np.full(len(distinct), -1, np.intp)
        present: Positions = slice(None)
        # A group or a fold may have a few rows, and the table thousands of levels.
        if len(self) < len(lookup):
            present = self.on_usable(codes)
            distinct = distinct[present]
        lookup[present] = [known.get(value, -1) for value in labels(distinct)]
        if isinstance(unseen, LevelWeights):
            lookup = unseen.seen_only(variable.code, lookup)
        elif lookup.min() < 0:
            self._leave_out_unseen(variable, lookup, unseen)
        return partial(_look_up, lookup, codes)

    def _leave_out_unseen(self, variable: Variable, lookup: Indices, unseen: str) -> None:
        codes, distinct = self.frame.encoded(variable.node)
        codes = self.on_usable(codes)
        is_unseen = lookup[codes] < 0
        if not is_unseen.any():
            return
        if unseen == "raise":
            found = listing(map(repr, labels(distinct[pd.unique(codes[is_unseen])])))
            raise DataError(
                f"{variable.code} has the level {found}, which the model has not seen. Its levels "
                f"are {listing(map(repr, variable.levels or ()), 8)}. Correct the value, or use "
                'predict(..., unseen="nan") for NaN in those rows or unseen="mean" for the '
                "average."
            )
        self.usable = self.in_table(np.flatnonzero(~is_unseen))

    def _check_widths(self) -> None:
        for variable in self._numeric:
            value = self.frame.scope.value(variable.node)
            if isinstance(value, np.ndarray) and value.size != variable.width * len(value):
                raise DataError(
                    f"{variable.code} was fitted with {counted(variable.width, 'column')}, but "
                    f"here it has {value[0].size}."
                )

    def _refuse_undefined(self) -> NoReturn:
        for variable in self._numeric:
            source = self.frame.numbers(variable.node)
            undefined = np.zeros(len(self.table), bool)
            for span in self._builder.spans(range(len(self))):
                rows = self.in_table(span)
                undefined[rows] = ~np.isfinite(source[rows]).reshape(-1, variable.width).all(axis=1)
            self.frame.refuse_undefined(variable.code, undefined)
        raise DataError(TOO_LARGE)


def _look_up(lookup: Indices, codes: Indices, rows: Positions) -> Indices:
    return lookup.take(codes[rows])
