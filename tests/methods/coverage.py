"""How often the truth lies within two stated errors. For the full check: python -m tests.methods.coverage"""

import sys

import plates

SCALES = """
mu ~ Normal(0, 5); tau ~ HalfCauchy(5)
plate j in J { theta[j] ~ Normal(mu, tau); observed y[j] ~ Normal(theta[j], 10) }
data y = [25, 9, -4, 6, 0, 2, 17, 11]
"""
ALARM = """
thief ~ Bernoulli(0.01); quake ~ Bernoulli(0.02)
alarm ~ Bernoulli([[0.001, 0.3], [0.9, 0.95]][thief, quake])
observed call ~ Bernoulli([0.05, 0.9][alarm]); data call = 1
"""
RATES = "p ~ Beta(3, 7); observed x ~ Binomial(10, p); data x = 4"

# Exact elimination or quadrature gives the truth of each.
CASES = {
    "ancestral probability": (ALARM, "P(thief = 1)", "ancestral"),
    "ancestral mean": (RATES, "E(log(p))", "ancestral"),
    "likelihood weighting": (ALARM, "P(thief = 1)", "importance"),
    "likelihood weighting evidence": (ALARM, "log_evidence()", "importance"),
    "importance scale": (SCALES, "E(tau)", "importance"),
    "importance event": (SCALES, "P(theta[0] > 10)", "importance"),
    "importance evidence": (SCALES, "log_evidence()", "importance"),
}


def coverage(case, runs):
    text, query, method = CASES[case]
    model = plates.parse(text)
    truth = model.query(query)
    answers = [model.query(query, method=method, seed=seed) for seed in range(runs)]
    return sum(abs(answer - truth) <= 2 * answer.error for answer in answers) / runs


if __name__ == "__main__":
    shares = {case: coverage(case, 200) for case in CASES}
    print(*(f"{case}: {share:.1%}" for case, share in shares.items()), sep="\n")
    sys.exit(min(shares.values()) < 0.9)
