"""UAI evidence files: a count, then the positions of each observed variable and its state."""

from __future__ import annotations

from pathlib import Path

from plates.formats.cursors import WordCursor
from plates.runtime.files import read_text


def read_evidence(path: str | Path) -> dict[str, int]:
    """The position of each observed state, under the name that `read_network` gives a UAI variable."""
    words = WordCursor(read_text(path), str(path))
    even = words.remaining % 2 == 0
    count = words.integer("the number of observed variables")
    if even and count == 1:  # the older layout begins with the number of cases
        count = words.integer("the number of observed variables")
    evidence: dict[str, int] = {}
    for _ in range(count):
        variable = str(words.integer("the position of a variable"))
        state = words.integer(f"the position of the state of variable {variable}")
        if evidence.setdefault(variable, state) != state:
            raise words.origin.error(words.position - 1, f"variable {variable} is given two different states")
    words.finish()
    return evidence
