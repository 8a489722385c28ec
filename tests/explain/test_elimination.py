import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest

import plates
from plates.errors import QueryError

EXAMPLES = Path(__file__).parents[2] / "examples"
STAR = """var X, Z : {0, 1}
plate i in m {
  var Y[i] : {0, 1}
  factor phi[i] = [[3, 1], [2, 5]][X, Y[i]]
  factor psi[i] = [[2, 1], [1, 3]][Z, Y[i]]
}"""


def words(derivation):
    return " ".join(str(derivation).split())


def random_field(rng, count=6):
    """A model, its variables' sizes, its factors' scopes, and its joint table."""
    sizes = dict(zip("ABCDEFG"[:count], rng.integers(2, 5, count).tolist(), strict=True))
    scopes = ["".join(rng.choice(list(sizes), rng.integers(1, 4), replace=False)) for _ in range(count + 1)]
    tables = [rng.uniform(0.1, 2, [sizes[own] for own in scope]).round(3) for scope in scopes]
    lines = [f"var {own} : {set(range(size))}" for own, size in sizes.items()]
    lines += [f"factor f{n} = {tables[n].tolist()}[{', '.join(scope)}]" for n, scope in enumerate(scopes)]
    joint = np.einsum(
        f"{','.join([*scopes, *sizes])}->{''.join(sizes)}", *tables, *map(np.ones, sizes.values())
    )
    return plates.parse("\n".join(lines)), sizes, scopes, joint


def cost(order, sizes, scopes):
    scopes, cells = [*map(set, scopes), *map(set, sizes)], []
    for variable in order:
        product = set().union(*(own for own in scopes if variable in own))
        scopes = [*(own for own in scopes if variable not in own), product - {variable}]
        cells.append(math.prod(sizes[own] for own in product))
    return max(cells), sum(cells)


def test_the_chain_example():
    model = plates.load(EXAMPLES / "elimination_chain.plate")
    derivation = model.explain("P(E)", order=["A", "B"])
    assert (derivation.order, derivation.largest) == (["A", "B", "C", "D"], 4)
    np.testing.assert_allclose(derivation.steps[0].product, [[0.14, 0.06], [0.4, 0.4]])
    np.testing.assert_allclose(derivation.steps[0].message, [0.54, 0.46])
    assert "ψ1(A, B) B = 0 B = 1 A = 0 0.14 0.06 A = 1 0.4 0.4" in words(derivation)
    assert "Σ_D f4(D, E) Σ_C f3(C, D) Σ_B f2(B, C) Σ_A f0(A) f1(A, B)" in words(derivation)
    assert r"\tau_{1}(B) = \sum_{A} \psi_{1}(A, B)" in derivation.latex()
    assert json.loads(json.dumps(derivation.to_json()))["posterior"] == pytest.approx(model.query("E").probs)


@pytest.mark.parametrize("seed", range(25))
def test_the_best_order_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    model, sizes, scopes, _ = random_field(rng)
    costs = {order: cost(order, sizes, scopes) for order in itertools.permutations("BCDEF")}
    best = min(costs.values())
    chosen = model.explain("P(A)")
    assert costs[tuple(chosen.order)] == (chosen.largest, chosen.work) == best
    for order in [*rng.permutation(list(costs))[:4].tolist(), min(costs, key=lambda own: costs[own][::-1])]:
        derivation = model.explain("P(A)", order=order)
        assert (derivation.largest, derivation.work) == costs[tuple(order)]
        assert costs[derivation.best.order] == (derivation.best.largest, derivation.best.work) == best
        assert ("This is the best order" in str(derivation)) == (costs[tuple(order)] == best)


@pytest.mark.parametrize("seed", range(15))
def test_a_derivation_ends_at_the_answer(seed):
    rng = np.random.default_rng(seed)
    model, _, _, joint = random_field(rng)
    order = rng.permutation(list("BCD"))[:2].tolist()
    given = joint[..., 1].sum(axis=(1, 2, 3))  # over A and E
    for query, order_ in ("P(E, A | F = 1)", order), ("P(E, A | F == 1 and F > 0)", ()):
        derivation = model.explain(query, order=order_)
        np.testing.assert_allclose(derivation.posterior, given.T / given.sum())
        assert derivation.log_z == pytest.approx(np.log(given.sum()))
        assert derivation.order[: len(order_)] == list(order_)
        json.dumps(derivation.to_json(), allow_nan=False)
    rows = model.explain("P(A | E, F = 1)").posterior
    np.testing.assert_allclose(rows, (given / given.sum(axis=0)).T)
    assert f"= {np.log(given.sum() / joint.sum()):.6g}" in words(model.explain("log_evidence(F = 1)"))
    for query, names, table in ("map(*)", "ABCDEF", joint), ("map(A, E | F = 1)", "AE", given):
        lines = [line.strip() for line in str(model.explain(query)).splitlines() if "* = argmax" in line]
        best = np.unravel_index(table.argmax(), table.shape)
        assert {line[0]: int(line[-1]) for line in lines} == dict(zip(names, best, strict=True))


@pytest.mark.parametrize("count", [3, 4, 8])
def test_the_centre_of_a_star_goes_last(count):
    lines = [
        f"var Y{i} : {{0, 1}}; factor f{i} = 1 + (X == Y{i}); factor g{i} = 1 + (Y{i} == Z)"
        for i in range(count)
    ]
    model = plates.parse("\n".join(["var X, Z : {0, 1}", *lines]))
    derivation = model.explain("P(Z)", order=["X"])
    assert (derivation.largest, derivation.best.largest, model.explain("P(Z)").largest) == (
        2 ** (count + 1),
        8,
        8,
    )
    assert "This is the best" not in str(derivation) and "With the best order, Y0" in str(derivation)
    step = next(slide for slide in derivation.slides if slide.eliminated)
    assert (step.eliminated, step.fill_in) == (("X",), tuple(itertools.combinations(step.involved, 2)))


def test_a_step_too_large_to_compute_is_costed():
    lines = [f"var Y{i} : {{0, 1}}; factor f{i} = 2 + (X == Y{i}) + (Y{i} == Z)" for i in range(80)]
    derivation = plates.parse("\n".join(["var X, Z : {0, 1}", *lines])).explain("P(Z)", order=["X"])
    assert (derivation.largest, derivation.steps[0].product, derivation.best.largest) == (2**82, None, 8)
    assert "4.8e24 entries" in words(derivation)


@pytest.mark.parametrize(
    ("source", "query"),
    [
        (f"const m = 3\n{STAR}", "P(Z)"),
        (f"const m = 30\n{STAR}", "P(Z)"),
        (STAR, "P(Z)"),
        (f"const m = {{north, `far south`}}\n{STAR}", "P(Z)"),
        (
            "plate i in 2 { plate j in 2 { x[i, j] ~ Bernoulli(0.3) } }; y ~ Bernoulli(0.2 + 0.1 * sum(sum(x)))",
            "P(y)",
        ),
        (
            "plate t in T { a[t] ~ p() if t == 0 else p(a[t-1]); b[t] ~ p() if t == 0 else p(b[t-1], a[t]) }",
            "log_z()",
        ),
    ],
)
def test_a_printed_order_can_be_typed_back(source, query):
    model = plates.parse(source + "\nfactor one = 1" * (query == "log_z()"))
    order = model.explain(query, order=["a"] * (query == "log_z()")).order
    assert (
        order
        and model.explain(query, order=order).order == model.explain(query, ", ".join(order)).order == order
    )


def test_an_order_of_elements():
    model = plates.parse(STAR).set(m=3)
    derivation = model.explain("P(Z)", order="Y[2], X")
    assert derivation.order[:2] == ["Y[2]", "X"]
    assert derivation.steps[0].factors == ("phi[2](X, Y[2])", "psi[2](Z, Y[2])")
    assert "phi[0](X, Y[0]) Y[0] = 0 Y[0] = 1 X = 0 3 1 X = 1 2 5" in words(derivation)
    np.testing.assert_allclose(derivation.posterior, model.query("Z").probs)
    for order, cause in ("Y[3]", "no such element"), ("Y, Y[0]", "twice"), ("W", "no random variable"):
        with pytest.raises(QueryError, match=cause):
            model.explain("P(Z)", order=order)
    with pytest.raises(QueryError, match="sizes are known"):
        plates.parse(STAR).explain("P(Z)", order="Y[0]")


def test_a_star_of_unknown_size():
    model = plates.parse(STAR)
    assert "P(Z) = (1 / Z') Σ_X Π_i Σ_Y[i] phi[i](X, Y[i]) psi[i](Z, Y[i])" in words(model.explain("P(Z)"))
    derivation = model.explain("P(Z)", order="X")
    assert "δ1(X, Y[0], …, Y[m - 1]) = Π_i phi[i](X, Y[i])" in words(derivation)
    assert "has 2^(m + 1) entries. With a better order, Y[i], X, the largest table has 2^3 = 8" in words(
        derivation
    )


def test_symbols_alone():
    model = plates.parse("A ~ p(); B ~ p(A); C ~ p(B); D ~ p(C); E ~ p(A)")
    shown = words(model.explain("P(A | D)"))
    assert "P(A | D) = (1 / P(D)) P(A) Σ_C P(D | C) Σ_B P(B | A) P(C | B)" in shown
    assert "Left out, as their distributions sum to 1: E." in shown and "K^2 terms" in shown
    field = plates.parse("var A, B, C : {0, 1}; factor f = p(A, B); factor g = p(C, B)")
    assert "Z = Σ_C Σ_B g(C, B) Σ_A f(A, B)" in words(field.explain("log_z()"))
    with pytest.raises(QueryError, match=r"p\(…\)"):
        field.query("P(A)")
    assert b"<svg" in field.render().content and "f(A, B)" in field.story()


@pytest.mark.parametrize("example", ["hmm", "coin", "latent_variable"])
def test_the_evidence_ends_in_its_logarithm(example):
    model = plates.load(EXAMPLES / f"{example}.plate")
    line = next(
        own for own in str(model.explain("log_evidence()")).splitlines() if own.startswith("    log ")
    )
    assert float(line.rpartition("=")[2]) == pytest.approx(model.log_evidence(), rel=1e-5)


@pytest.mark.parametrize(
    ("parent", "kind", "cells"),
    [("x[t-1]", "chain", 4), ("x[t-2] * x[t-1]", "chain", 8), ("x[0]", "sum", 2**30), ("0.5", "sum", 2)],
)
def test_a_plate_is_swept_only_if_it_looks_a_fixed_way_back(parent, kind, cells):
    model = plates.parse(
        f"plate t in 30 {{ var x[t] : {{0, 1}}; factor f[t] = 1 + x[t] * (0 if t < 2 else {parent}) }}"
    )
    assert [(step.kind, step.cells) for step in model.explain("log_z()").steps] == [(kind, cells)]


def test_a_small_grid_goes_element_by_element():
    model = plates.parse("""plate i in 4 { plate j in 4 {
      var x[i, j] : {0, 1}
      factor h[i, j] = 1 if j == 0 else [[2, 1], [1, 3]][x[i, j-1], x[i, j]]
      factor v[i, j] = 1 if i == 0 else [[2, 1], [1, 2]][x[i-1, j], x[i, j]]
    } }""")
    derivation = model.explain("P(x[1, 1])")
    assert len(derivation.steps) == 15 and derivation.largest <= 2**6 and "h[0, 0]" not in str(derivation)
    np.testing.assert_allclose(derivation.posterior, model.query("P(x[1, 1])").probs)


def test_a_chain_of_unknown_length_and_weights():
    source = "plate i in m { var X[i] : {0, 1}; factor f[i] = p(X[i]) if i == 0 else p(X[i-1], X[i]) }"
    shown = str(plates.parse(source).explain("log_z()"))
    assert "f[i](X[i - 1], X[i])" in shown and "2^m terms" in shown
    with pytest.raises(QueryError, match="give it weights"):
        plates.parse(source).set(m=3).query("P(X[1])")


@pytest.mark.parametrize(
    ("prior", "sign", "terms"),
    [
        ("Gamma(a, 1)", "∫", None),
        ("Bernoulli(a)", "Σ_u", "2"),
        ("Categorical(a)", "Σ_u", "K"),
        ("p(a)", "Σ_u", "K"),
    ],
)
def test_a_family_says_what_is_summed_though_its_arguments_have_no_values(prior, sign, terms):
    shown = str(plates.parse(f"const a; u ~ {prior}; v ~ p(u)").explain("P(v)"))
    assert f"(v) = {sign} " in shown and (f"has {terms} terms" in shown if terms else "terms" not in shown)


def test_the_first_product_is_worked_out():
    assert "0.2 × 0.7   0.2 × 0.3" in str(plates.load(EXAMPLES / "elimination_chain.plate").explain("P(E)"))


def test_several_best_values_are_one_side_of_an_equation():
    shown = str(plates.load(EXAMPLES / "noisy_channel.plate").explain("map(m)"))
    assert "    m[T - 2]*, m[T - 1]* = argmax_" in shown
