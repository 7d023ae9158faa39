"""What a solver is given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from scipy.sparse.linalg import LinearOperator

from linform import limits
from linform.arrays import Floats, Mask
from linform.errors import MANY_LEVELS, LinformError, counted, listing
from linform.linalg.coordinates import (
    BalancedCoordinates,
    CentredCoordinates,
    Coordinates,
    Measurement,
    UserCoordinates,
    resolution,
    zero_the_rounding,
)
from linform.linalg.cross_products import group_grams
from linform.linalg.least_norm import shorten
from linform.linalg.least_squares import LeastSquares
from linform.linalg.partitions import Partitions
from linform.linalg.row_space import can_write_out
from linform.linalg.sampling import random_batches, random_split
from linform.linalg.scaling import scaling_matrix, total_weight
from linform.linalg.shrinkage import Shrinkage, shrunk_press
from linform.solvers.settings import check_scaling
from linform.solvers.solution import Solution

#: Random folds' cross-products of the features, by the folds' count and seed.
FoldGrams: TypeAlias = Mapping[tuple[int, int], Floats]


class Problem:
    """Minimise ‖Xθ − y‖², where each row of X and y is scaled by the root of its weight.

    A solver is handed the problem in the data's own units. `centered`, `scaled`, `balanced`,
    `after` and `starting_at` give the same problem in other coordinates: X is then those
    coordinates' columns, and y the residuals at their origin. `solution` leads back.

    Attributes
    ----------
    n_columns : int
    intercept : bool
        Whether column 0 is an intercept.
    is_wide : bool
        Whether the columns were too many to factor, so that there is no ``triangular``.

    Examples
    --------
    >>> class Zeros:
    ...     def solve(self, problem):
    ...         return lf.Solution(np.zeros(problem.n_columns))
    >>> lf.ols("price ~ size", houses).fit(Zeros()).params.tolist()
    [0.0, 0.0]
    """

    def __init__(
        self,
        rows: Partitions,
        least_squares: LeastSquares | None,
        n_columns: int,
        names: Callable[[], Sequence[str]],
        intercept: bool,
        widest: str = "",
        fold_grams: FoldGrams | None = None,
    ) -> None:
        self.intercept = intercept
        self.n_columns = n_columns
        self.is_wide = least_squares is None
        self._rows, self._factored, self._names, self._widest = rows, least_squares, names, widest
        self._fold_grams = fold_grams or {}
        self._chosen: Coordinates | None = None
        # By their coefficients, the answers that `solution` measured before it rounded them.
        self._measured: dict[bytes, Measurement] = {}

    @property
    def names(self) -> Sequence[str]:
        """Of the user's columns."""
        return tuple(self._names())

    @property
    def nobs(self) -> int:
        """The number of rows with a positive weight."""
        return self._rows.nobs

    @property
    def n_rows(self) -> int:
        """The length of `response`, which counts rows of zero weight too."""
        return len(self._rows)

    @property
    def total_weight(self) -> float:
        """The sum of the weights, which is N if there are none."""
        return total_weight(self._rows, self.is_wide)

    @property
    def independent(self) -> Mask:
        """(p,): False for each column that depends on earlier ones."""
        return self._least_squares.kept.copy()

    @property
    def needs_rows(self) -> bool:
        """Whether a penalised fit needs `matrix`, since there is no R or it lacks part of X.

        After columns that are alike almost to their last digit, a later one can count as dependent
        though much of it is new. R leaves that part out.
        """
        return self._factored is None or self._factored.omits_columns

    @property
    def least_ssr(self) -> float:
        """The least possible SSR: the constant of `triangular`."""
        return float(self._least_squares.ssr[0])

    @property
    def resolution(self) -> float:
        """The value of ‖Rθ − z‖ below which only rounding is left."""
        return resolution(self._least_squares)

    def unit_errors(self) -> Floats:
        """(p,): the standard errors, in the data's own units, at a residual variance of 1.

        Coefficient j is off by at most ``unit_errors()[j]`` times ‖Rθ − z‖. A wide design's are
        understated: they take the centred columns for orthogonal.
        """
        if self.is_wide:
            return self._centred_coordinates.independent_errors()
        return self._least_squares.unit_errors.copy()

    def triangular(self, copy: bool = True) -> tuple[Floats, Floats]:
        """``(R, z)``, with ‖Xθ − y‖² = ‖Rθ − z‖² + the least SSR.

        R is square and upper triangular. Its row for a column that depends on earlier ones
        is zero. Both arrays are the caller's to change, but with ``copy=False`` R is read-only.

        Examples
        --------
        >>> class BackSubstitution:
        ...     def solve(self, problem):
        ...         r, z = problem.triangular()
        ...         return lf.Solution(np.linalg.solve(r, z))
        >>> lf.ols("price ~ size", houses).fit(BackSubstitution()).params.round(2).tolist()
        [71270.49, 134.53]
        """
        self._require_factor()
        coordinates = self._coordinates
        r = coordinates.r().copy() if copy else coordinates.r().view()
        r.setflags(write=copy)
        return r, coordinates.effects()

    def normal_equations(self) -> tuple[Floats, Floats]:
        """``(XᵀX, Xᵀy)``, as summed over the rows."""
        products = self.cross_products()
        return products[:-1, :-1], products[:-1, -1]

    def cross_products(self) -> Floats:
        """[X y]ᵀ[X y], as summed over the rows."""
        self._require_factor()
        return self._coordinates.cross_products(self._rows.gram)

    def fold_products(self, count: int, seed: int) -> Iterator[tuple[Floats, float]]:
        """`cross_products` and the sum of the weights, for each of ``count`` random folds."""
        self._require_factor()
        ones = self._rows.layout.ones
        for gram in self._fold_grams.get((count, seed), self._sum_folds(count, seed)):
            yield self._coordinates.cross_products(gram), float(gram[ones, ones])

    def leave_one_out(self, axes: Floats, shares: Floats) -> Floats:
        """(m,): the sums of squared leave-one-out errors of m shrunken fits, from one pass.

        Each fit gives up its row of ``shares`` (m, k) of the components of z along the orthonormal
        ``axes`` (p, k), where z is that of `triangular`.
        """
        least_squares = self._least_squares
        shrinkage = Shrinkage(self._coordinates.effects() @ axes, shares)
        return shrunk_press(self._rows, least_squares, axes, shrinkage)

    def matrix(self) -> tuple[Floats, Floats, Floats]:
        """``(X, y, weights)``, written out. A wide problem must have fewer rows than columns."""
        if not can_write_out(self._rows):
            self._require_factor()
        return self._coordinates.matrix()

    def operator(self) -> LinearOperator:
        """X as a SciPy ``LinearOperator``. Each product is one pass over the rows.

        Examples
        --------
        >>> from scipy.sparse.linalg import lsqr
        >>> class LSQR:
        ...     def solve(self, problem):
        ...         return lf.Solution(lsqr(problem.operator(), problem.response(), 0, 0, 0)[0])
        >>> lf.ols("price ~ size", houses).fit(LSQR()).params.round(1).tolist()
        [71270.5, 134.5]
        """
        return self._coordinates.operator(self._finite_rows)

    def response(self) -> Floats:
        """y, to go with ``operator``."""
        return self._coordinates.residuals(self._finite_rows)

    def batches(
        self, size: int, rng: np.random.Generator, share: float = 1.0
    ) -> Iterator[tuple[Any, Floats]]:
        """``(operator, response)`` for batches of about this share of the rows, shuffled."""
        coordinates = self._coordinates
        for batch in random_batches(self._finite_rows, share, size, rng):
            yield coordinates.operator(batch), coordinates.residuals(batch)

    def centered(self) -> "Problem":
        """Each variable is centred before its powers are taken, and each column has norm 1.

        The origin predicts a typical response in every row, if there is an intercept.
        """
        return self._in(self._centred_coordinates)

    def scaled(self, scaling: str | None = "standard") -> "Problem":
        """The textbook's feature scaling, as `GradientDescent` describes it. The origin is 0."""
        check_scaling(scaling)
        matrix = scaling_matrix(self._finite_rows, self._factored, scaling, self.intercept)
        return self._in(UserCoordinates(self._rows, self._factored, matrix))

    def balanced(self) -> "Problem":
        """Well-conditioned columns, on which a direct method keeps every digit.

        Each column, and the response, is centred, and replaced by its residual on earlier columns
        where the two nearly cancel. A dependent column is zero.
        """
        start = np.zeros(self.n_columns)
        return self._in(BalancedCoordinates(self._rows, self._least_squares, start))

    def after(self, step: Floats) -> "Problem":
        """The problem for the correction to θ = ``step``. Steps add up in extended precision."""
        return self._in(self._coordinates.after(self._checked(step, "step")))

    def starting_at(self, start: Any) -> "Problem":
        """With the origin at ``start``: coefficients in the data's own units, or a mapping."""
        return self._in(self._coordinates.starting_at(self._checked(start, "start")))

    def coefficients(self, theta: Floats) -> Floats:
        """θ in the data's own units."""
        return self._coordinates.after(self._checked(theta, "theta")).coef()

    def cost(self, coef: Any) -> float:
        """J = SSR/2N at coefficients in the data's own units, or a mapping of them."""
        there = self._coordinates.starting_at(self._checked(coef, "coef"))
        return there.measure().ssr / (2 * self.total_weight)

    def solution(
        self, theta: Floats, dependent: Literal["omit", "shortest"] | None = None, **fields: Any
    ) -> Solution:
        """The answer θ as a `Solution` with these further fields, in the data's own units.

        Where columns are dependent, many coefficients have θ's fitted values. ``"omit"`` picks
        those without the dependent columns, which get NaN. ``"shortest"`` picks the least norm.
        """
        if dependent not in (None, "omit", "shortest"):
            raise LinformError(f'dependent must be "omit", "shortest" or None, not {dependent!r}.')
        answer = self._coordinates.after(self._checked(theta, "The solver's answer"))
        coef, measured, factored = answer.coef(), answer.measure(), self._factored
        if factored is not None:
            if measured.exact:
                zero_the_rounding(factored, coef)
            if len(factored.dependent):
                if dependent == "omit":
                    coef -= factored.null_space @ coef[factored.dependent]
                    coef[factored.dependent] = np.nan
                elif dependent == "shortest":
                    shorten(factored, coef, answer.effects())
        self._measured[coef.tobytes()] = measured
        return Solution(coef, centred=measured.centred, exact=measured.exact, **fields)

    @property
    def _coordinates(self) -> Coordinates:
        return self._chosen or UserCoordinates(self._rows, self._factored)

    def _sum_folds(self, count: int, seed: int) -> Iterator[Floats]:
        split = random_split(count, seed, len(self._rows))
        for batch in split.batches(self._rows.layout.n_features**2):
            yield from group_grams(self._rows, split.among(batch))

    @cached_property
    def _centred_coordinates(self) -> CentredCoordinates:
        return CentredCoordinates.of_unit_norm(self._finite_rows, self._factored)

    def _in(self, coordinates: Coordinates) -> "Problem":
        other = Problem(
            self._rows, self._factored, self.n_columns, self._names, self.intercept, self._widest
        )
        other._chosen, other._measured = coordinates, self._measured
        other._fold_grams = self._fold_grams
        return other

    @property
    def _least_squares(self) -> LeastSquares:
        return self._factored or self._require_factor()

    def _require_factor(self) -> LeastSquares:
        if self._factored is None:
            cause = f" ({self._widest})" if self._widest else ""
            raise LinformError(
                f"The design has {self.n_columns:,} columns{cause}, and a direct solver takes "
                f"at most {limits.DIRECT_COLUMNS:,}. {MANY_LEVELS} If that many are meant, use "
                'method="lsmr", which gives coefficients and predictions but no standard errors.'
            )
        return self._factored

    @property
    def _finite_rows(self) -> Partitions:
        # Rows that were factored have been checked.
        if self.is_wide:
            self._rows.check_finite()
        return self._rows

    def _checked(self, values: Any, role: str) -> Floats:
        """One finite number per column, from a sequence or from a mapping by column name."""

        def refusal(fault: str) -> LinformError:
            return LinformError(
                f"{role} must hold {counted(self.n_columns, 'finite number')}, "
                f"one for each of {listing(self.names)}, but {fault}."
            )

        if hasattr(values, "keys") and any(isinstance(key, str) for key in dict(values)):
            if odd := set(dict(values)) ^ set(self.names):
                raise refusal(f"differs in {listing(sorted(map(str, odd)))}")
            values = [values[name] for name in self.names]
        try:
            coef = np.asarray(values).astype(float, casting="same_kind")
        except (TypeError, ValueError):
            raise refusal("holds other things than real numbers") from None
        if coef.shape != (self.n_columns,):
            raise refusal(f"has shape {coef.shape}")
        if np.count_nonzero(finite := np.isfinite(coef)) < len(coef):
            raise refusal(f"has {coef[finite.argmin()]} for {self.names[finite.argmin()]}")
        return coef


class Solver(Protocol):
    """Anything that can be passed as ``method``.

    One that always returns the least-squares solution may say so by ``is_least_squares = True``.
    Groups and folds then use closed forms, and do not call it for each. With
    ``drops_dependent = True`` it also says that it leaves dependent columns out, as `QR` does.
    One with ``works_on_few_rows = True`` is spared the factor where the columns far outnumber the
    rows: its problem is then wide, and it uses `Problem.matrix`. One that will ask for
    `Problem.fold_products` may give their ``random_folds = (count, seed)``, which saves a pass.
    """

    def solve(self, problem: Problem) -> Solution: ...


def measure(problem: Problem, solution: Solution) -> tuple[Solution, Measurement]:
    """Check a solver's answer and measure its fit, whatever the solver claims of it."""
    if not isinstance(solution, Solution):
        raise LinformError(
            f"The solver's solve() returned {type(solution).__name__}. "
            "Return lf.Solution(coef) instead."
        )
    coef = solution.coef
    measured = problem._measured.get(coef.tobytes()) if isinstance(coef, np.ndarray) else None
    if measured is None or coef.shape != (problem.n_columns,):
        coef = problem._checked(coef, "The solver's answer")
        measured = problem._coordinates.starting_at(coef).measure()
    if measured.exact and solution.predicts_everywhere and not problem.independent.all():
        # New rows can tell apart coefficients that fit these rows alike.
        centred = problem._coordinates.starting_at(np.nan_to_num(coef)).origin.high
        measured = measured._replace(centred=centred, exact=False)
    if solution.centred is not measured.centred or solution.exact != measured.exact:
        solution = replace(solution, coef=coef, centred=measured.centred, exact=measured.exact)
    return solution, measured
