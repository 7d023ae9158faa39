"""Reads NIST's Statistical Reference Datasets for linear least squares."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

_FIRST_VALUE_LINE, _FIRST_DATA_LINE = 31, 61
MOST_DIGITS = 15.0


@dataclass(frozen=True)
class Reference:
    """One data set, its formula and its certified values."""

    name: str
    formula: str
    data: pd.DataFrame
    coefficients: np.ndarray
    standard_errors: np.ndarray
    residual_sd: float
    rsquared: float


def read_reference(path: Path) -> Reference:
    lines = path.read_text().splitlines()
    certified = "\n".join(lines[_FIRST_VALUE_LINE - 1 : _FIRST_DATA_LINE - 1])
    rows = np.array(re.findall(r"B(\d+) +(\S+) +(\S+)", certified), float)
    values = np.loadtxt(lines[_FIRST_DATA_LINE - 1 :])
    if values.shape[1] > 2:
        names = terms = [f"x{number}" for number in range(1, values.shape[1])]
    else:
        names = ["x"]
        terms = ["x", *(f"I(x**{power})" for power in range(2, int(rows[-1, 0]) + 1))]
    return Reference(
        path.stem,
        f"y ~ {' + '.join(terms)}{' - 1' if rows[0, 0] else ''}",
        pd.DataFrame(values, columns=["y", *names]),
        rows[:, 1],
        rows[:, 2],
        float(re.findall(r"Standard Deviation +(\S+)", certified)[0]),
        float(re.findall(r"R-Squared +(\S+)", certified)[0]),
    )


def correct_digits(found, certified) -> float:
    """NIST's log relative error (absolute where the value is 0), of the worst entry."""
    errors = np.abs(np.asarray(found) - certified) / np.where(certified, np.abs(certified), 1)
    worst = np.nan_to_num(errors, nan=1).max()
    return float(-np.log10(np.clip(worst, 10**-MOST_DIGITS, 1))) + 0.0
