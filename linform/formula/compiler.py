"""A formula and the data's column names to terms and nodes. No row is read."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import pandas as pd

from linform.data.columns import kind_of
from linform.data.source import Source
from linform.data.table import Table
from linform.errors import FormulaError
from linform.expressions.calls import NotFromData
from linform.expressions.equivalents import is_contrast, own_name
from linform.expressions.names import REFERENCE_HINT, AbsentColumn, Names, Namespace
from linform.expressions.nodes import (
    Column,
    Constant,
    Node,
    columns_of,
    constant_value,
    is_sequence,
    surely_varies,
    varies,
)
from linform.expressions.syntax import parse_expression
from linform.expressions.training import value_on_whole
from linform.expressions.translator import Translator
from linform.expressions.values import plain_scalar
from linform.formula.parser import Formula, parse

_C_PARAMETERS = ("data", "contrast", "levels")


@dataclass(frozen=True, eq=False)
class Expression:
    """One expression of a formula. ``C(x, ...)`` has x's ``node``, and is ``categorical``.

    ``bitwise_message`` is the error to raise if ``a & b`` or ``(a | b)``, outside any call, turns
    out to be between numbers. There they are seldom meant as Python reads them.
    """

    code: str
    node: Node
    categorical: bool = False
    contrast: Any = None
    levels: tuple[Any, ...] | None = None
    bitwise_message: str = ""


@dataclass(frozen=True, eq=False)
class Compiled:
    """A formula whose expressions are nodes.

    Attributes
    ----------
    expressions
        Those of the right side, by code. The ones that only instruments use come last.
    absorbed
        For each term after ``|``, the nodes that it crosses.
    columns
        The columns of the data that any part reads.
    """

    formula: Formula
    response: Expression
    expressions: dict[str, Expression]
    absorbed: dict[str, tuple[Node, ...]]
    columns: list[str]


def compile_formula(
    text: str, source: Source, namespace: Namespace, reserved: Iterable[str] = ()
) -> Compiled:
    """Compile a formula. ``.`` leaves out the ``reserved`` columns and the response's."""
    if not isinstance(text, str):
        raise FormulaError(
            f'The formula comes first, as text such as "y ~ x", not as {type(text).__name__}.'
        )
    reserved = tuple(reserved)
    cached = _cache_entry(text, tuple(source.columns), reserved)
    if compiled := cached.compiled_in(namespace):
        return compiled
    names = Names(text, source, namespace)
    compiler = _Compiler(names, reserved)
    try:
        compiled = compiler.compile(cached.formula)
    except FormulaError as error:
        hints = [_quoting_hint(name) for name in _odd_names_at(compiler.code, names)[:1]]
        raise FormulaError("\n".join([str(error), *hints])) from None
    _refuse_ambiguity(names)
    cached.formula = compiled.formula
    if names.reusable:
        cached.compiled = compiled, names.found
    return compiled


@dataclass
class _CacheEntry:
    """What a formula's last use left: its terms, and its nodes with the look-ups they rest on."""

    formula: Formula | None = None
    compiled: tuple[Compiled, dict[tuple[str, bool], Any]] | None = None

    def compiled_in(self, namespace: Namespace) -> Compiled | None:
        """The nodes, if every name still stands for the same function."""
        compiled, found = self.compiled or (None, {})
        unchanged = all(namespace.find(*lookup) is value for lookup, value in found.items())
        return compiled if unchanged else None


@lru_cache(maxsize=64)
def _cache_entry(text: str, columns: tuple[str, ...], reserved: tuple[str, ...]) -> _CacheEntry:
    """The one formula cache. Parsing and compiling would outlast a small fit."""
    return _CacheEntry()


def _odd_names_at(code: str, names: Names) -> list[str]:
    """The odd names that the expression holds or is part of, or else all, from left to right."""
    odd = sorted(names.unquoted(), key=names.text.index)
    return [name for name in odd if name in code or code in re.split(r"\W+", name)] or odd


def _quoting_hint(name: str) -> str:
    return f'To use the column {name!r}, quote its name: `{name}` or Q("{name}").'


def _refuse_ambiguity(names: Names) -> None:
    """Refuse a bare ``x-w`` where that is also the name of a column."""
    for name in names.unquoted():
        if re.search(r"[^\W\d].*[-+*/:.]|[-+*/:].*[^\W\d]", name) and not (
            name.startswith("I(") or f"I({name})" in names.text
        ):
            raise FormulaError(
                f"{name} is ambiguous: it is also the name of a column. {_quoting_hint(name)} "
                "To mean the operator, change the spaces around it."
            )


def _bitwise_message(code: str, tree: ast.expr) -> str:
    match tree:
        case ast.BinOp(op=ast.BitAnd()):
            interaction = ":".join(map(str.strip, code.split("&")))
            fault = f"the bitwise and of numbers. For their interaction, write {interaction}"
        case ast.BinOp(op=ast.BitOr()):
            x, group = map(str.strip, code.rsplit("|", 1))
            fault = (
                "the bitwise or of numbers. There are no random effects: for a fixed slope in "
                f"each group, write {x}*C({group})"
            )
        case _:
            return ""
    return f"{code} would be {fault}. If the bits are meant, write I({code})."


def _kind(name: str, table: Table) -> str | None:
    values = table.values(name)
    return None if pd.isna(values).all() else kind_of(values)


class _Compiler:
    def __init__(self, names: Names, reserved: tuple[str, ...]) -> None:
        self.names = names
        self.reserved = reserved
        self.translator = Translator(names)
        #: The expression that was taken up last, which is the one at fault after a refusal.
        self.code = ""

    def compile(self, earlier: Formula | None) -> Compiled:
        formula = self._parsed(earlier)
        terms = (*formula.terms, *formula.instruments)
        used = dict.fromkeys(code for term in terms for code in term)
        expressions, elsewhere = {}, formula.elsewhere
        self._refuse_varying_slopes(formula)
        # A removed term is compiled too, or a misspelling would leave the real one in.
        for code in formula.spans | used:
            if code in used or code in elsewhere or code not in self.names.columns:
                try:
                    expressions[code] = self._expression(code)
                except FormulaError as error:
                    formula.refuse(str(error), code)
        for code, complaint in formula.squares.items():
            if code in used and not self._is_category(expressions[code]):
                raise FormulaError(complaint)
        for code in (code for term in formula.absorbed for code in term):
            if refusal := expressions[code].bitwise_message:
                formula.refuse(refusal, code)
        response = expressions[formula.response]
        right = {code: expressions[code] for code in used}
        absorbed = {
            ":".join(term): tuple(expressions[code].node for code in term)
            for term in formula.absorbed
        }
        columns = columns_of(
            *(expressions[code].node for code in (formula.response, *used, *elsewhere))
        )
        return Compiled(formula, response, right, absorbed, columns)

    def _refuse_varying_slopes(self, formula: Formula) -> None:
        for code in (code for term in formula.absorbed for code in term):
            found = re.fullmatch(r"(\w+)\[+(\w+)\]+", code)
            if found and all(name in self.names.columns for name in found.groups()):
                formula.refuse(
                    f"Slopes that vary by level cannot be absorbed. Absorb {found[1]} alone, and "
                    f"write C({found[1]}):{found[2]} before the '|'.",
                    code,
                )

    def _parsed(self, earlier: Formula | None) -> Formula:
        """An earlier parse serves unless ``.`` has changed, as it may in ``Q(name) ~ .``."""
        if earlier and (earlier.dot is None or earlier.dot == self._others(earlier.elsewhere)):
            return earlier
        return parse(self.names.text, self._others)

    def _others(self, elsewhere: Iterable[str]) -> tuple[str, ...]:
        taken = {*columns_of(*(self._expression(code).node for code in elsewhere)), *self.reserved}
        return tuple(name for name in self.names.source.columns if name not in taken)

    def _is_category(self, expression: Expression) -> bool:
        if expression.categorical or not isinstance(expression.node, Column):
            return expression.categorical
        self.names.forbid_reuse()
        name = expression.node.name
        return self.names.source.select([name]).first(partial(_kind, name)) in ("label", "boolean")

    def _expression(self, code: str) -> Expression:
        """Compile one. A failure inside it is put in terms of the data and the caller's names."""
        names, self.code = self.names, code
        if code.isidentifier() and (column := names.exact_column(code)):
            return Expression(code, column)
        names.borrowed.clear()
        try:
            tree = parse_expression(code, names.columns)
            expression = self._translated(code, tree)
            if refusal := _bitwise_message(code, tree):
                expression = replace(expression, bitwise_message=refusal)
            if not varies(expression.node) or is_sequence(expression.node):
                if columns_of(expression.node):
                    raise FormulaError(f"{code} does not give one value per row.")
                raise NotFromData(code)
        except AbsentColumn as error:
            raise FormulaError(names.absent(str(error))) from None
        except NotFromData as error:
            raise FormulaError(names.not_from_data(str(error))) from None
        except RecursionError:
            raise FormulaError("The expression is nested too deeply.") from None
        return expression

    def _translated(self, code: str, tree: ast.expr) -> Expression:
        """``C`` and ``I`` around the whole are taken off here. The translator does the rest."""
        if isinstance(tree, ast.Call):
            name = self._own_name(tree)
            if name == "C":
                return self._categorical(code, tree)
            if name == "I" and len(tree.args) == 1 and not tree.keywords:
                return self._translated(code, tree.args[0])
        return Expression(code, self.translator.node(tree))

    def _own_name(self, tree: ast.Call) -> str | None:
        if isinstance(tree.func, ast.Name):
            return own_name(self.names.find(tree.func.id, called=True))
        if isinstance(tree.func, ast.Attribute) and tree.func.attr in ("C", "I"):
            return own_name(constant_value(self.translator.node(tree.func)))
        return None

    def _categorical(self, code: str, tree: ast.Call) -> Expression:
        given = dict(zip(_C_PARAMETERS, tree.args, strict=False))
        given |= {str(keyword.arg): keyword.value for keyword in tree.keywords}
        is_repeated = len(given) != len(tree.args) + len(tree.keywords)
        if is_repeated or "data" not in given or given.keys() - _C_PARAMETERS:
            raise FormulaError(f"The call is C(data, contrast, levels). {REFERENCE_HINT}.")
        inner = self._translated(code, given.pop("data"))
        settings = {key: self._setting(key, value) for key, value in given.items()}
        if (levels := settings.get("levels")) is not None:
            if not pd.api.types.is_list_like(levels) or isinstance(levels, set | frozenset):
                raise FormulaError("C's levels must be a list, in the order wanted.")
            settings["levels"] = tuple(map(plain_scalar, levels))
        if isinstance(settings.get("contrast"), str | int | float):
            raise FormulaError(f"C's second argument is a contrast, not a level. {REFERENCE_HINT}.")
        return replace(
            inner, categorical=True, **{k: v for k, v in settings.items() if v is not None}
        )

    def _setting(self, key: str, tree: ast.expr) -> Any:
        # In C(arm, Treatment), a column named Treatment is not what is meant.
        is_class = isinstance(tree, ast.Name) and is_contrast(self.names.find(tree.id, True))
        node = self.translator.function(tree) if is_class else self.translator.node(tree)
        if isinstance(node, Constant):
            return self.translator.calls.frozen(node.value)
        if surely_varies(node) or not self.names.source.in_memory:
            raise FormulaError(f"C's {key} cannot come from a column. Work it out beforehand.")
        self.names.forbid_reuse()
        return value_on_whole(node, self.names.source)
