"""Divides the unknowns into few large blocks, and gives each the best move that it allows."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from plates.builtins.pairings import CHANCE, PROPORTIONS
from plates.density.held import Held, batch_of, some
from plates.density.holding import repeatable, summed_cells, sums_cheaply
from plates.density.joint import Joint
from plates.errors import NoExactRoute
from plates.exact.lowering.unknowns import conjugate_prior, has_closed_form
from plates.methods.mcmc.moves.collapsed import CollapsedMove
from plates.methods.mcmc.moves.colouring import colours
from plates.methods.mcmc.moves.coordinates import Coordinates, Steps
from plates.methods.mcmc.moves.cutset_gibbs import CutsetGibbsMove
from plates.methods.mcmc.moves.move import ExactMove, FullConditional, Move, SideBySideMove
from plates.methods.mcmc.moves.slicing import density_move
from plates.methods.mcmc.moves.switching import SwitchingMove, shared_normals, switched_normals
from plates.methods.mcmc.moves.totals import TotalsMove
from plates.runtime.budget import Budget

# The cells of a block's largest table: at least so many, and so many times those that the model's terms have.
_ALONE, _MERGED = (2**21, 64), (2**15, 8)
_FEW_NAMES = 12  # finite variables or unrolled elements, beyond which the kernel is quicker than elimination
_FEW_SWITCHES = 24
_FEW_NUMBERS = 8  # of a variable that is worth a move with its children summed out
_TRIED_BLOCKS = 4  # that a variable may join


class Partition:
    """`state` is any state of the chains; only its shapes matter."""

    def __init__(self, joint: Joint, state: Held) -> None:
        self.joint, self._state, self._budget = joint, state, Budget.from_limits()
        self._for_one_chain = repeatable(joint.problem)
        self._for_all_chains = repeatable(joint.problem, batch=batch_of(state))

    def exact(self, names: Sequence[str], largest: tuple[int, int] = _ALONE) -> ExactMove | None:
        """None unless the block's elimination is cheap enough to repeat thousands of times."""
        least, times = largest
        try:
            trial = self._budget.modest(max(least, times * self.joint.around(names).cells))
            next(
                FullConditional(self.joint, names, self._state, budget=trial).eliminations(
                    some(self._state, slice(1))
                )
            )
        except NoExactRoute:
            return None
        return ExactMove(FullConditional(self.joint, names, self._state))

    def moves(self, collapse: bool = True) -> list[Move]:
        """In the order of one sweep: the discrete variables last, as their starts are the safer ones.

        Without `collapse` no move sums anything out, so that each can also be used to maximise.
        """
        joint = self.joint
        collapsed = self._collapsed() if collapse else []
        taken = {name for move in collapsed for name in move.names}
        blocks, others = self._blocks([name for name in joint.continuous if name not in taken])
        finite = self.discrete([name for name in joint.discrete if name not in taken])
        if (
            collapse
            and len(finite) == 1
            and isinstance(finite[0], ExactMove)
            and joint.size(finite[0].names) <= _FEW_NUMBERS
        ):
            for place, block in enumerate(blocks):  # such as a change point with its rates
                if both := self.exact([*block.names, *finite[0].names], _MERGED):
                    blocks[place], finite = both, []
                    break
        moves: list[Move] = []
        plain = list(others)
        for block in blocks:
            above = [name for name in plain if self._steers(name, block.names) and not block.apart]
            above = [] if block.conditional.ranges_vary else above
            if above and collapse:  # the block must be drawn again straight after a move that sums it out
                conditional = FullConditional(joint, block.names, self._state, above)
                coordinates = Coordinates(joint, above)
                moves.append(density_move(coordinates, None, conditional.blanket, conditional.density.at))
                plain = [name for name in plain if name not in above]
            moves.append(self._side_by_side(block))
        return [
            *moves,
            *self._slices(plain),
            *map(self._side_by_side, finite),
            *collapsed,
            *(self.switching() if collapse else ()),
        ]

    def switching(self) -> list[Move]:
        joint, found = self.joint, list[Move]()
        for name in joint.discrete:
            normals = switched_normals(joint, name)
            for shared in (shared_normals(joint, normals), []) if normals else ():
                with suppress(NoExactRoute):
                    names = [name, *shared, *normals]
                    block = FullConditional(joint, names, self._state, budget=self._for_one_chain)
                    found.append(SwitchingMove(block, self._state, joint.size(shared)))
                    break
        return found

    def _side_by_side(self, move: Move) -> Move:
        chains = batch_of(self._state)
        if isinstance(move, ExactMove) and move.apart and move.conditional.blanket.chunk >= chains:
            least, times = _MERGED
            trial = self._budget.modest(chains * max(least, times * move.conditional.blanket.cells))
            with suppress(NoExactRoute):
                return SideBySideMove(move.conditional, self._state, trial)
        return move

    def _steers(self, name: str, children: Sequence[str]) -> bool:
        return 0 < self.joint.size([name]) <= _FEW_NUMBERS and not set(children).isdisjoint(
            self.joint.children(name)
        )

    def _collapsed(self) -> list[Move]:
        joint, found, taken = self.joint, list[Move](), set[str]()
        shared = {
            name
            for name in joint.continuous
            if conjugate_prior(joint.declarations[name]) in (CHANCE, PROPORTIONS)
        }
        for name in joint.discrete:
            if shared and joint.size([name]) > _FEW_NUMBERS:
                own = [
                    other for other in joint.around([name]).reads if other in shared and other not in taken
                ]
                with suppress(NoExactRoute):
                    block = FullConditional(joint, [name, *own], self._state, budget=self._for_one_chain)
                    found.append(CollapsedMove(block, self._state))
                    taken.update(own)
        return found

    def _blocks(self, names: Sequence[str]) -> tuple[list[ExactMove], list[str]]:
        """Exact blocks, grown from the largest variables, and the variables that fit in none."""
        joint, blocks, others = self.joint, list[ExactMove](), []
        closed = [name for name in names if has_closed_form(joint.declarations[name])]
        if len(closed) > 1 and (whole := self.exact(closed, _MERGED)) and not whole.apart:
            return [whole], [name for name in names if name not in closed]
        for name in sorted(names, key=lambda name: -joint.size([name])):
            if name not in closed or (alone := self.exact([name])) is None:
                others.append(name)
                continue
            near = set(joint.around([name]).reads)
            alike = [block for block in blocks if block.apart or not alone.apart]
            for block in sorted(alike, key=lambda block: near.isdisjoint(block.names))[:_TRIED_BLOCKS]:
                if both := self.exact([*block.names, name], _MERGED):
                    blocks[blocks.index(block)] = both
                    break
            else:
                blocks.append(alone)
        return blocks, others

    def discrete(self, names: Sequence[str]) -> list[Move]:
        """Together if they can be: exactly, or else by the kernel. What has no small tables is sliced."""
        if not names:
            return []
        if self.joint.size(names) <= _FEW_SWITCHES and self._is_dear(names):
            return [move for name in names for move in self._together(Steps(self.joint, name))]
        if len(names) <= _FEW_NAMES and (move := self.exact(names)):
            return [move]
        try:
            block = FullConditional(self.joint, names, self._state, budget=self._for_all_chains)
            return [CutsetGibbsMove(block, self._state)]
        except NoExactRoute as error:
            blamed = [name for name in names if name in error.variables] or list(names)
        with suppress(NoExactRoute):
            block = FullConditional(self.joint, names, self._state, budget=self._for_all_chains)
            return [TotalsMove(block, self._state)]
        if len(names) == 1:
            return self._by_elements(Steps(self.joint, names[0])) or self._together(
                Steps(self.joint, names[0])
            )
        rest = self.discrete([name for name in names if name not in blamed])
        return [*(move for name in blamed for move in self.discrete([name])), *rest]

    def _is_dear(self, names: Sequence[str]) -> bool:
        """Whether all their states together make a large table at every sweep, as in variable selection."""
        problem, others = self.joint.problem, tuple(name for name in self.joint.names if name not in names)
        return bool(others) and summed_cells(problem, others) < np.inf and not sums_cheaply(problem, others)

    def _by_elements(self, coordinates: Coordinates | Steps) -> list[Move]:
        """A move for each class of independent elements, or none if there are no such classes."""
        (name,), elements = coordinates.names, coordinates.elements()
        widths = np.bincount(elements, minlength=self._state[name].shape[1])
        blanket, firsts = self.joint.around([name]), np.cumsum(widths) - widths
        return [
            density_move(
                coordinates, firsts[c.elements, None] + np.arange(widths[c.elements[0]]), blanket, c.logs
            )
            for c in colours(blanket, name, widths) or ()
        ]

    def _together(self, coordinates: Coordinates | Steps) -> list[Move]:
        blanket = self.joint.around(coordinates.names)
        return [density_move(coordinates, None, blanket, blanket.logs)] if coordinates.size else []

    def _slices(self, names: Sequence[str]) -> list[Move]:
        """Variables that share a term move as one vector, so that its directions can follow their correlation."""
        moves, groups = [], list[list[str]]()
        for name in names:
            if own := self._by_elements(Coordinates(self.joint, [name])):
                moves += own
                continue
            near = set(self.joint.around([name]).reads)
            joined = [other for group in groups if not near.isdisjoint(group) for other in group]
            groups = [*(group for group in groups if near.isdisjoint(group)), [*joined, name]]
        return moves + [move for group in groups for move in self._together(Coordinates(self.joint, group))]
