"""Hierarchical models with published answers."""

import json

import plates

EIGHT_SCHOOLS = """
mu ~ Normal(0, 5)
tau ~ HalfCauchy(5)
plate j in J {
  input sigma[j] : positive
  theta[j] ~ Normal(mu, tau)
  observed y[j] ~ Normal(theta[j], sigma[j])
}
"""
RADON = """
mu_alpha ~ Normal(0, 10)
beta ~ Normal(0, 10)
sigma_alpha ~ HalfNormal(1)
sigma_y ~ HalfNormal(1)
plate j in J { alpha[j] ~ Normal(mu_alpha, sigma_alpha) }
plate n in N {
  input county[n] : index[J]
  input floor[n] : real
  observed log_radon[n] ~ Normal(alpha[county[n]] + beta * floor[n], sigma_y)
}
"""
KIDIQ = """
intercept ~ Normal(0, 1e6)
slope ~ Normal(0, 1e6)
sigma ~ HalfCauchy(2.5)
plate n in N {
  input mom_iq[n] : real
  observed kid_score[n] ~ Normal(intercept + slope * mom_iq[n], sigma)
}
"""
PUMPS = """
alpha ~ Exponential(1)
beta ~ Gamma(0.1, 1)
plate i in I {
  input time[i] : positive
  theta[i] ~ Gamma(alpha, beta)
  observed failures[i] ~ Poisson(theta[i] * time[i])
}
"""
MODELS = {
    "eight_schools": EIGHT_SCHOOLS,
    "radon_varying_intercept": RADON,
    "kidiq_momiq": KIDIQ,
    "pumps": PUMPS,
}


def published(reference_data, name):
    """The model with its data, and each variable's posterior mean and sd."""
    entry = json.loads((reference_data / "tables" / "answers.json").read_text(encoding="utf-8"))[name]
    model = plates.parse(MODELS[name]).observe(reference_data / "tables" / entry["data"])
    return model, {key: value for key, value in entry.items() if key in model.program.declarations}
