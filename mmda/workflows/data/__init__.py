"""`mmda data`: the benchmarks' data, built from what its authors publish."""
