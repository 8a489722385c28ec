"""From a query's text to its answer, by the first route that applies."""
