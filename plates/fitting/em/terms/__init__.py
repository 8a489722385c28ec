"""The E-step: how each distribution reads the params, and the statistics that it leaves."""
