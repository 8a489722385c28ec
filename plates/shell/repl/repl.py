"""The REPL: each entry is a query, a statement that extends the model, or a command."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Any

from plates.answers.display.blocks import Line, TableBlock
from plates.errors import PlatesError
from plates.formats import is_as_written, is_network_file
from plates.language.diagnostics import suggestion
from plates.language.parsing.parser import is_incomplete
from plates.language.printer import print_model
from plates.language.words import STATEMENT_WORDS
from plates.methods.method import Options
from plates.model import Model
from plates.runtime.files import check_outputs, real_path
from plates.shell import terminal
from plates.shell.loading import open_model, stamp_of, with_settings
from plates.shell.options import Drawing, Inference, Inputs, stated
from plates.shell.repl.arguments import outside_brackets, split_items, split_options
from plates.shell.session import Session

_UNDONE = 50  # changes that `undo` can take back
_SHOWN_DRAWS = 10  # of a `sample` that goes to no file
_COUNTS = {"draws": 1, "seed": 0, "digits": 1}  # settings that are whole numbers, and the least of each
_EXAMPLES = {
    "Queries": [
        ("P(rain | grass = wet)", "a posterior; plain rain is P(rain)"),
        ("P(* | grass = wet)", "the marginal of every variable"),
        ("P(grass | rain)", "a conditional table"),
        ("P(theta > 0.5)", "the probability of an event"),
        ("E(u - v)", "an expectation"),
        ("map(* | grass = wet)", "the most probable assignment"),
        ("P(grass | do(rain = no))", "after an intervention"),
        ("log_evidence()", "the log probability of the data"),
        ("loo()", "how well the other rows predict each row"),
        ("independent(a, b | c)", "whether the graph implies it"),
        ("information(rain | grass = wet)", "which variable to observe next"),
        ("sensitivity(rain = yes | grass = wet)", "which table entries move a probability"),
    ],
    "Statements (declaring a name again replaces it)": [
        ("theta ~ Beta(2, 2)", "a random variable"),
        ("plate n in N { observed x[n] ~ Bernoulli(theta) }", "repeated; may take several lines"),
        ("data x = [1, 1, 0]", "its data"),
    ],
}


class _Quit(Exception):
    pass


class Repl:
    """Each `do_` method is a command; its docstring is its usage, with every option, then a line of help."""

    def __init__(self, session: Session) -> None:
        self.session = session
        session.pipes_tables = False
        self._comments = ""  # and blank lines, typed since the last entry, to be kept with the next statement
        # As last read or saved.
        self._stamps = {real_path(path): stamp_of(path)} if (path := session.path) else {}
        self._history: list[tuple[Model, Path | None, Inputs]] = []
        self.commands: dict[str, Callable[..., None]] = {
            name.removeprefix("do_"): getattr(self, name) for name in vars(Repl) if name.startswith("do_")
        }

    def run(self) -> None:
        if sys.stdin is not None and sys.stdin.isatty() and terminal.on_terminal():
            from plates.shell.repl.prompt import typed_entries

            entries = typed_entries(self)
        else:
            entries = self.entries(sys.stdin or ())
        for entry in entries:
            if not self.execute(entry):
                return

    def entries(self, lines: Iterable[str]) -> Iterator[str]:
        """Lines that are piped in or pasted, joined where a statement takes several."""
        entry = ""
        for line in lines:
            entry += line.removeprefix("\ufeff")
            if not self.needs_more(entry):
                yield entry
                entry = ""
        yield entry

    def needs_more(self, entry: str) -> bool:
        """A statement may take several lines; a blank line ends even an unfinished one outside braces."""
        if self._command(entry.strip()) or not _is_statement(entry.strip()):
            return False
        given_up = entry.endswith("\n\n") and entry.count("{") <= entry.count("}")
        return not given_up and is_incomplete(entry)

    def execute(self, entry: str) -> bool:
        """Whether to go on. After a failure or Ctrl-C the model is as it was."""
        session, before = self.session, self._state()
        try:
            self._dispatch(entry)
        except _Quit:
            return False
        except terminal.ReaderLeft:
            raise
        except (Exception, KeyboardInterrupt) as error:
            session.model, session.path, session.inputs = before
            terminal.complain(error) if isinstance(error, Exception) else terminal.tell("", "interrupted")
        if session.model is not before[0] and entry.split()[0] != "undo":
            self._history = [*self._history[1 - _UNDONE :], before]
        return True

    def _state(self) -> tuple[Model, Path | None, Inputs]:
        return self.session.model, self.session.path, self.session.inputs

    def _command(self, entry: str) -> tuple[str, str] | None:
        """A variable may have a command's name, as in `sample ~ Normal(0, 1)`."""
        word, rest = [*re.split(r"\s+", entry, maxsplit=1), ""][:2]
        word = {"exit": "quit", "?": "help"}.get(word, word)
        return (word, rest) if word in self.commands and not re.match(r"~(?!/)|[:=|]", rest) else None

    def _dispatch(self, typed: str) -> None:
        entry = typed.strip()
        if not outside_brackets(entry).strip():
            self._comments += typed.removesuffix("\n") + "\n" if typed else ""
            return
        comments, self._comments = self._comments, ""
        if command := self._command(entry):
            act = self.commands[command[0]]
            text, options = split_options(command[1], _described(act)[0])
            act(text, **options)
        elif _is_statement(entry):
            self.session.model = self.session.model.extend(comments + typed, replace=True)
        else:
            self._refuse_stray_word(entry)
            self.session.query([entry])

    def _refuse_stray_word(self, entry: str) -> None:
        declarations = self.session.model.program.declarations
        found = re.match(r"(\w+)(?:$|\s+[\w./~\"])", entry)
        if found and found[1] not in declarations and (hint := suggestion(found[1], self.commands)):
            if not suggestion(found[1], declarations):
                raise PlatesError(f"there is no command or variable named '{found[1]}'; {hint}")
        elif not declarations:
            raise PlatesError(
                "there is no model yet: type load FILE, a statement such as x ~ Normal(0, 1), or help"
            )

    def _usage(self, command: str) -> PlatesError:
        return PlatesError(f"usage: {_described(self.commands[command])[0]}")

    def _file(self, command: str, text: str) -> Path:
        if path := _path(text):
            return path
        raise self._usage(command)

    # Commands that change the model.

    def do_load(self, text: str) -> None:
        """load FILE
        Start again from a .plate file or a network file."""
        self._open(self._file("load", text), Inputs())

    def do_reload(self, text: str) -> None:
        """reload
        Read the file again, dropping what was typed since."""
        if self.session.path is None:
            raise PlatesError("no file has been loaded: type load FILE")
        self._open(self.session.path, self.session.inputs)

    def _open(self, path: Path, inputs: Inputs) -> None:
        session = self.session
        session.model, session.path, session.inputs = open_model(path, inputs), path, inputs
        self._stamps[real_path(path)] = stamp_of(path)
        terminal.tell(f"loaded {path}: {session.model.summary}")

    def do_observe(self, text: str) -> None:
        """observe NAME = VALUE, … | FILE
        Condition on values, as in grass = wet, or on a table."""
        model, path = self.session.model, self._file("observe", text)
        if "=" not in outside_brackets(text) or (len(text) < 250 and path.is_file()):
            self.session.model = model.observe(path)
        else:
            statements = "\n".join(f"data {item}" for item in split_items(text))
            self.session.model = model.extend(statements, replace=True).observe()

    def do_forget(self, text: str) -> None:
        """forget [NAME, …]
        Drop the data on these variables, or all data."""
        self.session.model = self.session.model.forget(*(name.strip("`") for name in split_items(text)))

    def do_set(self, text: str) -> None:
        """set NAME = VALUE, …
        Give constants, sizes, parameters or NAME.table new values."""
        items = split_items(text)
        if not items or not all("=" in item for item in items):
            raise self._usage("set")
        self.session.model = with_settings(self.session.model, items).observe()

    def do_fit(self, text: str, out: Path | None = None, **options: Any) -> None:
        """fit [FILE] [--method M] [--restarts N] [--max-iter N] [--tol X] [--seed N]
        [--scheduler ADDRESS] [--plot FILE] [--plot-updates FILE] [-o FILE]
        Estimate the parameters, and go on with the fitted model."""
        self.session.fit(out or _path(text), **options)

    def do_learn(self, text: str, out: Path | None = None, **options: Any) -> None:
        """learn FILE [--like MODEL] [--ranges N] [--method M] [--score S] [--require EDGES]
        [--forbid EDGES] [--max-parents N] [--prior X] [--columns A,B] [-o FILE]
        Learn a network from a table, and go on with it."""
        for option in options.keys() & {"ranges", "required", "forbidden", "columns"}:
            options[option] = split_items(options[option])
        self.session.learn(self._file("learn", text), out, printed=False, **options)
        self.session.path, self.session.inputs = None, Inputs()

    def do_undo(self, text: str) -> None:
        """undo
        Take back the last change to the model or its data."""
        if not self._history:
            raise PlatesError("there is nothing to undo")
        self.session.model, self.session.path, self.session.inputs = self._history.pop()

    # Commands that ask.

    def do_query(self, text: str, **files: Any) -> None:
        """query [QUERY] [-o FILE] [--plot FILE]
        Answer a query, or the model's own; -o writes the answer in full."""
        queries = [text] if text else self.session.model.queries
        if not queries:
            raise self._usage("query")
        self.session.query(queries, **files)

    def do_sample(self, text: str, draws: int | None = None, seed: int | None = None, **files: Any) -> None:
        """sample [N] [| EVIDENCE] [-n N] [--seed N] [-o FILE] [--plot FILE]
        Draw from the posterior."""
        count, _, given = (part.strip() for part in text.partition("|"))
        if count and not count.isdecimal():
            raise self._usage("sample")
        if draws is None:
            draws = int(count) if count else None if files else _SHOWN_DRAWS
        self._drawing(draws, seed).sample(given, **files)

    def _drawing(self, draws: int | None, seed: int | None) -> Session:
        """With settings for one command only."""
        session = copy(self.session)
        session.inference = session.inference._replace(draws=draws, **stated(seed=seed))
        return session

    def do_simulate(
        self, text: str, draws: int | None = None, seed: int | None = None, **options: Any
    ) -> None:
        """simulate [N] [-n N] [--prior] [--seed N] [-o FILE] [--plot FILE]
        Make a synthetic data set, or N to set beside the data."""
        if draws is None and text.isdecimal():
            draws, text = int(text), ""
        self._drawing(draws, seed).simulate(options.pop("out", _path(text)), **options)

    def do_compare(self, text: str, **files: Any) -> None:
        """compare FILE, … [-o FILE] [--plot FILE]
        Rank this model and others by how well they predict a left-out row."""
        self.session.compare([self._file("compare", item) for item in split_items(text) or [""]], **files)

    def do_predict(self, text: str, rows: Path | None = None, out: Path | None = None) -> None:
        """predict TARGET --rows FILE [-o FILE]
        Give a variable's posterior for each new row of a table."""
        if not text or rows is None:
            raise self._usage("predict")
        self.session.predict(text, rows, out)

    def do_explain(self, text: str, order: str = "", **options: Any) -> None:
        """explain QUERY [--order A,B] [--latex] [--slides] [-o FILE]
        Derive an answer, or fit(), step by step."""
        if not text:
            raise self._usage("explain")
        self.session.explain(text, order, **options)

    # Commands that show and save.

    def do_render(self, text: str, out: Path | None = None, given: str = "", **options: Any) -> None:
        """render [FILE] [--view V] [--direction D] [--around A,B] [--depth N] [--posteriors]
        [--given EVIDENCE] [-o FILE]
        Draw the diagram, as .svg, .png, .pdf, .tex or .dot."""
        around = [options.pop("around", "")]
        self.session.render(out or _path(text), Drawing(around=around, **options), given)

    def do_story(self, text: str, **options: Any) -> None:
        """story [--latex] [-o FILE]
        Tell the generative story."""
        self.session.story(**options)

    def do_show(self, text: str) -> None:
        """show [NAME, …]
        Print the model, or these declarations."""
        model, names = self.session.model, [name.strip("`") for name in split_items(text)]
        declarations = model.program.declarations
        for name in names:
            if name not in declarations:
                raise PlatesError(
                    f"nothing is named '{name}'; {suggestion(name, declarations) or 'type show'}"
                )
        terminal.show_model(
            print_model(declarations[name].statement for name in names) if names else model.text
        )

    def do_save(self, text: str) -> None:
        """save FILE
        Write the model, as .plate or in a network format."""
        path, session = self._file("save", text), self.session
        check_outputs([path], session.model.data_files)  # this command alone may replace the loaded model
        loaded = session.path is not None and real_path(path) == real_path(session.path)
        if loaded and is_network_file(path) and not is_as_written(path):
            raise PlatesError(
                f"{path} would lose its comments, layout and properties: save under another name"
            )
        if loaded and stamp_of(path) not in (None, self._stamps.get(real_path(path))):
            raise PlatesError(
                f"{path} has been edited since it was loaded: reload it, or save under another name"
            )
        session.model.save(path, tables=True)
        self._stamps[real_path(path)] = stamp_of(path)
        terminal.tell(f"wrote {path}")

    def do_option(self, text: str) -> None:
        """option [NAME VALUE]
        Set method, draws, seed, digits, json or all; off resets."""
        session = self.session
        if not text:
            settings = session.inference._asdict() | session.printing._asdict()
            words = {"True": "on", "False": "off", "None": "off"}
            rows = [[name, words.get(str(value), str(value))] for name, value in settings.items()]
            return terminal.show([TableBlock((), rows, labels=2)])
        name, word = [*text.replace("=", " ").split(maxsplit=1), "on"][:2]
        change = {name: _setting(name, word)}
        if name in Inference._fields:
            session.inference = session.inference._replace(**change)
        else:
            session.printing = session.printing._replace(**change)

    def do_help(self, text: str) -> None:
        """help [COMMAND]
        Show this, or one command's options."""
        if text and text not in self.commands:
            raise PlatesError(
                f"there is no command '{text}'; {suggestion(text, self.commands) or 'type help'}"
            )
        if text:
            usage, meaning = _described(self.commands[text])
            return terminal.show([Line(usage, "head"), Line(meaning)])
        for heading, rows in _EXAMPLES.items():
            terminal.show([Line(heading, "head"), TableBlock((), rows, labels=2)])
        described = map(_described, self.commands.values())
        rows = [(re.split(r" \[-", usage)[0], meaning) for usage, meaning in described]
        terminal.show([Line("Commands", "head"), TableBlock((), rows, labels=2)])

    def do_quit(self, text: str) -> None:
        """quit
        Leave, as Ctrl-D does."""
        raise _Quit


def _path(text: str) -> Path | None:
    return Path(text.strip("\"'")).expanduser() if text else None


def _setting(name: str, word: str) -> Any:
    if name in ("json", "all") and word in ("on", "off"):
        return word == "on"
    if name in ("method", *_COUNTS) and word == "off":
        return None
    if name == "method":
        return Options(word).method
    if name in _COUNTS and word.isdecimal() and int(word) >= _COUNTS[name]:
        return int(word)
    raise PlatesError("usage: option method NAME, option draws|seed|digits N, or option json|all on")


def _described(command: Callable[..., None]) -> tuple[str, str]:
    usage, _, meaning = (inspect.getdoc(command) or "").rpartition("\n")
    return usage.replace("\n", " "), meaning


def _is_statement(entry: str) -> bool:
    bare = outside_brackets(entry).strip()
    opening = re.match(r"(\w+)\s+[\w`\"]", bare)
    return bool(opening and opening[1] in STATEMENT_WORDS) or bool(re.match(r"[^|]*[~:]", bare))
