"""All that a fit knows before a covariance is chosen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import nan
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
import pandas as pd

from linform.arrays import Floats, Mask
from linform.errors import LinformError, LinformWarning
from linform.inference import caveats
from linform.inference.totals import (
    Totals,
    effects_about,
    log_weight_sum,
    response_totals,
    spans_constant,
)
from linform.linalg.factorization import Factorization
from linform.solvers import Problem, Solution, describe, resolve

if TYPE_CHECKING:
    from linform.design.design import Design
    from linform.design.observations import Observations

T = TypeVar("T")

# How many standard errors a solution may lie from least squares and keep its inference.
_TOLERATED_DISTANCE = 0.01
_PROMISED_DIGITS = 9
# A mean of this many standard deviations rounds away digits of the other effects.
_SWAMPING_MEAN = 1e4


@dataclass(frozen=True, eq=False)
class Estimate:
    """Plain data but for ``origin``. The rest is derived on first use.

    Attributes
    ----------
    method
        The solver, as the summary names it.
    factors
        None for a design too wide to factor. Read it as ``factorization``.
    excess
        How far ``ssr`` lies above the least possible.
    weights
        The weight column's name in the tables, or None.
    given_notes
        What the rows and the solver had to say. ``notes`` adds what follows from the numbers.
    weightless
        How many complete rows have zero weight, and so are not among ``nobs``.
    log_weights
        The sum of the positive weights' logarithms, where it is known without a pass.
    origin
        The problem, a picklable function that builds it, or None when the rows are gone.
    """

    design: "Design"
    solution: Solution
    method: str
    factors: Factorization | None
    totals: Totals
    nobs: int
    ssr: float
    has_constant: bool
    excess: float = 0.0
    weights: str | None = None
    given_notes: tuple[LinformWarning, ...] = ()
    dropped_counts: Mapping[str, int] = field(default_factory=dict)
    weightless: int = 0
    log_weights: float | None = None
    origin: Problem | Callable[[], Problem] | None = None

    @cached_property
    def problem(self) -> Problem:
        if self.origin is None:
            raise LinformError(
                "This needs the rows that the model was fitted to, and a loaded fit has none. "
                "Fit the model again on the data, or pass the rows to predict, get_prediction "
                "or score."
            )
        return self.origin if isinstance(self.origin, Problem) else self.origin()

    @property
    def rows(self) -> "Observations":
        return cast("Observations", self.problem.rows)

    @property
    def is_wide(self) -> bool:
        return self.factors is None

    @property
    def factorization(self) -> Factorization:
        if self.factors is None:
            raise LinformError(self.withheld)
        return self.factors

    @property
    def coef(self) -> Floats:
        return self.solution.coef

    @property
    def working(self) -> Floats:
        assert self.solution.working is not None
        return self.solution.working

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def weight_column(self) -> str | None:
        """The caller's name for the weights. None if there are none, or they came as values."""
        return None if self.weights is None or self.weights.startswith("<weights") else self.weights

    @property
    def rank(self) -> int:
        return self.factorization.rank

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @property
    def scale(self) -> float:
        return self.ssr / self.df_resid if self.df_resid > 0 else nan

    @property
    def tss(self) -> float:
        """The sum of squares that there is to explain: centred if the columns span a constant."""
        return self.totals.centered if self.has_constant else self.totals.uncentered

    @cached_property
    def log_weight_sum(self) -> float:
        if self.log_weights is not None:
            return self.log_weights
        return log_weight_sum(self.rows) if self.weighted else 0.0

    @cached_property
    def effects(self) -> Floats:
        """Qᵀ times the response less some constant, if the columns span one."""
        factors, totals = self.factorization, self.totals
        level = totals.mean - factors.layout.offset
        swamped = level * level * totals.weight > _SWAMPING_MEAN**2 * totals.centered
        if swamped and self.has_constant and self.origin is not None:
            return effects_about(self.rows, factors, level)
        return factors.working_effects

    @cached_property
    def leaves_out(self) -> bool:
        """Whether dependent columns were left out, so that the others are read without them."""
        return bool(np.isnan(self.coef).any())

    @cached_property
    def identified(self) -> Mask:
        factorization = self.factorization
        if factorization.rank == len(self.coef) or self.leaves_out:
            return factorization.kept
        return np.asarray(~factorization.public_null.any(axis=1))

    @cached_property
    def withheld(self) -> str | None:
        """Why there are no standard errors or tests, if there are none."""
        if self.is_wide:
            return caveats.too_wide(len(self.coef))
        if not self.solution.has_inference:
            return caveats.SHRUNK
        if self.df_resid <= 0:
            return caveats.NO_ROW_LEFT
        noise = self.factorization.ssr / self.df_resid
        # No combination of the coefficients is off by more standard errors than √(excess/noise).
        if not self.excess <= _TOLERATED_DISTANCE**2 * noise:
            return caveats.too_far(self.excess, noise)
        return None

    @cached_property
    def notes(self) -> tuple[LinformWarning, ...]:
        """Every warning about the fit."""
        notes = list(self.given_notes)
        if self.factors is not None and not self.solution.predicts_everywhere:
            notes += caveats.rank_notes(self.factors, self.design.names, self.nobs, self.leaves_out)
        if self.factors is not None and self.factors.digits < _PROMISED_DIGITS:
            notes.append(caveats.digits_note(self.factors.digits))
        if not self.tss and self.nobs > 1:
            notes.append(caveats.constant_note(self.design.response.code, self.totals.mean))
        return tuple(notes)

    def labels(self) -> pd.Index:
        """The column names, as an index of the caller's own."""
        return _index(tuple(self.design.names)).view()

    def once(self, compute: Callable[["Estimate"], T]) -> T:
        """What a function derives from this estimate, computed on the first request only."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return cast(T, self._derived[compute])

    @cached_property
    def _derived(self) -> dict[Callable[["Estimate"], Any], Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        # What was derived can be as large as the rows, and can be derived again.
        return {name: value for name, value in vars(self).items() if name != "_derived"}


def problem_of(rows: "Observations") -> Problem:
    design = rows.design
    return Problem(rows, design.names, design.intercept, design.widest)


def estimate_fit(rows: "Observations", problem: Problem, method: Any) -> Estimate:
    """Solve the problem by a solver or its name. The caller issues the ``notes``."""
    solver = resolve(method)
    solution = problem.completed(solver.solve(problem))
    factors = None if problem.is_wide else problem.factorization
    exact = factors is not None and solution.exact
    return Estimate(
        design=rows.design,
        solution=solution,
        method=describe(solver),
        factors=factors,
        totals=response_totals(rows, None if factors is None else rows.gram),
        nobs=rows.nobs,
        ssr=factors.ssr if factors is not None and exact else problem.ssr(solution),
        has_constant=spans_constant(rows, factors),
        excess=0.0 if factors is None or exact else problem.excess(solution),
        weights=rows.weights,
        given_notes=(*rows.notes, *solution.notes),
        dropped_counts=rows.dropped_counts,
        weightless=len(rows) - rows.nobs,
        origin=problem,
    )


@lru_cache(maxsize=8)
def _index(names: tuple[str, ...]) -> pd.Index:
    # Building an index of text costs a tenth of a small fit.
    return pd.Index(names)
