"""Which nodes and edges each view shows."""

from itertools import pairwise

import pytest

from plates.diagram.figure.figure import Annotation
from plates.diagram.figure.math_labels import label_for
from plates.errors import FormatError, QueryError
from tests.diagram.pictures import example, faults_of, picture

SUM = "a ~ Normal(0, 1); b ~ Normal(0, 1); let total = a + b; y ~ Normal(total, 1)\n"


def test_a_let_has_exactly_its_edges():
    assert picture(SUM).edges == [("a", "total"), ("b", "total"), ("total", "y")]


def test_roles_and_shapes():
    drawn = picture(
        """const K = 2; const s = 1; param w : real[K]
        plate n in N { input u[n] : index[K]; z[n] ~ Normal(w[u[n]], s); observed x[n] ~ Normal(z[n], 1) }
        var v : {0, 1}; factor f = 1 + v"""
    )
    assert {name: (drawn.roles[name], shape.tag) for name, shape in drawn.nodes.items()} == {
        "s": ("const", "rect"),
        "w": ("param", "rect"),
        "u": ("input", "rect"),
        "z": ("latent", "circle"),
        "x": ("observed", "circle"),
        "v": ("latent", "circle"),
        "f": ("factor", "rect"),
    }
    assert len({shape.half for shape in drawn.nodes.values() if shape.tag == "circle"}) == 1
    assert drawn.switches == []


def test_a_size_is_drawn_only_if_it_is_also_a_value():
    assert "K" not in picture("const K = 2; pi ~ Dirichlet(ones(K))").nodes
    assert "K" in picture("const K = 2; plate k in K { x[k] ~ Binomial(K, 0.5) }").nodes


def test_the_table_behind_a_variable_is_not_drawn():
    assert set(picture("a : {0, 1} ~ table(); b : {0, 1} ~ table(a)").nodes) == {"a", "b"}


def test_data_shades_a_variable_and_gaps_stay_white():
    text = "plate n in N { x[n] ~ Normal(0, 1) }; data x = [1, ?, 2]"
    assert picture(text).roles == {"x": "observed"}
    assert picture(text, view="unrolled").roles == {"x[0]": "observed", "x[1]": "latent", "x[2]": "observed"}


def test_a_switch_is_a_squiggle_and_a_table_is_not():
    assert picture(example("gaussian_mixture")).switches == [("z", "x")]
    assert picture(example("sprinkler")).switches == []


def test_a_chain_has_slices_and_no_cycle():
    drawn = picture(example("hmm"))
    chain = {(a, b) for a, b in drawn.edges if a[0] in "zp" and b[0] == "z"}
    path = ["pi", "z[t-2]", "z[t-1]", "z", "z[t+1]", "z[t+2]"]
    assert chain == set(pairwise(path))
    assert (set(drawn.dots), drawn.plates) == ({"z[t-2]", "z[t+2]"}, [])


@pytest.mark.parametrize(("lag", "edge"), [(2, ("y[t-1]", "y[t+1]")), (12, ("y[t-2]", "y"))])
def test_longer_lags(lag, edge):
    text = f"plate t in T {{ y[t] ~ Normal(0, 1) if t < {lag} else Normal(y[t-{lag}], 1) }}"
    assert edge in picture(text).edges
    assert faults_of(text) == []


def test_plates_inside_and_around_a_chain():
    text = """plate s in S { plate t in T {
      z[s, t] ~ p() if t == 0 else p(z[s, t-1])
      plate n in N { x[s, t, n] ~ p(z[s, t]) }
    } }"""
    assert sorted(index for index, _ in picture(text).plates) == ["n", "n", "n", "s"]
    assert faults_of(text) == []


def test_factor_view():
    drawn = picture(SUM, view="factor")
    assert [name for name, role in drawn.roles.items() if role == "factor"] == [
        f"factor({name})" for name in ("a", "b", "total", "y")
    ]
    assert all((drawn.roles[a] == "factor") != (drawn.roles[b] == "factor") for a, b in drawn.edges)


def test_undirected_view_marries_parents_and_joins_scopes():
    assert ("a", "b") in picture(SUM, view="undirected").edges
    cliques = picture("var a, b, c : {0, 1}; factor f = 1 + a * b * c", view="undirected")
    assert cliques.edges == [("a", "b"), ("a", "c"), ("b", "c")]


def test_unrolled_view_follows_guards_inputs_and_ragged_sizes():
    assert [edge for edge in picture(example("hmm"), view="unrolled").edges if edge[0] == "pi"] == [
        ("pi", "z[0]")
    ]
    groups = """plate j in 2 { a[j] ~ p() }
    plate n in N { input g[n] : index[2]; y[n] ~ p(a[g[n]]) }; data g = [1, 0, 1]; draw hide g"""
    assert picture(groups, view="unrolled").edges == [("a[0]", "y[1]"), ("a[1]", "y[0]"), ("a[1]", "y[2]")]
    ragged = "plate d in D { plate n in N[d] { observed w[d, n] ~ Poisson(1) } }; data w = [[1, 2], [3]]"
    assert set(picture(ragged, view="unrolled").nodes) == {"w[0, 0]", "w[0, 1]", "w[1, 0]"}


@pytest.mark.parametrize(
    ("size", "shown", "dots"), [("0", 0, 0), ("5", 5, 0), ("N", 3, 1), ("1000000", 3, 1)]
)
def test_unrolled_view_cuts_long_plates(size, shown, dots):
    drawn = picture(f"m ~ p(); plate n in {size} {{ x[n] ~ p(m) }}", view="unrolled")
    assert (len(drawn.nodes) - 1, len(drawn.dots)) == (shown, dots)


def test_edges_pass_through_what_is_hidden():
    assert picture(SUM + "draw hide total").edges == [("a", "y"), ("b", "y")]
    assert picture("var a, b : {0, 1}; factor f = 1 + a * b; draw hide f").edges == [("a", "b")]


def test_drawn_edges():
    assert picture(example("vae")).edges == [("E1", "z"), ("W1", "x"), ("x", "z"), ("z", "x")]
    assert faults_of("a ~ p(); draw a -> a dotted") == []


def test_around():
    chain = "a ~ p(); b ~ p(a); c ~ p(b); d ~ p(c); e ~ p(d)"
    assert set(picture(chain, around=["a", "e"]).nodes) == set("abde")
    assert set(picture(chain, around=["a"], depth=2).nodes) == set("abc")
    with pytest.raises(QueryError, match="did you mean total"):
        picture(SUM, around=["totl"])


def test_annotations_fit_inside_their_nodes():
    many = tuple((f"state {k}", 0.05) for k in range(20))
    annotations = {"rain": Annotation(bars=many), "grass": Annotation("0.64 ± 0.12")}
    assert faults_of(example("sprinkler"), annotations=annotations) == []
    titles = [
        title.text
        for title in picture(example("sprinkler"), annotations=annotations).root.findall("*/{*}title")
    ]
    assert titles[0].endswith("13 more 0.65")
    assert titles[2] == "grass 0.64 ± 0.12"


def test_an_empty_model():
    assert picture("").nodes == {}


@pytest.mark.parametrize("options", [{"view": "side"}, {"direction": "up"}, {"depth": -1}])
def test_unknown_options(options):
    with pytest.raises(FormatError):
        picture(SUM, **options)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("theta", "θ"),
        ("Sigma", "Σ"),
        ("mu_0", "μ[0]"),
        ("x12", "x[12]"),
        ("sigma_obs", "σ[obs]"),
        ("y_hat", "y\u0302"),
        ("wet_grass", "wet_grass"),
        ("a_very_long_name", "a_very_long_name"),
        ("x_", "x_"),
    ],
)
def test_names_as_mathematics(name, shown):
    assert str(label_for(name)) == shown
