"""t and F tests of linear constraints, with statsmodels' names for their results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr
from scipy.special import chdtrc

from linform.arrays import Floats
from linform.design.design import Design
from linform.design.terms import Term
from linform.errors import LinformError, listing
from linform.inference.covariance.choice import checked_use_t
from linform.inference.covariance.covariance import (
    Covariance,
    critical_value,
    errors_along,
    f_p_value,
    is_undefined,
    p_values,
    t_statistics,
)
from linform.inference.estimate import Estimate
from linform.inference.hypotheses.constraints import (
    constraint_label,
    read_constraints,
    spell,
    spell_out_terms,
)
from linform.inference.hypotheses.nesting import nested_step, warn_if_robust
from linform.inference.hypotheses.wald import wald_f
from linform.inference.rank import aliased, equation, testable
from linform.linalg.linear_functions import are_estimable, departures, orthonormal_departures
from linform.linalg.triangular import row_norms
from linform.printing.frame import ResultFrame

# What is left of a constraint that repeats others is rounding, far below this.
_REPEATED = 1e-13


class TTest:
    """The result of ``t_test``: each constraint ``L @ params = q``, tested alone.

    Attributes
    ----------
    effect, sd
        ``L @ params`` and its standard error.
    tvalue, statistic, pvalue
        The test, two-sided. As in statsmodels, one constraint gives ``sd`` and ``tvalue`` the
        shape (1, 1), and ``pvalue`` none.
    distribution, df_denom
        ``"t"`` or ``"norm"``, and the degrees of freedom of t: under CR2, each constraint's.

    Examples
    --------
    >>> test = lf.ols("price ~ size + bedrooms", houses).fit().t_test("size = 100")
    >>> test.conf_int().round(1)
    array([[109.4, 169. ]])
    """

    def __init__(
        self,
        constraints: Floats,
        design: Design,
        values: tuple[Floats, Floats, Floats],
        directions: Floats,
        covariance: Covariance,
    ) -> None:
        self._constraints, self._design, self._covariance = constraints, design, covariance
        self._directions = directions
        self.effect, errors, statistics = values
        shape = (1, 1) if len(errors) == 1 else (-1,)
        self.sd = errors.reshape(shape)
        self.tvalue = self.statistic = statistics.reshape(shape)
        self.pvalue = p_values(statistics, covariance, directions).squeeze()
        self.distribution = "t" if covariance.use_t else "norm"
        df = covariance.df_along(directions)
        self.df_denom: Any = np.asarray(df).item() if np.size(df) == 1 else df

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary()._repr_html_())

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """The interval for each ``effect``, as a row of two numbers."""
        reach = critical_value(alpha, self._covariance, self._directions) * self.sd.ravel()
        return np.column_stack([self.effect - reach, self.effect + reach])

    def summary_frame(
        self, xname: Sequence[str] | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """A row for each constraint, labelled by ``xname`` or else c0, c1, ..."""
        count, letter = len(self.effect), "t" if self._covariance.use_t else "z"
        index = [f"c{number}" for number in range(count)] if xname is None else xname
        if not pd.api.types.is_list_like(index) or len(index) != count:
            raise LinformError(f"xname must be a list with a label for each of {count} rows.")
        tests = [np.ravel(each) for each in (self.effect, self.sd, self.tvalue, self.pvalue)]
        columns = ["coef", "std err", letter, f"P>|{letter}|", "Conf. Int. Low", "Conf. Int. Upp."]
        values = np.column_stack([*tests, self.conf_int(alpha)])
        return ResultFrame.of(pd.DataFrame(values, index, columns))

    def summary(self, xname: Sequence[str] | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """``summary_frame`` with each constraint spelt out as its label."""
        if xname is not None:
            return self.summary_frame(xname, alpha)
        spelt = [spell(constraint, self._design.names) for constraint in self._constraints]
        labels = (constraint_label(constraint, self._design) for constraint in self._constraints)
        table = self.summary_frame(spelt, alpha)
        return ResultFrame.of(table, dict(zip(spelt, labels, strict=True)))


@dataclass(frozen=True)
class FTest:
    """The result of ``f_test``: all constraints at once.

    Attributes
    ----------
    fvalue, statistic, pvalue
        The test.
    df_num, df_denom
        The number of independent constraints, and the covariance's degrees of freedom.

    Examples
    --------
    >>> lf.ols("price ~ size + bedrooms", houses).fit().f_test("size = 0, bedrooms = 0")
    <F test: F=60.38, p=2.42781e-13, df_denom=44, df_num=2>
    """

    fvalue: float
    pvalue: float
    df_num: int
    df_denom: float
    distribution = "F"

    @property
    def statistic(self) -> float:
        """The same as ``fvalue``."""
        return self.fvalue

    def summary(self) -> str:
        """The test in one line."""
        decimals = 0 if float(self.df_denom).is_integer() else 2
        degrees = f"df_denom={self.df_denom:.{decimals}f}, df_num={self.df_num}"
        return f"<F test: F={self.fvalue:.6g}, p={self.pvalue:.6g}, {degrees}>"

    def __repr__(self) -> str:
        return self.summary()


@dataclass(frozen=True)
class ChiSquaredTest:
    """The result of ``wald_test`` in its chi-squared form.

    Attributes
    ----------
    statistic, pvalue
        The test.
    df_denom
        The number of independent constraints, under statsmodels' name for it.
    """

    statistic: float
    pvalue: float
    df_denom: int
    distribution = "chi2"

    def summary(self) -> str:
        """The test in one line."""
        test = f"statistic={self.statistic:.6g}, p={self.pvalue:.6g}"
        return f"<Wald test (chi2): {test}, df_denom={self.df_denom}>"

    def __repr__(self) -> str:
        return self.summary()


def t_test(estimate: Estimate, covariance: Covariance, constraints: Any, use_t: Any) -> TTest:
    """t = (Lb - q) / √(L V Lᵀ) for each row of L, where V is the covariance of b."""
    if use_t is not None:
        covariance = replace(covariance, use_t=checked_use_t(use_t))
    rows, values, directions = t_values(estimate, covariance, constraints)
    return TTest(rows, estimate.design, values, directions, covariance)


def t_values(
    estimate: Estimate, covariance: Covariance, constraints: Any
) -> tuple[Floats, tuple[Floats, Floats, Floats], Floats]:
    """The constraints [L | -q]; each one's Lb, standard error and t; and their directions."""
    rows = _identified(estimate, constraints)
    # The effect is measured from 0, not from q: a large q would round it away.
    unshifted = np.column_stack([rows[:, :-1], np.zeros(len(rows))])
    effects, directions = departures(estimate.least_squares, unshifted)
    if not estimate.solution.exact:
        effects = rows[:, :-1] @ np.nan_to_num(estimate.coef)
    errors = errors_along(estimate, covariance, directions)
    statistics = t_statistics(effects + rows[:, -1], errors)
    return rows, (effects, errors, statistics), directions


def f_test(estimate: Estimate, covariance: Covariance, constraints: Any) -> FTest:
    """F = (Lb - q)ᵀ (L V Lᵀ)⁻¹ (Lb - q) / m, for the m independent rows of L."""
    constraints = spell_out_terms(constraints, estimate.design, partial(_of_term, estimate))
    rows = _independent(estimate, _identified(estimate, constraints))
    values, directions = orthonormal_departures(estimate.least_squares, rows)
    f = wald_f(estimate, covariance, values, directions)
    unknown = estimate.withheld or not estimate.ssr or is_undefined(covariance, directions).any()
    if np.isnan(f) and not unknown:
        raise LinformError(
            f"These constraints cannot be tested together: their covariance, "
            f"{covariance.description}, is not positive definite. G clusters can test at most "
            "G - 1 constraints. Test fewer, or use another cov_type."
        )
    f, df = covariance.f_test(f, directions)
    if np.isnan(f) and not unknown:
        raise LinformError(
            f"Under CR2 the clusters leave no degrees of freedom to test {len(rows):,} constraints "
            "together. Test fewer, or each alone with t_test."
        )
    return FTest(f, f_p_value(f, len(rows), df), len(rows), df)


def wald_test(
    estimate: Estimate, covariance: Covariance, constraints: Any, use_f: bool | None
) -> FTest | ChiSquaredTest:
    """With m constraints, m·F tends to chi-squared on m degrees of freedom."""
    test = f_test(estimate, covariance, constraints)
    if covariance.use_t if use_f is None else use_f:
        return test
    if covariance.satterthwaite is not None:
        raise LinformError("CR2 corrects the F test alone. Pass use_f=True.")
    statistic = test.fvalue * test.df_num
    return ChiSquaredTest(statistic, float(chdtrc(test.df_num, statistic)), test.df_num)


def compare_f_test(
    estimate: Estimate, restricted: Estimate, covariances: Sequence[Covariance]
) -> tuple[float, float, float]:
    """F, its p-value and the number of constraints that lead from one fit to the other."""
    gain, df = nested_step(restricted, estimate, "Call it as larger.compare_f_test(smaller).")
    if not df:
        raise LinformError(
            "The two fits are the same model, so there is nothing to test. The restricted one "
            "must leave something out."
        )
    warn_if_robust(covariances, "compare_f_test")
    with np.errstate(all="ignore"):
        withheld = estimate.withheld or restricted.withheld
        f = np.nan if withheld else float(np.float64(gain) / df / estimate.scale)
    return f, f_p_value(f, df, estimate.df_resid), float(df)


def _of_term(estimate: Estimate, term: Term) -> Floats:
    """(m, p + 1): that the term's coefficients are zero, as far as the data determine them."""
    least_squares = estimate.least_squares
    columns = np.zeros(len(estimate.coef), bool)
    columns[term.span] = True
    present = columns.copy()
    present[least_squares.left_out[estimate.settled]] = False
    rows = testable(present, least_squares.null_space[:, ~estimate.settled])
    # Where nothing is determined, the plain constraints lead to a refusal that says why.
    return rows if len(rows) else testable(columns, None)


def _identified(estimate: Estimate, constraints: Any) -> Floats:
    least_squares, names = estimate.least_squares, estimate.design.names
    rows = read_constraints(constraints, names)
    unidentified = rows[~are_estimable(least_squares, rows[:, :-1], estimate.settled)]
    if len(unidentified):
        row = unidentified[0]
        involved = {names[column] for column in np.flatnonzero(row[:-1]).tolist()}
        causes = (
            equation(name, combination)
            for name, combination in aliased(least_squares, names).items()
            if name in involved or not involved.isdisjoint(combination)
        )
        raise LinformError(
            f"The fit cannot identify {spell(row, names)}, because of a dependency among its "
            f"columns: {listing(causes, 2)}. Remove the redundant term, or test a combination "
            "that the data determine."
        )
    return rows


def _independent(estimate: Estimate, rows: Floats) -> Floats:
    """Leave out constraints that follow from the others, and refuse any that contradict them."""
    # An estimable constraint is settled by what it says of the columns that are kept.
    matrix = rows[:, :-1].copy()
    matrix[:, estimate.least_squares.left_out] = 0
    matrix = matrix[:, matrix.any(axis=0)]
    if np.count_nonzero(matrix, axis=0).max(initial=0) <= 1 and matrix.any(axis=1).all():
        return rows
    matrix = matrix / np.abs(matrix).max(axis=0)
    lengths = row_norms(matrix)
    r, order = qr((matrix / lengths[:, None]).T, mode="r", pivoting=True)
    count = int(np.count_nonzero(np.abs(r.diagonal()) > _REPEATED))
    shares = np.linalg.solve(r[:count, :count], r[:count, count:])
    constants = (rows[:, -1] / lengths)[order]
    misfits = np.abs(constants[count:] - constants[:count] @ shares)
    contradicting = rows[order[count:][misfits > 1e-9 * np.abs(constants).max()]]
    if len(contradicting):
        raise LinformError(
            f"The constraint {spell(contradicting[0], estimate.design.names)} contradicts the "
            "others, so no coefficients could meet them all. Remove one."
        )
    return rows.take(np.sort(order[:count]), axis=0)
