"""From a logged response back to the column's own units.

If log(y + c) = m + e, then E[y] = exp(m) E[exp(e)] - c. Duan's (1983) smearing factor estimates
E[exp(e)] by its weighted mean over the fitted rows' residuals, whatever their distribution.
A quantile needs no such factor, so the bounds for a new observation are only transformed back.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import log

import numpy as np

from linform.arrays import Floats
from linform.data.columns import as_floats
from linform.design.design import Design
from linform.design.part import Part
from linform.errors import LinformError, check_choice
from linform.expressions.nodes import Column, Node, Pure, constant_value
from linform.inference.estimate import Estimate
from linform.linalg.projection import Residuals

_LOG_OF_BASE = {"log": 1.0, "log1p": 1.0, "log2": log(2), "log10": log(10)}


@dataclass(frozen=True)
class Retransformation:
    """The way back from the response ``log(column + shift) / log_of_base``."""

    column: str
    log_of_base: float
    shift: float
    smearing: float = 1.0

    @classmethod
    def of(cls, estimate: Estimate, scale: str) -> "Retransformation | None":
        """None if results on this scale are the model's own."""
        back = retransformation_of(estimate.design, scale)
        if back is None:
            return None
        if (smearing := estimate.once(smearing_factor)) is None:
            raise LinformError(
                'scale="response" needs the smearing factor of the residuals, which this fit was '
                "saved without. Fit the model again."
            )
        return replace(back, smearing=smearing)

    def ratios(self, residuals: Floats) -> Floats:
        """exp(e), whose mean over the fitted rows is the smearing factor."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_of_base * residuals)

    def quantile(self, logged: Floats) -> Floats:
        """The inverse of the logarithm."""
        with np.errstate(over="ignore"):
            if self.shift == 1:
                return np.expm1(self.log_of_base * logged)
            return np.exp(self.log_of_base * logged) - self.shift

    def mean(self, logged: Floats) -> Floats:
        """The column's mean, where the logarithm has this mean."""
        return self.quantile(logged + log(self.smearing) / self.log_of_base)

    def slope(self, logged: Floats) -> Floats:
        """The derivative of `mean`, which scales a standard error by the delta method."""
        return self.log_of_base * self.smearing * self.ratios(logged)

    def observed(self, part: Part) -> Floats:
        """The column itself."""
        return as_floats(part.column(self.column))


def retransformation_of(design: Design, scale: str = "response") -> Retransformation | None:
    """`Retransformation.of`, with a smearing factor of 1."""
    check_choice("scale", scale, ("model", "response"))
    if scale == "model" or isinstance(design.response.node, Column):
        return None
    if (back := _inverse(design.response.node)) is None:
        raise LinformError(
            'scale="response" undoes the log, log2, log10 or log1p of a column, and the response '
            f"is {design.response.code}. Leave scale out, or add what should be predicted to the "
            "data as a column of its own."
        )
    return back


def smearing_factor(estimate: Estimate) -> float | None:
    """None if the response is no logarithm, or a loaded fit was saved without the factor."""
    if estimate.origin is None:
        return estimate.saved_smearing
    if (back := _inverse(estimate.design.response.node)) is None:
        return None
    total = estimate.rows.reduce(partial(_ratio_sum, back=back, residuals=estimate.residuals))
    return total / estimate.response.weight


def _ratio_sum(part: Part, back: Retransformation, residuals: Residuals) -> float:
    ratios = back.ratios(part.collect(residuals.residuals, residuals.blocks))
    if part.weights is None:
        return float(ratios.sum())
    counts = part.weights > 0
    return float(ratios[counts] @ part.weights[counts])


def _inverse(response: Node) -> Retransformation | None:
    """For the logarithm of a column, or of a column plus a number."""
    if not (isinstance(response, Pure) and response.name in _LOG_OF_BASE):
        return None
    argument, shift = response.args[0], float(response.name == "log1p")
    if isinstance(argument, Pure) and argument.name == "add":
        for term, other in (argument.args, argument.args[::-1]):
            if isinstance(number := constant_value(other), int | float):
                argument, shift = term, shift + number
    if not isinstance(argument, Column):
        return None
    return Retransformation(argument.name, _LOG_OF_BASE[response.name], shift)
