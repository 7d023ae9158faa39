"""What a solver is given."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from linform import limits
from linform.arrays import Floats
from linform.errors import LinformError, counted, listing
from linform.linalg.factorization import Factorization
from linform.linalg.refinement import factorize
from linform.linalg.rows import Rows
from linform.solvers.basis import Basis
from linform.solvers.solution import Solution
from linform.solvers.systems import FactorSystem, RowSystem, System, operator_over, response_of

# A pass costs about this many times more per stored value than a matrix product does.
_PASS_OVERHEAD = 10
# Up to this many columns a product with the factor is quicker than starting a pass.
_FEW_COLUMNS = 300
# How closely a solution's two forms must agree.
_AGREEMENT = 1e-9


class Problem:
    """Minimise ‖Xθ − y‖², where each row of X and y is scaled by the root of its weight.

    A model makes one and hands it to every solver, so nothing in it is computed twice.

    Attributes
    ----------
    names : sequence of str
        The columns of X.
    n_columns : int
    intercept : bool
        Whether column 0 is an intercept.
    is_wide : bool
        Whether there are too many columns for ``triangular``.

    Examples
    --------
    >>> class Zeros:
    ...     def solve(self, problem):
    ...         return lf.Solution(np.zeros(problem.n_columns))
    >>> lf.ols("price ~ size", houses).fit(Zeros()).params.tolist()
    [0.0, 0.0]
    """

    def __init__(self, rows: Rows, names: Sequence[str], intercept: bool, widest: str = "") -> None:
        self.rows = rows
        self.names = names
        self.intercept = intercept
        self.n_columns = len(names)
        self.is_wide = self.n_columns > limits.DIRECT_COLUMNS
        self._widest = widest

    def triangular(self) -> tuple[Floats, Floats]:
        """``(R, z)``, with ‖Xθ − y‖² = ‖Rθ − z‖² + the least SSR.

        R is square and upper triangular. Its row for a column that depends on earlier ones
        is zero. Both arrays are the caller's to change.

        Examples
        --------
        >>> class BackSubstitution:
        ...     def solve(self, problem):
        ...         r, z = problem.triangular()
        ...         return lf.Solution(np.linalg.solve(r, z))
        >>> lf.ols("price ~ size", houses).fit(BackSubstitution()).params.round(2).tolist()
        [71270.49, 134.53]
        """
        factorization = self.factorization
        return factorization.working_r @ self.basis.inverse, factorization.effects.copy()

    def operator(self) -> Any:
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
        from scipy.sparse.linalg import aslinearoperator

        self._check_finite()
        return operator_over(self.rows) @ aslinearoperator(self.basis.inverse)

    def response(self) -> Floats:
        """y, to go with ``operator``."""
        self._check_finite()
        return response_of(self.rows)

    @cached_property
    def factorization(self) -> Factorization:
        """The rank, the triangular factor and the least-squares solution."""
        self.require_narrow()
        return factorize(self.rows)

    @cached_property
    def basis(self) -> Basis:
        """The change between the user's coefficients and the working ones."""
        return Basis(self.rows.layout.to_public)

    @cached_property
    def total_weight(self) -> float:
        """The sum of the weights, which is N if there are none."""
        if self.is_wide:
            return float(self.rows.total_weight)
        ones = self.rows.layout.ones
        return float(self.rows.gram[ones, ones])

    @cached_property
    def system(self) -> System:
        """The problem in the working basis, in whichever form makes a step cheaper."""
        layout = self.rows.layout
        pass_cost = _PASS_OVERHEAD * len(self.rows) * (layout.n_features - layout.ones + 1)
        if self.is_wide or self.n_columns**2 > max(pass_cost, _FEW_COLUMNS**2):
            self._check_finite()
            return RowSystem(self.rows)
        return FactorSystem(self.factorization)

    def require_narrow(self) -> None:
        """Refuse a design that is too wide to factor."""
        if self.is_wide:
            cause = f" ({self._widest})" if self._widest else ""
            raise LinformError(
                f"The design has {self.n_columns:,} columns{cause}, and a direct solver takes "
                f"at most {limits.DIRECT_COLUMNS:,}. If that many are meant, use "
                'method="lsmr", which gives coefficients and predictions but no standard errors.'
            )

    def completed(self, solution: Solution) -> Solution:
        """Check a solver's answer, and work out its working coefficients unless it has them."""
        if not isinstance(solution, Solution):
            raise LinformError(
                f"The solver's solve() returned {type(solution).__name__}. "
                "Return lf.Solution(coef) instead."
            )
        if solution.working is not None and self._is_consistent(solution.coef, solution.working):
            return solution
        coef = self.coefficients(solution.coef, "The solver's answer")
        return replace(solution, coef=coef, working=self.basis.to_working(coef), exact=False)

    def coefficients(self, values: Any, role: str) -> Floats:
        """One finite number per column, from a sequence or from a mapping by column name."""
        wanted = (
            f"{role} must hold {counted(self.n_columns, 'finite number')}, "
            f"one for each of {listing(self.names)}"
        )
        if hasattr(values, "keys") and any(isinstance(key, str) for key in dict(values)):
            if odd := set(dict(values)) ^ set(self.names):
                raise LinformError(f"{wanted}, but differs in {listing(sorted(map(str, odd)))}.")
            values = [values[name] for name in self.names]
        try:
            coef = np.array(values).astype(float, casting="same_kind")
        except (TypeError, ValueError):
            raise LinformError(f"{wanted}, but holds other things than real numbers.") from None
        if coef.shape != (self.n_columns,):
            raise LinformError(f"{wanted}, but has shape {coef.shape}.")
        if len(bad := np.flatnonzero(~np.isfinite(coef))):
            raise LinformError(f"{wanted}, but has {coef[bad[0]]} for {self.names[bad[0]]}.")
        return coef

    def excess(self, solution: Solution) -> float:
        """The solution's SSR less the least SSR."""
        if solution.exact:
            return 0.0
        return self.factorization.distance(self._working(solution)) ** 2

    def ssr(self, solution: Solution) -> float:
        """The solution's weighted sum of squared residuals."""
        if not self.is_wide:
            return self.factorization.ssr + self.excess(solution)
        return self.system.at(self._working(solution)).ssr

    def _working(self, solution: Solution) -> Floats:
        working = self.completed(solution).working
        assert working is not None
        return working

    def _is_consistent(self, coef: Floats, working: Floats) -> bool:
        """False if a solver took another's solution and changed only its ``coef``."""
        if np.shape(coef) != working.shape:
            return False
        if not self.is_wide and working is self.factorization.working:
            # The columns of a dependency may differ: they hold NaN, or the shortest solution.
            differs = np.asarray(coef != self.factorization.coef)
            return not differs.any() or bool(self.factorization.public_null[differs].any(1).all())
        to_public, extended = self.rows.layout.to_public.matrix, np.append(working, 1.0)
        gaps = np.abs(coef - to_public @ extended)
        return bool((gaps <= _AGREEMENT * (abs(to_public) @ np.abs(extended))).all())

    def _check_finite(self) -> None:
        if self.is_wide:
            self.rows.check_finite()
        else:
            _ = self.rows.gram


class Solver(Protocol):
    """Anything that can be passed as ``method``."""

    def solve(self, problem: Problem) -> Solution: ...
