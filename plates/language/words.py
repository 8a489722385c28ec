"""The words of the language."""

from plates.language.query_kinds import QUERY_KINDS

RESERVED = frozenset({"if", "else", "and", "or", "not", "in", "switch"})
ROLE_WORDS = frozenset({"observed", "param", "const", "input", "let", "factor", "var"})
STATEMENT_WORDS = ROLE_WORDS | {"plate", "data", "query", "draw"}
QUERY_WORDS = QUERY_KINDS.keys()
TYPE_WORDS = ("real", "positive", "unit", "int", "index", "simplex", "cov")

COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
