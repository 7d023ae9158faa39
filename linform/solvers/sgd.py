"""Stochastic gradient descent."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf

import numpy as np

from linform.arrays import Floats
from linform.linalg.blocks import Block
from linform.linalg.factorization import with_response_row
from linform.progress import track
from linform.solvers.convergence import shortfall
from linform.solvers.problem import Problem
from linform.solvers.sampling import batches, draw
from linform.solvers.settings import check_count, check_number
from linform.solvers.solution import Solution
from linform.solvers.systems import Point
from linform.solvers.trace import Trace

_MOST_EPOCHS = 1000
_BATCHES_PER_EPOCH = 64
# The first epoch's steps add up to this, so it shrinks the error by about e to this power.
_FIRST_STRIDE = 4.0
# An epoch draws this many rows for each column, but no fewer rows and no more values than these.
_ROWS_PER_COLUMN = 5000
_LEAST_ROWS = 2**15
_MOST_CELLS = 2**23
# An exact fit is measured as if this share of the response's squares were left over.
_LEAST_SSR = 1e-14
# With no factor the excess is estimated from the slope, which understates it.
_CAUTION = 20


@dataclass(frozen=True)
class StochasticGradientDescent:
    """Mini-batch descent over shuffled rows, until E_in is within ``tol`` of its minimum.

    The step size needs no tuning. It falls to zero within each epoch, never overshoots on
    its own batch, and is halved after an epoch that did not help. The coefficients can end
    several standard errors from the least-squares ones, and then the fit gives no inference.

    Parameters
    ----------
    batch_size : int, optional
        The rows in each step. By default a 64th of an epoch.
    max_iter : int, optional
        Stop after this many epochs. An epoch is all rows, or a fresh random sample of them
        where there are many more than the columns need.
    tol : float
        The share by which E_in may exceed its minimum.
    seed : int
        The same seed gives the same fit of the same data.

    Examples
    --------
    >>> model = lf.ols("price ~ size + bedrooms", houses)
    >>> model.fit(lf.StochasticGradientDescent(seed=1)).e_in < 1.001 * model.fit().e_in
    True
    """

    batch_size: int | None = None
    max_iter: int | None = None
    tol: float = 5e-4
    seed: int | None = 0

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size, 1)
        check_count("max_iter", self.max_iter, 0)
        check_number("tol", self.tol, none=False)
        check_count("seed", self.seed, 0)

    def solve(self, problem: Problem) -> Solution:
        """Run epochs, and keep each one that lowers the cost."""
        system, trace, rng = problem.system, Trace(problem), np.random.default_rng(self.seed)
        precondition, share = _preconditioner(problem), _share_per_epoch(problem)
        point = system.at(np.zeros(problem.n_columns))
        trace.add(point.working, point.ssr)
        stride, gap = _FIRST_STRIDE, _gap(problem, point, trace.ssrs[0])
        epochs = range(_MOST_EPOCHS if self.max_iter is None else self.max_iter)
        for _ in track(epochs, "Stochastic gradient descent", self.max_iter):
            if gap <= self.tol:
                break
            working = point.working
            if (sample := draw(problem.rows, share, rng)) is not None:
                size = self.batch_size or ceil(len(sample) / _BATCHES_PER_EPOCH)
                n_batches = ceil(len(sample) / size)
                for number, batch in enumerate(batches(sample, size, rng)):
                    rate = 2 * stride / share * (1 - (number + 0.5) / n_batches)
                    working = _step(problem, working, batch, precondition, rate)
            trial = system.at(working)
            if trial.ssr < point.ssr:
                point, gap = trial, _gap(problem, trial, trace.ssrs[0])
                stride = min(1.1 * stride, _FIRST_STRIDE)
            else:
                stride /= 2
            trace.add(point.working, point.ssr)
        if gap <= self.tol:
            return trace.solution(point.working, ())
        notes = shortfall(
            "Stochastic gradient descent",
            trace.n_iter,
            f"E_in is about {100 * gap:.2g}% above its minimum",
            None if self.max_iter is None else "max_iter",
            f'Raise tol, or use method="{"lsmr" if problem.is_wide else "qr"}".',
        )
        return trace.solution(point.working, notes)


def _step(
    problem: Problem,
    working: Floats,
    batch: Block,
    precondition: Callable[[Floats], Floats],
    rate: float,
) -> Floats:
    coding = problem.rows.layout.coding
    products = np.zeros(batch.n_features)
    batch.add_products(products, batch.weigh(batch.times(coding @ np.append(-working, 1.0))))
    downhill = coding.transposed_times(products)[:-1]
    direction = precondition(downhill)
    image = batch.times(coding @ np.append(direction, 0.0))
    curvature = batch.weigh(image) @ image
    if not curvature > 0:
        return working
    # Stopping at the batch's own minimum keeps a row of high leverage from throwing it far.
    moved: Floats = working + min(rate, (downhill @ direction) / curvature) * direction
    return moved


def _preconditioner(problem: Problem) -> Callable[[Floats], Floats]:
    """Steps are taken on orthonormal columns or, with no factor, on columns of unit norm."""
    if problem.is_wide:
        norms = problem.system.norms
        reciprocals = np.where(norms > 0, norms, inf) ** -2.0
        return lambda downhill: downhill * reciprocals
    factorization = problem.factorization
    root = factorization.conditioner.to_working(with_response_row(factorization.inverse)).high[:-1]
    return lambda downhill: root @ (downhill @ root)


def _share_per_epoch(problem: Problem) -> float:
    layout = problem.rows.layout
    wanted = max(_ROWS_PER_COLUMN * problem.n_columns, _LEAST_ROWS)
    return min(wanted, _MOST_CELLS // (layout.n_features - layout.ones), len(problem.rows)) / len(
        problem.rows
    )


def _gap(problem: Problem, point: Point, first_ssr: float) -> float:
    """The share by which the point's SSR exceeds the least."""
    if problem.is_wide:
        excess = _CAUTION * float(point.downhill @ _preconditioner(problem)(point.downhill))
        least = point.ssr
    else:
        excess = problem.excess(Solution(point.working, working=point.working))
        least = problem.factorization.ssr
    return excess / max(least, _LEAST_SSR * first_ssr) if excess and first_ssr else 0.0
