"""Each family of distributions, written once."""

from plates.builtins.families import continuous, discrete, flat, matrices, ordered, positive, vectors
from plates.builtins.families.family import Family, Parameter

__all__ = ["FAMILIES", "Family", "Parameter"]

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        discrete.Bernoulli(),
        discrete.Categorical(),
        discrete.Binomial(),
        discrete.BetaBinomial(),
        vectors.Multinomial(),
        vectors.DirichletMultinomial(),
        ordered.OrderedLogistic(),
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
        positive.HalfStudentT(),
        positive.Weibull(),
        positive.Pareto(),
        continuous.Logistic(),
        continuous.Gumbel(),
        continuous.SkewNormal(),
        continuous.VonMises(),
        vectors.MvNormal(),
        vectors.MvStudentT(),
        vectors.Dirichlet(),
        matrices.Wishart(),
        matrices.InverseWishart(),
        matrices.LKJ(),
        flat.Flat(),
    )
}
