"""Seeded models with nested, crossed and separate plates, for the geometric checks and the benchmark."""

import random

_NAMES = "alpha beta theta mu Sigma x y z w u v tau_0 rate skill difficulty".split()  # noqa: SIM905
_INDICES = "ijkm"


def random_model(seed, nodes=None, plates=None):
    """Up to 15 nodes and 4 plates, unless given. Parents are recent, and mostly in the child's own plates."""
    rng = random.Random(seed)
    nodes = nodes or rng.randint(3, 15)
    indices = _INDICES[: rng.randint(1, 4) if plates is None else plates]
    names = rng.sample(_NAMES, nodes) if nodes <= len(_NAMES) else [f"x{number}" for number in range(nodes)]
    declared, lines = [], []
    for name in names:
        own = [index for index in indices if rng.random() < 0.35]
        near = [parent for parent in declared[-20:] if set(parent[1]) <= set(own) or rng.random() < 0.2]
        parents = rng.sample(near, min(len(near), rng.choice([0, 1, 1, 2, 2, 3])))
        reads = ", ".join(
            _subscripted(parent, [index if index in own else "0" for index in theirs])
            for parent, theirs in parents
        )
        head = _subscripted(name, own)
        line = rng.choice([f"{head} ~ p({reads})", f"{head} ~ p({reads})", f"observed {head} ~ p({reads})"])
        if not parents and rng.random() < 0.5:
            line = f"param {head} : real"
        for index in reversed(own):
            line = f"plate {index} in {index.upper()} {{ {line} }}"
        declared.append((name, own))
        lines.append(line)
    return "\n".join(lines)


def _subscripted(name, subscripts):
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name
