"""Derivatives of the transforms that learn a state.

Each rule takes the state, the place of one argument, that argument's own derivative, and the
values of all arguments. It gives that argument's contribution to every column.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from linform.arrays import Floats
from linform.expressions import orthogonal, splines
from linform.expressions.functions import exponents

State = Mapping[str, Any]


def _rescaled(state: State, place: int, rate: Floats, x: Floats) -> Floats:
    return np.broadcast_to(rate / state["sd"], x.shape)


def _orthogonal(state: State, place: int, rate: Floats, *variables: Floats) -> Floats:
    powers = np.array(exponents(len(variables), state["degree"]))
    product = rate
    for number, (x, own) in enumerate(zip(variables, state["variables"], strict=True)):
        values = orthogonal.evaluate({"degree": state["degree"], "variables": [own]}, x).T
        table = np.vstack([np.ones(len(x)), values])
        if number == place:
            table = _recurrence(table, x, own)
        product = product * table[powers[:, number]]
    return product.T


def _recurrence(table: Floats, x: Floats, own: State) -> Floats:
    """The three-term recurrence, differentiated. Inside it the constant has unit norm."""
    alphas, betas = own["alphas"], own["betas"]
    rates = np.zeros(table.shape)
    for k, beta in enumerate(betas):
        rates[k + 1] = own["count"] ** -0.5
        if k:
            shifted = x - own["origin"] - alphas[k]
            rates[k + 1] = table[k] + shifted * rates[k] - betas[k - 1] * rates[k - 1]
        rates[k + 1] /= beta
    return rates


def _b_spline(state: State, place: int, rate: Floats, x: Floats) -> Floats:
    from scipy.interpolate import BSpline

    knots, degree = state["knots"], state["degree"]
    padded = np.pad(knots, degree, mode="edge")
    columns = np.eye(len(padded) - degree - 1)[:, 0 if state["include_intercept"] else 1 :]
    spline = BSpline(padded, columns, degree)
    # Just inside the bounds, which further knots may share.
    x = np.clip(x, knots[0], np.nextafter(knots[-1], -np.inf))
    slopes = spline(x, 1)
    on_knot = np.isin(x, knots) & (x > knots[0])
    if on_knot.any():
        slopes[on_knot] = (slopes[on_knot] + spline(np.nextafter(x[on_knot], -np.inf), 1)) / 2
    return _times(slopes, rate)


def _cubic_spline(state: State, place: int, rate: Floats, x: Floats) -> Floats:
    """Each column is the cubic spline that is 1 at one knot and 0 at the others."""
    from scipy.interpolate import CubicSpline

    knots = state["knots"]
    if state["cyclic"]:
        columns = np.eye(len(knots) - 1)[np.arange(len(knots)) % (len(knots) - 1)]
        return _times(CubicSpline(knots, columns, bc_type="periodic")(x, 1), rate)
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    return _times(spline(np.clip(x, knots[0], knots[-1]), 1), rate)


def _tensor(state: State, place: int, rate: Floats, *bases: Floats) -> Floats:
    moved = np.broadcast_to(rate, bases[place].shape)
    return splines.tensor(state, *bases[:place], moved, *bases[place + 1 :])


def _times(columns: Floats, rate: Floats) -> Floats:
    product: Floats = columns * np.reshape(rate, (-1, 1))
    return product


RULES: dict[str, Callable[..., Floats]] = {
    "center": _rescaled,
    "standardize": _rescaled,
    "poly": _orthogonal,
    "bs": _b_spline,
    "cr": _cubic_spline,
    "cc": _cubic_spline,
    "te": _tensor,
}
