"""What the numerical code needs of the data. `design.Rows` and `design.Part` provide it."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import numpy as np

from linform.arrays import Floats, Indices
from linform.linalg.blocks import Block
from linform.linalg.layout import Layout

T = TypeVar("T")
Summaries = TypeVar("Summaries", bound=tuple[Any, ...] | list[Any])


class Partition(Protocol):
    """The usable rows of one partition of the data."""

    @property
    def start(self) -> int:
        """How many usable rows the partitions before it hold."""

    @property
    def row_range(self) -> range:
        """The rows that `blocks` gives: all of them, but within `Partitions.sum`."""

    def __len__(self) -> int: ...

    def unchecked(self) -> "Partition":
        """The same rows, for a pass whose sums will show a value that is not finite."""

    def blocks(self, precise: bool = False, positions: Indices | None = None) -> Iterator[Block]:
        """All rows in order, or those at ``positions``; in double-double if ``precise``.

        A partition without rows gives one empty block.
        """


class Partitions(Protocol):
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

    @property
    def squares(self) -> Floats:
        """The diagonal of ``gram``, as it was before any effects were absorbed."""

    def __len__(self) -> int: ...

    def check_finite(self) -> None:
        """Refuse an infinite or undefined value, without forming ``gram``."""

    def reduce(self, summarise: Callable[[Partition], T], merge: Callable[[T, T], T] = ...) -> T:
        """One pass: summarise each partition, and merge neighbours in row order (by ``+``).

        On a cluster both functions travel to the workers, so they must not hold the rows.
        """

    def sum(
        self,
        summarise: Callable[[Partition], T],
        merge: Callable[[T, T], T] = ...,
        summary_size: int = 0,
    ) -> T:
        """`reduce` for a function that only sums over blocks, so that threads can share the rows.

        Give the count of numbers in a summary, if that may be large.
        """


def add_each(first: Summaries, second: Summaries) -> Summaries:
    """The merge of a pass that takes several summaries at once: each is added to its like.

    One that was not taken is None in both. An overflow is left to show in the sums.
    """
    with np.errstate(all="ignore"):
        sums = [None if a is None else a + b for a, b in zip(first, second, strict=True)]
    return type(first)(sums)
