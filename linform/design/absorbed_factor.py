"""The factors after a formula's ``|``, and each row's level in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linform.arrays import Indices
from linform.design.grouping import Labels, group_rows
from linform.design.model_frame import ROWS_LISTED, ModelFrame
from linform.errors import DataError, listing
from linform.expressions.nodes import Column, Node
from linform.expressions.values import computed


@dataclass(frozen=True, eq=False)
class AbsorbedFactor:
    """A label for each row, or a crossing of several. It has effects, and no columns.

    ``levels`` are those of the fitted rows, once the singletons are dropped. None before a fit.
    """

    name: str
    nodes: tuple[Node, ...]
    levels: Labels | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"levels": self.levels and self.levels.trimmed()}

    def is_column(self, name: object) -> bool:
        """Whether the factor is just the column of that name."""
        node, *crossed = self.nodes
        return (
            isinstance(name, str) and not crossed and isinstance(node, Column) and node.name == name
        )

    def grouped(self, frame: ModelFrame) -> tuple[Indices, Labels]:
        """The frame's own numbering of its complete rows, and the labels of those numbers."""
        if self.nodes not in frame.groupings:
            with np.errstate(all="ignore"):
                columns = [computed(frame.scope.value(node, exact=True)) for node in self.nodes]
            if frame.complete is not None:
                columns = [column.take(frame.complete, axis=0) for column in columns]
            codes, labels = group_rows(columns)
            if codes.min(initial=0) < 0:
                undefined = np.zeros(len(frame.table), bool)
                undefined[slice(None) if frame.complete is None else frame.complete] = codes < 0
                frame.refuse_undefined(self.name, undefined)
            frame.groupings[self.nodes] = codes, labels
        return frame.groupings[self.nodes]

    def codes(self, frame: ModelFrame) -> Indices:
        """For each complete row, its place among ``levels``, or -1."""
        assert self.levels is not None
        codes, labels = self.grouped(frame)
        if labels is self.levels:
            return codes
        if self not in frame.groupings:
            frame.groupings[self] = (
                self.levels.find(labels).astype(np.int32).take(codes),
                self.levels,
            )
        return frame.groupings[self][0]

    def unseen_error(self, frame: ModelFrame, rows: Indices) -> DataError:
        """For these of the complete rows, whose level is not among ``levels``."""
        codes, labels = self.grouped(frame)
        found = listing(map(repr, labels.take(np.unique(codes[rows])[:ROWS_LISTED]).tolist()))
        return DataError(
            f"{self.name} has the level {found}, which the model has not seen, or has dropped as "
            'a singleton. Correct the value, or use predict(..., unseen="nan") for NaN in those '
            'rows, or unseen="mean" for the average effect.'
        )
