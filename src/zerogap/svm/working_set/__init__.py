"""Kernel machines on rows that lie elsewhere, of which only a working set is ever gathered."""
