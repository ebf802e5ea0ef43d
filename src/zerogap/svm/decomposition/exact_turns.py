"""When to leave SMO for an exact solve of a block, and how large a one.

SMO runs until it has cost as much as an exact solve would, so neither can waste more than the
other. Exact solves then go on for as long as they gain more for their cost.
"""

# In a source's units: the interpreter's share of a round, and an exact solve per cubed variable.
ROUND_COST, _EXACT_COST = 1e7, 30
_LEAST_WAIT = 20 * ROUND_COST
VIOLATORS = 512  # That join the free variables in a block.
_FIRST_LIMIT, _LAST_LIMIT = 1024, 4096  # Of a block's size. The limit doubles after a poor turn.


class ExactTurns:
    def __init__(self, spent: float) -> None:
        self._spent = spent  # By SMO, since the last exact turn.
        self._rate = 0.0  # SMO's recent gain for its cost.
        self._limit, self._on_a_run = _FIRST_LIMIT, False

    def note_smo(self, gain: float, cost: float) -> None:
        self._spent += cost
        self._rate += (gain / cost - self._rate) / 4

    def note_exact(self, gain: float, cost: float, size: int, held_all: bool) -> None:
        self._spent = 0.0
        self._on_a_run = gain > 0 and (
            held_all or gain > self._rate * (cost + _EXACT_COST * size**3)
        )
        if not (self._on_a_run or held_all):
            self._limit = min(2 * self._limit, _LAST_LIMIT)

    @property
    def may_be_due(self) -> bool:
        return self._on_a_run or self._spent > _LEAST_WAIT

    def size_due(self, wanted: int, entry_fee: float) -> int:
        """The size of the block to solve now, or zero. Going to float64 costs `entry_fee`."""
        size = min(wanted, self._limit)
        return size if self._on_a_run or self._spent > _EXACT_COST * size**3 + 8 * entry_fee else 0
