"""Which factors are nested in the clusters. Absorbed ones then cost no degrees of freedom."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from linform.arrays import Indices
from linform.design.grouping import Labels, group_rows
from linform.design.part import Part
from linform.design.rows import Rows
from linform.linalg.dummy_regression import DummyRegression

# The rows' levels in each of some factors.
_LevelsIn = Callable[[Part], Sequence[Indices]]


def nested_factors(rows: Rows, clusters: Sequence[object]) -> list[bool]:
    """For each absorbed factor, whether its every level lies in one cluster of some grouping.

    A grouping is a column's name, or the labels of the usable rows.
    """
    factors, effects = rows.design.absorbed, rows.design.effects
    assert effects
    assert isinstance(effects.space, DummyRegression)  # only a loaded fit has less
    tables, size = effects.space.tables, len(factors)
    # The tables answer for a grouping that is absorbed too. Any other takes a pass.
    absorbed = [n for n, factor in enumerate(factors) if any(map(factor.is_column, clusters))]
    nested = [any(tables.is_nested(n, coarser) for coarser in absorbed) for n in range(size)]
    others = [given for given in clusters if not any(each.is_column(given) for each in factors)]
    if all(nested) or not others:
        return nested
    found = _are_nested(rows, _absorbed_levels, others)
    return [known or is_nested for known, is_nested in zip(nested, found, strict=True)]


def is_nested_variable(rows: Rows, code: str, clusters: object) -> bool:
    """The same for a factor before the bar, and one grouping."""
    return _are_nested(rows, lambda part: [part.levels(code)], [clusters])[0]


def _absorbed_levels(part: Part) -> Sequence[Indices]:
    assert part.absorbed
    return part.absorbed.codes


def _are_nested(rows: Rows, levels_in: _LevelsIn, clusters: Sequence[object]) -> list[bool]:
    summarise = partial(_level_clusters, levels_in=levels_in, clusters=clusters)
    found = rows.reduce(summarise, _merge_level_clusters)
    size = len(found) // len(clusters)
    return [any(pairs is not None for pairs in found[n::size]) for n in range(size)]


def _level_clusters(
    part: Part, levels_in: _LevelsIn, clusters: Sequence[object]
) -> list[Labels | None]:
    """By grouping, then by factor: each level with its cluster, or None if a level has two."""
    counted: slice | Indices = slice(None) if part.weights is None else part.weights > 0
    found: list[Labels | None] = []
    for given in clusters:
        codes, labels = group_rows([part.column(given) if isinstance(given, str) else given])
        codes = codes[counted]
        for levels in levels_in(part):
            levels = levels[counted]
            own = np.full(levels.max(initial=0) + 1, -1)
            own[levels] = codes
            present = np.flatnonzero(own >= 0)
            is_nested = np.array_equal(own.take(levels), codes)
            pairs = group_rows([present])[1].columns + labels.take(own[present]).columns
            found.append(Labels(pairs) if is_nested else None)
    return found


def _merge_level_clusters(
    first: list[Labels | None], second: list[Labels | None]
) -> list[Labels | None]:
    merged: list[Labels | None] = []
    for a, b in zip(first, second, strict=True):
        pairs = None if a is None or b is None else Labels.merge([a, b])[1]
        merged.append(pairs if pairs is not None and pairs.columns[0].is_unique else None)
    return merged
