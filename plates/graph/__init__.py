"""The plated factor graph: its compilation, and the pruning, blankets, stages and independence that it gives."""
