"""How much error each working column may have inherited from the rounding of the stored data."""

from dataclasses import dataclass

import numpy as np

from linform.arrays import Floats
from linform.linalg.sparse_map import SparseMap


@dataclass(frozen=True, eq=False)
class Rounding:
    """Centring makes a column small, but leaves its rounding as large as it was.

    Attributes
    ----------
    relative
        Each feature's relative error, were nothing centred.
    levers
        Features by features: the absolute error that the centre of a variable adds. Over that
        variable's own size, it is a relative error of each feature that has it as a factor.
    """

    coding: SparseMap
    ones: int
    relative: Floats
    levers: SparseMap

    def __call__(self, squares: Floats) -> Floats:
        """From the features' sums of squares (the last axis) to each error's norm."""
        norms = np.sqrt(squares)
        inverse_sizes = norms[..., self.ones, None] / np.where(norms > 0, norms, np.inf)
        errors = norms * (self.relative + (self.levers @ inverse_sizes.T).T)
        inherited: Floats = errors @ self.coding.magnitudes
        return inherited
