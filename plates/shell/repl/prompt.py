"""The REPL's line editor: history, completion, highlighting and statements of several lines."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.styles import Style

import plates
from plates.answers.display.text import visible
from plates.builtins.families import FAMILIES
from plates.builtins.families.restricted import RESTRICTIONS
from plates.builtins.functions import FUNCTION_NAMES
from plates.language.printer import print_expression, print_name, state_expression
from plates.language.program import Program
from plates.language.words import QUERY_WORDS, STATEMENT_WORDS, TYPE_WORDS
from plates.language.writing.highlighting import PlateLexer
from plates.shell import terminal

if TYPE_CHECKING:
    from plates.shell.repl.repl import Repl

# The terminal's own colours suit both dark and light backgrounds.
_STYLE = {
    "prompt": "bold",
    "pygments.keyword": "ansiblue bold",
    "pygments.name.class": "ansigreen",
    "pygments.name.builtin": "ansicyan",
    "pygments.literal.number": "ansimagenta",
    "pygments.literal.string": "ansiyellow",
    "pygments.comment": "ansibrightblack",
}
_PATH = re.compile(r'(?:^(?:load|save|render|observe) +|(?:\s-o|--plot|--rows) +|^data +")"?([^"=]*)$')
_STATE = re.compile(r"(\w+|`[^`]+`)(?:\[[^\]]*\])? *(?:==|!=|=) *(\"?\w*)$")


class ModelCompleter(Completer):
    """Commands, paths, the model's names, the states of the variable before an `=`, and the language's words."""

    def __init__(self, repl: Repl) -> None:
        self._repl = repl

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        line, program = document.current_line_before_cursor.lstrip(), self._repl.session.model.program
        if path := _PATH.search(line):
            yield from PathCompleter(expanduser=True).get_completions(Document(path[1]), complete_event)
            if not line.startswith("observe"):
                return
        compared = _STATE.search(line)
        if compared and (states := _states(program, compared[1].strip("`"))):
            yield from _matching(states, compared[2], "state")
            return
        word = re.split(r"[^\w`]", line)[-1]
        if path and path[1] != word and "," not in path[1]:
            return
        names = dict.fromkeys([*program.declarations, *program.sizes])
        if word == line or line == f"help {word}":
            yield from _matching(self._repl.commands, word, "command")
        yield from _matching(map(print_name, names), word, "name")
        if word == line:
            yield from _matching(sorted(STATEMENT_WORDS - {"query"}), word, "statement")
        if word and not path:
            yield from _matching(sorted(QUERY_WORDS), word, "query")
        if word and word != line and not path:
            yield from _matching((*FAMILIES, *RESTRICTIONS), word, "distribution")
            yield from _matching((*FUNCTION_NAMES, *TYPE_WORDS), word, "")


def _states(program: Program, name: str) -> list[str]:
    declaration = program.declarations.get(name)
    states = declaration and (declaration.type.states or program.labels.get(str(declaration.type.size)))
    return [print_expression(state_expression(state)) for state in states or ()]


def _matching(choices: Iterable[str], start: str, kind: str) -> Iterator[Completion]:
    for choice in choices:
        if choice.lstrip('`"').casefold().startswith(start.lstrip('`"').casefold()):
            yield Completion(choice, -len(start), display=visible(choice), display_meta=kind)


def _history() -> History:
    """Kept in the file that PLATES_HISTORY names, by default ~/.plates_history, if that can be written."""
    try:
        path = Path(os.environ.get("PLATES_HISTORY", "~/.plates_history")).expanduser()
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return FileHistory(path)


def typed_entries(repl: Repl) -> Iterator[str]:
    """Until Ctrl-D. Ctrl-C drops what has been typed."""
    keys = KeyBindings()

    @keys.add("enter")
    def _accept_or_continue(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if repl.needs_more(buffer.text.rstrip(" ") + "\n"):
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    editor: PromptSession[str] = PromptSession(
        [("class:prompt", "plates> ")],
        prompt_continuation="    ... ",
        multiline=True,
        key_bindings=keys,
        history=_history(),
        completer=ModelCompleter(repl),
        complete_while_typing=False,
        lexer=PygmentsLexer(PlateLexer),
        style=Style.from_dict(_STYLE),
        include_default_pygments_style=False,
    )
    terminal.tell(f"plates {plates.__version__}. Type help for examples; Tab completes; Ctrl-D quits.")
    if repl.session.path:
        terminal.tell(f"loaded {repl.session.path}: {repl.session.model.summary}")
    while True:
        try:
            yield from repl.entries(editor.prompt().splitlines(keepends=True))
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
