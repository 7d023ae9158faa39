"""Leave-one-out errors of least squares in closed form: ``residual / (1 - leverage)``."""

from functools import partial

import numpy as np

from linform.arrays import Indices
from linform.design.parts import TablePart
from linform.inference.diagnostics.row_influence import RowInfluence
from linform.inference.estimate import estimate_fit, problem_of
from linform.inference.statistics import e_in
from linform.inference.totals import Totals, totals_of
from linform.solvers import Solver
from linform.validation.held_out import HeldOut
from linform.validation.samples import Sample, within


def leave_one_out(sample: Sample, solver: Solver, excluded: Indices) -> HeldOut:
    rows = sample.rows
    estimate = estimate_fit(rows, problem_of(rows), solver)
    # The spread of squared errors has fourth powers, which could overflow in the data's units.
    unit = e_in(estimate) or 1.0
    tally = partial(_tally, influence=RowInfluence.of(estimate), excluded=excluded, unit=unit)
    squares, unscored = rows.reduce(tally, _merged)
    count = int(squares.weight)
    squared, spread = unit * squares.mean * count, unit * squares.centered**0.5
    return HeldOut(estimate, squared, count, count, spread, unscored)


def _tally(
    part: TablePart, influence: RowInfluence, excluded: Indices, unit: float
) -> tuple[Totals, Indices]:
    (errors,) = influence.collect(part, ["resid_press"])
    errors[within(part, excluded)] = np.nan
    unscored = np.flatnonzero(np.isnan(errors))
    return totals_of(np.square(np.delete(errors, unscored)) / unit, None), part.start + unscored


def _merged(a: tuple[Totals, Indices], b: tuple[Totals, Indices]) -> tuple[Totals, Indices]:
    return a[0].merged(b[0]), np.concatenate([a[1], b[1]])
