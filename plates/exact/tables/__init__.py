"""Elimination over finite tables: ordering, costing and contraction."""
