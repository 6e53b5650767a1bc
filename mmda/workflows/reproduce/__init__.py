"""Training every config of a benchmark: what is left to do, and doing it."""
