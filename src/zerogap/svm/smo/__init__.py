"""The kernel engine: the dual, solved one block of variables at a time."""
