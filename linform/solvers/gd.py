"""Batch gradient descent.

The textbook rule diverges exactly when α ≥ 2/λ, where λ is the largest eigenvalue of ZᵀZ/N. With
weights, N is their sum. A step costs O(p²) through R, or two passes over the rows where there is
none. So from 450 columns the million steps allowed become fewer, down to 20,000.
"""

from dataclasses import dataclass, field, replace
from itertools import count
from math import floor, inf, log, log10
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from linform.arrays import EPS, Floats
from linform.errors import ConvergenceError, ConvergenceWarning, LinformError, counted
from linform.progress import track
from linform.solvers.iteration import (
    ACCEPTED_ERROR,
    DEFAULT_TOL,
    MOST_GROWTH,
    History,
    StoppingRule,
    direct_remedy,
    smallest_system,
)
from linform.solvers.problem import Problem
from linform.solvers.registry import register
from linform.solvers.settings import check_count, check_number, check_scaling
from linform.solvers.solution import Solution

# The most steps, and the most where each is costly: two passes over the rows, or a vast factor.
_MOST_STEPS, _MOST_COSTLY_STEPS = 1_000_000, 20_000
# Between the two, a run may read this many cells of the factor in all.
_MOST_CELLS = 2 * 10**11
# With momentum, a run takes about this many steps per unit of the condition number.
_STEPS_PER_CONDITION = 13
# The textbook rule's pace is judged over this many steps.
_CHECK_EVERY = 1000
# Up to this many columns, the largest eigenvalue comes from the whole matrix.
_FEW_COLUMNS = 100
# Past that it is iterated to this relative error, which the rate that is shown allows for.
_EIGENVALUE_TOL = 1e-5
# With no factor, the error is first estimated where the gradient is this share of its scale.
_FIRST_SLOPE = 1e-9


@register("gd")
@dataclass(frozen=True)
class GradientDescent:
    """Batch gradient descent on J = SSR/2N.

    With a learning rate α it follows the textbook rule θ ← θ − (α/N)·Zᵀ(Zθ − y), where Z is
    the design after ``scaling``. With none it centres and scales the columns in its own way,
    and takes steps of 1/λmax with Nesterov's momentum.

    A run gives six digits or raises ``ConvergenceError``, unless a limit of the caller's ends it.

    Parameters
    ----------
    learning_rate : float, optional
        Texts that descend on SSR/N have half this rate.
    scaling : {"standard", "range", "max", None}
        For the textbook rule: less the mean and over the sample SD, less the mean and over
        max − min, over the largest magnitude, or nothing. Only a model with an intercept is
        centred.
    max_iter : int, optional
        Stop after this many steps. With it, even a rate that diverges runs.
    tol : float
        Stop when each coefficient's relative error is known to be below this.
    cost_tol : float, optional
        The run has converged when J falls by less than this in one step.
    start : sequence or mapping, optional
        The first coefficients, in the data's own units like ``fit.params``. Zero by default.

    Examples
    --------
    >>> model = lf.ols("price ~ size + bedrooms", houses)
    >>> model.fit(lf.GradientDescent()).params.round(2).tolist()
    [89597.91, 139.21, -8738.02]
    >>> model.fit(lf.GradientDescent(learning_rate=0.3)).solution.converged
    True
    """

    learning_rate: float | None = None
    scaling: str | None = "standard"
    max_iter: int | None = None
    tol: float = DEFAULT_TOL
    cost_tol: float | None = None
    start: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_number("learning_rate", self.learning_rate, zero=False)
        check_scaling(self.scaling)
        check_count("max_iter", self.max_iter, 0)
        check_number("tol", self.tol, none=False)
        check_number("cost_tol", self.cost_tol)

    def solve(self, problem: Problem) -> Solution:
        """Descend until the error bound, or one of the caller's limits, says to stop."""
        rule = StoppingRule(problem, self.tol)
        if self.learning_rate is None:
            columns, history = problem.centered(), History()
        else:
            columns, history = problem.scaled(self.scaling), History(self.scaling)
        with np.errstate(all="ignore"):
            start = np.zeros(problem.n_columns) if self.start is None else self.start
            descent = _Descent(columns.starting_at(start), rule, history)
            if not np.isfinite(descent.ssr):
                raise LinformError("start is so large that its cost overflows. Start nearer.")
            if self.learning_rate is None:
                rate, remedy = 1 / (descent.curvature or 1.0), direct_remedy(problem)
            else:
                rate = float(self.learning_rate) / problem.total_weight
                curvature = descent.curvature / problem.total_weight
                if self.learning_rate * curvature >= 2:
                    return self._diverge(descent, rate, self._too_large(curvature))
                remedy = self._too_small(curvature)
            cut_by = self._run(descent, rate)
            if not problem.is_wide:
                descent.judge()
            if cut_by == "cost_tol":
                notes = self._shortfall_at_cost_tol(descent)
                solution = descent.history.solution(descent.problem, descent.theta, notes)
                return replace(solution, converged=True)
            notes = rule.verdict("Gradient descent", descent.history.n_iter, cut_by, remedy)
            return descent.history.solution(descent.problem, descent.theta, notes)

    def _run(self, descent: "_Descent", rate: float) -> str | None:
        """Take the steps. Give the setting that cut the run short, if one did."""
        problem, has_momentum = descent.problem, self.learning_rate is None
        may_give_up = self.max_iter is None and (has_momentum or self.cost_tol is None)
        weight = problem.total_weight
        for step in track(count(), "Gradient descent", self.max_iter):
            if descent.has_converged() and (self.tol or self.max_iter is None):
                break
            if step == self.max_iter:
                return "max_iter"
            if may_give_up and descent.is_too_slow(step, has_momentum):
                break
            fall = descent.step(rate, has_momentum) / 2 / weight
            # Momentum can overshoot, and a step that raises the cost is no sign of the minimum.
            if self.cost_tol is not None and (abs(fall) if has_momentum else fall) < self.cost_tol:
                return "cost_tol"
        return None

    def _diverge(self, descent: "_Descent", rate: float, message: str) -> Solution:
        """Refuse the rate or, given ``max_iter``, take the steps so that they can be drawn."""
        if self.max_iter is None:
            raise ConvergenceError(f"{message} With max_iter, the run is made all the same.")
        ceiling = MOST_GROWTH * descent.ssr
        for _ in track(range(self.max_iter), "Gradient descent", self.max_iter):
            if not descent.ssr < ceiling:
                break
            descent.step(rate, has_momentum=False)
        notes = (ConvergenceWarning(message),)
        return descent.history.solution(descent.problem, descent.theta, notes)

    def _shortfall_at_cost_tol(self, descent: "_Descent") -> tuple[ConvergenceWarning, ...]:
        if descent.rule.allows_inference:
            return ()
        message = (
            f"Gradient descent met cost_tol after {counted(descent.history.n_iter, 'iteration')}, "
            f"too far from least squares for standard errors: {descent.rule.state}. "
            "Lower cost_tol or leave it out."
        )
        return (ConvergenceWarning(message),)

    def _too_large(self, curvature: float) -> str:
        return (
            f"Gradient descent diverges at learning_rate={self.learning_rate:g}. The largest that "
            f"works with scaling={self.scaling!r} is {_just_below(2 / curvature)}. "
            f"Lower it{self._other_remedies}."
        )

    def _too_small(self, curvature: float) -> str:
        limit = f" (up to {_just_below(2 / curvature)})" if curvature else ""
        return (
            f"At learning_rate={self.learning_rate:g} it would take too long. Change it{limit}"
            f"{self._other_remedies}. With max_iter, a run comes back as it stands."
        )

    @property
    def _other_remedies(self) -> str:
        rescale = "" if self.scaling == "standard" else ', use scaling="standard",'
        return f"{rescale} or leave out learning_rate"


class _Descent:
    """A descent on ‖Aθ − b‖² under way.

    Whenever the iterate is judged, the problem's origin moves to it and ``theta`` starts again
    from zero. That changes no step, and keeps the late, small steps from being rounded away.
    """

    def __init__(self, problem: Problem, rule: StoppingRule, history: History) -> None:
        self.problem, self.rule, self.history = problem, rule, history
        self.theta = np.zeros(problem.n_columns)
        self._a, self._b, self._constant = smallest_system(problem)
        self._transposed = self._a.T
        self._evaluate()
        self.history.add(problem, self.theta, self.ssr)
        #: λmax of AᵀA.
        self.curvature = _largest_eigenvalue(self._a)
        self._last_step, self._last_downhill, self._steps_since_restart = self.theta, self.theta, 0
        self._next_judged = _FIRST_SLOPE if problem.is_wide else inf
        self._squares_at_check = self._squares
        affordable = 0 if problem.is_wide else _MOST_CELLS // problem.n_columns**2
        self._most_steps = min(max(affordable, _MOST_COSTLY_STEPS), _MOST_STEPS)

    @property
    def ssr(self) -> float:
        return self._squares + self._constant

    def step(self, rate: float, has_momentum: bool) -> float:
        """Take one step, and give the fall in SSR.

        With g = Aᵀ(b − Aθ), the plain step is rate·g. Nesterov's first carries on by k/(k + 3)
        of the last step, and takes g there. The count k restarts when a step has gone uphill
        (O'Donoghue and Candès, Adaptive restart for accelerated gradient schemes, 2015).
        """
        downhill = self._downhill
        change = rate * downhill
        if has_momentum:
            momentum = self._steps_since_restart / (self._steps_since_restart + 3)
            # The gradient is linear in θ, so the one ahead follows from the last two.
            ahead = downhill + momentum * (downhill - self._last_downhill)
            change = momentum * self._last_step + rate * ahead
            self._steps_since_restart = self._steps_since_restart + 1 if ahead @ change > 0 else 0
            self._last_step, self._last_downhill = change, downhill
        self.theta = self.theta + change
        self._evaluate()
        self.history.add(self.problem, self.theta, self.ssr)
        # A difference of the two SSRs would lose the fall in rounding.
        return float(change @ (downhill + self._downhill))

    def has_converged(self) -> bool:
        """Judge the iterate if it has come far enough since the last time."""
        if self.problem.is_wide:
            scale = self.curvature**0.5 * self.rule.response_norm
            slope = float(np.linalg.norm(self._downhill)) / (scale or 1.0)
            if slope > self._next_judged:
                return False
            # Momentum makes the slope dip now and then, so a hundredfold fall would not do.
            self._next_judged = max(slope / 1000, 10 * EPS)
            return self.judge()
        if self._squares**0.5 > self._next_judged:
            return False
        is_met = self.judge()
        self._next_judged = 0.0 if is_met else max(self._squares**0.5 / 10, self.rule.aim)
        return is_met

    def judge(self) -> bool:
        self.problem, self.theta = self.problem.after(self.theta), np.zeros(len(self.theta))
        self._b = smallest_system(self.problem)[1]
        self._evaluate()
        return self.rule.is_met(self.problem, self._b)

    def is_too_slow(self, step: int, has_momentum: bool) -> bool:
        """Whether it is plain by now that the run would need more than the most steps."""
        if step >= self._most_steps:
            return True
        if self.problem.is_wide or step % _CHECK_EVERY or not step:
            return False
        if has_momentum:
            if step > _CHECK_EVERY:
                return False
            values = np.linalg.svd(self._a[self.problem.independent], compute_uv=False)
            return bool(_STEPS_PER_CONDITION * values[0] > self._most_steps * values[-1])
        # Without momentum the error only ever falls more slowly, so the latest pace bounds it.
        before, self._squares_at_check = self._squares_at_check, self._squares
        if not 0 < self._squares < before:
            return True
        needed = log(self._squares) - 2 * log(ACCEPTED_ERROR * self.rule.response_norm)
        return needed * _CHECK_EVERY > (self._most_steps - step) * log(before / self._squares)

    def _evaluate(self) -> None:
        residuals = self._b - self._a @ self.theta
        self._squares = float(residuals @ residuals)
        self._downhill: Floats = self._transposed @ residuals


def _largest_eigenvalue(a: Any) -> float:
    """Of AᵀA, for a matrix or an operator."""
    size = a.shape[1]
    if size <= _FEW_COLUMNS:
        return float(np.linalg.eigvalsh([a.T @ (a @ unit) for unit in np.eye(size)])[-1])
    square = LinearOperator((size, size), lambda theta: a.T @ (a @ theta), dtype=float)
    first = np.random.default_rng(0).standard_normal(size)
    return float(eigsh(square, 1, which="LA", v0=first, tol=_EIGENVALUE_TOL)[0][0])


def _just_below(limit: float) -> str:
    """Three digits, rounded down so that the rate shown does work."""
    unit = 10.0 ** (floor(log10(limit)) - 2)
    return f"{floor(limit * (1 - _EIGENVALUE_TOL) / unit) * unit:.3g}"
