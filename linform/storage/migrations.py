"""Rewrites the record of an earlier version of the format as one of the current version."""

from typing import Any

import numpy as np

from linform.storage.values import read_floats, write_floats

_LEAST_SQUARES_KEYS = {
    "r": "R",
    "inverse": "R_inverse",
    "root": "directions",
    "coef": "coef",
    "working": "centred_coef",
    "coordinates": "conditioned_coef",
    "effects": "Qt_y",
    "unit_effects": "Qt_1",
    "public_null": "null_space",
    "null": "centred_null_space",
    "null_floors": "null_rounding",
    "combinations": "remainders",
    "combinations_low": "remainders_low",
}


def upgraded(record: Any, version: int) -> Any:
    for migrate in _MIGRATIONS[version - 1 :]:
        record = migrate(record)
    return record


def _from_version_1(record: Any) -> Any:
    """Version 1 had one response, and other names."""
    design, solution, statistics = record["design"], record["solution"], record["statistics"]
    design["absorbed"] = design["instruments"] = record["two_stages"] = None
    design["responses"] = [design.pop("response")]
    design["column_types"] = _column_types_from_version_1(design)
    solution["centred_coef"] = solution.pop("working")
    solution.update(effective_df=None, penalty_path=None, scaling="standard")
    if solution["alpha"] is not None and "alpha=" not in solution["method"]:
        alpha = float(solution["alpha"])
        solution["method"] += f", with alpha = {alpha:.4g} by generalised cross-validation"
    record["null_vector"] = None
    for variable in design["variables"]:
        variable["names_reference"] = bool(variable.get("reference"))
    moments = zip(
        ("weight_sum", "response_mean", "centered_tss"), statistics["totals"], strict=True
    )
    statistics.update(
        moments,
        dropped_rows=sum(count for _, count in statistics["dropped"]),
        gaps=statistics["dropped"],
        singletons=0,
        within_tss=None,
        explained=[],
        zero_weight_rows=statistics.get("weightless", 0),
        smearing=None,
        level_weights=None,
        excess_ssr=statistics["excess"],
        log_weight_sum=statistics["log_weights"],
    )
    record["satterthwaite"] = record["covariance"]["cancelled"] = None
    old = record.pop("factorization")
    return record | {"least_squares": old and _least_squares_from_version_1(old)}


def _column_types_from_version_1(design: Any) -> Any:
    """It named the dates and durations, without zones. A bare variable tells if it was numeric."""
    kinds: dict[str, str] = {}
    for variable in (*design["variables"], *design["responses"]):
        expression = variable["expression"]
        kinds = dict.fromkeys(_columns_in(expression), "other") | kinds
        if "column" in expression and variable["kind"] in ("number", "boolean"):
            kinds[expression["column"]] = variable["kind"]
    return {
        name: {"kind": kind, "dtype": None, "categorical": False}
        for name, kind in (kinds | design["times"]).items()
    }


def _columns_in(expression: Any) -> list[str]:
    if "column" in expression:
        return [expression["column"]]
    parts = [*expression.get("args", ()), *expression.get("options", {}).values()]
    return [name for part in parts for name in _columns_in(part)]


def _least_squares_from_version_1(old: Any) -> Any:
    for key in ("coef", "working", "coordinates", "effects"):
        old[key]["shape"].append(1)
    return {new: old[key] for key, new in _LEAST_SQUARES_KEYS.items()} | {
        "R": _r_from_version_1(old),
        "ssr": write_floats([float(old["ssr"])]),
        "digits": write_floats(float(old["digits"])),
        "dependent": write_floats(old["dependent"]),
        "left_out": write_floats(old["dependent"]),
        "replaced": write_floats(old["weak"]),
        "double_double": write_floats(old["precise"]),
    }


def _r_from_version_1(old: Any) -> Any:
    """It lacked Qᵀx for a dependent column x, which follows from x's null vector."""
    dependent, replaced = np.array(old["dependent"], int), np.array(old["weak"], int)
    if not len(dependent):
        return old["r"]
    r = read_floats(old["r"])
    change = np.eye(len(r) + 1)
    change[:, replaced] = read_floats(old["combinations"])
    r[:, dependent] = 0
    r[:, dependent] = -r @ np.linalg.solve(change[:-1, :-1], read_floats(old["null"]))
    return write_floats(r)


_MIGRATIONS = [_from_version_1]
#: The version that is written.
VERSION = len(_MIGRATIONS) + 1
