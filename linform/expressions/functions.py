"""The functions that linform computes itself, and the calls of NumPy and pandas that mean them.

Each works row by row and keeps a missing value missing. They take arrays, Series, ``Deferred``
columns and scalars. A saved fit names them, and holds no code.
"""

import math
import operator
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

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
    if isinstance(column.dtype, pd.CategoricalDtype) and not is_column(value):
        levels = column.cat.categories.union([value], sort=False)
        return column.cat.set_categories(levels).fillna(value)
    cells = column if isinstance(column.dtype, np.dtype) else column.astype(object)
    return cells.where(column.notna(), value)


def _map(column: pd.Series, mapping: Any) -> pd.Series:
    if type(mapping) is dict:
        mapping = dict(zip(operators.as_cells_of(column, mapping), mapping.values(), strict=True))
    return column.map(mapping)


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
    powers = np.array(exponents(len(variables), degree))
    monomials: Floats = np.prod(np.column_stack(variables)[:, None, :] ** powers, axis=2)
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
        "map": partial(_on_series, _map, False),
        "cut": partial(_on_series, pd.cut, True),
        "digitize": partial(_on_series, np.digitize, True),
        "interp": partial(_on_series, np.interp, True),
    }
    for name in ("isna", "notna", "replace"):
        table[name] = partial(_on_series, partial(_method, name), False)
    for name in ("clip", "round"):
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
    "isin": operators.is_in,
    "notin": lambda x, items: operators.comparison(operator.eq, operators.is_in(x, items), False),
    "raw_poly": lambda *args, degree: operators.arithmetic(partial(_monomials, degree), *args),
    "column": lambda x, index: Deferred(lambda block: block[:, index], (x,)),
    "values": lambda x: x,
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "isfinite": lambda x: np.isfinite(computed(numbers(x))),
    "nan_to_num": lambda x, **options: operators.arithmetic(partial(np.nan_to_num, **options), x),
}

#: The functions that gather their arguments, for another call to take apart.
PACKS = frozenset({"list", "tuple"})
#: The functions that put values in order.
RANKINGS = frozenset({"less", "less_equal", "greater", "greater_equal", "between"})
#: The functions for which 3 is not the same as 3.0, or 2**53 + 1 as 2**53.
NEEDS_INTEGERS = frozenset(
    {"astype", "isin", "notin", "map", "replace", "equal", "not_equal", "bitwise_and", "bitwise_or"}
)
#: The functions that can make a value missing, such as one that falls in no bin.
LEAVES_GAPS = frozenset({"cut", "map", "replace"})
#: The functions whose later arguments are settings, such as a list of bins, and not operands.
TAKES_SETTINGS = frozenset(
    {"cut", "digitize", "interp", "isin", "notin", "map", "replace", "astype", "column"}
    | {name for name in PURE if "." in name}
)


def _larger_partials(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Those of max(a, b). A tie is shared, and NaN never wins."""
    share = np.where(np.isnan(a - b), np.isnan(b), np.heaviside(a - b, 0.5))
    return share, 1 - share


def _smaller_partials(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    return _larger_partials(-a, -b)


def _power_partials(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    return np.where(b == 0, 0, b * a ** (b - 1)), np.where(a == 0, 0, a**b * np.log(a))


def _clip_partials(x: Floats, lower: Any = np.nan, upper: Any = np.nan) -> tuple[Floats, ...]:
    if np.ndim(lower) == np.ndim(upper) == 0 and lower > upper:
        lower, upper = upper, lower  # as pandas does
    by_x, by_lower = _larger_partials(x, lower)
    unclipped, by_upper = _smaller_partials(np.fmax(x, lower), upper)
    return by_x * unclipped, by_lower * unclipped, by_upper


def _interp_partials(x: Floats, xp: Any, fp: Any, **ends: Any) -> tuple[Floats]:
    slopes = np.pad(np.diff(fp) / np.diff(xp), 1)
    return ((slopes[np.searchsorted(xp, x)] + slopes[np.searchsorted(xp, x, "right")]) / 2,)


def _monomial_partials(*variables: Floats, degree: int) -> tuple[Floats, ...]:
    powers = np.array(exponents(len(variables), int(degree)))
    bases = np.column_stack(variables)[:, None, :]
    return tuple(
        powers @ unit * np.prod(bases ** np.maximum(powers - unit, 0), axis=2)
        for unit in np.eye(len(variables))
    )


#: From a function's arguments, as floats, to its partial derivative by each. At a corner that is
#: the mean of the two sides. Whatever is in PURE belongs here, in RESCALINGS or in STEPS.
PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda a, b: (1, 1),
    "subtract": lambda a, b: (1, -1),
    "multiply": lambda a, b: (b, a),
    "divide": lambda a, b: (1 / b, -a / b / b),
    "remainder": lambda a, b: (1, -(a // b)),
    "fmod": lambda a, b: (1, -np.trunc(a / b)),
    "reciprocal": lambda a: (-1 / a / a,),
    **dict.fromkeys(["power", "float_power"], _power_partials),
    "raw_poly": _monomial_partials,
    "square": lambda a: (2 * a,),
    "sqrt": lambda a: (0.5 / np.sqrt(a),),
    "cbrt": lambda a: (np.cbrt(a) ** -2 / 3,),
    "hypot": lambda a, b: (a / np.hypot(a, b), b / np.hypot(a, b)),
    **dict.fromkeys(["exp", "expm1"], lambda a: (np.exp(a),)),
    "exp2": lambda a: (np.exp2(a) * np.log(2),),
    "log": lambda a: (1 / a,),
    "log1p": lambda a: (1 / (1 + a),),
    "log2": lambda a: (1 / (a * np.log(2)),),
    "log10": lambda a: (1 / (a * np.log(10)),),
    "logaddexp": lambda a, b: (1 / (1 + np.exp(b - a)), 1 / (1 + np.exp(a - b))),
    "logaddexp2": lambda a, b: (1 / (1 + np.exp2(b - a)), 1 / (1 + np.exp2(a - b))),
    "sin": lambda a: (np.cos(a),),
    "cos": lambda a: (-np.sin(a),),
    "tan": lambda a: (np.cos(a) ** -2,),
    "arcsin": lambda a: (((1 - a) * (1 + a)) ** -0.5,),
    "arccos": lambda a: (-(((1 - a) * (1 + a)) ** -0.5),),
    "arctan": lambda a: (1 / (1 + a * a),),
    "arctan2": lambda a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda a: (np.cosh(a),),
    "cosh": lambda a: (np.sinh(a),),
    "tanh": lambda a: (np.cosh(a) ** -2,),
    "arcsinh": lambda a: (1 / np.hypot(1, a),),
    "arccosh": lambda a: (((a - 1) * (a + 1)) ** -0.5,),
    "arctanh": lambda a: (1 / ((1 - a) * (1 + a)),),
    **dict.fromkeys(["absolute", "fabs"], lambda a: (np.sign(a),)),
    "copysign": lambda a, b: (np.sign(a) * np.copysign(1, b), 0),
    "nextafter": lambda a, b: (1, 0),
    **dict.fromkeys(["maximum", "fmax"], _larger_partials),
    **dict.fromkeys(["minimum", "fmin"], _smaller_partials),
    "clip": _clip_partials,
    "interp": _interp_partials,
    "where": lambda test, a, b: (0, test != 0, test == 0),
    "fillna": lambda a, value: (~np.isnan(a), np.isnan(a)),
    "nan_to_num": lambda a, **fillers: (np.isfinite(a),),
}
#: The functions whose slope is a constant times that of their first argument, whatever its type.
#: Whole days stand for a trend per day.
RESCALINGS = {
    "negative": -1.0,
    "dt.total_seconds": 86400.0,
    **dict.fromkeys(["deg2rad", "radians"], np.pi / 180),
    **dict.fromkeys(["rad2deg", "degrees"], 180 / np.pi),
    **dict.fromkeys(["positive", "conjugate", "values", "astype", "replace"], 1.0),
    **dict.fromkeys(["dt.days", "dt.dayofyear", "dt.day_of_year"], 1.0),
}
#: The functions that are flat between their jumps.
STEPS = frozenset(
    {
        *COMPARISONS,
        *("floor", "ceil", "trunc", "rint", "round", "floor_divide", "sign", "heaviside"),
        *("cut", "digitize", "map", "isin", "notin", "between", "isna", "notna", "isfinite"),
        *("invert", "spacing"),
        *(name for name in PURE if name.startswith(("dt.", "str.", "logical_", "bitwise_"))),
    }.difference(RESCALINGS)
)


#: The most arguments, and the names that they may be given by. Other calls are left to pandas.
SIGNATURES: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(("mean", "sum", "count", "min", "max", "median"), (1, ())),
    **dict.fromkeys(("isna", "notna", "isfinite", "values"), (1, ())),
    **dict.fromkeys(("std", "var"), (1, ("ddof",))),
    **dict.fromkeys(("quantile", "percentile"), (2, ("q",))),
    **dict.fromkeys(("astype", "isin", "map"), (2, ())),
    "where": (3, ()),
    "fillna": (2, ("value",)),
    "replace": (3, ()),
    "between": (4, ("left", "right", "inclusive")),
    "clip": (3, ("lower", "upper")),
    "round": (2, ("decimals",)),
    "nan_to_num": (1, ("nan", "posinf", "neginf")),
    "cut": (4, ("bins", "right", "labels", "precision", "include_lowest", "ordered")),
    "digitize": (3, ("bins", "right")),
    "interp": (3, ("xp", "fp", "left", "right")),
}

#: A Series' methods, by linform's names for them.
METHODS = {
    **{name: name for name in SIGNATURES if hasattr(pd.Series, name)},
    **{name: name for name in PURE if "." in name},
    **{"isnull": "isna", "notnull": "notna", "abs": "absolute", "apply": "map"},
    **{"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"eq": "equal", "ne": "not_equal", "to_numpy": "values"},
    **{"mod": "remainder", "floordiv": "floor_divide", "truediv": "divide"},
}
del METHODS["where"], METHODS["values"]  # unlike NumPy's where; not a method

#: The names after a column that are not called.
ATTRIBUTES = frozenset(
    {name for name in PURE if name.startswith("dt.")}
    - {"dt.total_seconds", "dt.day_name", "dt.month_name"}
    | {"values"}
)


def poly() -> None:
    """Stands for the formula function of that name, which has no use outside a formula."""


def ns() -> None:
    """Stands for the formula function of that name, as `poly` does."""


def _functions() -> dict[Any, str]:
    table: dict[Any, str] = {
        ufunc: ufunc.__name__
        for ufunc in vars(np).values()
        if isinstance(ufunc, np.ufunc) and ufunc.__name__ in PURE
    }
    table |= {getattr(math, name): name for name in table.values() if hasattr(math, name)}
    del table[math.remainder]  # rounds to nearest, unlike NumPy's
    for name in ("mean", "sum", "min", "max", "median", "std", "var", "quantile", "percentile"):
        table[getattr(np, name)] = table[getattr(np, f"nan{name}")] = name
    for name in ("where", "clip", "round", "isin", "nan_to_num", "digitize", "interp"):
        table[getattr(np, name)] = name
    for name in ("I", "Q", "C", "center", "standardize", "bs", "cr", "cc", "te"):
        table[getattr(patsy.builtins, name)] = name
    table |= {np.amin: "min", np.amax: "max", np.around: "round", np.isnan: "isna"}
    table |= {np.array: "values", np.asarray: "values", poly: "poly", ns: "ns"}
    table |= {pd.isna: "isna", pd.notna: "notna", pd.cut: "cut", math.isnan: "isna"}
    table |= {abs: "absolute", pow: "power", math.pow: "power", round: "round"}
    return table | {min: "min", max: "max", sum: "sum"}


_FUNCTIONS = {id(function): name for function, name in _functions().items()}


def own_name(function: Any) -> str | None:
    """linform's name for this very function, if it has one."""
    return _FUNCTIONS.get(id(function))


def fits_signature(name: str, n_args: int, options: dict[str, Any]) -> bool:
    """Whether linform's version covers a call with these arguments."""
    if "na" in options:  # str.contains(..., na=False) keeps the rows with a gap
        return False
    if name not in SIGNATURES:
        return not options or not isinstance(getattr(np, name, None), np.ufunc)
    most, names = SIGNATURES[name]
    return n_args <= most and set(options) <= set(names) and (name != "where" or n_args == 3)


def is_contrast(function: Any) -> bool:
    """Whether this is one of patsy's contrast classes."""
    return isinstance(function, type) and function.__module__ == patsy.Treatment.__module__
