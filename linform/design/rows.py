"""A design's rows, wherever they live. Every pass over the data starts here."""

import operator
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd

from linform import limits
from linform.arrays import Floats, Indices
from linform.data.alignment import align
from linform.data.source import Source, side_by_side
from linform.data.table import Table
from linform.design.centring import Centre, choose_centres
from linform.design.design import Design
from linform.design.model_frame import Gaps, ModelFrame, RowCounts
from linform.design.part import TOO_LARGE, Part
from linform.design.unseen import Unseen
from linform.design.variables import look_alike_warnings
from linform.errors import DataError, LinformWarning
from linform.expressions.nodes import Node
from linform.linalg.blocks import Block
from linform.linalg.cross_products import feature_gram
from linform.linalg.factorization import factorize
from linform.linalg.layout import Layout
from linform.linalg.least_squares import LeastSquares
from linform.linalg.partitions import add_each

T = TypeVar("T")

# Past this many columns, factoring takes over 100 MB, and a pass to count the rows is cheap.
_MANY_COLUMNS = 1000

#: Chooses some of a part's rows, by their positions in its table, in increasing order.
Filter: TypeAlias = Callable[[Part], Indices]


@dataclass(eq=False, repr=False)
class Rows:
    """A design on a source, with weights and filters. A group and a fold are a `subset`.

    `reduce` and `per_row` run a pass, in which each of the source's tables is read as a `Part`.
    What passes find is kept, so that a second solver does not start over.

    Attributes
    ----------
    weights
        The weight column's name in the tables.
    missing
        The model's rule for a row that lacks a value. None for new rows, of which any number may
        be unusable.
    response, unseen
        Whether the response is read, and the rule for a level that the design has not seen.
    required
        Expressions that a row must have even if no column uses them, such as the instruments.
    keys
        The columns that `fit_by` grouped on.
    source_notes
        Signs that the data was misread.
    counts
        None until a pass has counted the rows.
    frame
        For data in memory, the expressions' values in the filtered rows: they are evaluated once.
    """

    design: Design
    source: Source
    weights: str | None = None
    missing: str | None = None
    response: bool = True
    unseen: Unseen = "raise"
    required: tuple[Node, ...] = ()
    filters: tuple[Filter, ...] = ()
    keys: tuple[str, ...] = ()
    source_notes: tuple[LinformWarning, ...] = ()
    counts: RowCounts | None = None
    frame: ModelFrame | None = None

    # These depend on the design too, so `replace` leaves them behind.
    _part: Part | None = field(default=None, init=False)
    _gram: Floats | None = field(default=None, init=False)
    _is_finite: bool = field(default=False, init=False)
    _least_squares: LeastSquares | None = field(default=None, init=False)
    _derived: dict[Callable[["Rows"], Any], Any] = field(default_factory=dict, init=False)

    def __copy__(self) -> "Rows":
        same = object.__new__(Rows)
        vars(same).update(vars(self), _derived={})
        return same

    # What is known of the rows

    def __len__(self) -> int:
        return len(self._counted())

    @property
    def layout(self) -> Layout:
        return self.design.layout

    @property
    def nobs(self) -> int:
        return self._counted().nobs

    @property
    def total_weight(self) -> float:
        return self._counted().total_weight

    @property
    def gaps(self) -> Gaps:
        return self._counted().dropped

    @property
    def notes(self) -> tuple[LinformWarning, ...]:
        notes = list(self.source_notes)
        if self.gaps and self.missing == "warn":
            notes.append(self._counted().warning())
        for variable in self.design.variables.values():
            if variable.contrast:
                notes += look_alike_warnings(variable)
        return tuple(notes)

    @property
    def is_wide(self) -> bool:
        """Whether there are too many columns to hold their p×p cross-products."""
        return self.design.n_columns > limits.DIRECT_COLUMNS

    @property
    def are_few(self) -> bool:
        """Whether the rows are so few that an N×N matrix would save much over a p×p one."""
        return self._has_many_columns and 2 * len(self) < self.design.n_columns

    @property
    def _has_many_columns(self) -> bool:
        return self.design.n_columns > _MANY_COLUMNS

    @property
    def gram(self) -> Floats:
        """The features' weighted cross-products. Their pass counts the rows too, if none has."""
        if self._gram is None:
            self._require_unchanged()
            measure = partial(_first_pass, self.layout.n_features, self.counts is None)
            gram, counts = self._reduce(measure, add_each)
            if counts is not None:
                self.counts = self._checked(counts)
            if not np.isfinite(gram).all():
                self.check_finite()
                raise DataError(TOO_LARGE)
            self._gram, self._is_finite = gram, True
        return self._gram

    @property
    def squares(self) -> Floats:
        """The diagonal of `gram`, as it was before any effects were absorbed."""
        effects = self.design.effects
        return self.gram.diagonal() if effects is None else effects.squares

    def read(self) -> None:
        """Sum the cross-products, unless that was done. Rows too wide for them are left unread."""
        if not self.is_wide:
            _ = self.gram

    def least_squares(self) -> LeastSquares | None:
        """The factorisation of these rows, or None if they are too wide for one."""
        if self._least_squares is None and not self.is_wide:
            self._least_squares = factorize(self)
        return self._least_squares

    def once(self, compute: Callable[["Rows"], T]) -> T:
        """What a function derives from these rows, computed on the first request only."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return cast(T, self._derived[compute])

    def check_finite(self) -> None:
        if not self._is_finite:
            self._reduce(_count_blocks, operator.add)
            self._is_finite = True

    # Passes

    def reduce(
        self, summarise: Callable[[Part], T], merge: Callable[[T, T], T] = operator.add
    ) -> T:
        """Summarise each part, and merge neighbours in row order."""
        if self.missing is not None:
            self._counted()  # each part is told how many rows precede it
        self._require_unchanged()
        return self._reduce(summarise, merge)

    def sum(
        self,
        summarise: Callable[[Part], T],
        merge: Callable[[T, T], T] = operator.add,
        summary_size: int = 0,
    ) -> T:
        """`reduce` for a function that only sums over a part's blocks, which threads can share."""
        of_part = partial(Part.sum, summarise=summarise, merge=merge, summary_size=summary_size)
        return self.reduce(of_part, merge)

    def per_row(
        self,
        compute: Callable[[Part], Any],
        name: str | None = None,
        pad: bool = False,
        placed: bool = False,
    ) -> Any:
        """A Series from an array per part, or a DataFrame from a dict of arrays.

        With ``pad`` the unusable rows are there too, by default as NaN. ``compute`` may read the
        part's ``start`` only if ``placed``.
        """
        self._require_unchanged()
        labelled = partial(Part.labelled, compute=compute, name=name, pad=pad)
        return self.source.per_row(self._on_tables(labelled), numbered=placed)

    def augmented(self, compute: Callable[[Part], Any], placed: bool = False) -> Any:
        """Every column of the data, followed by what ``per_row`` would give with ``pad``."""
        self._require_unchanged()
        labelled = partial(Part.labelled, compute=compute, name=None, pad=True)
        if not self.filters:
            return self.source.augmented(self._on_tables(labelled), numbered=placed)
        if (part := self._part_in_memory()) is not None:
            return side_by_side(self.source.frame().take(part.frame.rows), labelled(part))
        marked = self.source.augmented(self._on_tables(partial(_marked, labelled)), placed)
        mark = marked.columns[-1]
        return marked[marked[mark]].drop(columns=mark)

    def dropped(self) -> Any:
        """For each row that lacks a value, the column responsible."""
        return self.source.per_row(self._on_tables(_dropped), numbered=False)

    def tables(self) -> Iterator[Table]:
        """The used columns of these rows, the dropped ones included, partition by partition."""
        tables = self.source.tables()
        return map(self._on_tables(_filtered_table), tables) if self.filters else iter(tables)

    def index(self) -> pd.Index:
        """The usable rows' labels, on this machine."""
        first, *others = self.reduce(lambda part: [part.index])
        return first.append(others)

    def weight_values(self) -> Floats:
        """The usable rows' weights, on this machine. Without any, each is 1."""
        if self.weights is None:
            return np.ones(len(self))
        pieces: list[Any] = self.reduce(lambda part: [part.weights])
        return np.concatenate(pieces)

    def matrix(self) -> tuple[Floats, Floats]:
        """The user's columns and the response, written out."""
        plain = self.uncentred()
        coding = plain.layout.coding

        def written_out(block: Block) -> Floats:
            return coding.transposed_times(block.expanded().dense)

        parts = plain.reduce(lambda part: [part.collect(written_out)])
        columns = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return columns[:-1].T, columns[-1]

    # Other rows, made from these

    def subset(self, choose: Filter) -> "Rows":
        """The rows that ``choose`` picks from each part. A pass in memory reads only those.

        Expressions keep the values that they have among all rows: ``x.shift(1)`` is the row before
        in the data, not in the subset.
        """
        part = self._part_in_memory()
        frame = None if part is None else part.frame.subset(choose(part))
        filters = (*self.filters, choose)
        return replace(self, filters=filters, source_notes=(), counts=None, frame=frame)

    def with_counts(self, counts: RowCounts) -> "Rows":
        """The same rows, spared the pass that would count them."""
        return replace(self, counts=counts)

    def with_gram(self, gram: Floats) -> "Rows":
        """The same rows, spared the pass that would sum their cross-products."""
        summed = copy(self)
        summed._gram, summed._is_finite = gram, True
        return summed

    def with_column(self, role: str, values: Any) -> tuple["Rows", str]:
        """`Source.with_column`. A subset in memory also takes values for its own rows alone."""
        part = self._part_in_memory() if self.filters else None
        if part is not None and np.shape(values)[:1] == (len(part.frame.index),):
            places = np.zeros(len(part.table), np.intp)  # the other rows are never read
            places[part.frame.rows] = np.arange(len(values))
            values = align(role, values, part.frame.index).array.take(places)
        extended = copy(self)
        extended.source, name = self.source.with_column(role, values)
        extended._part = None
        return extended, name

    def on(self, source: Source) -> "Rows":
        """The same design and rules, on other data with the same columns."""
        rules = self.weights, self.missing, self.response, self.unseen, self.required
        return Rows(self.design, source, *rules)

    def with_source(self, source: Source) -> "Rows":
        """The same rows, from a source that holds them alone. See `pickling`."""
        moved = copy(self)
        moved.source, moved.filters, moved.frame, moved._part = source, (), None, None
        return moved

    def under(self, design: Design) -> "Rows":
        """The same rows, any effects put back, under a design that reads no further columns."""
        return replace(self, design=replace(design, effects=None), source_notes=())

    def uncentred(self) -> "Rows":
        """The same rows, with the user's columns as the centred ones."""
        return self.under(replace(self.design, centres=None))

    def recentred(self) -> "Rows":
        """The same rows and columns, about centres that are chosen from these rows."""
        centres = self.source.first(self._on_tables(partial(_centres, self.design)))
        return self.under(replace(self.design, centres=centres)) if centres else self

    # From tables to parts

    def _reduce(self, summarise: Callable[[Part], T], merge: Callable[[T, T], T]) -> T:
        return self.source.reduce(self._on_tables(summarise), merge)

    def _on_tables(self, use: Callable[[Part], T]) -> Callable[[Table], T]:
        """For a stream the result holds no rows, so it can travel to a worker."""
        if (part := self._part_in_memory()) is not None:
            part.is_finite = self._is_finite
            return lambda _: use(part)
        starts = {} if self.counts is None else self.counts.starts()
        return partial(_use_part, self._reader(), starts, self._is_finite, use)

    def _part_in_memory(self) -> Part | None:
        """The only part of data in memory, which is kept between passes. None for a stream."""
        if self._part is None and self.source.in_memory:
            (table,) = self.source.tables()
            if self.frame is None:
                self._part = self._reader()(table)
                self.frame = self._part.frame
            else:
                self._part = self.design.part_of(self.frame, self.response, self.unseen)
                self._part.table = table  # it may have gained columns
                self.design.absorb(self._part, self.unseen)
        return self._part

    def _reader(self) -> Callable[[Table], Part]:
        read = partial(
            self.design.part,
            response=self.response,
            unseen=self.unseen,
            weights=self.weights,
            required=self.required,
        )
        absorb = partial(self.design.absorb, unseen=self.unseen)
        return partial(_read_filtered, read, self.filters, absorb)

    def _counted(self) -> RowCounts:
        if self.counts is None and self.missing is not None and not self._has_many_columns:
            self.read()  # a fit needs that pass anyway
        if self.counts is None:
            self.counts = self._checked(self._reduce(Part.row_counts, operator.add))
        return self.counts

    def _checked(self, counts: RowCounts) -> RowCounts:
        if self.missing is not None:
            counts.check(self.missing)
        return counts

    def _require_unchanged(self) -> None:
        part = self._part_in_memory() if self.filters else None
        self.source.require_unchanged(None if part is None else part.frame.rows)


def _read_filtered(
    read: Callable[[Table], Part],
    filters: tuple[Filter, ...],
    absorb: Callable[[Part], None],
    table: Table,
) -> Part:
    part = read(table)
    for choose in filters:
        part = part.subset(choose(part))
    absorb(part)
    return part


def _use_part(
    read: Callable[[Table], Part],
    starts: Mapping[int, int],
    is_finite: bool,
    use: Callable[[Part], T],
    table: Table,
) -> T:
    part = read(table)
    part.start, part.is_finite = starts.get(table.number, 0), is_finite
    return use(part)


def _first_pass(n_features: int, count: bool, part: Part) -> tuple[Floats, RowCounts | None]:
    summarise = partial(feature_gram, n_features=n_features)
    with np.errstate(all="ignore"):
        gram = part.unchecked().sum(summarise, summary_size=n_features**2)
    return gram, part.row_counts() if count else None


def _count_blocks(part: Part) -> int:
    return sum(1 for _ in part.blocks())


def _dropped(part: Part) -> pd.Series:
    return part.frame.dropped(part.singletons)


def _filtered_table(part: Part) -> Table:
    return part.table if part.frame.rows is None else part.table.take(part.frame.rows)


def _marked(compute: Callable[[Part], pd.DataFrame], part: Part) -> pd.DataFrame:
    """A subset's results, in place among its table's other rows. A last column marks them."""
    rows = part.frame.rows
    results = compute(part).set_axis(rows).reindex(range(len(part.table)))
    results["<in subset>"] = results.index.isin(rows)
    return results.set_axis(part.table.index)


def _centres(design: Design, part: Part) -> tuple[Centre, ...] | None:
    if not part.row_counts().nobs:
        return None
    return choose_centres(design.monomials, part.frame, part.usable)
