"""Arithmetic in float64, comparisons and logic, under which a missing value stays missing."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.data.column_types import ColumnType
from linform.data.columns import as_floats, as_moments, as_numbers, kind_of, normalize
from linform.errors import FormulaError, listing
from linform.expressions.values import (
    Deferred,
    as_series,
    computed,
    gaps_of,
    is_column,
    numbers,
    series,
    widened,
    with_gaps,
)

_EXACT_FLOATS = 2.0**53
_NUMERIC = {"number", "boolean"}
_ONE_ZONE = "only one of these times has a time zone. Give the other one too"
# For each of pandas' words for `inclusive`, the comparisons with the lower and the upper bound.
_BETWEEN = {
    "both": (operator.ge, operator.le),
    "left": (operator.ge, operator.lt),
    "right": (operator.gt, operator.le),
    "neither": (operator.gt, operator.lt),
}


def arithmetic(function: Callable[..., Floats], *args: Any) -> Any:
    """The function in float64. On columns it is deferred until a block of rows is asked for."""
    in_floats = partial(_in_floats, function)
    if any(map(is_column, args)):
        return Deferred(in_floats, tuple(map(numbers, args)))
    return in_floats(*map(numbers, args))[()]


def _in_floats(function: Callable[..., Floats], *args: Any) -> Floats:
    arrays = [np.asarray(arg, np.float64) for arg in args]
    if any(array.ndim > 1 for array in arrays):
        arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    return function(*arrays)


def closed_on_booleans(ufunc: np.ufunc, *args: Any) -> Any:
    """A product or an extreme of booleans is a boolean, and so a factor, as in patsy."""
    result = arithmetic(ufunc, *args)
    if is_column(result) and all(kind_of(arg) == "boolean" for arg in args):
        floats = computed(result)
        return with_gaps(floats == 1, np.isnan(floats)) if floats.ndim == 1 else result
    return result


def sum_or_difference(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """Dates stay dates, and text joins."""
    kinds = {kind_of(left), kind_of(right)}
    if kinds == {"label"} and ufunc is np.add and _are_words(left, right):
        left, right = (x.astype("string") if is_column(x) else x for x in (left, right))
    elif not kinds <= {"date", "duration"}:
        return arithmetic(ufunc, left, right)
    result = _INTEGER_OPERATORS[ufunc.__name__](*as_series((as_moments(left), as_moments(right))))
    return normalize(result) if is_column(result) else result


def _are_words(*operands: Any) -> bool:
    """Adding two columns of unconverted numbers would join their digits."""

    def holds_words(column: pd.Series) -> bool:
        cells = column.dropna().head(100).astype(str)
        return bool(2 * pd.to_numeric(cells, errors="coerce").notna().sum() <= len(cells))

    return any(isinstance(x, str) or (is_column(x) and holds_words(x)) for x in operands)


_INTEGER_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "negative": operator.neg,
    "absolute": operator.abs,
    **{ufunc.__name__: ufunc for ufunc in (np.maximum, np.minimum, np.sign, np.square)},
}


def keep_integers(name: str, args: list[Any], result: Any) -> Any:
    """Redo integer arithmetic exactly, for a result that labels rows."""
    integers = all(
        arg.dtype.kind in "iub" if hasattr(arg, "dtype") else isinstance(arg, int) for arg in args
    )
    is_numeric = is_column(result) and kind_of(result) != "boolean"
    if not (name in _INTEGER_OPERATORS and integers and is_numeric):
        return result
    floats = computed(result)
    gaps = gaps_of(*args)
    if floats.ndim > 1 or (floats[~gaps] % 1 != 0).any():
        return floats
    if not any((np.abs(as_floats(value)) >= _EXACT_FLOATS).any() for value in (floats, *args)):
        return with_gaps(np.where(gaps, 0, floats).astype(np.int64), gaps)
    exact = [a.astype(object).where(~gaps, 1) if is_column(a) else a for a in as_series(args)]
    return normalize(_INTEGER_OPERATORS[name](*exact).mask(gaps, None))


def comparison(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Missing where either side is. Sides that could never be equal are refused."""
    left, right = computed(left), computed(right)
    if is_column(left):
        right = _read_as(left.dtype, right)
    elif is_column(right):
        left = _read_as(right.dtype, left)
    kinds = {kind_of(left), kind_of(right)}
    if kinds & _NUMERIC and not kinds <= _NUMERIC:
        # Unconverted text would never equal a number, and say nothing.
        left, right = as_numbers(left), as_numbers(right)
    elif kinds == {"date"}:
        left, right = as_moments(left), as_moments(right)
        if _has_zone(left) != _has_zone(right):  # pandas would call them unequal, and say nothing
            raise FormulaError(_ONE_ZONE)
    if isinstance(left, pd.Series) or isinstance(right, pd.Series):
        left, right = as_series((left, right))
        dtypes = [getattr(x, "dtype", None) for x in (left, right)]
        if all(isinstance(d, pd.CategoricalDtype) for d in dtypes) and left.dtype != right.dtype:
            left, right = left.astype(object), right.astype(object)
    result = compare(left, right)
    return with_gaps(result, gaps_of(left, right)) if is_column(result) else result


def between(values: Any, left: Any, right: Any, inclusive: str = "both") -> Any:
    if inclusive not in _BETWEEN:
        raise FormulaError(f"inclusive must be one of {listing(map(repr, _BETWEEN))}")
    (above, below), values = _BETWEEN[inclusive], computed(values)
    bounds = comparison(above, values, left), comparison(below, values, right)
    return logical(operator.and_, *bounds)


def as_cells_of(held: ColumnType, constants: Any) -> Any:
    """A list to look for in a column, or a dict's keys. pandas passes over another type."""
    if type(constants) is dict:
        return dict(zip(as_cells_of(held, list(constants)), constants.values(), strict=True))
    if not isinstance(constants, list | tuple | set | frozenset) or held.kind == "other":
        return constants
    cells = [_read_as(held.dtype, constant) for constant in constants]
    given = list(compress(cells, pd.Series(cells, dtype=object).notna()))
    kinds = _NUMERIC if held.kind in _NUMERIC else {"label" if held.kind == "text" else held.kind}
    if given and not any(kind_of(cell) in kinds for cell in given):
        raise FormulaError(f"{given[0]!r} is not of the column's type, which is {held.kind}")
    is_zoned = getattr(held.dtype, "tz", None) is not None
    if (
        held.kind == "date"
        and held.dtype is not None
        and any(_has_zone(cell) != is_zoned for cell in given)
    ):
        raise FormulaError(_ONE_ZONE)
    return cells


def _read_as(dtype: Any, constant: Any) -> Any:
    """A constant as a column of this type would hold it: text as a time, 0.1 in float32."""
    if isinstance(constant, float) and dtype == np.float32:
        return float(np.float32(constant))
    is_period = isinstance(dtype, pd.PeriodDtype)
    kind = "M" if is_period else getattr(dtype, "kind", None)
    if kind == "M" and isinstance(constant, int):
        raise FormulaError(
            f"{constant} is a number, not a date. Write a date as text, such as '2020-01-31', or "
            "take the column's .dt.year"
        )
    if kind not in ("M", "m") or not isinstance(constant, str):
        return constant
    if is_period:
        return pd.Period(constant, dtype.freq)
    if kind == "m":
        return pd.Timedelta(constant)
    time = pd.Timestamp(constant)
    return time if time.tz else time.tz_localize(getattr(dtype, "tz", None))


def _has_zone(times: Any) -> bool:
    return (times.dt.tz if is_column(times) else getattr(times, "tzinfo", None)) is not None


def logical(combine: Callable[..., Any], *args: Any) -> Any:
    """Three-valued: False & missing is False."""
    truths = [_truth(arg) for arg in args]
    if all(isinstance(truth, np.ndarray) for truth in truths):
        return combine(*truths)
    return normalize(combine(*as_series(truths)))


def _truth(value: Any) -> Any:
    return value if kind_of(value) == "boolean" else comparison(operator.ne, numbers(value), 0)


def bitwise(combine: Callable[..., Any], *args: Any) -> Any:
    """Logic on booleans. Integers have ``&`` and ``|`` only."""
    if all(kind_of(arg) == "boolean" for arg in args):
        return logical(combine, *args)
    if combine is operator.xor:
        raise FormulaError("'^' is Python's exclusive or. For a power, write I(x**2).")
    if combine is operator.invert:
        raise FormulaError("'~' negates only booleans. Compare first: I(x == 0).")
    if any(is_column(arg) and arg.dtype.kind not in "biu" for arg in args):
        raise FormulaError("'&' and '|' take booleans or integers. For an interaction, write a:b.")
    return normalize(combine(*as_series(args)))


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """``np.where``, but missing where the condition is, and with no number turned into text."""
    if not is_column(condition):
        return chosen if condition else otherwise
    truth = as_floats(_truth(condition))
    branches = [computed(branch) for branch in (chosen, otherwise)]
    kinds = {kind_of(branch) for branch in branches}
    if kinds <= _NUMERIC and not any(isinstance(b, pd.Series) for b in branches):
        wide = [widened(series(b)).to_numpy() if np.ndim(b) == 1 else b for b in branches]
        return with_gaps(np.where(truth == 1, *wide), np.isnan(truth))
    objects = [series(b).to_numpy(object) if is_column(b) else b for b in branches]
    picked = np.where(truth == 1, *(np.asarray(branch, object) for branch in objects))
    return with_gaps(pd.Series(picked, dtype=object), np.isnan(truth))
