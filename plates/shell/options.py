"""The options that commands share. This loads for `--help`, so it imports nothing heavy."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

_UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}


def one_of(*choices: str) -> Callable[[str | None], str | None]:
    def check(value: str | None) -> str | None:
        if value is not None and value not in choices:
            raise BadParameter(f"choose one of {', '.join(choices)}")
        return value

    return check


def listed_in(module: str, name: str) -> Callable[[str | None], str | None]:
    """As `one_of`, for choices that are too slow to import unless the option is used."""
    return lambda value: value and one_of(*getattr(import_module(module), name))(value)


def _pairs(values: list[str] | None) -> list[str] | None:
    for value in values or ():
        if not all(part.strip() for part in value.partition("=")):
            raise BadParameter(f"write NAME=VALUE, not {value!r}")
    return values


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    if not found or not float(found[1]):
        raise BadParameter("write a size such as 500M or 8G")
    return int(float(found[1]) * 2 ** _UNITS[found[2]])


def output(meaning: str) -> Any:
    return Option("--output", "-o", metavar="FILE", help=meaning, readable=False)


def repeated(name: str, metavar: str, meaning: str, **more: Any) -> Any:
    return Option(name, metavar=metavar, help=f"{meaning} May be repeated.", **more)


ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A .plate, .bif, .xml, .net, .xdsl or .uai file.", readable=False)
]
TableOutput = Annotated[Path | None, output("Write in full to a .csv, .tsv, .parquet or .json file.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Make random draws repeatable.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Also plot to a .png, .svg or .pdf file.")]
Latex = Annotated[bool, Option("--latex", help="Print LaTeX instead of text.")]
Given = Annotated[
    list[str] | None, repeated("--given", "EVIDENCE", 'As after a query\'s bar: "grass = wet".')
]


@dataclass(frozen=True)
class Inputs:
    """What is done to a model as it loads."""

    data: Annotated[
        list[Path] | None, repeated("--data", "FILE", "A table or evidence file to observe.", readable=False)
    ] = None
    columns: Annotated[
        list[str] | None, repeated("--columns", "NAME=A,B", "The columns that a name reads.", callback=_pairs)
    ] = None
    values: Annotated[
        list[str] | None, repeated("--set", "NAME=VALUE", "A constant, size or parameter.", callback=_pairs)
    ] = None
    memory: Annotated[
        int | None, Option(metavar="SIZE", parser=_size, help="Memory for one exact query, such as 8G.")
    ] = None


@dataclass(frozen=True)
class Inference:
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            callback=listed_in("plates.queries.route", "METHODS"),
            help="auto (the default), exact, ancestral, quadrature, importance, gibbs or nuts.",
        ),
    ] = None
    draws: Annotated[
        int | None, Option("--draws", "-n", min=1, metavar="N", help="How many random draws to make.")
    ] = None
    seed: Seed = None

    def keywords(self, *without: str) -> dict[str, Any]:
        return stated(**{name: value for name, value in vars(self).items() if name not in without})


@dataclass(frozen=True)
class Printing:
    json: Annotated[bool, Option("--json", help="Print JSON, in full and at full precision.")] = False
    everything: Annotated[bool, Option("--all", help="Do not abridge long results.")] = False
    digits: Annotated[int | None, Option(min=1, max=17, metavar="N", help="Significant digits to print.")] = (
        None
    )


@dataclass(frozen=True)
class Drawing:
    view: Annotated[
        str | None,
        Option(
            metavar="NAME",
            callback=listed_in("plates.diagram.render", "VIEWS"),
            help="plate (the default), factor, undirected or unrolled.",
        ),
    ] = None
    direction: Annotated[
        str | None, Option(metavar="WAY", callback=one_of("right", "down"), help="Arrows run right or down.")
    ] = None
    around: Annotated[list[str] | None, repeated("--around", "NAME", "Draw only what is near this node.")] = (
        None
    )
    depth: Annotated[int, Option(min=0, metavar="N", help="How many edges away is near.")] = 1
    posteriors: Annotated[bool, Option("--posteriors", help="Show each node's posterior on it.")] = False


def stated(**options: Any) -> dict[str, Any]:
    """Those that the user gave, so that the defaults are the Python interface's own."""
    return {name: value for name, value in options.items() if value is not None}


def names_in(texts: list[str] | None) -> list[str]:
    """From an option that is repeated, or lists several names between commas."""
    return [name.strip() for text in texts or () for name in text.split(",") if name.strip()]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer is to see it: a parameter that is one of the groups above stands for its fields."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: item.annotation
        for name, item in parameters.items()
        if dataclasses.is_dataclass(item.annotation)
    }
    flat = [item for name, item in parameters.items() if name not in groups]
    flat += [item for group in groups.values() for item in inspect.signature(group).parameters.values()]

    @functools.wraps(command)
    def flattened(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
        command(**given)

    signature = inspect.Signature([item.replace(kind=item.KEYWORD_ONLY) for item in flat])
    vars(flattened)["__signature__"] = signature
    flattened.__annotations__ = {item.name: item.annotation for item in flat}
    return flattened
