"""The derivation of a fit on the user's own numbers.

`least_squares` and `svm` ask the solvers' own code for every figure, and write one format-neutral
`document`. `terminal` and `page` render it; only figures and pages need the `report` extra.
"""
