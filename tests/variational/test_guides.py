"""The `guide` statement, and gradient fits against exact likelihoods and posteriors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import plates
from plates import limits
from plates.errors import FitError, LimitError, ModelError, NotConverged, QueryError
from plates.methods.variational.gradients.adam import Adam
from tests.diagram.pictures import picture

VAE = Path(__file__).parents[2] / "examples" / "vae.plate"
PPCA = """
const K = 2
param W : real[D, K]; param b : real[D]; param sigma
plate n in N { z[n] : real[K] ~ Normal(0, 1); observed x[n] : real[D] ~ Normal(W @ z[n] + b, sigma) }
"""
ENCODER = (
    "param E : real[K, D]; param c : real[K]; param s : positive[K]; guide z[n] ~ Normal(E @ x[n] + c, s)"
)
LOGISTIC = """
a ~ Normal(0, 30); b ~ Normal(0, 1)
plate n in N { input x[n]; observed y[n] ~ Bernoulli(sigmoid(a + b * x[n])) }
"""


def points(rows):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 2)) @ rng.normal(size=(2, 5)) + rng.normal(7, 0.5, (rows, 5))


def ppca_log_likelihood(x):
    """Tipping and Bishop's closed form, for two latent dimensions."""
    heights = np.linalg.eigvalsh(np.cov(x.T, bias=True))
    heights[:-2] = heights[:-2].mean()
    return -len(x) / 2 * (np.log(2 * np.pi * heights) + 1).sum()


@pytest.mark.parametrize(
    ("guide", "rows", "scale"),
    [
        (ENCODER, 80, 1),
        (ENCODER, 600, 1e4),
        (ENCODER, 600, 1e-3),
        (ENCODER.replace("s : positive", "s : cov").replace("~ Normal", "~ MvNormal"), 80, 1),
        ("guide mean_field", 80, 1),
        ("", 80, 1),
    ],
)
def test_a_linear_decoder_reaches_the_likelihood_of_ppca(guide, rows, scale):
    x = scale * points(rows)
    fit = plates.parse(PPCA + guide).observe(x=x).fit("variational")
    assert fit.converged and fit.method == "variational"
    assert -1e-6 < ppca_log_likelihood(x) - fit.elbo < 0.05


def streamed(model, columns, folder, monkeypatch):
    table = pd.DataFrame(columns)
    table.to_parquet(folder / "rows.parquet", row_group_size=len(table) // 3)
    monkeypatch.setattr(limits, "table_bytes", 8 * table.size - 1)
    monkeypatch.setattr("plates.data.streaming.stream.PIECES_IN_LIMIT", 2)
    found = model.observe(folder / "rows.parquet")
    assert found.bound.stream
    return found


@pytest.mark.parametrize("pool", [2**21, 10_000])
def test_streamed_rows_with_a_guide(pool, tmp_path, monkeypatch):
    monkeypatch.setattr("plates.methods.variational.gradients.batches._POOL_CELLS", pool)
    x, model = points(12_000), plates.parse(PPCA + ENCODER + "\ndata x = columns[x0:x4]")
    fit = streamed(model, {f"x{n}": own for n, own in enumerate(x.T)}, tmp_path, monkeypatch).fit()
    assert fit.observations == len(x) and 0 < ppca_log_likelihood(x) - fit.elbo < 0.005 * len(x)


def test_streamed_rows_with_automatic_guides(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    model = plates.parse(
        "param m; param s; plate n in N { u[n] ~ Normal(m, s); observed y[n] ~ Poisson(exp(u[n])) }"
    )
    columns = {"y": rng.poisson(np.exp(rng.normal(2, 0.6, 2500)))}
    exact = model.observe(columns).fit("laplace")
    fit = streamed(model, columns, tmp_path, monkeypatch).fit("variational")
    assert fit.params == pytest.approx(exact.params, abs=0.02) and 0 < exact.log_likelihood - fit.elbo < 30


@pytest.fixture(scope="module")
def trained():
    return plates.load(VAE).fit()


def decoded(params, z):
    return np.tanh(z @ params["W1"].T + params["b1"]) @ params["W2"].T + params["b2"]


def test_the_autoencoder_bends_and_its_bound_is_a_bound(trained):
    x, z = plates.load(VAE).bound.values["x"].array, np.arange(-6, 6, 0.002)
    logs = stats.norm.logpdf(x[:, None], decoded(trained.params, z[:, None]), trained.params["sigma"]).sum(
        axis=2
    )
    exact = (logsumexp(logs + stats.norm.logpdf(z), axis=1) + np.log(0.002)).sum()
    assert trained.params["sigma"] == pytest.approx(0.1, abs=0.03)
    assert exact - 10 < trained.elbo < exact
    found = trained.model.log_evidence(seed=0)
    assert found.method == "importance" and abs(found - exact) < 4 * found.error < 3
    assert "log likelihood ≥" in repr(trained)
    assert repr(trained.model.log_evidence(method="variational")).startswith("log_evidence() ≥")


def test_a_saved_autoencoder_encodes_and_generates(trained, tmp_path):
    trained.model.forget().save(tmp_path / "trained.plate")
    loaded, p, rows = plates.load(tmp_path / "trained.plate"), trained.params, np.array([[0, 2], [-1.4, 1.4]])
    codes, hidden = loaded.predict("z", {"x": rows}), np.tanh(rows @ p["E1"].T + p["c1"])
    assert codes.mean == pytest.approx(hidden @ p["Em"].T) and codes.sd == pytest.approx(
        np.exp(hidden @ p["Es"].T)
    )
    assert codes.method == "variational" and np.isnan(codes.error).all() and "error is unknown" in repr(codes)
    assert decoded(p, codes.mean) == pytest.approx(rows, abs=0.15)
    radii = np.hypot(*loaded.set(N=500).simulate(seed=0)["x"].T)
    assert np.median(abs(radii - 2)) < 0.15


def test_a_seed_fixes_the_fit():
    model = plates.parse(PPCA + ENCODER).observe(x=points(400))
    first, same, other = (model.fit(seed=seed, max_iter=2) for seed in (1, 1, 2))
    assert first.elbo == same.elbo != other.elbo and not first.converged


def test_automatic_guides_against_quadrature():
    rng = np.random.default_rng(0)
    x = rng.normal(100, 10, 200)
    model = plates.parse(LOGISTIC).observe(x=x, y=(rng.random(200) < expit((x - 100) / 8)) * 1)
    exact, total = model.query("P(b)", method="quadrature"), model.log_evidence(method="quadrature")
    full, plain = (
        own.query("P(b)", method="variational", seed=0) for own in (model, model.extend("guide mean_field"))
    )
    assert (full.mean, full.sd) == pytest.approx((exact.mean, exact.sd), rel=0.04)
    assert plain.mean == pytest.approx(exact.mean, rel=0.02) and plain.sd < exact.sd / 5
    assert total - 0.05 < model.log_evidence(method="variational") < total
    assert model.extend("guide mean_field").query("P(b)", seed=0).method != "variational"


def test_what_can_be_eliminated_still_is():
    model = plates.parse("""
        mu ~ Normal(0, 5); tau ~ HalfCauchy(5)
        plate j in J { input s[j]; theta[j] ~ Normal(mu, tau); observed y[j] ~ Normal(theta[j], s[j]) }
    """).observe(y=[25, 9, -4, 6, 0, 2, 17, 11], s=[15, 10, 16, 11, 9, 11, 10, 18])
    bound = model.log_evidence(method="variational")
    assert "mu, theta summed out" in bound.notes[0] and 0 < model.log_evidence() - bound < 0.2
    assert model.query("P(theta)", method="variational", seed=0).mean == pytest.approx(
        model.query("P(theta)").mean, abs=0.3
    )


def test_a_beta_guide_becomes_the_posterior():
    fit = plates.parse("""
        param a : positive; param b : positive; theta ~ Beta(2, 2); guide theta ~ Beta(a, b)
        plate n in N { observed x[n] ~ Bernoulli(theta) }; data x = [1, 1, 0, 1, 1, 1, 0, 1, 0, 1]
    """).fit()
    assert (fit.params["a"], fit.params["b"]) == pytest.approx((9, 5), rel=0.03)


def test_a_finite_guide_becomes_the_responsibilities():
    rng = np.random.default_rng(0)
    text = (
        "param m : real[2]; param p; plate n in N { z[n] ~ Bernoulli(p); observed y[n] ~ Normal(m[z[n]], 1) }"
    )
    model = plates.parse(text).observe(y=rng.normal(4 * (rng.random(200) < 0.3), 1))
    fit = model.extend("param a; param c; guide z[n] ~ Bernoulli(sigmoid(a * y[n] + c))").fit()
    assert 0 < model.fit().log_likelihood - fit.elbo < 0.2
    assert fit.params["a"] == pytest.approx(np.diff(fit.params["m"])[0], rel=0.1)


def test_a_guide_reads_another_and_a_model_without_plates_takes_rows():
    y = np.random.default_rng(0).normal(3, 2, 100)
    fit = (
        plates.parse("""
        param m; param s; param A : real[5]; param t : positive[2]
        u ~ Normal(m, 1); v ~ Normal(u, 1); observed y ~ Normal(v, s)
        guide v ~ Normal(A[0] * u + A[1] * y + A[2], t[0]); guide u ~ Normal(A[3] * y + A[4], t[1])
    """)
        .observe({"y": y})
        .fit()
    )
    assert 0 <= stats.norm.logpdf(y, y.mean(), y.std()).sum() - fit.elbo < 0.05


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("guide q ~ Normal(0, 1)", "'q' is not declared"),
        ("guide y[n] ~ Normal(0, 1)", "only a latent variable"),
        ("guide z ~ Normal(0, 1)", r"write 'guide z\[n\] ~ …'"),
        ("guide z[n] ~ Normal(s, 1)", "reads s, which is neither data nor guided"),
        ("guide z[n] ~ Normal(z[n], 1)", "reads its own variable"),
        ("guide s ~ Normal(0, 1)", "positive"),
        ("guide z[n] ~ Flat()", "cannot be drawn from"),
        ("guide z[n] ~ Normal(0, 1); guide z[n] ~ Normal(1, 1)", "two guides"),
        ("guide meanfield", "mean_field"),
    ],
)
def test_faulty_guides(statement, message):
    with pytest.raises(ModelError, match=message):
        plates.parse(
            "s ~ HalfNormal(1); plate n in N { z[n] ~ Normal(0, s); observed y[n] ~ Normal(z[n], 1) }\n"
            + statement
        )


def test_refusals():
    x = points(600)
    with pytest.raises(LimitError, match="full-rank guide is for at most"):
        plates.parse(PPCA + "guide full_rank").observe(x=x).fit()
    x[3, 1] = np.nan
    with pytest.raises(QueryError, match="reads x, which lacks data"):
        plates.parse(PPCA + ENCODER).observe(x=x).fit()
    text = "param m; u ~ Uniform(0, 1e-3); guide u ~ LogNormal(m, 9); observed y ~ Normal(u, 1); data y = 1"
    with pytest.raises(FitError, match="guide draws values"):
        plates.parse(text.replace("u ~ Uniform", "u : positive ~ Uniform")).fit()


def test_a_guide_is_told_drawn_and_saved_and_its_word_is_free():
    model = plates.parse(PPCA).extend(ENCODER)
    assert "To approximate its posterior, draw z[n]" in model.story()
    assert plates.parse(model.text).program.guides.keys() == {"z"}
    assert {("E", "z"), ("x", "z"), ("z", "x")} <= set(picture(model.text).edges)
    assert plates.parse("guide ~ Bernoulli(0.3)").query("P(guide)")[1] == pytest.approx(0.3)


def test_a_let_of_guided_latents_is_encoded_and_a_row_with_blanks_is_sampled(trained):
    model = trained.model.extend("plate n in N { let mean[n] = W2 @ tanh(W1 @ z[n] + b1) + b2 }")
    found = model.predict("mean", {"x": [[0, 2]]}, seed=0)
    assert found.method == "variational" and found.mean[0] == pytest.approx([0, 2], abs=0.15)
    found = model.predict("mean", {"x": [[0, None]]}, seed=0)
    assert found.method != "variational" and found.mean[0] == pytest.approx([0, 2], abs=0.15)


def test_a_written_guide_does_not_ignore_a_condition(trained):
    with pytest.raises(NotConverged, match="cannot follow a condition"):
        trained.model.query("P(z[0] | z[0][0] > 0)", method="variational")


def test_an_interrupted_fit_gives_what_it_has(monkeypatch):
    model, window, calls = plates.parse(PPCA + ENCODER).observe(x=points(400)), Adam._window, iter(range(9))
    expected = model.fit(max_iter=2)

    def interrupting(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return window(*arguments)

    monkeypatch.setattr(Adam, "_window", interrupting)
    fit = model.fit()
    assert not fit.converged and "interrupted" in fit.notes[-1] and fit.elbo == expected.elbo


def test_the_units_of_each_column_do_not_matter():
    model = plates.parse(PPCA.replace("param sigma", "param sigma : positive[D]") + ENCODER)
    x, units = points(400), np.array([1e-3, 1, 1e4, 0.1, 1])
    plain, scaled = (model.observe(x=own).fit(max_iter=2).elbo for own in (x, x * units))
    assert scaled + len(x) * np.log(units).sum() == pytest.approx(plain, abs=0.01)


def test_correlated_topics_are_fitted_by_the_bound():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(60, 0.1), 2)
    counts = rng.multinomial(40, softmax(rng.normal(0, 2, (100, 2)), axis=1) @ truth)
    text = """param phi : simplex[2, V]
        plate d in D { eta[d] : real[2] ~ Normal(0, 2); observed c[d] ~ Multinomial(40, softmax(eta[d]) @ phi) }"""
    fit = plates.parse(text).observe(c=counts).fit()
    assert fit.method == "variational"
    assert min(abs(fit.params["phi"][::step] - truth).sum() for step in (1, -1)) < 0.4
