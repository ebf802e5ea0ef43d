"""What a file of LIBSVM or LIBLINEAR leaves out and a proof needs, worked out from the data.

Nothing here is trusted: it only proposes rows, settings and multipliers for `verify` to judge.
"""
