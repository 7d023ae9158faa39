"""The tree that an expression in a formula compiles to. It is plain data but for ``PythonCall``."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from linform.expressions.functions import SEQUENCES
from linform.expressions.transforms import STATISTICS


@dataclass(frozen=True, eq=False)
class Node:
    """``text`` names the expression in messages, and identifies it within one design."""

    text: str


@dataclass(frozen=True, eq=False)
class Column(Node):
    name: str


@dataclass(frozen=True, eq=False)
class Constant(Node):
    value: Any


@dataclass(frozen=True, eq=False)
class Call(Node):
    name: str
    args: tuple[Node, ...]
    options: Mapping[str, Node] = field(default_factory=dict)

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.args, *self.options.values())

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The children that are evaluated for each table."""
        return self.children


@dataclass(frozen=True, eq=False)
class Pure(Call):
    """A call of one of ``functions.PURE``, which work row by row."""


@dataclass(frozen=True, eq=False)
class Learned(Call):
    """A call of one of ``transforms.TRANSFORMS``, which first learn a state from the data."""

    @property
    def inputs(self) -> tuple[Node, ...]:
        """Its settings have gone into its state."""
        return self.args


@dataclass(frozen=True, eq=False)
class PythonCall(Call):
    """Any other call. It is made once per partition, on whole columns.

    ``name`` is the caller's name for the function. It is empty for methods and lambdas.
    """

    function: Callable[..., Any] = field(kw_only=True)


def constant_value(node: Node) -> Any:
    """A constant's value, and None for any other node."""
    return node.value if isinstance(node, Constant) else None


def is_sequence(node: Node) -> TypeGuard[Pure]:
    """Whether this is a list or tuple with columns in it, for another call to take apart."""
    return isinstance(node, Pure) and node.name in SEQUENCES


def walk(node: Node) -> Iterator[Node]:
    """The node and all below it, children first."""
    if isinstance(node, Call):
        for child in node.children:
            yield from walk(child)
    yield node


def columns_of(*nodes: Node) -> list[str]:
    """The columns that the nodes read, in order of appearance."""
    names = []
    for node in nodes:
        if isinstance(node, Column):
            names.append(node.name)
        elif isinstance(node, Call):
            names += columns_of(*node.children)
    return list(dict.fromkeys(names))


def varies(node: Node, frozen: Mapping[str, Any] = {}) -> bool:
    """Whether the node has a value per row, given the calls that turned out not to."""
    if not isinstance(node, Call):
        return isinstance(node, Column)
    if isinstance(node, PythonCall):
        return node.text not in frozen
    if isinstance(node, Learned):
        return node.name not in STATISTICS
    return any(varies(child, frozen) for child in node.children)


def surely_varies(node: Node) -> bool:
    """Whether the node has a value per row, whatever its Python calls turn out to give."""
    return varies(node, {part.text: None for part in walk(node) if isinstance(part, PythonCall)})
