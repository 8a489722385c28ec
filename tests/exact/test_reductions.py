"""Sums, products, maxima and parities of many finite variables, against whole tables and closed forms."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import plates
from plates.exact.fields import maximum
from plates.exact.lowering import reducing
from plates.methods.exact import laws, method

CAUSES = """
plate i in N { input p[i] : unit; input k[i] : int; x[i] ~ Bernoulli(p[i]); z[i] ~ [0.2, 0.5, 0.3] }
plate j in M { input w[j] : unit[N]; input h[j] : int[N] }
"""
FINDINGS = [
    "observed y[j] ~ Bernoulli(1 - 0.95 * prod(1 - w[j] * x))",
    "observed y[j] ~ Bernoulli(1 - prod((1 - w[j]) ^ x) / 1.1)",
    "observed y[j] ~ Bernoulli(1 - exp(-(0.1 + w[j] @ x)))",
    "let off[j] = 0.9 * prod(1 - w[j] * (x == 1)); observed y[j] ~ Categorical([off[j], 1 - off[j]])",
    "let miss[j] = 1 - w[j] * x; observed y[j] ~ Bernoulli(prod(miss[j]) if j > 0 else 0.5)",
    "let off[j] = prod(1 - w[j] * x); observed y[j] ~ Bernoulli(0.9 * off[j] * off[j])",
    "let off[j] = prod(1 - w[j] * x); observed y[j] ~ Bernoulli(off[j] / 2 if off[j] > 0.4 else 0.7)",
    "let off[j] = prod(1 - w[j] * x); observed y[j] ~ Bernoulli(0.3 * off[j] + 0.5 * sqrt(off[j]))",
    "observed y[j] ~ Bernoulli(1.0001 - prod(1 - w[j] * x / 99) / 2 - 0.1)",
    "observed y[j] ~ Bernoulli(sigmoid(w[j] @ x - 1))",
    "observed y[j] ~ Bernoulli(0.9 if (h[j] @ x) % 2 == 1 else 0.2)",
    "observed y[j] ~ Bernoulli(0.9 if sum(x[j : j + 4]) - sum(k * x) > -3 else 0.2)",
    "observed y[j] ~ Bernoulli(0.1 + 0.8 * max(w[j] * x))",
    "observed y[j] ~ Bernoulli(0.1 + 0.2 * min(z + h[j] * 0))",
    "observed y[j] ~ Bernoulli(0.1 + 0.8 * mean(x))",
    "observed y[j] ~ Bernoulli(0.8 if x[0] or x[1] or x[2] or not x[3] or x[4] or x[j + 1] or x[6] else 0.3)",
    "observed y[j] ~ Bernoulli(0.1 + 0.08 * max(sum(x), sum(1 - x), z[0]))",
    "observed y[j] ~ Bernoulli(0.1 + 0.01 * sum(x[0:3] * sum(x)))",
    "observed y[j] ~ Bernoulli(0.5); factor f[j] = exp(w[j] @ x) * (1 + y[j])",
    "m[j] ~ Normal(0, 1); observed y[j] ~ Normal(m[j] + sum(x) - x[0], 0.7)",
    "observed y[j] ~ Bernoulli(0.1 + 0.02 * sum(h @ x) + 0.01 * max(x @ ones(N, 2) + j))",
    "observed y[j] ~ Binomial(sum(x), 0.3)",
]
QUERIES = ["P(x)", "log_evidence()", "map(x)", "map(*)", "P(sum(k * x))", "P(x[0] | sum(x) >= 3)", "P(y)"]


def numbers(model, query):
    found = model.query(query, method="exact")
    if query.startswith("P(") and not hasattr(found, "probs"):
        return found.mean
    return getattr(found, "log_prob", getattr(found, "probs", found))


@pytest.mark.parametrize("finding", FINDINGS)
def test_chains_agree_with_whole_tables(finding, monkeypatch):
    rng, n = np.random.default_rng(0), 7
    sparse = rng.random((4, n)) < [[1], [0.7], [0.5], [0.8]]
    model = (
        plates.parse(f"{CAUSES}plate j in M {{ {finding} }}")
        .observe(p=rng.random(n), k=rng.integers(1, 3, n))
        .observe(w=rng.random((4, n)) * sparse, h=sparse * 1, y=[1, 0, 1, np.nan])
    )
    for module in laws, method:
        monkeypatch.setattr(module, "WIDE", np.inf)
    whole = [numbers(model, query) for query in QUERIES]
    for module in laws, method:
        monkeypatch.setattr(module, "WIDE", 1)
    monkeypatch.setattr(reducing, "_FEW_STATES", 4)
    for small in 1, 2**10:
        monkeypatch.setattr(reducing, "_SMALL_TABLE", small)
        for query, expected in zip(QUERIES, whole, strict=True):
            assert numbers(model, query) == pytest.approx(expected, abs=1e-9), query


def noisy_or(prior, strengths, leak):
    """P(each cause | the effect), and P(the effect)."""
    off = (1 - leak) * np.prod(1 - prior * strengths)
    return prior * (1 - off * (1 - strengths) / (1 - prior * strengths)) / (1 - off), 1 - off


@pytest.mark.parametrize("written", ["plate", "vector", "scalars", "gates", "power", "rates"])
def test_a_noisy_or_of_many_causes(written):
    prior, w = np.random.default_rng(0).random((2, 60)) * [[0.05], [1]]
    constants = f"const p = {prior.tolist()}; const w = {w.tolist()}\n"
    effect = "y ~ Bernoulli(1 - 0.99 * prod(1 - w * x))"
    text = {
        "plate": f"{constants}plate i in 60 {{ x[i] ~ Bernoulli(p[i]) }}; {effect}",
        "vector": f"{constants}x : {{0, 1}}[60] ~ Bernoulli(p); {effect}",
        "power": f"{constants}x : {{0, 1}}[60] ~ Bernoulli(p); y ~ Bernoulli(1 - prod((1 - w) ^ x) * 0.99)",
        "rates": f"{constants}x : {{0, 1}}[60] ~ Bernoulli(p); y ~ Bernoulli(1 - exp(log(0.99) + log(1 - w) @ x))",
        "scalars": "".join(f"x{i} ~ Bernoulli({p})\n" for i, p in enumerate(prior))
        + f"y ~ Bernoulli(1 - 0.99 * {' * '.join(f'(1 - {own} * x{i})' for i, own in enumerate(w))})",
        "gates": f"{constants}plate i in 60 {{ x[i] ~ Bernoulli(p[i]); on[i] ~ Bernoulli(w[i] * x[i]) }}\n"
        "y ~ Bernoulli(1 if max(on) == 1 else 0.01)",
    }[written]
    model, (causes, effect) = plates.parse(text), noisy_or(prior, w, 0.01)
    found = model.query("P(* | y = 1)", method="exact")
    found = found["x"][1] if "x" in found else [found[f"x{i}"][1] for i in range(60)]
    assert found == pytest.approx(causes) and model.query("P(y = 1)", method="exact") == pytest.approx(effect)


def test_each_patient_has_a_vector_of_causes():
    model = plates.parse("""plate n in N {
      x[n] : {0, 1}[25] ~ Bernoulli(0.05)
      observed y[n] ~ Bernoulli(1 - 0.99 * prod(1 - 0.7 * x[n]))
      let first[n] = x[n][0]
    }""").observe(y=[1, 0, 1])
    causes = noisy_or(np.full(25, 0.05), np.full(25, 0.7), 0.01)[0]
    assert model.query("P(x)", method="exact")[1][2] == pytest.approx(causes)
    assert [model.query("P(first)")[1][0], model.query("P(x[0][3] == 1)")] == pytest.approx(causes[:2])
    assert model.sample(2, seed=0)["x"].shape == (2, 3, 25)


def test_a_long_finite_vector_is_no_plate_to_predict():
    model = plates.parse("x : {0, 1}[20] ~ Bernoulli(0.3); input u : real; observed y ~ Normal(u + x[0], 1)")
    assert model.predict("y", {"u": [1.0]}, seed=0).mean == pytest.approx([1.3], abs=0.1)


def test_a_count_of_many_coins():
    model = plates.parse("plate i in 100 { x[i] ~ Bernoulli(0.3) }; let total = sum(x)")
    assert model.query("P(total)", method="exact").probs == pytest.approx(
        stats.binom.pmf(range(101), 100, 0.3)
    )
    assert model.query("P(x | total = 50)", method="exact")[1] == pytest.approx(np.full(100, 0.5))
    assert (model.sample(20, given={"total": 50}, seed=0)["x"].sum(axis=1) == 50).all()


def test_the_parity_of_many_coins():
    model = plates.parse("plate i in 500 { x[i] ~ Bernoulli(0.001) }")
    assert model.query("P(sum(x) % 2 == 0)", method="exact") == pytest.approx((1 + 0.998**500) / 2)


def test_the_best_diagnosis_is_the_enumerated_one(monkeypatch):
    monkeypatch.setattr(maximum, "_QUICK_WORK", 100)
    rng, n = np.random.default_rng(1), 18
    prior, w, y = rng.random(n) / 3, rng.random((6, n)) ** 2, np.array([1, 1, 1, 1, 0, 1])
    text = "plate i in N { input p[i] : unit; x[i] ~ Bernoulli(p[i]) }\nplate j in M { input w[j] : unit[N]; "
    model = plates.parse(text + FINDINGS[0] + " }").observe(p=prior).observe(w=w, y=y)
    states = np.indices([2] * n).reshape(n, -1).T
    off = 0.95 * np.exp(states @ np.log1p(-w).T)
    logs = np.log(np.where(states, prior, 1 - prior)).sum(axis=1) + np.log(np.where(y, 1 - off, off)).sum(
        axis=1
    )
    found = model.map(method="exact")
    assert np.array_equal(found["x"], states[logs.argmax()]) and found.log_prob == pytest.approx(logs.max())
    assert found.diagnostics == {"gap": 0}


@pytest.mark.parametrize("checked", ["sum(x[bit[c]])", "(H[c] @ x)"])
@pytest.mark.parametrize(("bits", "degree", "flip"), [(600, 6, 0.05), (600, 20, 0.004)])
def test_a_parity_check_code_is_decoded(checked, bits, degree, flip):
    rng = np.random.default_rng(0)
    bit = np.concatenate([rng.permutation(bits).reshape(-1, degree) for _ in range(3)])
    matrix, sent = np.zeros((len(bit), bits), int), rng.integers(2, size=bits)
    np.put_along_axis(matrix, bit, 1, axis=1)
    model = plates.parse(f"""
    plate n in N {{ x[n] ~ Bernoulli(0.5); observed y[n] ~ Bernoulli({1 - flip} if x[n] == 1 else {flip}) }}
    plate c in C {{
      input bit[c] : index[N][D]; input H[c] : int[N]; input odd[c] : int
      factor check[c] = {checked} % 2 == odd[c]
    }}""").observe(y=sent ^ (rng.random(bits) < flip))
    model = model.observe(bit=bit, H=matrix, odd=matrix @ sent % 2)
    assert np.array_equal(model.map()["x"], sent)
    assert np.array_equal(model.query("P(x)", method="propagation")[1] > 0.5, sent)


CODE = """
plate n in N { input p[n] : unit; x[n] ~ Bernoulli(p[n]) }
plate c in C { input H[c] : int[N]; input odd[c] : int; factor check[c] = (H[c] @ x) % 2 == odd[c] }
"""


def test_a_code_that_is_too_noisy_gets_a_valid_word_and_a_bound():
    rng = np.random.default_rng(0)
    matrix = np.concatenate(
        [np.eye(50, dtype=int).repeat(6, axis=1)[:, rng.permutation(300)] for _ in range(3)]
    )
    sent = rng.integers(2, size=300)
    model = plates.parse(CODE).observe(p=np.where(sent ^ (rng.random(300) < 0.2), 0.95, 0.05))
    odd = matrix @ sent % 2
    found = model.observe(H=matrix, odd=odd).map()
    assert np.array_equal(matrix @ found["x"] % 2, odd) and found.diagnostics["gap"] > 0
    odd[0] ^= 1  # the checks of each third add up to the same parity
    with pytest.raises(plates.errors.ImpossibleEvidence):
        model.observe(H=matrix, odd=odd).map()


@pytest.mark.parametrize(("bits", "checks", "density"), [(40, 12, 0.25), (63, 9, 0.5)])
def test_the_marginals_of_a_code_are_those_of_its_dual(bits, checks, density, monkeypatch):
    monkeypatch.setattr(method, "_QUICK_WORK", 10)
    rng = np.random.default_rng(0)
    matrix, odd, p = (
        (rng.random((checks, bits)) < density) * 1,
        rng.integers(2, size=checks),
        rng.random(bits),
    )
    sums = np.indices([2] * checks).reshape(checks, -1).T
    signs = 1 - 2 * (sums @ matrix % 2)
    terms = (-1) ** (sums @ odd) * np.prod(1 - p + p * signs, axis=1)
    found = plates.parse(CODE).observe(p=p).observe(H=matrix, odd=odd).query("P(x)", method="exact")
    assert found[1] == pytest.approx(terms @ (p * signs / (1 - p + p * signs)) / terms.sum())


@pytest.mark.parametrize(("leak", "seen"), [(0.01, 1), (0, 1), (0.05, 0.9)])
def test_the_best_causes_of_many_findings(leak, seen, monkeypatch):
    monkeypatch.setattr(maximum, "_QUICK_WORK", 100)
    monkeypatch.setattr(maximum, "best_of_marginal", None)
    monkeypatch.setattr(maximum, "_search", Mock(side_effect=plates.errors.NoExactRoute("too wide")))
    rng, n = np.random.default_rng(2), 15
    prior, w, y = rng.random(n), np.minimum(1.02 * rng.random((12, n)) ** 4, 1), (np.arange(12) < 10) * 1
    text = "plate i in N { input p[i] : unit; x[i] ~ Bernoulli(p[i]) }\nplate j in M { input w[j] : unit[N]; "
    text += f"observed y[j] ~ Bernoulli({seen} * (1 - {1 - leak} * prod(1 - w[j] * x))) }}"
    states = np.indices([2] * n).reshape(n, -1).T
    on = seen * (1 - (1 - leak) * np.exp(states @ np.log(np.maximum(1 - w, 1e-300)).T))
    weights = np.where(states, prior, 1 - prior).prod(axis=1) * np.where(y, on, 1 - on).prod(axis=1)
    found = plates.parse(text).observe(p=prior).observe(w=w, y=y).map(method="exact")
    assert np.array_equal(found["x"], states[weights.argmax()])
    assert found.log_prob == pytest.approx(np.log(weights.max()))


def test_a_count_of_many_coins_with_an_unknown_scale():
    y, k = np.array([17, 19.5, 16, 21]), np.arange(41)
    text = "\nplate i in 40 { z[i] ~ Bernoulli(0.3) }\nplate n in N { observed y[n] ~ Normal(sum(z), s) }"

    def likelihood(s):
        return stats.binom.pmf(k, 40, 0.3) @ stats.norm.pdf(y[:, None], k, s).prod(axis=0)

    total, first = (
        integrate.quad(lambda s, m=m: s**m * np.exp(-s) * likelihood(s), 0, 30)[0] for m in (0, 1)
    )
    assert plates.parse("s ~ Exponential(1)" + text).observe(y=y).query("E(s)") == pytest.approx(
        first / total, 1e-5
    )
    best = optimize.minimize_scalar(lambda s: -np.log(likelihood(s)), bounds=(1, 5)).x
    fit = plates.parse("param s : positive" + text).observe(y=y).fit(restarts=1)
    assert fit.params["s"] == pytest.approx(best, 1e-3)


def test_the_weights_of_many_hidden_causes_are_fitted():
    rng = np.random.default_rng(0)
    kind, q = np.arange(25) % 2, rng.random((60, 25)) ** 20
    y = (rng.random(60) > 0.9 * np.prod(1 - (0.3 + 0.4 * kind) * q, axis=1)) * 1
    model = plates.parse("""
    param w : unit[2]; plate i in 25 { input kind[i] : index[2]; let own[i] = w[kind[i]] }
    plate p in P {
      plate i in 25 { input q[p, i] : unit; x[p, i] ~ Bernoulli(q[p, i]) }
      observed y[p] ~ Bernoulli(1 - 0.9 * prod(1 - own * x[p]))
    }""")
    fit = model.observe(kind=kind).observe(q=q).observe(y=y).fit(restarts=1)
    best = optimize.minimize(
        lambda w: -stats.bernoulli.logpmf(y, 1 - 0.9 * np.prod(1 - w[kind] * q, axis=1)).sum(),
        [0.5, 0.5],
        bounds=[(0, 1)] * 2,
    )
    assert fit.log_likelihood == pytest.approx(-best.fun) and fit.params["w"] == pytest.approx(
        best.x, abs=2e-3
    )


def test_a_long_finite_vector_is_shown_as_a_short_one_is():
    text = "plate n in 2 {{ z[n] : index[2][{}] ~ Bernoulli(0.3); observed y[n] ~ Normal(z[n][0], 1) }}"
    short, long = (plates.parse(text.format(size)).observe(y=[0.0, 1.0]) for size in (3, 30))
    for question in "P(z)", "map(z)":
        few, many = short.query(question).to_frame(), long.query(question).to_frame()
        assert list(many)[: few.shape[1]] == list(few) and np.allclose(many[list(few)], few)
