"""What cross-validation finds out about one formula."""

from dataclasses import dataclass
from math import nan, sqrt

from linform.arrays import Indices
from linform.inference.estimate import Estimate


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Sums over the rows that were scored.

    Attributes
    ----------
    estimate
        The fit on all rows.
    spread
        The norm, over the folds, of each one's squared error less its share of the total.
    unscored
        The places, among all rows, of those that were not.
    """

    estimate: Estimate
    squared: float
    n_rows: int
    n_folds: int
    spread: float
    unscored: Indices

    @property
    def e_out(self) -> float:
        return self.squared / self.n_rows if self.n_rows else nan

    @property
    def e_out_se(self) -> float:
        """For folds of equal size, the SD of their mean squared errors over √folds."""
        if self.n_folds < 2:
            return nan
        return self.spread * sqrt(self.n_folds / (self.n_folds - 1)) / self.n_rows
