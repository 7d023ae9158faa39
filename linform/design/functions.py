"""The fixed list of pure functions: each works row by row and keeps a missing value missing.

A saved fit can call these and nothing else. They take arrays, Series, ``Deferred`` columns and
scalars.
"""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats, Mask
from linform.data.columns import as_floats, as_numbers, kind_of, normalize
from linform.design.deferred import Deferred, computed
from linform.errors import FormulaError

_EXACT_FLOATS = 2.0**53


def plain_scalar(value: Any) -> Any:
    """A NumPy number or string as Python's own, and anything else as it is."""
    from_numpy = isinstance(value, np.generic | np.ndarray) and not value.ndim
    return value.item() if from_numpy and value.dtype.kind in "biufU" else value


def numbers(value: Any) -> Any:
    return value if isinstance(value, Deferred) else as_numbers(value)


def series(value: Any) -> pd.Series:
    """A Series by position, so that index labels never align anything."""
    value = computed(value)
    if isinstance(value, pd.Series):
        return value.reset_index(drop=True)
    return pd.Series(value, copy=False)


def widened(column: pd.Series) -> pd.Series:
    """Numbers in 64 bits, and signed where they fit, so that pandas' arithmetic does not wrap."""
    dtype = column.dtype
    if dtype.kind not in "fiu" or (dtype.kind == "u" and (column >= 2**63).any()):
        return column
    wide = "Float64" if dtype.kind == "f" else "Int64"
    return column.astype(wide.lower() if isinstance(dtype, np.dtype) else wide)


def _is_column(value: Any) -> bool:
    return isinstance(value, Deferred | np.ndarray | pd.Series)


def _operands(args: tuple[Any, ...]) -> list[Any]:
    return [series(arg) if _is_column(arg) else arg for arg in args]


def _gaps(*args: Any) -> Mask:
    gaps: Mask = np.logical_or.reduce([np.asarray(pd.isna(a)) for a in args if _is_column(a)])
    return gaps


def _with_gaps(result: Any, gaps: Mask) -> Any:
    """The result, made missing in these rows."""
    result = series(result)
    if gaps.any():
        nullable = {"b": "boolean", "i": "Int64"}.get(result.dtype.kind, result.dtype)
        result = result.astype(nullable).mask(gaps)
    return normalize(result)


def _arithmetic(function: Callable[..., Floats], *args: Any) -> Any:
    in_floats = partial(_in_floats, function)
    if any(map(_is_column, args)):
        return Deferred(in_floats, tuple(map(numbers, args)))
    return in_floats(*map(numbers, args))[()]


def _in_floats(function: Callable[..., Floats], *args: Any) -> Floats:
    arrays = [np.asarray(arg, np.float64) for arg in args]
    if any(array.ndim > 1 for array in arrays):
        arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    return function(*arrays)


def _sum_or_difference(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """Dates stay dates, and text joins."""
    kinds = {kind_of(left), kind_of(right)}
    if kinds == {"label"} and ufunc is np.add and _are_words(left, right):
        left, right = (x.astype("string") if _is_column(x) else x for x in (left, right))
    elif not kinds <= {"date", "duration"}:
        return _arithmetic(ufunc, left, right)
    result = _INTEGER_OPERATORS[ufunc.__name__](*_operands((left, right)))
    return normalize(result) if _is_column(result) else result


def _are_words(*operands: Any) -> bool:
    """Adding two columns of unconverted numbers would join their digits."""

    def holds_words(column: pd.Series) -> bool:
        cells = column.dropna().head(100).astype(str)
        return bool(2 * pd.to_numeric(cells, errors="coerce").notna().sum() <= len(cells))

    return any(isinstance(x, str) or (_is_column(x) and holds_words(x)) for x in operands)


_INTEGER_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "negative": operator.neg,
    "absolute": operator.abs,
}


def keep_integers(name: str, args: list[Any], result: Any) -> Any:
    """Redo integer arithmetic exactly, for a result that labels rows."""
    integers = all(
        arg.dtype.kind in "iub" if hasattr(arg, "dtype") else isinstance(arg, int) for arg in args
    )
    if name not in _INTEGER_OPERATORS or not integers or not _is_column(result):
        return result
    floats = computed(result)
    gaps = _gaps(*args)
    if floats.ndim > 1 or (floats[~gaps] % 1 != 0).any():
        return floats
    if not any((np.abs(as_floats(value)) >= _EXACT_FLOATS).any() for value in (floats, *args)):
        return _with_gaps(np.where(gaps, 0, floats).astype(np.int64), gaps)
    exact = [a.astype(object).where(~gaps, 1) if _is_column(a) else a for a in _operands((*args,))]
    return normalize(_INTEGER_OPERATORS[name](*exact).mask(gaps, None))


def _compare(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    left, right = computed(left), computed(right)
    kinds = {kind_of(left), kind_of(right)}
    if kinds & {"number", "boolean"} and not kinds <= {"number", "boolean"}:
        # Unconverted text would never equal a number, and say nothing.
        left, right = as_numbers(left), as_numbers(right)
    if isinstance(left, pd.Series) or isinstance(right, pd.Series):
        left, right = _operands((left, right))
        if all(isinstance(getattr(x, "dtype", None), pd.CategoricalDtype) for x in (left, right)):
            left, right = (
                x if left.dtype == right.dtype else x.astype(object) for x in (left, right)
            )
    result = compare(left, right)
    return _with_gaps(result, _gaps(left, right)) if _is_column(result) else result


def _logical(combine: Callable[..., Any], *args: Any) -> Any:
    """Three-valued: False & missing is False."""
    truths = [_truth(arg) for arg in args]
    if all(isinstance(truth, np.ndarray) for truth in truths):
        return combine(*truths)
    return normalize(combine(*_operands((*truths,))))


def _truth(value: Any) -> Any:
    return value if kind_of(value) == "boolean" else _compare(operator.ne, numbers(value), 0)


def _bitwise(combine: Callable[..., Any], *args: Any) -> Any:
    if all(kind_of(arg) == "boolean" for arg in args):
        return _logical(combine, *args)
    if combine is operator.xor:
        raise FormulaError("'^' is Python's exclusive or. For a power, write I(x**2).")
    if combine is operator.invert:
        raise FormulaError("'~' negates only booleans. Compare first: I(x == 0).")
    return normalize(combine(*_operands(args)))


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if not _is_column(condition):
        return chosen if condition else otherwise
    truth = as_floats(_truth(condition))
    branches = [computed(branch) for branch in (chosen, otherwise)]
    kinds = {kind_of(branch) for branch in branches}
    if kinds <= {"number", "boolean"} and not any(isinstance(b, pd.Series) for b in branches):
        wide = [widened(series(b)).to_numpy() if np.ndim(b) == 1 else b for b in branches]
        return _with_gaps(np.where(truth == 1, *wide), np.isnan(truth))
    objects = [series(b).to_numpy(object) if _is_column(b) else b for b in branches]
    picked = np.where(truth == 1, *(np.asarray(branch, object) for branch in objects))
    return _with_gaps(pd.Series(picked, dtype=object), np.isnan(truth))


def _on_series(
    method: Callable[..., Any], keeps_gaps: bool, first: Any, *args: Any, **kw: Any
) -> Any:
    """Let pandas do it. Unless the method is about missing values, they stay missing."""
    column = widened(series(first))
    options = dict(zip(kw, _operands((*kw.values(),)), strict=True))
    result = method(column, *_operands(args), **options)
    return _with_gaps(result, _gaps(column)) if keeps_gaps else normalize(series(result))


def _astype(column: pd.Series, dtype: Any) -> pd.Series:
    """Missing values pass through a cast that would fail on them."""
    if dtype not in ("int", "float", "str", "bool", "category", "object", *_NUMBER_TYPES):
        raise FormulaError(f"astype({dtype!r}) is not supported: convert the column beforehand.")
    cast = column.dropna().astype(dtype)
    nullable = {"b": "boolean", "i": "Int64", "u": "Int64"}.get(cast.dtype.kind, cast.dtype)
    return cast.astype(nullable).reindex(column.index)


_NUMBER_TYPES = [
    *(f"{kind}{bits}" for kind in ("int", "uint", "Int", "UInt") for bits in (8, 16, 32, 64)),
    *("float32", "float64", "Float32", "Float64", "string", "boolean"),
]


def _fillna(column: pd.Series, value: Any) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype) and not _is_column(value):
        return column.cat.set_categories(column.cat.categories.union([value], sort=False)).fillna(
            value
        )
    return (column if isinstance(column.dtype, np.dtype) else column.astype(object)).where(
        column.notna(), value
    )


def _accessor(accessor: str, name: str, column: pd.Series, *args: Any, **options: Any) -> Any:
    found = getattr(getattr(column, accessor), name)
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


def _pure_functions() -> dict[str, Callable[..., Any]]:
    table: dict[str, Callable[..., Any]] = {
        ufunc.__name__: partial(_arithmetic, ufunc)
        for ufunc in vars(np).values()
        if isinstance(ufunc, np.ufunc)
        and not ufunc.signature
        and "d" * ufunc.nin + "->d" in ufunc.types
    }
    for ufunc in (np.add, np.subtract):
        table[ufunc.__name__] = partial(_sum_or_difference, ufunc)
    for name, compare in COMPARISONS.items():
        table[name] = partial(_compare, compare)
    for name, combine in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
        table[f"logical_{name}"] = partial(_logical, combine)
        table[f"bitwise_{name}"] = partial(_bitwise, combine)
    table |= {
        "logical_not": partial(_logical, operator.invert),
        "invert": partial(_bitwise, operator.invert),
        "where": _where,
        "raw_poly": lambda *args, degree: _arithmetic(partial(_monomials, degree), *args),
        "column": lambda x, index: Deferred(lambda block: block[:, index], (x,)),
        "values": lambda x: x,
        "list": lambda *items: list(items),
        "tuple": lambda *items: items,
        "isfinite": lambda x: np.isfinite(computed(numbers(x))),
        "nan_to_num": lambda x, **options: _arithmetic(partial(np.nan_to_num, **options), x),
        "fillna": partial(_on_series, _fillna, False),
        "astype": partial(_on_series, _astype, True),
        "cut": partial(_on_series, pd.cut, True),
        "digitize": partial(_on_series, np.digitize, True),
        "interp": partial(_on_series, np.interp, True),
    }
    for name in ("isna", "notna", "replace", "map"):
        table[name] = partial(_on_series, partial(_method, name), False)
    for name in ("isin", "between", "clip", "round"):
        table[name] = partial(_on_series, partial(_method, name), True)
    for accessor, names in _ACCESSORS.items():
        for name in names.split():
            table[f"{accessor}.{name}"] = partial(
                _on_series, partial(_accessor, accessor, name), True
            )
    return table


COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_ACCESSORS = {
    "dt": "year quarter month day hour minute second dayofweek day_of_week weekday dayofyear "
    "day_of_year days total_seconds day_name month_name",
    "str": "lower upper title strip len get slice startswith endswith contains",
}
PURE = _pure_functions()

#: The functions that gather their arguments, for another call to take apart.
PACKS = frozenset({"list", "tuple"})
#: The functions for which 3 is not the same as 3.0, or 2**53 + 1 as 2**53.
NEEDS_INTEGERS = frozenset(
    {"astype", "isin", "map", "replace", "equal", "not_equal", "bitwise_and", "bitwise_or"}
)
#: The functions that can make a value missing, such as one that falls in no bin.
LEAVES_GAPS = frozenset({"cut", "map", "replace"})
#: The functions whose later arguments are settings, such as a list of bins, and not operands.
TAKES_SETTINGS = frozenset(
    {"cut", "digitize", "interp", "isin", "map", "replace", "astype", "column"}
    | {name for name in PURE if "." in name}
)
