"""Syntax highlighting for Pygments, which the REPL, notebooks and reports share."""

from __future__ import annotations

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

from plates.builtins.families import FAMILIES
from plates.builtins.families.restricted import RESTRICTIONS
from plates.builtins.functions import FUNCTION_NAMES
from plates.language.parsing.scanner import NUMBER, WORD
from plates.language.words import QUERY_WORDS, RESERVED, STATEMENT_WORDS, TYPE_WORDS

_CALLED = r"(?=\()"
_STATEMENT = (
    rf"(^|(?<=[;{{]))([ \t]*)(observed[ \t]+var|{'|'.join(sorted(STATEMENT_WORDS))})(?=[ \t]+[^\s~:=,])"
)


class PlateLexer(RegexLexer):  # type: ignore[misc]
    """Models and queries in the `.plate` language."""

    name = "Plate"
    aliases: ClassVar[list[str]] = ["plate"]
    filenames: ClassVar[list[str]] = ["*.plate"]

    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (_STATEMENT, bygroups(None, Whitespace, Keyword.Declaration)),
            (r"\n|[^\S\n]+", Whitespace),
            (r"#.*", Comment.Single),
            (r'"[^"\n]*"?', String),
            (r"`[^`\n]*`?", Name),
            (rf"(:)([ \t]*)({'|'.join(TYPE_WORDS)})\b", bygroups(Punctuation, Whitespace, Keyword.Type)),
            (words(sorted(RESERVED), suffix=r"\b"), Keyword),
            (words([*sorted(QUERY_WORDS), "do"], suffix=_CALLED), Keyword.Pseudo),
            (words([*FAMILIES, *RESTRICTIONS, "Multinoulli", "table", "p"], suffix=_CALLED), Name.Class),
            (words(FUNCTION_NAMES, suffix=_CALLED), Name.Builtin),
            (NUMBER, Number),
            (WORD, Name),
            (r"<?->|[=!<>]=|[-+*/%^@~=<>|?]", Operator),
            (r"[()\[\]{},;:]", Punctuation),
            (r".", Text),
        ]
    }
