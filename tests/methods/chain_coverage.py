"""How often a Markov chain's answer is within two stated errors of the truth.

For the full check: python -m tests.methods.chain_coverage
"""

import sys

import numpy as np

import plates
from tests.methods.coverage import SCALES

SKEWED = "x ~ Normal(0, 2); observed y ~ Poisson(exp(x)); data y = 1"
TOPICS = """
plate k in 2 { phi[k] : simplex[3] ~ Dirichlet(0.7) }
plate d in 3 {
  theta[d] : simplex[2] ~ Dirichlet(0.6)
  plate n in 3 { z[d, n] ~ Categorical(theta[d]); observed w[d, n] ~ Categorical(phi[z[d, n]]) }
}
data w = [[0, 0, 1], [2, 2, 1], [0, 2, 0]]
"""
GRID = """
plate i in 8 { plate j in 8 {
  var x[i, j] : {-1, 1}
  factor own[i, j] = exp(0.1 * (i - j) * x[i, j])
  factor down[i, j] = exp(0.35 * x[i, j] * x[i-1, j]) if i > 0 else 1
  factor across[i, j] = exp(0.35 * x[i, j] * x[i, j-1]) if j > 0 else 1
} }
"""

# Exact elimination or quadrature gives the truth of each.
CASES = {
    "slice": (SKEWED, "E(x)", "gibbs"),
    "collapsed switches": (TOPICS, "P(z[0, 0] == z[2, 0])", "gibbs"),
    "grid": (GRID, "P(x[4, 3] = 1)", "gibbs"),
    "blocks and collapsed slice": (SCALES, "E(tau)", "gibbs"),
    "nuts": (SCALES, "E(tau)", "nuts"),
}


def standardised_errors(case, runs):
    text, query, method = CASES[case]
    model = plates.parse(text)
    truth = model.query(query)
    answers = [model.query(query, method=method, seed=seed) for seed in range(runs)]
    return np.array([(answer - truth) / answer.error for answer in answers])


if __name__ == "__main__":
    shares = []
    for case in sys.argv[1:] or CASES:
        errors = standardised_errors(case, 200)
        shares.append(np.mean(np.abs(errors) <= 2))
        print(f"{case}: {shares[-1]:.1%}, mean error {errors.mean():+.2f} stated errors", flush=True)
    sys.exit(int(min(shares) < 0.9))
