"""What one expression of a formula turned out to be, once it had met the data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from linform.design.contrasts import Contrast
from linform.expressions.nodes import Node


class Variable(NamedTuple):
    """A factor if it has a ``contrast``, and otherwise ``width`` columns of numbers.

    Attributes
    ----------
    code
        The expression as patsy spells it.
    kind
        ``number``, ``boolean``, ``date``, ``duration`` or ``label``.
    single
        Whether it was stored in float32, and so carries that much rounding.
    """

    code: str
    node: Node
    kind: str
    width: int = 1
    contrast: Contrast | None = None
    single: bool = False

    @property
    def levels(self) -> Sequence[Any] | None:
        return self.contrast.levels if self.contrast else None
