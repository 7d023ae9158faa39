"""Linear regression by formula: accurate, fast and readable."""

from importlib import import_module
from typing import Any

_HOMES = {
    "errors": "LinformError FormulaError DataError ConvergenceError LinformWarning "
    "RankDeficiencyWarning MissingDataWarning ConvergenceWarning",
    "progress": "options",
    "solvers": "Problem Solution QR Pinv NormalEquations GradientDescent "
    "StochasticGradientDescent LSMR Ridge",
    "fit": "Fit",
    "fit_functions": "anova_lm table load",
    "validation": "cross_validate",
    "model": "Model ols wls",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"linform.{home}"), name)
    raise AttributeError(f"module 'linform' has no attribute {name!r}")
