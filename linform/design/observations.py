"""A design's rows, wherever they live. Every pass over the data starts here."""

import operator
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from linform import limits
from linform.arrays import Floats, Indices
from linform.data.source import Source
from linform.data.table import Table
from linform.design.census import Census
from linform.design.centres import Centre, choose_centres
from linform.design.design import Design
from linform.design.parts import TOO_LARGE, TablePart
from linform.design.reader import Reader
from linform.design.reading import Reading
from linform.design.survey import look_alike_warnings
from linform.errors import DataError, LinformWarning
from linform.linalg.blocks import Block
from linform.linalg.passes import feature_gram
from linform.linalg.rows import Layout

T = TypeVar("T")


@dataclass
class _Totals:
    """What passes have found so far."""

    census: Census | None = None
    gram: Floats | None = None
    finite: bool = False


class Observations:
    """``missing`` is None for new rows, of which any number may be unusable."""

    def __init__(
        self,
        reader: Reader,
        source: Source,
        missing: str | None,
        census: Census | None = None,
        reading: Reading | None = None,
        doubts: tuple[LinformWarning, ...] = (),
    ) -> None:
        self.design, self.weights, self.source = reader.design, reader.weights, source
        self.missing = missing
        self._reader, self._totals, self._doubts = reader, _Totals(census), doubts
        # In memory, the expressions are evaluated once.
        self._reading = reading
        self._part: TablePart | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_part": None, "_reading": None}

    def __len__(self) -> int:
        return len(self._census)

    @property
    def layout(self) -> Layout:
        return self.design.layout

    @property
    def nobs(self) -> int:
        return self._census.nobs

    @property
    def total_weight(self) -> float:
        return self._census.total_weight

    @property
    def dropped_counts(self) -> dict[str, int]:
        return dict(self._census.dropped.most_common())

    @property
    def notes(self) -> tuple[LinformWarning, ...]:
        notes = list(self._doubts)
        if self._census.dropped and self.missing == "warn":
            notes.append(self._census.warning())
        for variable in self.design.variables.values():
            if variable.contrast:
                notes += look_alike_warnings(variable)
        return tuple(notes)

    @property
    def gram(self) -> Floats:
        totals = self._totals
        if totals.gram is None:
            measure = partial(_first_pass, self.layout.n_features, totals.census is None)
            gram, census = self._reduce(measure, _add_pairs)
            self._record(census)
            if not np.isfinite(gram).all():
                self.check_finite()
                raise DataError(TOO_LARGE)
            totals.gram, totals.finite = gram, True
        return totals.gram

    def check_finite(self) -> None:
        if not self._totals.finite:
            self._reduce(_count_blocks, operator.add)
            self._totals.finite = True

    def reduce(
        self, summarise: Callable[[TablePart], T], merge: Callable[[T, T], T] = operator.add
    ) -> T:
        if self.missing is not None:
            len(self)  # each part is told how many rows precede it
        return self._reduce(summarise, merge)

    def per_row(
        self,
        compute: Callable[[TablePart], Any],
        name: str | None = None,
        pad: bool = False,
        placed: bool = False,
    ) -> Any:
        """A Series from an array per part, or a DataFrame from a dict of arrays.

        With ``pad`` the unusable rows are there too, as NaN or False. ``compute`` may read the
        part's ``start`` only if ``placed``.
        """
        labelled = partial(TablePart.labelled, compute=compute, name=name, pad=pad)
        return self.source.per_row(partial(_on, self._parts(), labelled), numbered=placed)

    def augmented(self, compute: Callable[[TablePart], Any], placed: bool = False) -> Any:
        """Every column of the data, followed by what ``per_row`` would give with ``pad``."""
        labelled = partial(TablePart.labelled, compute=compute, name=None, pad=True)
        return self.source.augmented(partial(_on, self._parts(), labelled), numbered=placed)

    def dropped(self) -> Any:
        return self.source.per_row(partial(_on, self._parts(), TablePart.dropped), numbered=False)

    def matrix(self) -> tuple[Floats, Floats]:
        """The user's columns and the response, written out."""
        plain = self.uncentred()
        coding = plain.layout.coding

        def written_out(block: Block) -> Floats:
            return coding.transposed_times(block.expanded().dense)

        parts = plain.reduce(lambda part: [part.collect(written_out)])
        columns = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return columns[:-1].T, columns[-1]

    def with_column(self, role: str, values: Any) -> tuple["Observations", str]:
        extended = copy(self)
        extended.source, name = self.source.with_column(role, values)
        extended._part = None
        return extended, name

    def uncentred(self) -> "Observations":
        """The same rows, with the user's columns as the working ones."""
        return self._under(replace(self.design, centres=None))

    def sum_coded(self) -> "Observations":
        return self._under(self.design.sum_coded())

    def restricted(self, choose: Callable[[TablePart], Indices]) -> "Observations":
        """The rows that ``choose`` picks from each part, such as one group's."""
        reader = replace(self._reader, choose=choose)
        some = Observations(reader, self.source, self.missing, None, self._reading)
        if self.source.in_memory:
            some._part = reader.chosen(self._only_part())
        return some

    def supply(self, *, census: Census | None = None, gram: Floats | None = None) -> None:
        """Spare these rows the passes for totals that are known by other means."""
        if census is not None:
            self._totals.census = census
        if gram is not None:
            self._totals.gram, self._totals.finite = gram, True

    def recentred(self) -> "Observations":
        """The same rows and columns, about centres that are chosen from these rows."""
        centres = self.source.first(partial(_on, self._parts(), partial(_centres, self.design)))
        return self._under(replace(self.design, centres=centres)) if centres else self

    def _under(self, design: Design) -> "Observations":
        reader = replace(self._reader, design=design)
        return Observations(reader, self.source, self.missing, self._totals.census, self._reading)

    @property
    def _census(self) -> Census:
        totals = self._totals
        if totals.census is None:
            if self.missing is not None and self.design.n_columns <= limits.DIRECT_COLUMNS:
                _ = self.gram  # one pass gives both
            else:
                self._record(self._reduce(TablePart.census, operator.add))
        assert totals.census is not None
        return totals.census

    def _record(self, census: Census | None) -> None:
        if census is not None:
            if self.missing is not None:
                census.check(self.missing)
            self._totals.census = census

    def _reduce(self, summarise: Callable[[TablePart], T], merge: Callable[[T, T], T]) -> T:
        return self.source.reduce(partial(_on, self._parts(), summarise), merge)

    def _parts(self) -> Callable[[Table], TablePart]:
        census, trusted = self._totals.census, self._totals.finite
        if not self.source.in_memory:
            starts = {} if census is None else census.starts()
            return replace(self._reader, starts=starts, trusted=trusted)
        part = self._only_part()
        part.trusted = trusted
        return lambda table: part

    def _only_part(self) -> TablePart:
        if self._part is None:
            (table,), reader = self.source.tables(), self._reader
            if self._reading is None:
                nodes = self.design.nodes(reader.response)
                self._reading = Reading(table, self.design.states, nodes, self.weights)
            part = self.design.part_of(self._reading, reader.response, reader.unseen)
            part.table = table
            self._part = reader.chosen(part)
        return self._part


def _centres(design: Design, part: TablePart) -> tuple[Centre, ...] | None:
    return choose_centres(design.atoms, part.reading, part.usable) if part.census().nobs else None


def _on(parts: Callable[[Table], TablePart], use: Callable[[TablePart], T], table: Table) -> T:
    return use(parts(table))


def _first_pass(n_features: int, count: bool, part: TablePart) -> tuple[Floats, Census | None]:
    with np.errstate(all="ignore"):
        return feature_gram(part.unchecked(), n_features), part.census() if count else None


def _add_pairs(a: tuple[Floats, Any], b: tuple[Floats, Any]) -> tuple[Floats, Any]:
    with np.errstate(all="ignore"):
        return a[0] + b[0], None if a[1] is None else a[1] + b[1]


def _count_blocks(part: TablePart) -> int:
    return sum(1 for _ in part.blocks())
