"""`PURE`, the table of the functions that linform computes itself and that learn nothing.

Each works row by row and keeps a missing value missing. They take arrays, Series, ``Deferred``
columns and scalars. A saved fit names them, and holds no code. A new one also needs its entry in
``equivalents`` and in ``derivatives``.
"""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.data.columns import normalize
from linform.data.times import printed
from linform.expressions import operators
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


def _on_series(
    method: Callable[..., Any], keeps_gaps: bool, first: Any, *args: Any, **kw: Any
) -> Any:
    """Let pandas do it. Unless the method is about missing values, they stay missing."""
    column = widened(series(first))
    options = dict(zip(kw, as_series(kw.values()), strict=True))
    result = method(column, *as_series(args), **options)
    if not is_column(first):  # round(x.max(), 1)
        return series(result).iloc[0]
    return with_gaps(result, gaps_of(column)) if keeps_gaps else normalize(series(result))


def _astype(column: pd.Series, dtype: Any) -> pd.Series:
    """Missing values pass through a cast that would fail on them."""
    if column.dtype.kind in "Mm" and dtype in ("str", "string"):
        # pandas shows or omits midnight, and fractions of a second, by what the other rows hold.
        text = {time: printed(time) for time in column.dropna().unique()}
        return column.map(text).astype(object)
    # A column of numbers is cast to objects only to make a factor of it.
    cast = column.dropna().astype("category" if dtype in ("object", "O") else dtype)
    kind = widened(cast).dtype.kind
    nullable = {"b": "boolean", "i": "Int64", "u": "UInt64"}.get(kind, cast.dtype)
    return cast.astype(nullable).reindex(column.index)


CASTS = [
    *("int", "float", "str", "bool", "category", "object", "O"),
    *(f"{kind}{bits}" for kind in ("int", "uint", "Int", "UInt") for bits in (8, 16, 32, 64)),
    *("float32", "float64", "Float32", "Float64", "string", "boolean"),
]


def _fillna(column: pd.Series, value: Any) -> pd.Series:
    """pandas would refuse a new category, or a value that a nullable type cannot hold."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not is_column(value):
        levels = column.cat.categories.union([value], sort=False)
        return column.cat.set_categories(levels).fillna(value)
    cells = column if isinstance(column.dtype, np.dtype) else column.astype(object)
    return cells.where(column.notna(), value)


def _accessor(accessor: str, name: str, column: pd.Series, *args: Any, **options: Any) -> Any:
    found = getattr(getattr(column, accessor), _RENAMED.get(name, name))
    return found(*args, **options) if callable(found) else found


def _method(name: str, column: pd.Series, *args: Any, **options: Any) -> Any:
    return getattr(column, name)(*args, **options)


@lru_cache(maxsize=32)
def exponents(n_variables: int, degree: int) -> list[tuple[int, ...]]:
    """Those of every monomial up to a degree, in R's order: the first variable varies fastest."""
    found: list[tuple[int, ...]] = [()]
    for _ in range(n_variables):
        pairs = product(range(degree + 1), found)
        found = [(*powers, last) for last, powers in pairs if sum(powers) + last <= degree]
    return found[1:]


def _monomials(degree: int, *variables: Floats) -> Floats:
    powers, stacked = np.array(exponents(len(variables), degree)), np.column_stack(variables)
    if stacked.shape[1] != len(variables):
        raise ValueError("each variable must be a single column, as in poly(a, b, degree=2)")
    monomials: Floats = np.prod(stacked[:, None, :] ** powers, axis=2)
    return monomials


def _ufuncs() -> dict[str, Callable[..., Any]]:
    table: dict[str, Callable[..., Any]] = {
        ufunc.__name__: partial(operators.arithmetic, ufunc)
        for ufunc in vars(np).values()
        if isinstance(ufunc, np.ufunc)
        and not ufunc.signature
        and "d" * ufunc.nin + "->d" in ufunc.types
    }
    for ufunc in (np.add, np.subtract):
        table[ufunc.__name__] = partial(operators.sum_or_difference, ufunc)
    for name in ("multiply", "maximum", "minimum", "fmax", "fmin", "absolute"):
        table[name] = partial(operators.closed_on_booleans, getattr(np, name))
    for name, compare in COMPARISONS.items():
        table[name] = partial(operators.comparison, compare)
    for name, combine in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
        table[f"logical_{name}"] = partial(operators.logical, combine)
        table[f"bitwise_{name}"] = partial(operators.bitwise, combine)
    table["logical_not"] = partial(operators.logical, operator.invert)
    table["invert"] = partial(operators.bitwise, operator.invert)
    return table


def _series_functions() -> dict[str, Callable[..., Any]]:
    table: dict[str, Callable[..., Any]] = {
        "fillna": partial(_on_series, _fillna, False),
        "astype": partial(_on_series, _astype, True),
        "notin": partial(_on_series, lambda column, values: ~column.isin(values), True),
        "cut": partial(_on_series, pd.cut, True),
        "digitize": partial(_on_series, np.digitize, True),
        "interp": partial(_on_series, np.interp, True),
    }
    for name in ("isna", "notna", "replace", "map"):
        table[name] = partial(_on_series, partial(_method, name), False)
    for name in ("isin", "clip", "round"):
        table[name] = partial(_on_series, partial(_method, name), True)
    for accessor, names in _ACCESSORS.items():
        for name in names.split():
            member = partial(_accessor, accessor, name)
            table[f"{accessor}.{name}"] = partial(_on_series, member, True)
    return table


COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_RENAMED = {"dayofweek": "day_of_week", "weekday": "day_of_week", "dayofyear": "day_of_year"}
_ACCESSORS = {
    "dt": "year quarter month day hour minute second dayofweek day_of_week weekday dayofyear "
    "day_of_year days total_seconds day_name month_name days_in_month is_leap_year "
    "is_month_start is_month_end is_quarter_start is_quarter_end",
    "str": "lower upper title strip len get slice startswith endswith contains",
}
PURE: dict[str, Callable[..., Any]] = {
    **_ufuncs(),
    **_series_functions(),
    "where": operators.where,
    "between": operators.between,
    "raw_poly": lambda *args, degree: operators.arithmetic(partial(_monomials, degree), *args),
    "column": lambda x, index: Deferred(lambda block: block[:, index], (x,)),
    "values": lambda x: x,
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "isfinite": lambda x: np.isfinite(computed(numbers(x))),
    "nan_to_num": lambda x, **options: operators.arithmetic(partial(np.nan_to_num, **options), x),
}

#: The functions that build a list or a tuple of columns, for another call to take apart.
SEQUENCES = frozenset({"list", "tuple"})
#: The functions that look each value up among constants.
LOOK_UPS = frozenset({"isin", "notin", "map"})
#: The functions that sort each value into ``bins``.
BINNINGS = frozenset({"cut", "digitize"})
#: The functions that put values in order.
RANKINGS = frozenset({"less", "less_equal", "greater", "greater_equal", "between"})
#: The functions that tell 3 from 3.0, or 2**53 + 1 from 2**53, and so need exact arguments.
NEEDS_EXACT_VALUES = frozenset(
    {"astype", "isin", "notin", "map", "replace", "equal", "not_equal", "bitwise_and", "bitwise_or"}
)
#: The functions that can make a value missing, such as one that falls in no bin.
LEAVES_GAPS = frozenset({"cut", "map", "replace"})
#: The functions whose later arguments are settings, such as a list of bins, and not operands.
TAKES_SETTINGS = frozenset(
    {"cut", "digitize", "interp", "isin", "notin", "map", "replace", "astype", "column"}
    | {name for name in PURE if "." in name}
)
