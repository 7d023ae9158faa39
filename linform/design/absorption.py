"""From rows to the same rows with their absorbed effects removed, in three passes.

The first finds the combinations of levels, and from them the singletons and DᵀWD. The second sums
every feature in every level. The third is the fit's own, on blocks less their effects. Where a
column or the response nearly vanishes, the effects are refined and that pass is made again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linform import limits
from linform.arrays import Floats, Mask
from linform.design.absorbed_factor import AbsorbedFactor
from linform.design.grouping import Labels, Pieces, group_rows
from linform.design.model_frame import RowCounts
from linform.design.part import TOO_LARGE, Part
from linform.design.rows import Rows
from linform.errors import DataError, LinformError, counted
from linform.linalg import demeaning
from linform.linalg.contingency import Cells
from linform.linalg.demeaning import TOLERANCES, LevelSums
from linform.linalg.dummy_regression import DummyRegression
from linform.linalg.layout import Layout
from linform.linalg.moments import Moments
from linform.linalg.partitions import add_each


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The ``rows`` less their effects, and what can no longer be seen in them.

    Attributes
    ----------
    response
        The moments of the response as it was.
    explained
        Each column that vanished, with a factor within which it does not vary, if there is one.
    """

    rows: Rows
    response: Moments
    explained: dict[int, str | None]


def absorb(given: Rows) -> Absorbed:
    """Drop the singletons, and remove the effects of the design's absorbed factors."""
    if given.design.effects:  # the model of a group or a first stage holds its fit's rows
        given = given.under(given.design)
    _check_width(given)
    factors, regression, has_singletons = _find_levels(given)
    sizes = [len(weights) for weights in regression.level_weights]
    _check_size(given, sum(sizes))
    design = replace(given.design, absorbed=factors)
    # Without a rule for missing values, a pass does not wait for the rows to be counted.
    rows = replace(given, design=design, unseen="drop", counts=None, missing=None)
    rows = _drop_levels_of_singletons(rows) if has_singletons else rows
    design, layout = rows.design, rows.layout
    with np.errstate(all="ignore"):
        sums, counts = rows.reduce(partial(_sum_levels, layout, sizes), add_each)
    if not np.isfinite(sums.squares).all():
        rows.check_finite()
        raise DataError(TOO_LARGE)
    rows = replace(rows, counts=counts, missing=given.missing)

    effects = demeaning.first_effects(regression, sums, layout)
    for tolerance, next_tolerance in zip(TOLERANCES, (*TOLERANCES[1:], None), strict=True):
        rows = replace(rows, design=replace(design, effects=effects))
        rows = rows.with_gram(demeaning.without_vanished(rows.gram, effects))
        least_squares = rows.least_squares()
        assert least_squares
        if next_tolerance is None or demeaning.is_accurate(effects, tolerance, least_squares):
            break
        effects = demeaning.refined_effects(regression, effects, rows, next_tolerance)

    assert least_squares
    explained = {}
    for column in least_squares.vanishing().tolist():
        factor = sums.explaining_factor(layout, regression.level_weights, column)
        explained[column] = None if factor is None else factors[factor].name
    response = replace(sums.response, mean=sums.response.mean + layout.offsets[0])
    return Absorbed(rows, response, explained)


def fitted_rows(rows: Rows) -> Rows:
    """The rows as a fit sees them: under absorbed effects, less those and the singletons."""
    return rows.once(absorb).rows if rows.design.absorbed else rows


@dataclass(frozen=True, eq=False)
class _Combinations:
    """The levels that occur together in some rows of positive weight."""

    labels: Sequence[Labels]
    cells: Cells

    @classmethod
    def of(cls, part: Part, factors: Sequence[AbsorbedFactor]) -> "_Combinations":
        complete, labels = zip(*(factor.grouped(part.frame) for factor in factors), strict=True)
        codes, weights = [part.among_complete(each) for each in complete], part.weights
        if weights is not None and not weights.all():
            codes, weights = [each[weights > 0] for each in codes], weights[weights > 0]
        return cls(labels, Cells(codes, [len(each) for each in labels], None, weights))

    @classmethod
    def joined(cls, pieces: Sequence["_Combinations"]) -> "_Combinations":
        """With each combination once, so that memory does not grow with the rows."""
        codes, labels = [], []
        for factor in range(len(pieces[0].labels)):
            places, union = Labels.merge([piece.labels[factor] for piece in pieces])
            ends = np.cumsum([len(piece.labels[factor]) for piece in pieces])
            pairs = zip(np.split(places, ends[:-1]), pieces, strict=True)
            codes.append(np.concatenate([own[piece.cells.codes[factor]] for own, piece in pairs]))
            labels.append(union)
        numbers, distinct = group_rows(codes)
        counts = np.bincount(numbers, _end_to_end(pieces, [p.cells.counts for p in pieces]))
        weights = None
        if any(piece.cells.weights is not None for piece in pieces):
            weights = np.bincount(numbers, _end_to_end(pieces, [p.cells.weights for p in pieces]))
        codes = [column.to_numpy(np.intp) for column in distinct.columns]
        return cls(labels, Cells(codes, [len(each) for each in labels], counts, weights))

    def __len__(self) -> int:
        return len(self.cells.codes[0])


def _find_levels(rows: Rows) -> tuple[tuple[AbsorbedFactor, ...], DummyRegression, bool]:
    """The factors with the levels that the singletons leave, DᵀWD, and whether there were any."""
    factors = rows.design.absorbed
    summarise = partial(_summarise, factors=factors, merged=not rows.source.in_memory)
    pieces, counts = replace(rows, missing=None).reduce(summarise, add_each)
    counts.check(rows.missing or "drop")
    found = pieces.joined()
    cells, kept = found.cells.without_singletons()
    if not len(cells.codes[0]):
        names = " or ".join(factor.name for factor in factors)
        raise DataError(
            f"No rows are left: each is alone in a level of {names}, or is once the other such "
            "rows are dropped. Absorb a factor with fewer levels."
        )
    levels = [_kept_labels(*pair) for pair in zip(found.labels, kept, strict=True)]
    fitted = tuple(replace(each, levels=own) for each, own in zip(factors, levels, strict=True))
    return fitted, DummyRegression.of(cells), len(cells.codes[0]) < len(found)


def _drop_levels_of_singletons(rows: Rows) -> Rows:
    """A level before the bar that only singletons have gets no column, and is no reference.

    A coding that the formula spells out stays whole, as does a factor that would have no column.
    The rank warning then tells of them.
    """
    contrasts = {
        code: variable.contrast
        for code, variable in rows.design.variables.items()
        if variable.contrast and variable.contrast.reduced is None
    }
    if not contrasts:
        return rows
    sizes = {code: len(contrast.levels) for code, contrast in contrasts.items()}
    found, narrowed = rows.reduce(partial(_levels_in_use, sizes), add_each), {}
    for (code, contrast), (in_fit, in_singletons) in zip(contrasts.items(), found, strict=True):
        stays = in_fit | ~in_singletons
        stays[contrast.reference] |= contrast.names_reference
        if 1 < stays.sum() < len(stays):
            narrowed[code] = contrast.narrowed(np.flatnonzero(stays).tolist())
    return replace(rows, design=rows.design.with_contrasts(narrowed)) if narrowed else rows


def _levels_in_use(sizes: Mapping[str, int], part: Part) -> list[Mask]:
    """For each factor (2, levels): which the usable rows have, and which the singletons."""
    singletons = part.subset(np.empty(0, np.intp) if part.singletons is None else part.singletons)
    found = [np.zeros((2, size + 1), bool) for size in sizes.values()]
    for code, (in_fit, in_singletons) in zip(sizes, found, strict=True):
        in_fit[part.levels(code)] = in_singletons[singletons.levels(code)] = True
    return [each[:, :-1] for each in found]


def _kept_labels(labels: Labels, kept: Mask) -> Labels:
    return labels if kept.all() else labels.take(np.flatnonzero(kept))


def _summarise(
    part: Part, factors: Sequence[AbsorbedFactor], merged: bool
) -> tuple[Pieces[_Combinations], RowCounts]:
    found = _Combinations.of(part, factors)
    found = _Combinations.joined([found]) if merged else found
    return Pieces([found], _Combinations.joined), part.row_counts()


def _end_to_end(pieces: Sequence[_Combinations], values: Sequence[Floats | None]) -> Floats:
    pairs = zip(pieces, values, strict=True)
    return np.concatenate([np.ones(len(piece)) if own is None else own for piece, own in pairs])


def _sum_levels(layout: Layout, n_levels: Sequence[int], part: Part) -> tuple[LevelSums, RowCounts]:
    with np.errstate(all="ignore"):
        return LevelSums.of(part.unchecked(), layout, n_levels), part.row_counts()


def _check_width(rows: Rows) -> None:
    if rows.is_wide:
        raise LinformError(
            f"The design has {rows.design.n_columns:,} columns before the '|' "
            f"({rows.design.widest}), and the limit is {limits.DIRECT_COLUMNS:,}. Absorb that "
            "factor too."
        )
    # Nearly all such columns are dependent, and each is measured again in double-double.
    if rows.design.n_columns > limits.ABSORBED_COLUMNS_ON_FEW_ROWS and rows.are_few:
        raise LinformError(
            f"The design has {rows.design.n_columns:,} columns for {counted(len(rows), 'row')}. On "
            "so few rows, the limit under absorbed effects is "
            f"{limits.ABSORBED_COLUMNS_ON_FEW_ROWS:,} columns. Use fewer, or drop the '|' and "
            "write its factors as terms, with C(). Ridge and the lasso then penalise those too."
        )


def _check_size(rows: Rows, n_levels: int) -> None:
    if rows.design.n_columns * n_levels > limits.ABSORBED_CELLS:
        raise LinformError(
            f"Each of {rows.design.n_columns:,} columns would need an effect for each of "
            f"{n_levels:,} levels, and the limit is {limits.ABSORBED_CELLS:,} in all. Move the "
            "largest factor before the '|' behind it, or use fewer columns."
        )
