from plates.data.bind import bind
from plates.data.binding.observations import observation_of, observations
from plates.language.checking.checker import check
from plates.language.parsing.parser import parse_statements


def program_of(text):
    return check(parse_statements(text))


def bound_of(text, *tables, folder=None, **values):
    given = [*observations(tables, ()), *([observation_of(values)] if values else [])]
    return bind(program_of(text), tuple(given), folder)


def cells(bound, name):
    return bound.values[name].array.tolist()


def places(bound, name):
    at = bound.values[name].at
    return None if at is None else at.tolist()


COIN = "theta ~ Beta(2, 2)\nplate n in N { observed x[n] ~ Bernoulli(theta) }\n"
LINE = """
b ~ Normal(0, 1)
plate n in N {
  input u[n] : real
  observed y[n] ~ Normal(b * u[n], 1)
}
"""
RADON = """
plate j in J { a[j] ~ Normal(0, 1) }
plate n in N {
  input county[n] : index[J]
  observed y[n] ~ Normal(a[county[n]], 1)
}
"""
MIXTURE = """
const K = 2
param pi : simplex[K]
plate k in K { param mu[k] : real[D] }
plate n in N {
  z[n] ~ Categorical(pi)
  observed x[n] ~ Normal(mu[z[n]], 1)
}
"""
LDA = """
const K = 2
plate k in K { phi[k] : simplex[V] ~ Dirichlet(1) }
plate d in D {
  theta[d] : simplex[K] ~ Dirichlet(1)
  plate n in N[d] {
    z[d, n] ~ Categorical(theta[d])
    observed w[d, n] ~ Categorical(phi[z[d, n]])
  }
}
"""
RATINGS = """
plate j in M { v[j] ~ Normal(0, 1) }
plate i in N {
  u[i] ~ Normal(0, 1)
  plate j in M { observed r[i, j] ~ Normal(u[i] + v[j], 1) }
}
"""
WALK = """
plate t in T {
  z[t] ~ Normal(0, 1) if t == 0 else Normal(z[t-1], 1)
  observed y[t] ~ Normal(z[t], 1)
}
"""
WALKS = """
plate s in S { plate t in T[s] {
  z[s, t] ~ Normal(0, 1) if t == 0 else Normal(z[s, t-1], 1)
  observed y[s, t] ~ Normal(z[s, t], 1)
} }
"""
WEATHER = """
rain : {yes, no} ~ [0.2, 0.8]
grass : {wet, dry, NA} ~ switch rain { yes: [0.8, 0.1, 0.1]; no: [0.1, 0.8, 0.1] }
"""
