"""How names and strings are quoted in the text of a formula."""

import re
from keyword import iskeyword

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
