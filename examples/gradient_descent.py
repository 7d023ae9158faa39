"""Gradient descent on the Portland houses: three learning rates, with and without scaling."""

import textwrap
import warnings
from pathlib import Path

import pandas as pd

import linform as lf

STEPS = 400
RATES = {
    "standard": {"too small": 0.001, "good": 0.3, "too large": 1.5},
    None: {"too small": 1e-10, "the best there is": 4e-7, "too large": 0.3},
}

houses = pd.read_csv(Path(__file__).parents[1] / "data" / "portland.csv")
model = lf.ols("price ~ size + bedrooms", houses)
best = model.fit()


def report(label: str, solver: lf.GradientDescent) -> None:
    print(f"  {label}")
    try:
        # Runs are cut short here on purpose.
        with warnings.catch_warnings(action="ignore", category=lf.ConvergenceWarning):
            fit = model.fit(solver)
    except lf.ConvergenceError as error:
        print(textwrap.indent(textwrap.fill(str(error), 84), "    "))
        return
    state = "converged" if fit.solution.converged else "not converged"
    excess = fit.e_in / best.e_in - 1
    print(f"    {state} after {fit.solution.n_iter} steps, E_in {excess:.1%} above its minimum")
    print(f"    {coefficients(fit)}")


def coefficients(fit: lf.Fit) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in fit.params.items())


print(f"The least-squares answer\n    {coefficients(best)}")
for scaling, rates in RATES.items():
    print(f"\nThe textbook rule with scaling={scaling!r}, for at most {STEPS} steps")
    for verdict, rate in rates.items():
        report(f"learning_rate={rate:g} ({verdict})", lf.GradientDescent(rate, scaling, STEPS))

print("\nWith no learning rate, it picks its own steps")
report("lf.GradientDescent()", lf.GradientDescent())
