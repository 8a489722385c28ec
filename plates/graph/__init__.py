"""The plated factor graph: compilation, pruning, independence and unrolling."""
