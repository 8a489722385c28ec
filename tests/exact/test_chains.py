"""Long and awkward chains: compiled kernels, published series, forecasts and numerical traps."""

import json

import numpy as np
import pytest
from scipy import special, stats

import plates
from plates.compiler import kernel

HMM = """param start : simplex[K]; param A : simplex[K, K]; param mean : real[K]
plate t in T {
  z[t] ~ Categorical(start) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Normal(mean[z[t]], 1)
}"""
LEVEL = """plate t in T {{
  level[t] ~ Normal({centre}, var=1e7) if t == 0 else Normal(level[t-1], var=1469.1)
  observed flow[t] ~ Normal(level[t], var=15099)
}}"""


@pytest.fixture(scope="module")
def answers(reference_data):
    return json.loads((reference_data / "tables" / "answers.json").read_text())


def textbook_hmm(start, steps, means, x):
    """Log evidence, smoothed probabilities and the best path's log probability, all in logarithms."""
    with np.errstate(divide="ignore"):
        start, steps, emitted = np.log(start), np.log(steps), stats.norm.logpdf(x[:, None], means)
    forward, backward, best = [start + emitted[0]], [np.zeros(len(start))], start + emitted[0]
    for ahead, behind in zip(emitted[1:], emitted[:0:-1], strict=True):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + steps, axis=0) + ahead)
        backward.append(np.logaddexp.reduce(steps + behind + backward[-1], axis=1))
        best = (best[:, None] + steps).max(axis=0) + ahead
    total = special.logsumexp(forward[-1])
    return total, np.exp(np.array(forward) + backward[::-1] - total), best.max()


def random_hmm(states):
    rng = np.random.default_rng(states)
    return (
        np.ones(states) / states,
        rng.dirichlet(np.ones(states), states),
        np.arange(states) * 1.5,
        rng.normal(size=3000) * states,
    )


NOISE = np.random.default_rng(0).normal(size=3000)
AWKWARD = {
    "ordinary": random_hmm(3),
    "many states": random_hmm(12),
    "sticky": (
        [0.5, 0.5],
        [[1 - 1e-200, 1e-200], [1e-200, 1 - 1e-200]],
        [0, 1],
        NOISE + (np.arange(3000) > 1400),
    ),
    "left to right": ([1, 0], [[0.5, 0.5], [0, 1]], [0, 3], NOISE + 3 * (np.arange(3000) < 900)),
    "outlier": ([1, 0], [[1, 0], [0.1, 0.9]], [0, 50], np.where(np.arange(3000) == 7, 50, NOISE)),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("length", [40, 3000])
def test_a_hidden_markov_model_equals_the_textbook_recursions(name, length, monkeypatch):
    if length > 40:
        monkeypatch.setattr(kernel, "_BREAK_EVEN", 0)
    start, steps, means, x = AWKWARD[name]
    model = plates.parse(HMM).set(start=start, A=steps, mean=means).observe(x=x[:length])
    total, smoothed, best = textbook_hmm(start, steps, np.array(means), x[:length])
    assert model.log_evidence() == pytest.approx(total, rel=1e-12)
    np.testing.assert_allclose(model.query("z").probs, smoothed, atol=1e-8)
    assert model.map().log_prob == pytest.approx(best, rel=1e-12)
    share = (model.sample(200, seed=0)["z"] == 0).mean(axis=0)
    np.testing.assert_allclose(share, smoothed[:, 0], atol=0.2)


def test_sequences_of_different_lengths_are_independent():
    start, steps, means, x = AWKWARD["ordinary"]
    parts = [x[:5], x[5:6], x[6:15]]
    text = HMM.replace("plate t in T {", "plate s in S { plate t in T[s] {").replace("[t", "[s, t") + "}"
    model = (
        plates.parse(text).set(start=start, A=steps, mean=means).observe(x=[part.tolist() for part in parts])
    )
    expected = [textbook_hmm(start, steps, means, part) for part in parts]
    assert model.log_evidence() == pytest.approx(sum(found[0] for found in expected))
    np.testing.assert_allclose(model.query("z").probs, np.vstack([found[1] for found in expected]))


def test_a_larger_size_forecasts():
    flow = 1000 + 100 * NOISE[:20]
    model = plates.parse(LEVEL.format(centre=0)).observe(flow=flow)
    now, ahead = model.query("P(level[19])"), model.set(T=25).query("P(flow[20:25])")
    np.testing.assert_allclose(ahead.mean, now.mean)
    np.testing.assert_allclose(ahead.sd**2, now.sd**2 + 1469.1 * np.arange(1, 6) + 15099)


def test_data_far_from_zero_loses_no_accuracy():
    flow = np.round(100 * NOISE[:1000])
    near, far = (plates.parse(LEVEL.format(centre=centre)).observe(flow=flow + centre) for centre in (0, 1e8))
    assert far.log_evidence() == pytest.approx(near.log_evidence(), abs=1e-6)
    np.testing.assert_allclose(far.query("level").mean - 1e8, near.query("level").mean, atol=1e-6)
    text = """tau ~ Gamma(1, 1); mu ~ Normal({}, precision=tau)
    plate n in N {{ observed x[n] ~ Normal(mu, precision=tau) }}"""
    near, far = (plates.parse(text.format(centre)).observe(x=flow / 128 + centre) for centre in (0, 1e8))
    assert far.log_evidence() == pytest.approx(near.log_evidence(), abs=1e-5)
    assert far.query("tau").mean == pytest.approx(near.query("tau").mean, rel=1e-8)


def test_the_nile(reference_data, answers):
    model, expected = (
        plates.parse(LEVEL.format(centre=0)).observe(reference_data / "tables" / "nile.csv"),
        answers["nile_local_level"],
    )
    level = model.query("level")
    assert model.log_evidence() == pytest.approx(expected["log_likelihood"], abs=1e-6)
    np.testing.assert_allclose(level.mean, expected["smoothed_mean"], rtol=1e-8)
    np.testing.assert_allclose(level.sd**2, expected["smoothed_variance"], rtol=1e-8)


def test_the_coal_mining_change_point(reference_data, answers):
    model = plates.parse(
        """change ~ DiscreteUniform(1852, 1962)
        early ~ Gamma(1, 1); late ~ Gamma(1, 1)
        plate t in T {
          input year[t] : int
          observed disasters[t] ~ Poisson(early if year[t] < change else late)
        }"""
    ).observe(reference_data / "tables" / "coal.csv")
    expected, found = answers["coal_change_point"], model.marginals()
    assert model.log_evidence() == pytest.approx(expected["log_evidence"], abs=1e-6)
    np.testing.assert_allclose(found["change"].probs, expected["switch"]["probabilities"], rtol=1e-8)
    assert model.map("change")["change"] == expected["switch"]["mode"]
    for name, key in (("change", "switch"), ("early", "early"), ("late", "late")):
        assert (found[name].mean, found[name].sd) == pytest.approx(
            (expected[key]["mean"], expected[key]["sd"]), rel=1e-8
        )


@pytest.mark.parametrize("key", ["earthquakes_hmm2", "earthquakes_hmm3"])
def test_the_earthquake_viterbi_paths(reference_data, answers, key):
    expected = answers[key]
    model = plates.parse(HMM.replace("x[t] ~ Normal(mean[z[t]], 1)", "count[t] ~ Poisson(mean[z[t]])"))
    model = model.set(start=expected["initial"], A=expected["transition"], mean=expected["rates"])
    model = model.observe(reference_data / "tables" / "earthquakes.csv")
    assert "".join(map(str, model.map()["z"])) == expected["viterbi_path"]
    assert model.log_evidence() == pytest.approx(expected["log_likelihood"], abs=1e-6)


@pytest.mark.parametrize(("states", "moves"), [(5, 2), (70, 3), (70, 30)])
def test_few_possible_moves_among_many_states_agree_with_dense_sweeps(states, moves):
    rng, length = np.random.default_rng(0), 600
    table = np.zeros((states, states))
    for state in range(states):
        table[state, (state + np.arange(moves)) % states] = rng.dirichlet(np.ones(moves))
    means, path = rng.normal(0, 3, (states, 60)), [0]
    for _ in range(length - 1):
        path.append(rng.choice(states, p=table[path[-1]]))
    x = means[path] / 40 + rng.normal(size=(length, 60))
    model = plates.parse("""
        plate k in K { input A[k] : simplex[K]; input mean[k] : real[D] }
        plate t in T {
          z[t] ~ Categorical(A[0] if t == 0 else A[z[t-1]])
          observed x[t] : real[D] ~ Normal(mean[z[t]], 0.5)
        }
    """).observe(A=table, mean=means, x=x)
    likes = stats.norm.logpdf(x[:, None], means, 0.5).sum(axis=2)
    with np.errstate(divide="ignore"):
        steps = np.log(table)
    forward, backward, best = [steps[0] + likes[0]], [np.zeros(states)], steps[0] + likes[0]
    for t in range(1, length):
        forward.append(special.logsumexp(forward[-1][:, None] + steps, axis=0) + likes[t])
        backward.append(special.logsumexp(steps + likes[-t] + backward[-1], axis=1))
        best = (best[:, None] + steps).max(axis=0) + likes[t]
    total = special.logsumexp(forward[-1])
    assert model.query("log_evidence()") == pytest.approx(total)
    assert model.query("P(z)").probs == pytest.approx(
        np.exp(np.add(forward, backward[::-1]) - total), abs=1e-7
    )
    assert model.query("map(z)").log_prob == pytest.approx(best.max())
