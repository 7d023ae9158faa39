"""What follows from a formula's terms and its variables' shapes, whatever the rows hold."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

from linform.data.postponed import Postponed, postponed
from linform.design.basis import Basis, build_basis
from linform.design.centres import Centre
from linform.design.coding import Codes, Term, column_names, lay_out, widest
from linform.design.monomials import Atoms
from linform.design.strips import strips_of
from linform.design.variables import Variable
from linform.expressions.nodes import columns_of

# Small models are fitted in loops, where this work would outweigh the arithmetic.
_REMEMBERED_COLUMNS = 300


@dataclass(frozen=True)
class Structure:
    response: Variable
    variables: tuple[Variable, ...]
    term_codes: tuple[Codes, ...] = ()

    def shared(self) -> "Structure":
        """An equal structure whose work may be done already."""
        size = sum([len(v.contrast.levels) if v.contrast else 1 for v in self.variables])
        return _first_of_its_kind(self) if size <= _REMEMBERED_COLUMNS else self

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return lay_out(self.term_codes, self._by_code)

    @cached_property
    def names(self) -> list[str] | Postponed[str]:
        return postponed(self.terms[-1].span.stop, partial(column_names, self.terms, self._by_code))

    @cached_property
    def widest(self) -> str:
        return widest(self.terms, self._by_code)

    @cached_property
    def columns(self) -> list[str]:
        return columns_of(*(variable.node for variable in self.variables))

    @cached_property
    def atoms(self) -> Atoms:
        return Atoms(self.variables, self.response, expand=True)

    def basis(self, centres: tuple[Centre, ...] | None) -> Basis:
        """With no centres, the working columns are the user's."""
        small = self.terms[-1].span.stop <= _REMEMBERED_COLUMNS
        return (_remembered_basis if small else _basis)(self, centres)

    @property
    def _by_code(self) -> dict[str, Variable]:
        return {variable.code: variable for variable in self.variables}


def _basis(structure: Structure, centres: tuple[Centre, ...] | None) -> Basis:
    variables, terms = structure.variables, structure.terms
    found = structure.atoms if centres else Atoms(variables, structure.response, expand=False)
    contrasts = {variable.code: variable.contrast for variable in variables if variable.contrast}
    centres = centres or (Centre(0.0, 1.0),) * len(found.atoms)
    strips = strips_of(terms, contrasts, found.columns)
    return build_basis(strips, found.atoms, centres, terms[-1].span.stop)


_remembered_basis = lru_cache(maxsize=32)(_basis)


@lru_cache(maxsize=32)
def _first_of_its_kind(structure: Structure) -> Structure:
    return structure
