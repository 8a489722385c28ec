import base64
import json
import re
from html.parser import HTMLParser
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from scipy import stats

import plates
from plates.answers.display import numbers
from plates.answers.distributions.laws import Mixture

HOSTILE = 'c : {"\x1b[2J<script>", "$\\frac{$ [b]"} ~ [0.25, 0.75]'
NORMALS = "plate n in N { m[n] ~ Normal(0, 1); observed y[n] ~ Normal(m[n], 1) }"


def tags(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: found.append(tag)
    parser.feed(html)
    return found


def pictures(html):
    return [fromstring(base64.b64decode(code)) for code in re.findall(r'<img src="data:.*?,(.*?)"', html)]


def chart(answer):
    """The texts of its picture, and the points of each mark in the numbers that the ticks give."""
    [svg] = pictures(answer._repr_html_())
    texts, plot = svg.findall("{*}text"), svg.find("{*}svg")
    ticks = [text for text in texts if re.fullmatch(r"-?[\d.]+", text.text or "")]

    def scale(anchor, coordinate, side, lift):
        own = [tick for tick in ticks if tick.get("text-anchor") == anchor]
        places = [(float(tick.get(coordinate)) - lift) / float(plot.get(side)) * 1000 for tick in own]
        return np.poly1d(np.polyfit(places, [float(tick.text) for tick in own], 1))

    across, up = scale("middle", "x", "width", 0), scale("end", "y", "height", 4)
    marks = (np.array(re.findall(r"(\d+),(\d+)", mark.get("d")), float) for mark in plot)
    return [text.text for text in texts], [(across(mark[:, 0]), up(mark[:, 1])) for mark in marks]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (numbers.measured(0.642857, 0.004, 6), "0.643"),
        (numbers.measured(0.642857, 0.0012, 6), "0.6429"),
        (numbers.measured(12345.6, 30, 6), "12350"),
        (numbers.measured(-0.0001, 0.03, 6), "0.00"),
        (numbers.measured(1.23456e-20, 3e-22, 6), "1.23e-20"),
        (numbers.probability(0.9999999), "0.9999999"),
        (numbers.probability(1e-9), "1e-09"),
        (numbers.logarithm(-1234567.891234), "-1234567.8912"),
        (numbers.with_error("3.60", 3e-8), "3.60"),
        (numbers.with_error("1.23e-20", 3e-22), "1.23e-20 ± 3e-22"),
        (numbers.number(1234567.0), "1234567"),
        (numbers.summary(1000.123456, 0.01, (), 0, None), ["1000.1235", "0.0100"]),
    ],
)
def test_digits(text, expected):
    assert text == expected


def test_a_prior_is_labelled_and_ambiguous_parameters_are_named():
    model = plates.parse("x ~ Normal(1, var=4); g ~ Gamma(2, 3)")
    assert "Normal(mean=1, sd=2)" in repr(model.query("x")) and "exact, prior" in repr(model.query("x"))
    assert "Gamma(shape=2, rate=3)" in str(model.query("g"))
    assert "x = 0.5 with certainty" in repr(model.query("P(x | x = 0.5)"))


def test_an_estimate_prints_as_a_number_and_shows_its_basis():
    found = plates.parse("x ~ Normal(0, 1)").query("P(x > 0)")
    assert float(str(found)) == json.loads(json.dumps(found)) == 0.5
    assert repr(found).startswith("P(x > 0) = 0.5; exact")


def test_a_sampled_answer_has_no_more_digits_than_its_error():
    text = repr(plates.parse("x ~ Normal(5, 1)").query("x", method="ancestral", draws=400, seed=0))
    assert re.search(r"mean \d\.\d\d ± 0\.05 ", text) and "ancestral" in text


def test_a_long_answer_is_abridged_before_its_quantiles_are_computed(monkeypatch):
    y = np.arange(100_000.0)
    posterior = plates.parse(NORMALS).observe(y=y).query("m")
    quantile, sizes = Mixture.quantile, []
    monkeypatch.setattr(Mixture, "quantile", lambda law, q: sizes.append(law.shape[0]) or quantile(law, q))
    lines = repr(posterior).splitlines()
    name, *figures = lines[-3].split()
    law = stats.norm(y[-1] / 2, np.sqrt(0.5))
    assert name == "m[99999]" and max(sizes) == 20 and lines[-2] == "20 of 100,000 rows shown"
    assert list(map(float, figures)) == pytest.approx([law.mean(), law.std(), *law.interval(0.95)], abs=1e-3)


def test_labels_stay_text(tmp_path):
    posterior = plates.parse(HOSTILE).query("c")
    assert "\x1b" not in repr(posterior) and "\\x1b[2J" in repr(posterior)
    assert "script" not in tags(posterior._repr_html_()) and "table" in tags(posterior._repr_html_())
    posterior.plot(tmp_path / "c.png")


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("k ~ Poisson(3)", "k"),
        ("k ~ Binomial(50, 0.5)", "k"),
        ("x ~ Cauchy(0, 1)", "x"),
        ("p ~ Dirichlet([1, 2, 3])", "p"),
        ("S ~ Wishart(4, [[1, 0], [0, 1]])", "S"),
        ("a ~ Normal(0, 1); b ~ Normal(a, 1)", "P(a, b)"),
        ("a ~ Bernoulli(0.5); b ~ Normal(4 * a, 1)", "P(*)"),
        ("a ~ Bernoulli(0.5); b ~ Bernoulli(0.1)", "P(a, b)"),
        ("plate n in 0 { a[n] ~ Normal(0, 1) }", "a"),
        ("plate n in 40 { a[n] ~ DiscreteUniform(1, 30) }", "a"),
        ("plate i in 2 { plate j in 3 { a[i, j] : real[2] ~ Normal(i, 1) } }", "a"),
        ("plate n in 3 { a[n] ~ Normal(n, 1) }", "E(a)"),
        ("b ~ Bernoulli(0.2); plate n in 3 { a[n] ~ Bernoulli(0.7) }", "map(*)"),
    ],
)
def test_every_shape_of_answer_shows_in_every_way(text, query):
    answer = plates.parse(text).query(query)
    assert "exact, prior" in repr(answer) and "exact, prior" in answer._repr_html_()
    assert json.loads(json.dumps(answer.to_json(), allow_nan=False))["method"] == "exact"
    assert answer.plot().axes
    html = answer._repr_html_()
    assert pictures(html) or "tfoot" in tags(html) or "no elements" in html  # a picture, or bars on an axis


def test_a_picture_s_density_is_read_off_its_axes():
    texts, (*_, (x, height)) = chart(plates.parse("x ~ Beta(9, 5)").query("x"))
    assert "density" in texts and height == pytest.approx(stats.beta(9, 5).pdf(x), abs=0.02)


def test_a_plate_s_picture_has_each_mean_and_interval_in_the_plate_s_order():
    posterior = plates.parse(NORMALS).observe({"n": [2, 0, 1], "y": [10.0, -4.0, 2.0]}).query("m")
    _, ((_, ends), (n, means)) = chart(posterior)
    assert n[::2] == pytest.approx([0, 1, 2], abs=0.01) and means[::2] == pytest.approx([-2, 1, 5], abs=0.02)
    assert ends[:2] == pytest.approx(stats.norm(-2, np.sqrt(0.5)).interval(0.95), abs=0.02)


def test_a_long_plate_s_picture_spans_all_of_it():
    texts, (_, (n, means)) = chart(plates.parse(NORMALS).observe(y=np.arange(10_000.0)).query("m"))
    assert "n (1,000 of 10,000, evenly spaced)" in texts and means == pytest.approx(n / 2, abs=15)


def test_a_finite_plate_s_picture_stacks_its_probabilities():
    _, ((_, tops), _) = chart(plates.parse("plate n in 3 { c[n] ~ Bernoulli(0.1 + 0.3 * n) }").query("c"))
    assert tops[:6:2] == pytest.approx([0.9, 0.6, 0.3], abs=0.005)


def test_the_plotted_density_is_the_posterior_s():
    x, height = plates.parse("x ~ Beta(9, 5)").query("x").plot().axes[0].lines[0].get_data()
    assert height == pytest.approx(stats.beta(9, 5).pdf(x), abs=1e-3)


def test_a_model_shows_as_its_diagram():
    assert plates.parse(NORMALS)._repr_mimebundle_()["image/svg+xml"].startswith("<svg")


@pytest.fixture
def shell():
    shell = pytest.importorskip("IPython").InteractiveShell()
    shell.run_line_magic("load_ext", "plates")
    return shell


def test_the_cell_magic(shell):
    html = shell.run_cell_magic("plate", "coin", "theta ~ Beta(2, 2)\nquery P(theta)")._repr_html_()
    assert (
        len(pictures(html)) == 2 and "Beta(2, 2)" in html and shell.user_ns["coin"].query("theta").mean == 0.5
    )


@pytest.mark.parametrize("text", ["x ~ Norml(0, 1)", "observed x ~ Bernoulli(0.5); data x = 2"])
def test_a_failed_cell_stops_the_notebook_and_leaves_no_older_model(shell, text):
    assert shell.run_cell("%%plate\nx ~ Normal(0, 1)").success
    assert not shell.run_cell(f"%%plate\n{text}").success and "model" not in shell.user_ns


def test_a_mistyped_name_gives_the_user_s_line_and_the_message(shell, capsys):
    shell.run_cell("import plates\nplates.parse('theta ~ Beta(2, 2)').query('P(thta)')")
    lines = capsys.readouterr().out.strip().splitlines()
    assert len(lines) < 8 and lines[0].startswith("line 2: plates.parse") and "'theta'" in lines[-1]


def test_an_error_shows_no_line_of_a_library_that_plates_calls(shell, capsys):
    shell.run_cell("import plates\nplates.parse('theta ~ Beta(2, 2)').observe(thta=0.5)")
    first, message = capsys.readouterr().out.strip().splitlines()
    assert first.startswith("line 2: plates.parse") and "'theta'" in message


def test_a_story_and_a_diagram_show_as_themselves(shell):
    model = plates.parse(NORMALS)
    story, drawn = (shell.display_formatter.format(own)[0] for own in (model.story(), model.render()))
    assert story["text/plain"] == model.story() and {"ol", "math", "munder"} <= set(tags(story["text/html"]))
    assert len(drawn["text/plain"]) < 80 and pictures(drawn["text/html"])
    assert model.render(format="png")._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")


def test_a_story_s_text_stays_text():
    html = plates.parse(HOSTILE).story()._repr_html_()
    assert "script" not in tags(html) and "&lt;script&gt;" in html and "$\\frac{$" in html
