"""The TeX of `draw … as`, held to commands that only typeset, so that compiling a figure runs nothing."""

from __future__ import annotations

import re

from plates import limits
from plates.diagram.figure.math_labels import maths_tex, printable
from plates.errors import ModelError
from plates.language.writing.lettering import GREEK

_ALLOWED = frozenset(GREEK) | frozenset(
    re.findall(
        r"\S+",
        """
        varpi varrho varsigma ell hbar imath jmath aleph partial nabla infty emptyset prime top bot
        hat widehat tilde widetilde bar overline underline vec dot ddot check breve acute grave
        mathbf mathrm mathit mathsf mathtt mathcal mathbb mathfrak boldsymbol text textrm textbf textit
        frac sqrt sum prod int log exp max min left right langle rangle lfloor rfloor lceil rceil
        times cdot circ bullet star ast dagger pm mp oplus otimes odot cup cap setminus wedge vee neg
        le leq ge geq ne neq sim approx equiv propto in notin subset subseteq mid perp
        to gets rightarrow leftarrow leftrightarrow Rightarrow Leftarrow uparrow downarrow mapsto
        dots ldots cdots quad , ; : ! { } _ % & # $ |
        """,
    )
)
TOKEN = re.compile(r"\\(?:[A-Za-z]+|.?)|.", re.DOTALL)
_DEEPEST = 20


def checked_tex(statement: str, tex: str) -> str:
    """The TeX with `% & # $` escaped, or a ModelError."""

    def fault(reason: str) -> ModelError:
        return ModelError(f"the TeX in `{statement}` {reason}")

    if len(tex) > limits.diagram_label:
        raise fault(f"is longer than {limits.diagram_label} characters (plates.limits.diagram_label)")
    if len(tex) > 1 and tex[0] == tex[-1] == "$":
        tex = tex[1:-1]
    if "^^" in tex:  # TeX would read it as a character code, which could spell a backslash
        raise fault("has `^^`: use one `^` for a superscript")
    tokens, depth = [], 0
    for token in TOKEN.findall(printable(tex)):
        if token.startswith("\\") and token != "\\ " and token[1:] not in _ALLOWED:
            raise fault(
                rf"uses {token}, which is not allowed: use letters, accents and symbols, as in \tilde w"
            )
        depth += (token == "{") - (token == "}")
        if not 0 <= depth <= _DEEPEST:
            break
        tokens.append("\\" + token if token in "%&#$" else maths_tex(token))
    if depth:
        raise fault("has braces that do not match or nest too deeply")
    return "".join(tokens)
