"""One module for each suite. Its `TABLES` lists what it measures; see `benchmarks.tables`."""

ORDER = (
    *("kernel", "variations", "tuning", "centres", "linear"),
    *("least_squares", "panels", "lasso", "quantile", "features", "avx2"),
    *("scripts", "commands", "real_tables", "reports", "libsvm_programs", "dask_traffic", "gpu"),
)
