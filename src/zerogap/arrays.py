"""Names for the kinds of array that pass between the layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
# Rows by features in float32 or float64: a NumPy array, or a canonical SciPy `csr_array`.
Matrix: TypeAlias = Any
