"""What reports and plots call a design's variables, terms and coefficients.

patsy's ``C(period, Treatment(-1))[T.-5]`` reads ``period = -5``, and ``Q("MS.Zoning")`` reads
``MS.Zoning``. The labels come from the design's structure, since a name can hold any character.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

from linform.data.times import printed
from linform.design.absorbed_factor import AbsorbedFactor
from linform.design.contrasts import Contrast
from linform.design.design import Design
from linform.design.terms import Term, Variable, strides
from linform.expressions.nodes import Column, Node, columns_of


class VariableColumn(NamedTuple):
    """One of a variable's columns, under its ``full`` or its reduced coding."""

    variable: Variable
    full: bool
    number: int

    @property
    def is_dummy(self) -> bool:
        """Whether it marks the rows of one level, as the columns of other contrasts do not."""
        contrast = self.variable.contrast
        return contrast is not None and contrast.reduced is None

    @property
    def level(self) -> Any:
        """The level that a dummy marks."""
        contrast = self.variable.contrast
        assert contrast is not None
        skips_reference = not self.full and self.number >= contrast.reference
        return contrast.levels[self.number + skips_reference]

    @property
    def suffix(self) -> str:
        """What patsy adds to the variable's name, such as ``[T.north]``, ``.Linear`` or ``[2]``."""
        contrast = self.variable.contrast
        if contrast is None:
            return f"[{self.number}]" if self.variable.width > 1 else ""
        if not self.is_dummy:
            return contrast.suffixes(self.full)[self.number]
        pair = Contrast((contrast.levels[contrast.reference], self.level))
        return pair.suffixes(self.full)[-1]

    def label(self, variable: str | None = None) -> str:
        """``variable`` stands in for the variable's own label."""
        own = variable_label(self.variable)
        name = own if variable is None else variable
        if self.is_dummy:
            return f"{name} = {level_label(self.level)}"
        suffix = self.suffix
        if name == own and suffix.startswith("[custom"):
            # A bare matrix only numbers its columns, so the code must say which matrix it is.
            name = self.variable.code
        return name + suffix


def variable_label(variable: Variable) -> str:
    """The expression without ``C`` and its contrast, and without quotes around columns' names."""
    is_wrapped = variable.contrast and variable.code.startswith("C(")
    return _unquoted(variable.node, variable.node.text if is_wrapped else variable.code)


def absorbed_labels(factor: AbsorbedFactor) -> list[str]:
    """One for each variable that the factor crosses."""
    return [_unquoted(node, node.text) for node in factor.nodes]


def _unquoted(node: Node, text: str) -> str:
    if isinstance(node, Column):
        return node.name
    for name in columns_of(node):
        for quoted in (f'Q("{name}")', f"Q('{name}')", f"`{name}`"):
            text = text.replace(quoted, name)
    return text


def level_label(level: Any) -> str:
    """A whole number has no decimals, and a date no time of day."""
    if isinstance(level, float) and level.is_integer() and abs(level) < 1e16:
        return f"{level:z.0f}"
    return printed(level)


def interaction_label(labels: Sequence[str]) -> str:
    """``x:z``, or ``g = b : x`` where the parts hold spaces. The intercept has no parts."""
    if not labels:
        return "Intercept"
    return (" : " if any(" " in label for label in labels) else ":").join(labels)


def term_label(design: Design, term: Term) -> str:
    return interaction_label([variable_label(design.variables[code]) for code in term.codes])


def term_labels(design: Design) -> dict[str, str]:
    """By the terms' names. Terms that would read alike, as x and ``C(x)`` do, keep their names."""
    labels = {term.name: term_label(design, term) for term in design.terms}
    names = {label: name for name, label in labels.items()}
    shared = {label for name, label in labels.items() if names[label] != name}
    return {name: name if label in shared else label for name, label in labels.items()}


def constituents(design: Design, column: int) -> list[VariableColumn]:
    """The variables' columns whose product is this column of the design."""
    term = design.terms[bisect_right(design.terms, column, key=lambda term: term.span.stop)]
    subterm = [each for each in term.subterms if each.start <= column][-1]
    place, widths = column - subterm.start, subterm.widths
    return [
        VariableColumn(design.variables[code], code in subterm.full, place // stride % width)
        for code, width, stride in zip(subterm.codes, widths, strides(widths), strict=True)
    ]


def coefficient_label(design: Design, column: int) -> str:
    return interaction_label([each.label() for each in constituents(design, column)])
