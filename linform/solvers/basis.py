"""The change between the user's coefficients and those on the centred working columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linform.arrays import Floats
from linform.linalg.sparse_map import SparseMap
from linform.linalg.twofold import Twofold


@dataclass(frozen=True, eq=False)
class Basis:
    """``coef = T @ working + shift``, with T sparse and triangular."""

    to_public: SparseMap

    @cached_property
    def matrix(self) -> Any:
        """T: an ndarray when small, else a CSR array."""
        return self.to_public.matrix[:, :-1]

    @cached_property
    def inverse(self) -> Any:
        """T⁻¹, in the same form. The user's columns are the working ones times this."""
        if isinstance(self.matrix, np.ndarray):
            return np.linalg.inv(self.matrix)
        from scipy.sparse import diags_array

        # Back substitution for all columns at once. Each round settles one more degree.
        diagonal = self.matrix.diagonal()
        reciprocals = diags_array(1 / diagonal, format="csr")
        above = reciprocals @ (self.matrix - diags_array(diagonal))
        inverse, chains = reciprocals, above.astype(bool)
        while chains.count_nonzero():
            inverse, chains = reciprocals - above @ inverse, chains @ above.astype(bool)
        return inverse

    def to_user(self, working: Floats) -> Floats:
        """The user's coefficients, for one set of working ones or for a row per set."""
        stacked = np.atleast_2d(working)
        coef = self._precisely(stacked).high.T
        return coef if working.ndim == 2 else coef[0]

    def to_working(self, coef: Floats) -> Floats:
        """The working coefficients. Uncentring cancels digits, so they are refined."""
        working = np.zeros(len(coef))
        for _ in range(3):  # the solution, and then two corrections
            reached = self._precisely(working[None])[:, 0]
            working = working + self.inverse @ ((coef - reached.high) - reached.low)
        return working

    def _precisely(self, working: Floats) -> Twofold:
        extended = np.concatenate([working.T, np.ones((1, len(working)))])
        return self.to_public.precise_times(Twofold.of(extended))
