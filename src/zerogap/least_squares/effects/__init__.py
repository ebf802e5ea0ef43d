"""Least squares on the indicators of groups, however many: absorbed fixed effects."""
