"""Conjugate pairs: a row for each prior that has a closed form, and for each likelihood that keeps it closed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plates.builtins.families.continuous import Beta, Uniform
from plates.builtins.families.discrete import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    Categorical,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from plates.builtins.families.family import Family, Members
from plates.builtins.families.flat import Flat
from plates.builtins.families.matrices import InverseWishart, Wishart
from plates.builtins.families.positive import Exponential, Gamma, HalfNormal, InverseGamma
from plates.builtins.families.predictive import BetaNegativeBinomial, BetaPrime
from plates.builtins.families.vectors import Dirichlet, DirichletMultinomial, Multinomial
from plates.builtins.priors import Chance, Precision, Prior, Proportions, Statistics
from plates.builtins.supports import POSITIVE, UNIT
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

CHANCE, PROPORTIONS, RATE = Chance(Beta()), Proportions(Dirichlet()), Precision(Gamma())


@frozen
class PriorRow:
    """A family as a case of a conjugate prior."""

    prior: Prior
    # From the family's arguments, or from ones if it has none, to the prior's.
    arguments: Callable[..., tuple[Array, ...]] = lambda *arguments: arguments
    only: tuple[float, ...] | None = None  # the arguments that it must be written with
    eliminable: bool = True  # otherwise its posterior has no family, and only its peak is of use


PRIORS: dict[Family, PriorRow] = {
    Beta(): PriorRow(CHANCE),
    Uniform(): PriorRow(CHANCE, lambda low, high: (np.ones_like(low),) * 2, only=(0, 1)),
    Flat(UNIT): PriorRow(CHANCE, lambda one: (one, one), only=()),
    Flat(POSITIVE): PriorRow(RATE, lambda one: (one, 0 * one), only=()),
    Dirichlet(): PriorRow(PROPORTIONS),
    Gamma(): PriorRow(RATE),
    Exponential(): PriorRow(RATE, lambda rate: (np.ones_like(rate), rate)),
    InverseGamma(): PriorRow(Precision(InverseGamma(), -1)),
    HalfNormal(): PriorRow(
        Precision(Gamma(), 2), lambda sd: (np.ones_like(sd) / 2, 0.5 / sd**2), eliminable=False
    ),
    Wishart(): PriorRow(Precision(Wishart())),
    InverseWishart(): PriorRow(Precision(InverseWishart(), -1)),
}


@frozen
class Pairing:
    """A likelihood that is conjugate in its last argument."""

    prior: Prior
    # From the outcome and the arguments: the powers of θ and 1 - θ, the counts, or those of log Λ and -Λ.
    statistics: Callable[..., Statistics]
    # From the posterior's arguments and the likelihood's, in which the last is a coefficient on the unknown.
    predictive: Callable[..., Members]
    bare: bool = False  # the density is nothing but those powers


PAIRINGS: dict[Family, Pairing] = {
    Bernoulli(): Pairing(
        CHANCE, lambda x, p: (x, 1 - x), lambda a, b, p: (Bernoulli(), (a / (a + b),)), bare=True
    ),
    Binomial(): Pairing(
        CHANCE, lambda x, n, p: (x, n * 1.0 - x), lambda a, b, n, p: (BetaBinomial(), (n, a, b))
    ),
    Geometric(): Pairing(
        CHANCE,
        lambda x, p: (np.ones_like(p), x),
        lambda a, b, p: (BetaNegativeBinomial(), (np.ones_like(p), a, b)),
        bare=True,
    ),
    NegativeBinomial(): Pairing(
        CHANCE, lambda x, n, p: (n, x), lambda a, b, n, p: (BetaNegativeBinomial(), (n, a, b))
    ),
    Categorical(): Pairing(
        PROPORTIONS,
        lambda x, p: (np.ones_like(p[..., 0]),),
        lambda alpha, p: (Categorical(), (alpha / alpha.sum(axis=-1, keepdims=True),)),
        bare=True,
    ),
    Multinomial(): Pairing(
        PROPORTIONS,
        lambda x, n, p: (x,),
        lambda alpha, n, p: DirichletMultinomial().cell(n, alpha),
    ),
    Poisson(): Pairing(
        RATE,
        lambda x, rate: (x, rate),
        lambda shape, rate, times: (NegativeBinomial(), (shape, rate / (rate + times))),
    ),
    Exponential(): Pairing(
        RATE,
        lambda x, rate: (np.ones_like(rate), rate * x),
        lambda shape, rate, times: (BetaPrime(), (np.ones_like(times), shape, rate / times)),
    ),
    Gamma(): Pairing(
        RATE,
        lambda x, shape, rate: (shape, rate * x),
        lambda shape, rate, own, times: (BetaPrime(), (own, shape, rate / times)),
    ),
    InverseGamma(): Pairing(
        RATE,
        lambda x, shape, scale: (shape, scale / x),
        lambda shape, rate, own, times: (BetaPrime(), (shape, own, times / rate)),
    ),
}
