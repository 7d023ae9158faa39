"""The rows of a model with instruments: the joint ones [W Z D y], and each first stage's.

A model's own design is that of its regressors, the exogenous W and then the endogenous D. New rows
therefore need no instruments. The joint design adds the instruments Z. It has all the model's
features, in the same order, so one pass and one absorption serve both.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from linform import limits
from linform.arrays import Indices
from linform.design.absorption import Absorbed
from linform.design.design import Design
from linform.design.labels import VariableColumn, constituents
from linform.design.rows import Rows
from linform.design.terms import Codes, Term, Variable
from linform.errors import FormulaError
from linform.expressions.calls import literal
from linform.expressions.nodes import Node, Pure
from linform.linalg.demeaning import effects_on
from linform.linalg.layout import Layout


def joint_design(design: Design) -> Design:
    """Without centres, which `joint_rows` chooses."""
    assert design.instruments
    variables = {**design.variables, **design.instruments.variables}
    terms = design.term_codes + design.instruments.terms
    return replace(design, variables=variables, term_codes=terms, centres=None, effects=None)


def joint_rows(rows: Rows) -> Rows:
    """The same rows with the instruments' columns too. The model's own keep their centres."""
    design, own = joint_design(rows.design), rows.design.centres
    if design.n_columns > limits.DIRECT_COLUMNS:
        raise FormulaError(
            f"The regressors and instruments have {design.n_columns:,} columns ({design.widest}), "
            f"and the limit is {limits.DIRECT_COLUMNS:,}. Absorb a large exogenous factor, as in "
            "y ~ x | firm | d ~ z, or use fewer instruments."
        )
    chosen = rows.under(design).recentred().design.centres
    if own and chosen:
        design = replace(design, centres=(*own[:-1], *chosen[len(own) - 1 : -1], own[-1]))
    return replace(rows, design=design)


def own_rows(design: Design, joint: Rows) -> Rows:
    """The ``joint`` rows under the model's own design, with their effects and cross-products."""
    design = design.with_contrasts({code: v.contrast for code, v in joint.design.variables.items()})
    features, effects = _own_features(design.layout, joint.layout), joint.design.effects
    gram = joint.gram[np.ix_(features, features)]
    design = replace(
        design, absorbed=joint.design.absorbed, effects=effects and effects_on(effects, features)
    )
    return replace(joint, design=design).with_gram(gram)


def own_absorbed(rows: Rows, joint: Absorbed) -> Absorbed:
    """What the ``joint`` absorption found, for the columns of `own_rows`."""
    names, own = joint.rows.design.names, {name: j for j, name in enumerate(rows.design.names)}
    explained = {own[names[j]]: factor for j, factor in joint.explained.items() if names[j] in own}
    return Absorbed(rows, joint.response, explained)


def endogenous_terms(design: Design) -> list[Term]:
    assert design.instruments
    return [term for term in design.terms if term.codes in design.instruments.endogenous]


def instrument_terms(joint: Design) -> list[Term]:
    assert joint.instruments
    return [term for term in joint.terms if term.codes in joint.instruments.terms]


def columns_of_terms(terms: Iterable[Term]) -> list[int]:
    return [column for term in terms for column in range(term.span.start, term.span.stop)]


def first_stage_rows(rows: Rows, column: int) -> Rows:
    """The same rows, for the regression of an endogenous column on all the instruments."""
    design, joint = rows.design, joint_design(rows.design)
    assert design.instruments
    terms = tuple(codes for codes in joint.term_codes if codes not in design.instruments.endogenous)
    response = _as_response(design, column)
    first_stage = Design(
        formula=_formula(response.code, terms, [factor.name for factor in design.absorbed]),
        responses=(response,),
        variables={code: joint.variables[code] for codes in terms for code in codes},
        term_codes=terms,
        states=design.states,
        centres=None,
        absorbed=design.absorbed,
    )
    return rows.under(first_stage).recentred()


def _own_features(own: Layout, joint: Layout) -> Indices:
    """Among both the coded and the dense features the model's come first, but for the response."""
    dense = joint.ones + np.arange(own.response_feature() - own.ones)
    return np.concatenate([np.arange(own.ones), dense, [joint.response_feature()]])


def _formula(response: str, terms: Sequence[Codes], absorbed: Sequence[str]) -> str:
    summands = [":".join(codes) for codes in terms if codes]
    text = f"{response} ~ {' + '.join(summands if () in terms else ['0', *summands])}"
    return f"{text} | {' + '.join(absorbed)}" if absorbed else text


def _as_response(design: Design, column: int) -> Variable:
    """One of the design's columns, as an expression of its own."""
    name, parts = design.names[column], constituents(design, column)
    if name in design.variables:
        return design.variables[name]
    return Variable(name, reduce(partial(_call, "multiply"), map(_expression, parts)), "number")


def _expression(column: VariableColumn) -> Node:
    variable, contrast = column.variable, column.variable.contrast
    if contrast is None:
        is_matrix = column.suffix != "" or getattr(variable.node, "name", "") == "raw_poly"
        return (
            _call("column", variable.node, literal(column.number)) if is_matrix else variable.node
        )
    levels, numbers, values = contrast.entries(column.full)
    own = numbers == column.number
    shares = (
        _call("multiply", literal(value), _call("isin", variable.node, literal([level])))
        for level, value in zip(
            (contrast.levels[at] for at in levels[own]), values[own].tolist(), strict=True
        )
    )
    return reduce(partial(_call, "add"), shares)


def _call(name: str, *args: Node) -> Node:
    return Pure(f"{name}({', '.join(arg.text for arg in args)})", name, args)
