"""The function that a fit climbs, and the ways to climb it."""
