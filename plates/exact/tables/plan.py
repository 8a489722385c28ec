"""The contractions that eliminate the variables of some tables, costed before anything is allocated."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

from plates.answers.display.numbers import count_text
from plates.errors import TooLarge
from plates.exact.tables.ordering import UNCOUNTED, Scope, Stages, cliques, improve_order, lightest_first
from plates.exact.tables.schedule import Contraction, Schedule, label
from plates.runtime.budget import CELL_BYTES, Budget

STEP_CELLS = 5_000  # cells that could be multiplied in the time that it takes to start a step
_COPIES = 3  # of the largest table, alive while a step rearranges and multiplies it
_LOG_COPIES = 8  # of a large step's message: what a pass in logarithms is expected to retain, at most
_NO_CHOICE = 64  # a joint table this small is not worth ordering
_SAVING = 4  # the most by which taking variables together is expected to lower the work of an order
_BLAMED = 8


@dataclass
class Task:
    """What to eliminate. Every variable in `keep` is in some scope, and only a batch may have just one state."""

    names: Sequence[str]
    sizes: Sequence[int]
    scopes: Sequence[Scope]
    keep: Scope = ()
    maximise: Collection[int] = ()  # after the others are summed
    first: Sequence[int] = ()  # the user's order, which may be partial
    singly: bool = False  # one variable a step, for `choose`
    retain: bool = False  # keep the tables, for `reverse` or `choose`
    logs: bool = False
    runs: int = 1  # about how often the plan will run
    budget: Budget = field(default_factory=Budget.from_limits)

    def __post_init__(self) -> None:
        """Finds a quick order, which says roughly how much work the task is."""
        self._stages = stages = self._find_stages()
        variables = [variable for stage in stages for variable in stage]
        if (
            len(variables) < 7
            and (cells := prod([self.sizes[v] for v in (*variables, *self.keep)])) <= _NO_CHOICE
        ):
            self._quick = variables, cells
        else:
            self._quick = lightest_first(self.sizes, self.scopes, stages, self.budget.work)
        self.rough_work = self._quick[1]

    def good_order(self) -> tuple[list[int], int]:
        """The best order that is worth looking for, and its work."""
        return improve_order(self.sizes, self.scopes, self._stages, self._quick, self.runs, self.budget.work)

    def _find_stages(self) -> Stages:
        summed = set().union(*self.scopes).difference(self.keep)
        if not self.maximise and not self.first:
            return [summed]
        stages: list[Collection[int]] = []
        for group in summed.difference(self.maximise), summed.intersection(self.maximise):
            stages += [[variable] for variable in dict.fromkeys(self.first) if variable in group]
            stages.append(group.difference(self.first))
        return stages


class ContractionPlan:
    """Steps to run once for each joint state of the variables in `cut`, which their tables then lack."""

    def __init__(self, task: Task, order: Sequence[int], cut: Scope = ()) -> None:
        self.task, self.cut = task, cut
        scopes = task.scopes
        if cut:
            scopes = [tuple(variable for variable in scope if variable not in cut) for scope in scopes]
            order = [variable for variable in order if variable not in cut]
        self.order = list(order)
        schedule = Schedule(task.sizes, scopes, order, task.keep, task.maximise, task.singly)
        self.steps: list[Contraction] = schedule.steps
        self.segments = [self.steps]
        self.scopes: list[Scope] = schedule.scopes  # of each slot
        self.labels: list[str] = []  # of each slot, once the plan is accepted
        self.work = sum([step.cells for step in self.steps])
        if cut:
            self.work = (self.work + STEP_CELLS * len(self.steps)) * self.cells(cut)

    def cells(self, scope: Scope) -> int:
        return prod(map(self.task.sizes.__getitem__, scope))

    @property
    def memory(self) -> int:
        """The most bytes that a pass holds at once, beside the given tables."""
        task = self.task
        cells: dict[int, int] = {}  # of the messages not yet used
        saved = peak = 0
        for segment in self.segments:
            total = sum(cells.values()) if len(self.segments) > 1 else 0
            earlier = set(cells)
            for step in segment:
                saved += sum([cells[slot] for slot in step.inputs if slot in earlier])
                inputs = sum([cells.pop(slot, 0) for slot in step.inputs])
                cells[step.output] = message = self.cells(step.scope)
                peak = max(peak, total + _COPIES * max(message, inputs))
                total += self._retained(step) if task.retain else message - inputs
        return CELL_BYTES * (peak + saved)

    def _retained(self, step: Contraction) -> int:
        message = self.cells(step.scope)
        if not self.task.logs or (step.maximise and not step.small):
            return message
        return message + (step.cells if step.small else min(step.cells, _LOG_COPIES * message))

    def split_into_segments(self) -> None:
        """Retain only a part of the messages at a time: the reverse walk computes each part again."""
        self.segments, held = [[]], 0
        for step in self.steps:
            held += CELL_BYTES * self._retained(step)
            if held > self.task.budget.memory // 3 and self.segments[-1]:
                self.segments.append([])
                held = CELL_BYTES * self._retained(step)
            self.segments[-1].append(step)

    def fits(self) -> bool:
        surely = CELL_BYTES * (2 * _COPIES + 2) * self.work <= self.task.budget.memory
        return surely or self.memory <= self.task.budget.memory

    @cached_property
    def sources(self) -> dict[int, int]:
        """For each variable, the output slot of the step at which its weights are cheapest to find."""
        sources: dict[int, int] = {}
        for step in sorted(self.steps, key=lambda step: -step.cells):
            for variable in step.scope:
                sources[variable] = step.output
        for step in self.steps:
            for variable in step.eliminated:
                sources.setdefault(variable, step.output)
        return sources


def make_plan(task: Task) -> ContractionPlan:
    """A plan within the limits on memory and work, or `TooLarge`."""
    sizes = task.sizes
    answer = prod([sizes[variable] for variable in task.keep])
    if answer * CELL_BYTES * _COPIES > task.budget.memory:
        raise _refusal(task, task.keep, answer, "the answer is a table", "Ask for fewer variables at once")
    order, work = task.good_order()
    if work > _SAVING * task.budget.work:
        raise _too_wide(task, order)
    plan = ContractionPlan(task, order)
    while plan.work <= task.budget.work:
        if task.retain and not plan.fits():
            plan.split_into_segments()
        if plan.fits():
            plan.labels = label(plan.steps, plan.scopes)
            return plan
        variable = _best_cut(plan)
        if variable is None:
            break
        plan = ContractionPlan(task, order, (*plan.cut, variable))
    raise _too_wide(task, order)


def make_batch_plan(task: Task, memory: int) -> tuple[ContractionPlan, int]:
    """A plan whose last variable stands for a batch of any length, and the length that fits in `memory`.

    The size that the task gives that variable is only a guide to which steps are large.
    """
    guide = task.sizes[-1]
    if guide > 1:
        with suppress(TooLarge):
            plan = make_plan(task)
            if not plan.cut and len(plan.segments) == 1:
                return plan, max(1, guide * memory // plan.memory)
        task = replace(task, sizes=[*task.sizes[:-1], 1])
    plan = make_plan(task)
    return plan, max(1, memory // plan.memory)


def _best_cut(plan: ContractionPlan) -> int | None:
    """The variable that is most in the largest tables. A sum cannot be moved outside a maximum."""
    task = plan.task
    share: Counter[int] = Counter()
    for step in plan.steps:
        cells = plan.cells(step.scope)
        for variable in step.scope:
            if variable not in task.keep and (not task.maximise or variable in task.maximise):
                share[variable] += cells * cells
    return max(share, key=share.__getitem__, default=None)


def _too_wide(task: Task, order: Sequence[int]) -> TooLarge:
    blamed, largest = task.keep, 1
    for clique, cells in cliques(task.sizes, task.scopes, order):
        if cells > largest:
            blamed, largest = tuple(clique), cells
            if cells >= UNCOUNTED:
                break
    which = "the order given" if task.first else "the best elimination order found"
    advice = "Observe some of these variables, use a sampling method, or raise the limits"
    return _refusal(task, sorted(blamed), largest, f"{which} needs a table", advice)


def _refusal(task: Task, variables: Sequence[int], cells: int, subject: str, advice: str) -> TooLarge:
    names = tuple(task.names[variable] for variable in variables if variable < len(task.names))
    listed = ", ".join(names[:_BLAMED]) + (f" and {len(names) - _BLAMED:,} more" * (len(names) > _BLAMED))
    size = ("at least " if cells >= UNCOUNTED else "") + count_text(cells)
    return TooLarge(
        f"too large to answer exactly: {subject} of {size} cells (2^{cells.bit_length() - 1}) over {listed}, "
        f"which does not fit plates.limits.memory ({count_text(task.budget.memory)} bytes) and "
        f"plates.limits.work ({count_text(task.budget.work)} cells). {advice}.",
        names,
    )
