"""How the SMO solvers reckon with the rounding error of the products Kβ."""

import numpy as np

Precision = type[np.float32] | type[np.float64]

UNIT_ROUNDOFF = {np.float32: 2.0**-24, np.float64: 2.0**-53}
# Errors add up like a random walk; this many deviations cover the worst of a million rows.
DEVIATIONS = 3
NEAR_ROUNDING = 30  # Times the rounding error: a violation that the precision may no longer lower.
