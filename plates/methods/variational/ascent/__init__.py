"""Closed-form updates, for models in which each unknown is conjugate once the others are known.

Begin with `ascent` and `mean_field`. Chains that draw by the same updates also use `ridges`.
"""
