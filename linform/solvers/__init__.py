"""The solvers, and the interface that they share with a user's own."""

from linform.solvers.gd import GradientDescent
from linform.solvers.lsmr import LSMR
from linform.solvers.normal import NormalEquations
from linform.solvers.pinv import Pinv
from linform.solvers.problem import Problem, Solver
from linform.solvers.qr import QR
from linform.solvers.registry import describe, resolve
from linform.solvers.ridge import Ridge
from linform.solvers.sgd import StochasticGradientDescent
from linform.solvers.solution import Solution

__all__ = [
    "LSMR",
    "QR",
    "GradientDescent",
    "NormalEquations",
    "Pinv",
    "Problem",
    "Ridge",
    "Solution",
    "Solver",
    "StochasticGradientDescent",
    "describe",
    "resolve",
]
