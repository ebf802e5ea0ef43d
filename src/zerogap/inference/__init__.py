"""Standard errors, tests, intervals and diagnostics of a least-squares fit."""
