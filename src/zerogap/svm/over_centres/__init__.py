"""SVC and SVR over the span of `n_centers` training rows, wherever the rows lie.

From the top: `fit` makes the model, of one sub-problem for each pair of classes. `solver` solves
one by turns of a pass over all the rows (`passes`) and Newton's method on a sample of them
(`newton`). `problem` turns a pass into a duality gap.
"""
