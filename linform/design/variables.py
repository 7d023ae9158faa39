"""Finds out what each expression is: numbers of what width, or a factor with which levels.

`summarise` looks at one table, the summaries of a stream's partitions merge, and `make_variable`
draws the conclusion. Text that was meant as numbers or dates is refused there.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from linform import limits
from linform.data.columns import LOST_ORDER, Values, kind_of, labels
from linform.data.misreading import (
    MOST_READ,
    intended_kind,
    is_blank,
    look_alike_levels,
    telling_cell,
)
from linform.data.table import Table
from linform.data.times import as_given
from linform.design.contrasts import Contrast
from linform.design.model_frame import ModelFrame
from linform.design.terms import Variable
from linform.errors import MANY_LEVELS, DataError, FormulaError, LinformWarning, listing
from linform.expressions.nodes import Column, columns_of
from linform.expressions.values import Deferred, is_column
from linform.formula.compiler import Expression

_FLOAT32 = np.dtype(np.float32)
_NO_TEXT: Counter[Any] = Counter()
# A text column is taken for an ID from this many rows, if its levels number this share of them.
_ID_ROWS, _ID_SHARE = 200, 0.9


class ValueSummary(NamedTuple):
    """What one expression's values are like, in some complete rows.

    Attributes
    ----------
    levels
        A factor's values.
    text_sample
        Where it may be unconverted text: some of its values, and how many rows hold each.
    order
        A Categorical's own order of levels.
    dropped
        Values that stand only in incomplete rows. One of them may be why numbers became text.
    n_rows
        How many rows a factor's levels come from.
    """

    kind: str
    width: int = 1
    float32: bool = False
    levels: Sequence[Any] = ()
    text_sample: Counter[Any] = _NO_TEXT
    order: Sequence[Any] | None = None
    dropped: Sequence[Any] = ()
    n_rows: int = 0

    def merged(self, other: "ValueSummary", code: str) -> "ValueSummary":
        """The summary of both sets of rows."""
        if (self.kind, self.width) != (other.kind, other.width):
            raise DataError(
                f"{code} is a {self.kind} in some partitions and a {other.kind} in others. "
                "Give it one type throughout."
            )
        return self._replace(
            float32=self.float32 or other.float32,
            levels=list(dict.fromkeys((*self.levels, *other.levels))),
            text_sample=self.text_sample + other.text_sample,
            order=self.order and other.order and _joint_order(self.order, other.order, code),
            dropped=self.dropped or other.dropped,
            n_rows=self.n_rows + other.n_rows,
        )


def _joint_order(first: Sequence[Any], second: Sequence[Any], code: str) -> Sequence[Any]:
    """Partitions may each list only their own categories."""
    shorter, longer = sorted((first, second), key=len)
    kept = set(shorter)
    if list(shorter) == [level for level in longer if level in kept]:
        return longer
    return _in_order({*first, *second}, code)


def summarise(expression: Expression, frame: ModelFrame) -> ValueSummary:
    """What the expression's values are like in the frame, which must have a complete row."""
    value = frame.scope.value(expression.node, exact=expression.categorical)
    if not is_column(value):
        raise FormulaError(
            f"{expression.code} is a single value, not one for each row. A term must use a column."
        )
    kind, width = kind_of(value), _width(value, frame)
    if expression.bitwise_message and kind != "boolean":
        raise FormulaError(expression.bitwise_message)
    if not (expression.categorical or kind in ("boolean", "label")):
        return ValueSummary(kind, width, value.dtype == _FLOAT32)
    if width > 1:
        raise FormulaError(f"{expression.code} has {width} columns, so it cannot be a factor.")
    if value.dtype.kind == "c":
        raise DataError(
            f"{expression.code} gives complex numbers. Use their real part or magnitude."
        )
    _refuse_lost_order(expression, value)
    codes, distinct = frame.encoded(expression.node)
    used = codes if frame.complete is None else codes[frame.complete]
    counts = np.bincount(used, minlength=len(distinct))
    if isinstance(expression.node, Column):
        distinct = as_given(distinct, value)
    order = labels(distinct) if isinstance(value.dtype, pd.CategoricalDtype) else None
    dropped: Sequence[Any] = ()
    if not counts.all():
        present = counts > 0
        distinct, dropped, counts = distinct[present], labels(distinct[~present]), counts[present]
    levels, text_sample = labels(distinct), _NO_TEXT
    if kind == "label" and not order and _may_be_unconverted(expression, frame.table):
        step = len(distinct) // MOST_READ + 1
        text_sample = Counter(dict(zip(levels[::step], counts[::step].tolist(), strict=True)))
    return ValueSummary(kind, 1, False, levels, text_sample, order, dropped, len(used))


def _refuse_lost_order(expression: Expression, value: Any) -> None:
    """Treatment and sum coding name their levels, so they mean the same in any order."""
    if (
        expression.contrast is None
        or expression.levels
        or not getattr(value, "attrs", {}).get(LOST_ORDER)
    ):
        return
    coding = (
        expression.contrast if isinstance(expression.contrast, type) else type(expression.contrast)
    )
    if coding not in (patsy.Treatment, patsy.Sum):
        raise DataError(
            f"{expression.code} depends on the order of the levels, which Parquet did not keep. "
            "Give it to C(), as in C(x, Poly, levels=[...])."
        )


def _may_be_unconverted(expression: Expression, table: Table) -> bool:
    """Text made from anything but unconverted text, such as a formatted date, is meant as text."""
    if expression.categorical or isinstance(expression.node, Column):
        return not expression.categorical
    columns = map(table.values, columns_of(expression.node))
    return any(_looks_unconverted(values) for values in columns if kind_of(values) == "label")


def _looks_unconverted(text: Any) -> bool:
    if isinstance(text.dtype, pd.CategoricalDtype):
        return False
    cells = text.dropna()
    return bool(intended_kind(Counter(map(str, cells.iloc[:: len(cells) // MOST_READ + 1]))))


def _width(value: Deferred | Values, frame: ModelFrame) -> int:
    if not isinstance(value, Deferred):
        return int(value.size // len(value))
    first = 0 if frame.complete is None else frame.complete[0]
    with np.errstate(all="ignore"):
        return value[first : first + 1].size


def response_variable(expression: Expression, frame: ModelFrame) -> Variable:
    """The response must be one column of numbers or booleans."""
    value = frame.scope.value(expression.node)
    kind = kind_of(value)
    if expression.categorical or kind == "label":
        seen = summarise(expression, frame)
        _refuse_unconverted(expression, seen, "")
        first, text = seen.levels[0], expression.node.text
        if kind != "label":
            remedy = f"Write it without C(): {text}"
        elif isinstance(first, str | int | float):
            remedy = f"Convert it, or for a 0/1 response compare it: I({text} == {first!r})"
        else:
            remedy = "Convert it to numbers first"
        raise DataError(
            f"The response {expression.code} must be numbers, but it holds categories "
            f"({listing(map(repr, seen.levels))}). {remedy}."
        )
    if kind == "boolean" and np.ndim(value) == 1:
        return Variable(expression.code, expression.node, "boolean")
    seen = summarise(expression, frame)
    if seen.width > 1:
        raise FormulaError(
            f"The response {expression.code} has {seen.width} columns. Fit each in turn."
        )
    return Variable(expression.code, expression.node, seen.kind)


def make_variable(expression: Expression, seen: ValueSummary) -> Variable:
    """A factor comes back treatment-coded, whatever contrast it asks for."""
    if not seen.levels:
        return Variable(expression.code, expression.node, seen.kind, seen.width, None, seen.float32)
    _refuse_unconverted(
        expression, seen, f" If it really is a category, write C({expression.code})."
    )
    _refuse_identifier(expression, seen)
    return Variable(
        expression.code, expression.node, seen.kind, 1, Contrast(_levels(expression, seen))
    )


def look_alike_warnings(variable: Variable) -> list[LinformWarning]:
    """Levels that look like each other, or like no value at all."""
    levels = (variable.levels or ()) if variable.kind == "label" else ()
    messages = []
    if groups := look_alike_levels(levels):
        named = listing(" and ".join(map(repr, group)) for group in groups)
        messages.append(
            f"{variable.code} has levels that differ only in case or padding: {named}. Each has "
            "its own coefficient. If they are one, tidy the column with .str.strip().str.lower()."
        )
    if blank := next(filter(is_blank, levels), None):
        messages.append(
            f"{variable.code} has the level {blank!r}, which is only padding. If it stands for a "
            f"missing value, use data.replace({blank!r}, None)."
        )
    return list(map(LinformWarning, messages))


def _refuse_unconverted(expression: Expression, seen: ValueSummary, other_remedy: str) -> None:
    if seen.text_sample and (kind := intended_kind(seen.text_sample)):
        cell = telling_cell([*seen.levels, *seen.dropped], kind)
        remedy = (
            "pd.to_datetime"
            if kind == "dates"
            else "pd.to_numeric, or read the file with the right decimal=, thousands= and "
            "na_values="
        )
        raise DataError(
            f"{expression.code} is stored as text, but most of it looks like {kind}. One cell is "
            f"{cell!r}. Convert it with {remedy}.{other_remedy}"
        )


def _refuse_identifier(expression: Expression, seen: ValueSummary) -> None:
    """A name or an ID that ``.`` swept in would cost a column per row, and explain every row."""
    is_bare = isinstance(expression.node, Column) and not expression.categorical
    if is_bare and seen.n_rows >= _ID_ROWS and len(seen.levels) >= _ID_SHARE * seen.n_rows:
        raise FormulaError(
            f"{expression.code} has {len(seen.levels):,} levels in {seen.n_rows:,} rows, so it "
            f"looks like an ID. Leave it out, as in y ~ . - {expression.code}. If each level "
            f"should have its own coefficient, write C({expression.code}) in its place."
        )


def _levels(expression: Expression, seen: ValueSummary) -> Sequence[Any]:
    """In the order given to ``C``, or else a Categorical's, or else sorted."""
    if expression.levels is not None:
        if len(set(expression.levels)) < len(expression.levels):
            raise FormulaError(f"{expression.code} lists a level twice.")
        given = Contrast(expression.levels).positions
        if strange := [level for level in seen.levels if level not in given]:
            raise DataError(
                f"{expression.code} meets {listing(map(repr, strange))} in the data, which its "
                "levels do not list. Add them, or leave those rows out with subset=."
            )
        return tuple(expression.levels)
    if len(seen.levels) > limits.COLUMNS:
        raise FormulaError(
            f"{expression.code} has {len(seen.levels):,} levels, and the limit is "
            f"{limits.COLUMNS:,} columns. {MANY_LEVELS}"
        )
    if seen.kind == "boolean" and not seen.order:
        return (False, True)
    if seen.order:
        return tuple(filter(set(seen.levels).__contains__, seen.order))
    return _in_order(seen.levels, expression.code)


def _in_order(levels: Collection[Any], code: str) -> tuple[Any, ...]:
    with suppress(TypeError):
        return tuple(sorted(levels))
    # read_csv types a long file piece by piece, so one code can come as a number and as text.
    words = {level for level in levels if isinstance(level, str)}
    for level in levels:
        if not isinstance(level, str) and str(level) in words:
            raise DataError(
                f"{code} holds both {level!r} and the text {str(level)!r}, which would be two "
                "levels of one name. Give the column one type, with .astype(str) or "
                "pd.read_csv(..., dtype=...)."
            )
    return tuple(sorted(levels, key=lambda level: (type(level).__name__, repr(level))))
