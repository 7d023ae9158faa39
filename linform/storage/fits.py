"""A fit's numbers as JSON. The keys name the mathematics, so they do not follow the classes."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from linform import errors
from linform.arrays import Floats, Indices
from linform.design.design import Design
from linform.design.model_frame import Gaps
from linform.design.unseen import LevelWeights
from linform.errors import DataError, LinformWarning
from linform.inference.covariance.covariance import Covariance, InstrumentTest
from linform.inference.diagnostics.instrument_checks import specification_tests
from linform.inference.estimate import Estimate
from linform.inference.prediction import level_weights
from linform.inference.regression import first_stages
from linform.inference.retransformation import smearing_factor
from linform.linalg.least_squares import LeastSquares
from linform.linalg.moments import Moments
from linform.solvers import PenaltyPath, Solution
from linform.storage.designs import read_design, write_design
from linform.storage.expressions import Functions
from linform.storage.satterthwaite import read_satterthwaite, write_satterthwaite
from linform.storage.values import read_floats, read_optional_floats, write_float, write_floats

T = TypeVar("T")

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


def write_fit(estimate: Estimate, covariance: Covariance) -> dict[str, Any]:
    response, smearing = estimate.response, _if_rows_remain(estimate, smearing_factor)
    return {
        "design": write_design(estimate.design),
        "solution": _write_solution(estimate.solution) | {"method": estimate.method},
        "least_squares": estimate.factored and _write_least_squares(estimate.factored),
        "null_vector": write_floats(estimate.null_vector),
        "covariance": _write_covariance(covariance),
        "satterthwaite": write_satterthwaite(estimate, covariance),
        "two_stages": covariance.first_stage_f and _write_two_stages(estimate, covariance),
        "statistics": {
            "nobs": int(estimate.nobs),
            "zero_weight_rows": int(estimate.weightless),
            "ssr": write_float(estimate.ssr),
            "excess_ssr": write_float(estimate.excess),
            "has_constant": bool(estimate.has_constant),
            "weight_sum": write_float(response.weight),
            "response_mean": write_float(response.mean),
            "centered_tss": write_float(response.centered),
            "weights": estimate.weights,
            "log_weight_sum": write_float(estimate.log_weight_sum),
            "smearing": None if smearing is None else write_float(smearing),
            "level_weights": _write_level_weights(_if_rows_remain(estimate, level_weights)),
            "singletons": int(estimate.singletons),
            "within_tss": estimate.within_tss,
            "explained": [[column, name] for column, name in estimate.explained.items()],
            "dropped_rows": estimate.gaps.n_rows,
            "gaps": [list(pair) for pair in estimate.gaps.by_column.items()],
        },
        "notes": _write_notes(estimate.given_notes),
    }


def read_fit(record: Any, functions: Functions) -> tuple[Estimate, Covariance]:
    design = read_design(record["design"], functions)
    statistics, factored = record["statistics"], record["least_squares"]
    if factored is not None:
        inverse = read_floats(factored["R_inverse"])
        arrays = {key: read_floats(value, like=inverse) for key, value in factored.items()}
        factored = LeastSquares.from_arrays(design.layout, arrays)
    moments = (statistics[key] for key in ("weight_sum", "response_mean", "centered_tss"))
    estimate = Estimate(
        design=design,
        solution=_read_solution(record["solution"], design.n_columns),
        method=str(record["solution"]["method"]),
        factored=factored,
        null_vector=read_optional_floats(record["null_vector"], design.n_columns),
        response=Moments(*map(float, moments)),
        nobs=int(statistics["nobs"]),
        weightless=int(statistics["zero_weight_rows"]),
        ssr=float(statistics["ssr"]),
        has_constant=bool(statistics["has_constant"]),
        excess=float(statistics["excess_ssr"]),
        weights=statistics["weights"],
        given_notes=_read_notes(record["notes"]),
        singletons=int(statistics["singletons"]),
        within_tss=statistics["within_tss"],
        explained={int(column): name for column, name in statistics["explained"]},
        gaps=Gaps(
            int(statistics["dropped_rows"]),
            Counter({str(name): int(count) for name, count in statistics["gaps"]}),
        ),
        saved_smearing=None if statistics["smearing"] is None else float(statistics["smearing"]),
        saved_level_weights=_read_level_weights(statistics["level_weights"], design),
        log_weights=float(statistics["log_weight_sum"]),
    )
    covariance = _read_covariance(record["covariance"], design.n_columns)
    covariance.satterthwaite = read_satterthwaite(record["satterthwaite"], estimate)
    if record["two_stages"] is not None:
        _read_two_stages(record["two_stages"], covariance, functions)
    return estimate, covariance


def _write_two_stages(estimate: Estimate, covariance: Covariance) -> dict[str, Any]:
    assert covariance.first_stage_f
    # Both are worked out from the rows, which may have been changed or deleted since.
    if estimate.origin is not None:
        with suppress(DataError):
            specification_tests(estimate, covariance)
            first_stages(estimate, covariance)
    tests, fits = covariance.specification_tests, covariance.first_stages
    return {
        "first_stage_f": _write_test(covariance.first_stage_f),
        "specification_tests": tests and list(map(_write_test, tests)),
        "first_stages": fits and {name: write_fit(*fit) for name, fit in fits.items()},
    }


def _read_two_stages(record: Any, covariance: Covariance, functions: Functions) -> None:
    covariance.first_stage_f = _read_test(record["first_stage_f"])
    if record["specification_tests"] is not None:
        endogeneity, over_identification = map(_read_test, record["specification_tests"])
        covariance.specification_tests = endogeneity, over_identification
    if (fits := record["first_stages"]) is not None:
        covariance.first_stages = {name: read_fit(fit, functions) for name, fit in fits.items()}


def _if_rows_remain(estimate: Estimate, compute: Callable[[Estimate], T]) -> T | None:
    """A fit whose data has since been changed or deleted is still worth saving."""
    try:
        return estimate.once(compute)
    except DataError:
        return None


def _write_level_weights(weights: LevelWeights | None) -> list[Any] | None:
    if weights is None:
        return None
    return [[list(factors), write_floats(table)] for factors, table in weights.tables.items()]


def _read_level_weights(records: Any, design: Design) -> LevelWeights | None:
    if records is None:
        return None
    sizes = {code: len(variable.levels or ()) for code, variable in design.variables.items()}
    return LevelWeights(
        {
            tuple(factors): read_floats(table, *(sizes[code] for code in factors))
            for factors, table in records
        }
    )


def _write_solution(solution: Solution) -> dict[str, Any]:
    steps, effective_df = solution.path_steps, solution.effective_df
    return {
        **{key: write_floats(getattr(solution, key)) for key in ("coef", "costs", "path")},
        "scaling": solution.scaling,
        "penalty_path": solution.penalty_path and _write_penalty_path(solution.penalty_path),
        **{key: bool(getattr(solution, key)) for key in _FLAGS},
        "centred_coef": write_floats(solution.centred),
        "n_iter": int(solution.n_iter),
        "path_steps": None if steps is None else np.asarray(steps).tolist(),
        "alpha": None if solution.alpha is None else write_float(solution.alpha),
        "effective_df": None if effective_df is None else write_float(effective_df),
        "notes": _write_notes(solution.notes),
    }


def _read_solution(record: Any, p: int) -> Solution:
    flags: dict[str, Any] = {key: bool(record[key]) for key in _FLAGS}
    return Solution(
        read_floats(record["coef"], p),
        centred=read_floats(record["centred_coef"], p),
        n_iter=int(record["n_iter"]),
        costs=read_optional_floats(record["costs"], None),
        path=read_optional_floats(record["path"], None, p),
        path_steps=None if record["path_steps"] is None else _read_steps(record["path_steps"]),
        scaling=None if record["scaling"] is None else str(record["scaling"]),
        penalty_path=record["penalty_path"] and _read_penalty_path(record["penalty_path"]),
        alpha=None if record["alpha"] is None else float(record["alpha"]),
        effective_df=None if record["effective_df"] is None else float(record["effective_df"]),
        notes=_read_notes(record["notes"]),
        **flags,
    )


def _write_penalty_path(path: PenaltyPath) -> dict[str, Any]:
    arrays = {key: write_floats(getattr(path, key)) for key in ("alphas", "errors", "slopes")}
    return arrays | {"criterion": path.criterion}


def _read_penalty_path(record: Any) -> PenaltyPath:
    alphas = read_floats(record["alphas"], None)
    errors = read_floats(record["errors"], len(alphas))
    slopes = read_floats(record["slopes"], len(alphas), None)
    return PenaltyPath(alphas, errors, slopes, str(record["criterion"]))


def _write_least_squares(least_squares: LeastSquares) -> dict[str, Any]:
    arrays = least_squares.to_arrays()
    # The coefficients' directions are mostly entries of R's inverse.
    like = {"directions": arrays["R_inverse"]}
    return {key: write_floats(array, like.get(key)) for key, array in arrays.items()}


def _write_covariance(covariance: Covariance) -> dict[str, Any]:
    principal = covariance.principal
    return {
        "kind": covariance.kind,
        "description": covariance.description,
        "meat": write_floats(covariance.meat),
        "df": write_float(covariance.df),
        "use_t": bool(covariance.use_t),
        "undefined": write_floats(covariance.undefined),
        "cancelled": write_floats(covariance.cancelled),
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
        cancelled=read_optional_floats(record["cancelled"], 1, p),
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


def _read_steps(record: Any) -> Indices | Floats:
    """Whole numbers, unless some of them lie within an epoch."""
    steps = np.array(record, float).reshape(len(record))
    return steps if (steps % 1).any() else steps.astype(np.intp)


def _write_test(test: InstrumentTest) -> dict[str, Any]:
    numbers = {"statistic": write_float(test.statistic), "p_value": write_float(test.p_value)}
    return test._asdict() | numbers


def _read_test(record: Any) -> InstrumentTest:
    statistic, p_value = float(record["statistic"]), float(record["p_value"])
    return InstrumentTest(
        str(record["name"]), statistic, p_value, int(record["df"]), str(record["column"])
    )
