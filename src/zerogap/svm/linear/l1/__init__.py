"""What only an L1 penalty needs."""
