"""The best states of a field, with a bound on how much better any others could be.

Messages lower the bound while branch and bound, guided by them, looks for states that meet it. Where that is slow,
expansion moves and belief propagation look for better states. Effort is counted in operations, not seconds.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from plates.exact.fields.cuts import best_by_cut, expanded
from plates.exact.fields.field import Field
from plates.exact.fields.messages import Messages
from plates.exact.fields.parities import Checks, nearest_word, parity_checks
from plates.runtime.arrays import Array
from plates.runtime.progress import progress

_MARGIN = 1e-7  # in logarithms: a gap no wider is rounding
_FIRST_STEP = 0.01  # below the bound, where the best states are first looked for
_SLOW = 0.02  # of the gap: a bound that falls less in a few sweeps has stalled
_HOPELESS = 50  # a gap that branch and bound will not close among parity checks
_MOST_CHECKS = 20_000  # that are solved together
_PROPAGATIONS, _LEAST_SWEEPS = 150, 100  # sweeps


class Search:
    """The best `states` so far have the score `log`, which is -inf if there are none, and no score passes `ceiling`."""

    @np.errstate(all="ignore")
    def __init__(self, field: Field) -> None:
        self.field, self.states, self.log, self.ceiling = (
            field,
            np.zeros(len(field.sizes), int),
            -np.inf,
            np.inf,
        )
        self._messages: Messages | None = None
        self.checks: Checks = []  # known once it has been thorough
        self._conflicts, self._sweeps, self._step = np.zeros(len(field.sizes), int), 2, _FIRST_STEP
        self._spent, self._bounds = 0.0, deque[float](maxlen=4)
        if (states := best_by_cut(field)) is not None:
            self._offer(states)
            self.ceiling = self.log

    @property
    def _margin(self) -> float:
        return _MARGIN + 1e-13 * abs(self.ceiling) if np.isfinite(self.ceiling) else _MARGIN

    @property
    def proven(self) -> bool:
        return self.ceiling <= self.log + 2 * self._margin

    def _offer(self, states: Array | None) -> None:
        if states is not None and (log := self.field.score(states)) > self.log:
            self.states, self.log = states, log

    @np.errstate(all="ignore")
    def go_on(self, effort: float, thorough: bool = False) -> bool:
        """Until so much has been spent in all. Returns whether the states are proven the best.

        Be `thorough` when they will be the answer even if they are not.
        """
        if self.proven:
            return True
        messages = self._messages = self._messages or Messages(self.field)
        with progress("searching for the most probable values") as bar:
            if thorough:
                self._improve(messages)
                effort = max(effort, _LEAST_SWEEPS * messages.operations)
            while not self.proven and self._spent < effort:
                stalled = self._tighten(messages)
                if stalled and self.checks and _HOPELESS < self.ceiling - self.log < np.inf:
                    break
                self._descend(messages, stalled or thorough)
                self._spent += 5 * self._sweeps * messages.operations
                self._sweeps *= 2
                bar.advance(1, f"log density {self.log:.6g}, of at most {self.ceiling:.6g}")
            if thorough and not self.proven and self.field.pairwise:
                self._offer(expanded(self.field, self.states))
        return self.proven

    def _tighten(self, messages: Messages) -> bool:
        """Returns whether the bound has stalled."""
        bounds, stalled = self._bounds, False
        for _ in range(self._sweeps):
            messages.tighten(self.log)
            self.ceiling = min(self.ceiling, max(messages.bound, self.log))
            bounds.append(messages.bound)
            slow = max(self._margin, _SLOW * min(messages.bound - self.log, 1))
            if self.proven or (stalled := len(bounds) == bounds.maxlen and max(bounds) - min(bounds) < slow):
                break
        if not self.proven:
            decoder = messages.copy()
            if decoder.choose() is not None:
                decoder.choose()
                self._offer(decoder.choose())
        return stalled

    def _descend(self, messages: Messages, stalled: bool) -> None:
        """A search that is complete but finds nothing lowers the ceiling, and the next looks further down.

        While the messages still lower it faster, it gets little effort and looks only just below.
        """
        effort, complete = (12 if stalled else 2) * self._sweeps * messages.operations, True
        while complete and not self.proven:
            complete = self._look(messages, self.ceiling - self._step, effort)
            self._step = self._step * 8 if complete else max(self._step / 8, _FIRST_STEP)
            if not stalled:
                return
        if not self.proven:
            self._look(messages, -np.inf, effort)

    def _look(self, messages: Messages, floor: float, effort: float) -> bool:
        floor = max(floor, self.log + self._margin)
        states, complete = messages.descend(floor, self._margin, effort, self._conflicts)
        self._offer(states)
        if complete:
            self.ceiling = max(floor, self.log)
        return complete

    def _improve(self, messages: Messages) -> None:
        self.checks = parity_checks(self.field)
        if self.field.pairwise and self.field.sizes.max() > 2:
            self._offer(expanded(self.field, self.states))
        elif not np.isnan((propagated := messages.copy(cleared=True)).propagate(_PROPAGATIONS, 1e-3)):
            self._offer(propagated.chosen.copy())
            if 0 < len(self.checks) <= _MOST_CHECKS and self.field.score(propagated.chosen) == -np.inf:
                first, second = (propagated.beliefs[self.field.firsts[:-1] + state] for state in (0, 1))
                self._offer(word := nearest_word(self.checks, second - first))
                self.ceiling = -np.inf if word is None else self.ceiling
            self._offer(propagated.choose())
