"""From a query's text to its answer, by the first method that applies."""
