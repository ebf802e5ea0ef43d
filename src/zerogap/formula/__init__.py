"""Formulas such as "y ~ a + C(b)": parsed by formulaic, evaluated here, and fitted by `ols`."""
