"""Analysis of variance: the terms of one fit, or the steps between nested fits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from linform.arrays import Floats, Mask
from linform.design.design import Design
from linform.design.labels import term_labels
from linform.design.terms import Codes, Term
from linform.errors import LinformError, check_choice, warn
from linform.inference.cells import coding_by_cell, is_margin
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.covariance import Covariance, covariance_along
from linform.inference.estimate import Estimate
from linform.inference.hypotheses.nesting import nested_step, require_least_squares, warn_if_robust
from linform.inference.hypotheses.wald import wald_f
from linform.inference.rank import cancelling, testable
from linform.inference.regression import regress
from linform.linalg.least_squares import LeastSquares
from linform.linalg.linear_functions import orthonormal_departures
from linform.linalg.null_space import NEGLIGIBLE
from linform.printing.frame import ResultFrame
from linform.solvers import QR

_TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}
_ROBUST = ("hc0", "hc1", "hc2", "hc3")


class _TermTest(NamedTuple):
    name: str
    sum_sq: float
    df: float
    f: float = np.nan
    df_denom: float = np.nan


def anova_table(
    pairs: Sequence[tuple[Estimate, Covariance]], typ: Any, robust: Any = None
) -> pd.DataFrame:
    """statsmodels' table for one fit, or for several from the smallest to the largest."""
    kind = _TYPES.get(typ) if isinstance(typ, int | np.integer | str) else None
    if kind is None:
        raise LinformError(f"typ must be 1, 2 or 3, not {typ!r}.")
    if not pairs:
        raise LinformError("anova_lm needs a fit, or several nested fits.")
    if robust is not None:
        check_choice("robust", robust.lower() if isinstance(robust, str) else robust, _ROBUST)
        if kind == 1:
            raise LinformError(
                "Type 1 ANOVA and the comparison of fits have no robust form. Pass one fit with "
                "typ=2 or typ=3, or leave robust out."
            )
    if len(pairs) > 1:
        if kind != 1:
            raise LinformError(f"typ={typ!r} describes one fit. To compare several, leave typ out.")
        return _comparison(pairs)
    estimate, covariance = pairs[0]
    require_least_squares(estimate, "anova_lm")
    if kind == 1:
        warn_if_robust([covariance], "Type 1 ANOVA")
        return _table(estimate, list(_sequential(estimate)), means=True)
    if robust is not None:
        covariance = CovarianceChoice.of(robust, None, True).covariance_of(estimate)
        for note in covariance.notes:
            warn(note)
    recoded = _recoded(estimate, covariance, sum_to_zero=kind == 3)
    tests = {test.name: test for test in _marginal(*recoded, hierarchical=kind == 2)}
    names = [term.name for term in estimate.design.terms]
    return _table(estimate, [tests[name] for name in names if name in tests], means=False)


def _table(estimate: Estimate, lines: list[_TermTest], means: bool) -> pd.DataFrame:
    lines = [*lines, _TermTest("Residual", estimate.least_ssr, estimate.df_resid)]
    squares, df, f, df_denom = np.array([line[1:] for line in lines]).T
    if estimate.withheld:
        f[:] = np.nan
    if means:
        columns = {"df": df, "sum_sq": squares, "mean_sq": _ratio(squares, df)}
    else:
        columns = {"sum_sq": squares, "df": df}
    columns |= {"F": f, "PR(>F)": fdtrc(df, df_denom, f)}
    table = pd.DataFrame(np.array([*columns.values()]).T, [line.name for line in lines], [*columns])
    return ResultFrame.of(table, term_labels(estimate.design), sparse_rows=["Residual"])


def _sequential(estimate: Estimate) -> Iterator[_TermTest]:
    """Type 1: a term's sum of squares is that of its entries of Qᵀy."""
    least_squares = estimate.least_squares
    effects = least_squares.sequential_effects()
    for term in estimate.design.terms:
        if term.codes:
            squares = float(effects[term.span] @ effects[term.span]) if estimate.tss else 0.0
            df = int(least_squares.kept[term.span].sum())
            f = float(_ratio(squares, df * estimate.scale))
            yield _TermTest(term.name, squares, df, f, estimate.df_resid)


def _marginal(
    estimate: Estimate, covariance: Covariance, hierarchical: bool
) -> Iterator[_TermTest]:
    """Each term after all others or, if ``hierarchical``, after those that do not contain it."""
    least_squares, terms = estimate.least_squares, estimate.design.terms
    # A term that adds nothing to those before it is as if the formula had left it out.
    present = np.zeros(len(least_squares.kept), bool)
    for term in terms:
        present[term.span] = least_squares.kept[term.span].any()
    null = (
        least_squares.null_space[:, present[least_squares.dependent]]
        if not least_squares.kept.all()
        else None
    )
    interactions = [term for term in terms if len(term.codes) > 1] if hierarchical else []
    for term in terms:
        if hierarchical and not term.codes:
            continue
        above = np.zeros(len(present), bool)
        for other in interactions:
            above[other.span] = set(term.codes) < set(other.codes)
        both = above.copy()
        both[term.span] = True
        if hierarchical or null is None:
            values, directions = _removal(least_squares, both & present, null)
        else:
            constraints = _over_existing_cells(estimate.design, term, both & present, null)
            values, directions = orthonormal_departures(least_squares, constraints)
        if (above & present).any():
            overlap = directions @ _removal(least_squares, above & present, null)[1].T
            f, df_denom = _adjusted_f(estimate, covariance, values, directions, overlap)
            values = _orthogonal_complement(overlap) @ values
        else:
            f = wald_f(estimate, covariance, values, directions)
            f, df_denom = covariance.f_test(f, directions)
        yield _TermTest(term.name, float(values @ values), len(values), f, df_denom)


def _recoded(
    estimate: Estimate, covariance: Covariance, sum_to_zero: bool
) -> tuple[Estimate, Covariance]:
    """The same fit, with the `_shared_margins` as terms, and perhaps with sum-to-zero contrasts."""
    design = estimate.design
    margins = _shared_margins(design)
    if sum_to_zero and any(variable.contrast for variable in design.variables.values()):
        design = design.sum_coded()
    elif not margins:
        return estimate, covariance
    rows = estimate.rows.under(replace(design, term_codes=(*design.term_codes, *margins)))
    recoded, covariance = regress(rows, QR(), CovarianceChoice.behind(covariance))
    if recoded.rank != estimate.rank:
        raise LinformError(
            "This table needs the factors coded anew, but that would change the model: one of its "
            "contrasts does not tell all levels apart. Use typ=1, or a full set of contrasts."
        )
    return recoded, covariance


def _shared_margins(design: Design) -> list[Codes]:
    """The margins that two terms share and the formula lacks, such as x in ``a:x + b:x``.

    patsy gives such a margin's columns to the term that comes first. It belongs to neither's test.
    """
    factors = {code for code, variable in design.variables.items() if variable.contrast}
    listed = set(map(frozenset, design.term_codes))
    crossed = [term for term in listed if term & factors]
    margins: set[frozenset[str]] = set()
    for term in crossed:
        alike = [other for other in (*crossed, *margins) if other - factors == term - factors]
        margins |= {term & other for other in alike} - listed
    return sorted(tuple(sorted(margin)) for margin in margins)


def _removal(
    least_squares: LeastSquares, columns: Mask, null: Floats | None
) -> tuple[Floats, Floats]:
    """What the fit loses with these columns, as orthonormal departures."""
    return orthonormal_departures(least_squares, testable(columns, null))


def _over_existing_cells(design: Design, term: Term, columns: Mask, null: Floats) -> Floats:
    """`testable`, where the effects nested in the term sum to zero over the cells that have rows.

    In ``a/sub``, sum coding spreads each a's effects over all levels of sub, and each empty cell
    adds a null vector. Along those, W, the solution with the least sum of squared cell effects
    ‖Kb‖² has zeros in the empty cells. It is b - W(KW)⁺Kb, and the test is of that.
    """
    nested = [each for each in design.terms if _is_nested_in(design, each, term)]
    projections = []
    for inner in sorted(nested, key=lambda each: -len(each.codes)):
        outside = np.ones(len(columns), bool)
        for margin in design.terms:
            outside[margin.span] = margin is not inner and not is_margin(design, margin, inner)
        shares = cancelling(null[outside]).T
        empty_cells = _without_rounding(null @ shares, np.abs(null) @ np.abs(shares))
        empty_cells[outside] = 0
        effects = coding_by_cell(design, inner, inner)
        shifts = np.linalg.pinv(effects @ empty_cells[inner.span], NEGLIGIBLE) @ effects
        steps = empty_cells @ (shifts @ null[inner.span])
        # The term and its margins share their units, so one size serves for all their entries.
        sizes = np.outer(~outside, np.abs(null[~outside]).max(axis=0))
        null = _without_rounding(null - steps, sizes)
        projections.append((inner.span, empty_cells, shifts))
    constraints = testable(columns, null)
    for span, empty_cells, shifts in reversed(projections):
        constraints[:, span] -= constraints[:, :-1] @ empty_cells @ shifts
    return constraints


def _without_rounding(values: Floats, uncancelled: Floats) -> Floats:
    """Which columns a null vector involves is read from its zeros, so those must be exact."""
    return np.where(np.abs(values) > NEGLIGIBLE * uncancelled, values, 0.0)


def _is_nested_in(design: Design, inner: Term, term: Term) -> bool:
    """A factor takes its full coding where another is nested in it."""
    return is_margin(design, term, inner) and any(each.full for each in inner.subterms)


def _adjusted_f(
    estimate: Estimate, covariance: Covariance, values: Floats, directions: Floats, overlap: Floats
) -> tuple[float, float]:
    """Test the departures that are uncorrelated with the combinations in ``overlap``'s columns."""
    if covariance.meat is not None and estimate.ssr:
        if np.isnan(wald_f(estimate, covariance, values, directions)):
            return np.nan, covariance.df
        overlap = covariance_along(estimate, covariance, directions) @ overlap
    own = _orthogonal_complement(overlap)
    values, directions = own @ values, own @ directions
    return covariance.f_test(wald_f(estimate, covariance, values, directions), directions)


def _orthogonal_complement(columns: Floats) -> Floats:
    """Orthonormal rows at right angles to some independent columns."""
    rows: Floats = np.linalg.qr(columns, mode="complete")[0].T[columns.shape[1] :]
    return rows


def _comparison(pairs: Sequence[tuple[Estimate, Covariance]]) -> pd.DataFrame:
    estimates = [estimate for estimate, _ in pairs]
    remedy = "Pass the fits in order, from the smallest to the largest."
    steps = [nested_step(smaller, larger, remedy) for smaller, larger in pairwise(estimates)]
    warn_if_robust([covariance for _, covariance in pairs], "Comparing fits")
    gains, df = np.array([(np.nan, 0), *steps]).T
    largest = estimates[-1]
    withheld = any(estimate.withheld for estimate in estimates)
    f = _ratio(gains, df * (np.nan if withheld else largest.scale))
    columns = {
        "df_resid": [float(estimate.df_resid) for estimate in estimates],
        "ssr": [estimate.least_ssr for estimate in estimates],
        "df_diff": df,
        "ss_diff": gains,
        "F": f,
        "Pr(>F)": fdtrc(df, largest.df_resid, f),
    }
    return ResultFrame.of(pd.DataFrame(columns), sparse_rows=[0])


def _ratio(above: Any, below: Any) -> Floats:
    """NaN for a term without degrees of freedom, and infinite in a perfect fit."""
    with np.errstate(all="ignore"):
        ratio: Floats = np.divide(above, below)
    return ratio
