"""Models with a planted truth, and an exact reference for segmentation."""

import numpy as np

import plates

LDA = """
plate k in K { phi[k] : simplex[V] ~ Dirichlet(0.1) }
plate d in D {
  theta[d] : simplex[K] ~ Dirichlet(0.3)
  plate n in N { z[d, n] ~ Categorical(theta[d]); observed w[d, n] ~ Categorical(phi[z[d, n]]) }
}
"""
MIXTURE = """
pi : simplex[K] ~ Dirichlet(1)
plate k in K { mu[k] ~ Normal(0, 20); s[k] ~ InverseGamma(2, 1) }
plate n in N { z[n] ~ Categorical(pi); observed x[n] ~ Normal(mu[z[n]], var=s[z[n]]) }
"""
SEGMENTATION = """
plate i in H { plate j in W {
  var x[i, j] : {0, 1}
  factor down[i, j] = exp(1) if i > 0 and x[i, j] == x[i-1, j] else 1
  factor across[i, j] = exp(1) if j > 0 and x[i, j] == x[i, j-1] else 1
  observed y[i, j] ~ Normal(x[i, j], 1)
} }
"""


def corpus(topics, words, documents, length):
    """The model with simulated words, and all that was simulated."""
    model = plates.parse(LDA).set(K=topics, V=words)
    truth = model.set(D=documents, N=length).simulate(seed=0)
    return model.observe(w=truth["w"]), truth


def topic_distance(found, planted):
    """The total variation between each planted topic and the nearest one found, at its worst."""
    return float((np.abs(found[:, None] - planted).sum(axis=-1) / 2).min(axis=0).max())


def clusters(count):
    rng = np.random.default_rng(0)
    groups = np.repeat([0, 1, 2], np.array([2, 1, 3]) * count // 6)
    return groups, rng.normal(np.array([-6.0, 0.0, 7.0])[groups], np.array([1.0, 0.5, 1.0])[groups])


def noisy_disc(side):
    rows, columns = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    return (np.hypot(rows, columns) < 0.6) + np.random.default_rng(0).normal(size=(side, side))


def segmentation_score(x, y):
    """The log of `SEGMENTATION`'s unnormalised joint."""
    agreements = (x[1:] == x[:-1]).sum() + (x[:, 1:] == x[:, :-1]).sum()
    return agreements - ((y - x) ** 2 + np.log(2 * np.pi)).sum() / 2


def minimum_cut(y):
    """The best segmentation, as the source's side of a minimum cut."""
    from scipy.sparse import coo_array, csgraph

    unit, pixels = 10**5, np.arange(y.size).reshape(y.shape)
    source, sink, gain = y.size, y.size + 1, np.rint((y.ravel() - 0.5) * unit)
    first = np.concatenate([pixels[1:].ravel(), pixels[:, 1:].ravel()])
    second = np.concatenate([pixels[:-1].ravel(), pixels[:, :-1].ravel()])
    tails = np.concatenate([first, second, np.where(gain > 0, source, pixels.ravel())])
    heads = np.concatenate([second, first, np.where(gain > 0, pixels.ravel(), sink)])
    capacities = np.concatenate([np.full(2 * len(first), unit), np.abs(gain)]).astype(np.int32)
    graph = coo_array(
        (capacities, (tails.astype(np.int32), heads.astype(np.int32))), shape=(sink + 1,) * 2
    ).tocsr()
    spare = graph - csgraph.maximum_flow(graph, source, sink).flow
    reached = csgraph.breadth_first_order(spare > 0, source, return_predecessors=False)
    return np.isin(pixels, reached) * 1
