"""The tree that an expression in a formula compiles to. It is plain data but for ``Foreign``."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any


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


@dataclass(frozen=True, eq=False)
class Pure(Call):
    """A call of one of ``functions.PURE``, which work row by row."""


@dataclass(frozen=True, eq=False)
class Learned(Call):
    """A call of one of ``transforms.TRANSFORMS``, which first learn a state from the data."""


@dataclass(frozen=True, eq=False)
class Foreign(Call):
    """Any other call. It is made once per partition, on whole columns.

    ``name`` is the caller's name for the function, where it has one.
    """

    function: Callable[..., Any] = field(kw_only=True)


def walk(node: Node) -> Iterator[Node]:
    """The node and all below it, children first."""
    if isinstance(node, Call):
        for child in (*node.args, *node.options.values()):
            yield from walk(child)
    yield node


def columns_of(*nodes: Node) -> list[str]:
    """The columns that the nodes read, in order of appearance."""
    found = (part.name for node in nodes for part in walk(node) if isinstance(part, Column))
    return list(dict.fromkeys(found))
