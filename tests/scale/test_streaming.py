"""A streamed table gives what the same rows give in memory."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import plates
from plates import limits
from plates.__main__ import main
from plates.data.reading.parquet import Piece
from plates.errors import DataError, FormatError, ImpossibleEvidence, LimitError, QueryError
from plates.queries import summarising
from plates.runtime import workers
from tests.scale.tables import GROUPS, MIXTURE, assert_same_fit, clusters, counties

RNG = np.random.default_rng(0)
COUNT = 600
X, BITS = RNG.normal(3, 2, COUNT), RNG.integers(2, size=COUNT)
GAPPY = np.where(RNG.random(COUNT) < 0.2, np.nan, X)
ROWS = RNG.normal(size=(COUNT, 1)) * [2.0, 1.0, -1.0] + RNG.normal(size=(COUNT, 3))
WORDS = {
    "rain": RNG.choice(["yes", "no"], COUNT).tolist(),
    "grass": RNG.choice(["wet", "dry"], COUNT).tolist(),
}
NETWORK = "rain : {yes, no} ~ [0.2, 0.8]\ngrass : {wet, dry} ~ [[1, 0], [0.3, 0.7]][rain]"
COIN = "theta ~ Beta(2, 2)\nplate n in N { observed x[n] ~ Bernoulli(theta) }"
CHAIN = """param A : simplex[2, 2]; param m : real[2]
plate t in T { z[t] ~ Categorical([0.5, 0.5]) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Normal(m[z[t]], 1) }"""

FITS = {
    "mixture": (MIXTURE, clusters(3_000)),
    "labels": (
        """plate j in J { param a[j] : real }; param b; param s : positive
        plate n in N { input county[n] : index[J]; input u[n]; observed y[n] ~ Normal(a[county[n]] + b * u[n], s) }""",
        counties(COUNT),
    ),
    "long table": (
        "plate county in J { param a[county]; plate n in N[county] { observed y[county, n] ~ Normal(a[county], 1) } }",
        counties(COUNT),
    ),
    "lists": (
        """param w : real[D] = [1, 1, -1]; param m : real[D]; param s : positive
        plate n in N { z[n] ~ Normal(0, 1); observed x[n] : real[D] ~ Normal(w * z[n] + m, s) }""",
        {"x": ROWS.tolist()},
    ),
    "gradient": (
        "param w; param c; plate n in N { input u[n]; observed y[n] ~ Bernoulli(sigmoid(w * u[n] + c)) }",
        {"u": X, "y": BITS.astype(bool), "n": np.arange(COUNT) + 5},
    ),
    "prior and blanks": (
        "param m ~ Normal(0, 0.1); plate n in N { observed x[n] ~ Normal(m, 2) }",
        {"x": GAPPY},
    ),
    "no plates": ("rain : {yes, no} ~ table()\ngrass : {wet, dry} ~ table(rain)", WORDS),
}
QUERIES = {
    "beta": (COIN, {"x": BITS}, ["P(theta)", "P(theta > 0.5)", "log_evidence(theta = 0.3)"]),
    "groups": (GROUPS, counties(COUNT), ["P(effect)", "P(mu | b = 0.2)", 'E(effect["Cook"] - b)']),
    "vector": (
        "w : real[D] ~ Normal(0, 5); plate n in N { input x[n] : real[D]; observed y[n] ~ Normal(w @ x[n], 1) }",
        {"x": ROWS.tolist(), "y": GAPPY},
        ["P(w)"],
    ),
    "precision": (
        """tau ~ Gamma(2, 1); m ~ Normal(0, precision=0.1 * tau)
        plate n in N { observed x[n] ~ Normal(m, precision=tau) }""",
        {"x": X},
        ["P(m)", "P(tau)"],
    ),
    "dirichlet": (
        "p : simplex[V] ~ Dirichlet(1); plate n in N { observed county[n] ~ Categorical(p) }",
        counties(COUNT),
        ["P(p)"],
    ),
    "local gaussian": (
        "m ~ Normal(0, 5); plate n in N { z[n] ~ Normal(m, 1); observed x[n] ~ Normal(z[n], 2) }",
        {"x": GAPPY},
        ["P(m)"],
    ),
    "local finite": (
        """c ~ Bernoulli(0.5)
        plate n in N { z[n] ~ Bernoulli(0.5 + 0.01 * c); observed x[n] ~ Normal(2 + 2 * z[n], 2) }""",
        {"x": X},
        ["P(c)", "P(c | c ~ [0.1, 0.9])"],
    ),
    "switch": (
        "c ~ Bernoulli(0.5); t ~ Beta(1, 1); plate n in N { observed x[n] ~ Bernoulli(t) if c else Bernoulli(0.5) }",
        {"x": BITS},
        ["P(c)", "P(t)"],
    ),
    "factors": (
        "c ~ Bernoulli(0.5); plate n in N { observed var x[n] : {0, 1}; factor f[n] = 1 + 0.05 * c * x[n] }",
        {"x": BITS},
        ["P(c)", "log_z()"],
    ),
    "no plates": (
        "rain : {yes, no} ~ [0.2, 0.8]\ngrass : {wet, dry} ~ [[0.9, 0.1], [0.3, 0.7]][rain]",
        WORDS,
        [],
    ),
}


def both(text, columns, large):
    model = plates.parse(text)
    streamed = model.observe(large(columns))
    assert streamed.bound.stream is not None
    return streamed, model.observe(columns)


@pytest.mark.parametrize("case", FITS)
def test_fit(case, large):
    streamed, held = (model.fit(restarts=2, seed=1) for model in both(*FITS[case], large))
    assert streamed.converged
    assert_same_fit(streamed, held, 1e-4)
    for name, errors in held.se.items():
        np.testing.assert_allclose(streamed.se[name], errors, rtol=1e-2)
    assert streamed.model.program.labels == held.model.program.labels


def test_plain_updates_agree_to_rounding(large):
    start = {"pi": [0.3, 0.3, 0.4], "mu": [[0, 0], [3, -2], [7, 1]], "Sigma": [np.eye(2)] * 3}
    fits = (
        m.set(start).fit("em", restarts=1, max_iter=3, tol=0) for m in both(MIXTURE, clusters(900), large)
    )
    assert_same_fit(*fits, 1e-11)


@pytest.mark.parametrize("case", QUERIES)
def test_queries_of_globals(case, large):
    text, columns, queries = QUERIES[case]
    streamed, held = both(text, columns, large)
    for query in [*queries, "log_evidence()"]:
        found, expected = streamed.query(query), held.query(query)
        assert found.method == "exact"
        if isinstance(expected, float):
            assert found == pytest.approx(expected, rel=1e-9)
        else:
            np.testing.assert_allclose([found.mean, found.sd], [expected.mean, expected.sd], rtol=1e-8)
            assert found.labels == expected.labels
            assert "600 rows" in found.given


@pytest.mark.parametrize(
    "text",
    [
        "m ~ Normal(0, 5); s ~ HalfNormal(3); plate n in N { z[n] ~ Normal(m, 1); observed x[n] ~ Normal(z[n], s) }",
        "m ~ Cauchy(0, 1); plate n in N { observed x[n] ~ StudentT(4, m, 2) }",
    ],
)
def test_quadrature_over_globals(text, large, monkeypatch):
    monkeypatch.setattr(summarising, "_CHUNK_CELLS", 4_000)
    model = plates.parse(text)
    found, expected = model.observe(large({"x": X}, parts=1)).query("m"), model.observe(x=X).query("m")
    assert found.method == "quadrature"
    np.testing.assert_allclose([found.mean, found.sd], [expected.mean, expected.sd], rtol=1e-6)


def test_sums_by_a_tree_and_a_piece_of_one_row(large, monkeypatch):
    monkeypatch.setattr(workers, "_FAN", 2)
    text, columns = QUERIES["local finite"][0], {"x": X[:7]}
    folder = large(columns, parts=7)
    monkeypatch.setattr(limits, "table_bytes", 8)
    model = plates.parse(text)
    assert model.observe(folder).log_evidence() == pytest.approx(model.observe(columns).log_evidence())


def test_map_and_marginals(large):
    streamed, held = both(COIN, {"x": BITS}, large)
    assert streamed.map()["theta"] == pytest.approx(held.map()["theta"])
    assert streamed.marginals()["theta"].params == {"a": 2 + BITS.sum(), "b": 2 + COUNT - BITS.sum()}


def test_parts_that_differ_in_their_columns(tmp_path, large):
    folder = large({"x": X}, parts=1)
    for year, columns in (2020, {"x": [1, 2]}), (2021, {"other": [5.0]}):
        pq.write_table(pa.table(columns), folder / f"part-{year}.parquet")
    model = plates.parse("m ~ Normal(0, 5); plate n in N { observed x[n] ~ Normal(m, 1) }")
    assert model.observe(folder).log_evidence() == pytest.approx(model.observe(x=[*X, 1, 2]).log_evidence())


@pytest.mark.parametrize("suffix", ["csv", "parquet", "tsv.gz"])
def test_predictions_are_written_piece_by_piece(suffix, large, tmp_path):
    fitted = plates.parse(MIXTURE).observe(clusters(300)).fit(restarts=1).model
    columns, path = clusters(200, seed=1), tmp_path / f"out.{suffix}"
    written = fitted.write_predictions("z", large(columns), path)
    found = pd.read_parquet(path) if suffix == "parquet" else pd.read_csv(path, sep=None, engine="python")
    assert written.rows == 200
    pd.testing.assert_frame_equal(found, fitted.predict("z", columns).to_frame(), check_dtype=False)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (
            "plate n in N { input t[n] : int; observed y[n] ~ Binomial(t[n], 0.5) }",
            {"t": np.arange(30) // 10 + 1},
        ),
        ("y ~ Bernoulli(0.5); observed x ~ Normal(y, 1)", {"x": X[:30]}),
        (
            "plate n in N { y[n] ~ Bernoulli(0.5); observed x[n] ~ Normal(y[n], 1) }",
            {"x": X[:4], "n": list("pqrs")},
        ),
    ],
)
def test_pieces_of_predictions_make_one_table(text, columns, large, tmp_path):
    model = plates.parse(text)
    model.write_predictions("y", large(columns), tmp_path / "y.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "y.csv"), model.predict("y", columns).to_frame())


def test_predictions_given_a_streamed_table(large, tmp_path):
    streamed, held = both(GROUPS, counties(COUNT), large)
    rows = {"county": ["Cook", "Lake", "Pine"], "u": [1.0, 0.0, -2.0]}
    found, expected = streamed.predict("y", rows), held.predict("y", rows)
    np.testing.assert_allclose([found.mean, found.sd], [expected.mean, expected.sd], rtol=1e-9)
    streamed.write_predictions("y", tmp_path / "parts", tmp_path / "y.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "y.csv"), held.predict("y", counties(COUNT)).to_frame()
    )


def test_rows_that_inform_a_global_do_not_lose_the_streamed_table(large):
    streamed, held = both(QUERIES["local gaussian"][0], {"x": X}, large)
    np.testing.assert_allclose(*(model.predict("z", {"x": [0.0, 9.0]}).mean for model in (streamed, held)))


def test_a_failed_prediction_names_its_row_and_writes_nothing(large, tmp_path):
    model = plates.parse(NETWORK + "\nslip ~ Bernoulli(0.1)")
    folder = large({"rain": ["yes"] * 40, "grass": ["wet"] * 34 + ["dry"] + ["wet"] * 5})
    with pytest.raises(ImpossibleEvidence, match="row 35 "):
        model.write_predictions("slip", folder, tmp_path / "out.csv")
    with pytest.raises(FormatError, match="piece by piece"):
        model.write_predictions("slip", folder, tmp_path / "out.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["parts"]


def test_errors_count_rows_from_the_start_of_the_table(large):
    model = plates.parse(COIN).observe(large({"x": np.where(np.arange(COUNT) == 432, 7, BITS)}))
    with pytest.raises(DataError, match="row 433, column x"):
        model.query("P(theta)")


def test_a_file_that_changes_is_noticed(large):
    model = plates.parse(COIN).observe(folder := large({"x": BITS}))
    model.query("P(theta)")
    pq.write_table(pa.table({"x": [1]}), folder / "part-1.parquet")
    with pytest.raises(FormatError, match="has changed"):
        model.log_evidence({"theta": 0.5})


@pytest.mark.parametrize(
    ("text", "work", "message"),
    [
        (CHAIN, lambda model: model.fit(), "looks back along the plate t, which makes it a chain"),
        (QUERIES["local finite"][0], lambda model: model.query("P(z)"), "each row has its own z"),
        (QUERIES["local finite"][0], lambda model: model.marginals(), "each row has its own z"),
        (QUERIES["local finite"][0], lambda model: model.query("c", method="gibbs"), "gibbs cannot stream"),
        (QUERIES["local finite"][0], lambda model: model.sample(), "sample needs every row"),
        (QUERIES["local finite"][0], lambda model: model.simulate(), "simulate needs every row"),
        (QUERIES["local finite"][0], lambda model: model.explain("c"), "explain needs every row"),
        (
            "param s; m ~ Normal(0, 1); plate n in N { x[n] ~ Normal(m + s, 1) }",
            lambda m: m.fit(),
            "m is not one",
        ),
        ("m ~ Normal(0, 1); plate n in N { x[n] ~ Normal(m * n, 1) }", lambda m: m.query("m"), "position n"),
        (
            "m : real[5] ~ Cauchy(0, 1); plate n in N { x[n] ~ Cauchy(sum(m), 1) }",
            lambda m: m.query("m"),
            "no method that streams",
        ),
        (
            "m ~ Normal(0, 1); plate n in N { z[n] ~ Bernoulli(0.5); observed x[n] ~ Normal(m * z[n], 1) }",
            lambda model: model.query("m"),
            "summing out z leaves no closed form",
        ),
    ],
)
def test_what_cannot_be_streamed_says_why(text, work, message, large):
    with pytest.raises(LimitError, match=message):
        work(plates.parse(text).observe(large({"x": X})))


def test_the_number_of_rows_is_not_taken_for_zero(large):
    with pytest.raises(QueryError, match="600 in place of N"):
        plates.parse(COIN).observe(large({"x": BITS})).query("E(theta * N)")


def test_only_the_columns_that_are_read_count(large, monkeypatch):
    folder = large({"x": BITS, "a": X, "b": X})
    monkeypatch.setattr(limits, "table_bytes", 8 * COUNT)
    assert plates.parse(COIN).observe(folder).bound.stream is None


@pytest.mark.parametrize(("text", "columns"), [(GROUPS, counties(50)), (CHAIN, {"x": X}), (NETWORK, WORDS)])
def test_drawing_and_saving_read_no_rows(text, columns, large, tmp_path, monkeypatch):
    monkeypatch.delattr(Piece, "_load")
    streamed, held = both(text, columns, large)
    assert streamed.render().content == held.render().content
    assert streamed.render(view="unrolled").content
    streamed.save(tmp_path / "saved.plate", tables=True)
    assert plates.load(tmp_path / "saved.plate").render().content == held.render().content


def test_command_line(large, tmp_path, monkeypatch, capsys):
    folder = large(clusters(900))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.plate").write_text(MIXTURE)
    assert main(["fit", "m.plate", "--data", str(folder), "--restarts", "1", "-o", "fitted.plate"]) == 0
    assert main(["query", "fitted.plate", "log_evidence()"]) == 0
    assert main(["predict", "fitted.plate", "z", "--rows", str(folder), "-o", "z.parquet"]) == 0
    assert "wrote z.parquet: 900 rows" in capsys.readouterr().err
    assert pd.read_parquet("z.parquet")["n"].tolist() == list(range(900))
    assert main(["predict", "fitted.plate", "z", "--rows", str(folder)]) == 1
    assert "use -o" in capsys.readouterr().err
