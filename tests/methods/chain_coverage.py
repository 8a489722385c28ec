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
FUNNEL = """
v ~ Normal(0, 3)
plate i in I { x[i] ~ Normal(0, exp(v / 2)); observed y[i] ~ Normal(x[i], 1) }
data y = [0.3, -1.2, 0.8, 1.9, -0.4, 0.1]
"""
MIXTURE = """
w ~ Beta(2, 2); a ~ Normal(-1, 1); b ~ Normal(2, 1)
plate n in N { z[n] ~ Bernoulli(w); observed y[n] ~ Normal(a if z[n] == 1 else b, 1) }
data y = [-1.9, -0.3, 0.4, 2.2, 3.1, 1.5, -1.1, 2.6, 0.9, 2.0]
"""
HMM = """
stay ~ Beta(3, 1); rate ~ Gamma(2, 0.5)
plate t in T {
  z[t] ~ Bernoulli(0.5) if t == 0 else Bernoulli(stay if z[t-1] == 1 else 1 - stay)
  observed y[t] ~ Poisson(1 + rate * z[t])
}
data y = [0, 1, 1, 6, 4, 5, 7, 2, 0, 1, 0, 2, 5, 3, 6]
"""
SIMPLEX = """
p : simplex[4] ~ Dirichlet(0.5)
plate n in N { observed y[n] ~ Categorical(p) }
data y = [0, 0, 1, 2, 0, 1]
"""
COVARIANCE = """
S : cov[3] ~ InverseWishart(8, eye(3))
plate n in N { observed y[n] : real[3] ~ MvNormal(zeros(3), S) }
data y = [[1, 0.8, -0.2], [-0.5, -0.9, 0.4], [2.1, 1.2, 0.3], [0.2, 0.5, -1.1], [-1.4, -0.6, 0.1]]
"""

# Exact elimination or quadrature gives the truth of each.
CASES = {
    "slice": (SKEWED, "E(x)", "gibbs"),
    "collapsed switches": (TOPICS, "P(z[0, 0] == z[2, 0])", "gibbs"),
    "grid": (GRID, "P(x[4, 3] = 1)", "gibbs"),
    "blocks and collapsed slice": (SCALES, "E(tau)", "gibbs"),
    "nuts": (SCALES, "E(tau)", "nuts"),
    "nuts on a funnel": (FUNNEL, "E(v)", "nuts"),
    "nuts on a mixture": (MIXTURE, "E(a)", "nuts"),
    "nuts on an HMM": (HMM, "E(stay)", "nuts"),
    "nuts on a simplex": (SIMPLEX, "E(p[3])", "nuts"),
    "nuts on a covariance": (COVARIANCE, "E(S[0, 1])", "nuts"),
    "the evidence of a funnel": (FUNNEL, "log_evidence()", "nuts"),
    "the evidence of a mixture": (MIXTURE, "log_evidence()", "nuts"),
    "the evidence of an HMM": (HMM, "log_evidence()", "nuts"),
}


def standardised_errors(case, runs):
    text, query, method = CASES[case]
    model = plates.parse(text)
    truth = model.query("P(S)").mean[0, 1] if text is COVARIANCE else model.query(query)
    answers = [model.query(query, method=method, seed=seed) for seed in range(runs)]
    return np.array([(answer - truth) / answer.error for answer in answers])


if __name__ == "__main__":
    shares = []
    for case in sys.argv[1:] or CASES:
        errors = standardised_errors(case, 200)
        shares.append(np.mean(np.abs(errors) <= 2))
        print(f"{case}: {shares[-1]:.1%}, mean error {errors.mean():+.2f} stated errors", flush=True)
    sys.exit(int(min(shares) < 0.9))
