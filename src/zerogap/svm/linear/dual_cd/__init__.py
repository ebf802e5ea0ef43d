"""Dual coordinate descent with shrinking: the quickest way on wide rows in memory.

Hsieh, Chang, Lin, Keerthi and Sundararajan (2008), "A dual coordinate descent method for
large-scale linear SVM", which is LIBLINEAR's method.

Each sweep here is on the dual of a proximal problem: the objective plus Σ(θ - centre)²/2σ, where
the centre is the last sweep's θ. That makes it an augmented Lagrangian method, with three uses:

- a free intercept acts as a penalised one during a sweep;
- an L1 penalty gets a smooth dual, in which θ is a soft threshold of centre + σ·Zᵀβ;
- θ gains momentum, so that the sweeps needed grow about as √C, not as C.

σ follows the ratio of how far θ and β have lately moved, as the primal weight does in Applegate et
al. (2021), "Practical large-scale linear programming using primal-dual hybrid gradient".

`l2` and `l1` have the sweeps for each penalty, and `coordinates` what they share.
"""
