"""Evaluates nodes on the rows of one table, under the states that the fitted rows fixed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from linform.arrays import Indices, Mask
from linform.data.column_types import ColumnType, has_values
from linform.data.columns import Values, as_floats, missing_mask
from linform.data.table import Table
from linform.data.times import as_held
from linform.errors import DataError, FormulaError
from linform.expressions import python_calls
from linform.expressions.functions import (
    BINNINGS,
    LEAVES_GAPS,
    LOOK_UPS,
    NEEDS_EXACT_VALUES,
    PURE,
    RANKINGS,
)
from linform.expressions.nodes import (
    Call,
    Column,
    Constant,
    Learned,
    Node,
    Pure,
    PythonCall,
    is_sequence,
    varies,
)
from linform.expressions.operators import as_cells_of, keep_integers
from linform.expressions.transforms import STATISTICS, TRANSFORMS
from linform.expressions.values import (
    BLOCK_ROWS,
    Deferred,
    computed,
    failure,
    is_column,
    plain_scalar,
)

Texts: TypeAlias = tuple[str, ...]

TEXT_CASTS = ("str", "string")


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows: the columns that a call reads, and the values that it gave."""

    columns: dict[str, Values]
    values: Values

    def take(self, positions: Indices) -> "Sample":
        """These rows, without their index labels."""

        def taken(column: Values) -> Values:
            rows = column.take(positions, axis=0)
            return rows.reset_index(drop=True) if isinstance(rows, pd.Series) else rows

        columns = {name: taken(column) for name, column in self.columns.items()}
        return Sample(columns, taken(self.values))


class States:
    """What the training rows fixed.

    ``values`` holds, by the text of each node, a transform's state, or a Python call's result
    where that is not a value per row. ``samples`` holds a few fitted rows for each other Python
    call, and a loaded fit has none. ``row_bound`` may be given as a function that finds it, so that
    a fit which never meets new rows does not pay for the search. ``types`` holds the type of each
    column of the data that had a value and, by its text, of each expression that is cast to text.
    ``calls`` are those that evaluation reaches.
    """

    def __init__(
        self,
        values: dict[str, Any],
        row_bound: Texts | Callable[[], Texts] = (),
        samples: dict[str, Sample] | None = None,
        types: Mapping[str, ColumnType] | None = None,
        calls: Sequence[Call] = (),
    ) -> None:
        self.calls = calls
        self.types = types or {}
        self.values = values
        self.samples = samples or {}
        self._row_bound = row_bound

    def __reduce__(self) -> tuple[Any, ...]:
        """Without rows: neither the samples, nor the groups and windows that lags are made of."""
        bound = self.row_bound
        others = (n for n in self.calls if n.text not in bound and varies(n, self.values))
        read = {child.text for node in others for child in node.children}
        unread = {node.text for node in self.calls if isinstance(node, PythonCall)} - read
        values = {text: None if text in unread else value for text, value in self.values.items()}
        return States, (values, bound, None, self.types)

    @property
    def row_bound(self) -> Texts:
        """The calls whose value in a row depends on the other rows."""
        if callable(self._row_bound):
            self._row_bound = self._row_bound()
        return self._row_bound

    def live(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """The nodes that evaluation reaches: those under a frozen result have done their work."""
        for node in nodes:
            if isinstance(node, Call) and (
                node.text not in self.values or varies(node, self.values)
            ):
                yield from self.live(node.inputs)
            yield node

    def require_portable(self, nodes: Iterable[Node]) -> None:
        """Refuse to evaluate these nodes on rows other than the fitted ones."""
        if not self.row_bound:
            return
        for node in self.live(nodes):
            if node.text in self.row_bound:
                raise depends_on_other_rows(node)


def stored_name(node: PythonCall) -> str:
    """The column in which a pickle holds the values of a call that depends on other rows."""
    return f"<values of> {node.text}"


def depends_on_other_rows(node: Node) -> FormulaError:
    return FormulaError(
        f"{node.text} depends on the other rows, on the index or on something that has changed "
        "since the fit, so new rows would not get the values that the fit used. Add it to the data "
        "as a column, and fit on that."
    )


@dataclass(frozen=True, eq=False)
class CallResult:
    """A Python call's result as it came, and as a value per row if it is one."""

    result: Any
    rows: Values | None
    met_invalid: bool


class Scope:
    """The values of nodes on one table. Each is worked out once.

    A call that fails because it ``lacks_values`` is missing in every row, unless ``strict``.
    A value outside a transform's range is refused, unless ``outside_is_missing``.
    """

    def __init__(
        self, table: Table, states: States, strict: bool = False, outside_is_missing: bool = False
    ) -> None:
        self._strict = strict
        self._outside_is_missing = outside_is_missing
        self.table = table
        self.states = states
        self._values: dict[tuple[str, bool], Any] = {}
        self._columns: dict[bool, dict[str, Values]] = {False: {}, True: {}}  # by `exact`
        self._causes: dict[str, dict[str, Mask]] = {}

    def value(self, node: Node, exact: bool = False) -> Any:
        """A ``Deferred``, an array or a Series. With ``exact``, integers stay integers."""
        if isinstance(node, Column):
            return self._column(node.name, exact)
        if isinstance(node, Constant):
            return node.value
        key = node.text, exact
        if key not in self._values:
            try:
                with np.errstate(all="ignore"):
                    value = self._evaluate(node, exact)
            except Exception as error:
                if self._strict or not self.lacks_values(node):
                    raise failure(node.text, error) from error.__cause__
                value = np.full(len(self.table), np.nan)
            if isinstance(value, Deferred):
                value = Deferred(value.function, value.args, node.text)
            self._values[key] = value
        return self._values[key]

    def missing(self, node: Node) -> Mask | None:
        """The rows whose value is missing because a source value is. Other NaN is not missing."""
        if isinstance(node, Column):
            return self.table.missing(node.name)
        masks = self._gaps(node).values()
        return reduce(or_, masks) if masks else None

    def causes(self, node: Node) -> Iterator[tuple[str, Mask]]:
        """The missing rows, by the column (or the call) that is responsible."""
        return iter(self._gaps(node).items())

    def setting(self, node: Node) -> Any:
        """The value of an argument, in a form that is never mistaken for a column."""
        value = self.value(node)
        if varies(node, self.states.values):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in "Mm" and value.ndim == 1:
            value = pd.Index(value)  # NumPy would list nanoseconds as integers
        if isinstance(value, np.ndarray) or (
            isinstance(value, pd.Index) and value.dtype.kind != "O"
        ):
            return value.tolist()
        return plain_scalar(value)

    def call_result(self, node: PythonCall) -> CallResult:
        # Kept with the table, so that the call is made once however many passes there are.
        if node not in self.table.memo and stored_name(node) in self.table.columns:
            stored = self.table.values(stored_name(node))
            given = python_calls.as_argument(stored, self.table.index, node.text)
            self.table.memo[node] = CallResult(given, stored, False)
        if node not in self.table.memo:
            signals = []
            args = [self.argument(child) for child in node.args]
            options = {key: self.argument(child) for key, child in node.options.items()}
            try:
                with np.errstate(all="ignore", invalid="call", call=lambda *_: signals.append(1)):
                    result = python_calls.invoke(node.function, args, options)
                rows = python_calls.as_rows(result, self.table.index)
            except Exception as error:
                if self._strict or not self.lacks_values(node):
                    raise failure(node.text, error) from error
                result = rows = np.full(len(self.table), np.nan)
            self.table.memo[node] = CallResult(result, rows, bool(signals))
        returned: CallResult = self.table.memo[node]
        return returned

    def lacks_values(self, node: Node) -> bool:
        """Whether an input has no value in any row. It then has no dtype to compute with."""
        if not varies(node, self.states.values):
            return False
        names = (part.name for part in self.states.live([node]) if isinstance(part, Column))
        masks = map(self.table.missing, names)
        return not len(self.table) or any(mask is not None and mask.all() for mask in masks)

    def _column(self, name: str, exact: bool) -> Values:
        """A column of the data, in its fitted type."""
        if (values := self._columns[exact].get(name)) is None:
            values = self.table.values(name)
            if fitted := self.states.types.get(name):
                values = fitted.converted(values, name, exact)
            self._columns[exact][name] = values
        return values

    def _evaluate(self, node: Node, exact: bool) -> Any:
        if isinstance(node, Learned):
            state = self.states.values[node.text]
            if node.name in STATISTICS:
                return state
            args = [*map(self.value, node.args)]
            if (outside := self._outside_range(node)) is not None:
                args = [np.where(outside, np.nan, as_floats(computed(args[0])))]
            return TRANSFORMS[node.name].apply(state, *args)
        if isinstance(node, PythonCall):
            return self._python_call(node)
        assert isinstance(node, Pure)
        exact_args = exact or node.name in NEEDS_EXACT_VALUES
        args = [self._operand(node, child, exact_args) for child in node.args]
        options = {key: self._operand(node, child, False) for key, child in node.options.items()}
        if node.name == "astype" and is_column(args[0]) and _shows_storage(*args):
            args[0] = self._stored_as_fitted(node.args[0], computed(args[0]))
        if node.name in LOOK_UPS and (held := self._type_of(node.args[0], args[0])):
            args[1:] = [as_cells_of(held, constants) for constants in args[1:]]
        if node.name in BINNINGS and is_column(args[0]) and args[0].dtype == np.float32:
            as_bins = partial(as_cells_of, ColumnType.of(args[0]))
            args[1:2] = map(as_bins, args[1:2])
            options = {key: as_bins(v) if key == "bins" else v for key, v in options.items()}
        result = PURE[node.name](*args, **options)
        return keep_integers(node.name, args, result) if exact else result

    def _type_of(self, node: Node, values: Any) -> ColumnType | None:
        """A column's fitted type holds for any batch. Other values must show their own."""
        if isinstance(node, Column):
            return self.states.types.get(node.name)
        is_known = isinstance(values, Deferred) or (is_column(values) and has_values(values))
        return ColumnType.of(values) if is_known else None

    def _stored_as_fitted(self, node: Node, values: Values) -> Values:
        """One gap or fraction among integers would turn the text of all the others into "2.0"."""
        name = node.name if isinstance(node, Column) else node.text
        fitted = self.states.types.get(name)
        if fitted is None or fitted.dtype is None or not has_values(values):
            return values
        values = fitted.converted(values, name, exact=True)
        if ColumnType.of(values).dtype != fitted.dtype:
            raise DataError(
                f"{name} was fitted as {fitted.dtype}, which cannot hold some of these values. "
                "Round them"
            )
        return values

    def _outside_range(self, node: Node) -> Mask | None:
        """The rows that a transform cannot take, where those are to be missing."""
        if not (self._outside_is_missing and isinstance(node, Learned)):
            return None
        if (is_outside := TRANSFORMS[node.name].is_outside) is None:
            return None
        with np.errstate(all="ignore"):
            x = as_floats(computed(self.value(node.args[0])))
        return is_outside(self.states.values[node.text], x)

    def _operand(self, parent: Pure, node: Node, exact: bool) -> Any:
        if varies(node, self.states.values):
            # Whether x > 0.1 holds may depend on the precision in which x is stored.
            is_ranked = isinstance(node, Column) and parent.name in RANKINGS | BINNINGS
            return self.value(node, exact or is_ranked)
        value = self.setting(node)
        if isinstance(value, pd.Series):
            value = value.to_dict() if parent.name in ("map", "replace") else value.tolist()
        return as_held(value)

    def _python_call(self, node: PythonCall) -> Any:
        if node.text in self.states.values:
            return self.states.values[node.text]
        returned = self.call_result(node)
        if returned.rows is not None:
            return returned.rows
        alone = plain_scalar(returned.result)
        if len(self.table) == 1 and np.isscalar(alone):
            return python_calls.as_rows([alone], self.table.index)
        raise ValueError("it does not give one value for each of these rows")

    def argument(self, node: Node) -> Any:
        """The value as a Python call is given it."""
        if is_sequence(node):
            return PURE[node.name](*map(self.argument, node.args))
        if not varies(node, self.states.values):
            return self.value(node)
        if isinstance(node, PythonCall):
            return self.call_result(node).result
        name = node.name if isinstance(node, Column) else node.text
        value = self.value(node, exact=True)
        if isinstance(node, Column) and isinstance(value, pd.Series) and value.dtype.kind in "ib":
            # Floats with gaps stay floats, since much Python code fails on a nullable type's NA.
            value = self.value(node)
        column = python_calls.as_argument(value, self.table.index, name)
        return np.asarray(column) if isinstance(node, Pure) and node.name == "values" else column

    def _gaps(self, node: Node) -> dict[str, Mask]:
        if isinstance(node, Column):
            mask = self.table.missing(node.name)
            return {} if mask is None else {node.name: mask}
        if not isinstance(node, Call) or not varies(node, self.states.values):
            return {}
        if node.text not in self._causes:
            self._causes[node.text] = self._call_gaps(node)
        return self._causes[node.text]

    def _call_gaps(self, node: Call) -> dict[str, Mask]:
        suspects: dict[str, Mask] = {}
        for child in node.inputs:
            for name, mask in self._gaps(child).items():
                suspects[name] = suspects[name] | mask if name in suspects else mask
        if (outside := self._outside_range(node)) is not None and outside.any():
            suspects[node.text] = outside
        makes_gaps = isinstance(node, PythonCall) or node.name in LEAVES_GAPS
        has_blank = node.name == "where" and any(map(_is_blank, node.args))
        if not (suspects or makes_gaps or has_blank):
            return {}
        if is_sequence(node):
            return suspects
        inherited = reduce(or_, suspects.values(), np.zeros(len(self.table), bool))
        gaps = _absent_rows(self.value(node), inherited)
        if gaps is None:
            return {}
        # The logarithm of a negative is not missing, inside a caller's function either.
        if makes_gaps and not (isinstance(node, PythonCall) and self.call_result(node).met_invalid):
            suspects[node.text] = ~inherited
        elif has_blank and isinstance(node, Pure):
            blank = PURE["where"](self.value(node.args[0]), *map(_is_blank, node.args[1:]))
            suspects[node.text] = (as_floats(blank) == 1) & ~inherited
        found = {name: mask & gaps for name, mask in suspects.items()}
        return {name: mask for name, mask in found.items() if mask.any()}


def _shows_storage(values: Any, dtype: str) -> bool:
    """Whether a cast tells 2 from 2.0, or counts the ticks of a time."""
    return dtype in TEXT_CASTS or (values.dtype.kind in "Mm" and "int" in dtype.lower())


def _is_blank(node: Node) -> bool:
    """Whether this is np.nan or None, written to mark a row as missing."""
    return isinstance(node, Constant) and pd.isna(node.value) is True


def _absent_rows(value: Any, suspects: Mask) -> Mask | None:
    """Where the value is NaN. A deferred one is computed for the suspect rows alone."""
    with np.errstate(all="ignore"):
        if not isinstance(value, Deferred):
            return missing_mask(value)
        rows, gaps = np.flatnonzero(suspects), np.zeros(len(suspects), bool)
        for start in range(0, len(rows), BLOCK_ROWS):
            some = rows[start : start + BLOCK_ROWS]
            gaps[some] = np.isnan(value[some]).reshape(len(some), -1).any(axis=1)
    return gaps
