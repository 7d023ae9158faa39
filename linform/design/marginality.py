"""Finds the lower-order terms that a model already contains.

Centring replaces ``a:x`` by ``a:(x - c) = a:x - c a``. That is the same model only if earlier
columns span ``a``, the term that is *marginal* to ``a:x``. This is decided from the formula
alone, and exactly.

The design's columns come in groups D m, where m is one monomial and D (rows, columns) holds the
coded factors that it multiplies. For a new group D m, the question is which other monomials m'
have D m' spanned by earlier groups, and by what combination of their columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linform.design.contrasts import Contrast, Entries, kronecker
from linform.design.monomials import Exact, Monomial, Monomials, scaled_product
from linform.design.terms import Subterm, Term, strides


class CodedFactor(NamedTuple):
    """A factor under its full or its reduced coding."""

    code: str
    contrast: Contrast
    full: bool


class ColumnGroup(NamedTuple):
    """The design's ``columns`` that equal ``scale * monomial`` times the coded ``factors``.

    The factors are in order of their codes, and the first varies fastest along ``columns``. With
    no factors there is one column. ``term`` names the term, for messages.
    """

    factors: tuple[CodedFactor, ...]
    columns: Sequence[int]
    scale: Exact
    monomial: Monomial
    term: str = ""

    @property
    def strides(self) -> list[int]:
        """How far along ``columns`` each factor's next column is."""
        return strides([factor.contrast.width(factor.full) for factor in self.factors])


class Margin(NamedTuple):
    """D m' in terms of earlier columns, as a sparse matrix. It may be a sum of several of these.

    Entry i adds ``signs[i] / scale`` times the design's column ``earlier[i]`` to the column of
    D m' that goes with the group's column ``own[i]``.
    """

    earlier: Sequence[int]
    own: Sequence[int]
    signs: Sequence[float]
    scale: Exact


def column_groups(
    terms: Sequence[Term], contrasts: Mapping[str, Contrast], monomials: Monomials
) -> Iterator[ColumnGroup]:
    """In the order of the design."""
    for term in terms:
        for subterm in term.subterms:
            if len(subterm.codes) == 1 and subterm.codes[0] not in contrasts:
                columns = monomials.columns(subterm.codes[0])
                for column, (scale, monomial) in enumerate(columns, subterm.start):
                    yield ColumnGroup((), range(column, column + 1), scale, monomial, term.name)
            elif prod(subterm.widths):
                yield from _interaction_groups(subterm, term.name, contrasts, monomials)


def _interaction_groups(
    subterm: Subterm,
    name: str,
    contrasts: Mapping[str, Contrast],
    monomials: Monomials,
) -> Iterator[ColumnGroup]:
    """One group for each way to choose a column from every numeric variable."""
    codes, full, widths, start = subterm
    stride = dict(zip(codes, strides(widths), strict=True))
    factors = tuple(
        CodedFactor(code, contrasts[code], code in full)
        for code in sorted(codes)
        if code in contrasts
    )
    first = np.array([start])
    for code, contrast, is_full in factors:
        first = np.add.outer(stride[code] * np.arange(contrast.width(is_full)), first).ravel()
    numbers = [code for code in reversed(codes) if code not in contrasts]
    for chosen in product(*(enumerate(monomials.columns(code)) for code in numbers)):
        offset = sum(stride[code] * at for code, (at, _) in zip(numbers, chosen, strict=True))
        scale, monomial = scaled_product((value, 1) for _, value in chosen)
        yield ColumnGroup(factors, (first + offset).tolist(), scale, monomial, name)


class EarlierColumns:
    """The groups so far, filed by the bases that they use."""

    def __init__(self) -> None:
        self._groups: dict[tuple[int, ...], list[ColumnGroup]] = {}

    def add(self, group: ColumnGroup) -> None:
        self._groups.setdefault(_bases(group.monomial), []).append(group)

    def is_new_base(self, group: ColumnGroup) -> bool:
        """Whether the group is one base as it is, and no earlier one is a power of that base."""
        match group.monomial:
            case ((base, 1),):
                return not group.factors and group.scale == 1 and (base,) not in self._groups
        return False

    def margins(self, group: ColumnGroup) -> dict[Monomial, list[Margin]]:
        """For the group D m, each other monomial m' of m's bases for which D m' is spanned."""
        bases = _bases(group.monomial)
        if 2 ** len(bases) <= len(self._groups):
            subsets = [s for size in range(len(bases) + 1) for s in combinations(bases, size)]
        else:
            subsets = [subset for subset in self._groups if set(subset) <= set(bases)]
        by_monomial: dict[Monomial, list[ColumnGroup]] = {}
        for subset in subsets:
            for other in self._groups.get(subset, ()):
                by_monomial.setdefault(other.monomial, []).append(other)
        return {
            monomial: margin
            for monomial, earlier in by_monomial.items()
            if monomial != group.monomial and (margin := _margin(group, earlier))
        }

    def constant(self) -> list[Margin]:
        """The columns that add up to 1 in every row, if the formula guarantees some."""
        return _margin(ColumnGroup((), [0], 1, ()), self._groups.get((), []))


def _bases(monomial: Monomial) -> tuple[int, ...]:
    return tuple(dict(monomial))


def _margin(group: ColumnGroup, earlier: Sequence[ColumnGroup]) -> list[Margin]:
    """The group's D in terms of these groups, which share a monomial. Empty if it is not spanned.

    A full coding spans a constant and the reduced coding. So D splits into effects, as in an
    analysis of variance: full a times reduced b holds the effects b and a:b. Each effect must be
    found in one earlier group.
    """
    for other in earlier:
        if other.factors == group.factors:
            return [Margin(other.columns, group.columns, [1.0] * len(group.columns), other.scale)]
    margins = []
    choices = [(True, False) if factor.full else (True,) for factor in group.factors]
    for chosen in product(*choices):
        effect = {factor.code for factor, used in zip(group.factors, chosen, strict=True) if used}
        holder = next((other for other in earlier if _contains(other, effect)), None)
        if not holder or any(
            f.full and not f.contrast.full_from_reduced for f in group.factors + holder.factors
        ):
            return []
        margins.append(_effect_margin(group, holder, effect))
    return margins


def _contains(group: ColumnGroup, effect: set[str]) -> bool:
    codes = {factor.code for factor in group.factors}
    return effect <= codes and all(f.full or f.code in effect for f in group.factors)


def _effect_margin(group: ColumnGroup, holder: ColumnGroup, effect: set[str]) -> Margin:
    """One effect's share of the group's D, in terms of the holder's columns.

    It is a Kronecker product over the factors. With ``full = [1, reduced] @ S``, a factor gives
    ``inv(S)[:, k] @ S[k]``, where k picks the reduced columns if the factor is in the effect, and
    the constant if not. The left matrix is needed only if the holder codes it in full, and the
    right one only if the group does.
    """
    own, held = _strides_and_codings(group), _strides_and_codings(holder)
    matrices, held_strides, own_strides = [], [], []
    for code, contrast, _ in {f.code: f for f in group.factors + holder.factors}.values():
        k = slice(1, None) if code in effect else slice(0, 1)
        own_stride, own_full = own.get(code, (0, False))
        held_stride, held_full = held.get(code, (0, False))
        matrix = sparse.identity(contrast.width(False) if code in effect else 1)
        if contrast.full_from_reduced:
            change, inverse = contrast.full_from_reduced
            matrix = matrix @ change[k] if own_full else matrix
            matrix = inverse[:, k] @ matrix if held_full else matrix
        found = sparse.coo_array(matrix)
        matrices.append(Entries(found.row, found.col, found.data))
        held_strides.append(held_stride)
        own_strides.append(own_stride)
    rows, columns, signs = kronecker(matrices, held_strides, own_strides)
    earlier, later = np.take(holder.columns, rows), np.take(group.columns, columns)
    return Margin(earlier.tolist(), later.tolist(), signs.tolist(), holder.scale)


def _strides_and_codings(group: ColumnGroup) -> dict[str, tuple[int, bool]]:
    """Each factor's stride, and whether it is coded in full."""
    return {f.code: (step, f.full) for step, f in zip(group.strides, group.factors, strict=True)}
