"""Linear SVMs, solved in the space of the features.

`problem` turns data and settings into a `primal.Primal` for each sub-problem. The solvers that
`routes` lists propose candidates for it, `certify` takes each one's duality gap, and `subproblem`
keeps the best. `fit` is the way in.
"""
