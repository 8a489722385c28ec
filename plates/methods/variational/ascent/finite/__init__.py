"""The finite unknowns of mixtures, topics, blockmodels and counted events. Begin with `unknowns`."""
