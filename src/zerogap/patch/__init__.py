"""Unedited scikit-learn code on our solvers.

scikit-learn's classes stay its own, and only the functions in which they solve are replaced. So
their parameters, tags, subclasses and pickles need no imitation.
"""
