"""Derivatives by extrapolated differences, for functions that linform knows nothing of."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from linform.arrays import EPS, Floats
from linform.data.columns import kind_of
from linform.data.numeric import as_floats
from linform.data.table import Table
from linform.errors import LinformError
from linform.expressions.deferred import computed
from linform.expressions.nodes import Node
from linform.expressions.scope import Scope

_FIRST_STEP = 2.0**-8
_MOST_STEPS = 40
# A row is settled once its estimates agree this well, and it has no slope if they never come
# within the looser bound.
_SETTLED, _TRUSTED = 1e-10, 1e-6


class Extent(NamedTuple):
    """A column's range in the fitted rows."""

    low: float
    high: float


def differenced(scope: Scope, node: Node, column: str, extent: Extent | None) -> Floats:
    """One derivative per row, or NaN where the differences do not settle."""
    given = scope.table.values(column)
    if kind_of(given) != "number":
        raise LinformError(
            f"linform cannot tell how {node.text} changes with {column}. Add it to the data as a "
            "column, fit on that, and ask for its slope."
        )
    value = computed(scope.value(node))
    if value.dtype.kind not in "fiu":
        return np.zeros(len(given))
    x = as_floats(given)
    size = np.where(x == 0, 1, np.abs(x)) if extent is None else extent.high - extent.low or 1.0
    secant = partial(_secant, partial(_evaluate, scope, node, column), x, extent)
    with np.errstate(all="ignore"):
        # A row that has no value is not among those to be averaged.
        absent = np.isnan(as_floats(value).T) | np.isnan(x)
        rates = _extrapolated(secant, np.full(len(x), _FIRST_STEP) * size, absent)
    return np.where(np.isnan(x), 0, rates).T


def _extrapolated(
    secant: Callable[[Floats], tuple[Floats, Floats]], step: Floats, absent: Floats
) -> Floats:
    """Quarter the step until Richardson's estimates agree, and keep each row's best."""
    best, least = np.full(absent.shape, np.nan), np.where(absent, 0, np.inf)
    wider, earlier, settled = secant(step)[0], np.nan, absent.copy()
    for _ in range(_MOST_STEPS):
        step = step / 4
        slope, noise = secant(step)
        estimate = slope + (slope - wider) / 15
        gap = np.abs(estimate - earlier)
        better = (gap + noise < least) & ~settled
        best, least = np.where(better, estimate, best), np.where(better, gap + noise, least)
        converged = better & (gap <= _SETTLED * np.abs(estimate) + 4 * noise)
        least[converged] = 0
        # Once rounding outweighs the best error so far, smaller steps can only do worse.
        settled |= converged | (noise > least)
        if settled.all():
            break
        wider, earlier = slope, estimate
    return np.where(least <= _TRUSTED * np.abs(best), best, np.nan)


def _secant(
    function: Callable[[Floats], Floats], x: Floats, extent: Extent | None, step: Floats
) -> tuple[Floats, Floats]:
    """The slope across each value, and how far rounding could move it."""
    left, right = x - step, x + step
    try:
        below, above = function(left), function(right)
    except LinformError:
        if extent is None:
            raise
        # A function that refuses values beyond the data is read on one side there.
        left = np.maximum(left, np.minimum(x, extent.low))
        right = np.minimum(right, np.maximum(x, extent.high))
        below, above = function(left), function(right)
    width = right - left
    return (above - below) / width, EPS * (np.abs(above) + np.abs(below)) / width


def _evaluate(scope: Scope, node: Node, column: str, x: Floats) -> Floats:
    """With the rows along the last axis."""
    table = Table({**scope.table.columns, column: x}, scope.table.index)
    return as_floats(computed(Scope(table, scope.states).value(node))).T
