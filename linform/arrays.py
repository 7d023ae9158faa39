"""Names for the array types that the annotations use."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# NumPy's stubs lose the precision in most arithmetic, so only the intent is recorded.
Floats: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]
Positions: TypeAlias = slice | Indices

EPS = float(np.finfo(np.float64).eps)
