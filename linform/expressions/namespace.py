"""The names that a formula can see besides the columns: the caller's, then the built-in ones."""

import builtins
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from os.path import dirname, sep
from typing import Any

import numpy as np
import patsy.builtins

_PACKAGE = dirname(dirname(__file__)) + sep

#: What a look-up gives for a name that stands for nothing.
ABSENT: Any = object()


def poly() -> None:
    """Stands for the formula function of that name, which has no use outside a formula."""


_BUILT_IN = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{name: getattr(np, name) for name in "log log1p log2 log10 exp sqrt abs".split()},  # noqa: SIM905
    "np": np,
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
