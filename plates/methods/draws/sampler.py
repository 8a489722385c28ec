"""What every sampler provides: more draws of the unknowns that bear on the evidence."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import ClassVar

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen
from plates.runtime.progress import Bar

FAIR_TRIAL = 1 / 20  # of the time allowed, after which a sampler is judged by its pace


@frozen(eq=False)
class Draws:
    """`values` need only hold enough variables that elimination can draw the others given them."""

    chains: int
    length: int
    values: Mapping[str, Array]  # name -> (chains, length, elements, *shape)
    log_weights: Array | None = None  # (chains, length)
    # Each (chains, length), for `review` to read.
    statistics: Mapping[str, Array] = field(default_factory=dict)
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    complaint: str = ""  # why these draws cannot be trusted, whatever is asked of them

    @property
    def count(self) -> int:
        return self.chains * self.length

    def flat(self) -> dict[str, Array]:
        """As held values, one chain after another."""
        return {name: array.reshape(self.count, *array.shape[2:]) for name, array in self.values.items()}

    def taken(self, chains: slice, places: slice | Array) -> Draws:
        def take(arrays: Mapping[str, Array]) -> dict[str, Array]:
            return {name: array[chains][:, places] for name, array in arrays.items()}

        return replace(
            self,
            chains=len(range(self.chains)[chains]),
            length=len(np.arange(self.length)[places]),
            values=take(self.values),
            log_weights=None if self.log_weights is None else self.log_weights[chains][:, places],
            statistics=take(self.statistics),
        )


def joined(rounds: Sequence[Draws]) -> Draws:
    """The chains continued; the notes and diagnostics are the last round's."""
    last = rounds[-1]
    if len(rounds) == 1:
        return last
    weights = [part.log_weights for part in rounds if part.log_weights is not None]
    return replace(
        last,
        length=sum(part.length for part in rounds),
        values={n: np.concatenate([part.values[n] for part in rounds], axis=1) for n in last.values},
        log_weights=np.concatenate(weights, axis=1) if weights else None,
        statistics={
            n: np.concatenate([part.statistics[n] for part in rounds], axis=1) for n in last.statistics
        },
    )


def affordable(wanted: int, width: int) -> int:
    """A first round of independent draws: more than the diagnostics need, if `width` numbers for each are cheap."""
    return min(max(2**22 // max(width, 1), 600), wanted)


class Sampler(ABC):
    """It is kept with its problem, so that later queries go on from where it stands."""

    independent: ClassVar[bool] = False  # otherwise its draws are Markov chains
    chains = 4
    first = 250  # draws of each chain in the first round
    growth = 2.0  # of the total, with each later round
    most = 2**16  # draws of each chain at which it gives up

    @abstractmethod
    def more(self, length: int, bar: Bar) -> Draws:
        """The next `length` draws of each chain, after any warming up; `bar` counts `length` steps."""

    def review(self, draws: Draws) -> Draws:
        """All the draws so far as they should be used, with their diagnostics, notes and any complaint."""
        return draws
