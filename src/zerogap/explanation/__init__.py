"""The derivation of a fit on the user's own numbers.

`report` looks up the model's family, whose module here asks the solvers' own code for every figure
and writes a format-neutral `document`. `prediction` explains one row of any model.
`terminal` and `html` render a document; only figures and pages need the `report` extra.
"""
