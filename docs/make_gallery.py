"""Writes docs/gallery.md and its pictures from the models in examples/. Run `python docs/make_gallery.py`."""

from pathlib import Path

import plates
from plates.data.bind import bind
from plates.diagram.render import render
from plates.language.checking.checker import check
from plates.language.parsing.parser import parse_statements
from plates.runtime.files import read_text, write_whole

DOCS = Path(__file__).resolve().parent
EXAMPLES = DOCS.parent / "examples"
GALLERY = {
    "coin": "Coin toss",
    "sprinkler": "Bayesian network",
    "latent_variable": "Latent-variable model",
    "survival": "Survival with censoring",
    "ordinal": "Ordinal regression",
    "zero_inflated": "Zero-inflated counts",
    "varying_slopes": "Correlated varying slopes",
    "gaussian_process": "Gaussian process",
    "gaussian_mixture": "Gaussian mixture",
    "bayesian_mixture": "Bayesian mixture",
    "ppca": "Probabilistic PCA",
    "vae": "Variational autoencoder",
    "hmm": "Hidden Markov model",
    "state_space": "State-space model",
    "lda": "Latent Dirichlet allocation",
    "author_topic": "Author-topic model",
    "matrix_factorisation": "Matrix factorisation",
    "dawid_skene": "Dawid-Skene",
    "blockmodel": "Mixed-membership blockmodel",
    "markov_field": "Grid Markov field",
    "segmentation": "Segmenting a photograph",
    "parity_code": "Parity-check code",
    "diagnosis": "Noisy-OR diagnosis",
    "crf": "Chain conditional random field",
}
ADJUSTED = {
    "regression": (
        "Bayesian regression, with small dots",
        r"""const alpha; const sigma
w ~ p(alpha)
plate n in N { input x[n] : real; observed y[n] ~ p(x[n], w, sigma) }
draw alpha, sigma, x dot
draw sigma as "\sigma^2"
draw w as "\mathbf{w}" blue""",
    ),
    "confounding": (
        "A causal diagram",
        r"""observed smoking ~ p()
observed tar ~ p(smoking)
observed cancer ~ p(tar)
draw smoking <-> cancer dashed as "U"
""",
    ),
    "reverse_process": (
        "A chain and its reverse",
        r"""plate t in T { x[t] ~ p() if t == 0 else p(x[t-1]) }
draw t ends from 1
draw x[t-1] -> x[t] as "q"
draw x[t] -> x[t-1] dashed as "p_\theta"
""",
    ),
    "panels": (
        "A model beside its guide",
        r"""param W; param b; param phi
plate n in N { z[n] ~ p(); observed x[n] ~ p(z[n], W, b) }
draw W, b as "\theta"
draw x panel "(a) Model $p_\theta$"
draw x, phi -> z dashed panel "(b) Guide $q_\phi$"
""",
    ),
}
OTHER_VIEWS = ("factor", "undirected", "unrolled")  # of LDA, for docs/diagrams.md
INTRODUCTION = """# Gallery

Each picture is what `plates render` draws for the model under it, with no positions given. The files in
`examples/` also hold small data and queries. [Diagrams](diagrams.md) explains the notation and options.
`python docs/make_gallery.py` writes this page.
"""


def draw(name: str, view: str = "plate") -> str:
    """Write a picture, and return its path from the docs folder."""
    path = f"gallery/{name}.svg" if view == "plate" else f"gallery/{name}_{view}.svg"
    bound = bind(check(parse_statements(read_text(EXAMPLES / f"{name}.plate"))))
    write_whole(DOCS / path, render(bound, "svg", view=view).content)
    return path


def section(name: str, title: str) -> str:
    """The model is shown up to its data, and then its `draw` statements."""
    lines = read_text(EXAMPLES / f"{name}.plate").splitlines()
    model = lines[
        : next((k for k, line in enumerate(lines) if line.startswith(("data", "query", "draw"))), None)
    ]
    while model[-1].startswith("#"):
        model.pop()
    text = "\n".join([*model, *(line for line in lines if line.startswith("draw"))])
    link = f"[examples/{name}.plate](../examples/{name}.plate)"
    return f"## {title}\n\n![{title}]({draw(name)})\n\n```plate\n{text}\n```\n\n{link}\n"


def adjusted(name: str) -> str:
    title, text = ADJUSTED[name]
    write_whole(DOCS / f"gallery/{name}.svg", plates.parse(text).render().content)
    return f"## {title}\n\n![{title}](gallery/{name}.svg)\n\n```plate\n{text.strip()}\n```\n"


def main() -> None:
    (DOCS / "gallery").mkdir(exist_ok=True)
    sections = [*map(section, GALLERY, GALLERY.values()), *map(adjusted, ADJUSTED)]
    write_whole(DOCS / "gallery.md", "\n".join([INTRODUCTION, *sections]))
    sprinkler = plates.load(EXAMPLES / "sprinkler.plate")
    asked = sprinkler.query("P(* | do(sprinkler = on), grass = wet)")
    sprinkler.render(DOCS / "gallery/sprinkler_do.svg", posteriors=asked)
    for view in OTHER_VIEWS:
        draw("lda", view)


if __name__ == "__main__":
    main()
