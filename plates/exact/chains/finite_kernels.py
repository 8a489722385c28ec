"""Sweeps along a chain of finite states.

A window of past states is numbered `oldest * R + rest`, and moves on to `rest * S + new`. The transition
at time t is `transitions[which[t], rest, new, oldest]`, and `sums[t, window]` is the backward message: the
weight of everything from t on, given the window before t, up to a factor that `tops` undoes.
"""

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.kernels import Kernel

Sizes = tuple[tuple[int, ...], ...]  # R and S, as `kernels.fixed` gives them


@Kernel
def backward(
    sizes: Sizes,
    unary: Array,
    transitions: Array,
    which: Array,
    starts: Array,
    sums: Array,
    tops: Array,
    logs: Array,
) -> bool:
    """In plain numbers; gives up, returning False, where something may have underflowed."""
    rests, states = len(sizes[0]) or transitions.shape[1], len(sizes[1]) or transitions.shape[2]
    later, column = np.ones(rests * states), np.zeros(states)
    segment, total, running = len(logs) - 1, 0.0, 1.0
    for t in range(len(which) - 1, -1, -1):
        kind, top, bottom = which[t], 0.0, 1.0
        for rest in range(rests):
            for oldest in range(states):
                column[oldest] = 0.0
            for new in range(states):
                weight = unary[new, t] * later[rest * states + new]
                if states > 8 and weight < 1e-170:  # nothing beside the least sum that is accepted
                    continue
                for oldest in range(states):
                    column[oldest] += transitions[kind, rest, new, oldest] * weight
            for oldest in range(states):
                sums[t, oldest * rests + rest] = column[oldest]
                top, bottom = max(top, column[oldest]), min(bottom, column[oldest])
        if not bottom > 1e-140:
            return False
        tops[t] = 1.0
        if starts[t] or not 1e-9 < top < 1e9:  # dividing at every step would hold up the next
            tops[t], running = 1.0 / top, running * top
        for window in range(rests * states):
            later[window] = sums[t, window] * tops[t]
        if starts[t] or not 1e-140 < running < 1e140:
            total, running = total + np.log(running), 1.0
        if starts[t]:
            logs[segment] = total
            segment, total = segment - 1, 0.0
    return True


@Kernel
def backward_in_logs(
    sizes: Sizes,
    unary: Array,
    transitions: Array,
    which: Array,
    starts: Array,
    sums: Array,
    tops: Array,
    logs: Array,
    lowest: Array,
    highest: Array,
    maximise: bool,
) -> None:
    """`lowest` and `highest` are the extremes of `transitions` over its last axis."""
    rests, states = len(sizes[0]) or transitions.shape[1], len(sizes[1]) or transitions.shape[2]
    later, best, mass = np.zeros(rests * states), np.zeros(states), np.zeros(states)
    segment, total = len(logs) - 1, 0.0
    for t in range(len(which) - 1, -1, -1):
        kind, top = which[t], -np.inf
        for rest in range(rests):
            for oldest in range(states):
                best[oldest], mass[oldest] = -np.inf, 0.0
            floor = -np.inf
            if states > 8:  # the heaviest state sets a floor that most others cannot reach anywhere
                heaviest, most = 0, -np.inf
                for new in range(states):
                    weight = unary[new, t] + later[rest * states + new]
                    heaviest, most = (new, weight) if weight > most else (heaviest, most)
                floor = most + lowest[kind, rest, heaviest]
            for new in range(states):
                weight = unary[new, t] + later[rest * states + new]
                if states <= 8 or weight + highest[kind, rest, new] >= floor:
                    for oldest in range(states):
                        term = transitions[kind, rest, new, oldest] + weight
                        best[oldest] = term if term > best[oldest] else best[oldest]
            if not maximise:
                for new in range(states):
                    weight = unary[new, t] + later[rest * states + new]
                    for oldest in range(states):
                        gap = transitions[kind, rest, new, oldest] + weight
                        if gap > best[oldest] - 50:
                            mass[oldest] += np.exp(gap - best[oldest])
                for oldest in range(states):
                    if mass[oldest] > 1:
                        best[oldest] += np.log(mass[oldest])
            for oldest in range(states):
                sums[t, oldest * rests + rest] = best[oldest]
                top = max(top, best[oldest])
        total += top
        tops[t] = -top if top > -np.inf else 0.0
        for window in range(rests * states):
            later[window] = 0.0 if starts[t] else sums[t, window] + tops[t]
        if starts[t]:
            logs[segment] = total
            segment, total = segment - 1, 0.0


@Kernel
def forward(
    sizes: Sizes,
    unary: Array,
    transitions: Array,
    which: Array,
    starts: Array,
    sums: Array,
    tops: Array,
    in_logs: bool,
    weights: Array,
    singles: Array,
    slots: Array,
    pairs: Array,
) -> None:
    """Fills `singles[new, t]` with posterior weights and, if there are `slots`, adds to `pairs[slots[t]]`.

    `singles` may be `unary` itself.
    """
    rests = len(sizes[0]) or transitions.shape[1]
    states = len(sizes[1]) or transitions.shape[2]
    length = len(which)
    before, after, column = np.zeros(rests * states), np.zeros(rests * states), np.zeros(states)
    segment, counting = -1, len(slots) > 0
    negligible = 1e-40 if len(pairs) < length else 0.0  # among totals over time; subnormal products are slow
    for t in range(length):
        if starts[t]:
            segment += 1
            before[:] = 0.0
            before[0] = weights[segment]
        kind, last = which[t], t + 1 == length or starts[t + 1]
        slot = slots[t] if counting else 0
        for rest in range(rests):
            for oldest in range(states):
                window = oldest * rests + rest
                column[oldest] = before[window] if in_logs else before[window] / sums[t, window]
            for new in range(states):
                window, mass = rest * states + new, 0.0
                if in_logs:
                    weight = unary[new, t] + (0.0 if last else sums[t + 1, window] + tops[t + 1])
                    for oldest in range(states):
                        gap = transitions[kind, rest, new, oldest] + weight
                        if column[oldest] > 0 and gap > -np.inf:
                            share = column[oldest] * np.exp(gap - sums[t, oldest * rests + rest])
                            mass += share
                            if counting:
                                pairs[slot, rest, new, oldest] += share
                elif states <= 8 or unary[new, t] != 0:
                    weight = unary[new, t] * (1.0 if last else sums[t + 1, window] * tops[t + 1])
                    for oldest in range(states):
                        mass += column[oldest] * transitions[kind, rest, new, oldest]
                    mass *= weight
                    if counting and mass > negligible:
                        for oldest in range(states):
                            pairs[slot, rest, new, oldest] += (
                                column[oldest] * transitions[kind, rest, new, oldest] * weight
                            )
                after[window] = mass
        for new in range(states):
            mass = 0.0
            for rest in range(rests):
                mass += after[rest * states + new]
            singles[new, t] = mass
        for window in range(rests * states):
            before[window] = after[window]


@Kernel
def choose_paths(
    sizes: Sizes,
    unary: Array,
    transitions: Array,
    which: Array,
    starts: Array,
    sums: Array,
    in_logs: bool,
    uniforms: Array,
    paths: Array,
) -> None:
    """Posterior paths, or the best one if there are no `uniforms`."""
    rests = len(sizes[0]) or transitions.shape[1]
    states = len(sizes[1]) or transitions.shape[2]
    length = len(which)
    scores = np.zeros(states)
    for draw in range(len(paths)):
        oldest = rest = 0
        for t in range(length):
            if starts[t]:
                oldest = rest = 0
            last, chosen, top = t + 1 == length or starts[t + 1], 0, -np.inf
            for new in range(states):
                step = transitions[which[t], rest, new, oldest]
                if in_logs:
                    scores[new] = step + unary[new, t] + (0.0 if last else sums[t + 1, rest * states + new])
                else:
                    scores[new] = step * unary[new, t] * (1.0 if last else sums[t + 1, rest * states + new])
                chosen, top = (new, scores[new]) if scores[new] > top else (chosen, top)
            if len(uniforms):
                total = 0.0
                for new in range(states):
                    total += np.exp(scores[new] - top) if in_logs else scores[new]
                    scores[new] = total
                for new in range(states):
                    if scores[new] > uniforms[draw, t] * total:
                        chosen = new
                        break
            paths[draw, t] = chosen
            if rests == 1:
                oldest = chosen
            else:
                oldest, rest = divmod(rest * states + chosen, rests)
