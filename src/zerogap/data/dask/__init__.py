"""Dask: its collections as rows, and its workers as a place to run passes."""
