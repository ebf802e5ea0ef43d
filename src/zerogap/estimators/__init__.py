"""scikit-learn estimators: a thin layer over `least_squares` and `svm`."""
