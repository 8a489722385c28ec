import pickle
import re
import shutil
import subprocess
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import plates
from plates.errors import FitError
from tests.explain.test_elimination import random_field

EXAMPLES = Path(__file__).parents[2] / "examples"
HOSTILE = r"<b>\input{x}_$%&#~^"


def parsed(derivation):
    return ElementTree.fromstring(re.sub(r"(<img [^>]*?)/?>", r"\1/>", derivation._repr_html_()))


def hostile():
    return plates.parse(
        f'`{HOSTILE}` : {{"{HOSTILE}", "[b]"}} ~ [0.3, 0.7]; `x^` ~ Bernoulli(0.2 if `{HOSTILE}` == "[b]" else 0.5)\n'
        "y_1_2 ~ Bernoulli(0.1 + 0.5 * `x^`)"
    ).explain("P(y_1_2)")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_slides_compile_and_no_frame_is_overfull(tmp_path):
    wide = random_field(np.random.default_rng(1), 7)[0]
    asked = [("elimination_star", "P(Z)"), ("hmm", "fit()"), ("ppca", "fit(alt-opt)"), ("coin", "P(theta)")]
    derivations = [plates.load(EXAMPLES / f"{name}.plate").explain(query) for name, query in asked]
    derivations += [wide.explain("map(*)"), hostile()]
    parts = [re.split(r"\\(?:begin|end)\{document\}", own.beamer()) for own in derivations]
    frames = "".join(body for _, body, _ in parts)
    inline = "".join(rf"\sbox0{{${own.latex()}$}}" for own in derivations)
    (tmp_path / "all.tex").write_text(rf"{parts[0][0]}\begin{{document}}{inline}{frames}\end{{document}}")
    run = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0 and "Overfull" not in run.stdout
    assert f"({frames.count('begin{frame}')} pages" in run.stdout.replace("\n", "")


def test_names_stay_text():
    derivation = hostile()
    for source in derivation.latex(), derivation.beamer():
        assert r"\input" not in source
    assert "<b>" not in derivation.page() and HOSTILE in str(derivation)
    assert HOSTILE in "".join(parsed(derivation).itertext())


def test_a_page_has_a_section_and_a_graph_for_each_step():
    derivation = pickle.loads(
        pickle.dumps(plates.load(EXAMPLES / "elimination_star.plate").explain("P(Z)", "X"))
    )
    sections = parsed(derivation).findall("section")
    graphs = (b64decode(own.get("src").partition(",")[2]) for own in parsed(derivation).iter("img"))
    edges = [own.count(b'class="edge"') for own in graphs]
    assert len(sections) == len(derivation.slides) and edges == [6, 9, 6]
    assert "<script" not in derivation.page()


def test_text_breaks_only_between_terms():
    weights = np.random.default_rng(0).uniform(1e-7, 1e-6, (30, 2, 2))
    lines = [
        f"var long_name_{n} : {{0, 1}}; factor f{n} = {w.tolist()}[hub, long_name_{n}]"
        for n, w in enumerate(weights)
    ]
    shown = str(plates.parse("\n".join(["var hub : {0, 1}", *lines])).explain("P(hub)")).splitlines()
    assert max(map(len, shown)) <= 102
    assert {f"{own:.5g}" for own in weights.sum(axis=2).flat} <= {
        word for line in shown for word in line.split()
    }


def test_a_mixture_is_plotted_after_each_update():
    model = plates.load(EXAMPLES / "gaussian_mixture.plate")
    panels = model.fit(restarts=1, tol=0, max_iter=2).updates.plot().axes
    assert [own.get_title().partition(":")[0] for own in panels] == ["start", "update 1", "update 2"]
    for update, axes in enumerate(panels):
        params = model.fit(restarts=1, tol=0, max_iter=update).params
        np.testing.assert_allclose(axes.collections[0].get_offsets(), model.bound.values["x"].array)
        for (centre, ring, _), mean, spread in zip(
            np.reshape(axes.lines, (2, 3)), params["mu"], params["Sigma"], strict=True
        ):
            np.testing.assert_allclose(centre.get_xydata()[0], mean)
            offsets = ring.get_xydata() - mean
            np.testing.assert_allclose((offsets @ np.linalg.inv(spread) * offsets).sum(axis=1), 1)


def test_other_mixtures_show_lines_and_densities():
    fit = plates.load(EXAMPLES / "two_lines.plate").fit()
    for line, a, b in zip(fit.plot().axes[0].lines, fit.params["a"], fit.params["b"], strict=True):
        np.testing.assert_allclose(line.get_ydata(), a + b * line.get_xdata())
    total = plates.load(EXAMPLES / "hmm.plate").fit().plot().axes[0].lines[-1].get_ydata()
    assert 0.95 < total.sum() < 1
    with pytest.raises(FitError, match="mixture"):
        plates.load(EXAMPLES / "ppca.plate").fit().updates.plot()


def test_components_may_differ_in_family_and_from_row_to_row():
    x = np.random.default_rng(0).normal(4 + np.arange(40) / 10) * (np.arange(40) % 2) + 0.2
    source = """param w : unit = 0.5; param m : real = 4
    plate n in N { z[n] ~ Bernoulli(w); observed x[n] ~ Normal(m + n / 10, 1) if z[n] else Exponential(2) }"""
    fit = plates.parse(source).observe(x=x).fit(restarts=1)
    (grid, first), (_, second), _ = (own.get_data() for own in fit.plot().axes[0].lines)
    shares = fit.model.query("P(z)").probs
    np.testing.assert_allclose(first, shares[:, 0].mean() * stats.expon(scale=0.5).pdf(grid))
    densities = stats.norm(fit.params["m"] + np.arange(40) / 10).pdf(grid[:, None])
    np.testing.assert_allclose(second, densities @ shares[:, 1] / 40)
