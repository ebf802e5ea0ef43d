"""The lasso and the elastic net, with D the rows' weights over their sum and f the penalty factors:

    minimise  ½‖√D(y - Xw - b)‖² + alpha·Σ f·(l1_ratio·|w| + ½(1 - l1_ratio)·w²).

The solvers eliminate b by centring, and write Z for √D(X - mean) and t for √D(y - mean).
"""
