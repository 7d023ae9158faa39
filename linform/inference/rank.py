"""Dependencies among the columns: which column is left out, and what that leaves undetermined.

Leaving out a whole term gives a smaller model that the user could have written, and the other
coefficients are read as that model's. So does leaving out a reference level that the formula names.
Any other column is left out only because it comes last. The coefficients in its dependency would
change if the levels were renumbered, so they get no inference.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np
from scipy.linalg import null_space

from linform.arrays import Floats, Indices, Mask
from linform.design.design import Design
from linform.design.terms import Term, strides
from linform.errors import counted
from linform.linalg.least_squares import LeastSquares
from linform.linalg.null_space import NEGLIGIBLE
from linform.linalg.triangular import row_norms
from linform.solvers import Solution

_SHOWN_TERMS = 12
# In a vector of unit length, a smaller entry stands for zero.
_ROUNDING = 1e-14


def leave_out_references(
    design: Design, least_squares: LeastSquares, solution: Solution
) -> tuple[LeastSquares, Solution]:
    """Where a term loses a column, make it that of the reference level, if the formula names one.

    An event study's ``C(t, Treatment(3)):treated`` has a column for every period, and one too many.
    """
    coef = np.where(least_squares.kept, solution.coef, 0.0)
    for term in design.terms:
        if not is_partly_left_out(term, least_squares.kept):
            continue
        is_reference = reference_columns(design, term)
        for column in np.flatnonzero(is_reference).tolist():
            left_out = least_squares.left_out
            is_free = in_term(term, left_out) & ~is_reference[left_out]
            shares = np.abs(least_squares.null_space[column]) * is_free
            if shares.any():
                number = int(shares.argmax())
                least_squares = least_squares.leaving_out(column, number)
                coef -= least_squares.null_space[:, number] * coef[column]
    coef[least_squares.left_out] = np.nan
    return least_squares, replace(solution, coef=coef)


def is_partly_left_out(term: Term, kept: Mask) -> Mask:
    """For the ``kept`` columns (p,) of one fit, or those (groups, p) of many."""
    own = kept[..., term.span]
    return np.asarray(own.any(axis=-1) & ~own.all(axis=-1))


def reference_columns(design: Design, term: Term) -> Mask:
    """(p,): the term's columns for a level that the formula names as a factor's reference.

    Beside such a factor, False is a boolean's reference, as if it held 0 and 1.
    """
    found = np.zeros(design.n_columns, bool)
    variables = [design.variables[code] for code in term.codes]
    references = {
        v.code: v.contrast.reference for v in variables if v.contrast and v.contrast.names_reference
    }
    if references:
        references = {v.code: 0 for v in variables if v.kind == "boolean"} | references
    for codes, full, widths, start in term.subterms:
        places = np.arange(prod(widths))
        for code, width, stride in zip(codes, widths, strides(widths), strict=True):
            if code in references and code in full:
                found[start + places[places // stride % width == references[code]]] = True
    return found


def settled_dependencies(design: Design, least_squares: LeastSquares) -> Mask:
    """(d,): those whose left-out column goes with all of its term, or is their only reference."""
    left_out = least_squares.left_out
    settled = np.ones(len(left_out), bool)
    for term in design.terms:
        if is_partly_left_out(term, least_squares.kept):
            is_reference, own = reference_columns(design, term), in_term(term, left_out)
            counts = np.count_nonzero(least_squares.null_space[np.ix_(is_reference, own)], axis=0)
            settled[own] = is_reference[left_out[own]] & (counts == 1)
    return settled


def in_term(term: Term, columns: Indices) -> Mask:
    return np.asarray((term.span.start <= columns) & (columns < term.span.stop))


def testable(columns: Mask, null: Floats | None) -> Floats:
    """(m, p + 1): the constraints that these columns' coefficients are zero.

    Along the ``null`` vectors (p, d), other columns can stand in for some combinations of them.
    Only the rest can be tested.
    """
    ties = np.zeros((0, columns.sum())) if null is None else null[columns].T
    combinations = cancelling(ties)
    constraints = np.zeros((len(combinations), len(columns) + 1))
    constraints[:, np.flatnonzero(columns)] = combinations
    return constraints


def cancelling(vectors: Floats) -> Floats:
    """(m, d): a basis of the combinations in which the d columns cancel, whatever their units."""
    vectors = vectors[vectors.any(axis=1)]
    involved = np.asarray(vectors.any(axis=0))
    basis = np.eye(len(involved))[~involved]
    if not involved.any():
        return basis
    vectors = vectors[:, involved] / row_norms(vectors)[:, None]
    units = row_norms(vectors.T)
    combinations = null_space(vectors / units, NEGLIGIBLE).T
    combinations[np.abs(combinations) < _ROUNDING] = 0
    more = np.zeros((len(combinations), len(involved)))
    more[:, involved] = combinations / units
    return np.concatenate([basis, more])


def has_only_factors(design: Design, term: Term) -> bool:
    return all(design.variables[code].contrast for code in term.codes)


def is_constant_within(
    design: Design, least_squares: LeastSquares, term: Term, cells: Term
) -> bool:
    """Whether each column of ``term`` is a combination of those of ``cells`` and its margins.

    It is if the null vectors that vanish on all other terms have full rank on ``term``.
    """
    if not has_only_factors(design, cells) or _expressions(design, term) <= _expressions(
        design, cells
    ):
        return False
    own, outside = np.zeros((2, design.n_columns), bool)
    own[term.span] = True
    for other in design.terms:
        outside[other.span] = other is not term and not set(other.codes) <= set(cells.codes)
    null = least_squares.null_space[:, ~outside[least_squares.left_out]]
    if null.shape[1] < own.sum() or not null[own].any(axis=1).all():
        return False
    return bool(_rank(null[own | outside]) - _rank(null[outside]) == own.sum())


def _expressions(design: Design, term: Term) -> set[str]:
    """The term's variables, whatever their contrasts."""
    return {design.variables[code].node.text for code in term.codes}


def _rank(matrix: Floats) -> int:
    """Whatever the units of its rows and columns."""
    matrix = matrix[np.ix_(matrix.any(axis=1), matrix.any(axis=0))]
    if not matrix.size:
        return 0
    matrix = matrix / np.abs(matrix).max(axis=0)
    matrix /= np.abs(matrix).max(axis=1, keepdims=True)
    return int(np.linalg.matrix_rank(matrix, NEGLIGIBLE))


def aliased(
    least_squares: LeastSquares, names: Sequence[str], chosen: Indices | None = None
) -> dict[str, dict[str, float]]:
    """Each left-out column, or those of the ``chosen`` dependencies, as a sum of the others."""
    combinations = {}
    for number in range(len(least_squares.left_out)) if chosen is None else chosen.tolist():
        column, null = least_squares.left_out[number], least_squares.null_space[:, number]
        # The last digits are rounding, and would show 2 as 1.9999999999999998.
        combinations[names[column]] = {
            names[other]: float(f"{-null[other]:.13g}")
            for other in np.flatnonzero(null).tolist()
            if other != column
        }
    return combinations


def equation(name: str, combination: Mapping[str, float]) -> str:
    """``area_ft2 = 10.7639 * area_m2``."""
    if not combination:
        return f"{name} = 0 in every row"
    text = linear_sum(list(combination.items())[:_SHOWN_TERMS], digits=6)
    if len(combination) > _SHOWN_TERMS:
        text += f" + ... ({counted(len(combination) - _SHOWN_TERMS, 'more column')})"
    return f"{name} = {text}"


def linear_sum(multiples: Iterable[tuple[str, float]], digits: int) -> str:
    """``-a + 2.5 * b``."""
    text = ""
    for name, multiple in multiples:
        size = f"{abs(multiple):.{digits}g}"
        if text:
            text += " - " if multiple < 0 else " + "
        elif multiple < 0:
            text = "-"
        text += name if size == "1" else f"{size} * {name}"
    return text
