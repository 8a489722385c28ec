"""Sweeps along a chain of finite states.

A window of past states is numbered `oldest * rests + rest`, and moves on to `rest * states + new`. The transition
at time t is `transitions[which[t], rest, new, oldest]`, and `sums[t, rest, oldest]` is the backward message: the
weight of everything from t on, given the window before t, up to a factor that `tops` undoes.

Sums in logarithms visit only the possible moves: those of `row = (kind * rests + rest) * states + oldest` lead to the
`targets` from `firsts[row]` to `firsts[row + 1]`, with the logarithms in `steps`.
"""

from __future__ import annotations

import numpy as np

from plates.compiler.kernel import Kernel, Size, lanes
from plates.compiler.libm import exp, log
from plates.runtime.arrays import Array


@Kernel
def backward(
    rests: Size,
    states: Size,
    unary: Array,
    transitions: Array,
    which: Array,
    starts: Array,
    sums: Array,
    tops: Array,
    logs: Array,
) -> bool:
    """In plain numbers; gives up, returning False, where something may have underflowed."""
    weights = np.zeros((rests, states))
    ahead = np.zeros((rests, states))  # the last `sums` again, where they are quicker to reach
    segment, total, running, last, scale = len(logs) - 1, 0.0, 1.0, True, 1.0
    for t in range(len(which) - 1, -1, -1):
        top, bottom = 0.0, 1.0
        for window in range(rests * states):
            weight = unary[window % states, t]
            if not last:
                weight = weight * scale * ahead[window % rests, window // rests]
            # What is dropped is nothing beside the least sum accepted.
            weights[window // states, window % states] = weight if weight > 1e-170 else 0.0
        for rest in range(rests):
            table = transitions[which[t], rest]
            for part in lanes(states):  # two sums take turns, so that neither waits for its last term
                column = table[0, part] * weights[rest, 0]
                odd = column * 0.0
                for new in range(1, states):
                    if states <= 32 or weights[rest, new] > 0:
                        column, odd = odd + table[new, part] * weights[rest, new], column
                column += odd
                sums[t, rest, part], ahead[rest, part] = column, column
                top, bottom = max(top, np.max(column)), min(bottom, np.min(column))
        if not (bottom > 1e-140 and top > 0):
            return False
        scale, last = 1.0, starts[t]
        if last:
            logs[segment] = total + log(running * sums[t, 0, 0])
            segment, total, running = segment - 1, 0.0, 1.0
        elif top < 1e-9 or top > 1e9:  # dividing at every step would hold up the next
            scale, running = 1.0 / top, running * top
            if running < 1e-140 or running > 1e140:
                total, running = total + log(running), 1.0
        tops[t] = scale
    return True


@Kernel
def forward(
    rests: Size,
    states: Size,
    unary: Array,
    which: Array,
    starts: Array,
    sums: Array,
    tops: Array,
    in_logs: Size,
    flipped: Array,
    firsts: Array,
    targets: Array,
    steps: Array,
    weights: Array,
    singles: Array,
    slots: Array,
    pairs: Array,
) -> None:
    """Fills `singles[new, t]` with posterior weights and, if there are `slots`, adds to `pairs[slots[t]]`.

    `singles` may be `unary` itself. `flipped` is the transitions with their last two axes swapped. In plain numbers,
    the pairs are yet to be multiplied by their transitions.
    """
    before = np.zeros((rests, states))  # the posterior of each window; in plain numbers, over its `sums`
    after = np.zeros((rests, states))
    reaching = np.zeros(states)
    onward = np.zeros(states)
    masses = np.zeros(states)
    segment, length = -1, len(which)
    negligible = 1e-40 if len(pairs) < length else 0.0  # among totals over time; subnormal products are slow
    for t in range(length):
        if starts[t]:
            segment += 1
            for window in range(rests * states):
                before[window // states, window % states] = 0.0
            before[0, 0] = weights[segment] if in_logs != 0 else weights[segment] / sums[t, 0, 0]
        later, slot, kind = min(t + 1, length - 1), 0, which[t]
        last, top = t == later or starts[later], tops[later]
        if len(slots) > 0:
            slot = slots[t]
        for rest in range(rests):
            for part in lanes(states * (1 - in_logs)):
                total = before[rest, 0] * flipped[kind, rest, 0, part]
                odd = total * 0.0
                for oldest in range(1, states):
                    if states <= 32 or before[rest, oldest] > 0:
                        total, odd = odd + before[rest, oldest] * flipped[kind, rest, oldest, part], total
                reaching[part] = total + odd
            for new in range(states * in_logs):
                window = rest * states + new
                following = 0.0 if last else sums[later, window % rests, window // rests] + top
                reaching[new], onward[new] = 0.0, unary[new, t] + following
            for oldest in range(states * in_logs):
                row = (kind * rests + rest) * states + oldest
                for move in range(firsts[row], firsts[row + 1] if before[rest, oldest] > 0 else firsts[row]):
                    if onward[targets[move]] > -np.inf:
                        share = exp(steps[move] + onward[targets[move]] - sums[t, rest, oldest])
                        reaching[targets[move]] += before[rest, oldest] * share
                        if len(slots) > 0:
                            pairs[slot, rest, targets[move], oldest] += before[rest, oldest] * share
            for new in range(states):
                window, mass = rest * states + new, reaching[new]
                following = sums[later, window % rests, window // rests]
                if in_logs != 0:
                    after[window % rests, window // rests] = mass
                else:
                    own = unary[new, t] * top
                    weight = unary[new, t] if last else own * following
                    mass = reaching[new] * weight
                    after[window % rests, window // rests] = reaching[new] * own
                    if len(slots) > 0 and (states <= 32 or mass > negligible):
                        weight = weight if mass > negligible else 0.0
                        for part in lanes(states):
                            pairs[slot, rest, new, part] += before[rest, part] * weight
                masses[new] = mass if rest == 0 else masses[new] + mass
        for new in range(states):
            singles[new, t] = masses[new]
            for rest in range(rests):
                before[rest, new] = after[rest, new]


@Kernel
def backward_in_logs(
    rests: Size,
    states: Size,
    unary: Array,
    transitions: Array,
    which: Array,
    starts: Array,
    sums: Array,
    tops: Array,
    logs: Array,
    lowest: Array,
    highest: Array,
    firsts: Array,
    targets: Array,
    steps: Array,
    listed: Size,
    maximise: Size,
) -> None:
    """Unless the moves are `listed` it must `maximise`, with the extremes of `transitions` over its last axis."""
    windows = np.zeros((rests, states))
    ahead = np.zeros((rests, states))
    segment, total, last, shift = len(logs) - 1, 0.0, True, 0.0
    for t in range(len(which) - 1, -1, -1):
        top = -np.inf
        for window in range(rests * states):
            weight = unary[window % states, t]
            if not last:
                weight += shift + ahead[window % rests, window // rests]
            windows[window // states, window % states] = weight
        for rest in range(rests):
            table = transitions[which[t], rest]
            weights = windows[rest]
            floor = -np.inf  # of every sum, which most of many states cannot reach anywhere
            for new in range(states * (1 - listed) if states > 32 else 0):
                floor = max(floor, weights[new] + lowest[which[t], rest, new])
            for part in lanes(states * (1 - listed)):
                best = table[0, part] + weights[0]
                for new in range(1, states):
                    if states <= 32 or weights[new] + highest[which[t], rest, new] >= floor:
                        best = np.fmax(best, table[new, part] + weights[new])
                ahead[rest, part], top = best, max(top, np.max(best))
            for oldest in range(states * listed):
                row, peak, mass = (which[t] * rests + rest) * states + oldest, -np.inf, 0.0
                for move in range(firsts[row], firsts[row + 1]):
                    peak = max(peak, steps[move] + weights[targets[move]])
                for move in range(firsts[row], firsts[row + 1 - maximise]):
                    if steps[move] + weights[targets[move]] > peak - 50:
                        mass += exp(steps[move] + weights[targets[move]] - peak)
                ahead[rest, oldest] = peak + log(mass) if mass > 1 else peak
                top = max(top, ahead[rest, oldest])
            for part in lanes(states):
                sums[t, rest, part] = ahead[rest, part]
        total, last, shift = total + top, starts[t], -top if top > -np.inf else 0.0
        tops[t] = shift
        if last:
            logs[segment] = total
            segment, total = segment - 1, 0.0


@Kernel
def choose_paths(
    rests: Size,
    states: Size,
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
    scores = np.zeros(states)
    length = len(which)
    for draw in range(len(paths)):
        oldest, rest = 0, 0
        for t in range(length):
            if starts[t]:
                oldest, rest = 0, 0
            later, chosen, top = min(t + 1, length - 1), 0, -np.inf
            last = t == later or starts[later]
            for new in range(states):
                window, step = rest * states + new, transitions[which[t], rest, new, oldest]
                following = sums[later, window % rests, window // rests]
                if in_logs:
                    scores[new] = step + unary[new, t] + (0.0 if last else following)
                else:
                    scores[new] = step * unary[new, t] * (1.0 if last else following)
                chosen, top = new if scores[new] > top else chosen, max(top, scores[new])
            if len(uniforms) > 0:
                total = 0.0
                for new in range(states):
                    total += exp(scores[new] - top) if in_logs else scores[new]
                    scores[new] = total
                for new in range(states):
                    if scores[new] > uniforms[draw, t] * total:
                        chosen = new
                        break
            paths[draw, t] = chosen
            oldest, rest = (rest * states + chosen) // rests, (rest * states + chosen) % rests
