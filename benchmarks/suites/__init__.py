"""One module for each suite. Its `TABLES` lists what it measures; see `benchmarks.tables`."""
