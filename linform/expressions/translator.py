"""Translates the syntax tree of one Python expression into nodes."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from linform import limits
from linform.errors import FormulaError
from linform.expressions.calls import Calls, NotFromData, arguments_text, literal, operand_text
from linform.expressions.equivalents import ATTRIBUTES, METHODS, is_contrast, is_covered, own_name
from linform.expressions.names import Names
from linform.expressions.nodes import (
    Column,
    Constant,
    Node,
    Pure,
    PythonCall,
    constant_value,
    surely_varies,
)
from linform.expressions.python_calls import Member, call, memorized
from linform.expressions.syntax import OPERATORS, POWER_HINT, free_names
from linform.expressions.transforms import TRANSFORMS
from linform.expressions.values import failure, plain_scalar


class Translator:
    """Constant parts are worked out here, once. The rest become calls on columns."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.calls = Calls(names.namespace.global_names)
        self._depth = 0

    def node(self, tree: ast.expr) -> Node:
        """The translation of any expression: see `_BY_SYNTAX`."""
        self._depth += 1
        if self._depth > 3 * limits.NESTING:
            raise FormulaError("The expression is nested too deeply. Compute it as a column.")
        node = _BY_SYNTAX.get(type(tree), Translator._left_to_python)(self, tree)
        self._depth -= 1
        return node

    def function(self, tree: ast.expr) -> Node:
        """What is called: there, a bare name is never a column."""
        if isinstance(tree, ast.Name):
            return Constant(tree.id, self.names.function(tree.id))
        return self.node(tree)

    def _constant(self, tree: ast.Constant) -> Node:
        return literal(tree.value)

    def _name(self, tree: ast.Name) -> Node:
        column = self.names.column(tree.id)
        return column or Constant(tree.id, plain_scalar(self.names.value(tree.id)))

    def _binop(self, tree: ast.BinOp) -> Node:
        args = [self.node(tree.left), self.node(tree.right)]
        if isinstance(tree.op, ast.BitXor) and any(isinstance(arg, Constant) for arg in args):
            raise FormulaError(POWER_HINT.format(*map(operand_text, args)) + ".")
        if isinstance(tree.op, ast.BitOr) and args[0].text == "1":
            group = args[1].text
            raise FormulaError(
                f"There are no random effects. For fixed ones, write C({group}), or absorb them: "
                f"y ~ x | {group}."
            )
        return self._operation(tree, *OPERATORS[type(tree.op)], args)

    def _unaryop(self, tree: ast.UnaryOp) -> Node:
        return self._operation(tree, *OPERATORS[type(tree.op)], [self.node(tree.operand)])

    def _boolop(self, tree: ast.BoolOp) -> Node:
        return self._chain(tree, type(tree.op), [self.node(part) for part in tree.values])

    def _compare(self, tree: ast.Compare) -> Node:
        for middle in tree.comparators[:-1]:
            if isinstance(getattr(middle, "op", None), ast.BitAnd | ast.BitOr):
                raise FormulaError("Put brackets around each comparison: (a > 1) & (b < 2).")
        if not all(type(sign) in OPERATORS for sign in tree.ops):
            return self._left_to_python(tree)
        nodes = [self.node(part) for part in (tree.left, *tree.comparators)]
        pairs = [
            self._operation(tree, *OPERATORS[type(sign)], nodes[place : place + 2])
            for place, sign in enumerate(tree.ops)
        ]
        return self._chain(tree, ast.And, pairs)

    def _chain(self, tree: ast.expr, sign: type, nodes: list[Node]) -> Node:
        total = nodes[0]
        for node in nodes[1:]:
            total = self._operation(tree, *OPERATORS[sign], [total, node])
        return total

    def _ifexp(self, tree: ast.IfExp) -> Node:
        test, body, otherwise = map(self.node, (tree.test, tree.body, tree.orelse))
        if isinstance(test, Constant):
            return body if _folded(tree, bool, [test]).value else otherwise
        return self.calls.own("where", [test, body, otherwise])

    def _list(self, tree: ast.List | ast.Tuple) -> Node:
        kind = list if isinstance(tree, ast.List) else tuple
        items = [self.node(item) for item in tree.elts]
        return self._operation(tree, kind.__name__, lambda *values: kind(values), items)

    def _slice(self, tree: ast.Slice) -> Node:
        parts = [self.node(p) if p else literal(None) for p in (tree.lower, tree.upper, tree.step)]
        return self._operation(tree, None, slice, parts)

    def _subscript(self, tree: ast.Subscript) -> Node:
        """linform knows ``np.c_[a, b]``, ``basis[:, 0]`` and ``text.str[:3]``."""
        base, path = self._path(tree.value)
        index = self.node(tree.slice)
        if constant_value(base) is np.c_ and getattr(index, "name", "") == "tuple":
            return self.calls.python("np.column_stack", np.column_stack, [index])
        if isinstance(base, Constant) and isinstance(index, Constant):
            return _folded(tree, operator.getitem, [base, index])
        if not isinstance(base, Constant | PythonCall) and not path:
            match constant_value(index):
                case (slice(start=None, stop=None, step=None), int(column)):
                    return self.calls.own("column", [base, literal(column)])
        if path == ("str",) and isinstance(index, Constant):
            if isinstance(part := index.value, slice):
                bounds = map(literal, (part.start, part.stop, part.step))
                return self.calls.own("str.slice", [base, *bounds])
            return self.calls.own("str.get", [base, index])
        text = f"{_member_text(base, path)}[{index.text}]"
        return self.calls.python("", Member((*path, "__getitem__"), True), [base, index], {}, text)

    def _attribute(self, tree: ast.Attribute) -> Node:
        base, path = self._path(tree)
        if not path:
            return base
        if ".".join(path) in ATTRIBUTES and not isinstance(base, PythonCall):
            return self.calls.own(".".join(path), [base])
        return self.calls.python("", Member(path, False), [base], {}, _member_text(base, path))

    def _path(self, tree: ast.expr) -> tuple[Node, tuple[str, ...]]:
        """Split ``x.dt.year`` into a node and names. A constant's attributes are looked up."""
        path: tuple[str, ...] = ()
        base: ast.expr = tree
        while isinstance(base, ast.Attribute):
            path = (base.attr, *path)
            base = base.value
        node = self.node(base)
        if path and isinstance(node, Column) and isinstance(base, ast.Name):
            # Beside a column named np, np.log still means the module.
            module = self.names.namespace.find(base.id)
            if isinstance(module, ModuleType) and hasattr(module, path[0]):
                node = Constant(base.id, self.names.value(base.id))
        if path and isinstance(node, Constant):
            if node.value is not np:
                self.names.forbid_reuse()
            return _folded(tree, operator.attrgetter(".".join(path)), [node]), ()
        for length in range(1, len(path)):
            if ".".join(path[:length]) in ATTRIBUTES and not isinstance(node, PythonCall):
                return self.calls.own(".".join(path[:length]), [node]), path[length:]
        return node, path

    def _call(self, tree: ast.Call) -> Node:
        packed = [arg.value for arg in tree.args if isinstance(arg, ast.Starred)]
        packed += [keyword.value for keyword in tree.keywords if not keyword.arg]
        if not _all_constant([*map(self.node, packed)]):
            return self._left_to_python(tree)
        named = isinstance(tree.func, ast.Name)
        callee, path = (self.function(tree.func), ()) if named else self._path(tree.func)
        args, options = self._arguments(tree)
        if path:
            return self._method(callee, path, args, options)
        if not isinstance(callee, Constant):
            text = f"{operand_text(callee)}({arguments_text(args, options)})"
            return self.calls.python("", call, [callee, *args], options, text)
        return self._function_call(tree, callee, args, options)

    def _arguments(self, tree: ast.Call) -> tuple[list[Node], dict[str, Node]]:
        """By place and by name, with ``*constant`` and ``**constant`` spread out."""
        args: list[Node] = []
        options: dict[str, Node] = {}
        for arg in tree.args:
            if isinstance(arg, ast.Starred):
                items = _folded(arg.value, list, [self.node(arg.value)])
                args += [_item(items, *pair) for pair in enumerate(items.value)]
            else:
                args.append(self.node(arg))
        for keyword in tree.keywords:
            if keyword.arg:
                options[keyword.arg] = self.node(keyword.value)
            else:
                items = _folded(keyword.value, dict, [self.node(keyword.value)])
                options |= {key: _item(items, key, item) for key, item in items.value.items()}
        return args, options

    def _function_call(
        self, tree: ast.expr, callee: Constant, args: list[Node], options: dict[str, Node]
    ) -> Node:
        """Work the call out if it is constant, or give it to linform's version or to Python."""
        function, name = callee.value, own_name(callee.value)
        first = "name" if name == "Q" else "x"
        if (name in TRANSFORMS or name in ("I", "Q")) and not args and first in options:
            args = [options.pop(first)]
        if name in ("I", "Q"):
            if len(args) != 1 or options:
                raise FormulaError(f"{name}(...) takes one argument.")
            return args[0] if name == "I" else self.names.quoted(constant_value(args[0]))
        if name == "C":
            raise FormulaError("C(x, ...) makes a whole factor. Nothing can be computed from it.")
        if (function is min or function is max) and len(args) > 1 and any(map(surely_varies, args)):
            raise FormulaError(f"Python's {name} takes no columns. Write np.{name}imum(a, b).")
        if name != "poly" and _all_constant([*args, *options.values()]):
            if name and args and callable(constant_value(args[0])):
                raise NotFromData(args[0].text)
            if not (name or is_contrast(function)):
                self.names.forbid_reuse()
            return _folded(tree, function, args, options)
        if function is np.select and (chosen := self.calls.selection(args, options)):
            return chosen
        if name and is_covered(name, args, options):
            # NumPy divides by n, and pandas, whose default linform has, by n - 1.
            defaults = {"ddof": literal(0)} if name in ("std", "var") else {}
            return self.calls.own(name, args, defaults | options)
        return self._callers_call(callee, args, options)

    def _callers_call(self, callee: Constant, args: list[Node], options: dict[str, Node]) -> Node:
        """A function that linform has no version of, or a stateful transform of the caller's."""
        self.names.forbid_reuse()
        if transform := getattr(callee.value, "__patsy_stateful_transform__", None):
            learn = self.calls.frozen(partial(memorized, transform))
            state = self.calls.python(f"the state of {callee.text}", learn, args, options)
            text = f"{callee.text}({arguments_text(args, options)})"
            return self.calls.python("", call, [state, *args], options, text)
        return self.calls.python(callee.text, self.calls.frozen(callee.value), args, options)

    def _method(
        self, base: Node, path: tuple[str, ...], args: list[Node], options: dict[str, Node]
    ) -> Node:
        """A call such as ``x.fillna(0)`` or ``text.str.lower()``."""
        name = METHODS.get(".".join(path))
        setting = constant_value(args[0]) if len(args) == 1 else None
        if name == "map" and isinstance(setting, np.ufunc) and own_name(setting):
            name, args = own_name(setting), []
        elif name == "astype" and isinstance(setting, type | np.dtype):
            args = [literal(getattr(setting, "__name__", str(setting)))]
        elif name in ("std", "var") and isinstance(base, Pure) and base.name == "values":
            options = {"ddof": literal(0)} | options
        # A Python call's result may be anything, such as groups with a mean of their own.
        if name and not isinstance(base, PythonCall) and is_covered(name, [base, *args], options):
            return self.calls.own(name, [base, *args], options)
        text = f"{_member_text(base, path)}({arguments_text(args, options)})"
        return self.calls.python("", Member(path, True), [base, *args], options, text)

    def _operation(
        self, tree: ast.expr, name: str | None, function: Callable[..., Any], args: list[Node]
    ) -> Node:
        """Python's ``function`` on constants, and on columns linform's ``name``, if it has one."""
        if _all_constant(args):
            return _folded(tree, function, args)
        if name is None:
            text = f"{function.__name__}({arguments_text(args, {})})"
            return self.calls.python("", function, args, {}, text)
        return self.calls.own(name, args)

    def _left_to_python(self, tree: ast.expr) -> Node:
        """Leave the rest (lambdas, comprehensions, dicts) to Python, as a function of columns."""
        self.names.forbid_reuse()
        columns, others = {}, {}
        for name, called in free_names(tree).items():
            column = None if called else self.names.column(name)
            if column:
                columns[name] = column
            else:
                value = self.names.function(name) if called else self.names.value(name)
                others[name] = self.calls.frozen(value)
        text = ast.unparse(tree)
        try:
            function = eval(f"lambda {', '.join(columns)}: ({text})", others)
        except SyntaxError as error:
            raise failure(text, FormulaError(error.msg)) from None
        if not columns:
            return _folded(tree, function, [])
        return self.calls.python("", self.calls.frozen(function), [*columns.values()], {}, text)


_BY_SYNTAX: dict[type, Callable[[Translator, Any], Node]] = {
    ast.Attribute: Translator._attribute,
    ast.BinOp: Translator._binop,
    ast.BoolOp: Translator._boolop,
    ast.Call: Translator._call,
    ast.Compare: Translator._compare,
    ast.Constant: Translator._constant,
    ast.IfExp: Translator._ifexp,
    ast.List: Translator._list,
    ast.Name: Translator._name,
    ast.Slice: Translator._slice,
    ast.Subscript: Translator._subscript,
    ast.Tuple: Translator._list,
    ast.UnaryOp: Translator._unaryop,
}


def _member_text(base: Node, path: tuple[str, ...]) -> str:
    return ".".join((operand_text(base), *path))


def _item(whole: Constant, key: Any, value: Any) -> Constant:
    return Constant(f"{operand_text(whole)}[{key!r}]", plain_scalar(value))


def _all_constant(nodes: Sequence[Node]) -> bool:
    return all(isinstance(node, Constant) for node in nodes)


def _folded(
    tree: ast.expr, function: Any, args: Sequence[Any], options: Mapping[str, Any] = {}
) -> Constant:
    """The result of a call on constants."""
    text = ast.unparse(tree)
    try:
        with np.errstate(all="ignore"):
            value = function(*(a.value for a in args), **{k: v.value for k, v in options.items()})
    except Exception as error:
        raise failure(text, FormulaError(str(error.args[-1] if error.args else error))) from None
    return Constant(text, plain_scalar(value))
