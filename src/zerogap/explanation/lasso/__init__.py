"""The report on a lasso or an elastic net."""
