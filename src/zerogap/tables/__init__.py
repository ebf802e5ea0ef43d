"""Tables as people save them, and the way from their cells to a matrix of features."""
