"""Models that several tests of fitting share."""

MIXTURE = """
param pi : simplex[K]
plate k in K {
  param mu[k] : real[D]
  param Sigma[k] : cov[D]
}
plate n in N {
  z[n] ~ Categorical(pi)
  observed x[n] ~ MvNormal(mu[z[n]], Sigma[z[n]])
}
"""

SCALAR_MIXTURE = """
param pi : simplex[K]
param mu : real[K]
param v : positive[K]
plate n in N {
  z[n] ~ Categorical(pi)
  observed x[n] ~ Normal(mu[z[n]], var=v[z[n]])
}
"""

PPCA = """
param W : real[D, K]
param mu : real[D]
param sigma : positive
plate n in N {
  z[n] : real[K] ~ Normal(0, 1)
  observed x[n] ~ Normal(W @ z[n] + mu, sigma)
}
"""

FACTOR_ANALYSIS = PPCA.replace("sigma : positive", "sigma : positive[D]")

POISSON_HMM = """
param start : simplex[K]
param A : simplex[K, K]
param rate : positive[K]
plate t in T {
  z[t] ~ Categorical(start) if t == 0 else Categorical(A[z[t-1]])
  observed count[t] ~ Poisson(rate[z[t]])
}
"""

LATENT_CLASSES = """
param pi : simplex[K]
param p : unit[K, J]
plate n in N {
  z[n] ~ Categorical(pi)
  plate j in J { observed x[n, j] ~ Bernoulli(p[z[n], j]) }
}
"""

LOCAL_LEVEL = """
param q : positive
param r : positive
plate t in T {
  level[t] ~ Normal(0, var=1e7) if t == 0 else Normal(level[t-1], var=q)
  observed flow[t] ~ Normal(level[t], var=r)
}
"""
