"""Sequential minimal optimisation: the dual, solved one working set at a time."""
