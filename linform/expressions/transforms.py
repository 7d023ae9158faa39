"""Functions that learn a state from the training rows, and then work row by row.

A state is plain data. It is learnt from every present value, through summaries that merge, so
that it is the same however the rows are split.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats, Mask
from linform.data.column_types import ColumnType
from linform.data.columns import as_floats, as_moments, kind_of, normalize
from linform.errors import FormulaError
from linform.expressions import orthogonal, splines
from linform.expressions.values import BLOCK_ROWS, Deferred, computed, numbers, plain_scalar, series
from linform.linalg.moments import Moments

Options = Mapping[str, Any]


@dataclass(frozen=True)
class Transform:
    """How one function learns its state, applies it, and is differentiated.

    Attributes
    ----------
    parameters
        The names of the settings that follow the data arguments, with their defaults.
    summarise
        From the settings and one partition's arguments to a summary that merges by ``+``.
    finish
        From the settings and the merged summary to the state.
    apply
        From the state and the arguments to the result.
    needs_whole_column
        Whether, with these settings, no small summary gives the exact state.
    derivative
        From the state, the place of one argument, that argument's slope and the values of all,
        to what that argument adds to the slope of the result. It has the result's shape.
    is_step
        Whether, with this state, the result is flat between jumps. It then needs no derivative.
    is_outside
        If it refuses values beyond a range: from the state and its argument to those rows.
    """

    parameters: Options
    summarise: Callable[..., Any]
    finish: Callable[[Options, Any], Any]
    apply: Callable[..., Any]
    needs_whole_column: Callable[[Options], bool] = lambda options: False
    derivative: Callable[..., Floats] | None = None
    is_step: Callable[[Any], bool] = lambda state: False
    is_outside: Callable[[Any, Floats], Mask] | None = None


def _present(x: Any) -> Floats:
    """The rows whose values are all finite."""
    values = np.asarray(computed(numbers(x)), np.float64)
    finite = np.isfinite(values) if values.ndim == 1 else np.isfinite(values).all(axis=1)
    return values if finite.all() else values[finite]


def _one_column(x: Any) -> Floats:
    values = _present(x)
    if values.ndim > 1:
        raise FormulaError("it takes a single column")
    return values


def _moments(options: Options, x: Any) -> Moments:
    return Moments.of(_present(x))


def _blockwise(function: Callable[..., Floats]) -> Callable[..., Deferred]:
    def apply(state: Any, *args: Any) -> Deferred:
        return Deferred(partial(function, state), tuple(map(numbers, args)))

    return apply


def _same_for_all(state: Any, x: Any) -> Any:
    """A statistic is its own state."""
    return state


def _statistic(compute: Callable[[Options, Moments], Any], **parameters: Any) -> Transform:
    return Transform(parameters, lambda _, x: Moments.of(_one_column(x)), compute, _same_for_all)


def _extreme(pick: Callable[[Any], Any]) -> Transform:
    """The extreme of dates is a date, so that ``(day - day.min()).dt.days`` works."""

    def summarise(options: Options, x: Any) -> list[Any]:
        x = as_moments(x)
        values = series(x).dropna() if x.dtype.kind in "iuMm" else _one_column(x)
        return [plain_scalar(getattr(values, pick.__name__)())] if len(values) else []

    return Transform({}, summarise, lambda options, found: pick(found or [np.nan]), _same_for_all)


def _quantile(scale: float, **parameters: Any) -> Transform:
    def finish(options: Options, values: Floats) -> Any:
        values = values if len(values) else np.array([np.nan])
        return np.quantile(values, np.divide(options.get("q", 0.5), scale)).tolist()

    return Transform(parameters, lambda _, x: _one_column(x), finish, _same_for_all, lambda _: True)


def _keeping_dates(average: Transform) -> Transform:
    """The average of dates is a date, though it is worked out in days."""

    def finish(options: Options, found: list[tuple[Any, Any]]) -> Any:
        summaries, dtypes = zip(*found, strict=True)
        value = average.finish(options, reduce(add, summaries))
        dated = next((dtype for dtype in dtypes if dtype.kind == "M"), None)
        if dated is None or np.ndim(value):
            return value
        return pd.Timestamp(np.round(value * 86_400e6), unit="us", tz=getattr(dated, "tz", None))

    return replace(
        average,
        summarise=lambda options, x: [(average.summarise(options, x), as_moments(x).dtype)],
        finish=finish,
    )


def _count(options: Options, x: Any) -> int:
    return int(pd.notna(computed(x)).sum())


def _standardize(options: Options, moments: Moments) -> dict[str, Any]:
    spread = moments.sd(options["ddof"]) if options.get("rescale") else 1.0
    if np.any(spread == 0):
        raise ValueError("its argument is constant, so it has no spread to divide by")
    return {"mean": moments.mean if options.get("center", True) else 0.0, "sd": spread}


def _rescale(state: Options, x: Floats) -> Floats:
    rescaled: Floats = (x.astype(np.float64, copy=False) - state["mean"]) / state["sd"]
    return rescaled


def _rescaling(**parameters: Any) -> Transform:
    def derivative(state: Options, place: int, slope: Floats, x: Floats) -> Any:
        return slope / state["sd"]

    return Transform(
        parameters, _moments, _standardize, _blockwise(_rescale), derivative=derivative
    )


def _spline(
    finish: Callable[..., Any],
    basis: Callable[..., Floats],
    slopes: Callable[..., Floats],
    is_outside: Callable[[Any, Floats], Mask] | None = None,
    **parameters: Any,
) -> Transform:
    """``finish`` places the knots. Only they need the whole column: the bounds need its ends."""

    def needs_quantiles(options: Options) -> bool:
        df_without_knots = options.get("degree", -1) + options.get("include_intercept", 0)
        return options["knots"] is None and options["df"] != df_without_knots

    def summarise(options: Options, x: Any) -> list[tuple[Floats, ColumnType]]:
        if not len(values := _one_column(x)):
            return []
        kept = values if needs_quantiles(options) else np.array([values.min(), values.max()])
        return [(kept, ColumnType.of(as_moments(x)))]

    def learn(options: Options, found: list[tuple[Floats, ColumnType]]) -> Any:
        if not found:
            raise ValueError("its argument is missing in every row")
        pieces, (column, *_) = zip(*found, strict=True)
        places = {key: _on_axis(column, key, options[key]) for key in ("knots", *_BOUNDS)}
        return finish(np.concatenate(pieces), _origin(column), **{**options, **places})

    return Transform(
        {"df": None, "knots": None, **parameters},
        summarise,
        learn,
        _blockwise(basis),
        needs_quantiles,
        derivative=lambda state, place, slope, x: slopes(state, x) * slope[:, None],
        is_step=lambda state: state.get("degree") == 0,
        is_outside=is_outside,
    )


def _on_axis(column: ColumnType, key: str, given: Any) -> Any:
    """Knots or a bound, as the numbers that such values of the column become. Numbers stay."""
    if given is None:
        return None
    is_list = pd.api.types.is_list_like(given)
    values = normalize(pd.Series(list(given) if is_list else [given], name=key))
    if kind_of(values) != "number":
        values = column.converted(values, key)
    return as_floats(values) if is_list else as_floats(values)[0]


def _origin(column: ColumnType) -> Any:
    """The time from which the column's days are counted. None if it holds numbers."""
    if column.kind == "date":
        return pd.Timestamp(0, tz=getattr(column.dtype, "tz", None))
    return pd.Timedelta(0) if column.kind == "duration" else None


def _cubic_spline(cyclic: bool) -> Transform:
    knots = partial(splines.cubic_knots, cyclic=cyclic)
    return _spline(knots, splines.cubic_basis, splines.cubic_slopes, **_BOUNDS, constraints=None)


def _constraints(options: Options, *bases: Any) -> Moments | int:
    """For ``constraints="center"``, the means of the tensor's columns. Else 0, which adds up."""
    if not isinstance(options["constraints"], str):
        return 0
    if options["constraints"] != "center":
        raise FormulaError("constraints must be 'center' or a matrix")
    product = _blockwise(splines.tensor)({"constraints": None}, *bases)
    total, start = Moments(), 0
    while len(block := product[start : start + BLOCK_ROWS]):
        total += Moments.of(_present(block))
        start += BLOCK_ROWS
    return total


def _constraint_state(options: Options, moments: Moments | int) -> dict[str, Any]:
    given = moments.mean if isinstance(moments, Moments) else options["constraints"]
    return {"constraints": None if given is None else np.atleast_2d(given).tolist()}


def _order(options: Options, x: Any) -> list[list[Any]]:
    """An ordered category's levels, by which ``size > "small"`` ranks it."""
    return [x.dtype.categories.tolist()] if getattr(x.dtype, "ordered", False) else []


def _in_order(state: Options, x: Any) -> Any:
    """New rows are ranked as the fitted ones were, also when they come as plain text."""
    if not state["levels"]:
        return x
    codes = pd.Index(state["levels"]).get_indexer(series(x).astype(object))
    return pd.Series(pd.Categorical.from_codes(codes, state["levels"], ordered=True))


_BOUNDS = {"lower_bound": None, "upper_bound": None}

TRANSFORMS: dict[str, Transform] = {
    "mean": _keeping_dates(_statistic(lambda _, moments: moments.mean)),
    "sum": _statistic(lambda _, moments: moments.mean * moments.weight),
    "count": Transform({}, _count, lambda _, count: count, _same_for_all),
    "std": _statistic(lambda options, moments: moments.sd(options["ddof"]), ddof=1),
    "var": _statistic(lambda options, moments: moments.sd(options["ddof"]) ** 2, ddof=1),
    "min": _extreme(min),
    "max": _extreme(max),
    "median": _keeping_dates(_quantile(1)),
    "quantile": _keeping_dates(_quantile(1, q=0.5)),
    "percentile": _quantile(100, q=50),
    "ordered": Transform(
        {},
        _order,
        lambda _, found: {"levels": max(found, key=len, default=[])},
        _in_order,
        is_step=lambda _: True,
    ),
    "center": _rescaling(),
    "standardize": _rescaling(center=True, rescale=True, ddof=0),
    "poly": Transform(
        {"degree": 1},
        lambda options, *xs: orthogonal.Quadratures.of(map(_present, xs), options["degree"]),
        lambda options, rules: rules.recurrences(),
        _blockwise(orthogonal.evaluate),
        derivative=orthogonal.derivative,
    ),
    "bs": _spline(
        splines.b_knots,
        splines.b_basis,
        splines.b_slopes,
        splines.is_outside,
        degree=3,
        include_intercept=False,
        **_BOUNDS,
    ),
    "ns": _spline(
        splines.natural_knots,
        splines.natural_basis,
        splines.natural_slopes,
        include_intercept=False,
        **_BOUNDS,
    ),
    "cr": _cubic_spline(cyclic=False),
    "cc": _cubic_spline(cyclic=True),
    "te": Transform(
        {"constraints": None},
        _constraints,
        _constraint_state,
        _blockwise(splines.tensor),
        derivative=splines.tensor_derivative,
    ),
}
#: The transforms that take any number of data arguments.
VARIADIC = frozenset({"poly", "te"})
#: The transforms whose result is the state itself, the same for every row.
STATISTICS = frozenset(
    name for name, transform in TRANSFORMS.items() if transform.apply is _same_for_all
)
