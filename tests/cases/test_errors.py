"""A stated error covers the truth, even where most draws or nodes would never see what matters."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import plates
from plates.errors import NotConverged


def ask(text, query, **options):
    return plates.parse(text).query(query, seed=0, **options)


LOSS = "loss ~ Gamma(100, 1e-5)"
BEHIND_DATA = f"r ~ Gamma(2, 2e6); observed y ~ Poisson(1e6 * r); data y = 1; n ~ Poisson(r); {LOSS}"
UNDER_DATA = f"b ~ Bernoulli(1e-6); {LOSS}; observed y ~ Normal(b, 1); data y = 0.5"


@pytest.mark.parametrize(
    ("text", "query", "expected", "method"),
    [
        (f"n ~ Poisson(1e-5); {LOSS}", "E(n * loss)", 100, "auto"),
        (f"n ~ Poisson(1e-5); {LOSS}; x ~ Normal(0, 1); let cost = n * loss + x", "E(cost)", 100, "auto"),
        (f"up ~ Binomial(5, 0.999999); {LOSS}", "E((5 - up) * loss)", 50, "auto"),
        ("z ~ [0.9999999, 1e-7]; y ~ Normal(1e9 * z, 1)", "E(abs(y))", 100 + math.sqrt(2 / math.pi), "auto"),
        ("plate i in 20 { n[i] ~ Bernoulli(1e-7); c[i] ~ LogNormal(15, 1) }", "E(n @ c)", 10.7794, "auto"),
        *(
            (BEHIND_DATA, "E(n * loss)", 10, method)
            for method in ("auto", "ancestral", "importance", "gibbs")
        ),
        (UNDER_DATA, "E(b * loss)", 10, "auto"),
        (f"{LOSS}; plate i in 3 {{ fails[i] ~ Bernoulli(0.002) }}", "E(loss * prod(fails))", 0.08, "auto"),
        (f"n ~ Poisson(0.001); {LOSS}", "E(loss * (n >= 3))", 1e7 * stats.poisson.sf(2, 0.001), "auto"),
    ],
)
def test_rare_states_are_visited(text, query, expected, method):
    found = ask(text, query, method=method)
    assert found == pytest.approx(expected, abs=4 * found.error)
    assert found.error < 0.2 * expected


@pytest.mark.parametrize(
    ("text", "query", "expected", "method"),
    [
        ("x ~ Normal(0, 1)", "E(1e9 if x > 5 else 0)", 1e9 * stats.norm.sf(5), "auto"),
        ("x ~ Normal(0, 1)", "E(max(x - 5, 0))", stats.norm.pdf(5) - 5 * stats.norm.sf(5), "auto"),
        ("x ~ Normal(0, 1); w ~ Normal(0, 1)", "E(w + 1e9 * (x > 5))", 1e9 * stats.norm.sf(5), "auto"),
        (f"{LOSS}; plate i in 30 {{ fails[i] ~ Bernoulli(0.1) }}", "E(loss * prod(fails[0:6]))", 10, "auto"),
        (UNDER_DATA, "E(b * loss)", 10, "ancestral"),
        (UNDER_DATA + "; x ~ Normal(0, 1)", "E(b * loss + x)", 10, "gibbs"),
    ],
)
def test_the_error_covers_what_was_never_drawn(text, query, expected, method):
    found = ask(text, query, method=method)
    assert found == pytest.approx(expected, abs=found.error)


def test_a_grid_goes_deeper_while_nothing_changes():
    found = ask(
        "x ~ Normal(0, 1); observed y ~ Normal(x, 1e6); data y = 0",
        "E(1e20 * max(x - 9, 0))",
        method="quadrature",
    )
    assert found == pytest.approx(1e20 * (stats.norm.pdf(9) - 9 * stats.norm.sf(9)), abs=4 * found.error)


def test_what_cannot_vary_has_no_error():
    text = "s ~ HalfNormal(1); plate j in 2 { b[j] ~ Normal(0, s); let c[j] = 3 if j == 0 else b[j] }"
    assert ask(text, "P(c)").error[0] == 0


WIDE, TWO_SIDES = "x ~ Normal(0, 100); data y = 50; observed y ~", special.expit(-0.2)
DISCS = "(x - 5)^2 + z^2 < 0.1 or (x + 9)^2 + (z - 3)^2 < 0.1"


@pytest.mark.parametrize("method", ["auto", "importance"])
@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        (f"{WIDE} Uniform(abs(x - 20) - 0.5, abs(x - 20) + 0.5)", "P(x > 0)", TWO_SIDES),
        (f"{WIDE} Uniform(abs(x - 20) - 0.01, abs(x - 20) + 0.01)", "P(x > 0)", TWO_SIDES),
        (f"{WIDE} Normal(abs(x - 20), 0.001)", "P(x > 0)", TWO_SIDES),
        ("x ~ Uniform(0, 100)", "P(x > 50 | (x > 5 and x < 5.1) or (x > 90 and x < 90.3))", 0.75),
        ("x ~ Normal(0, 10); z ~ Normal(0, 10)", f"P(x > 0 | {DISCS})", special.expit(0.325)),
    ],
)
def test_separate_regions_are_all_found(text, query, expected, method):
    found = ask(text, query, method=method)
    assert found == pytest.approx(expected, abs=4 * found.error + 1e-4)


def test_a_support_too_small_to_survey_is_refused():
    with pytest.raises(NotConverged, match="trial values"):
        ask(f"{WIDE} Uniform(abs(x - 20) - 1e-4, abs(x - 20) + 1e-4)", "P(x > 0)", method="quadrature")


@pytest.mark.parametrize("method", ["gibbs", "importance", "nuts"])
def test_threads_get_what_each_would_alone(method):
    text = "m ~ Normal(0, 3); s ~ HalfNormal(2); plate n in N { observed y[n] ~ Laplace(m, s) }; data y = [1, 3, 2]"
    jobs = [("E(m)", 0), ("E(s)", 0), ("E(m)", 0), ("E(m)", 1)]
    alone = [plates.parse(text).query(query, method=method, seed=seed) for query, seed in jobs]
    model, interval = plates.parse(text), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(lambda job: model.query(job[0], method=method, seed=job[1]), jobs))
    finally:
        sys.setswitchinterval(interval)
    assert together == alone


@pytest.mark.parametrize("failure", [np.linalg.LinAlgError, FloatingPointError, OverflowError])
def test_a_numerical_failure_passes_to_the_next_method(monkeypatch, failure):
    def fail(*_):
        raise failure("out of range")

    text = "p ~ Beta(2, 2); observed y ~ Binomial(10, p); data y = 7"
    monkeypatch.setattr("plates.methods.exact.method.Exact.posteriors", fail)
    found = ask(text, "P(p)")
    assert found.method != "exact" and found.mean == pytest.approx(9 / 14, abs=4 * found.error + 1e-9)
    with pytest.raises(NotConverged, match="exact met numbers beyond"):
        ask(text, "P(p)", method="exact")


@pytest.mark.parametrize("link", ["sigmoid(b)", "1 / (1 + exp(-b))", "softmax([0, b])[1]"])
def test_a_skewed_chance_still_has_a_mean(link):
    text = f"b ~ Normal(-20, 4); let p = {link}; observed y ~ Laplace(b, 1e6); data y = 0"
    found, truth = ask(text, "P(p)", method="nuts"), stats.norm(-20, 4).expect(special.expit, lb=-60, ub=20)
    assert found.mean == pytest.approx(truth, abs=4 * found.error) and found.error < 0.01
