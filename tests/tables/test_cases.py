"""Tiny models on which other libraries have gone wrong, with answers worked by hand or by enumeration."""

import math

import numpy as np
import pytest

import plates
from plates.errors import ImpossibleEvidence, TooLarge


def binary(**variables):
    """A network from name=(parents, P(name = 1) for each state of the parents)."""
    lines = []
    for name, (parents, ones) in variables.items():
        parents = parents.split()
        table = np.stack([1 - np.array(ones), ones], -1).reshape([2] * len(parents) + [2]).tolist()
        index = f"[{', '.join(parents)}]" if parents else ""
        lines.append(f"{name} : {{0, 1}} ~ Categorical({table}{index})")
    return plates.parse("\n".join(lines))


def hub(children, ones):
    return binary(hub=("", 0.5), **{f"c{i}": ("hub", ones) for i in range(children)})


def grid(side):
    names = [f"x{row}_{column}" for row in range(side) for column in range(side)]
    links = [(i, i + 1) for i in range(side**2) if (i + 1) % side] + [
        (i, i + side) for i in range(side**2 - side)
    ]
    factors = [f"factor f{n} = [[2, 1], [1, 2]][{names[a]}, {names[b]}]" for n, (a, b) in enumerate(links)]
    return plates.parse("\n".join([f"var {', '.join(names)} : {{0, 1}}", *factors]))


def close(value, figures=1e-6):
    return pytest.approx(value, abs=figures)


@pytest.fixture(scope="module")
def lamp():
    return binary(blown=("", 0.1), lit=("blown", [0.95, 0]), meter=("lit", [0.1, 0.7]), coin=("", 0.7))


@pytest.mark.parametrize(
    "ask",
    [
        lambda model, given: model.query("meter", given=given),
        lambda model, given: model.query("coin", given=given),
        lambda model, given: model.query("lit", given=given),
        lambda model, given: model.marginals(given=given),
        lambda model, given: model.map(given=given),
        lambda model, given: model.map("coin", given=given),
        lambda model, given: model.sample(10, given=given),
        lambda model, given: model.explain("P(coin)", given=given),
        lambda model, given: model.predict("coin", {name: [0, state] for name, state in given.items()}),
    ],
)
def test_impossible_evidence_is_reported_whatever_is_asked(lamp, ask):
    for _ in range(3):
        with pytest.raises(ImpossibleEvidence):
            ask(lamp, {"blown": 1, "lit": 1})


def test_underflow_is_not_impossible_evidence():
    model, given = hub(50, [1e-8, 1.02e-8]), {f"c{i}": 1 for i in range(50)}
    assert model.query("hub", given=given).probs[0] == close(0.270886131, 1e-9)
    assert model.marginals(given=given)["hub"].probs[0] == close(0.270886131, 1e-9)
    assert model.predict("hub", {name: [1] for name in given}).probs[0, 0] == close(0.270886131, 1e-9)
    assert model.log_evidence(given=given) == close(-920.421128)


def test_marginal_map_is_not_read_off_the_joint_map():
    model = plates.parse(
        "A : {0, 1} ~ [0.4, 0.6]\nB ~ Categorical([[0.9, 0.05, 0.05], [0.2, 0.35, 0.45]][A])"
    )
    joint, marginal = model.map(), model.map("A")
    assert (dict(joint), math.exp(joint.log_prob)) == ({"A": 0, "B": 0}, close(0.36))
    assert (dict(marginal), math.exp(marginal.log_prob)) == ({"A": 1}, close(0.6))


def test_a_tie_in_map_gives_one_of_the_tied_assignments():
    answers = [binary(a=("", 0.5), b=("", 0.5)).query("map(* | a != b)") for _ in range(3)]
    assert answers[0]["a"] != answers[0]["b"]
    assert all(dict(answer) == dict(answers[0]) for answer in answers)


def test_an_observed_target_is_a_point_mass(lamp):
    assert lamp.query("P(lit | lit = 1)").probs.tolist() == [0, 1]


def test_disconnected_graph(lamp):
    assert lamp.query("P(coin = 1 | lit = 1)") == close(0.7)
    assert lamp.query("P(lit, coin)").probs[1, 1] == close(0.5985)


def test_more_variables_than_an_array_has_axes():
    chain = binary(x1=("", 1.0), **{f"x{i}": (f"x{i - 1}", [0.01, 0.99]) for i in range(2, 101)})
    assert chain.query("x100").probs[1] == close(0.567663039, 1e-9)
    given = {f"c{i}": 1 for i in range(70)}
    assert hub(70, [0.5, 0.51]).query("hub", given=given).probs[0] == close(0.200017673, 1e-9)


def test_everything_does_not_build_the_joint():
    names, probs = [f"v{i}" for i in range(30)], [0.4, 0.3, 0.15, 0.1, 0.05]
    model = plates.parse("\n".join(f"{name} ~ Categorical({probs})" for name in names))
    np.testing.assert_allclose([marginal.probs for marginal in model.marginals().values()], [probs] * 30)
    best = model.map()
    assert set(best.values()) == {0} and best.log_prob == close(30 * math.log(0.4))
    with pytest.raises(TooLarge, match=r"9\.3e20"):
        model.query(f"P({', '.join(names)})", method="exact")


def test_a_tree_needs_only_small_tables():
    lines = [f"var c{i} : {{0, 1}}; factor f{i} = [[0.5, 0.5], [0.49, 0.51]][hub, c{i}]" for i in range(70)]
    model = plates.parse("\n".join(["var hub : {0, 1}; factor prior = [0.5, 0.5][hub]", *lines]))
    assert model.query("P(c1 | c0 = 1)").probs[1] == close(0.505049505, 1e-9)
    assert model.explain("P(c1 | c0 = 1)").largest == 4
    assert model.explain("P(c1 | c0 = 1)", order=["hub"]).largest == 2**70


def test_a_wide_grid_is_refused_with_its_size():
    with pytest.raises(TooLarge, match=r"\(2\^4[0-2]\)") as caught:
        grid(40).query("x0_0", method="exact")
    assert len(caught.value.variables) >= 40


def test_loops_are_not_approximated():
    model = binary(
        A=("", 0.4), B=("A", [0.1, 0.9]), C=("A", [0.15, 0.8]), D=("B C", [0.95, 0.05, 0.05, 0.95])
    )
    assert model.query("P(D = 1)") == close(0.7376)
    assert model.query("P(A = 1 | D = 1)") == close(0.388286)
    assert model.sample(100_000, seed=0)["D"].mean() == close(0.7376, 0.006)


def test_a_blank_is_summed_out():
    model = binary(Z=("", 0.7), X=("Z", [0.2, 0.6]))
    assert model.log_evidence(given={"Z": None, "X": 1}) == close(math.log(0.48))
    assert model.predict("X", {"Z": [None, 1]}).probs[:, 1] == close([0.48, 0.6])


def test_soft_evidence_is_a_likelihood_and_leaves_no_trace():
    model = binary(X=("", 0.1), Y=("X", [0.1, 0.7]))
    assert model.query("P(X | X ~ [0.2, 0.8])").probs[1] == close(0.307692)
    queries = ["P(Y | X ~ [0.2, 0.8])", "P(Y | X ~ [0.2, 0.8])", "P(Y)", "P(Y | X ~ [1, 0])"]
    assert [model.query(query).probs[1] for query in queries] == close([0.284615, 0.284615, 0.16, 0.1])


def test_evidence_survives_an_intervention():
    model = binary(U=("", 0.4), X=("U", [0.2, 0.9]), Y=("U X", [0.1, 0.5, 0.4, 0.8]), W=("Y", [0.3, 0.85]))
    queries = ["P(Y | X = 1)", "P(Y | do(X = 1))", "P(Y | do(X = 1), W = 1)", "P(Y | X = 1)"]
    assert [model.query(query).probs[1] for query in queries] == close([0.725, 0.62, 0.822153, 0.725])


def test_explaining_away():
    model = binary(A=("", 0.3), B=("", 0.2), C=("A B", [0.05, 0.7, 0.8, 0.95]), D=("C", [0.1, 0.9]))
    assert [bool(model.query(f"independent(A, B{given})")) for given in ("", " | C", " | D")] == [
        True,
        False,
        False,
    ]
    assert model.query("P(A | D = 1)").probs[1] == close(0.573)
    assert model.query("P(A | D = 1, B = 1)").probs[1] == close(0.358333)
