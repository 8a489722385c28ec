"""The options that commands share. This loads for `--help`, so it imports nothing heavy."""

import functools
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from click import BadParameter, Choice, Context, IntRange, Parameter, argument, option
from click import Path as PathType

from plates.methods.registry import METHODS

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

PATH = PathType(readable=False, path_type=Path)  # a file that cannot be read is a fault, not wrong usage
_UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}


class Inputs(NamedTuple):
    """What is done to a model as it loads."""

    data: Sequence[Path] = ()
    columns: Sequence[str] = ()
    values: Sequence[str] = ()
    memory: int | None = None


class Inference(NamedTuple):
    method: str | None = None
    draws: int | None = None
    seed: int | None = None

    def keywords(self) -> dict[str, Any]:
        return stated(**self._asdict())


class Printing(NamedTuple):
    json: bool = False
    all: bool = False
    digits: int | None = None


class Drawing(NamedTuple):
    view: str | None = None
    direction: str | None = None
    around: Sequence[str] = ()
    depth: int | None = None
    posteriors: bool = False


def stated(**options: Any) -> dict[str, Any]:
    """Those that the user gave, so that the defaults are the Python interface's own."""
    return {name: value for name, value in options.items() if value is not None}


def names_in(texts: Sequence[str]) -> list[str]:
    """From an option that is repeated, or lists several names between commas."""
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _listed_in(module: str, name: str) -> Callable[[Context, Parameter, str | None], Any]:
    """A check against choices that are too slow to import unless the option is used."""
    return lambda context, parameter, value: (
        value and Choice(getattr(import_module(module), name)).convert(value, parameter, context)
    )


def _pair(text: str) -> str:
    if not all(part.strip() for part in text.partition("=")):
        raise BadParameter(f"write NAME=VALUE, not {text!r}")
    return text


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    size = int(float(found[1]) * 2 ** _UNITS[found[2]]) if found else 0
    if size < 1000:  # such as 8, meant as 8G
        raise BadParameter("write a size with its unit, such as 500M or 8G")
    return size


def flag(name: str, meaning: str) -> Decorator:
    return option(name, is_flag=True, help=meaning)


def whole(names: str, least: int, meaning: str, most: int | None = None) -> Decorator:
    return option(*names.split(), type=IntRange(least, most), metavar="N", help=meaning)


def file(names: str, meaning: str, **more: Any) -> Decorator:
    return option(*names.split(), type=PATH, metavar="FILE", help=meaning, **more)


def repeated(names: str, metavar: str, meaning: str, kind: Any = str) -> Decorator:
    return option(*names.split(), multiple=True, type=kind, metavar=metavar, help=f"{meaning} Repeatable.")


def output(meaning: str) -> Decorator:
    return file("-o --output out", meaning)


def _grouped(group: Any, *options: Decorator) -> Decorator:
    """Adds the options, and hands their values to the command as one argument, named after the group."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**given: Any) -> None:
            values = group(*(given.pop(name) for name in group._fields))
            command(**given, **{group.__name__.lower(): values})

        decorated: Command = gather
        for add in reversed(options):
            decorated = add(decorated)
        return decorated

    return decorate


model = argument("model", type=PATH)
table_output = output("Write in full to a .csv, .tsv, .parquet, .xlsx or .json file.")
model_output = output("Save the model, as .plate or in a network format.")
text_output = output("Write to a .txt file, or to a .tex document that pdflatex compiles.")
seed = whole("--seed", 0, "Make random draws repeatable.")
scheduler = option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, or local to start a cluster.")
plot = file("--plot", "Also plot to a .png, .svg or .pdf file.")
latex = flag("--latex", "Print LaTeX to paste into a document.")
given = repeated("--given", "EVIDENCE", 'As after a query\'s bar: "grass = wet".')
inputs = _grouped(
    Inputs,
    repeated("--data", "FILE", "A table or evidence file to observe.", PATH),
    repeated("--columns", "NAME=A,B", "The columns that a name reads.", _pair),
    repeated("--set values", "NAME=VALUE", "A constant, size or parameter.", _pair),
    option("--memory", type=_size, metavar="SIZE", help="Memory for one exact query, such as 8G."),
)
inference = _grouped(
    Inference,
    option(
        "--method", metavar="NAME", type=Choice(METHODS), help=f"{', '.join(METHODS)}. The default is auto."
    ),
    whole("-n --draws", 1, "How many random draws to make."),
    seed,
)
printing = _grouped(
    Printing,
    flag("--json", "Print JSON, in full and at full precision."),
    flag("--all", "Do not abridge long results."),
    whole("--digits", 1, "Significant digits to print.", 17),
)
drawing = _grouped(
    Drawing,
    option(
        "--view",
        metavar="NAME",
        callback=_listed_in("plates.diagram.figure.views", "VIEWS"),
        help="plate (the default), factor, undirected or unrolled.",
    ),
    option("--direction", type=Choice(["right", "down"]), help="The way that arrows run."),
    repeated("--around", "NAME", "Draw only what is near this node."),
    whole("--depth", 0, "How many edges away is near; 1 by default."),
    flag("--posteriors", "Show each node's posterior on it."),
)
