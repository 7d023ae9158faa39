"""How an expression is written: quoted names and strings, and the rest of Python's syntax."""

import ast
import operator
import re
from collections.abc import Callable, Container
from keyword import iskeyword, kwlist
from typing import Any
from unicodedata import is_normalized

from linform.errors import FormulaError

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_QUOTED = re.compile(rf"{STRING}|`([^`]*)`")


def quote(name: str) -> str:
    """How a formula refers to a column."""
    if name.isidentifier() and not iskeyword(name):
        return name
    return _quoted(name)


def _quoted(name: str) -> str:
    return f'Q("{name}")' if name.isprintable() and not set(name) & {'"', "\\"} else f"Q({name!r})"


def outside_quotes(text: str) -> str:
    """The text with its strings and backticked names blanked out."""
    return _QUOTED.sub(lambda match: "\0" * len(match[0]), text)


def without_backticks(text: str) -> str:
    """The text with each backticked name as the ``Q(...)`` that patsy can parse."""
    return _QUOTED.sub(lambda match: match[0] if match[1] is None else _quoted(match[1]), text)


POWER_HINT = "'^' is Python's exclusive or, not a power. Write I({}**{})"
_LONGEST_CHAIN = 16


def _power(base: Any, exponent: Any) -> Any:
    """Python would spend hours on a huge whole power, where a float overflows at once."""
    huge = (
        isinstance(base, int) and isinstance(exponent, int) and exponent * base.bit_length() > 4096
    )
    return (float(base) if huge else base) ** exponent


#: For each operator, linform's function for columns (if any) and Python's for constants.
OPERATORS: dict[type, tuple[str | None, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", _power),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
    ast.Not: ("logical_not", operator.not_),
    ast.And: ("logical_and", lambda left, right: left and right),
    ast.Or: ("logical_or", lambda left, right: left or right),
    ast.MatMult: (None, operator.matmul),
    ast.LShift: (None, operator.lshift),
    ast.RShift: (None, operator.rshift),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.In: ("isin", lambda item, items: item in items),
    ast.NotIn: ("notin", lambda item, items: item not in items),
}


def parse_expression(code: str, columns: Container[str]) -> ast.expr:
    """The tree of an expression, in which a column may be named by a keyword such as ``class``."""
    keywords = [word for word in kwlist if word in columns and word in code and word.islower()]
    # "yield - 1" would parse as something else, and the micro sign as the letter mu.
    misread = {"yield", "await"}.intersection(keywords)
    if not code.isascii():
        words = re.findall(r"\w+", code)
        misread |= {word for word in words if word in columns and not is_normalized("NFKC", word)}
    for quoted in (misread, misread.union(keywords)):
        try:
            tree = ast.parse(_quoting(code, quoted) if quoted else code, mode="eval").body
            return tree if len(code) < 2 * _LONGEST_CHAIN else _Balancer().visit(tree)
        except (SyntaxError, ValueError):
            continue
        except (RecursionError, MemoryError):
            raise FormulaError("The expression is too long. Compute it as a column.") from None
    raise FormulaError(f"{code} is not a valid expression. Is an operator such as '+' missing?")


def _quoting(code: str, words: Container[str]) -> str:
    def quote(match: re.Match[str]) -> str:
        return f'Q("{match[0]}")' if match[0] in words else match[0]

    return re.sub(rf"{STRING}|\w+", quote, code)


class _Balancer(ast.NodeTransformer):
    """Regroups a long sum, whose tree is as deep as it is long."""

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        terms: list[tuple[bool, ast.expr]] = []
        left: ast.expr = node
        while isinstance(left, ast.BinOp) and isinstance(left.op, ast.Add | ast.Sub):
            terms.append((isinstance(left.op, ast.Add), left.right))
            left = left.left
        if len(terms) <= _LONGEST_CHAIN:
            return self.generic_visit(node)
        return self._sum([(True, left), *reversed(terms)])

    def _sum(self, terms: list[tuple[bool, ast.expr]]) -> Any:
        """The sum, taking the first term's sign as plus."""
        if len(terms) == 1:
            return self.visit(terms[0][1])
        half = len(terms) // 2
        sign = ast.Add() if terms[half][0] == terms[0][0] else ast.Sub()
        return ast.BinOp(self._sum(terms[:half]), sign, self._sum(terms[half:]))


def free_names(tree: ast.expr) -> dict[str, bool]:
    """The names that an expression reads but does not bind, and whether each is called."""
    parts = list(ast.walk(tree))
    names = [part for part in parts if isinstance(part, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {part.arg for part in parts if isinstance(part, ast.arg)}
    called = [part.func for part in parts if isinstance(part, ast.Call)]
    return {name.id: name in called for name in names if name.id not in bound}
