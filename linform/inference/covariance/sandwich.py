"""What a robust covariance is given (`Scores`), must do (`Sandwich`) and gives back (`Meat`).

The sandwich (XᵀWX)⁻¹ M (XᵀWX)⁻¹ is worked out on the orthonormal columns Q = X R⁻¹, where the
bread is the identity. Only the meat is left: a sum of products of the scores sᵢ = wᵢ eᵢ qᵢ, of
the weight, the residual and the row of Q. See Zeileis (2006), J. Stat. Softw. 16(9).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from linform.arrays import Floats, Indices
from linform.design.rows import Rows
from linform.errors import LinformError, listing
from linform.inference.covariance.covariance import Covariance
from linform.inference.covariance.level_meat import LevelMeat, LevelScores
from linform.inference.covariance.satterthwaite import ScoreCovariances
from linform.inference.estimate import Estimate
from linform.linalg.blocks import Block
from linform.linalg.partitions import Partition
from linform.linalg.projection import Projection
from linform.linalg.triangular import mirror_lower, quadratic_forms

# A variance under this share of the largest is summed again, lest rounding swamp it.
_SWAMPED = 1e-6
# That pass writes out every factor, so it is kept to designs where this stays cheap.
_MOST_WRITTEN_COLUMNS = 500
# Up to this many features, sparse products cannot repay their overhead.
_FEW_FEATURES = 100


@dataclass(frozen=True, eq=False)
class Scores:
    """Gives the scores of any block of rows. It holds no rows, so it can travel to workers.

    Scores come in ``size`` coordinates of this object's choosing. Sum their products, and pass the
    sum through `to_basis`.

    Attributes
    ----------
    projection
        Gives the residuals, the rows of Q and their leverages.
    on_features
        Whether the coordinates are the block's features, where a factor stays as codes. Otherwise
        they are the columns of Q, which is slower and keeps the digits of small variances.
    """

    projection: Projection
    on_features: bool = True

    @property
    def size(self) -> int:
        n_features, n_columns = self.projection.basis.shape
        return int(n_features if self.on_features else n_columns)

    def blocks(self, part: Partition, positions: Indices | None = None) -> Iterator[Block]:
        """The part's rows in order, or those at ``positions``, as the methods below take them."""
        return self.projection.blocks(part, positions)

    def of(self, block: Block) -> Floats:
        """(size, rows): the scores, written out. A row without weight has zeros."""
        scores: Floats = self.regressors(block).expanded().dense * self.weighted_residuals(block)
        return scores

    def to_basis(self, products: Floats) -> Floats:
        """(p, p): a sum of the scores' products (size, size), on Q."""
        return self.projection.to_basis(products) if self.on_features else products

    # The rest spares a large factor from being written out. A sandwich can do without it.

    def weighted_residuals(self, block: Block) -> Floats:
        """(rows,): w·e."""
        return block.weigh(self.projection.residuals(block))

    def regressors(self, block: Block) -> Block:
        """The ``size`` features that give the scores when multiplied by w·e."""
        return block if self.on_features else Block.of(self.projection.orthonormal_rows(block).T)

    def entries_per_row(self, part: Partition) -> int | None:
        """How many of a row's scores can be nonzero. None where `sparse` is not to be used."""
        if not self.on_features or self.size <= _FEW_FEATURES:
            return None
        block = next(self.blocks(part))
        return len(block.dummies) + len(block.dense)

    def sparse(self, block: Block) -> Any:
        """(rows, size): the scores as a CSR array."""
        return block.scaled(self.weighted_residuals(block)).sparse()


@dataclass(frozen=True, eq=False)
class Meat:
    """What a sandwich's pass over the rows found.

    Attributes
    ----------
    matrix
        (p, p): the covariance of Qᵀy, with any small-sample factor.
    description
        For the summary.
    df
        The degrees of freedom of tests, where they are not the residual ones.
    undefined
        (m, p): directions of unit length whose variance is unknown.
    score_covariances
        Where each test has degrees of freedom of its own, what they follow from.
    squared_totals
        Where rows are summed by cluster or by period, each grouping's own meat (p, p).
    own_dummies
        Columns that are known to lie within one cluster or period, where those meats cannot tell.
    """

    matrix: Floats
    description: str
    df: int | None = None
    undefined: Floats | None = None
    score_covariances: ScoreCovariances | None = None
    squared_totals: tuple[Floats, ...] = ()
    own_dummies: tuple[int, ...] = ()


class Sandwich(ABC):
    """A robust covariance. A subclass needs only `meat`. This one is White's::

        @register("White")
        class White(Sandwich):
            def meat(self, estimate, scores):
                products = estimate.rows.reduce(partial(_products, scores=scores))
                return Meat(scores.to_basis(products), "White's")

        def _products(part, scores):
            return sum(s @ s.T for s in map(scores.of, scores.blocks(part)))

    For a small-sample correction, the leverages are ``scores.projection.leverage(block)``, and N
    and k are ``estimate.nobs`` and ``estimate.n_parameters``.

    Attributes
    ----------
    keywords
        The ``cov_kwds`` that it takes. Check their values in ``__init__``, which reads no rows.
    allows_for_autocorrelation
        Whether ``check()`` may pass neighbouring residuals that are correlated.
    kind, options
        The caller's ``cov_type`` and ``cov_kwds``.
    """

    keywords: ClassVar[tuple[str, ...]] = ()
    allows_for_autocorrelation: ClassVar[bool] = False

    def __init__(self, kind: str, options: Mapping[str, Any]) -> None:
        if unknown := [repr(name) for name in options if name not in self.keywords]:
            takes = f"only {listing(map(repr, self.keywords))}" if self.keywords else "no keywords"
            raise LinformError(f"cov_type={kind!r} takes {takes}. Remove {listing(unknown)}.")
        self.kind, self.options = kind, dict(options)

    @property
    def uses_leverage(self) -> bool:
        """Whether it may rest on the hat matrix of least squares, which two stages do not have."""
        return True

    @abstractmethod
    def meat(self, estimate: Estimate, scores: Scores) -> Meat:
        """Sum the products of the scores, in a pass over ``estimate.rows``.

        Take residuals and regressors from ``scores`` alone: it changes their units, and
        `sum_meat` may call again with other coordinates.
        """

    def level_meat(self, estimate: Estimate, scores: LevelScores) -> LevelMeat:
        """The same sum with the absorbed effects' scores, which intervals for a mean need."""
        raise LinformError(
            f"With absorbed effects, cov_type={self.kind!r} gives no intervals for the mean. Use "
            'cov_type="cluster" or "HC3", write the factors as C() dummies, or call predict() for '
            "the means alone."
        )

    def notes(self, estimate: Estimate, covariance: Covariance) -> Iterable[str]:
        """Warnings about the finished covariance."""
        return ()

    def uncorrected(self) -> Self:
        """The same sandwich without its small-sample factor."""
        if "use_correction" not in self.keywords:
            return self
        return type(self)(self.kind, self.options | {"use_correction": False})

    def aligned(self, rows: Rows) -> tuple[Rows, Self]:
        """Make columns of any options with a value for each row, so that subsets keep them."""
        return rows, self

    @property
    def statsmodels_kind(self) -> str:
        """The ``cov_type`` that goes with `statsmodels_options`."""
        return self.kind

    def statsmodels_options(self, rows: Rows) -> dict[str, Any]:
        """The ``cov_kwds`` that give this covariance in statsmodels, on the usable rows."""
        return dict(self.options)

    def switch(self, name: str, default: bool) -> bool:
        """An option that must be True or False."""
        value = self.options.get(name, default)
        if not isinstance(value, bool | np.bool_):
            raise LinformError(f"{name} must be True or False, not {value!r}.")
        return bool(value)


SandwichClass = TypeVar("SandwichClass", bound=type[Sandwich])

#: Every ``cov_type`` but the classical one.
SANDWICHES: dict[str, type[Sandwich]] = {}


def register(*kinds: str) -> Callable[[SandwichClass], SandwichClass]:
    """Make ``cov_type=kind`` stand for the decorated class, for each of these kinds."""

    def decorate(sandwich: SandwichClass) -> SandwichClass:
        SANDWICHES.update(dict.fromkeys(kinds, sandwich))
        return sandwich

    return decorate


def sum_meat(sandwich: Sandwich, estimate: Estimate) -> tuple[Meat, tuple[Floats, Floats] | None]:
    """The meat M and, if its small variances need them, its eigenvectors V with VᵀMV.

    Rounding blurs every entry of M by a share of the largest. On the eigenvectors the large and
    the small variances are in separate sums, so a second pass there gives each its own digits.
    """
    root = estimate.least_squares.root
    projection, unit = scaled_projection(estimate)
    meat = sandwich.meat(estimate, Scores(projection))
    principal = None
    if len(root) <= _MOST_WRITTEN_COLUMNS and estimate.ssr and _is_swamped(meat.matrix, root):
        axes = np.linalg.eigh(meat.matrix)[1]
        on_axes = Scores(projection.rotated(axes), on_features=False)
        principal = axes, sandwich.meat(estimate, on_axes).matrix * unit**2
    # A saved fit holds only half of a matrix that is symmetric to the last bit.
    return replace(meat, matrix=mirror_lower(meat.matrix) * unit**2), principal


def scaled_projection(estimate: Estimate) -> tuple[Projection, float]:
    """The fit's projection with residuals of about 1, and their unit.

    The scores then have the size of the columns, so their squares overflow no sooner than XᵀX.
    """
    unit = 2.0 ** int(np.frexp(estimate.scale**0.5)[1])
    return estimate.least_squares.projection().in_units_of(unit), unit


def _is_swamped(meat: Floats, root: Floats) -> bool:
    """Whether a coefficient's variance is tiny beside the largest, or beside a classical 1."""
    variances = quadratic_forms(root, meat)
    largest = np.einsum("ij,ij->i", root, root) * meat.diagonal().max(initial=1)
    return bool((np.abs(variances) < _SWAMPED * largest).any())
