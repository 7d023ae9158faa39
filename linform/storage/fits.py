"""A fit's numbers as JSON. Each field is named here, so the format does not follow the classes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from linform import errors
from linform.arrays import Indices
from linform.errors import LinformWarning
from linform.inference.estimate import Estimate
from linform.inference.totals import Totals
from linform.inference.uncertainty import Covariance
from linform.linalg.conditioner import Conditioner
from linform.linalg.factorization import Factorization
from linform.linalg.rows import Layout
from linform.linalg.twofold import Twofold
from linform.solvers import Solution
from linform.storage.arrays import read_floats, read_optional_floats, write_float, write_floats
from linform.storage.designs import read_design, write_design
from linform.storage.expressions import Functions

_WARNINGS = {
    kind.__name__: kind
    for kind in (
        LinformWarning,
        errors.ConvergenceWarning,
        errors.MissingDataWarning,
        errors.RankDeficiencyWarning,
    )
}
_FLAGS = ("exact", "converged", "has_inference", "predicts_everywhere")
#: The factorization's arrays and their axes: p counts the columns, and k the dependent ones.
_FACTORS = {
    **dict.fromkeys(("r", "inverse"), "pp"),
    **dict.fromkeys(("effects", "unit_effects", "coordinates", "working", "coef"), "p"),
    **{"null": "pk", "public_null": "pk", "null_floors": "k"},
}


def write_fit(estimate: Estimate, covariance: Covariance) -> dict[str, Any]:
    return {
        "design": write_design(estimate.design),
        "solution": _write_solution(estimate.solution) | {"method": estimate.method},
        "factorization": estimate.factors and _write_factorization(estimate.factors),
        "covariance": _write_covariance(covariance),
        "statistics": {
            "nobs": int(estimate.nobs),
            "weightless": int(estimate.weightless),
            "ssr": write_float(estimate.ssr),
            "excess": write_float(estimate.excess),
            "has_constant": bool(estimate.has_constant),
            "totals": [write_float(total) for total in estimate.totals],
            "weights": estimate.weights,
            "log_weights": write_float(estimate.log_weight_sum),
            "dropped": [[name, int(count)] for name, count in estimate.dropped_counts.items()],
        },
        "notes": _write_notes(estimate.given_notes),
    }


def read_fit(record: Any, functions: Functions) -> tuple[Estimate, Covariance]:
    design = read_design(record["design"], functions)
    layout, statistics, factors = design.layout, record["statistics"], record["factorization"]
    estimate = Estimate(
        design=design,
        solution=_read_solution(record["solution"], layout.n_columns),
        method=str(record["solution"]["method"]),
        factors=None if factors is None else _read_factorization(factors, layout),
        totals=Totals(*map(float, statistics["totals"])),
        nobs=int(statistics["nobs"]),
        weightless=int(statistics.get("weightless", 0)),
        ssr=float(statistics["ssr"]),
        has_constant=bool(statistics["has_constant"]),
        excess=float(statistics["excess"]),
        weights=statistics["weights"],
        given_notes=_read_notes(record["notes"]),
        dropped_counts={str(name): int(count) for name, count in statistics["dropped"]},
        log_weights=float(statistics["log_weights"]),
    )
    return estimate, _read_covariance(record["covariance"], layout.n_columns)


def _write_solution(solution: Solution) -> dict[str, Any]:
    steps = solution.path_steps
    return {
        **{
            key: write_floats(getattr(solution, key))
            for key in ("coef", "working", "costs", "path")
        },
        **{key: bool(getattr(solution, key)) for key in _FLAGS},
        "n_iter": int(solution.n_iter),
        "path_steps": None if steps is None else np.asarray(steps).tolist(),
        "alpha": None if solution.alpha is None else write_float(solution.alpha),
        "notes": _write_notes(solution.notes),
    }


def _read_solution(record: Any, p: int) -> Solution:
    flags: dict[str, Any] = {key: bool(record[key]) for key in _FLAGS}
    return Solution(
        read_floats(record["coef"], p),
        working=read_floats(record["working"], p),
        n_iter=int(record["n_iter"]),
        costs=read_optional_floats(record["costs"], None),
        path=read_optional_floats(record["path"], None, p),
        path_steps=None if record["path_steps"] is None else _indices(record["path_steps"]),
        alpha=None if record["alpha"] is None else float(record["alpha"]),
        notes=_read_notes(record["notes"]),
        **flags,
    )


def _write_factorization(factors: Factorization) -> dict[str, Any]:
    conditioner = factors.conditioner
    return {
        **{key: write_floats(getattr(factors, key)) for key in _FACTORS},
        "root": write_floats(factors.root, like=factors.inverse),
        "dependent": factors.dependent.tolist(),
        "ssr": write_float(factors.ssr),
        "digits": write_float(factors.digits),
        "weak": conditioner.weak.tolist(),
        "combinations": write_floats(conditioner.combinations.high),
        "combinations_low": write_floats(conditioner.combinations.low),
        "precise": bool(conditioner.precise),
    }


def _read_factorization(record: Any, layout: Layout) -> Factorization:
    p = layout.n_columns
    kept = np.ones(p, bool)
    kept[_indices(record["dependent"])] = False
    weak = np.arange(p + 1)[_indices(record["weak"])]
    halves = (
        read_floats(record[key], p + 1, len(weak)) for key in ("combinations", "combinations_low")
    )
    sizes = {"p": p, "k": p - int(kept.sum())}
    arrays = {key: read_floats(record[key], *map(sizes.get, on)) for key, on in _FACTORS.items()}
    return Factorization(
        layout=layout,
        conditioner=Conditioner(layout.coding, weak, Twofold(*halves), bool(record["precise"])),
        kept=kept,
        ssr=float(record["ssr"]),
        digits=float(record["digits"]),
        root=read_floats(record["root"], p, p, like=arrays["inverse"]),
        **arrays,
    )


def _write_covariance(covariance: Covariance) -> dict[str, Any]:
    principal = covariance.principal
    return {
        "kind": covariance.kind,
        "description": covariance.description,
        "meat": write_floats(covariance.meat),
        "df": write_float(covariance.df),
        "use_t": bool(covariance.use_t),
        "undefined": write_floats(covariance.undefined),
        "principal": principal and [write_floats(matrix) for matrix in principal],
        "notes": _write_notes(covariance.notes),
    }


def _read_covariance(record: Any, p: int) -> Covariance:
    principal = None
    if record["principal"] is not None:
        axes = read_floats(record["principal"][0], p, None)
        principal = axes, read_floats(record["principal"][1], axes.shape[1], axes.shape[1])
    return Covariance(
        kind=str(record["kind"]),
        description=str(record["description"]),
        meat=read_optional_floats(record["meat"], p, p),
        df=float(record["df"]),
        use_t=bool(record["use_t"]),
        undefined=read_optional_floats(record["undefined"], None, p),
        notes=_read_notes(record["notes"]),
        principal=principal,
    )


def _write_notes(notes: Iterable[LinformWarning]) -> list[list[str]]:
    # A solver of the caller's may bring a subclass of its own.
    return [
        [next(k.__name__ for k in type(note).__mro__ if k in _WARNINGS.values()), str(note)]
        for note in notes
    ]


def _read_notes(records: Any) -> tuple[LinformWarning, ...]:
    return tuple(_WARNINGS[kind](str(message)) for kind, message in records)


def _indices(record: Any) -> Indices:
    return np.array(record, np.intp).reshape(len(record))
