"""The derivation of a fit, on the data that it was fitted to."""
