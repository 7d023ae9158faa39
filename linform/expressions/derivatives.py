"""The derivative of an expression by one column, in forward mode.

Slopes are carried up the expression by the chain rule. A function's own derivative is in
`PARTIALS`, and a transform's in its ``Transform``. A caller's function has none, so it is
differenced. A step counts as flat.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from inspect import signature
from typing import Any, TypeAlias

import numpy as np

from linform.arrays import EPS, Floats
from linform.data.columns import as_floats, kind_of
from linform.data.table import Table
from linform.errors import LinformError
from linform.expressions.evaluation import Scope, States
from linform.expressions.functions import COMPARISONS, PURE, TAKES_SETTINGS, exponents
from linform.expressions.nodes import Call, Column, Learned, Node, Pure, constant_value, varies
from linform.expressions.transforms import TRANSFORMS
from linform.expressions.values import Deferred, computed, numbers

Range: TypeAlias = tuple[float, float]

_FIRST_STEP = 2.0**-8
_MOST_STEPS = 40
# A row's differences are settled once they agree this well, and it has no slope if they never
# come within the looser bound.
_SETTLED, _TRUSTED = 1e-10, 1e-6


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


def chain_rule(partials: Iterable[Any], slopes: Iterable[Any]) -> Any:
    """The slope of f(a, b, ...): the sum of df/da times the slope of a, and so on.

    Each is a number, (rows,) or (rows, columns). A slope of None stands for zero. A zero in
    either factor makes its term zero, even if the other is infinite or undefined.
    """
    terms = []
    for local, slope in zip(partials, slopes, strict=False):
        if slope is not None:
            local, slope = _aligned(local, slope)
            term = local * slope
            if np.isnan(term).any():
                term = np.where((local == 0) | (slope == 0), 0.0, term)
            terms.append(term)
    return reduce(np.add, _aligned(*terms))


def has_slope(node: Node, column: str, states: States) -> bool:
    """Whether the node changes smoothly with the column, and not only in steps or not at all."""
    if not isinstance(node, Call) or not varies(node, states.values):
        return isinstance(node, Column) and node.name == column
    return not _is_step(node, states) and any(has_slope(x, column, states) for x in node.inputs)


def _is_step(node: Call, states: States) -> bool:
    if isinstance(node, Learned):
        return TRANSFORMS[node.name].is_step(states.values[node.text])
    if isinstance(node, Pure) and node.name == "astype":
        return "float" not in str(constant_value(node.children[-1])).lower()
    return isinstance(node, Pure) and node.name in STEPS


@dataclass(frozen=True, eq=False)
class Differentiator:
    """Slopes by one column, on one table.

    ``fitted`` is the column's range in the fitted rows, if known. It guides the differences.
    """

    scope: Scope
    column: str
    fitted: Range | None

    def finite_slope(self, node: Node) -> Deferred:
        """`slope`, refusing any row where there is none."""
        x = numbers(self.scope.table.values(self.column))
        check = partial(_require_finite, self.column)
        return Deferred(check, (self.slope(node), x), f"The slope of {node.text}")

    def slope(self, node: Node) -> Any:
        """Values that rows can index, in the node's own shape. None unless it `has_slope`."""
        if not has_slope(node, self.column, self.scope.states):
            return None
        if isinstance(node, Column):
            return np.broadcast_to(1.0, len(self.scope.table))
        if isinstance(node, Learned):
            state = self.scope.states.values[node.text]
            return self._by_rule(node, partial(_transform_slope, node.name, state))
        if not isinstance(node, Pure):
            return self._by_differences(node)
        if node.name in RESCALINGS:
            return Deferred(np.multiply, (self.slope(node.args[0]), RESCALINGS[node.name]))
        if node.name == "column":
            return PURE["column"](self.slope(node.args[0]), self.scope.setting(node.children[1]))
        return self._by_rule(node, partial(_function_slope, node.name, list(node.options)))

    def _by_rule(self, node: Call, rule: Callable[..., Floats]) -> Deferred:
        """The rule takes the values of the call's inputs, and their slopes, on a block of rows."""
        values = [self._value(node, child) for child in node.inputs]
        slopes = [self.slope(child) for child in node.inputs]

        def on_block(*arrays: Any) -> Floats:
            floats = [as_floats(x) if isinstance(x, np.ndarray) else x for x in arrays]
            return rule(floats[: len(values)], floats[len(values) :])

        return Deferred(on_block, (*values, *slopes), node.text)

    def _value(self, parent: Call, node: Node) -> Any:
        if varies(node, self.scope.states.values):
            return numbers(self.scope.value(node))
        value = self.scope.setting(node)
        if parent.name in TAKES_SETTINGS:
            return value
        return np.float64(np.nan if value is None else numbers(value))

    def _by_differences(self, node: Node) -> Floats:
        """NaN in a row where they do not settle."""
        given = self.scope.table.values(self.column)
        if kind_of(given) != "number":
            raise LinformError(
                f"linform cannot tell how {node.text} changes with {self.column}. Add it to the "
                "data as a column, fit on that, and ask for its slope."
            )
        value = computed(self.scope.value(node))
        if value.dtype.kind not in "fiu":
            return np.zeros(len(given))
        x, fitted = as_floats(given), self.fitted
        size = np.where(x == 0, 1, np.abs(x)) if fitted is None else fitted[1] - fitted[0] or 1.0
        secant = partial(_secant, partial(_evaluate, self.scope, node, self.column), x, fitted)
        with np.errstate(all="ignore"):
            # A row that has no value is not among those to be averaged.
            absent = np.isnan(as_floats(value).T) | np.isnan(x)
            slopes = extrapolated(secant, np.full(len(x), _FIRST_STEP) * size, absent)
        return np.where(np.isnan(x), 0, slopes).T


def _transform_slope(name: str, state: Any, values: Sequence[Any], slopes: Sequence[Any]) -> Any:
    derivative = TRANSFORMS[name].derivative
    assert derivative, "a transform needs a derivative, unless it is a step"
    moving = ((place, slope) for place, slope in enumerate(slopes) if slope is not None)
    return sum(derivative(state, place, slope, *values) for place, slope in moving)


def _function_slope(
    name: str, keywords: Sequence[str], values: Sequence[Any], slopes: Sequence[Any]
) -> Floats:
    """The last of the values, and of their slopes, were passed by these keywords."""
    rule, first = PARTIALS[name], len(values) - len(keywords)
    values = _aligned(*values)
    partials = rule(*values[:first], **dict(zip(keywords, values[first:], strict=True)))
    by_keyword = dict(zip(keywords, slopes[first:], strict=True))
    later = list(signature(rule).parameters)[first:]
    slope = chain_rule(partials, [*slopes[:first], *map(by_keyword.get, later)])
    # In x + matrix, all the columns share one slope.
    columns = (value for value in values if isinstance(value, np.ndarray))
    return np.broadcast_arrays(*_aligned(slope, *columns))[0]


def _aligned(*values: Any) -> Sequence[Any]:
    """Beside a matrix, a single column becomes (rows, 1)."""
    dimensions = [getattr(value, "ndim", 0) for value in values]
    if max(dimensions) < 2:
        return values
    pairs = zip(values, dimensions, strict=True)
    return [value[:, None] if ndim == 1 else value for value, ndim in pairs]


def _require_finite(column: str, slopes: Floats, x: Floats) -> Floats:
    if not np.isfinite(slopes).all():
        first = np.isfinite(slopes).reshape(len(x), -1).all(axis=1).argmin()
        raise ValueError(
            f"it is infinite or undefined where {column} is {x[first]:.10g}. Choose other "
            "values with at="
        )
    return slopes


def extrapolated(
    secant: Callable[[Floats], tuple[Floats, Floats]], step: Floats, absent: Floats
) -> Floats:
    """Quarter the step until Richardson's estimates agree, and keep each row's best.

    ``secant`` gives the slopes over a step and their rounding errors, and ``absent`` marks the rows
    to skip. A secant s(h) errs by about c h**2, so s(h) + (s(h) - s(4h)) / 15 is of the
    fourth order.
    """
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
    function: Callable[[Floats], Floats], x: Floats, fitted: Range | None, step: Floats
) -> tuple[Floats, Floats]:
    """The slope across each value, and how far rounding could move it."""
    left, right = x - step, x + step
    try:
        below, above = function(left), function(right)
    except LinformError:
        if fitted is None:
            raise
        # A function that refuses values beyond the data is read on one side there.
        left = np.maximum(left, np.minimum(x, fitted[0]))
        right = np.minimum(right, np.maximum(x, fitted[1]))
        below, above = function(left), function(right)
    width = right - left
    return (above - below) / width, EPS * (np.abs(above) + np.abs(below)) / width


def _evaluate(scope: Scope, node: Node, column: str, x: Floats) -> Floats:
    """With the rows along the last axis."""
    table = Table({**scope.table.columns, column: x}, scope.table.index)
    # The column's fitted type may be too coarse for a small step.
    types = {name: each for name, each in scope.states.types.items() if name != column}
    return as_floats(computed(Scope(table, States(scope.states.values, types=types)).value(node))).T
