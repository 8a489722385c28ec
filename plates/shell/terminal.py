"""Results to standard output and messages to standard error, whatever those streams can hold."""

from __future__ import annotations

import codecs
import io
import os
import sys
import unicodedata
import warnings
from collections.abc import Iterable
from typing import TextIO

from plates.answers.display.blocks import Block, Line
from plates.answers.display.text import Pieces, lines, visible
from plates.errors import FormatError, PlatesError

_COLOURS = {"plain": "", "head": "bold", "bar": "cyan", "basis": "dim", "note": "yellow", "error": "bold red"}
_STAND_INS = dict(zip("▁▂▃▄▅▆▇█▏▎▍▌▋▊▉·×−", "_.,:-=*#||||###**-", strict=True)) | {
    "…": "...", "±": "+/-", "∑": "sum", "∏": "prod", "∫": "integral", "→": "->", "∝": "~",
}  # fmt: skip


class ReaderLeft(Exception):
    """Whatever was reading standard output, such as `head`, has stopped."""


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    char = error.object[error.start]
    alphabet, _, letter = unicodedata.name(char, "").partition(" LETTER ")
    if alphabet.startswith("GREEK"):
        return (letter.lower() if char.islower() else letter.title()), error.start + 1
    return _STAND_INS.get(char) or char.encode("unicode_escape").decode(), error.start + 1


def prepare_streams() -> None:
    """A character that a stream's encoding lacks is spelt in ASCII, and a warning is one plain line."""
    codecs.register_error("plates", _stand_in)
    for stream, errors in (sys.stdin, "replace"), (sys.stdout, "plates"), (sys.stderr, "plates"):
        if isinstance(stream, io.TextIOWrapper) and not stream.closed and stream.errors != errors:
            stream.reconfigure(errors=errors)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {visible(str(message))}\n"


def on_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def show(blocks: Iterable[Block]) -> None:
    _write(sys.stdout, list(lines(blocks)))


def show_text(text: str) -> None:
    _write(sys.stdout, [[(visible(text.rstrip("\n"), keep_lines=True), "plain")]])


def show_model(text: str) -> None:
    """Highlighted on a terminal, and otherwise exactly as a file would have it."""
    if not on_terminal():
        return send(text.encode(errors="replace"))
    from pygments import lex
    from rich.console import Console
    from rich.syntax import Syntax
    from rich.text import Text

    from plates.language.writing.highlighting import PlateLexer

    theme, tokens = Syntax.get_theme("ansi_dark"), lex(visible(text, keep_lines=True), PlateLexer())
    styled = Text.assemble(*((piece, theme.get_style_for_token(kind)) for kind, piece in tokens))
    Console(soft_wrap=True).print(styled, end="")


def send(content: bytes) -> None:
    """A file's content to standard output, in no other encoding than its own."""
    _put(sys.stdout, content)


def tell(*messages: str | Line) -> None:
    _write(sys.stderr, list(lines(m if isinstance(m, Line) else Line(m, "basis") for m in messages)))


def explanation(error: Exception) -> str:
    """What to tell the user of any failure. With PLATES_DEBUG set, an unforeseen one is raised again."""
    if isinstance(error, PlatesError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory: use less data or fewer draws, or lower --memory so that big tables are refused"
    if os.environ.get("PLATES_DEBUG"):
        raise error
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return (
        f"a bug in plates stopped the work ({type(error).__name__}: {error}); "
        "set PLATES_DEBUG=1 to see where, and please report it"
    )


def complain(error: Exception) -> None:
    _write(sys.stderr, [[("error: ", "error"), (visible(explanation(error), keep_lines=True), "plain")]])


def _write(stream: TextIO | None, styled: list[Pieces]) -> None:
    if stream is None or not stream.isatty() or os.environ.get("NO_COLOR"):
        return _put(stream, "".join("".join(text for text, _ in pieces) + "\n" for pieces in styled))
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    for pieces in styled:
        console.print(Text.assemble(*((text, _COLOURS[style]) for text, style in pieces)))


def _put(stream: TextIO | None, content: str | bytes) -> None:
    if stream is None:
        return
    try:
        stream.write(content) if isinstance(content, str) else stream.buffer.write(content)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python's last flush would fail too
        if stream is sys.stdout and isinstance(error, BrokenPipeError):
            raise ReaderLeft from None
        if stream is sys.stdout:
            raise FormatError(f"cannot write the results: {error.strerror}") from None
