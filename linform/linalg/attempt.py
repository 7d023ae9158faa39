"""The solution, the factor and the dependencies that one set of cross-products gives."""

from functools import cached_property

import numpy as np

from linform.arrays import Floats, Indices
from linform.linalg.cholesky import sweep
from linform.linalg.conditioner import Conditioner
from linform.linalg.dependencies import Dependencies
from linform.linalg.factorization import Factorization, row_norms, with_response_row
from linform.linalg.passes import conditioned_gram
from linform.linalg.rows import Rows
from linform.linalg.twofold import TWOFOLD_EPS, Twofold

#: With more growth than this a column is *weak*: a pass that is made anyway measures it again.
WEAK_GROWTH = 30.0

# Up to this many cells a pass costs next to nothing, even with its sums in double-double.
_SMALL_CELLS = 8192
# The rounding of the cross-products can hide a remainder of this share of its bulk.
_HIDDEN_SHARE = 3e-7
# Double-double has many temporaries, so it takes this many cells of a matrix at a time.
_BATCH_CELLS = 2**18


class Attempt:
    """The first attempt, given no ``working_norms``, is on the working columns themselves."""

    def __init__(
        self, rows: Rows, conditioner: Conditioner, working_norms: Floats | None = None
    ) -> None:
        layout = self.layout = rows.layout
        self.rows, self.conditioner = rows, conditioner
        self.is_small = len(rows) * layout.n_features <= _SMALL_CELLS
        # Of the cross-products only a few vectors are kept, since p may be in the thousands.
        gram = rows.gram
        if len(conditioner.weak):
            gram = conditioned_gram(rows, conditioner, precise_sums=self.is_small)
        self.unit_and_response = gram.take((layout.ones, layout.n_features - 1), axis=1)
        gram = conditioner.coding.pull_back(gram)
        self.response_products: Floats = gram[-1].copy()
        self.norms: Floats = np.sqrt(np.abs(gram.diagonal()))
        self.working_norms = self.norms if working_norms is None else working_norms
        rounding = layout.rounding(rows.gram.diagonal())
        self.sweep = sweep(gram[:-1, :-1], conditioner.bulk(rounding)[:-1])
        self.inverse, self.growth = self.sweep.inverse, self._growth()
        self.most_growth = float(self.growth.max())
        self.spare_rows = rows.nobs - len(self.inverse) + len(self.sweep.skipped)
        #: Whether the centring of some column, or of the response, draws on one that is left out.
        self.borrows = len(self.sweep.skipped) > 0 and self._borrows()

    def _borrows(self) -> bool:
        to_public = self.layout.to_public
        return not self.sweep.kept[to_public.rows[to_public.rows != to_public.columns]].all()

    def _growth(self) -> Floats:
        """Per column; zero for one that is dependent beyond doubt."""
        swept = self.sweep
        growth: Floats = swept.bulk / swept.pivots
        if len(swept.skipped):
            vanishes = np.hypot(swept.pivots, _HIDDEN_SHARE * swept.bulk) <= swept.floors
            growth[~swept.kept & (vanishes | (growth < WEAK_GROWTH))] = 0
        return growth

    @cached_property
    def dependent(self) -> Indices:
        """The columns that are dependent beyond doubt."""
        return np.flatnonzero(~self.sweep.kept & (self.growth == 0))

    @property
    def is_stale(self) -> bool:
        """Whether a replacement draws on a column that has since proved dependent.

        A column passes for independent while one that it depends on is still unreadable.
        """
        return len(self.conditioner.weak) > 0 and self.conditioner.draws_on(self.dependent)

    def null(self, columns: Indices) -> Twofold:
        """What is left of these columns, as combinations of the p + 1 working ones."""
        return self.conditioner.to_working(with_response_row(self.sweep.remainders(columns)))

    @cached_property
    def dependencies(self) -> Dependencies:
        columns = self.sweep.skipped
        return Dependencies(columns, self.layout.to_public.precise_times(self.null(columns)))

    @cached_property
    def projection(self) -> tuple[Floats, float]:
        """The response's remainder, as a combination of all p + 1 columns, and its square."""
        effects = self.response_products[:-1] @ self.inverse
        remainder = np.ones(len(self.norms))
        remainder[:-1] = self.inverse @ -effects
        return remainder, max(float(self.response_products[-1] - effects @ effects), 0.0)

    @cached_property
    def solution(self) -> tuple[Floats, Floats]:
        """The working coefficients followed by 1, and the user's coefficients."""
        working = self.conditioner.to_working(-self.projection[0][:, None])
        working.high[-1], working.low[-1] = 1, 0
        to_public = self.layout.to_public
        if self.borrows:
            coef = self.dependencies.left_out(to_public.precise_times(working))
            return working.high[:, 0], coef[:, 0]
        if self.conditioner.precise:
            return working.high[:, 0], to_public.precise_times(working).high[:, 0]
        return working.high[:, 0], to_public @ working.high[:, 0]

    @cached_property
    def root(self) -> Floats:
        """``Factorization.root``."""
        conditioner, to_public = self.conditioner, self.layout.to_public
        # Once there are weak columns, the response is the last of them.
        matrix, weak = to_public.matrix[:, :-1], conditioner.weak[:-1]
        if not len(weak):
            root: Floats = matrix @ self.inverse
        else:
            # The map to the user's columns may cancel a weak column's large entries.
            replaced = to_public.precise_times(conditioner.combinations).high
            strong = np.ones(len(replaced))
            strong[weak] = 0
            root = (matrix * strong) @ self.inverse
            root[:, weak[0] :] += replaced[:, :-1] @ self.inverse[weak, weak[0] :]
        if self.borrows:
            drawn = np.flatnonzero(root[self.sweep.skipped].any(axis=0))
            for columns in np.array_split(drawn, 1 + len(drawn) * len(root) // _BATCH_CELLS):
                working = conditioner.to_working(with_response_row(self.inverse[:, columns]))
                root[:, columns] = self.dependencies.left_out(to_public.precise_times(working))
        return root

    @cached_property
    def unit_errors(self) -> Floats:
        return row_norms(self.root)

    @property
    def resolution(self) -> float:
        """The smallest residual norm that can be told from zero."""
        if not self.conditioner.precise:
            return 0.0
        return TWOFOLD_EPS * float(self.working_norms @ np.abs(self.solution[0]))

    @cached_property
    def ssr(self) -> float:
        _, square = self.projection
        return 0.0 if self.spare_rows <= 0 or square <= self.resolution**2 else square

    @cached_property
    def standard_errors(self) -> Floats:
        errors: Floats = self.unit_errors * (self.ssr / max(self.spare_rows, 1)) ** 0.5
        return errors

    def factorization(self, digits: float) -> Factorization:
        layout, swept = self.layout, self.sweep
        working, coef = self.solution
        if self.conditioner.precise:
            coef = np.where(np.abs(coef) > self.unit_errors * self.resolution, coef, 0.0)
        dependent, null = swept.skipped, swept.skipped_remainders
        public_null, conditioner = null, self.conditioner
        root, floors = self.root, swept.floors[dependent]
        if len(dependent):
            null = self.null(dependent).high[:-1]
            public_null = self.dependencies.public_null(floors, root, swept.kept)
            conditioner = conditioner.restricted(np.append(swept.kept, True))
        products = self.conditioner.coding.transposed_times(self.unit_and_response)
        unit_effects, effects = products[:-1].T @ self.inverse
        return Factorization(
            layout=layout,
            conditioner=conditioner,
            kept=swept.kept,
            r=swept.r,
            inverse=self.inverse,
            root=root,
            effects=effects + layout.offset * unit_effects,
            unit_effects=unit_effects,
            coordinates=-self.projection[0][:-1],
            working=working[:-1],
            coef=coef,
            ssr=self.ssr,
            null=null,
            null_floors=floors,
            public_null=public_null,
            digits=digits,
        )
