"""One regression per group, and the per-group passes that cross-validation shares."""

from linform.groups.fits import GroupFits
from linform.groups.fitting import fit_groups

__all__ = ["GroupFits", "fit_groups"]
