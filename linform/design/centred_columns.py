"""Builds the centred columns: how to compute them, and how they relate to the user's.

With X (rows, p) the user's columns, Y (rows, k) the responses and F (rows, features) what a block
of rows holds, the result satisfies

    F @ coding = [X @ U, Y - X @ V],    uncentring = [U, V].

U is upper triangular, so the first j centred columns span what the user's first j do. Take
``y ~ x + I(x**2)``, with x about 10 and y about 50. The centred columns are 1, x - 10 and
(x - 10)**2 = 100 - 20 x + x**2, and the response is y - 50:

                 [1  -10  100 | 50]
    uncentring = [0    1  -20 |  0]
                 [0    0    1 |  0]

Coefficients b on the centred columns are ``uncentring @ [b; 1]`` on the user's.

Saved fits hold coefficients on the centred columns and rebuild those from the centres. Whatever
changes the columns that given centres lead to therefore changes the file format.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import partial
from math import log10, prod

import numpy as np

from linform.arrays import EPS
from linform.design.centring import Centre, CentredMonomial, Centring
from linform.design.contrasts import kronecker
from linform.design.features import ONES, FeatureMap, Indicator, Shift, Sum
from linform.design.marginality import ColumnGroup, EarlierColumns, Margin, column_groups
from linform.design.monomials import Base, Exact, Monomial, Monomials
from linform.design.terms import DesignColumns, strides
from linform.errors import DataError
from linform.linalg.double_double import DoubleDouble
from linform.linalg.layout import Layout, SparseMap

# Up to this many cells, BLAS on written-out indicators beats sums by code.
_DENSE_CELLS = 12
# Spreadsheets keep 15 digits, which is several units in the last place of a float64.
_STORED_ERROR = 16 * EPS
_STORED_ERROR_FLOAT32 = float(np.finfo(np.float32).eps)
# Within this, squares and their reciprocals stay inside float64.
_MOST_DECADES = 140


def centred_columns(
    columns: DesignColumns, monomials: Monomials, centres: Sequence[Centre]
) -> tuple[FeatureMap, Layout]:
    """The features F and the matrices above, given a centre for each of ``monomials.bases``.

    Instruments and endogenous columns are never centred on each other, which would change the
    model. The instruments' features come after the others, so those are the same without them.
    """
    groups = partial(column_groups, contrasts=columns.contrasts, monomials=monomials)
    builder = _CentredColumns(monomials.bases, centres, monomials.n_responses)
    regressors = [term for term in columns.terms if term.codes not in columns.instruments]
    builder.add_all(groups(regressors), builder.earlier)
    if instruments := [term for term in columns.terms if term.codes in columns.instruments]:
        exogenous = EarlierColumns()
        for group in groups([term for term in regressors if term.codes not in columns.endogenous]):
            exogenous.add(group)
        builder.add_all(groups(instruments), exogenous)
    return builder.finish(columns.terms[-1].span.stop)


class _GrowingMatrix:
    """The entries of a sparse matrix in double-double, while it is being built.

    Dense features come after the coded ones, whose number is not known until the end. Until then
    dense feature j has the index ``~j``, which is negative.
    """

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.columns: list[int] = []
        self.high: list[float] = []
        self.low: list[float] = []

    def add(self, rows: Sequence[int], columns: Sequence[int], values: Sequence[float]) -> None:
        self.rows += rows
        self.columns += columns
        self.high += values
        self.low += [0.0] * len(rows)

    def add_multiple(self, margin: Margin, multiple: Exact | float) -> None:
        scaled = multiple if margin.scale == 1 else Fraction(multiple) / margin.scale
        high, low = _double_double(scaled)
        self.rows += margin.earlier
        self.columns += margin.own
        self.high += [high * sign for sign in margin.signs]
        self.low += [low * sign for sign in margin.signs]

    def finish(self, shape: tuple[int, int], n_coded: int = 0) -> SparseMap:
        places = np.array([self.rows, self.columns], np.intp)
        rows, columns = np.where(places < 0, n_coded + ~places, places)
        return SparseMap(
            shape, rows, columns, DoubleDouble(np.array(self.high), np.array(self.low))
        )


class _CentredColumns:
    """Takes the groups of columns in order, and fills in the fields of a `Layout`."""

    def __init__(self, bases: Sequence[Base], centres: Sequence[Centre], n_responses: int) -> None:
        self.bases, self.centres = bases, centres
        self.centring = Centring(centres)
        self.decades = [log10(abs(at) + spread or 1) for at, spread in centres]
        self.features = FeatureMap(bases, n_responses)
        self.earlier = EarlierColumns()
        self.coding, self.uncentring = _GrowingMatrix(), _GrowingMatrix()
        self.centring_errors = _GrowingMatrix()
        self.relative_errors: dict[int, float] = {}

    def add_all(self, groups: Iterable[ColumnGroup], earlier: EarlierColumns) -> None:
        """Centre each group's monomial as far as the ``earlier`` columns allow, and join them."""
        run: list[ColumnGroup] = []
        for group in groups:
            if earlier.is_new_base(group):
                run.append(group)
            else:
                self._add_new_bases(run, earlier)
                self._add(group, earlier)
                run = []
            earlier.add(group)
        self._add_new_bases(run, earlier)

    def _add_new_bases(self, run: Sequence[ColumnGroup], earlier: EarlierColumns) -> None:
        """The commonest case, for many columns at once: beside a constant, x becomes x - c."""
        bases = [group.monomial[0][0] for group in run]
        constant = earlier.constant() if any(self.centres[base].at for base in bases) else []
        columns, features = [group.columns[0] for group in run], []
        for group, base, column in zip(run, bases, columns, strict=True):
            _check_size(group.term, self.decades[base])
            at = self.centres[base].at if constant else 0.0
            feature = ~self.features.dense_feature(self.features.add(Shift(base, at)))
            features.append(feature)
            if feature not in self.relative_errors:
                error = self.relative_errors[feature] = self._stored_error(group.monomial)
                if at:
                    self.centring_errors.add([feature], [feature], [error * abs(at)])
            if at:
                self._add_constant(constant, column, -at)
        self.coding.add(features, columns, [1.0] * len(run))
        self.uncentring.add(columns, columns, [1.0] * len(run))

    def _add_constant(self, constant: Sequence[Margin], column: int, value: float) -> None:
        """Add a value to this column of ``uncentring``, through the columns that sum to 1."""
        for earlier, _, signs, scale in constant:
            margin = Margin(earlier, [column] * len(earlier), signs, scale)
            self.uncentring.add_multiple(margin, value)

    def _add(self, group: ColumnGroup, earlier: EarlierColumns) -> None:
        monomial, columns = group.monomial, group.columns
        _check_size(group.term, self._decades_of(group))
        diagonal = Margin(columns, columns, [1.0] * len(columns), group.scale)
        self.uncentring.add_multiple(diagonal, 1)
        if any(self.centres[base].at for base, _ in monomial):
            margins = earlier.margins(group)
            centred = self.centring.centred(monomial, list(margins))
            features = self._add_features(group, self._polynomial_step(centred))
            new = self._note_relative_errors(features, monomial)
            self._note_centring_errors(new, monomial, centred)
            for lower, multiple in centred.lower.items():
                for margin in margins[lower]:
                    self.uncentring.add_multiple(margin, multiple)
        else:
            features = self._add_features(group, self._monomial_step(monomial, centred=False))
            self._note_relative_errors(features, monomial)

    def finish(self, n_columns: int) -> tuple[FeatureMap, Layout]:
        """Append the responses. They are centred only if the columns span a constant."""
        features, ones, constant = self.features, self.earlier.constant(), None
        for margin in ones:
            constant = np.zeros(n_columns)
            constant[list(margin.earlier)] = margin.signs
        responses = range(len(self.bases) - features.n_responses, len(self.bases))
        offsets, spreads = np.zeros((2, len(responses)))
        for number, response in enumerate(responses):
            _check_size(self.bases[response].node.text, self.decades[response])
            at, spread = self.centres[response]
            spreads[number] = spread if spread > abs(at) * EPS else 0.0
            offsets[number] = at if ones else 0.0
            self._add_constant(ones, n_columns + number, at)
            step = features.add(Shift(response, float(offsets[number])))
            self.coding.add([~features.dense_feature(step)], [n_columns + number], [1.0])

        n_coded, size = features.n_coded, features.n_coded + len(features.dense)
        width, relative = n_columns + len(responses), np.zeros(size)
        for feature, error in self.relative_errors.items():
            relative[feature if feature >= 0 else n_coded + ~feature] = error
        return features, Layout(
            coding=self.coding.finish((size, width), n_coded),
            uncentring=self.uncentring.finish((n_columns, width)).summed(),
            ones=n_coded,
            offsets=offsets,
            spreads=spreads,
            constant=constant,
            relative_errors=relative,
            centring_errors=self.centring_errors.finish((size, size), n_coded),
        )

    def _polynomial_step(self, centred: CentredMonomial) -> int:
        """The step that computes ``common * polynomial``."""
        parts = [(self._monomial_step(m, centred=True), v) for m, v in centred.polynomial.items()]
        step = parts[0][0]
        if len(parts) > 1 or parts[0][1] != 1:
            step = self.features.add(Sum(tuple((part, *_double_double(v)) for part, v in parts)))
        return self.features.product(self._monomial_step(centred.common, centred=False), step)

    def _monomial_step(self, monomial: Monomial, centred: bool) -> int:
        """The step that computes the monomial, of the bases as they are or less their centres."""
        step = ONES
        for base, exponent in monomial:
            shifted = self.features.add(Shift(base, self.centres[base].at if centred else 0.0))
            for _ in range(exponent):
                step = self.features.product(step, shifted)
        return step

    def _add_features(self, group: ColumnGroup, step: int) -> Sequence[int]:
        """Add a feature for each cell of the group's factors: its indicator times the step.

        The contrasts enter through ``coding`` alone, as their Kronecker product (cells, columns).
        """
        features = self.features
        if not group.factors:
            added = [~features.dense_feature(step)]
            self.coding.add(added, group.columns, [1.0])
            return added
        sizes = [len(factor.contrast.levels) for factor in group.factors]
        cells = tuple(zip((factor.code for factor in group.factors), strides(sizes), strict=True))
        codings = [factor.contrast.entries(factor.full) for factor in group.factors]
        used, columns, values = kronecker(codings, strides(sizes), group.strides)
        if len(group.columns) > _DENSE_CELLS or len(used) > _DENSE_CELLS**2:
            added = (used + features.coded_features(cells, prod(sizes), step)).tolist()
        else:
            indicators = (features.add(Indicator(cells, cell)) for cell in used.tolist())
            added = [~features.dense_feature(features.product(each, step)) for each in indicators]
        self.coding.add(added, np.take(group.columns, columns).tolist(), values.tolist())
        return added

    def _stored_error(self, monomial: Monomial) -> float:
        """The relative error with which each of the monomial's bases was stored."""
        # The rounding of float32 moves all powers of a value together, and so hides none.
        float32 = len(monomial) == monomial[0][1] == 1 and self.bases[monomial[0][0]].float32
        return _STORED_ERROR_FLOAT32 if float32 else _STORED_ERROR

    def _note_relative_errors(self, features: Sequence[int], monomial: Monomial) -> list[int]:
        """A monomial of degree d has d times its bases' error. Returns the new features."""
        degree = sum([exponent for _, exponent in monomial])
        error = degree * self._stored_error(monomial) if degree else _STORED_ERROR
        new = {feature: error for feature in features if feature not in self.relative_errors}
        self.relative_errors |= new
        return list(new)

    def _note_centring_errors(
        self, features: list[int], monomial: Monomial, centred: CentredMonomial
    ) -> None:
        """A relative error e in x is one of about k e |c| / |x - c| in (x - c)**k.

        The numerator is noted here, and `Layout.stored_errors` divides.
        """
        highest = dict(sorted(pair for term in centred.polynomial for pair in term))
        for base, exponent in highest.items():
            shifted = ~self.features.dense_feature(self._monomial_step(((base, 1),), centred=True))
            error = self._stored_error(monomial) * exponent * abs(self.centres[base].at)
            self.centring_errors.add(features, [shifted] * len(features), [error] * len(features))

    def _decades_of(self, group: ColumnGroup) -> float:
        """The log10 of its values' size, with or without its scale: whichever is further from 0."""
        decades = sum([exponent * self.decades[base] for base, exponent in group.monomial], 0.0)
        scale = log10(abs(group.scale.numerator)) - log10(group.scale.denominator)
        return max(decades, decades + scale, key=abs)


def _check_size(name: str, decades: float) -> None:
    if abs(decades) > _MOST_DECADES:
        raise DataError(
            f"{name} has values of about 1e{decades:.0f}, whose squares float64 cannot "
            "hold. Change its units, to bring them nearer to 1."
        )


def _double_double(value: Exact | float) -> tuple[float, float]:
    """The nearest float, and the nearest float to what that leaves."""
    high = float(value)
    exact = high is value or high.as_integer_ratio() == value.as_integer_ratio()
    return high, 0.0 if exact else float(value - Fraction(high))
