"""What a diagram can show on a node besides its name."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Annotation:
    """A line of text such as "0.64 ± 0.12", a bar for each (state, probability), or both."""

    text: str = ""
    bars: tuple[tuple[str, float], ...] = ()
