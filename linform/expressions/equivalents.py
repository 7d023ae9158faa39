"""Which calls of NumPy, pandas and patsy mean one of linform's own functions or transforms.

``np.log(x)`` and ``x.fillna(0)`` are recognised here, so that they run block by block and can be
saved and differentiated. Any other call is left to Python.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from linform.expressions.functions import CASTS, PURE, TAKES_SETTINGS
from linform.expressions.nodes import Constant, Node, constant_value, is_sequence, surely_varies

#: The most arguments, and the names that they may be given by. Other calls are left to pandas.
_SIGNATURES: dict[str, tuple[int, tuple[str, ...]]] = {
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
    **{name: name for name in _SIGNATURES if hasattr(pd.Series, name)},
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
    """Whether linform's version takes this many arguments, and these by name."""
    if "na" in options:  # str.contains(..., na=False) keeps the rows with a gap
        return False
    if name not in _SIGNATURES:
        return not options or not isinstance(getattr(np, name, None), np.ufunc)
    most, names = _SIGNATURES[name]
    return n_args <= most and set(options) <= set(names) and (name != "where" or n_args == 3)


def is_covered(name: str, args: list[Node], options: dict[str, Node]) -> bool:
    """Whether linform's own version does what this call asks."""
    if not args or not fits_signature(name, len(args), options):
        return False
    if is_sequence(args[0]):  # sum([a, b]) adds along each row
        return False
    settings = [*args[1:], *options.values()]
    if name == "astype":
        return len(args) == 2 and constant_value(args[1]) in CASTS
    if name == "cut":  # a number of bins takes its edges from all the rows
        bins = options.get("bins", args[1] if len(args) > 1 else None)
        if not isinstance(bins, Constant) or pd.api.types.is_scalar(bins.value):
            return False
    return name not in TAKES_SETTINGS or not any(map(surely_varies, settings))


def is_contrast(function: Any) -> bool:
    """Whether this is one of patsy's contrast classes."""
    return isinstance(function, type) and function.__module__ == patsy.Treatment.__module__
