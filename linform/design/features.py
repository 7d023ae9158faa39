"""Computes the features of a block of rows, in float64 or in double-double.

A feature is a column that a block holds, and each centred column is a fixed combination of
features. A *dense* feature is written out. *Coded* features are the indicators of a factor's
cells, perhaps times a number, and are held as one integer code for each row.

The computation is a numbered list of steps, each of which gives one value for each row. For
``y ~ x + I(x**2)``, with x about 10 and y about 50:

    0  ONES            1
    1  Shift(0, 10.0)  x - 10
    2  Product(1, 1)   (x - 10)**2
    3  Shift(1, 50.0)  y - 50
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from linform.arrays import Floats, Indices, Positions
from linform.design.monomials import Base
from linform.design.unseen import LevelWeights
from linform.expressions.nodes import Node
from linform.linalg.blocks import Block, Dummies
from linform.linalg.double_double import DoubleDouble

#: The bounds on a block's rows. Between them, its buffer fits in the processor's cache. With a
#: power of two, the buffer's rows would compete for the same places in it.
MOST_ROWS = 16_000
FEWEST_ROWS = 4096
_CACHED_CELLS = 2**19
# In a block this short, a call into NumPy for each column costs more than a second sweep over all.
_SHORT_ROWS = 256
# How many values the processor fetches from memory at a time, and how many its last cache holds.
_LINE_CELLS, _LAST_CACHE_CELLS = 8, 2**21

#: Factors, each with its stride in the number of their cell.
Cells: TypeAlias = tuple[tuple[str, int], ...]
ONES = 0


@dataclass(frozen=True, slots=True)
class Shift:
    """A base less its centre."""

    base: int
    centre: float


@dataclass(frozen=True, slots=True)
class Indicator:
    """1 in the rows of one cell of some factors, and 0 elsewhere."""

    cells: Cells
    cell: int


@dataclass(frozen=True, slots=True)
class Product:
    """Of two earlier steps."""

    left: int
    right: int


@dataclass(frozen=True, slots=True)
class Sum:
    """Each part is an earlier step, and the high and low halves of its coefficient."""

    parts: tuple[tuple[int, float, float], ...]


Step: TypeAlias = Shift | Indicator | Product | Sum


class CodedFeatures(NamedTuple):
    """``size`` features from ``start`` on: each cell's indicator, times a step."""

    start: int
    size: int
    cells: Cells
    step: int


class RowCells(NamedTuple):
    """Each row's cell or, where a level is unseen, its row among `Dummies.mixtures`."""

    codes: Indices
    mixtures: Any = None

    def indicator(self, cell: int) -> Any:
        if self.mixtures is None:
            return self.codes == cell
        return self.mixtures[:, [cell]].toarray()[self.codes, 0]


@dataclass
class FeatureMap:
    """The steps from a table's values to its features. A step is known by its number.

    Attributes
    ----------
    bases
        What a `Shift` reads. The last ``n_responses`` are the responses.
    steps
        Each step's number. `ONES` is 0, and is not listed.
    dense
        For each step that is a dense feature, its place among them. The responses come last.
    dummies, n_coded
        The coded features, which precede the dense ones, and how many they are in all.
    """

    bases: Sequence[Base]
    n_responses: int
    steps: dict[Step, int] = field(default_factory=dict)
    dense: dict[int, int] = field(default_factory=lambda: {ONES: 0})
    dummies: dict[tuple[Cells, int], CodedFeatures] = field(default_factory=dict)
    n_coded: int = 0

    def add(self, step: Step) -> int:
        """The step's number. An equal step is computed only once."""
        return self.steps.setdefault(step, len(self.steps) + 1)

    def product(self, left: int, right: int) -> int:
        """The step that multiplies these two."""
        if left == ONES:
            return right
        return left if right == ONES else self.add(Product(left, right))

    def dense_feature(self, step: int) -> int:
        """Make the step a dense feature, and give its place among them."""
        return self.dense.setdefault(step, len(self.dense))

    def coded_features(self, cells: Cells, size: int, step: int) -> int:
        """The first of the coded features for these cells times this step."""
        if (cells, step) not in self.dummies:
            self.dummies[cells, step] = CodedFeatures(self.n_coded, size, cells, step)
            self.n_coded += size
        return self.dummies[cells, step].start

    @cached_property
    def rows(self) -> list[int]:
        """Each step's row in the buffer: the features, and then the scratch work."""
        spare = iter(range(len(self.dense), len(self.steps) + 1))
        dense = self.dense
        return [dense[s] if s in dense else next(spare) for s in range(len(self.steps) + 1)]

    @cached_property
    def inputs(self) -> list[tuple[Node, list[tuple[int, float, int]]]]:
        """For each expression, its shifts' columns, centres and buffer rows. Responses are last."""
        first_response = len(self.bases) - self.n_responses
        inputs: dict[tuple[str, int], tuple[Node, list[tuple[int, float, int]]]] = {}
        for step, number in self.steps.items():
            if isinstance(step, Shift):
                node, column, _ = self.bases[step.base]
                # A response is listed apart from a regressor of the same text: new rows lack it.
                key = node.text, step.base if step.base >= first_response else -1
                _, shifts = inputs.setdefault(key, (node, []))
                shifts.append((column, step.centre, self.rows[number]))
        return list(inputs.values())

    @cached_property
    def centres(self) -> Floats:
        """(steps, 1): by buffer row, each shift's centre, and zero for the other steps."""
        centres = np.zeros((len(self.rows), 1))
        for _, shifts in self.inputs:
            for _, centre, row in shifts:
                centres[row, 0] = centre
        return centres

    @cached_property
    def derived(self) -> list[tuple[Step, int]]:
        """The steps other than shifts, in order, each with its buffer row."""
        return [
            (s, self.rows[number]) for s, number in self.steps.items() if not isinstance(s, Shift)
        ]

    @cached_property
    def cells(self) -> set[Cells]:
        """The sets of factors for which each row's cell is needed."""
        indicated = {step.cells for step, _ in self.derived if isinstance(step, Indicator)}
        return indicated | {cells for cells, _ in self.dummies}


class BlockBuilder(NamedTuple):
    """A feature map applied to one table.

    Attributes
    ----------
    sources
        For each of the map's ``inputs``, the values: anything that rows can index, or one number.
    codes
        For each factor, from rows to the positions of their levels.
    sizes
        Each factor's number of levels.
    unseen
        If given, a position may be -1, which stands for the average by these weights.
    """

    feature_map: FeatureMap
    sources: Sequence[Any]
    codes: Mapping[str, Callable[[Positions], Indices]]
    sizes: Mapping[str, int]
    unseen: LevelWeights | None = None

    def spans(self, rows: range) -> Iterator[slice]:
        """Cut these rows into blocks."""
        return _cut(rows, self._block_rows)

    def windows(self, count: int) -> Iterator[slice]:
        """Cut this many rows into runs of whole blocks, each of which may be `gathered`."""
        blocks = _LAST_CACHE_CELLS // (len(self.feature_map.rows) * self._block_rows)
        return _cut(range(count), max(blocks, 1) * self._block_rows)

    def gathered(self, rows: Indices) -> "BlockBuilder":
        """The builder for a table of just these rows, in this order.

        Memory delivers rows several times faster in order than at random. So where many lie close
        together, each column is brought into the cache by a sweep just before they are picked.
        """
        start, stop, sources = rows.min(), rows.max() + 1, []
        is_close = MOST_ROWS < stop - start <= min(_LINE_CELLS * len(rows), _LAST_CACHE_CELLS)
        for source in self.sources:
            if is_close and isinstance(source, np.ndarray):
                source[start:stop:_LINE_CELLS].copy()
            sources.append(_rows_of(source, rows))
        codes = {factor: lookup(rows).__getitem__ for factor, lookup in self.codes.items()}
        return self._replace(sources=sources, codes=codes)

    @property
    def _block_rows(self) -> int:
        return min(max(_CACHED_CELLS // len(self.feature_map.rows), FEWEST_ROWS), MOST_ROWS)

    def buffer(self, size: int) -> Floats:
        """(steps, size): room for one block, which the next block overwrites."""
        buffer = np.empty((len(self.feature_map.rows), size))
        buffer[ONES] = 1
        return buffer

    def block(self, buffer: Floats, rows: Positions, precise: bool) -> Block:
        """The features of these rows of the table. The caller adds the weights and positions."""
        feature_map, at = self.feature_map, self.feature_map.rows
        cells = self._cells(rows)
        low = np.zeros(buffer.shape) if precise else None
        if low is None:
            self._fill(buffer, rows, cells)
        else:
            self._fill_precisely(DoubleDouble(buffer, low), rows, cells)
        dummies = []
        for start, size, key, step in feature_map.dummies.values():
            values = None if step == ONES else buffer[at[step]]
            lost = None if step == ONES or low is None else low[at[step]]
            dummies.append(
                Dummies(start, size, cells[key].codes, values, lost, cells[key].mixtures)
            )
        count = len(feature_map.dense)
        return Block(dummies, buffer[:count], None, rows, None if low is None else low[:count])

    def empty(self, precise: bool) -> Block:
        """A block of no rows."""
        nothing, codes = np.empty((len(self.feature_map.dense), 0)), np.empty(0, np.intp)
        dummies = [
            Dummies(start, size, codes) for start, size, _, _ in self.feature_map.dummies.values()
        ]
        return Block(dummies, nothing, None, slice(0, 0), nothing if precise else None)

    def level_weights(self, rows: Positions, weights: Floats | None) -> LevelWeights:
        """Of these rows of the table, which have these weights."""
        tables = {}
        for cells, (codes, _) in sorted(self._cells(rows).items()):
            factors = tuple(factor for factor, _ in cells)
            shape = [self.sizes[factor] for factor in factors]
            totals = np.bincount(codes, weights, prod(shape)).astype(np.float64)
            tables[factors] = totals.reshape(shape, order="F")
        return LevelWeights(tables)

    def _cells(self, rows: Positions) -> dict[Cells, RowCells]:
        levels = {factor: lookup(rows) for factor, lookup in self.codes.items()}
        return {cells: self._crossed(cells, levels) for cells in self.feature_map.cells}

    def _crossed(self, cells: Cells, levels: Mapping[str, Indices]) -> RowCells:
        if self.unseen is not None and any((levels[factor] < 0).any() for factor, _ in cells):
            factors = tuple(factor for factor, _ in cells)
            sizes = [self.sizes[factor] for factor in factors]
            own = np.array([levels[factor] for factor in factors])
            return RowCells(*self.unseen.mixtures(factors, sizes, own))
        later = (levels[factor] * stride for factor, stride in cells[1:])
        return RowCells(sum(later, levels[cells[0][0]]))

    def _shifts(self, rows: Positions) -> Iterator[tuple[Floats, float, int]]:
        for source, (_, shifts) in zip(self.sources, self.feature_map.inputs, strict=True):
            values = _rows_of(source, rows)
            for column, centre, row in shifts:
                yield values[:, column] if values.ndim > 1 else values, centre, row

    def _fill(self, buffer: Floats, rows: Positions, cells: Mapping[Cells, RowCells]) -> None:
        at, is_short = self.feature_map.rows, buffer.shape[1] <= _SHORT_ROWS
        for values, centre, row in self._shifts(rows):
            if centre and not is_short:
                np.subtract(values, centre, out=buffer[row], dtype=np.float64)
            else:
                buffer[row] = values
        if is_short:
            buffer -= self.feature_map.centres
        for step, row in self.feature_map.derived:
            if isinstance(step, Product):
                np.multiply(buffer[at[step.left]], buffer[at[step.right]], out=buffer[row])
            elif isinstance(step, Indicator):
                buffer[row] = cells[step.cells].indicator(step.cell)
            elif isinstance(step, Sum):
                buffer[row] = sum(buffer[at[part]] * high for part, high, _ in step.parts)

    def _fill_precisely(
        self, buffer: DoubleDouble, rows: Positions, cells: Mapping[Cells, RowCells]
    ) -> None:
        at = self.feature_map.rows
        for values, centre, row in self._shifts(rows):
            if centre:
                buffer[row] = DoubleDouble.sum(values.astype(np.float64, copy=False), -centre)
            else:
                buffer.high[row] = values
        for step, row in self.feature_map.derived:
            if isinstance(step, Product):
                buffer[row] = buffer[at[step.left]] * buffer[at[step.right]]
            elif isinstance(step, Indicator):
                buffer.high[row] = cells[step.cells].indicator(step.cell)
            elif isinstance(step, Sum):
                first, *rest = (
                    buffer[at[part]] * DoubleDouble(np.array(high), np.array(low))
                    for part, high, low in step.parts
                )
                buffer[row] = sum(rest, first)


def _cut(rows: range, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, rows.stop)) for start in rows[::size])


def _rows_of(source: Any, rows: Positions) -> Any:
    """``take`` is quicker than indexing, but would first copy all of an array that has strides."""
    if isinstance(source, float):
        return source
    can_take = isinstance(rows, np.ndarray) and isinstance(source, np.ndarray)
    return source.take(rows, axis=0) if can_take and source.flags.c_contiguous else source[rows]
