"""Each family of distributions, written once."""

from plates.builtins.families import continuous, discrete, matrices, positive, vectors
from plates.builtins.families.family import Family, Parameter

__all__ = ["FAMILIES", "Family", "Parameter"]

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        discrete.Bernoulli(),
        discrete.Categorical(),
        discrete.Binomial(),
        vectors.Multinomial(),
        discrete.Poisson(),
        discrete.Geometric(),
        discrete.NegativeBinomial(),
        discrete.DiscreteUniform(),
        continuous.Normal(),
        continuous.Beta(),
        positive.Gamma(),
        positive.InverseGamma(),
        positive.Exponential(),
        continuous.Uniform(),
        positive.LogNormal(),
        continuous.StudentT(),
        continuous.Laplace(),
        continuous.Cauchy(),
        positive.HalfNormal(),
        positive.HalfCauchy(),
        vectors.MvNormal(),
        vectors.Dirichlet(),
        matrices.Wishart(),
        matrices.InverseWishart(),
    )
}
