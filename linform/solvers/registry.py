"""The solvers' names."""

from dataclasses import fields
from typing import Any

from linform.errors import LinformError
from linform.solvers.gd import GradientDescent
from linform.solvers.lsmr import LSMR
from linform.solvers.normal import NormalEquations
from linform.solvers.pinv import Pinv
from linform.solvers.problem import Solver
from linform.solvers.qr import QR
from linform.solvers.ridge import Ridge
from linform.solvers.sgd import StochasticGradientDescent

_DEFAULTS: dict[str, Any] = {
    "qr": QR(),
    "pinv": Pinv(),
    "normal": NormalEquations(),
    "gd": GradientDescent(),
    "sgd": StochasticGradientDescent(),
    "lsmr": LSMR(),
    "ridge": Ridge(),
}
_NAMES = {type(solver): name for name, solver in _DEFAULTS.items()}


def resolve(method: Any) -> Solver:
    """The solver that ``method`` names or is."""
    solver: Solver = _DEFAULTS.get(method, method) if isinstance(method, str) else method
    if not callable(getattr(solver, "solve", None)):
        shown = repr(method) if isinstance(method, str) else f"a {type(method).__name__}"
        raise LinformError(
            f"method must be one of {', '.join(map(repr, _DEFAULTS))}, or an object with a "
            f"solve(problem) method, not {shown}."
        )
    if isinstance(solver, type):
        name = solver.__name__
        raise LinformError(f"method is the class {name}. Pass an instance of it: {name}().")
    return solver


def describe(solver: Solver) -> str:
    """The solver's name, with the settings that are not its defaults."""
    name = _NAMES.get(type(solver))
    if name is None:
        return type(solver).__name__
    default = _DEFAULTS[name]
    changed = [
        f"{field.name}={value!r}" if isinstance(value, str | None) else f"{field.name}={value:g}"
        for field in fields(default)
        if field.repr and (value := getattr(solver, field.name)) != getattr(default, field.name)
    ]
    return f"{name} ({', '.join(changed)})" if changed else name
