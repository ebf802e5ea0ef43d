"""How the numerical code runs: compiled, vectorised, threaded and interruptible."""
