"""Large factorisations that only params decide, as of a Gaussian process's covariance, taken as further params.

They are then done once for all the steps to a mode, and once more for the slopes.
"""

from __future__ import annotations

from collections.abc import Sequence

from plates.record.algebra import CHOLESKY, INVERSE, LARGE_SIDE, MATMUL, PRECISION
from plates.record.derivatives.differentiate import gradient
from plates.record.node import Node, Operand, variable, varies
from plates.record.replay import Replay, in_order, rewritten, without_repeats
from plates.runtime.arrays import Array


class Factorised:
    """The `outputs` are those given, but read the `params`, among which the new ones come last."""

    def __init__(self, outputs: Sequence[Operand], params: Sequence[Node]) -> None:
        steady, stand_ins, self.count = set(params), dict[Node, Node](), len(params)
        for node in in_order(outputs := without_repeats(outputs)):
            if node.operands and steady.issuperset(filter(varies, node.operands)):
                steady.add(node)
                if (
                    node.primitive in (CHOLESKY, INVERSE, MATMUL, PRECISION)
                    and min(node.shape[-2:]) > LARGE_SIDE
                ):
                    stand_ins[node] = variable(node.shape)
        self.outputs = rewritten(outputs, lambda node, *_: stand_ins.get(node))
        self.params, self._values = [*params, *stand_ins.values()], Replay(params, list(stand_ins))
        if stand_ins:  # which serve as the slopes too
            weighted = sum((node * slope).sum() for node, slope in stand_ins.items())
            self._back = Replay(self.params, gradient(weighted, params))

    def extended(self, params: Sequence[Array]) -> list[Array]:
        return [*params, *self._values(*params)]

    def pulled_back(self, params: Sequence[Array], slopes: Sequence[Array]) -> list[Array]:
        """From the slopes by all the params to those by the first ones."""
        own, further = list(slopes[: self.count]), slopes[self.count :]
        through = self._back(*params[: self.count], *further) if further else [0.0] * self.count
        return [one + other for one, other in zip(own, through, strict=True)]
