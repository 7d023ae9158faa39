"""A design as JSON: its variables and codings, absorbed effects, instruments and learnt state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from linform.arrays import Floats
from linform.data.column_types import ColumnType
from linform.design.absorbed_factor import AbsorbedFactor
from linform.design.centring import Centre
from linform.design.contrasts import Coding, Contrast
from linform.design.design import Design
from linform.design.grouping import Labels
from linform.design.terms import Instruments, Variable
from linform.errors import LinformError
from linform.expressions.evaluation import States
from linform.linalg.absorbed_effects import DummyBasis, Effects
from linform.storage.expressions import Functions, read_node, saved_states, write_node
from linform.storage.values import (
    Unsavable,
    dtype_name,
    read_floats,
    read_value,
    write_floats,
    write_value,
)


def write_design(design: Design) -> dict[str, Any]:
    states = design.states
    kept = saved_states(design.nodes(response=True), states)
    assert design.centres is not None
    return {
        "formula": design.formula,
        "names": list(design.names),
        "terms": [list(codes) for codes in design.term_codes],
        "responses": [_written(v.code, _write_variable, v, states) for v in design.responses],
        "variables": [
            _written(code, _write_variable, variable, states)
            for code, variable in design.variables.items()
        ],
        "states": {text: _written(text, write_value, s) for text, s in kept.values.items()},
        "row_bound": list(kept.row_bound),
        "absorbed": _write_absorbed(design),
        "instruments": design.instruments and _write_instruments(design.instruments),
        "centres": write_floats([*map(list, design.centres)]),
        "column_types": {
            name: _written(name, _write_type, each) for name, each in states.types.items()
        },
    }


def read_design(record: Any, functions: Functions) -> Design:
    values = {text: read_value(state) for text, state in record["states"].items()}
    types = {name: _read_type(each) for name, each in record["column_types"].items()}
    states = States(values, tuple(record["row_bound"]), types=types)
    responses, variables = (
        tuple(_read_variable(variable, states, functions) for variable in record[key])
        for key in ("responses", "variables")
    )
    design = Design(
        str(record["formula"]),
        responses,
        {variable.code: variable for variable in variables},
        tuple(map(tuple, record["terms"])),
        states,
        tuple(Centre(*pair) for pair in read_floats(record["centres"], None, 2).tolist()),
        instruments=record["instruments"] and _read_instruments(record["instruments"]),
    )
    design = _with_absorbed(design, record["absorbed"], functions)
    if design.layout.n_columns != len(record["names"]):
        raise ValueError("its terms do not give its columns")
    return design


def _written(text: str, write: Callable[..., Any], *args: Any) -> Any:
    """``write(*args)``, or a refusal that names the formula's ``text``."""
    try:
        return write(*args)
    except Unsavable as error:
        raise LinformError(
            f"{text} cannot be saved: it holds a value of type {error}. A saved fit takes numbers, "
            "text, dates, and lists, arrays and dicts of those. Convert it, or use pickle."
        ) from None


def _write_type(column: ColumnType) -> dict[str, Any]:
    return column._asdict() | {"dtype": None if column.dtype is None else dtype_name(column.dtype)}


def _read_type(record: Any) -> ColumnType:
    dtype = record["dtype"] and pd.api.types.pandas_dtype(record["dtype"])
    return ColumnType(str(record["kind"]), dtype, bool(record["categorical"]))


def _write_variable(variable: Variable, states: States) -> dict[str, Any]:
    record = {
        "code": variable.code,
        "expression": write_node(variable.node, states),
        "kind": variable.kind,
        "width": int(variable.width),
        "float32": bool(variable.float32),
    }
    if contrast := variable.contrast:
        record["levels"] = write_value(list(contrast.levels))
        record["reference"] = contrast.reference
        record["names_reference"] = contrast.names_reference
        for key, coding in (("reduced", contrast.reduced), ("full", contrast.full)):
            if coding:
                record[key] = {"matrix": write_floats(coding.matrix), "suffixes": coding.suffixes}
    return record


def _read_variable(record: Any, states: States, functions: Functions) -> Variable:
    contrast = None
    if "levels" in record:
        levels = tuple(read_value(record["levels"]))
        reduced, full = (_read_coding(record.get(key), len(levels)) for key in ("reduced", "full"))
        reference = range(len(levels))[record["reference"]]
        contrast = Contrast(levels, reference, reduced, full, bool(record["names_reference"]))
    node = read_node(record["expression"], states, functions)
    return Variable(
        str(record["code"]), node, record["kind"], record["width"], contrast, record["float32"]
    )


def _read_coding(record: Any, n_levels: int) -> Coding | None:
    if record is None:
        return None
    suffixes = tuple(map(str, record["suffixes"]))
    return Coding(read_floats(record["matrix"], n_levels, len(suffixes)), suffixes)


@dataclass(frozen=True, eq=False)
class SavedSpace:
    """A `DummySpace` whose answers were worked out before it was saved."""

    rank: int
    has_exact_rank: bool
    level_weights: Sequence[Floats]
    null_vectors: Sequence[Floats] | None
    basis: DummyBasis | None


def _write_absorbed(design: Design) -> dict[str, Any] | None:
    effects = design.effects
    if effects is None:
        return None
    space, factors = effects.space, []
    for number, factor in enumerate(design.absorbed):
        assert factor.levels is not None
        factors.append(
            {
                "name": factor.name,
                "expressions": [write_node(node, design.states) for node in factor.nodes],
                "levels": [write_value(column.tolist()) for column in factor.levels.columns],
                "weights": write_floats(space.level_weights[number]),
                "effects": write_floats(effects.values[number]),
                "effects_low": write_floats(effects.corrections and effects.corrections[number]),
                "null_vectors": write_floats(space.null_vectors and space.null_vectors[number]),
            }
        )
    return {
        "factors": factors,
        "rank": space.rank,
        "exact_rank": space.has_exact_rank,
        "squares": write_floats(effects.squares),
        "basis": space.basis and _write_basis(space.basis),
    }


def _with_absorbed(design: Design, record: Any, functions: Functions) -> Design:
    """The design with what `_write_absorbed` wrote."""
    if record is None:
        return design
    saved = record["factors"]
    factors = tuple(_read_factor(each, design, functions) for each in saved)
    sizes, width = [len(each["levels"][0]) for each in saved], design.layout.n_features

    def by_level(key: str, columns: int) -> list[Floats] | None:
        if saved[0][key] is None:
            return None
        pairs = zip(saved, sizes, strict=True)
        return [read_floats(each[key], size + 1, columns) for each, size in pairs]

    weights = [read_floats(each["weights"], size) for each, size in zip(saved, sizes, strict=True)]
    basis = record["basis"] and _read_basis(record["basis"], weights)
    rank, exact = int(record["rank"]), bool(record["exact_rank"])
    space = SavedSpace(rank, exact, weights, by_level("null_vectors", 2), basis)
    values, squares = by_level("effects", width), read_floats(record["squares"], width)
    if values is None:
        raise ValueError("its absorbed factors have no effects")
    effects = Effects(space, values, squares, by_level("effects_low", width))
    return replace(design, absorbed=factors, effects=effects)


def _read_factor(record: Any, design: Design, functions: Functions) -> AbsorbedFactor:
    nodes = tuple(read_node(each, design.states, functions) for each in record["expressions"])
    levels = Labels(tuple(pd.Series(read_value(each)) for each in record["levels"]))
    return AbsorbedFactor(str(record["name"]), nodes, levels)


def _write_basis(basis: DummyBasis) -> dict[str, Any]:
    shares = basis.shares.tocoo()
    return {
        "largest": basis.largest,
        "others": list(basis.others),
        "shares": write_floats(np.array([shares.row, shares.col, shares.data])),
        "inverse": write_floats(basis.inverse),
    }


def _read_basis(record: Any, weights: Sequence[Floats]) -> DummyBasis:
    largest, others = int(record["largest"]), [int(each) for each in record["others"]]
    shape = len(weights[largest]), sum(len(weights[each]) for each in others)
    *places, values = read_floats(record["shares"], 3, None)
    shares = csr_array((values, np.array(places, np.intp)), shape)
    return DummyBasis(
        weights, largest, others, shares, read_floats(record["inverse"], shape[1], None)
    )


def _write_instruments(instruments: Instruments) -> dict[str, Any]:
    """Their terms alone: predictions do not read the instruments."""
    return {
        "endogenous": [list(codes) for codes in instruments.endogenous],
        "excluded": [list(codes) for codes in instruments.terms],
    }


def _read_instruments(record: Any) -> Instruments:
    endogenous, terms = (tuple(map(tuple, record[key])) for key in ("endogenous", "excluded"))
    return Instruments(endogenous, terms, {})
