"""Places spline knots as patsy does, and keeps them as plain data."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
import patsy

from linform import limits
from linform.arrays import Floats
from linform.errors import FormulaError

State = Mapping[str, Any]


def b_knots(
    x: Floats,
    df: int | None,
    knots: Any,
    degree: int,
    include_intercept: bool,
    lower_bound: float | None,
    upper_bound: float | None,
) -> State:
    if degree not in range(limits.DEGREE + 1):
        raise FormulaError(f"degree must be a whole number from 0 to {limits.DEGREE}")
    count = _inner_count(df, knots, int(degree) + (1 if include_intercept else 0))
    _require_values(x)
    if knots is None:
        knots = np.quantile(x, np.linspace(0, 1, count + 2)[1:-1])
    return {
        "knots": _with_bounds(x, np.sort(knots), lower_bound, upper_bound).tolist(),
        "degree": int(degree),
        "include_intercept": bool(include_intercept),
    }


def b_basis(state: State, x: Floats) -> Floats:
    from scipy.interpolate import BSpline

    knots, degree = state["knots"], state["degree"]
    outside = (x < knots[0]) | (x > knots[-1])
    if (outside & np.isfinite(x)).any():
        raise ValueError(
            f"the value {x[outside][0]:.10g} lies outside the spline's range, {knots[0]:.10g} to "
            f"{knots[-1]:.10g}. Set lower_bound and upper_bound, or use cr, which extends linearly"
        )
    padded = np.pad(knots, degree, mode="edge")
    columns = np.eye(len(padded) - degree - 1)[:, 0 if state["include_intercept"] else 1 :]
    return _on_present_rows(BSpline(padded, columns, degree), knots[0], x)


def cubic_knots(
    x: Floats,
    df: int | None,
    knots: Any,
    lower_bound: float | None,
    upper_bound: float | None,
    constraints: Any,
    cyclic: bool,
) -> State:
    """The knots alone: the compiler wraps a constrained spline in ``te``, which constrains it."""
    spent = 0 if constraints is None else len(np.atleast_2d(constraints))
    knots = None if knots is None else np.unique(knots)
    count = _inner_count(df, knots, (1 if cyclic else 2) - spent)
    _require_values(x)
    if knots is None:
        lower, upper = _with_bounds(x, np.empty(0), lower_bound, upper_bound)
        distinct = np.unique(x[(lower <= x) & (x <= upper)])
        knots = np.quantile(distinct, np.linspace(0, 1, count + 2)[1:-1])
    knots = _with_bounds(x, knots, lower_bound, upper_bound)
    if not np.diff(knots).all():
        raise ValueError("there are too few distinct values for that many knots")
    return {"knots": knots.tolist(), "cyclic": cyclic}


def cubic_basis(state: State, x: Floats) -> Floats:
    lower, *inner, upper = state["knots"]
    spline = patsy.cc if state["cyclic"] else patsy.cr
    return _on_present_rows(
        lambda x: spline(x, knots=inner, lower_bound=lower, upper_bound=upper), lower, x
    )


def tensor(state: State, *bases: Floats) -> Floats:
    """Row-wise products of bases, under the state's constraints."""
    if prod(prod(basis.shape[1:]) for basis in bases) > limits.DIRECT_COLUMNS:
        raise FormulaError(f"it has more than {limits.DIRECT_COLUMNS:,} columns. Lower each df")
    columns = (basis.astype(np.float64, copy=False) for basis in bases)
    product: Floats = patsy.te(*columns, constraints=state["constraints"])
    return product


def _require_values(x: Floats) -> None:
    if not len(x):
        raise ValueError("its argument is missing in every row")


def _inner_count(df: int | None, knots: Any, columns_without_knots: int) -> int:
    if df is None:
        if knots is None:
            raise FormulaError("give either df or knots")
        return len(knots)
    least = max(columns_without_knots, 1)
    if df not in range(least, limits.DIRECT_COLUMNS + 1):
        raise FormulaError(f"df must be a whole number from {least} to {limits.DIRECT_COLUMNS:,}")
    count = int(df) - columns_without_knots
    if knots is not None and len(knots) != count:
        raise FormulaError(f"df={df} implies {count} knots, but {len(knots)} were given")
    return count


def _with_bounds(x: Floats, knots: Floats, lower: float | None, upper: float | None) -> Floats:
    bounded = np.hstack(
        [x.min() if lower is None else lower, knots, x.max() if upper is None else upper]
    )
    if not (np.diff(bounded) >= 0).all() or bounded[0] == bounded[-1]:
        raise ValueError(
            f"the knots must lie within a range, which here is {bounded[0]:g} to {bounded[-1]:g}"
        )
    return bounded.astype(np.float64)


def _on_present_rows(basis: Callable[[Floats], Floats], filler: float, x: Floats) -> Floats:
    absent = ~np.isfinite(x)
    # The further row spares the basis an empty input.
    values = basis(np.append(np.where(absent, filler, x.astype(np.float64)), filler))[:-1]
    values[absent] = np.nan
    return values
