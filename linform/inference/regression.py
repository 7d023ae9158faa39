"""One regression from top to bottom: a model's, or that of a group or a fold fitted alone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from linform.data.changes import compared_once
from linform.design.absorption import Absorbed, absorb, fitted_rows
from linform.design.instruments import first_stage_rows, joint_rows, own_absorbed, own_rows
from linform.design.rows import Rows
from linform.inference.covariance.choice import CLASSICAL, CovarianceChoice
from linform.inference.covariance.covariance import Covariance
from linform.inference.covariance.instrument_tests import check_sandwich
from linform.inference.estimate import Estimate
from linform.inference.two_stage import check_solver, instrumented
from linform.linalg.downdating import fold_grams
from linform.linalg.least_squares import LeastSquares
from linform.linalg.sampling import random_split
from linform.solvers import QR, Problem, Solver, describe
from linform.solvers.problem import FoldGrams


@compared_once()
def regress(
    rows: Rows, solver: Solver, errors: CovarianceChoice = CLASSICAL
) -> tuple[Estimate, Covariance]:
    """Fit a formula to its rows. The caller issues the ``notes`` of both results.

    The first three steps do not depend on the solver, so ``rows`` keeps their results.
    """
    # 1. Parse. `lf.ols` did that with `bind_formula`, so that a bad formula is refused at once.
    #    The terms, levels and centres are in ``rows.design``.
    check_options(rows, solver, errors)

    # 2. Read the rows: one pass sums the cross-products [X y]ᵀW[X y].
    rows, absorbed, joint = _with_effects_and_instruments(rows)
    needs_factor = absorbed is not None or not _works_on_rows(solver, rows)
    by_fold = None
    if needs_factor:
        #    For a solver that cross-validates, the pass sums each fold apart.
        if (folds := getattr(solver, "random_folds", None)) and not (absorbed or rows.is_wide):
            rows, by_fold = _read_by_fold(rows, *folds)
        rows.read()

    # 3. Factor X = QR and decide the rank, with further passes only where digits cancelled.
    least_squares = rows.least_squares() if needs_factor else None

    # 4. Solve, by the chosen algorithm. Absorbed effects may have left no column to solve for.
    problem = problem_of(rows, least_squares, by_fold)
    solution = solver.solve(problem) if problem.n_columns else problem.solution(np.zeros(0))
    estimate = Estimate.of(rows, problem, solution, describe(solver), absorbed)
    if joint is not None:  # from least squares to two-stage least squares
        estimate = instrumented(estimate, joint.rows, joint.explained)

    # 5. Estimate the covariance: s²(XᵀWX)⁻¹, or a sandwich from one more pass.
    return estimate, errors.covariance_of(estimate)


class _JointRows(NamedTuple):
    """The model's columns beside its instruments, and those that absorbed effects explain."""

    rows: Rows
    explained: Mapping[int, str | None]


def _with_effects_and_instruments(rows: Rows) -> tuple[Rows, Absorbed | None, _JointRows | None]:
    """Put any instruments beside the columns, and take any absorbed effects out of all of them.

    A model with neither gives ``rows, None, None``.
    """
    design = rows.design
    rows = rows.once(joint_rows) if design.instruments else rows
    absorbed = rows.once(absorb) if design.absorbed else None
    rows = absorbed.rows if absorbed else rows
    if not design.instruments:
        return rows, absorbed, None
    # One pass serves both: the model's own cross-products are picked out of the joint ones.
    own, joint = own_rows(design, rows), _JointRows(rows, absorbed.explained if absorbed else {})
    return own, own_absorbed(own, absorbed) if absorbed else None, joint


def _read_by_fold(rows: Rows, count: int, seed: int) -> tuple[Rows, FoldGrams | None]:
    """The rows with their cross-products, and the folds', unless those are too large to hold."""
    grams = fold_grams(rows, random_split(count, seed, len(rows)))
    if grams is None:
        return rows, None
    return rows.with_gram(grams.sum(axis=0)), {(count, seed): grams}


def _works_on_rows(solver: Solver, rows: Rows) -> bool:
    """Whether the rows are far fewer than the columns, and the solver takes them as they are."""
    return getattr(solver, "works_on_few_rows", False) and rows.are_few


def check_options(rows: Rows, solver: Solver, errors: CovarianceChoice) -> None:
    """Refuse a solver or a covariance that does not suit a model with instruments."""
    if rows.design.instruments:
        check_solver(solver)
        check_sandwich(errors.sandwich)


def first_stages(
    estimate: Estimate, covariance: Covariance
) -> Mapping[str, tuple[Estimate, Covariance]]:
    """Each endogenous column's regression on all the instruments, under the same covariance."""
    if not estimate.design.instruments:
        return {}
    if covariance.first_stages is None:
        rows, errors = estimate.rows, CovarianceChoice.behind(covariance)
        assert estimate.stages
        covariance.first_stages = {
            estimate.design.names[column]: regress(first_stage_rows(rows, column), QR(), errors)
            for column in estimate.stages.estimated.tolist()
        }
    return covariance.first_stages


def cost(rows: Rows, coef: Any) -> float:
    """J = SSR/2N at these coefficients, with any absorbed effects at their best."""
    rows = fitted_rows(rows)
    return problem_of(rows, None if rows.are_few else rows.least_squares()).cost(coef)


def problem_of(
    rows: Rows, least_squares: LeastSquares | None, by_fold: FoldGrams | None = None
) -> Problem:
    """What a solver is given for these rows."""
    design = rows.design
    return Problem(
        rows,
        least_squares,
        design.n_columns,
        lambda: design.names,
        design.intercept,
        design.widest,
        by_fold,
    )
