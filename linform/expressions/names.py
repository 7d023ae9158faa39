"""What a name in a formula stands for: a column, one of the caller's variables, or a built-in."""

import builtins
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from os.path import dirname, sep
from types import ModuleType
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import patsy.builtins

from linform.data.misreading import why_absent
from linform.data.source import Source
from linform.errors import FormulaError
from linform.expressions.equivalents import is_contrast, ns, own_name, poly
from linform.expressions.nodes import Column
from linform.expressions.syntax import outside_quotes, quote

_PACKAGE = dirname(dirname(__file__)) + sep

#: What a look-up gives for a name that stands for nothing.
ABSENT: Any = object()


_BUILT_IN = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{name: getattr(np, name) for name in "log log1p log2 log10 exp sqrt abs".split()},  # noqa: SIM905
    "np": np,
    "ns": ns,
    "poly": poly,
}
# Python's other builtins (id, type, ...) are far more likely to be misspelt columns.
_PYTHON_VALUES = {item.__name__: item for item in (bool, float, int, len, object, round, str)}


@dataclass(frozen=True, eq=False)
class Namespace:
    """The caller's local and global variables, read only while a formula compiles."""

    local_names: Mapping[str, Any] = field(default_factory=dict)
    global_names: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of_caller(cls) -> "Namespace":
        """The names seen from the first frame outside linform."""
        frame = sys._getframe()
        while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        return cls(frame.f_locals, frame.f_globals)

    def find(self, name: str, called: bool = False) -> Any:
        """What the name stands for, or ``ABSENT``. A matrix ``I`` does not hide ``I(...)``."""
        python = vars(builtins) if called else _PYTHON_VALUES
        for names in (self.local_names, self.global_names, _BUILT_IN, python):
            value = names.get(name, ABSENT)
            # "from numpy import *" brings an unrelated poly.
            if value is not ABSENT and value is not np.poly and (callable(value) or not called):
                return value
        return ABSENT


class AbsentColumn(FormulaError):
    """Holds the name of a column that the data lacks."""


class Names:
    """Looks names up for one formula.

    Attributes
    ----------
    found
        Every look-up outside the data, with its result.
    reusable
        Whether the same look-ups would give the same compiled formula another time.
    borrowed
        The caller's variables in the current expression. Any may be meant as a column.
    """

    def __init__(self, text: str, source: Source, namespace: Namespace) -> None:
        self.text = text
        self.source = source
        self.namespace = namespace
        self.columns = set(source.columns)
        self.found: dict[tuple[str, bool], Any] = {}
        self.reusable = True
        self.borrowed: dict[str, Any] = {}

    def forbid_reuse(self) -> None:
        """The result now rests on more than the look-ups: on rows, or on what may be edited."""
        self.reusable = False

    def column(self, name: str) -> Column | None:
        return self.exact_column(name) or self._equivalent(name)

    def exact_column(self, name: str) -> Column | None:
        if name not in self.columns:
            return None
        if name == "Intercept":
            raise FormulaError(
                "A column named 'Intercept' would be confused with the intercept. Rename it, or "
                "leave it out: the intercept is added by default."
            )
        return Column(quote(name), name)

    def quoted(self, name: Any) -> Column:
        """The column of ``Q(name)``."""
        if not isinstance(name, str | int):
            raise FormulaError('Q takes the name of a column, in quotes: Q("odd name").')
        if column := self.column(str(name)):
            return column
        raise AbsentColumn(str(name))

    def find(self, name: str, called: bool = False) -> Any:
        value = self.found[name, called] = self.namespace.find(name, called)
        return value

    def value(self, name: str) -> Any:
        value = self.find(name)
        if value is ABSENT:
            raise AbsentColumn(name)
        if not isinstance(value, ModuleType):
            self.borrowed[name] = value
        self.reusable &= _is_fixed(value)
        return value

    def function(self, name: str) -> Any:
        function = self.find(name, called=True)
        if function is ABSENT:
            remedy = f"Write np.{name}" if name in vars(np) else "Define or import it first"
            remedy = _FROM_R.get(name, remedy)
            raise FormulaError(f"There is no function {name!r}. {remedy}.")
        self.reusable &= _is_fixed(function)
        return function

    def absent(self, name: str) -> str:
        """The message for a name that stands for nothing."""
        if name in ("TRUE", "FALSE"):
            return f"Python spells {name} as {name.title()}."
        if any(name in re.split(r"\W+", odd) for odd in self.unquoted()):
            return f"The data has no column {name!r}."
        return f"The data has no column {name!r}. {why_absent(name, self.source.peek())}"

    def not_from_data(self, text: str) -> str:
        """Why a constant cannot stand for a value per row."""
        message = f"{text} is not computed from the data's columns, as a value per row must be."
        suspects = sorted(self.borrowed, key=lambda n: pd.api.types.is_scalar(self.borrowed[n]))
        if not suspects:
            return message
        name = suspects[0]
        if isinstance(self.borrowed[name], pd.DataFrame):
            return f"{message} Name the column alone, without {name!r}."
        if callable(self.borrowed[name]):
            return self.absent(name)
        return (
            f"{self.absent(name)} Your variable {name!r} cannot stand in: a value per row comes "
            f"only from the data. To use it, pass data.assign({name}={name})."
        )

    def unquoted(self) -> list[str]:
        """The columns with odd names that stand bare in the formula, longest first."""
        odd = [name for name in self.columns if not name.isidentifier() and name in self.text]
        odd = [name for name in odd if name == name.strip() and name not in ("", "0", "1", ".")]
        bare = outside_quotes(self.text) if odd else ""
        found = [name for name in odd if re.search(rf"(?<![\w.]){re.escape(name)}(?!\w)", bare)]
        return sorted(found, key=lambda name: (-len(name), name))

    def _equivalent(self, name: str) -> Column | None:
        """The one column whose name is the same text in another Unicode form."""
        if name.isascii():
            return None
        same = [c for c in self.columns if normalize("NFKC", c) == normalize("NFKC", name)]
        return self.exact_column(same[0]) if len(same) == 1 else None


REFERENCE_HINT = "To choose the reference, write C(x, Treatment('level'))"
_FROM_R = {
    **dict.fromkeys(("factor", "c"), "For a category, write C(x)"),
    "ln": "Write log(x)",
    "ifelse": "Write np.where(condition, a, b)",
    "relevel": REFERENCE_HINT,
    "offset": "Subtract it from the response: I(y - x)",
}


def _is_fixed(value: Any) -> bool:
    """Whether the caller cannot edit it, so that a formula which uses it need not compile again."""
    return value is np or bool(own_name(value)) or is_contrast(value)
