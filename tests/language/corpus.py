"""Models and queries that use every part of the language."""

from plates.language.checking.checker import check
from plates.language.checking.questions import check_query
from plates.language.parsing.parser import parse_query, parse_statements


def checked(text):
    return check(parse_statements(text))


def asked(program, text):
    return check_query(program, parse_query(text))


MODELS = {
    "coin": """
const alpha = 2; const beta = 2 * alpha
theta ~ Beta(alpha, beta)
plate n in N { observed x[n] ~ Bernoulli(theta) }
data x = [1, 1, 0, ?]
query P(theta > 0.5)
""",
    "network": """
rain : {yes, no} ~ [0.2, 0.8]
spin : {-1, 1} ~ [1/3, 2/3]
observed `the grass` : {wet, "very dry"} ~ switch spin, rain {
  1, yes: [0.99, 0.01]
  -1, _:  Categorical([0.9, 0.1])
  _, _:   [0, 1]
}
hose : {on, off} ~ table(rain, spin, prior=1)
let mood : {good, bad} = bad if rain == yes and spin in {1} else good
query P(rain | `the grass` = wet, spin ~ [0.8, 0.2])
query map(* | do(hose = on))
""",
    "field": """
var A, B, C : {0, 1}
factor f0 = [0.2, 0.8][A]
factor f1 = switch A, B { 0, 0: 2; 1, 1: 2; _, _: 1 }
factor f2 = 3 if B == C else exp(-1)
plate t in 4 {
  observed var s[t] : {-1, 1}
  factor link[t] = exp(s[t] * s[t + 1]) if t < 3 else 1
}
query log_z(A = 1)
query independent(A, C | B)
""",
    "mixture": """
const K = {cat, dog}
param pi : simplex[K] = [0.5, 0.5]
plate k in K {
  param mu[k] : real[D] = [[0, 1], [2, 3]]
  param Sigma[k] : cov[D] = 2 * eye(D)
}
plate n in N {
  z[n] ~ Categorical(pi)
  observed x[n] ~ MvNormal(mu[z[n]], precision=Sigma[z[n]])
}
data "points.csv"
data x = columns[p0:p1]
query P(z[3] = dog)
""",
    "components": """
const K = 2
param W : real[D, K] ~ Normal(0, 1)
param sigma
plate n in N {
  z[n] : real[K] ~ Normal(0, 1)
  let m[n] = W @ z[n] + sum(transpose(W)[0:1]) ^ 2
  observed x[n] ~ Normal(m[n], sigma)
}
""",
    "chain": """
param start : simplex[K]
param A : simplex[K, K]
param B : simplex[K, 3]
plate t in T {
  z[t] ~ Categorical(start) if t == 0
         else Categorical(A[z[t-1]]) if y[t-1] != 2 else Categorical(start)
  observed y[t] ~ Categorical(B[z[t]])
}
""",
    "groups": """
mu ~ Normal(0, var=10)
tau ~ HalfNormal(1)
plate j in J { a[j] ~ Normal(mu, tau) }
plate n in N {
  input county[n] : index[J]
  input floor[n] : real
  observed y[n] ~ StudentT(3, a[county[n]] + floor[n] * (county[n] == "X"), abs(mean(a)) + 1 / N)
}
query E(a["HENNEPIN"] - mu | tau = 0.5)
""",
    "topics": """
const alpha
plate k in K { phi[k] : simplex[V] ~ Dirichlet(0.1) }
plate d in D {
  theta[d] : simplex[K] ~ Dirichlet(alpha)
  let share[d] = sum(z[d] == 0) / N[d]
  plate n in N[d] {
    z[d, n] ~ Multinoulli(theta[d])
    observed w[d, n] ~ Categorical(phi[z[d, n]])
  }
}
""",
    "figure": r"""
param θ
param pi
param mu
plate n in N {
  c[n] ~ Categorical(pi)
  z[n] ~ p(mu[c[n]])
  observed x[n] ~ p(z[n], θ)
}
draw x -> z dashed
draw z as "\tilde z"
draw z at (1, -2)
draw hide c
""",
}

QUERY_MODEL = """
const K = 2
const Y = {1871, 1872}
rain : {yes, no} ~ [0.2, 0.8]
wet : {wet, dry} ~ [[0.9, 0.1], [0.2, 0.8]][rain]
theta ~ Beta(1, 1)
flip ~ Bernoulli(theta)
spin : {-1, 1} ~ [0.5, 0.5]
factor f = exp(spin)
plate n in N { observed x[n] ~ Bernoulli(theta) }
plate j in J { a[j] ~ Normal(0, 1) }
plate y in Y { level[y] : real[2] ~ Normal(0, 1) }
"""

QUERIES = [
    "rain",
    "P(rain, wet | flip = 1, spin >= 0)",
    "P(* | wet = dry)",
    "P(rain = yes, flip = 0 | x = [1, ?, 0])",
    'E(a["X"] - level["1871"][0] | x[3] = 1)',
    "map(rain, x | do(wet = wet), spin ~ [0.8, 0.2])",
    "log_evidence(rain in {yes} or not flip)",
    "log_z()",
    "independent(rain, flip | wet)",
    "P(theta > 0.5 | sum(x[0:2]) = 1)",
]
