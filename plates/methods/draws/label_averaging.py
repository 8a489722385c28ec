"""What the methods with no Markov chain share: they neither align labels nor search for a maximum."""

from __future__ import annotations

from collections.abc import Sequence

from plates.answers.results import Basis
from plates.density.symmetry.labellings import exchangeable
from plates.errors import NotConverged
from plates.methods.method import Method
from plates.methods.targets.target import Target
from plates.runtime.arrays import Array


class LabelAveraging(Method):
    notes: tuple[str, ...] = ()

    def mind_labels(self) -> None:
        """Averaging over every labelling is right but tells nothing of a component, so it must be asked for."""
        if found := exchangeable(self.problem):
            switches = ", ".join(name for components in found for name in components.switches)
            if self.options.method == "auto":
                raise NotConverged(f"it does not align the exchangeable components of {switches}")
            self.notes = (
                f"the components of {switches} are exchangeable: this averages over their labellings",
            )

    def best(self, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
        raise NotConverged("this method does not search for a maximum: leave the method out")
