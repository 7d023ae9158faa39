"""A formula that has met its data: all it takes to turn any rows into the same columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
import patsy

from linform import limits
from linform.data.columns import Values, kind_of
from linform.data.postponed import Postponed
from linform.data.table import Table
from linform.design.basis import Basis
from linform.design.centres import Centre
from linform.design.coding import Codes, Term
from linform.design.contrasts import make_contrast
from linform.design.monomials import Atoms
from linform.design.parts import TablePart
from linform.design.reading import Reading
from linform.design.structure import Structure
from linform.design.variables import Variable
from linform.errors import DataError, FormulaError
from linform.expressions.nodes import Node
from linform.expressions.states import States
from linform.linalg.rows import Layout

_KINDS = {
    "date": "dates",
    "duration": "durations",
    "number": "numbers",
    "boolean": "booleans",
    "label": "text",
}


@dataclass(frozen=True, eq=False)
class Design:
    """Plain data. Everything else is derived from it.

    Attributes
    ----------
    variables
        Those of the right side, by code.
    term_codes
        The terms as the formula lists them.
    centres
        One for each atom, and then the response's. With None, the working columns are the user's.
    times
        The columns of the data that hold a ``date`` or a ``duration``, and which.
    """

    formula: str
    response: Variable
    variables: Mapping[str, Variable]
    term_codes: tuple[Codes, ...]
    states: States
    centres: tuple[Centre, ...] | None
    times: Mapping[str, str]

    @property
    def terms(self) -> tuple[Term, ...]:
        """In the order of their columns."""
        return self._structure.terms

    @property
    def n_columns(self) -> int:
        return int(self.terms[-1].span.stop)

    @property
    def names(self) -> list[str] | Postponed[str]:
        return self._structure.names

    @property
    def columns(self) -> list[str]:
        """The columns of the data that the right side reads."""
        return self._structure.columns

    @property
    def intercept(self) -> bool:
        """Whether column 0 is the intercept."""
        return not self.terms[0].codes

    @property
    def widest(self) -> str:
        return self._structure.widest

    @property
    def layout(self) -> Layout:
        return self.basis.layout

    @cached_property
    def basis(self) -> Basis:
        return self._structure.basis(self.centres)

    @property
    def atoms(self) -> Atoms:
        return self._structure.atoms

    @cached_property
    def _structure(self) -> Structure:
        return Structure(self.response, (*self.variables.values(),), self.term_codes).shared()

    def check_width(self) -> None:
        if self.n_columns > limits.COLUMNS:
            raise FormulaError(
                f"The design would have {self.n_columns:,} columns, and the limit is "
                f"{limits.COLUMNS:,}. {self.widest}. Leave it out, or group its levels."
            )
        if not self.n_columns:
            raise FormulaError("The formula gives no column to fit.")

    def nodes(self, response: bool) -> list[Node]:
        nodes = [variable.node for variable in self.variables.values()]
        return [self.response.node, *nodes] if response else nodes

    def part(
        self,
        table: Table,
        response: bool = False,
        unseen: str = "raise",
        weights: str | None = None,
    ) -> TablePart:
        """The usable rows of any table that has the right columns."""
        reading = Reading(table, self.states, self.nodes(response), weights)
        return self.part_of(reading, response, unseen)

    def part_of(self, reading: Reading, response: bool, unseen: str = "raise") -> TablePart:
        self._check_times(reading.table)
        variables = list(self.variables.values())
        return TablePart(
            reading, self.basis.program, variables, self.response if response else None, unseen
        )

    def _check_times(self, table: Table) -> None:
        """Days and plain numbers must not stand in for each other."""
        for name in times_in(table, self.columns).keys() | (self.times.keys() & table.columns):
            values, fitted = table.values(name), self.times.get(name, "number")
            if (kind := _cell_kind(values)) != fitted and not pd.isna(values).all():
                raise DataError(
                    f"Column {name!r} was fitted as {_KINDS[fitted]}, but here it holds "
                    f"{_KINDS[kind]}. Convert it to match, with pd.to_datetime, pd.to_timedelta or "
                    "pd.to_numeric."
                )

    def recoded(self, contrasts: Mapping[str, Any]) -> "Design":
        """The same model, with these factors under what ``C`` takes as a contrast."""
        variables = dict(self.variables)
        for code, given in contrasts.items():
            contrast = make_contrast(code, variables[code].levels or (), given, self.n_columns)
            variables[code] = variables[code]._replace(contrast=contrast)
        return replace(self, variables=variables)

    def sum_coded(self) -> "Design":
        """The same model with sum-to-zero contrasts."""
        return self.recoded({code: patsy.Sum for code, v in self.variables.items() if v.contrast})


def times_in(table: Table, names: Iterable[str]) -> dict[str, str]:
    """Those of these columns that the table holds as dates or durations."""
    return {
        name: kind
        for name in names
        if name in table.columns
        and isinstance(values := table.values(name), pd.Series)
        and (kind := _cell_kind(values)) in ("date", "duration")
    }


def _cell_kind(values: Values) -> str:
    return kind_of(getattr(values.dtype, "categories", values))
