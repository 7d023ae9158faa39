"""Newey and West's covariance for errors that are correlated along the rows.

Bartlett's weight for two rows is the share of the windows of L + 1 rows that hold both. So the
meat is the sum of squares of the scores' moving sums, and its cost grows only with log L.
Moving sums would fill in the zeros of a large factor, so there the rows are paired directly.
"""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Real
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse

from linform.arrays import Floats
from linform.data.columns import kind_of
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import DataError, LinformError, counted
from linform.inference.covariance.covariance import Covariance
from linform.inference.covariance.level_meat import LevelMeat, LevelScores
from linform.inference.covariance.own_dummies import nested_columns, own_dummy_notes
from linform.inference.covariance.sandwich import Meat, Sandwich, Scores, register
from linform.inference.covariance.totals import Grouping, level_totals, ordered_totals
from linform.inference.estimate import Estimate
from linform.linalg.blocks import inner_products
from linform.linalg.partitions import Partition, add_each

# About how many dense products take as long as one sparse one.
_SPARSE_COST = 100
# What pandas calls the Python objects that sort as times do.
_ORDERED_OBJECTS = "date", "datetime", "period", "time", "integer", "floating", "decimal", "empty"


@register("HAC")
class NeweyWest(Sandwich):
    """For errors of unequal variance that are correlated up to ``maxlags`` steps apart."""

    keywords = "maxlags", "time", "use_correction", "kernel"
    allows_for_autocorrelation = True
    uses_leverage = False

    def __init__(self, kind: str, options: Mapping[str, Any]) -> None:
        super().__init__(kind, options)
        if str(options.get("kernel", "bartlett")).lower() != "bartlett":
            raise LinformError(f"The only kernel is 'bartlett', not {options['kernel']!r}.")
        lags = options.get("maxlags")
        whole = isinstance(lags, Real) and not isinstance(lags, bool) and float(lags).is_integer()
        if lags is None or not whole or lags < 0:
            given = f", not {lags!r}" if "maxlags" in options else ""
            raise LinformError(
                f'cov_type="HAC" needs maxlags, a whole number from 0 up{given}. Pass '
                'cov_kwds={"maxlags": L}; a common choice for N rows is int(4 * (N/100) ** (2/9)).'
            )
        self.lags, self.corrected = int(lags), self.switch("use_correction", False)
        self.time = self.options["time"] = copy(options.get("time"))

    def meat(self, estimate: Estimate, scores: Scores) -> Meat:
        """M = ΣΣ max(1 - |i - j| / (L + 1), 0) sᵢsⱼᵀ, (p, p), times N / (N - k) if corrected.

        Newey and West (1987), Econometrica 55. Given a ``time``, i and j count the distinct times,
        and sᵢ is the total score at one: Driscoll and Kraay (1998), Rev. Econ. Stat. 80.
        """
        self._check_lags(estimate.nobs, "row")
        description = f"Newey-West (HAC), {counted(self.lags, 'lag')}"
        factor = self._factor(estimate)
        if self.time is None:
            return Meat(self._along_rows(estimate, scores) * factor, description)
        rows, time = Grouping.of(estimate.rows, "time", self.time, "time")
        squares, count = self._along_time(rows, time, scores)
        description += f" of {time.title}"
        if count < estimate.nobs:
            description += f", summed at each of {count:,} times (Driscoll-Kraay)"
        df = count - 1 if count - 1 < estimate.df_resid else None
        meat, nested = squares * factor, nested_columns(estimate, rows, [time], [count])
        return Meat(meat, description, df, squared_totals=(meat,), own_dummies=nested)

    def notes(self, estimate: Estimate, covariance: Covariance) -> Iterator[str]:
        return own_dummy_notes(estimate, covariance, "period", self.time)

    def level_meat(self, estimate: Estimate, scores: LevelScores) -> LevelMeat:
        if self.time is None:
            meat = estimate.rows.reduce(partial(_LevelMovingSums.of_part, scores, self.lags)).meat
        else:
            rows, time = Grouping.of(estimate.rows, "time", self.time, "time")
            totals = level_totals(rows, [time], scores)
            meat = _LevelMovingSums.of(scores, self.lags, *totals).meat
            meat = replace(meat, cancelled=scores.cancelled_levels(totals))
        return meat * self._factor(estimate)

    def _factor(self, estimate: Estimate) -> float:
        return (estimate.nobs / estimate.df_resid if self.corrected else 1) / (self.lags + 1)

    def aligned(self, rows: Rows) -> tuple[Rows, Self]:
        if self.time is None:
            return rows, self
        rows, name = rows.with_column("time", self.time)
        return rows, type(self)(self.kind, self.options | {"time": name})

    def statsmodels_options(self, rows: Rows) -> dict[str, Any]:
        if self.time is None:
            return {name: value for name, value in self.options.items() if name != "time"}
        rows, time = Grouping.of(rows, "time", self.time, "time")
        times = time.numbered(rows)[0]
        # A row without weight adds nothing, at whichever time it is counted.
        codes = np.concatenate(rows.reduce(lambda part: [times.codes(part).clip(0)]))
        return {"maxlags": self.lags, "time": codes, "use_correction": self.corrected and "hac"}

    @property
    def statsmodels_kind(self) -> str:
        return self.kind if self.time is None else "hac-groupsum"

    def _along_rows(self, estimate: Estimate, scores: Scores) -> Floats:
        summarise = partial(_sums_and_order, scores=scores, lags=self.lags)
        sums, order = estimate.rows.reduce(summarise, add_each)
        estimate.rows.source.require_fixed_order()
        if self.lags and not order.is_strict:
            raise DataError(
                "Newey-West takes the rows in the order of the data, but the dates in its index "
                "are out of order, repeat or are missing. Name the time: pass "
                f'cov_kwds={{"maxlags": {self.lags}, "time": "{order.name}"}}. If it is not a '
                "column yet, fit on data.reset_index()."
            )
        return scores.to_basis(sums.squares)

    def _along_time(self, rows: Rows, time: Grouping, scores: Scores) -> tuple[Floats, int]:
        """The moving sums' squares on Q, and the number of times."""
        rows.reduce(partial(_refuse_unordered, time=time))
        sums, count = _MovingSums.of(np.empty((scores.projection.basis.shape[1], 0)), self.lags), 0
        for totals in ordered_totals(rows, time, scores):
            sums += _MovingSums.of(totals.T, self.lags)
            count += len(totals)
        if count < 2:
            raise DataError(
                f"All rows have the same time in {time.title}, and Newey-West needs at least two. "
                "Pass a column that tells the periods apart."
            )
        self._check_lags(count, "distinct time")
        return sums.squares, count

    def _check_lags(self, count: int, noun: str) -> None:
        if self.lags > count:
            raise LinformError(
                f"maxlags is {self.lags:,}, but the fit has only {counted(count, noun)}. "
                "Use fewer lags."
            )


def _refuse_unordered(part: Part, time: Grouping) -> int:
    """Text would be sorted by its letters, which puts April first and "10" before "9"."""
    values = time.values(part)
    if isinstance(values.dtype, pd.CategoricalDtype):
        if values.dtype.ordered:
            return 0
        values = values.dtype.categories
    if kind_of(values) == "label" and infer_dtype(values) not in _ORDERED_OBJECTS:
        raise DataError(
            f"The time, {time.title}, holds labels that have no order of their own. Convert it to "
            "dates with pd.to_datetime, to numbers, or to an ordered Categorical."
        )
    return 0


@dataclass(frozen=True)
class _DateOrder:
    """Whether the dates in the index of consecutive rows strictly rise, or strictly fall.

    ``ends`` has the first date and the last, or none if there are no rows or no dates.
    """

    name: str = ""
    ends: tuple[Any, ...] = ()
    rises: bool = True
    falls: bool = True

    @classmethod
    def of(cls, part: Part) -> "_DateOrder":
        index = part.table.index
        levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
        dated = [number for number, level in enumerate(levels) if _holds_dates(level)]
        if not dated:
            return cls()
        index = part.index if part.weights is None else part.index[part.weights > 0]
        if not len(index):
            return cls()
        dates = index.get_level_values(dated[0])
        unnamed = "index" if len(levels) == 1 else f"level_{dated[0]}"
        return cls(
            name=unnamed if dates.name is None else str(dates.name),
            ends=(dates[0], dates[-1]),
            rises=dates.is_monotonic_increasing and dates.is_unique,
            falls=dates.is_monotonic_decreasing and dates.is_unique,
        )

    @property
    def is_strict(self) -> bool:
        """Bartlett's weights are the same backwards, so either direction will do."""
        return self.rises or self.falls

    def __add__(self, later: "_DateOrder") -> "_DateOrder":
        if not (self.ends and later.ends):
            return self if self.ends else later
        return _DateOrder(
            self.name,
            (self.ends[0], later.ends[1]),
            self.rises and later.rises and self.ends[1] < later.ends[0],
            self.falls and later.falls and self.ends[1] > later.ends[0],
        )


def _holds_dates(index: pd.Index) -> bool:
    return kind_of(index) == "date" or index.inferred_type in ("date", "datetime", "period")


@dataclass(frozen=True, eq=False)
class _MovingSums:
    """The moving sums of some consecutive rows' scores. Neighbouring runs of rows merge by ``+``.

    Attributes
    ----------
    squares
        (size, size): the sum of ``v vᵀ`` over each window's total v.
    head, tail
        (size, at most L): the first and last scores, which share windows with the neighbours.
    """

    lags: int
    squares: Floats
    head: Floats
    tail: Floats

    @classmethod
    def of(cls, scores: Floats, lags: int) -> "_MovingSums":
        # Every window that holds a row, those that overhang either end included.
        overhang = np.zeros((len(scores), lags))
        windows = _window_sums(np.hstack([overhang, scores, overhang]), lags + 1)
        squares = inner_products(windows, windows)
        return cls(lags, squares, scores[:, :lags].copy(), _last(scores, lags))

    def __add__(self, later: "_MovingSums") -> "_MovingSums":
        # The windows across the join hold m rows of this run and L + 1 - m of the later one.
        across = self._running(self.tail[:, ::-1]) @ self._running(later.head)[:, ::-1].T
        return _MovingSums(
            self.lags,
            self.squares + later.squares + across + across.T,
            np.hstack([self.head, later.head])[:, : self.lags],
            _last(np.hstack([self.tail, later.tail]), self.lags),
        )

    def _running(self, scores: Floats) -> Floats:
        padded = np.zeros((len(scores), self.lags))
        padded[:, : scores.shape[1]] = scores
        return padded.cumsum(axis=1)


def _window_sums(values: Floats, width: int) -> Floats:
    """(size, rows - width + 1): the sums of so many neighbours, each from its two halves.

    For usual lags that is several times quicker than differences of a cumulative sum.
    """
    if width == 1:
        return values
    half = width // 2
    halves = _window_sums(values, half)
    sums: Floats = halves[:, :-half] + halves[:, half:]
    if width % 2:
        sums = sums[:, :-1]
        sums += values[:, width - 1 :]
    return sums


@dataclass(frozen=True, eq=False)
class _LevelMovingSums:
    """`_MovingSums` for the sparse scores of absorbed effects, with a row for each score."""

    scores: LevelScores
    lags: int
    meat: LevelMeat
    head: Any
    tail: Any

    @classmethod
    def of(cls, scores: LevelScores, lags: int, values: Any) -> "_LevelMovingSums":
        meat = scores.meat(values, _shared_windows(values.shape[0], lags))
        return cls(scores, lags, meat, values[:lags], _last_rows(values, lags))

    @classmethod
    def of_part(cls, scores: LevelScores, lags: int, part: Part) -> "_LevelMovingSums":
        blocks = scores.projection.blocks(part)
        return reduce(add, (cls.of(scores, lags, scores.of(block)) for block in blocks))

    def __add__(self, later: "_LevelMovingSums") -> "_LevelMovingSums":
        joined, count = sparse.vstack([self.tail, later.head], "csr"), self.tail.shape[0]
        across = _shared_windows(joined.shape[0], self.lags).tocoo()
        across.data *= (across.row < count) != (across.col < count)
        meat = self.meat + later.meat + self.scores.meat(joined, across)
        head = sparse.vstack([self.head, later.head], "csr")[: self.lags]
        tail = _last_rows(sparse.vstack([self.tail, later.tail], "csr"), self.lags)
        return _LevelMovingSums(self.scores, self.lags, meat, head, tail)


def _shared_windows(count: int, lags: int) -> Any:
    """(count, count), banded: how many windows hold both of two rows."""
    offsets = np.arange(-lags, lags + 1)
    bands = np.outer(lags + 1.0 - abs(offsets), np.ones(count))
    return sparse.dia_array((bands, offsets), (count, count)).tocsr()


def _last_rows(values: Any, count: int) -> Any:
    return values[max(values.shape[0] - count, 0) :]


def _sums_and_order(part: Part, scores: Scores, lags: int) -> tuple[_MovingSums, _DateOrder]:
    summarise = partial(_part_sums, scores=scores, lags=lags)
    return part.sum(summarise, summary_size=scores.size * (scores.size + lags)), _DateOrder.of(part)


def _part_sums(part: Partition, scores: Scores, lags: int) -> _MovingSums:
    """A row without weight takes no place in the order, just as a dropped one."""
    size, entries = scores.size, scores.entries_per_row(part)
    if entries and lags < size and _SPARSE_COST * entries * (entries + lags) < size**2:
        return _sparse_sums(part, scores, lags)
    sums = _MovingSums.of(np.empty((size, 0)), lags)
    for block in scores.blocks(part):
        values = scores.of(block)
        if block.weights is not None and not block.weights.all():
            values = values[:, block.weights > 0]
        sums += _MovingSums.of(values, lags)
    return sums


def _sparse_sums(part: Partition, scores: Scores, lags: int) -> _MovingSums:
    """The same sums as SᵀKS, for sparse scores S and the banded matrix K of Bartlett's weights."""
    size = scores.size
    half, head = np.zeros((size, size)), np.empty((size, 0))
    tail = sparse.csr_array((0, size))
    # How many windows a row shares with each of the L before it; and with itself, halved.
    shared = np.append(np.arange(1, lags + 1), (lags + 1) / 2)
    for block in scores.blocks(part):
        values = scores.sparse(block)
        if block.weights is not None:
            values = values[np.flatnonzero(block.weights)]
        reach = sparse.vstack([tail, values], format="csr")
        count, before = reach.shape[0], tail.shape[0]
        bands = np.broadcast_to(shared[:, None], (lags + 1, count))
        kernel = sparse.dia_array((bands, np.arange(-lags, 1) + before), (count - before, count))
        products = (values.T @ (kernel.tocsr() @ reach)).tocoo()
        half[products.row, products.col] += products.data
        head = np.hstack([head, values[: lags - head.shape[1]].toarray().T])
        tail = _last_rows(reach, lags)
    return _MovingSums(lags, half + half.T, head, tail.toarray().T)


def _last(scores: Floats, count: int) -> Floats:
    return scores[:, max(scores.shape[1] - count, 0) :].copy()
