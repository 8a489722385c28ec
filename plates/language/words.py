"""The words of the language."""

from plates.language.query_kinds import QUERY_KINDS

RESERVED = frozenset({"if", "else", "and", "or", "not", "in", "switch"})
ROLE_WORDS = frozenset({"observed", "param", "const", "input", "let", "factor", "var"})
STATEMENT_WORDS = ROLE_WORDS | {"plate", "guide", "data", "query", "draw"}
QUERY_WORDS = QUERY_KINDS.keys()
TYPE_WORDS = ("real", "positive", "unit", "int", "index", "simplex", "ordered", "cov", "corr")

AUTOMATIC_GUIDES = ("mean_field", "full_rank")

COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})

# The options of `draw`.
DASHES = ("solid", "dashed", "dotted")
SHAPES = ("circle", "square", "diamond", "dot")
COLOURS = {
    "black": "#000000",
    "grey": "#808080",
    "gray": "#808080",
    "red": "#c62828",
    "orange": "#e07000",
    "green": "#2e7d32",
    "blue": "#1f5fb0",
    "purple": "#7b3fa0",
}
_LOOKS = ("as", *DASHES, *COLOURS, "colour", "color")
DRAW_OPTIONS = {
    "node": (*_LOOKS, *SHAPES, "at", "position", "caption", "panel", "hide"),
    "edge": (*_LOOKS, "instead", "panel", "hide"),
    "plate index": (*_LOOKS, "top", "bottom", "left", "right", "ends", "from"),
    "size": ("as",),
}
