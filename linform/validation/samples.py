"""The rows that every formula can use, and subsets of them whose summaries are already known."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.data.table import Table
from linform.design.census import Census
from linform.design.design import Design
from linform.design.observations import Observations
from linform.design.parts import TablePart
from linform.design.reading import Reading
from linform.expressions.nodes import columns_of
from linform.expressions.states import States

Choose = Callable[[TablePart], Indices]


@dataclass(frozen=True, eq=False)
class Sample:
    """``rows`` are those that ``common`` chooses among the formula's ``own``."""

    own: Observations
    common: Choose
    rows: Observations

    def subset(self, choose: Choose, sizes: Mapping[int, int], gram: Floats | None) -> Observations:
        """Some of ``rows``, given their count in each partition and perhaps their sums."""
        if self.rows is not self.own:
            choose = partial(_nested, self.common, choose)
        return _known(self.own.restricted(choose), sizes, gram)


def common_samples(observed: Sequence[Observations]) -> tuple[list[Sample], Census]:
    """Each formula on the rows in which no formula lacks a value, and the count of those."""
    names = columns_of(*(node for rows in observed for node in rows.design.nodes(True)))
    read = partial(_reading, [rows.design for rows in observed])
    source = observed[0].source
    gaps: Callable[[Table], Mask | None]
    if source.in_memory:
        (table,) = (source.select(names) if len(observed) > 1 else source).tables()
        reading = read(table)
        census, gaps = Census.of(reading, reading.complete), lambda _: reading.missing
    else:
        for name in names:
            observed = [rows.with_column("The formula", name)[0] for rows in observed]
        census = observed[0].source.reduce(partial(_census, read), operator.add)
        gaps = partial(_gaps, read)
    census.check("drop")
    common, samples = partial(_complete, gaps), []
    for own in observed:
        loses_none = source.in_memory and len(own) == len(census)
        rows = own if loses_none else _known(own.restricted(common), census.usable, None)
        samples.append(Sample(own, common, rows))
    return samples, census


def within(part: TablePart, places: Indices) -> Indices:
    """The positions in this part of those ``places`` among all rows that it holds."""
    positions = places - part.start
    held: Indices = positions[(positions >= 0) & (positions < len(part))]
    return held


def _known(rows: Observations, sizes: Mapping[int, int], gram: Floats | None) -> Observations:
    count = sum(sizes.values())
    rows.supply(census=Census(dict(sizes), count, float(count), Counter()), gram=gram)
    return rows


def _nested(outer: Choose, inner: Choose, part: TablePart) -> Indices:
    positions = outer(part)
    return positions.take(inner(part.take(positions)))


def _reading(designs: Sequence[Design], table: Table) -> Reading:
    # States are keyed by the expression's text, so those of several formulas do not clash.
    states = States({text: state for each in designs for text, state in each.states.values.items()})
    return Reading(table, states, [node for each in designs for node in each.nodes(True)], None)


def _census(read: Callable[[Table], Reading], table: Table) -> Census:
    reading = read(table)
    return Census.of(reading, reading.complete)


def _gaps(read: Callable[[Table], Reading], table: Table) -> Mask | None:
    return read(table).missing


def _complete(gaps: Callable[[Table], Mask | None], part: TablePart) -> Indices:
    missing = gaps(part.table)
    if missing is None:
        return np.arange(len(part))
    return np.flatnonzero(~part.on_usable(missing))
