"""All that a fit knows before a covariance is chosen. Degrees of freedom are counted only here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import nan
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from linform.arrays import Floats, Mask
from linform.design.absorption import Absorbed
from linform.design.design import Design
from linform.design.model_frame import NO_GAPS, Gaps
from linform.design.nesting import nested_factors
from linform.design.part import Part
from linform.design.rows import Rows
from linform.design.unseen import LevelWeights
from linform.errors import LinformError, LinformWarning
from linform.inference import caveats, rank
from linform.linalg.dummy_regression import DummyRegression
from linform.linalg.least_squares import LeastSquares
from linform.linalg.moments import Moments
from linform.linalg.null_vector import random_null_vector
from linform.linalg.predictor import Predictor, residuals_at
from linform.linalg.projection import Residuals
from linform.linalg.response import effects_about_mean, response_moments, spans_constant
from linform.linalg.two_stage import TwoStages
from linform.solvers import Problem, Solution
from linform.solvers.problem import measure
from linform.solvers.solution import TOLERATED_DISTANCE

T = TypeVar("T")

_PROMISED_DIGITS = 9


def residual_df(nobs: Any, n_parameters: Any) -> Any:
    """For one fit, or for an array of groups."""
    return nobs - n_parameters


class SumsOfSquares(ABC):
    """All that R², the likelihood and the classical F test need. An `Estimate` knows much more."""

    nobs: int
    ssr: float
    response: Moments
    has_constant: bool

    @property
    @abstractmethod
    def n_parameters(self) -> float:
        """How many parameters were estimated. Every count of degrees of freedom starts here."""

    @property
    @abstractmethod
    def log_weight_sum(self) -> float:
        """The sum of the positive weights' logarithms."""

    @property
    def is_least_squares(self) -> bool:
        """Whether no other coefficients have a smaller ``ssr``."""
        return True

    @property
    def baseline_parameters(self) -> int:
        """Those of the model that F tests against: a constant, any absorbed effects, or nothing."""
        return int(self.has_constant)

    @property
    def baseline_ssr(self) -> float:
        return self.tss

    @property
    def df_model(self) -> float:
        return self.n_parameters - self.baseline_parameters

    @property
    def df_resid(self) -> float:
        df: float = residual_df(self.nobs, self.n_parameters)
        return df

    @property
    def scale(self) -> float:
        """s² = SSR / df_resid."""
        return self.ssr / self.df_resid if self.df_resid > 0 else nan

    @property
    def tss(self) -> float:
        """The sum of squares that there is to explain: centred if the columns span a constant."""
        return float(self.response.centered if self.has_constant else self.response.uncentered)


@dataclass(frozen=True, eq=False)
class GroupSums(SumsOfSquares):
    """Those of a group that was solved in a batch, and so has no factorisation of its own."""

    nobs: int
    ssr: float
    response: Moments
    has_constant: bool
    rank: int
    log_weights: float

    @property
    def n_parameters(self) -> float:
        return self.rank

    @property
    def log_weight_sum(self) -> float:
        return self.log_weights


@dataclass(frozen=True, eq=False)
class Estimate(SumsOfSquares):
    """A solution with its sums of squares and degrees of freedom. It decides whether
    least-squares inference is valid.

    It is plain data but for ``origin``. The rest is derived on first use.

    Attributes
    ----------
    method
        The solver, as the summary names it.
    factored
        None for a design too wide to factor. Read it as `least_squares`.
    response
        The response's mean and sum of squares, and the sum of the weights.
    excess
        How far ``ssr`` lies above the least possible.
    weights
        The weight column's name in the tables, or None.
    given_notes
        What the rows and the solver had to say. `notes` adds what follows from the numbers.
    weightless
        How many complete rows have zero weight, and so are not among ``nobs``.
    log_weights
        The sum of the positive weights' logarithms, where it is known without a pass.
    null_vector
        For a design too wide to factor whose columns are dependent: see `random_null_vector`.
    singletons, within_tss, explained
        Under absorbed effects: the rows dropped for being alone in a level, the SSR of the effects
        alone, and `Absorbed.explained`.
    saved_smearing, saved_level_weights
        What a loaded fit cannot work out from its rows, if the file had it.
    stages, joint_design
        After two stages, unless the fit was loaded: the small problem, and the design that has the
        instruments' columns too. ``factored`` is then a `SecondStage`.
    origin
        None in a loaded fit. Read it as `rows`.
    """

    design: Design
    solution: Solution
    method: str
    factored: LeastSquares | None
    response: Moments
    nobs: int
    ssr: float
    has_constant: bool
    excess: float = 0.0
    weights: str | None = None
    given_notes: tuple[LinformWarning, ...] = ()
    gaps: Gaps = NO_GAPS
    weightless: int = 0
    log_weights: float | None = None
    null_vector: Floats | None = None
    singletons: int = 0
    within_tss: float | None = None
    explained: Mapping[int, str | None] = field(default_factory=dict)
    saved_smearing: float | None = None
    saved_level_weights: LevelWeights | None = None
    stages: TwoStages | None = None
    joint_design: Design | None = None
    origin: Rows | None = None

    @classmethod
    def of(
        cls,
        rows: Rows,
        problem: Problem,
        solution: Solution,
        method: str,
        absorbed: Absorbed | None = None,
    ) -> "Estimate":
        """Check a solver's answer, and measure how well it fits."""
        solution, measured = measure(problem, solution)
        least_squares, null = None if problem.is_wide else rows.least_squares(), None
        notes = (*rows.notes, *solution.notes)
        if least_squares is None:
            is_open = solution.converged and not solution.predicts_everywhere
            if null := random_null_vector(rows) if is_open else None:
                notes += (caveats.wide_rank_note(rows.design, null.involved, rows.nobs),)
        elif len(least_squares.dependent) and np.isnan(solution.coef).any():
            least_squares, solution = rank.leave_out_references(
                rows.design, least_squares, solution
            )
        gram = None if least_squares is None else rows.gram
        return cls(
            design=rows.design,
            solution=solution,
            method=solution.description or method,
            factored=least_squares,
            response=absorbed.response if absorbed else response_moments(rows, gram),
            nobs=rows.nobs,
            ssr=measured.ssr,
            has_constant=bool(absorbed) or spans_constant(rows, least_squares),
            excess=measured.excess,
            weights=rows.weights,
            given_notes=notes,
            gaps=rows.gaps,
            weightless=len(rows) - rows.nobs,
            null_vector=None if null is None else null.vector,
            singletons=rows.counts.singletons if rows.counts else 0,
            within_tss=float(rows.gram[-1, -1]) if absorbed else None,
            explained=absorbed.explained if absorbed else {},
            origin=rows,
        )

    @property
    def rows(self) -> Rows:
        if self.origin is None:
            raise LinformError(
                "This needs the rows that the model was fitted to, and a loaded fit has none. "
                "Fit the model again on the data, or pass the rows to predict, get_prediction "
                "or score."
            )
        return self.origin

    def on_joint_rows(self) -> "Estimate":
        """After two stages: the same estimate, with ``rows`` on which its scores can be formed."""
        rows = self.rows
        assert self.joint_design
        return replace(self, origin=replace(rows, design=self.joint_design))

    def require_one_stage(self, task: str, instead: str) -> None:
        """Refuse, after two stages, what holds only for least squares on the actual columns."""
        if self.design.instruments:
            raise LinformError(
                f"{task} is defined for least squares, and not after two stages, whose "
                f"coefficients do not minimise the squared residuals. {instead}"
            )

    @property
    def is_wide(self) -> bool:
        return self.factored is None

    @property
    def has_df(self) -> bool:
        """Whether the degrees of freedom are known: from the rank, or from the solver."""
        return not self.is_wide or self.solution.effective_df is not None

    @property
    def least_squares(self) -> LeastSquares:
        if self.factored is None:
            raise LinformError(caveats.too_wide(len(self.coef), self.nobs))
        return self.factored

    @property
    def coef(self) -> Floats:
        return self.solution.coef

    @property
    def centred_coef(self) -> Floats:
        """The same fitted function on the centred columns, where it can be evaluated accurately."""
        assert self.solution.centred is not None
        return self.solution.centred

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def weight_column(self) -> str | None:
        """The caller's name for the weights. None if there are none, or they came as values."""
        return None if self.weights is None or self.weights.startswith("<weights") else self.weights

    @property
    def rank(self) -> int:
        """The number of independent columns."""
        return self.least_squares.rank

    @property
    def n_parameters(self) -> float:
        effective = self.solution.effective_df
        return self.absorbed_rank + (self.rank if effective is None else effective)

    @property
    def absorbed_rank(self) -> int:
        effects = self.design.effects
        return 0 if effects is None else effects.space.rank

    @property
    def baseline_parameters(self) -> int:
        return self.absorbed_rank or int(self.has_constant)

    @property
    def baseline_ssr(self) -> float:
        return self.tss if self.within_tss is None else self.within_tss

    @property
    def columns_span_constant(self) -> bool:
        """Whether the constant is among the columns, and not among the absorbed effects."""
        return self.has_constant and not self.design.absorbed

    @property
    def is_least_squares(self) -> bool:
        return self.solution.exact and not self.design.instruments

    def df_resid_given(self, rows: Rows, clusters: Sequence[object]) -> float:
        """N - k in the small-sample factor of errors clustered by these groupings of ``rows``.

        An absorbed factor that is nested in the clusters is not counted: G - 1 allows for it.
        """
        if self.design.effects is None:
            return self.df_resid
        space = self.design.effects.space
        assert isinstance(space, DummyRegression)  # only a loaded fit has less
        counted = np.flatnonzero(np.logical_not(nested_factors(rows, clusters))).tolist()
        return self.df_resid + space.rank - max(space.rank_of(counted), 1)

    @property
    def least_ssr(self) -> float:
        """The exact solution's SSR, which ``ssr`` exceeds if the solver stopped short or shrank."""
        return float(self.least_squares.ssr[0])

    @cached_property
    def log_weight_sum(self) -> float:
        if self.log_weights is not None:
            return self.log_weights
        return self.rows.reduce(_log_weight_sum) if self.weighted else 0.0

    @cached_property
    def effects(self) -> Floats:
        """Qᵀy, where y is less some constant if the columns span one."""
        rows = self.origin if self.columns_span_constant and not self.stages else None
        return effects_about_mean(self.least_squares, self.response, rows)

    @cached_property
    def residuals(self) -> Residuals:
        """Of the solver's own answer, which may fall short of least squares."""
        return residuals_at(self.design.layout, self.factored, self.centred_coef)

    @cached_property
    def predictor(self) -> Predictor:
        least_squares = self.factored
        predictor = Predictor.of(self.design.layout, least_squares, self.centred_coef)
        if self.design.absorbed and not self.solution.predicts_everywhere:
            predictor = replace(predictor, checks_levels=True)
        if self.null_vector is not None:
            return predictor.orthogonal_to(self.null_vector)
        if least_squares is None or least_squares.kept.all() or self.solution.predicts_everywhere:
            return predictor
        return predictor.where_determined(least_squares, self.nobs, self.response.weight)

    @cached_property
    def leaves_out(self) -> bool:
        """Whether dependent columns were left out, and have NaN for a coefficient."""
        return bool(np.count_nonzero(np.isnan(self.coef)))

    @cached_property
    def settled(self) -> Mask:
        """(d,): the dependencies that are read as if the formula had left their column out."""
        if not self.leaves_out:
            return np.zeros(len(self.least_squares.dependent), bool)
        return rank.settled_dependencies(self.design, self.least_squares)

    @cached_property
    def identified(self) -> Mask:
        """Which coefficients the data determine."""
        least_squares = self.least_squares
        if least_squares.rank == len(self.coef):
            return least_squares.kept
        is_open = least_squares.null_space[:, ~self.settled].any(axis=1)
        return np.asarray(~is_open & ~np.isnan(self.coef))

    @cached_property
    def withheld(self) -> str | None:
        """Why there are no standard errors or tests, if there are none."""
        if not self.solution.has_inference:
            return caveats.SHRUNK
        if self.is_wide:
            return caveats.too_wide(len(self.coef), self.nobs)
        if (df := self.df_resid) <= 0:
            return caveats.NO_ROW_LEFT
        noise = self.least_ssr / df
        # No combination of the coefficients is off by more standard errors than √(excess/noise).
        if not self.excess <= TOLERATED_DISTANCE**2 * noise:
            return caveats.too_far(self.excess, noise)
        return None

    @cached_property
    def notes(self) -> tuple[LinformWarning, ...]:
        """Every warning about the fit."""
        notes, factored = list(self.given_notes), self.factored
        if factored is not None and not self.solution.predicts_everywhere:
            notes += caveats.rank_notes(
                self.design, factored, self.nobs, self.leaves_out, self.explained
            )
        if factored is not None and factored.digits < _PROMISED_DIGITS:
            notes.append(caveats.digits_note(factored.digits))
        if not self.tss and self.nobs > 1:
            notes.append(caveats.constant_note(self.design.response.code, self.response.mean))
        return tuple(notes)

    def labels(self) -> pd.Index:
        """The column names, as an index of the caller's own."""
        return self.design.index.view()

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


def _log_weight_sum(part: Part) -> float:
    return 0.0 if part.weights is None else float(np.log(part.weights[part.weights > 0]).sum())
