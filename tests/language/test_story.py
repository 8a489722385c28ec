import pytest
from pygments.token import Error, Keyword, Name

import plates
from plates.language.writing.highlighting import PlateLexer
from plates.language.writing.story import story
from tests.language.corpus import MODELS, checked


def test_the_story_of_a_mixture():
    assert story(checked(MODELS["mixture"])).splitlines() == [
        "Constants: K = {cat, dog}.",
        "Parameters: pi, mu[k] and Sigma[k].",
        "",
        "1. For each n of N:",
        "   1.1. Draw z[n] from Categorical(pi).",
        "   1.2. Draw x[n] from MvNormal(mu[z[n]], precision=Sigma[z[n]]), and observe it.",
        "",
        "The joint distribution is",
        "  p(z, x | pi, mu, Sigma) = ∏_n p(z[n] | pi) p(x[n] | mu, z[n], Sigma)",
        "",
        "Global unknowns: pi, mu[k] and Sigma[k].",
        "Local unknowns: z[n].",
        "Observed: x[n].",
    ]


def test_factors_bring_a_normaliser():
    assert "(1/Z) f0(A) f1(A, B) f2(B, C) ∏_t link[t](s[t], s[t + 1])" in story(checked(MODELS["field"]))


def test_latex():
    assert r"p({\theta})\, \prod_{n} p(x_{n} \mid {\theta})" in story(checked(MODELS["coin"]), latex=True)


def test_names_stay_text_in_latex():
    text = story(checked(r'`\input{a}$` : {"50%", b} ~ [0.5, 0.5]'), latex=True)
    assert r"\input" not in text
    assert r"50\%" in text


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_highlighting_keeps_the_text(text):
    tokens = list(PlateLexer(stripnl=False).get_tokens(text))
    assert "".join(piece for _, piece in tokens) == text
    assert all(kind is not Error for kind, _ in tokens)


def test_statement_words_are_keywords_only_where_a_statement_starts():
    tokens = [
        token for token in PlateLexer().get_tokens("plate n in N { input data[n] }") if token[1].isalpha()
    ]
    assert tokens[-2:] == [(Name, "data"), (Name, "n")]
    assert tokens[-3] == (Keyword.Declaration, "input")


def test_a_draw_in_parts_is_told_as_one():
    model = plates.parse(
        "param s : positive; z : real[K] ~ Normal(0, 1); x : real[K] ~ Normal(z, s); b : {0, 1}[K] ~ Bernoulli(0.5)"
    )
    assert "z from N(0, I)." in model.story() and "x from N(z, s^2 I)." in model.story()
    assert "Bernoulli(0.5), each part independently." in model.story()
    assert r"$\mathcal{N}(0, I)$" in model.story(latex=True)
