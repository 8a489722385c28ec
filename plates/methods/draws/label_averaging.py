"""What the methods with no Markov chain share: they do not align the labels of a mixture's components."""

from __future__ import annotations

from plates.density.symmetry.labellings import exchangeable
from plates.errors import NotConverged
from plates.methods.method import Method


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
