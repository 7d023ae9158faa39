"""Chooses each base's centre, and rewrites a monomial about the centres.

``year**5`` is all but a combination of the lower powers; ``(year - 2000)**5`` is not. A monomial
may be changed only by multiples of those that the model already has, so that the fit stays the
same. With x about 10, the column x**3 becomes:

    beside 1, x and x**2    (x - 10)**3    = x**3 - 30 x**2 + 300 x - 1000
    beside x and x**2       x (x - 10)**2  = x**3 - 20 x**2 + 100 x
    beside 1 and x          u**3 + 30 u**2 = x**3 - 300 x + 2000,  where u = x - 10

The first is the binomial theorem, the second the same after a common factor is taken out, and the
third, for a model that skips a power, Gaussian elimination. All of it is in exact fractions.
"""

from collections.abc import Sequence
from fractions import Fraction
from itertools import product
from math import ceil, comb, frexp, log2, prod
from typing import NamedTuple, TypeAlias

import numpy as np

from linform.arrays import EPS, Floats, Indices
from linform.design.model_frame import ModelFrame
from linform.design.monomials import Base, Exact, Monomial, Monomials, product_of

# Enough for a rough median. The spread leaves out one in this many at each end, as outliers.
_SAMPLE_ROWS, _TAIL = 64, 16
# A centre may cost a base's highest power this many bits, or miss by this share of the spread.
_TOLERATED_BITS, _LEAST_REACH = 0.6, 1 / 8
# The size of that power is rounded to a multiple of so many bits. Without a centre, only its order
# of magnitude matters.
_SPREAD_BITS, _UNCENTRED_SPREAD_BITS = 4, 16
_LARGEST_EXPONENT = np.finfo(np.float64).maxexp - 1


class Centre(NamedTuple):
    """Roughly where a base's values lie. Zero for ``at`` leaves it as it is."""

    at: float
    spread: float


def choose_centres(
    monomials: Monomials, frame: ModelFrame, rows: Indices | None
) -> tuple[Centre, ...]:
    """From a few of these rows (None for all). Any centre is right; a near one saves passes."""
    sample = _sample(monomials.bases, frame, rows)
    sample[~np.isfinite(sample)] = 0
    sample.sort()
    size = sample.shape[1]
    tail = size // _TAIL
    low, middle, high = (sample[:, place].tolist() for place in (tail, size // 2, -1 - tail))
    return tuple(map(_centre, low, middle, high, monomials.degrees))


def _sample(bases: Sequence[Base], frame: ModelFrame, rows: Indices | None) -> Floats:
    """(bases, at most 64): evenly spaced rows of positive weight."""
    weights = frame.weights
    if weights is not None and not (weights if rows is None else weights[rows]).all():
        rows = np.flatnonzero(weights > 0) if rows is None else rows[weights[rows] > 0]
    count = len(frame.table if rows is None else rows)
    spaced = slice(0, count, ceil(count / _SAMPLE_ROWS))
    chosen = spaced if rows is None else rows[spaced]
    samples, node = [], None
    with np.errstate(all="ignore"):
        for base in bases:
            if base.node is not node:
                node, values = base.node, frame.numbers(base.node)[chosen]
            samples.append(values if values.ndim == 1 else values[:, base.column])
    return np.array(samples, np.float64)


def _centre(low: float, middle: float, high: float, degree: int) -> Centre:
    """The roundest number that is near enough the middle, which may be zero.

    At a distance d, a power of this degree loses about degree * log2(1 + d / spread) bits. A centre
    of few bits has exact powers, and other samples of the same data share its cached columns.
    """
    spread = high / 2 - low / 2
    reach = spread * max(2 ** (_TOLERATED_BITS / degree) - 1, _LEAST_REACH)
    if not reach:
        return Centre(middle, abs(middle) * EPS)
    grid = 2.0 ** frexp(reach)[1]
    at = round(middle / grid / 2) * 2.0 * grid
    if abs(at - middle) > reach:
        at = round(middle / grid) * grid
    step = max((_SPREAD_BITS if at else _UNCENTRED_SPREAD_BITS) // degree, 1)
    return Centre(at, 2.0 ** min(step * round(log2(spread) / step), _LARGEST_EXPONENT))


#: Each monomial's coefficient.
Polynomial: TypeAlias = dict[Monomial, Exact]

# Elimination is for monomials that would lose this many bits, and are not too many.
_WORTHWHILE_BITS = 7
_MOST_ROWS = 64
_MOST_TERMS = 256


class CentredMonomial(NamedTuple):
    """``common * polynomial``, which equals the monomial plus ``lower``.

    ``polynomial`` is in the centred bases, and the other two in the bases as they are. In
    x (x - 10)**2 = x**3 - 20 x**2 + 100 x they are x, u**2 and -20 x**2 + 100 x.
    """

    common: Monomial
    polynomial: Polynomial
    lower: Polynomial


class _EchelonRow(NamedTuple):
    """One polynomial, written in the ``centred`` bases and in the ``original`` ones."""

    pivot: Monomial
    centred: Polynomial
    original: Polynomial


class Centring:
    """Rewrites the monomials of one design about these centres, one for each base."""

    def __init__(self, centres: Sequence[Centre]) -> None:
        self._centres = centres
        # Each power is eliminated against those before it, whose rows need not be found again.
        self._rows: dict[tuple[Monomial, ...], _EchelonRow] = {}

    def centred(self, monomial: Monomial, earlier: Sequence[Monomial]) -> CentredMonomial:
        """``earlier`` lists the monomials that may be added to it. They use no further bases."""
        centres = self._centres
        unchanged = CentredMonomial(monomial, {(): 1}, {})
        # The bases that are not centred must keep their powers.
        fixed = [pair for pair in monomial if not centres[pair[0]].at]
        earlier = [m for m in earlier if [pair for pair in m if not centres[pair[0]].at] == fixed]
        if not earlier:
            return unchanged
        # Kept apart, the common factor is exactly zero wherever the column is.
        lowest = ((base, min(e, *(dict(m).get(base, 0) for m in earlier))) for base, e in monomial)
        common = tuple(pair for pair in lowest if pair[1])
        own, *others = (product_of([(m, 1), (common, -1)]) for m in (monomial, *earlier))
        known = set(others)
        if not all(_has_lower_powers(m, known) for m in (own, *others)):
            if _is_worth_eliminating([own, *others], centres):
                row = self._eliminated((*others, own))
                return CentredMonomial(common, row.centred, _lower(row.original, own, common))
            if _n_divisors(own) > len(known) + 1 or not known >= set(_divisors(own)) - {own}:
                return unchanged
        expanded = _binomial(own, {base: -Fraction(centres[base].at) for base, _ in own})
        return CentredMonomial(common, {own: 1}, _lower(expanded, own, common))

    def _eliminated(self, monomials: tuple[Monomial, ...]) -> _EchelonRow:
        """The last row of a Gaussian elimination, with a row for each monomial.

        A row is its monomial in powers of the centred bases, less the multiples of earlier rows
        that clear their pivots. Its own pivot is its largest term over the spread of the data.
        """
        if monomials not in self._rows:
            last = monomials[-1]
            centred = _binomial(last, {base: Fraction(self._centres[base].at) for base, _ in last})
            original: Polynomial = {last: 1}
            for count in range(1, len(monomials)):
                row = self._eliminated(monomials[:count])
                if share := Fraction(centred.get(row.pivot, 0), row.centred[row.pivot]):
                    centred = _less(centred, share, row.centred)
                    original = _less(original, share, row.original)
            pivot = max(centred, key=lambda term: self._log_size(term, centred[term]))
            self._rows[monomials] = _EchelonRow(pivot, centred, original)
        return self._rows[monomials]

    def _log_size(self, term: Monomial, coefficient: Exact) -> float:
        bits = log2(abs(coefficient.numerator)) - log2(coefficient.denominator)
        return bits + sum(exponent * log2(self._centres[base].spread) for base, exponent in term)


def _has_lower_powers(monomial: Monomial, known: set[Monomial]) -> bool:
    """Whether lowering any one exponent by one gives a known monomial."""
    return all(product_of([(monomial, 1), (((base, 1),), -1)]) in known for base, _ in monomial)


def _is_worth_eliminating(monomials: list[Monomial], centres: Sequence[Centre]) -> bool:
    if len(monomials) > _MOST_ROWS or max(map(_n_divisors, monomials)) > _MOST_TERMS:
        return False
    return any(
        sum(e * log2(1 + abs(centres[base].at) / centres[base].spread) for base, e in monomial)
        > _WORTHWHILE_BITS
        for monomial in monomials
    )


def _n_divisors(monomial: Monomial) -> int:
    return prod(exponent + 1 for _, exponent in monomial)


def _divisors(monomial: Monomial) -> list[Monomial]:
    choices = ([(base, k) for k in range(exponent + 1)] for base, exponent in monomial)
    return [tuple(pair for pair in pairs if pair[1]) for pairs in product(*choices)]


def _binomial(monomial: Monomial, offsets: dict[int, Fraction]) -> Polynomial:
    """The monomial of each base plus its offset, multiplied out."""
    expanded: Polynomial = {(): 1}
    for base, exponent in monomial:
        factors = [comb(exponent, k) * offsets[base] ** (exponent - k) for k in range(exponent + 1)]
        expanded = {
            (*start, (base, k)) if k else start: value * factor
            for start, value in expanded.items()
            for k, factor in enumerate(factors)
        }
    return expanded


def _lower(combination: Polynomial, own: Monomial, common: Monomial) -> Polynomial:
    """The terms other than ``own``, with the common factor put back."""
    return {product_of([(m, 1), (common, 1)]): v for m, v in combination.items() if m != own}


def _less(total: Polynomial, share: Fraction, other: Polynomial) -> Polynomial:
    """``total - share * other``."""
    changed = total | {term: total.get(term, 0) - share * value for term, value in other.items()}
    return {term: value for term, value in changed.items() if value}
