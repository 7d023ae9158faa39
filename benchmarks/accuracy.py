"""Correct digits on NIST's reference data: python benchmarks/accuracy.py FOLDER."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import patsy
import pyfixest
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression
from tabulate import tabulate

import linform as lf
from nist import correct_digits, read_reference


def by_linform(method, formula, data):
    fit = lf.ols(formula, data).fit(method)
    return fit.params, fit.bse


def by_statsmodels(formula, data):
    fit = smf.ols(formula, data).fit()
    return fit.params, fit.bse


def by_scikit_learn(formula, data):
    y, x = patsy.dmatrices(formula, data)
    intercept = "Intercept" in x.design_info.column_names
    model = LinearRegression(fit_intercept=intercept).fit(x[:, int(intercept) :], y[:, 0])
    return [*[model.intercept_] * intercept, *model.coef_], None


def by_pyfixest(formula, data):
    fit = pyfixest.feols(formula, data, vcov="iid")
    return fit.coef(), fit.se()


TOOLS = {
    "linform qr": partial(by_linform, "qr"),
    "linform pinv": partial(by_linform, "pinv"),
    "statsmodels": by_statsmodels,
    "scikit-learn": by_scikit_learn,
    "pyfixest": by_pyfixest,
}


def describe(tool, reference):
    with warnings.catch_warnings(action="ignore"):
        coefficients, errors = tool(reference.formula, reference.data)
    if np.shape(coefficients) != reference.coefficients.shape:
        return "drops a term"
    digits = f"{correct_digits(coefficients, reference.coefficients):.1f}"
    if errors is None:
        return digits
    return f"{digits} ({correct_digits(errors, reference.standard_errors):.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NIST's .dat files")
    references = [read_reference(path) for path in sorted(parser.parse_args().folder.glob("*.dat"))]
    if not references:
        parser.error("the folder holds no .dat file")
    rows = [[each.name, *(describe(tool, each) for tool in TOOLS.values())] for each in references]
    print("Correct digits in the worst coefficient (and the worst standard error):\n")
    print(tabulate(rows, ["Data set", *TOOLS], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
