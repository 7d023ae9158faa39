"""Builds the node for each call: checks its arguments, and gives it its canonical text."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from linform import limits
from linform.errors import FormulaError, counted, listing
from linform.expressions.equivalents import ATTRIBUTES
from linform.expressions.functions import PURE, RANKINGS, SEQUENCES, TAKES_SETTINGS
from linform.expressions.nodes import (
    Constant,
    Learned,
    Node,
    Pure,
    PythonCall,
    constant_value,
    is_sequence,
    surely_varies,
    varies,
)
from linform.expressions.python_calls import freeze
from linform.expressions.transforms import STATISTICS, TRANSFORMS, VARIADIC

_SYMBOLS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"},
    **{"floor_divide": "//", "remainder": "%", "equal": "==", "not_equal": "!="},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "negative": "-", "invert": "~"},
    "notin": "not in",
}
#: The functions that are written as methods of their first argument, besides the accessors'.
_METHODS = STATISTICS - {"percentile"} | {
    *("astype", "fillna", "isna", "notna", "isin", "between", "map", "replace", "clip", "round")
}


class NotFromData(FormulaError):
    """A constant stands where a value per row is needed."""


def literal(value: Any) -> Constant:
    return Constant(repr(value), value)


class Calls:
    """The calls of one formula. Equal ones share a node."""

    def __init__(self, callers_globals: Mapping[str, Any]) -> None:
        self._globals = callers_globals
        self._nodes: dict[str, Node] = {}
        self._degrees: dict[Node, float] = {}

    def own(self, name: str, args: Sequence[Node], options: Mapping[str, Node] = {}) -> Node:
        """A call of one of linform's functions."""
        if name == "poly":
            return self._poly(list(args), dict(options))
        if name in TRANSFORMS:
            return self._learned(name, args, options)
        ufunc = getattr(np, name, None)
        if isinstance(ufunc, np.ufunc) and len(args) != ufunc.nin:
            hint = " For another base, divide: log(x) / log(2)." if name == "log" else ""
            raise FormulaError(f"{name} takes {counted(ufunc.nin, 'argument')}.{hint}")
        text = _text(name, args, options)
        if name in RANKINGS and any(isinstance(constant_value(a), str) for a in args[:3]):
            args = [self._learned("ordered", [a], {}) if varies(a) else a for a in args]
        if name not in SEQUENCES:
            for operand in args[:1] if name in TAKES_SETTINGS else (*args, *options.values()):
                _check_operand(operand)
        args = [_as_duration(arg) for arg in args]
        node = self._shared(Pure(text, name, *self._frozen(args, options)))
        self._check_degree(node, name, args)
        return node

    def python(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Node],
        options: Mapping[str, Node] = {},
        text: str | None = None,
    ) -> Node:
        """A call of any other function."""
        owner = "your " if name in PURE or name in TRANSFORMS else ""
        text = text or f"{owner}{name}({arguments_text(args, options)})"
        return self._shared(PythonCall(text, name, *self._frozen(args, options), function=function))

    def selection(self, args: Sequence[Node], options: Mapping[str, Node]) -> Node | None:
        """``np.select`` on written-out lists, as nested ``where``, which keeps gaps."""
        if len(args) not in (2, 3) or set(options) - {"default"}:
            return None
        conditions, choices = map(_items, args[:2])
        if not 0 < len(conditions) == len(choices) <= limits.NESTING:
            return None
        node = args[2] if len(args) == 3 else options.get("default", literal(0))
        for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
            node = self.own("where", [condition, choice, node])
        return node

    def frozen(self, value: Any) -> Any:
        """A copy of one of the caller's constants or functions."""
        return freeze(value, self._globals)

    def _frozen(
        self, args: Sequence[Node], options: Mapping[str, Node]
    ) -> tuple[tuple[Node, ...], dict[str, Node]]:
        def frozen(node: Node) -> Node:
            if isinstance(node, Constant) and not isinstance(node.value, int | float | str):
                return Constant(node.text, self.frozen(node.value))
            return node

        return tuple(map(frozen, args)), {key: frozen(node) for key, node in options.items()}

    def _shared(self, node: Node) -> Node:
        return self._nodes.setdefault(node.text, node)

    def _learned(self, name: str, args: Sequence[Node], options: Mapping[str, Node]) -> Node:
        parameters = list(TRANSFORMS[name].parameters)
        data = args if name in VARIADIC else args[:1]
        settings = dict(zip(parameters, args[len(data) :], strict=False))
        if (
            not data
            or len(args) > len(data) + len(parameters)
            or not set(options) <= set(parameters) - set(settings)
        ):
            raise FormulaError(f"The call is {name}({listing(['x', *parameters], 10)}).")
        settings |= options
        settings = {key: settings[key] for key in parameters if key in settings}
        _check_data(data)
        for key, node in settings.items():
            if surely_varies(node):
                raise FormulaError(f"In {name}(...), {key} is a setting: it cannot vary by row.")
        text = _text(name, data, settings)
        node = self._shared(Learned(text, name, *self._frozen(data, settings)))
        if name in ("cr", "cc") and "constraints" in settings:
            return self._learned("te", [node], {"constraints": settings["constraints"]})
        return node

    def _poly(self, args: list[Node], options: dict[str, Node]) -> Node:
        if "degree" not in options and len(args) > 1 and isinstance(args[-1], Constant):
            options["degree"] = args.pop()
        degree = constant_value(options.pop("degree", literal(1)))
        raw = constant_value(options.pop("raw", literal(False)))
        if options or not args or not isinstance(raw, int):
            raise FormulaError("The call is poly(x, 3) or poly(a, b, degree=3, raw=True).")
        if not isinstance(degree, int | float) or degree not in range(1, limits.DEGREE + 1):
            raise FormulaError(f"poly's degree must be a whole number from 1 to {limits.DEGREE}.")
        settings = {"degree": literal(round(degree))}
        if comb(len(args) + round(degree), len(args)) - 1 > limits.TERMS:
            raise FormulaError(f"poly gives more than {limits.TERMS:,} terms. Lower its degree.")
        _check_data(args)
        if raw:
            return self.own("raw_poly", args, settings)
        return self._learned("poly", args, settings)

    def _check_degree(self, node: Node, name: str, args: Sequence[Node]) -> None:
        degrees = [0 if isinstance(arg, Constant) else self._degrees.get(arg, 1) for arg in args]
        exponent = constant_value(args[-1]) if name == "power" else None
        if name == "multiply":
            self._degrees[node] = sum(degrees)
        elif name == "square" or isinstance(exponent, int | float):
            self._degrees[node] = degrees[0] * (2 if exponent is None else exponent)
        if self._degrees.get(node, 1) > limits.DEGREE:
            raise FormulaError(
                f"{node.text} has a degree above the limit of {limits.DEGREE}. For a flexible "
                "curve, use a spline: bs(x, df=10)."
            )


def _items(node: Node) -> Sequence[Node]:
    """Those of a list or tuple that is written out. Any other node has none."""
    if isinstance(node, Constant) and isinstance(node.value, list | tuple):
        return [literal(item) for item in node.value]
    return node.args if is_sequence(node) else ()


def _as_duration(node: Node) -> Node:
    """NumPy's durations pass for integers, and pandas refuses those in months and years."""
    if isinstance(node, Constant) and isinstance(node.value, np.timedelta64):
        calendar = np.datetime_data(node.value.dtype)[0] in "YM"
        return Constant(
            node.text, pd.Timedelta(node.value.astype("m8[s]") if calendar else node.value)
        )
    return node


def _check_data(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if not varies(node):
            raise NotFromData(node.text)


def _check_operand(node: Node) -> None:
    if isinstance(node, Constant):
        if not (pd.api.types.is_scalar(node.value) or isinstance(node.value, datetime.date)):
            raise NotFromData(node.text)
    elif is_sequence(node):
        raise FormulaError(f"{node.text} is a list, where one value per row is needed.")


def arguments_text(args: Sequence[Node], options: Mapping[str, Node]) -> str:
    return ", ".join([*(arg.text for arg in args), *(f"{k}={v.text}" for k, v in options.items())])


def operand_text(node: Node) -> str:
    """The text, in brackets if an operator beside it would change its meaning."""
    if isinstance(node, Constant):
        plain = isinstance(node.value, str) or not set(node.text) & {" ", "-"}
    else:
        plain = not (isinstance(node, Pure) and node.name in _SYMBOLS)
    return node.text if plain else f"({node.text})"


def _text(name: str, args: Sequence[Node], options: Mapping[str, Node]) -> str:
    """The call as a formula would write it."""
    if name in _SYMBOLS:
        operands = [operand_text(arg) for arg in args]
        sign = _SYMBOLS[name]
        return sign + operands[0] if len(operands) == 1 else f" {sign} ".join(operands)
    if "." in name or name in _METHODS or name == "values":
        call = "" if name in ATTRIBUTES else f"({arguments_text(args[1:], options)})"
        return f"{operand_text(args[0])}.{name}{call}"
    if name == "column":
        return f"{operand_text(args[0])}[:, {args[1].text}]"
    if name == "ordered":
        return f"({args[0].text} in order)"
    if name == "raw_poly":
        return f"poly({arguments_text(args, options)}, raw=True)"
    inside = arguments_text(args, options)
    return f"[{inside}]" if name == "list" else f"{name}({inside})"
