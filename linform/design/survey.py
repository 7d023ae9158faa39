"""Finds out what each expression is: numbers of what width, or a factor with which levels."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from linform.data.columns import as_numbers, kind_of
from linform.data.diagnosis import look_alike_levels, unconverted_cell
from linform.design.contrasts import make_contrast
from linform.design.reading import Reading
from linform.design.variables import Variable
from linform.errors import DataError, FormulaError, LinformWarning, listing
from linform.expressions.compiler import Factor
from linform.expressions.deferred import Deferred
from linform.expressions.nodes import Column


@dataclass(frozen=True)
class Sighting:
    """One expression in some complete rows. ``order`` is a Categorical's own order of levels."""

    kind: str
    width: int = 1
    single: bool = False
    counts: dict[Any, int] = field(default_factory=dict)
    order: tuple[Any, ...] | None = None

    def merged(self, other: "Sighting", code: str) -> "Sighting":
        if (self.kind, self.width) != (other.kind, other.width):
            raise DataError(
                f"{code} is a {self.kind} in some partitions and a {other.kind} in others. "
                "Give it one type throughout."
            )
        counts = Counter(self.counts)
        counts.update(other.counts)
        order = self.order and other.order and _joint_order(self.order, other.order)
        return Sighting(self.kind, self.width, self.single or other.single, counts, order)


def _joint_order(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """Partitions may each list only their own categories."""
    shorter, longer = sorted((first, second), key=len)
    kept = set(shorter)
    if shorter == tuple(level for level in longer if level in kept):
        return longer
    return _in_order({*first, *second})


def sight(factor: Factor, reading: Reading) -> Sighting:
    """The reading must have a complete row."""
    value = reading.scope.value(factor.node, exact=factor.forced)
    if not isinstance(value, Deferred | np.ndarray | pd.Series):
        raise FormulaError(
            f"{factor.code} is a single value, not one for each row. A term must use a column."
        )
    kind, first = kind_of(value), 0 if reading.complete is None else reading.complete[0]
    with np.errstate(all="ignore"):
        width = 1 if isinstance(value, pd.Series) else value[first : first + 1].size
    if not (factor.forced or kind in ("boolean", "label")):
        return Sighting(kind, width, value.dtype == np.float32)
    if width > 1 or value.dtype.kind == "c":
        as_numbers(value, factor.code) if width == 1 else None
        raise FormulaError(f"{factor.code} has {width} columns, so it cannot be a factor.")
    codes, distinct = reading.encoded(factor.node)
    used = codes if reading.complete is None else codes[reading.complete]
    counts = dict(zip(distinct, np.bincount(used, minlength=len(distinct)).tolist(), strict=True))
    if not all(counts.values()):
        counts = {level: count for level, count in counts.items() if count}
    order = tuple(distinct) if isinstance(value.dtype, pd.CategoricalDtype) else None
    return Sighting(kind, 1, False, counts, order)


def response_variable(factor: Factor, reading: Reading) -> Variable:
    value = reading.scope.value(factor.node)
    if factor.forced or kind_of(value) == "label":
        seen = sight(factor, reading)
        _refuse_unconverted(factor.code, seen, "")
        raise DataError(
            f"The response {factor.code} must be numbers, but it holds categories "
            f"({listing(map(repr, seen.counts))}). Convert it, or for a 0/1 response compare it: "
            f"I({factor.node.text} == {next(iter(seen.counts))!r})."
        )
    if kind_of(value) == "boolean" and np.ndim(value) == 1:
        return Variable(factor.code, factor.node, "boolean")
    seen = sight(factor, reading)
    if seen.width > 1:
        raise FormulaError(
            f"The response {factor.code} has {seen.width} columns. Fit each in turn."
        )
    return Variable(factor.code, factor.node, seen.kind)


def settle(factor: Factor, seen: Sighting) -> Variable:
    if not seen.counts:
        return Variable(factor.code, factor.node, seen.kind, seen.width, None, seen.single)
    if (
        not factor.forced
        and isinstance(factor.node, Column)
        and seen.kind == "label"
        and not seen.order
    ):
        _refuse_unconverted(
            factor.code, seen, f" If it really is a category, write C({factor.code})."
        )
    contrast = make_contrast(factor.code, _levels(factor, seen), factor.contrast)
    return Variable(factor.code, factor.node, seen.kind, 1, contrast)


def look_alike_warnings(variable: Variable) -> list[LinformWarning]:
    groups = look_alike_levels(variable.levels or ()) if variable.kind == "label" else []
    if not groups:
        return []
    named = listing(" and ".join(map(repr, group)) for group in groups)
    return [
        LinformWarning(
            f"{variable.code} has levels that differ only in case or padding: {named}. Each has "
            "its own coefficient. If they are one, tidy the column with .str.strip().str.lower()."
        )
    ]


def _refuse_unconverted(code: str, seen: Sighting, other_remedy: str) -> None:
    counts = np.fromiter(seen.counts.values(), np.intp)
    if found := unconverted_cell(list(seen.counts), counts):
        kind, cell = found
        remedy = (
            "pd.to_datetime"
            if kind == "dates"
            else "pd.to_numeric, or read the file with the right decimal=, thousands= and "
            "na_values="
        )
        raise DataError(
            f"{code} is stored as text, but most of it looks like {kind}. One cell is {cell!r}. "
            f"Convert it with {remedy}.{other_remedy}"
        )


def _levels(factor: Factor, seen: Sighting) -> tuple[Any, ...]:
    if factor.levels is not None:
        given = set(factor.levels)
        if len(given) < len(factor.levels):
            raise FormulaError(f"{factor.code} lists a level twice.")
        if strange := [level for level in seen.counts if level not in given]:
            raise DataError(
                f"{factor.code} meets {listing(map(repr, strange))} in the data, which its levels "
                "do not list. Add them, or leave those rows out with subset=."
            )
        return tuple(factor.levels)
    if seen.order:
        return tuple(level for level in seen.order if level in seen.counts)
    if seen.kind == "boolean":
        return (False, True)
    return _in_order(seen.counts)


def _in_order(levels: Collection[Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(levels))
    except TypeError:
        return tuple(sorted(levels, key=lambda level: (type(level).__name__, repr(level))))
