"""Table, Gaussian and conjugate factors, with their plates kept symbolic."""
