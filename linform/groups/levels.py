"""Factors of which each group has only a few levels, such as the stores of one region.

On shared columns a group would cost the cube of all the levels, nearly all of them absent. So each
group gets columns for its own levels alone.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.design.design import Design
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import LinformWarning
from linform.groups.keys import Groups

# A factor with at most this many levels is always shared.
_FEW_LEVELS = 20
# So is one of whose levels the average group has more than this share.
_SPARSE_SHARE = 0.5

#: For each factor, the pairs that occur, as ``group * (number of levels) + level``, in order.
OwnLevels: TypeAlias = Mapping[str, Indices]


def sparse_factors(rows: Rows, groups: Groups) -> OwnLevels:
    """One pass, if some factor has many levels. A coding that is spelt out needs them all."""
    sizes = {
        code: len(variable.contrast.levels)
        for code, variable in rows.design.variables.items()
        if variable.contrast
        and (variable.contrast.reduced is None or variable.contrast.scheme)
        and len(variable.contrast.levels) > _FEW_LEVELS
    }
    if not sizes:
        return {}
    found = rows.reduce(partial(_pairs, groups, sizes), _united)
    return {
        code: pairs
        for code, pairs in found.items()
        if len(pairs) <= _SPARSE_SHARE * len(groups) * sizes[code]
    }


def without_constant_factors(rows: Rows, own: OwnLevels) -> tuple[Rows, OwnLevels]:
    """A factor with one level a group, such as the key, has no column beside a constant."""
    design = rows.design
    constant = {
        code: pairs[:1]
        for code, pairs in own.items()
        if np.diff(pairs // len(design.variables[code].levels or ())).all()
        and not any(code in subterm.full for term in design.terms for subterm in term.subterms)
    }
    if not constant:
        return rows, own
    # The factor stays among the variables, so that a row which lacks it is still dropped.
    terms = tuple(codes for codes in design.term_codes if constant.keys().isdisjoint(codes))
    others = {code: pairs for code, pairs in own.items() if code not in constant}
    return rows.under(replace(design, term_codes=terms)), others


def with_own_levels(design: Design, own: OwnLevels, group: int) -> Design:
    """The reference stays if the group has it. Otherwise its first level takes that place."""
    variables = dict(design.variables)
    for code, pairs in own.items():
        contrast = variables[code].contrast
        assert contrast
        size = len(contrast.levels)
        start, stop = pairs.searchsorted([group * size, (group + 1) * size])
        if numbers := (pairs[start:stop] % size).tolist():
            variables[code] = variables[code]._replace(contrast=contrast.narrowed(numbers))
    return replace(design, variables=variables)


def lost_references(shared: Design, own: Design) -> Iterator[LinformWarning]:
    """For each factor whose reference the formula names, and a group's ``own`` levels lack."""
    for code, variable in shared.variables.items():
        given, narrowed = variable.contrast, own.variables[code].contrast
        if given and narrowed and given.names_reference and not narrowed.names_reference:
            yield LinformWarning(
                f"The group lacks the reference level of {code}, so its other levels are measured "
                f"against {narrowed.levels[0]!r}. Compare those coefficients only within a group."
            )


def _pairs(groups: Groups, sizes: Mapping[str, int], part: Part) -> dict[str, Indices]:
    codes, found = groups.split.codes(part).astype(np.intp), {}
    for code, size in sizes.items():
        pairs = np.sort(pd.unique(codes * size + part.levels(code)))
        found[code] = pairs[pairs >= 0]
    return found


def _united(first: OwnLevels, second: OwnLevels) -> dict[str, Indices]:
    return {code: np.union1d(pairs, second[code]) for code, pairs in first.items()}
