"""What the numerical code knows of the data: blocks of rows, and what their features mean."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from linform.arrays import Floats, Indices
from linform.linalg.blocks import Block
from linform.linalg.sparse_map import SparseMap

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Layout:
    """How features become working columns, and working coefficients become the user's.

    The *working* columns span the same spaces as the design's, column after column, but with
    their variables centred. The response, less ``offset``, follows them as column p.

    Attributes
    ----------
    coding
        Features by (p + 1) working columns.
    to_public
        p by (p + 1): the user's coefficients are ``to_public @ [working coefficients, 1]``.
    ones
        The feature that is 1 in every row. The last feature is the response.
    spread
        Roughly how much the response varies in most rows, outliers aside. It may be zero.
    constant
        The coefficients that give 1 in every row, where the formula itself guarantees some.
        They are the same in both bases.
    rounding
        From the features' sums of squares, the norm of the error that each working column may
        have inherited from the rounding of the stored data.
    """

    coding: SparseMap
    to_public: SparseMap
    ones: int
    offset: float
    spread: float
    constant: Floats | None
    rounding: Callable[[Floats], Floats]

    @property
    def n_features(self) -> int:
        return self.coding.shape[0]

    @property
    def n_columns(self) -> int:
        return self.to_public.shape[0]


class Part(Protocol):
    """The usable rows of one partition."""

    @property
    def start(self) -> int:
        """How many usable rows the partitions before it hold."""

    def __len__(self) -> int: ...

    def blocks(self, precise: bool = False, positions: Indices | None = None) -> Iterator[Block]:
        """All rows in order, or those at ``positions``; in double-double if ``precise``.

        A part without rows gives one empty block.
        """


class Rows(Protocol):
    """All usable rows, wherever they live."""

    @property
    def layout(self) -> Layout: ...

    @property
    def nobs(self) -> int:
        """The rows with a positive weight."""

    @property
    def total_weight(self) -> float: ...

    @property
    def gram(self) -> Floats:
        """The features' weighted cross-products, all finite. Computed once."""

    def __len__(self) -> int: ...

    def check_finite(self) -> None:
        """Refuse an infinite or undefined value, without forming ``gram``."""

    def reduce(self, summarise: Callable[[Part], T], merge: Callable[[T, T], T] = ...) -> T:
        """One pass: summarise each part, and merge neighbours in row order (by ``+``).

        On a cluster both functions travel to the workers, so they must not hold the rows.
        """
