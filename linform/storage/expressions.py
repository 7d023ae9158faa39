"""Expression trees as JSON. A function is stored as a name, and looked up in a fixed list.

A caller's dict or Series is stored as a name too, since it may hold anything, such as all salaries.

A node has its ``text``, and one of:

- ``column``, ``constant``, ``lookup``: a column's name, a value, the name of a dict or Series;
- ``pure``, ``member``: a listed function or Series method, with ``args`` and ``options``;
- ``transform``: a listed transform of ``args``, whose state is ``states[text]``;
- ``call``, ``function``: a function by name, called or passed, from the list or the caller's;
- ``sealed``: the columns of a call that a loaded fit never makes, because its result is in
  ``states[text]`` or it depends on other rows.
"""

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from linform.errors import LinformError
from linform.expressions.equivalents import fits_signature
from linform.expressions.evaluation import States
from linform.expressions.functions import PURE
from linform.expressions.nodes import (
    Call,
    Column,
    Constant,
    Learned,
    Node,
    Pure,
    PythonCall,
    varies,
    walk,
)
from linform.expressions.python_calls import FrozenFunction, Member, freeze
from linform.expressions.syntax import parse_expression
from linform.expressions.transforms import TRANSFORMS
from linform.storage.values import read_value, write_value

Functions: TypeAlias = Mapping[str, Any]

_DOTTED_NAME = re.compile(r"\w+(\.\w+)*")
_NUMPY = (
    "clip float64 int64 column_stack stack vander isclose isinf signbit sinc searchsorted polyval "
    "sum mean median std min max prod dot take ones_like"
)
_PANDAS = "Categorical cut to_numeric to_datetime to_timedelta"
_SPECIAL = "expit logit ndtr ndtri erf gammaln xlogy boxcox boxcox1p"
_SERIES = "where mask fillna astype clip round abs isna notna isin between map replace values"
_ACCESSORS = {
    "str": "zfill lstrip rstrip replace split casefold capitalize count match extract cat "
    "removeprefix removesuffix __getitem__",
    "dt": "isocalendar normalize floor strftime date to_period qyear start_time end_time "
    "to_timestamp",
}
_MEMBERS = frozenset(
    {*_SERIES.split(), "combine_first", "__getitem__", "year", "week", "week.astype"}
    | {f"{owner}.{name}" for owner, names in _ACCESSORS.items() for name in names.split()}
    | {name for name in PURE if "." in name}
)


class MissingFunction(LinformError):
    """The file is sound, but the caller has yet to supply a function or a lookup."""


def write_node(node: Node, states: States) -> dict[str, Any]:
    record: dict[str, Any] = {"text": node.text}
    if isinstance(node, Column):
        return record | {"column": node.name}
    if isinstance(node, Constant):
        if isinstance(node.value, FrozenFunction):
            return record | {"function": _function_name(node.text, node.value, node)}
        if is_lookup(node.value) and not _is_written_out(node.text):
            return record | {"lookup": node.text}
        return record | {"constant": write_value(node.value)}
    assert isinstance(node, Call)
    if _is_sealed(node, states):
        columns = {part.text: part for part in walk(node) if isinstance(part, Column)}
        return record | {"sealed": [write_node(column, states) for column in columns.values()]}
    record["args"] = [write_node(arg, states) for arg in node.args]
    if isinstance(node, Learned):  # its settings are in its state
        return record | {"transform": node.name}
    record["options"] = {key: write_node(child, states) for key, child in node.options.items()}
    if not isinstance(node, PythonCall):
        return record | {"pure": node.name}
    if isinstance(node.function, Member) and ".".join(node.function.path) in _MEMBERS:
        return record | {"member": ".".join(node.function.path), "called": node.function.called}
    return record | {"call": _function_name(node.name, node.function, node)}


def read_node(record: Any, states: States, functions: Functions) -> Node:
    text = str(record["text"])
    if "column" in record:
        return Column(text, str(record["column"]))
    if "constant" in record:
        return Constant(text, read_value(record["constant"]))
    if "function" in record:
        return Constant(text, _function(record["function"], functions))
    if "lookup" in record:
        return Constant(text, _lookup(str(record["lookup"]), functions))
    if "sealed" in record:
        columns = tuple(read_node(column, states, functions) for column in record["sealed"])
        return PythonCall(text, "", columns, function=_sealed)
    args = tuple(read_node(arg, states, functions) for arg in record["args"])
    if "transform" in record:
        _require(record["transform"] in TRANSFORMS and text in states.values, record["transform"])
        return Learned(text, record["transform"], args)
    options = {k: read_node(child, states, functions) for k, child in record["options"].items()}
    if "pure" in record:
        name = record["pure"]
        _require(name in PURE and fits_signature(name, len(args), options), name)
        _require(len(args) == getattr(getattr(np, name, None), "nin", len(args)), name)
        return Pure(text, name, args, options)
    if "member" in record:
        _require(record["member"] in _MEMBERS, record["member"])
        member = Member(tuple(record["member"].split(".")), bool(record["called"]))
        return PythonCall(text, "", args, options, function=member)
    function = _function(record["call"], functions)
    return PythonCall(text, record["call"], args, options, function=function)


def saved_states(nodes: Iterable[Node], states: States) -> States:
    """The states that the written nodes use. Those beneath a sealed call may hold rows."""
    values, bound = {}, set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if not isinstance(node, Call):
            continue
        if not _is_sealed(node, states):
            pending += node.inputs
        elif varies(node, states.values):
            bound.add(node.text)
            continue
        if node.text in states.values:
            values[node.text] = states.values[node.text]
    return States(values, tuple(sorted(bound)))


def is_lookup(value: Any) -> bool:
    return isinstance(value, Mapping | pd.Series)


def _is_written_out(text: str) -> bool:
    """Whether the formula itself lists the keys, as in ``{"a": 1}`` or ``dict(a=1)``."""
    match parse_expression(text, ()):
        case ast.Dict(keys=keys):
            return None not in keys
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return all(keyword.arg for keyword in keywords)
    return False


def _lookup(name: str, functions: Functions) -> Any:
    if not is_lookup(functions.get(name)):
        raise MissingFunction(
            f"This fit looks values up in your {name}, which is not written to a saved fit. Pass "
            f"it again: lf.load(path, functions={{{name!r}: {name}}})."
        )
    return freeze(functions[name], {})


def _is_sealed(node: Call, states: States) -> bool:
    """Whether the call is never made again: its result is frozen, or it suits no new rows."""
    if isinstance(node, Pure):
        return False
    bound = any(part.text in states.row_bound for part in states.live([node]))
    return bound or not varies(node, states.values)


def _sealed(*columns: Any) -> NoReturn:
    raise LinformError("a loaded fit holds no way to compute it")


def _require(holds: bool, name: object) -> None:
    if not holds:
        raise ValueError(f"it calls {name!r}, in a way that a saved fit may not")


@cache
def _library() -> dict[str, Callable[..., Any]]:
    """Further functions of numbers, which a file may call by these names."""
    table: dict[str, Callable[..., Any]] = {"len": len, "sum": sum}
    for module, names in ((np, _NUMPY), (pd, _PANDAS), (special, _SPECIAL)):
        table |= {f"{module.__name__}.{name}": getattr(module, name) for name in names.split()}
    return table


def _function_name(name: str, function: Any, node: Node) -> str:
    inner = getattr(function, "function", function)
    for library_name, candidate in _library().items():
        if candidate is inner:
            return library_name
    if not _DOTTED_NAME.fullmatch(name):
        raise LinformError(
            f"{node.text} cannot be saved, since a saved fit holds no code. Put it in a named "
            "function of your own, which lf.load takes as functions=, or add it to the data as a "
            "column."
        )
    return name


def _function(name: str, functions: Functions) -> Any:
    function = functions.get(name, _library().get(name))
    if not callable(function):
        raise MissingFunction(
            f"This fit calls your function {name}, and a saved fit holds no code. Pass it again: "
            f"lf.load(path, functions={{{name!r}: {name}}})."
        )
    return freeze(function, {})
