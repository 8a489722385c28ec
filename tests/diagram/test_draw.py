"""The `draw` statements, read back from the figure."""

import pytest

import plates
from plates.diagram.figure.compose import compose
from plates.errors import ModelError
from tests.diagram.pictures import Picture, Shape, bound_of, example, faults_of, path_points, picture

CHAIN = "plate t in T { x[t] ~ p() if t == 0 else p(x[t-1]) }\n"
FORK = "a ~ p(); b ~ p(a); plate n in N { c[n] ~ p(a, b) }\n"
EVERYTHING = r"""param W; param b; const alpha
plate t in T {
  z[t] ~ p(alpha) if t == 0 else p(z[t-1])
  let h[t] = z[t]
  plate n in N { observed x[t, n] ~ p(h[t], W, b) }
}
u ~ p(); v ~ p(u); w ~ p(v); y ~ p(w)
draw W, b as "\theta"
draw alpha dot
draw h diamond colour "#aa3300"
draw t ends from 1
draw n top left dashed blue
draw z[t] -> z[t-1] dashed as "q"
draw u <-> w dashed
draw u -- y
draw u -> v dotted instead red as "\beta_1"
draw hide v -> w
draw u at (-0.5, 1)
draw z panel "(a) Chain $p_\theta$"
draw u panel "(b) 100% <causal>"
"""


def labels(text, view="plate"):
    """Each node's label, as TikZ has it."""
    from plates.diagram.writers.tikz import _maths

    [figure] = compose(bound_of(text), view, None, (), 1, {})
    return [_maths(node.label).strip("$").replace(" ", "") for node in figure.nodes if node.label]


def test_every_form_is_saved_and_drawn_without_faults():
    model = plates.parse(EVERYTHING)
    assert model.text.endswith(EVERYTHING[EVERYTHING.index("draw") :])
    assert plates.parse(model.text).program.statements == model.program.statements
    assert faults_of(EVERYTHING) == []


@pytest.mark.parametrize("word", ["hide", "as", "at", "dashed", "panel", "red", "ends", "from", "draw"])
def test_no_word_is_reserved(word):
    text = f'{word} ~ p(); y ~ p(); draw {word} as "w"; draw {word} at (0, 1); draw {word} -> y dashed'
    assert picture(plates.parse(text).text).edges == [(word, "y")]
    assert set(picture(plates.parse(f"{text}; draw hide {word}").text).nodes) == {"y"}


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("draw a", "no drawing instruction"),
        ("draw a dashd", "did you mean 'dashed'"),
        ("draw a as", "write as"),
        ("draw a dashed 2", "dashed alone"),
        ("draw a at (x, 1)", "are numbers"),
        ('draw a colour "red}"', "#aa3300"),
        ("draw n from 0.5", "from 1"),
        ("draw a ends", "any plate index"),
        ("draw hide n", "does not apply"),
        ("draw a -> b diamond", "does not apply to an edge"),
        ("draw a -> d", "not declared"),
        ("draw c[n] red", "only the ends of an edge"),
        ("draw a[n] -> b", "not the indices"),
        ("draw c[2 * n] -> b", "plus or minus"),
        ('draw a, c as "x"', "same plates"),
        ('draw a, N as "x"', "same plates"),
        ("draw hide b -> a", "no edge b -> a"),
        (r'draw a -> b as "\input{x}"', "not allowed"),
        (r'draw a panel "$\input{x}$"', "not allowed"),
        ("draw a at (0, 0); draw b at (0.1, 0)", "both drawn at"),
    ],
)
def test_bad_statements(statement, message):
    with pytest.raises(ModelError, match=message):
        picture(FORK + statement)


@pytest.mark.parametrize(
    ("tex", "expected"),
    [
        ("S_t^{(1)}", ["S_{t-1}^{(1)}", "S_{t}^{(1)}", "S_{t+1}^{(1)}"]),
        ("x^{(t)}", ["x^{({t-1})}", "x^{({t})}", "x^{({t+1})}"]),
        ("x_{t+1}", ["x_{{t}}", "x_{{t+1}}", "x_{{t+2}}"]),
        (r"\mathbf{t}_t", [r"\mathbf{t}_{t-1}", r"\mathbf{t}_{t}", r"\mathbf{t}_{t+1}"]),
        (r"\eta^*", [r"{\eta}_{t-1}^{*}", r"{\eta}_{t}^{*}", r"{\eta}_{t+1}^{*}"]),
        (r"x_\text{t}", [r"{x}_{\text{t},t-1}", r"{x}_{\text{t},t}", r"{x}_{\text{t},t+1}"]),
        ("x'", [r"{x}_{t-1}^{\prime}", r"{x}_{t}^{\prime}", r"{x}_{t+1}^{\prime}"]),
    ],
)
def test_a_label_follows_the_slices(tex, expected):
    assert labels(f'{CHAIN}draw x as "{tex}"') == expected


def test_scripts_stack():
    def width(tex):
        drawn = picture(f'plate k in K {{ e[k] ~ p() }}; draw e as "{tex}"')
        return Shape.around(path_points(drawn.root.find("*[@data-name='e']/*[@class='label']").get("d"))).half

    assert width("e^k").real == pytest.approx(width("e").real, abs=0.5)
    assert width("e^j").real == pytest.approx(width("e").real, abs=0.5)
    assert width("e^j").imag > width("e").imag + 1.5


def test_ends_and_counting_from_one():
    assert labels(CHAIN + "draw t ends") == ["x_{0}", "x_{t-1}", "x_{t}", "x_{t+1}", "x_{T-1}"]
    assert labels(CHAIN + "draw t ends from 1", "unrolled") == ["x_{1}", "x_{2}", "x_{3}", "x_{T}"]
    assert labels(CHAIN.replace("in T", "in 2") + "draw t ends from 1", "unrolled") == ["x_{1}", "x_{2}"]
    edges = picture(example("hmm") + "draw t ends").edges
    assert {("pi", "z[0]"), ("z[0]", "z[t-2]"), ("z[t-2]", "z[t-1]"), ("z[t+2]", "z[T-1]")} <= set(edges)


@pytest.mark.parametrize("past", ["x[0:t]", "x[:t]"])
def test_a_whole_past_can_be_drawn(past):
    text = f"plate t in 4 {{ x[t] ~ p({past}) }}"
    assert picture(text, view="unrolled").edges == [
        (f"x[{a}]", f"x[{b}]") for a in range(4) for b in range(a + 1, 4)
    ]
    assert {("x[t-2]", "x"), ("x[t-1]", "x"), ("x[t-1]", "x[t+1]")} <= set(picture(text).edges)
    for wrong in ("p(x[0:t+1])", f"Normal(sum({past}), 1)"):
        with pytest.raises(ModelError, match="depends on itself"):
            plates.parse(f"plate t in 4 {{ x[t] ~ {wrong} }}")


def test_edges_between_slices():
    forward = picture(CHAIN).edges
    both = picture(CHAIN + "draw x[t] -> x[t-1] dashed").edges
    assert both == sorted([*forward, *((b, a) for a, b in forward)])
    assert picture(CHAIN + "draw hide x[t-1] -> x[t]").edges == []


def test_an_edge_is_added_restyled_labelled_or_hidden():
    def lines(statement, view="plate"):
        found = picture(FORK + statement, view=view).edges_between(
            "a", "factor(b)" if view == "factor" else "b"
        )
        return [(bool(g[0].get("stroke-dasharray")), g[0].get("stroke"), g[-1].get("class")) for g in found]

    plain = (False, "#000000", None)
    assert lines("draw a -> b dashed") == [plain, (True, "#000000", None)]
    assert lines("draw a -> b dashed instead") == [(True, "#000000", None)]
    for view in ("plate", "factor", "undirected"):
        assert lines('draw a -> b colour "#123456" as "w"', view) == [(False, "#123456", "label")]
        assert lines("draw hide a -> b", view) == []


def test_arrowheads():
    heads = {
        arrow: len(picture(f"a ~ p(); b ~ p(); draw a {arrow} b").edges_between("a", "b")[0]) - 1
        for arrow in ("--", "->", "<->")
    }
    assert heads == {"--": 0, "->": 1, "<->": 2}


def test_node_styles():
    drawn = picture(FORK + "draw a dot; draw b diamond; draw c square dashed")
    assert [drawn.nodes[name].tag for name in "abc"] == ["circle", "diamond", "rect"]
    assert drawn.nodes["a"].half.real < 6
    assert drawn.root.find("*[@data-name='c']")[0].get("stroke-dasharray")
    tinted = picture("a ~ p(); observed b ~ p(a); draw a, b red").root
    latent, observed = (
        sum(bytes.fromhex(tinted.find(f"*[@data-name='{n}']")[0].get("fill")[1:])) for n in "ab"
    )
    assert observed < latent - 100


def test_merged_nodes_have_all_their_edges():
    text = 'param u; param v; a ~ p(u); observed b ~ p(a, v); c ~ p(b); draw u, v as "w"; draw b, a as "x"'
    drawn = picture(text)
    assert drawn.edges == [("a", "c"), ("u", "a")]
    assert drawn.roles["a"] == "latent"


def test_pins_at_fractions():
    text = "a ~ p(); b ~ p(); c ~ p(a, b); d ~ p(c)\n"
    text += "draw a at (0, 0); draw b at (1, 0); draw c at (0.5, 1); draw d at (0.25, 1.5)"
    a, b, c, d = (shape.centre for shape in picture(text).nodes.values())
    assert [(node - a).real / (b - a).real for node in (c, d)] == pytest.approx([0.5, 0.25], abs=0.001)
    assert (d - a).imag / (c - a).imag == pytest.approx(1.5, abs=0.001)
    assert faults_of(text) == []


@pytest.mark.parametrize("nodes", [1, 45])
@pytest.mark.parametrize(("words", "signs"), [("top left", (-1, -1)), ("top", (1, -1)), ("left", (-1, 1))])
def test_the_corner_of_a_plate_label(words, signs, nodes):
    inside = "; ".join(f"x{k}[n] ~ p(a)" for k in range(nodes))
    drawn = picture(f"a ~ p(); plate n in N {{ {inside} }}; draw n {words}")
    offset = path_points(drawn.root.find("*[@class='plate']")[1].get("d")).mean() - drawn.plates[0][1].centre
    assert offset.real * signs[0] > 0 and offset.imag * signs[1] > 0


def test_panels_may_share_nodes():
    text = """param theta; param phi; plate n in N { z[n] ~ p(); observed x[n] ~ p(z[n], theta) }
    draw x panel "Model"; draw x, phi -> z dashed panel "Guide" """
    panels = compose(bound_of(text), "plate", None, (), 1, {})
    edges = [{(f.nodes[e.source].name, f.nodes[e.target].name) for e in f.edges} for f in panels]
    assert edges == [{("z", "x"), ("theta", "x")}, {("x", "z"), ("phi", "z")}]
    drawn = picture(text)
    assert [title.text for title in drawn.root.findall("*[@class='caption']/{*}title")] == ["Model", "Guide"]
    (_, first), (_, second) = drawn.plates
    assert (first.centre + first.half).real < (second.centre - second.half).real


def asked(model, query, given=None, **options):
    drawn = Picture(model.render(posteriors=model.query(query, given), **options).content)
    assert drawn.faults(model.program) == []
    return drawn, {group.get("data-name"): group[-1].text for group in drawn.root.findall("{*}g")}


def test_a_posterior_picture_shows_the_question():
    model = plates.parse(example("sprinkler"))
    drawn, titles = asked(model, "P(* | do(sprinkler = on), grass ~ [0.2, 0.8])")
    assert (titles["sprinkler"], drawn.roles["sprinkler"]) == ("sprinkler do(on)", "observed")
    assert "[0.2, 0.8]" in titles["grass"]
    assert [(g.get("data-from"), g.get("data-to")) for g in drawn.root.findall("*[@class='edge cut']")] == [
        ("rain", "sprinkler")
    ]
    drawn, titles = asked(model, "P(*)", {"rain": "no"})
    assert (titles["rain"], drawn.roles["rain"]) == ("rain = no", "observed")


def test_a_posterior_picture_shows_elements():
    model = plates.parse("m ~ Normal(0, 1); plate n in 3 { x[n] ~ Normal(m, 1) }; data x = [1.5, ?, ?]")
    drawn, titles = asked(model, "P(* | do(x[2] = 4))", view="unrolled")
    assert [titles[name] for name in ("m", "x[0]", "x[2]")] == ["m 0.75 ± 0.71", "x[0] = 1.5", "x[2] do(4)"]
    assert [group.get("data-to") for group in drawn.root.findall("*[@class='edge cut']")] == ["x[2]"]
    assert "x[1] = 2" in asked(model, "P(* | x[1] = 2)")[1]["x"]
