"""A term's cells, and how the columns of the term and its margins are made from their dummies.

A cell has one level of each of the term's factors, and one column of each numeric variable.
"""

from math import prod

import numpy as np

from linform.arrays import Floats
from linform.design.design import Design
from linform.design.terms import Term, Variable


def is_margin(design: Design, margin: Term, term: Term) -> bool:
    """Whether ``term`` is ``margin`` crossed with further factors."""
    further = set(term.codes) - set(margin.codes)
    are_factors = all(design.variables[code].contrast for code in further)
    return are_factors and set(margin.codes) < set(term.codes)


def cell_shape(design: Design, term: Term) -> list[int]:
    """For each of the term's variables, its number of levels or of numeric columns."""
    variables = (design.variables[code] for code in term.codes)
    return [len(each.levels) if each.levels else each.width for each in variables]


def coding_by_cell(design: Design, margin: Term, term: Term) -> Floats:
    """(the term's cells, the columns of ``margin``), which may also be the term itself."""
    shape = cell_shape(design, term)
    places = dict(zip(term.codes, np.indices(shape).reshape(len(shape), -1), strict=True))
    blocks = []
    for codes, full, _, _ in margin.subterms:
        block = np.ones((prod(shape), 1))
        for code in codes:
            own = _coding(design.variables[code], code in full)[places[code]]
            block = (own[:, :, None] * block[:, None, :]).reshape(len(block), -1)
        blocks.append(block)
    return np.hstack(blocks)


def _coding(variable: Variable, full: bool) -> Floats:
    if variable.contrast is None:
        return np.eye(variable.width)
    rows, columns, values = variable.contrast.entries(full)
    matrix = np.zeros((len(variable.contrast.levels), variable.n_columns(full)))
    matrix[rows, columns] = values
    return matrix
