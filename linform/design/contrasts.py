"""How a factor's levels become columns.

A contrast matrix C is (levels, columns), and a row of level i gets the columns C[i]. patsy's
classes supply the matrices. Treatment coding is the identity less a column, so it is never built.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, time
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from scipy import sparse

from linform import limits
from linform.arrays import Floats, Indices
from linform.data.column_types import in_other_precision
from linform.data.columns import kind_of
from linform.data.times import as_held, printed
from linform.errors import FormulaError, listing

# Past this many levels, a contrast's matrix of levels by levels is a large allocation.
_MANY_LEVELS = 1000
_LEVELS_AT_ONCE = 64


class Entries(NamedTuple):
    """The nonzero entries of a matrix."""

    rows: Indices
    columns: Indices
    values: Floats


@dataclass(frozen=True, eq=False)
class Coding:
    """A matrix of levels by columns, and what each column adds to the factor's name."""

    matrix: Floats
    suffixes: tuple[str, ...]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Coding)
            and self.suffixes == other.suffixes
            and np.array_equal(self.matrix, other.matrix)
        )

    def __hash__(self) -> int:
        return hash(self.suffixes)


@dataclass(frozen=True)
class Contrast:
    """A factor's levels and its two codings: ``full`` spans a constant, ``reduced`` does not.

    Without matrices it is treatment coding, against the level at ``reference``.
    ``names_reference`` says that the formula chose that level. ``scheme`` is patsy's class for the
    matrices, if the formula gave one that suits any levels.
    """

    levels: Sequence[Any]
    reference: int = 0
    reduced: Coding | None = None
    full: Coding | None = None
    names_reference: bool = False
    scheme: type | None = field(default=None, compare=False)

    def narrowed(self, numbers: Sequence[int]) -> "Contrast":
        """The ``scheme``, or else treatment coding, for these levels alone.

        Without the reference, the first stands in.
        """
        levels = tuple(self.levels[number] for number in numbers)
        if self.scheme and len(levels) > 1:
            reduced, full = (_coding(self.scheme, levels, full) for full in (False, True))
            return Contrast(levels, 0, reduced, full, scheme=self.scheme)
        has_reference = self.reference in numbers
        return Contrast(
            levels,
            numbers.index(self.reference) if has_reference else 0,
            names_reference=self.names_reference and has_reference,
        )

    @cached_property
    def positions(self) -> dict[Any, int]:
        """Each level's number. A date, a time or a float is also found as a column may hold it."""
        places = dict(zip(self.levels, range(len(self.levels)), strict=True))
        if self.levels and isinstance(self.levels[0], date | time):
            places |= {same: at for level, at in places.items() for same in _same_time(level)}
        elif any(isinstance(level, float) for level in self.levels):
            places = in_other_precision(self.levels) | places
        return places

    def width(self, full: bool) -> int:
        if coding := self.full if full else self.reduced:
            return len(coding.suffixes)
        return len(self.levels) if full else len(self.levels) - 1

    def suffixes(self, full: bool) -> list[str]:
        """What each column adds to the factor's name, such as ``[T.north]``."""
        if coding := self.full if full else self.reduced:
            return list(coding.suffixes)
        # patsy builds a square matrix along with the names, so it gets a few levels at a time.
        treatment, levels = patsy.Treatment(), list(self.levels)
        code = treatment.code_with_intercept if full else treatment.code_without_intercept
        reference = [] if full else [levels.pop(self.reference)]
        return [
            suffix
            for start in range(0, len(levels), _LEVELS_AT_ONCE)
            for suffix in code(reference + levels[start : start + _LEVELS_AT_ONCE]).column_suffixes
        ]

    def entries(self, full: bool) -> Entries:
        """Those of the contrast matrix, (levels, columns)."""
        if coding := self.full if full else self.reduced:
            rows, columns = np.nonzero(coding.matrix)
            return Entries(rows, columns, coding.matrix[rows, columns])
        columns = np.arange(self.width(full))
        rows = columns if full else np.delete(np.arange(len(self.levels)), self.reference)
        return Entries(rows, columns, np.ones(len(columns)))

    @cached_property
    def full_from_reduced(self) -> tuple[Any, Any] | None:
        """Exact sparse S and its inverse with ``full = [1, reduced] @ S``, where they are known."""
        size = len(self.levels)
        identity = sparse.csr_array(sparse.identity(size))
        if self.full and self.reduced:
            stacked = np.column_stack([np.ones(size), self.reduced.matrix])
            same = stacked.shape == identity.shape and np.array_equal(self.full.matrix, stacked)
            return (identity, identity) if same else None
        others = self.entries(full=False).rows
        order = identity[np.append(self.reference, others)]
        below = np.arange(1, size), np.zeros(size - 1, int)
        spread = sparse.csr_array((np.ones(size - 1), below), shape=(size, size))
        return (identity - spread) @ order, order.T @ (identity + spread)


def _same_time(level: Any) -> tuple[Any, ...]:
    """A date as a timestamp, a time as a duration, or a timestamp at midnight as a date."""
    if type(level) in (date, time):
        return (as_held(level),)
    naive = isinstance(level, pd.Timestamp) and not level.tzinfo
    return (level.date(),) if naive and level == level.normalize() else ()


def make_contrast(code: str, levels: Sequence[Any], given: Any, n_columns: int) -> Contrast:
    """From whatever ``C`` takes as its contrast: an object, its class or a matrix.

    ``n_columns`` is the width of the whole design under treatment coding.
    """
    if given is patsy.Treatment:
        return Contrast(levels)
    if type(given) is patsy.Treatment:
        reference = _reference(code, levels, given.reference)
        return Contrast(levels, reference, names_reference=given.reference is not None)
    if type(given) is patsy.Sum and given.omit is not None:
        given = patsy.Sum(levels[_reference(code, levels, given.omit)])
    if (given is patsy.Poly or isinstance(given, patsy.Poly)) and len(levels) > limits.DEGREE + 1:
        raise FormulaError(
            f"{code} has {len(levels):,} levels, so its polynomial would pass the limit of degree "
            f"{limits.DEGREE}. Use poly() with a lower degree, or another coding."
        )
    builds_matrix = hasattr(given, "code_with_intercept")
    if builds_matrix and len(levels) > _MANY_LEVELS and n_columns > limits.DIRECT_COLUMNS:
        raise FormulaError(
            f"{code} has {len(levels):,} levels, and the design {n_columns:,} columns. Past "
            f"{limits.DIRECT_COLUMNS:,} columns, so large a factor needs the default treatment "
            'coding, and the fit needs method="lsmr".'
        )
    try:
        with np.errstate(all="ignore"):
            reduced, full = (_coding(given, levels, full) for full in (False, True))
    except Exception as error:  # the contrast may be the caller's own code
        reason = getattr(error, "message", error)
        raise FormulaError(
            f"The contrast of {code} does not suit its levels ({listing(levels)}): {reason}."
        ) from None
    kind = given if isinstance(given, type) else type(given)
    suits_any = kind in (patsy.Sum, patsy.Helmert, patsy.Diff) and vars(given).get("omit") is None
    return Contrast(levels, 0, reduced, full, scheme=kind if suits_any else None)


def _coding(given: Any, levels: Sequence[Any], full: bool) -> Coding:
    if isinstance(given, type):
        given = given()
    if hasattr(given, "code_with_intercept"):
        given = (given.code_with_intercept if full else given.code_without_intercept)(list(levels))
    matrix = np.array(getattr(given, "matrix", given), np.float64)
    if matrix.ndim != 2 or len(matrix) != len(levels) or not np.isfinite(matrix).all():
        raise ValueError("it must be a matrix of numbers with one row for each level")
    numbered = (f"[custom{column}]" for column in range(matrix.shape[1]))
    return Coding(matrix, tuple(getattr(given, "column_suffixes", numbered)))


def _reference(code: str, levels: Sequence[Any], reference: Any) -> int:
    """As in patsy, a level's value comes before its position. Among numbers, it is never one.

    A level that is not text, such as a date or an interval, may be named as it prints.
    """
    if reference is None:
        return 0
    if not pd.api.types.is_hashable(reference):
        raise FormulaError(
            f"The reference of {code} must be one level, such as {_spelling(levels[0])}."
        )
    if reference in (places := Contrast(levels).positions):
        return places[reference]
    if isinstance(reference, str) and reference in (names := [*map(printed, levels)]):
        return names.index(reference)
    may_be_position = isinstance(reference, int) and "number" not in map(kind_of, levels)
    if may_be_position and -len(levels) <= reference < len(levels):
        return int(reference % len(levels))
    raise FormulaError(
        f"The reference level {reference!r} of {code} is in none of the rows used. "
        f"Choose one of {listing(map(_spelling, levels), 10)}."
    )


def _spelling(level: Any) -> str:
    """How a formula can name the level."""
    return repr(level if isinstance(level, int | float) else printed(level))


def kronecker(
    factors: Sequence[Entries], row_strides: Sequence[int], column_strides: Sequence[int]
) -> Entries:
    """The Kronecker product of sparse matrices, which codes an interaction.

    One entry (i_f, j_f) from each factor f gives their product, in row Σ i_f row_strides[f] and
    column Σ j_f column_strides[f].
    """
    total = Entries(np.zeros(1, np.intp), np.zeros(1, np.intp), np.ones(1))
    for factor, row_stride, column_stride in zip(factors, row_strides, column_strides, strict=True):
        total = Entries(
            np.add.outer(factor.rows.astype(np.intp) * row_stride, total.rows).ravel(),
            np.add.outer(factor.columns.astype(np.intp) * column_stride, total.columns).ravel(),
            np.multiply.outer(factor.values, total.values).ravel(),
        )
    return total
