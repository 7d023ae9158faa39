"""A formula that has met its data: all it takes to turn any rows into the same columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import patsy

from linform import limits
from linform.data.table import Table
from linform.design.basis import Basis
from linform.design.centres import Centre
from linform.design.coding import Codes, Term, column_names, widest
from linform.design.contrasts import make_contrast
from linform.design.monomials import Atoms
from linform.design.nodes import Node, columns_of
from linform.design.parts import TablePart
from linform.design.reading import Reading
from linform.design.scope import States
from linform.design.structure import Structure
from linform.design.variables import Variable
from linform.errors import FormulaError
from linform.linalg.rows import Layout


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
    """

    formula: str
    response: Variable
    variables: Mapping[str, Variable]
    term_codes: tuple[Codes, ...]
    states: States
    centres: tuple[Centre, ...] | None

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """In the order of their columns."""
        return self._structure.terms

    @property
    def n_columns(self) -> int:
        return int(self.terms[-1].span.stop)

    @cached_property
    def names(self) -> list[str]:
        return column_names(self.terms, self.variables)

    @cached_property
    def columns(self) -> list[str]:
        """The columns of the data that the right side reads."""
        return columns_of(*(variable.node for variable in self.variables.values()))

    @property
    def intercept(self) -> bool:
        """Whether column 0 is the intercept."""
        return not self.terms[0].codes

    @property
    def widest(self) -> str:
        return widest(self.terms, self.variables)

    @cached_property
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
        return [self.response.node] * response + [v.node for v in self.variables.values()]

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
        variables = list(self.variables.values())
        return TablePart(
            reading, self.basis.program, variables, self.response if response else None, unseen
        )

    def sum_coded(self) -> "Design":
        """The same model with sum-to-zero contrasts."""
        variables = {
            code: replace(v, contrast=make_contrast(code, v.levels, patsy.Sum)) if v.levels else v
            for code, v in self.variables.items()
        }
        return replace(self, variables=variables)
