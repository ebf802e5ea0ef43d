"""Where the heavy products run."""

DEVICES = ("cpu", "cuda")
