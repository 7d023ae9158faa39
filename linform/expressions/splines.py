"""Spline bases with the knots and columns of patsy, or of R for ``ns``.

A state holds the knots, with the bounds at either end. If x counts days, it also holds their
``origin``, for messages. From x (rows,), a basis and its slopes are both (rows, columns).
"""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr

from linform import limits
from linform.arrays import Floats, Mask
from linform.data.times import printed
from linform.errors import FormulaError

State = Mapping[str, Any]
#: From x and an order to the basis's derivatives of that order.
Splines = Callable[[Floats, int], Floats]


def b_knots(
    x: Floats,
    origin: Any,
    df: int | None,
    knots: Any,
    degree: int,
    include_intercept: bool,
    lower_bound: float | None,
    upper_bound: float | None,
) -> State:
    """patsy's: the quantiles of all the values."""
    if degree not in range(limits.DEGREE + 1):
        raise FormulaError(f"degree must be a whole number from 0 to {limits.DEGREE}")
    count = _inner_count(df, knots, int(degree) + (1 if include_intercept else 0))
    if knots is None:
        knots = _quantiles(x, count)
    return {
        "knots": _with_bounds(x, origin, np.sort(knots), lower_bound, upper_bound).tolist(),
        "origin": origin,
        "degree": int(degree),
        "include_intercept": bool(include_intercept),
    }


def is_outside(state: State, x: Floats) -> Mask:
    """The finite values beyond the bounds, where a B-spline is not defined."""
    outside: Mask = ((x < state["knots"][0]) | (x > state["knots"][-1])) & np.isfinite(x)
    return outside


def b_basis(state: State, x: Floats) -> Floats:
    knots = state["knots"]
    if (outside := is_outside(state, x)).any():
        places = x[outside][0], knots[0], knots[-1]
        value, low, high = (_shown(place, state.get("origin")) for place in places)
        raise ValueError(
            f"the value {value} lies outside the spline's range, {low} to {high}. Set lower_bound "
            'and upper_bound, use ns, which extends linearly, or predict with unseen="nan"'
        )
    return _undefined_where_absent(x, _b_splines(state, x))


def b_slopes(state: State, x: Floats) -> Floats:
    knots = state["knots"]
    # Just inside the upper bound, which further knots may share.
    x = np.minimum(x, np.nextafter(knots[-1], -np.inf))
    return _slopes(partial(_b_splines, state), x, on_knot=np.isin(x, knots) & (x > knots[0]))


def _b_splines(state: State, x: Floats, order: int = 0) -> Floats:
    """The B-splines, or their derivatives of this order, by the Cox-de Boor recurrence.

    Those of degree 0 are the indicators of the intervals. With B[i] of degree d - 1 reaching from
    knot l[i] to knot u[i], and M[i] = B[i] / (u[i] - l[i]), spline i of degree d is

        (x - l[i-1]) M[i-1] - (x - u[i]) M[i],    with the derivative    d M[i-1] - d M[i].
    """
    knots, degree = np.asarray(state["knots"]), state["degree"]
    # With the rows along the last axis, where NumPy's loops are long.
    distances = x - knots[:, None]
    reached = distances >= 0
    reached[-1] = distances[-1] > 0  # the last interval holds its upper bound
    splines: Floats = (reached[:-1] > reached[1:]).astype(np.float64)
    for d in range(1, degree + 1):
        places = np.arange(len(splines)) + 1
        lower, upper = np.maximum(places - d, 0), np.minimum(places, len(knots) - 1)
        widths = knots[upper] - knots[lower]
        splines *= 1 / np.where(widths > 0, widths, np.inf)[:, None]
        rising, falling = (d, d) if d > degree - order else (distances[lower], distances[upper])
        higher = np.empty((len(splines) + 1, len(x)))
        higher[0] = 0
        np.multiply(splines, rising, out=higher[1:])
        higher[:-1] -= np.multiply(splines, falling, out=splines)
        splines = higher
    return splines[0 if state["include_intercept"] else 1 :].T


def natural_knots(
    x: Floats,
    origin: Any,
    df: int | None,
    knots: Any,
    include_intercept: bool,
    lower_bound: float | None,
    upper_bound: float | None,
) -> State:
    """R's: the quantiles of the values within the bounds."""
    count = _inner_count(df, knots, 2 if include_intercept else 1)
    lower, upper = _with_bounds(x, origin, np.empty(0), lower_bound, upper_bound)
    if knots is None:
        knots = _quantiles(x[(lower <= x) & (x <= upper)], count)
        # As in R, a quantile that falls on a bound moves an eighth of the way to the next knot.
        if len(inside := knots[(lower < knots) & (knots < upper)]):
            knots[knots == lower] += (inside[0] - lower) / 8
            knots[knots == upper] -= (upper - inside[-1]) / 8
    if np.isin(knots, [lower, upper]).any():
        raise ValueError("a knot falls on a bound. Give knots that lie between the bounds")
    return {
        "knots": _with_bounds(x, origin, np.sort(knots), lower, upper).tolist(),
        "include_intercept": bool(include_intercept),
    }


def natural_basis(state: State, x: Floats) -> Floats:
    splines, (lower, *_, upper) = _natural_splines(state), state["knots"]
    nearest = np.clip(x, lower, upper, dtype=np.float64)
    values = splines(nearest, 0)
    if (beyond := x != nearest).any():
        values[beyond] += (x - nearest)[beyond, None] * splines(nearest[beyond], 1)
    return _undefined_where_absent(x, values)


def natural_slopes(state: State, x: Floats) -> Floats:
    lower, *inner, upper = state["knots"]
    return _slopes(_natural_splines(state), np.clip(x, lower, upper), on_knot=np.isin(x, inner))


def _natural_splines(state: State) -> Splines:
    """The combinations of cubic B-splines that have no curvature at either bound.

    With C (B-splines, 2) their second derivatives there, these are the columns of Q after the
    second in Householder's C = QR. That choice among all such bases is R's.
    """
    cubic = {**state, "degree": 3}
    curvatures = _b_splines(cubic, np.take(state["knots"], [0, -1]), 2)
    q, _ = np.linalg.qr(curvatures.T, mode="complete")
    return lambda x, order: (q[:, 2:].T @ _b_splines(cubic, x, order).T).T


def cubic_knots(
    x: Floats,
    origin: Any,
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
    if knots is None:
        lower, upper = _with_bounds(x, origin, np.empty(0), lower_bound, upper_bound)
        knots = _quantiles(np.unique(x[(lower <= x) & (x <= upper)]), count)
    knots = _with_bounds(x, origin, knots, lower_bound, upper_bound)
    if not np.diff(knots).all():
        raise ValueError("there are too few distinct values for that many knots")
    return {"knots": knots.tolist(), "cyclic": cyclic}


def cubic_basis(state: State, x: Floats) -> Floats:
    return _undefined_where_absent(x, _cubic_splines(state)(x, 0))


def cubic_slopes(state: State, x: Floats) -> Floats:
    return _slopes(_cubic_splines(state), x, on_knot=np.isin(x, state["knots"]))


def _cubic_splines(state: State) -> Any:
    """Column j is the cubic spline that is 1 at knot j and 0 at the others.

    Its second derivatives F at the knots solve the tridiagonal system B F = D that makes the
    slope continuous (Wood, Generalized Additive Models, on cubic regression splines). A cyclic
    spline joins the last knot to the first. A natural one has F = 0 at both, and goes on straight.
    """
    from scipy.interpolate import PPoly

    knots = np.asarray(state["knots"])
    widths = np.diff(knots)
    b, d = _continuity_equations(widths)
    if state["cyclic"]:
        wrapped = np.arange(len(knots)) % len(widths)
        values, curvatures = np.eye(len(widths))[wrapped], np.linalg.solve(b, d)[wrapped]
        return PPoly(_cubic_pieces(widths, values, curvatures), knots, extrapolate="periodic")
    values, curvatures = np.eye(len(knots)), np.zeros((len(knots), len(knots)))
    bends = np.diff(np.diff(values, axis=0) / widths[:, None], axis=0)
    curvatures[1:-1] = np.linalg.solve(b[1:, 1:], bends)
    pieces = np.pad(_cubic_pieces(widths, values, curvatures), ((0, 0), (1, 1), (0, 0)))
    # A straight piece at either end, which SciPy extends. The first has no width.
    pieces[2:, 0] = pieces[2:, 1]
    pieces[2, -1] = (values[-1] - values[-2]) / widths[-1] + widths[-1] * curvatures[-2] / 6
    pieces[3, -1] = values[-1]
    return PPoly(pieces, np.pad(knots, 1, mode="edge"))


def _continuity_equations(widths: Floats) -> tuple[Floats, Floats]:
    """B and D around a cycle, at the knot that starts each interval.

    With under three intervals a knot has the same neighbour on both sides. patsy then counts one
    side only, which leaves corners. To keep its columns, SciPy's ``CubicSpline`` is not used.
    """
    before = np.roll(widths, 1)
    b, d = np.diag((before + widths) / 3), np.diag(-1 / before - 1 / widths)
    for knot, width in enumerate(before):
        b[knot, knot - 1] = b[knot - 1, knot] = width / 6
        d[knot, knot - 1] = d[knot - 1, knot] = 1 / width
    return b, d


def _cubic_pieces(widths: Floats, values: Floats, curvatures: Floats) -> Floats:
    """(4, intervals, columns): the coefficients of the powers of x - knot, the highest first."""
    h, left, right = widths[:, None], curvatures[:-1], curvatures[1:]
    slopes = np.diff(values, axis=0) / h - h * (2 * left + right) / 6
    return np.array([(right - left) / (6 * h), left / 2, slopes, values[:-1]])


def tensor(state: State, *bases: Floats) -> Floats:
    """Row-wise products of bases, the last varying fastest.

    Under constraints C, they are multiplied by an orthonormal basis of the null space of C.
    """
    if prod(prod(basis.shape[1:]) for basis in bases) > limits.DIRECT_COLUMNS:
        raise FormulaError(f"it has more than {limits.DIRECT_COLUMNS:,} columns. Lower each df")
    # With the rows along the last axis, where NumPy's loops are long.
    product, *others = (np.atleast_2d(basis.T).astype(np.float64, order="C") for basis in bases)
    for other in others:
        product = (product[:, None] * other).reshape(len(product) * len(other), other.shape[1])
    if state["constraints"] is not None:
        q, _ = qr(np.transpose(state["constraints"]))
        product = q[:, len(state["constraints"]) :].T @ product
    columns: Floats = product.T
    return columns


def tensor_derivative(state: State, place: int, slope: Floats, *bases: Floats) -> Floats:
    """The product is linear in each basis."""
    return tensor(state, *bases[:place], slope, *bases[place + 1 :])


def _slopes(splines: Splines, x: Floats, on_knot: Mask) -> Floats:
    """On a knot, where there may be a corner, the mean of the two sides."""
    slopes = splines(x, 1)
    if on_knot.any():
        slopes[on_knot] = (slopes[on_knot] + splines(np.nextafter(x[on_knot], -np.inf), 1)) / 2
    return slopes


def _quantiles(x: Floats, count: int) -> Floats:
    """This many, evenly spaced. NumPy sorts sooner than it selects several places."""
    shares = np.linspace(0, 1, count + 2)[1:-1]
    return np.asarray(np.quantile(np.sort(x), shares, overwrite_input=True))


def _inner_count(df: int | None, knots: Any, columns_without_knots: int) -> int:
    """How many knots lie between the bounds. Each adds one column."""
    if knots is not None and not np.ndim(knots):
        raise FormulaError("knots takes a list of places. For a number of columns, give df")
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


def _with_bounds(
    x: Floats, origin: Any, knots: Floats, lower: float | None, upper: float | None
) -> Floats:
    """The knots between their bounds, which by default are the extremes of x."""
    bounded = np.hstack(
        [x.min() if lower is None else lower, knots, x.max() if upper is None else upper]
    )
    if not (np.diff(bounded) >= 0).all() or bounded[0] == bounded[-1]:
        low, high = (_shown(bound, origin) for bound in bounded[[0, -1]])
        raise ValueError(f"the knots must lie within a range, which here is {low} to {high}")
    return bounded.astype(np.float64)


def _shown(value: float, origin: Any) -> str:
    """A number or, if it counts days from an origin, that date or duration."""
    if origin is None or not np.isfinite(value):
        return f"{value:.10g}"
    time = origin.as_unit("ms") + pd.Timedelta(np.timedelta64(round(value * 86_400e3), "ms"))
    return printed(time)


def _undefined_where_absent(x: Floats, basis: Floats) -> Floats:
    if not (present := np.isfinite(x)).all():
        basis[~present] = np.nan
    return basis
