"""The example models that come with the package."""

from __future__ import annotations

import re
from collections.abc import Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from plates.answers.display.blocks import TableBlock
from plates.errors import FormatError
from plates.runtime.files import write_whole, writing
from plates.shell import terminal


def _examples() -> dict[str, Traversable]:
    files = sorted(resources.files("plates_examples").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".plate"): file for file in files if file.name.endswith(".plate")}


def list_examples() -> None:
    """Each is described by the first phrase of its opening comment."""
    openings = {
        name: file.read_text(encoding="utf-8").partition("\n")[0] for name, file in _examples().items()
    }
    rows = [
        [name, re.split(r"[.:](?: |$)|(?<=\?) ", line.lstrip("# "))[0]] for name, line in openings.items()
    ]
    terminal.show([TableBlock((), rows, labels=2)])
    terminal.tell("copy one here with: plates examples NAME")


def copy_examples(names: Sequence[str], folder: Path) -> None:
    """With the tables that they read. A file that the user may have edited is never replaced."""
    known, files = _examples(), {}
    for name in known if "all" in names else (name.removesuffix(".plate") for name in names):
        if name not in known:
            from plates.language.diagnostics import suggestion

            hint = suggestion(name, known) or "plates examples lists them"
            raise FormatError(f"there is no example named {name!r}; {hint}")
        files[known[name].name] = text = known[name].read_bytes()
        for table in re.findall(r'(?m)^data "([^"/]+)"', text.decode()):
            files[table] = resources.files("plates_examples").joinpath(table).read_bytes()
    with writing(folder):
        for name, content in files.items():
            if (folder / name).exists() and (folder / name).read_bytes() != content:
                raise FormatError(f"{folder / name} exists and differs from the example; copy with -o FOLDER")
        folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_whole(folder / name, content)
        terminal.tell(f"wrote {folder / name}")
