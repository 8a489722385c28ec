"""A factor without its numbers, which is all that planning sees of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors.factor import Conjugate, Factor, Gaussian, Ref
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Outline:
    count: int
    axes: tuple[Ref, ...]
    gaussian: tuple[Ref, ...] | None = None  # the variables of its Gaussian part
    conjugate: Ref | None = None
    has_rows: bool = False  # in its Gaussian part
    shared: bool = False  # whether all instances are sure to have the same log table
    label: str = ""

    @staticmethod
    def fields(factor: Factor, written: Callable[[Ref], Any] = lambda ref: ref) -> tuple[Any, ...]:
        """Those of a factor's outline, with each reference as `written`."""
        gaussian, conjugate = factor.gaussian, factor.conjugate
        return (
            factor.count,
            tuple(map(written, factor.axes)),
            gaussian and tuple(map(written, gaussian.refs)),
            conjugate and written(conjugate.ref),
            bool(gaussian and gaussian.rows),
            factor.log.shape[-1] == 1,
            factor.label,
        )

    @property
    def table(self) -> bool:
        return self.gaussian is None and self.conjugate is None

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(ref.size for ref in self.axes)

    @cached_property
    def refs(self) -> tuple[Ref, ...]:
        return (*self.axes, *(self.gaussian or ()), *([self.conjugate] if self.conjugate else ()))

    def renamed(self, change: Callable[[Any], Ref]) -> Outline:
        """With `change` applied to every reference."""
        return replace(
            self,
            axes=tuple(map(change, self.axes)),
            gaussian=self.gaussian and tuple(map(change, self.gaussian)),
            conjugate=self.conjugate and change(self.conjugate),
        )

    def narrowed(self, instances: Pick) -> Outline:
        """Some of its instances."""
        part = self.renamed(lambda ref: Ref(ref.variable, picks.narrow(ref.pick, instances)))
        return replace(part, count=picks.length(instances))

    def filled(self, factor: Factor) -> Factor:
        """The factor with this outline and the arrays of `factor`."""
        gaussian, conjugate = factor.gaussian, factor.conjugate
        if gaussian:
            gaussian = Gaussian(self.gaussian or (), gaussian.design, gaussian.target, gaussian.weight)
        if conjugate and self.conjugate:
            conjugate = Conjugate(self.conjugate, conjugate.statistics, conjugate.slots)
        return Factor(self.count, self.axes, factor.log, gaussian, conjugate, self.label)
