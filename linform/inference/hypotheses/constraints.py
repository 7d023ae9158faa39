"""Reads linear constraints on the coefficients, in any of the forms that patsy takes."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import patsy

from linform.arrays import Floats
from linform.errors import LinformError, counted, listing

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w)"
_TOKEN = re.compile(rf"{_NUMBER}|\w+|\S")
_OPERATORS = frozenset("+-*/=,()")
_EXAMPLE = 'Write linear equations in the names of fit.params, such as "a = 0, b + 2*c = 1".'


def read_constraints(given: Any, names: Sequence[str]) -> Floats:
    """``[L | -q]`` for the constraints ``L @ coef = q``."""
    try:
        with np.errstate(all="ignore"):
            matrix, constants = _read(given, names)
            matrix = np.atleast_2d(np.asarray(matrix, float))
            constants = np.asarray(constants, float).reshape(-1)
    except LinformError:
        raise
    except (TypeError, ValueError):
        raise LinformError(
            "The constraints must be text, a dict from name to value, a matrix of numbers R, or a "
            f"pair (R, q) that stands for R @ params = q. {_EXAMPLE}"
        ) from None
    if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] != len(names):
        raise LinformError(
            f"The constraint matrix has the shape {matrix.shape}. It needs at least one row, and "
            f"a column for each of the {counted(len(names), 'coefficient')}: {listing(names)}."
        )
    if len(constants) not in (1, len(matrix)):
        raise LinformError(
            f"R has {counted(len(matrix), 'row')} but q has {counted(len(constants), 'value')}. "
            "Give one value for each row."
        )
    constraints = np.column_stack([matrix, -np.broadcast_to(constants, len(matrix))])
    if not np.isfinite(constraints).all():
        raise LinformError("A constraint holds NaN or infinity, or divides by zero. Correct it.")
    if not matrix.any(axis=1).all():
        raise LinformError(f"A constraint involves no coefficient: its row is all 0. {_EXAMPLE}")
    return constraints


def spell(constraint: Floats, names: Sequence[str]) -> str:
    """One row of ``[L | -q]`` as an equation."""
    text = ""
    for column in np.flatnonzero(constraint[:-1]).tolist():
        size = abs(constraint[column])
        text += " - " if constraint[column] < 0 else " + "
        text += names[column] if size == 1 else f"{size:.10g} * {names[column]}"
    return f"{'-' if text[1] == '-' else ''}{text[3:]} = {0 - constraint[-1]:.10g}"


def _read(given: Any, names: Sequence[str]) -> tuple[Any, Any]:
    if isinstance(given, str):
        given = [given]
    if isinstance(given, patsy.LinearConstraint):
        labelled = pd.DataFrame(given.coefs, columns=given.variable_names)
        return _by_label(labelled, names), given.constants
    if isinstance(given, Mapping):
        return _selection(list(given), names), list(given.values())
    if isinstance(given, list | tuple | pd.Index | np.ndarray) and _is_text(given):
        parser = _Parser(names)
        matrices, constants = zip(
            *(each for text in given for each in parser.parse(text)), strict=True
        )
        return np.concatenate(matrices), np.concatenate(constants)
    if isinstance(given, tuple):
        matrix, values = given
        return _by_label(matrix, names), values
    return _by_label(given, names), 0


def _is_text(items: Any) -> bool:
    return len(items) > 0 and all(isinstance(item, str) for item in items)


def _by_label(matrix: Any, names: Sequence[str]) -> Any:
    """A pandas object that names its columns is matched by name."""
    frame = matrix.to_frame().T if isinstance(matrix, pd.Series) else matrix
    if isinstance(frame, pd.DataFrame) and _is_text(frame.columns):
        return frame.to_numpy(float) @ _selection(list(frame.columns), names)
    return matrix


def _selection(keys: Sequence[Any], names: Sequence[str]) -> Floats:
    parser = _Parser(names)
    rows = np.zeros((len(keys), len(names)))
    for row, key in zip(rows, keys, strict=True):
        by_position = isinstance(key, Integral) and 0 <= int(key) < len(names)
        row[key if by_position else parser.column(str(key))] = 1
    return rows


class _Parser:
    """Finds the names in any spacing, and leaves the arithmetic to patsy."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._columns: dict[tuple[str, ...], list[int]] = {}
        for column, name in enumerate(names):
            self._columns.setdefault(_words(name), []).append(column)
        self._lengths = sorted({len(words) for words in self._columns}, reverse=True)

    def column(self, name: str) -> int:
        name = _without_backticks(name)
        columns = self._columns.get(_words(name), [])
        # Levels can differ in nothing but their spaces.
        exact = [column for column in columns if self._names[column] == name]
        if len(exact or columns) != 1:
            raise self._unknown(name)
        return (exact or columns)[0]

    def parse(self, text: str) -> Iterator[tuple[Floats, Floats]]:
        for symbols in _split_at_commas(self._symbols(_without_backticks(text))):
            used = sorted({symbol for symbol in symbols if isinstance(symbol, int)})
            if not used:
                raise LinformError(
                    f"The constraint {text!r} has an equation without a coefficient. {_EXAMPLE}"
                )
            code = " ".join(f"v{each}" if isinstance(each, int) else each for each in symbols)
            try:
                stand_ins = patsy.DesignInfo([f"v{column}" for column in used])
                found = stand_ins.linear_constraint(code)
            except (patsy.PatsyError, RecursionError) as error:
                reason = getattr(error, "message", "it is too long for text, so pass a matrix")
                raise LinformError(
                    f"The constraint {text!r} cannot be read: {reason}. {_EXAMPLE}"
                ) from None
            matrix = np.zeros((len(found.coefs), len(self._names)))
            matrix[:, used] = found.coefs
            yield matrix, found.constants[:, 0]

    def _symbols(self, text: str) -> Iterator[int | str]:
        """Operators and numbers as text, and each name as its column."""
        tokens, words = list(_TOKEN.finditer(text)), _words(text)
        at = start = 0
        while at < len(tokens):
            fitting = (size for size in self._lengths if at + size <= len(words))
            size = next((size for size in fitting if words[at : at + size] in self._columns), 0)
            if size:
                yield self.column(text[tokens[at].start() : tokens[at + size - 1].end()])
            elif words[at] in _OPERATORS:
                yield words[at]
                start = tokens[at].end()
            elif re.fullmatch(_NUMBER, words[at]):
                yield repr(float(words[at]))
            else:
                raise self._unknown(_operand(text[start:]))
            at += size or 1

    def _unknown(self, name: str) -> LinformError:
        within = [each for each in self._names if each.startswith(f"{name}[")]
        if within:
            return LinformError(
                f"{name} is a term, not a coefficient. Name its columns ({listing(within)}), or "
                "test the whole term with lf.anova_lm(fit, typ=2)."
            )
        close = difflib.get_close_matches(name, self._names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else _EXAMPLE
        return LinformError(
            f"The constraint names {name!r}, which is not one of the coefficients "
            f"({listing(self._names, 8)}). {hint}"
        )


def _words(text: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(text.replace("'", '"')))


def _without_backticks(text: str) -> str:
    return re.sub(r"`([^`]*)`", r'Q("\1")', text)


def _operand(text: str) -> str:
    """The text up to the first operator outside brackets."""
    depth = 0
    for at, letter in enumerate(text):
        if not depth and letter in _OPERATORS and letter != "(":
            return text[:at].strip()
        depth += (letter in "([") - (letter in ")]")
    return text.strip()


def _split_at_commas(symbols: Iterator[int | str]) -> list[list[int | str]]:
    """patsy recurses once for each comma, and so would fail on a long list."""
    pieces: list[list[int | str]] = [[]]
    depth = 0
    for symbol in symbols:
        depth += (symbol == "(") - (symbol == ")")
        if symbol == "," and not depth:
            pieces.append([])
        else:
            pieces[-1].append(symbol)
    return pieces
