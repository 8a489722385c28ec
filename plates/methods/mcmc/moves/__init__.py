"""The updates of one Gibbs sweep."""
