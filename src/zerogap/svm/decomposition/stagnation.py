"""Notices when rounds no longer achieve anything, so that every solve ends."""

import math

# Rounds without progress that are borne where rounding may explain the violation, and elsewhere.
_PATIENCE_NEAR_ROUNDING, _PATIENCE = 5, 30
_NEAR_ROUNDING = 30
_VISIBLE_GAIN = 1e-15  # Relative to the terms of the objective.


class Stagnation:
    def __init__(self) -> None:
        self._best, self._rounds, self._idle, self._gained = math.inf, 0, 0, False

    def note_gain(self, gain: float, scale: float) -> None:
        self._gained = gain > _VISIBLE_GAIN * scale

    def has_set_in(self, violation: float, error: float) -> bool:
        """Call once a round. The violation need not fall in each, as long as the objective does."""
        self._rounds += 1
        near_rounding = violation < _NEAR_ROUNDING * error
        self._idle += 1
        if violation < 0.9 * self._best:
            self._best, self._idle = violation, 0
        elif self._gained and not near_rounding:
            self._idle = 0
        patience = _PATIENCE_NEAR_ROUNDING if near_rounding else _PATIENCE + self._rounds / 2
        return self._idle > patience
