"""Table, Gaussian and conjugate factors, and the lowering of a model to them."""
