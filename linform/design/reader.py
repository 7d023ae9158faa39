"""What a pass needs to make a part of each table, wherever that table is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from linform.arrays import Indices
from linform.data.table import Table
from linform.design.design import Design
from linform.design.parts import TablePart


@dataclass(frozen=True)
class Reader:
    """It holds no rows, so it can travel to a worker."""

    design: Design
    weights: str | None = None
    response: bool = True
    unseen: str = "raise"
    choose: Callable[[TablePart], Indices] | None = None
    starts: Mapping[int, int] = field(default_factory=dict)
    trusted: bool = False

    def __call__(self, table: Table) -> TablePart:
        part = self.chosen(self.design.part(table, self.response, self.unseen, self.weights))
        part.start, part.trusted = self.starts.get(table.number, 0), self.trusted
        return part

    def chosen(self, part: TablePart) -> TablePart:
        return part.take(self.choose(part)) if self.choose else part
