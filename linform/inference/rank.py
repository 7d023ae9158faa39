"""Dependencies among the columns, as data and in words."""

from collections.abc import Mapping, Sequence

import numpy as np

from linform.errors import LinformWarning, RankDeficiencyWarning, counted, listing
from linform.linalg.factorization import Factorization

_SHOWN_DEPENDENCIES = 5
_SHOWN_TERMS = 12


def aliased(
    factors: Factorization, names: Sequence[str], most: int | None = None
) -> dict[str, dict[str, float]]:
    """Each dependent column (or the first few), as the combination of others that it equals."""
    combinations = {}
    for number, column in enumerate(factors.dependent[:most]):
        null = factors.public_null[:, number]
        # The last digits are rounding, and would show 2 as 1.9999999999999998.
        combinations[names[column]] = {
            names[other]: float(f"{-null[other]:.13g}")
            for other in np.flatnonzero(null).tolist()
            if other != column
        }
    return combinations


def equation(name: str, combination: Mapping[str, float]) -> str:
    """``area_ft2 = 10.7639 * area_m2``."""
    if not combination:
        return f"{name} = 0 in every row"
    text = ""
    for other, multiple in list(combination.items())[:_SHOWN_TERMS]:
        size = f"{abs(multiple):.6g}"
        text += (" - " if multiple < 0 else " + ") + (other if size == "1" else f"{size} * {other}")
    if len(combination) > _SHOWN_TERMS:
        text += f" + ... ({counted(len(combination) - _SHOWN_TERMS, 'more column')})"
    return f"{name} = {'-' if text[1] == '-' else ''}{text[3:]}"


def rank_notes(
    factors: Factorization, names: Sequence[str], nobs: int, leaves_out: bool
) -> list[LinformWarning]:
    """One warning if columns are dependent or the rows too few, and else none."""
    if factors.rank >= nobs:
        return [RankDeficiencyWarning(_too_few_rows(factors, names, nobs, leaves_out))]
    if factors.rank < len(names):
        return [RankDeficiencyWarning(_dependencies(factors, names, nobs, leaves_out))]
    return []


def _too_few_rows(factors: Factorization, names: Sequence[str], nobs: int, leaves_out: bool) -> str:
    outcome = ""
    if leaves_out:
        left_out = listing(names[column] for column in factors.dependent)
        outcome = f" The columns that add nothing are left out, and get NaN: {left_out}."
    elif factors.rank < len(names):
        outcome = " Many other coefficients would fit as well."
    return (
        f"The model has {counted(len(names), 'column')} and only {counted(nobs, 'row')}, so it "
        f"can fit any response exactly, and standard errors and tests are NaN.{outcome} "
        'Use more rows, fewer terms, or method="ridge".'
    )


def _dependencies(factors: Factorization, names: Sequence[str], nobs: int, leaves_out: bool) -> str:
    count = len(factors.dependent)
    shown = aliased(factors, names, _SHOWN_DEPENDENCIES)
    equations = "; ".join(equation(name, combination) for name, combination in shown.items())
    if count > len(shown):
        equations += f"; and {count - len(shown):,} more, listed in fit.aliased"
    depend, subject = ("depends", "It is") if count == 1 else ("depend", "They are")
    outcome = (
        f"{subject} left out, with NaN for a coefficient; the rest is as if that had been done "
        "in the formula."
        if leaves_out
        else "The coefficients involved are one choice among many that fit equally well, so "
        "their standard errors are NaN."
    )
    few_rows = f" There are only {counted(nobs, 'row')}." if nobs <= len(names) else ""
    return (
        f"{count:,} of {counted(len(names), 'column')} {depend} on the others: {equations}. "
        f"{outcome}{few_rows} Remove the redundant terms, or merge levels that lack rows."
    )
