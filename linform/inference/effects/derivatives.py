"""The derivative of an expression with respect to one column, by the chain rule.

At a corner it is the mean of the slopes on either side. A step counts as flat.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linform.arrays import Floats
from linform.expressions.deferred import Deferred
from linform.expressions.functions import COMPARISONS
from linform.expressions.nodes import Call, Column, Constant, Learned, Node, Pure, varies
from linform.expressions.operands import numbers
from linform.expressions.scope import Scope
from linform.expressions.states import States
from linform.inference.effects import basis_derivatives
from linform.inference.effects.differences import Extent, differenced

#: From a call's arguments to its derivative with respect to one of them.
Partial = Callable[..., Any]


def _exceeds(a: Floats, b: Floats) -> Floats:
    share: Floats = np.heaviside(a - b, 0.5)
    return share


def _constant(value: float) -> tuple[Partial]:
    return (lambda *_: value,)


_POWER = (
    lambda a, b: np.where(b == 0, 0, b * a ** (b - 1)),
    lambda a, b: np.where(a == 0, 0, a**b * np.log(a)),
)
_PARTIALS: dict[str, tuple[Partial, ...]] = {
    "add": _constant(1) * 2,
    "subtract": _constant(1) + _constant(-1),
    "multiply": (lambda a, b: b, lambda a, b: a),
    "divide": (lambda a, b: 1 / b, lambda a, b: -a / b / b),
    "remainder": (lambda a, b: 1, lambda a, b: -(a // b)),
    "hypot": (lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b)),
    **dict.fromkeys(["power", "float_power"], _POWER),
    "maximum": (_exceeds, lambda a, b: _exceeds(b, a)),
    "minimum": (lambda a, b: _exceeds(b, a), _exceeds),
    "fillna": (lambda a, b: ~np.isnan(a), lambda a, b: np.isnan(a)),
    "where": (lambda *_: 0, lambda test, a, b: test != 0, lambda test, a, b: test == 0),
    "absolute": (np.sign,),
    "negative": _constant(-1),
    "square": (lambda a: 2 * a,),
    "reciprocal": (lambda a: -1 / a / a,),
    "sqrt": (lambda a: 0.5 / np.sqrt(a),),
    "cbrt": (lambda a: np.cbrt(a) ** -2 / 3,),
    "exp": (np.exp,),
    "expm1": (np.exp,),
    "log": (lambda a: 1 / a,),
    "log1p": (lambda a: 1 / (1 + a),),
    "log2": (lambda a: 1 / (a * np.log(2)),),
    "log10": (lambda a: 1 / (a * np.log(10)),),
    "sin": (np.cos,),
    "cos": (lambda a: -np.sin(a),),
    "tanh": (lambda a: np.cosh(a) ** -2,),
    "arctan": (lambda a: 1 / (1 + a * a),),
    "arcsinh": (lambda a: 1 / np.hypot(1, a),),
}
# Calls that only change the unit of their first argument. Whole days stand for a trend per day.
_UNITS = {"dt.total_seconds": 86400.0} | dict.fromkeys(
    ["positive", "values", "astype", "dt.days", "dt.dayofyear", "dt.day_of_year"], 1.0
)
_STEPS = {
    *COMPARISONS,
    *("floor", "ceil", "trunc", "rint", "round", "sign", "heaviside", "floor_divide", "invert"),
    *("cut", "digitize", "map", "isin", "between", "isna", "notna", "isfinite"),
}
_STEP_FAMILIES = ("dt.", "str.", "logical_", "bitwise_")


@dataclass(frozen=True, eq=False)
class Rate(Node):
    """Stands for the derivative of another node."""

    of: Node


def moves(node: Node, column: str, states: States) -> bool:
    """Whether the node changes smoothly with the column, and not only in steps or not at all."""
    if not isinstance(node, Call) or not varies(node, states.values):
        return isinstance(node, Column) and node.name == column
    children = node.args if isinstance(node, Learned) else node.children
    return not _is_step(node, states) and any(moves(child, column, states) for child in children)


def _is_step(node: Call, states: States) -> bool:
    if isinstance(node, Learned):
        return node.name == "bs" and not states.values[node.text]["degree"]
    if not isinstance(node, Pure):
        return False
    if node.name == "astype":
        dtype = node.children[-1]
        return not (isinstance(dtype, Constant) and "float" in str(dtype.value).lower())
    return node.name not in _UNITS and (node.name in _STEPS or node.name.startswith(_STEP_FAMILIES))


@dataclass(frozen=True, eq=False)
class Differentiator:
    """Works on one table. ``extent`` guides the steps for a function that has no rule here."""

    scope: Scope
    column: str
    extent: Extent | None

    def finite(self, node: Node) -> Deferred:
        """The derivative, which refuses any row where there is none."""
        where = numbers(self.scope.table.values(self.column))
        check = partial(_checked, self.column)
        return Deferred(check, (self.rate(node), where), f"The slope of {node.text}")

    def rate(self, node: Node) -> Any:
        """A number, or values that rows can index. The node must be one that ``moves``."""
        if not isinstance(node, Call):
            return 1.0
        if isinstance(node, Learned):
            state = self.scope.states.values[node.text]
            return self._chained(node, partial(basis_derivatives.RULES[node.name], state))
        if isinstance(node, Pure):
            if node.name in _UNITS:
                return Deferred(np.multiply, (self.rate(node.args[0]), _UNITS[node.name]))
            if node.name == "column":
                index = self.scope.setting(node.children[1])
                return Deferred(lambda rates: rates[:, index], (self.rate(node.args[0]),))
            if len(_PARTIALS.get(node.name, ())) == len(node.args) and not node.options:
                return self._chained(node, partial(_elementwise, _PARTIALS[node.name]))
        return differenced(self.scope, node, self.column, self.extent)

    def _chained(self, node: Call, rule: Callable[..., Floats]) -> Deferred:
        states = self.scope.states
        places = [place for place, arg in enumerate(node.args) if moves(arg, self.column, states)]
        rates = [self.rate(node.args[place]) for place in places]
        values = [numbers(self.scope.value(arg)) for arg in node.args]
        return Deferred(partial(_total, rule, places), (*rates, *values), node.text)


def _total(rule: Callable[..., Floats], places: list[int], *arrays: Any) -> Any:
    """``rule(place, rate, *values)`` is what the argument at that place contributes."""
    floats = [np.asarray(array, np.float64) for array in arrays]
    values = floats[len(places) :]
    return sum(rule(place, rate, *values) for place, rate in zip(places, floats, strict=False))


def _elementwise(partials: tuple[Partial, ...], place: int, rate: Floats, *values: Floats) -> Any:
    # What does not move contributes nothing, even to a function that is infinitely steep.
    local = partials[place](*values)
    shape = np.broadcast_shapes(*(value.shape for value in values))
    return np.broadcast_to(np.where((rate == 0) | (local == 0), 0.0, local * rate), shape)


def _checked(column: str, rates: Any, where: Floats) -> Floats:
    rates = np.asarray(rates) if np.ndim(rates) else np.full(len(where), rates)
    if not np.isfinite(rates).all():
        first = np.isfinite(rates).reshape(len(where), -1).all(axis=1).argmin()
        raise ValueError(
            f"it is infinite or undefined where {column} is {where[first]:.10g}. Choose other "
            "values with at="
        )
    return np.asarray(rates, np.float64)
