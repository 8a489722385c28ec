"""Greek letters and TeX's special characters, for all that is typeset."""

GREEK = dict(
    zip(
        (
            *("alpha", "beta", "gamma", "delta", "epsilon", "varepsilon", "zeta", "eta", "theta", "vartheta"),
            *("iota", "kappa", "lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi"),
            *("varphi", "chi", "psi", "omega", "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma"),
            *("Upsilon", "Phi", "Psi", "Omega"),
        ),
        "αβγδϵεζηθϑικλμνξπρστυϕφχψωΓΔΘΛΞΠΣΥΦΨΩ",
        strict=True,
    )
)
GREEK_NAMES = {letter: name for name, letter in GREEK.items()}
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "…": "...", "\ufffd": "?"}
    | {'"': r"\texttt{\char34}", "`": r"\textasciigrave{}", "−": r"\ensuremath{-}"}
)


def escaped(text: str) -> str:
    """For TeX's text mode, in which it stays text."""
    text = "".join(c if c.isprintable() else " " for c in text).translate(_ESCAPES)
    return "".join(rf"\ensuremath{{\{GREEK_NAMES[c]}}}" if c in GREEK_NAMES else c for c in text)
