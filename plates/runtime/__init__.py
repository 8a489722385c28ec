"""What every stage runs on: arrays, budgets, compiled kernels, workers and files."""
