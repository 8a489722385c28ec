"""Closed-form updates, for models in which each unknown is conjugate once the others are known.

Begin with `ascent` and `mean_field`, which stand on `marginals`, `summands`, `leftovers` and `kernels`.
Topics and mixtures: `finite`, `switches`, `blends` and `regrouping`.
Factorisations: `products`, `squares`, `instances`, `scale_mixtures`, `rates` and `ridges`.
"""
