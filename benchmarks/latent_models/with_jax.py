"""The autoencoder by Adam, each epoch in one compiled loop. Arguments: the folder, and the number of epochs."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

folder, epochs = Path(sys.argv[1]), int(sys.argv[2])
data = jnp.asarray(np.loadtxt(folder / "train.csv", delimiter=",", skiprows=1))
D, H, K, BATCH = data.shape[1], 32, 2, 100
shapes = {
    "W1": (H, K),
    "b1": (H,),
    "W2": (D, H),
    "b2": (D,),
    "E1": (H, D),
    "c1": (H,),
    "Em": (K, H),
    "Es": (K, H),
}
rng = np.random.default_rng(0)
params = {name: jnp.asarray(rng.normal(size=s) * (len(s) - 1) / s[-1] ** 0.5) for name, s in shapes.items()}
optimiser = optax.adam(optax.cosine_decay_schedule(0.02, epochs * len(data) // BATCH))


def loss(p, x, noise):
    hidden = jnp.tanh(x @ p["E1"].T + p["c1"])
    mean, log_sd = hidden @ p["Em"].T, hidden @ p["Es"].T
    logits = jnp.tanh((mean + jnp.exp(log_sd) * noise) @ p["W1"].T + p["b1"]) @ p["W2"].T + p["b2"]
    divergence = (mean**2 + jnp.exp(2 * log_sd) - 1) / 2 - log_sd
    return (optax.sigmoid_binary_cross_entropy(logits, x).sum() + divergence.sum()) / len(x)


@jax.jit
def epoch(p, state, order, noise):
    def step(carry, batch):
        updates, state = optimiser.update(jax.grad(loss)(carry[0], data[batch[0]], batch[1]), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, (p, state), (order, noise))[0]


state = optimiser.init(params)
for _ in range(epochs):
    order = rng.permutation(len(data)).reshape(-1, BATCH)
    params, state = epoch(params, state, order, rng.standard_normal((*order.shape, K), np.float32))
np.savez(folder / "out.npz", **params)
