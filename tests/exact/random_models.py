"""Random plated models as text, beside their ground form for brute force to solve."""

import itertools
from dataclasses import dataclass, field

import numpy as np

LAYOUTS = [(), ("i",), ("j",), ("i", "j"), ("t",), ("i", "t"), ("t", "j"), ("n",), ("i", "r")]


@dataclass
class Read:
    """A parent as written, and the element of it that each element of the child reads (None before a chain starts)."""

    parent: "Node"
    text: str
    element: object
    lag: int = 0


@dataclass
class Node:
    name: str
    plates: tuple
    elements: list
    reads: list = field(default_factory=list)

    @property
    def text(self):
        return f"{self.name}[{', '.join(self.plates)}]" if self.plates else self.name


class Skeleton:
    """Variables in nested, crossed, ragged, grouped and chained plates, with at most `most` elements in all."""

    def __init__(self, rng, most, steps=4):
        self.sizes = {"i": 2, "j": int(rng.integers(1, 4)), "t": steps, "n": 3}
        self.ragged = [int(rng.integers(1, 3)), int(rng.integers(1, 4))]
        self.groups = rng.integers(0, 2, 3).tolist()
        self.nodes = []
        layouts = [LAYOUTS[k] for k in rng.choice(len(LAYOUTS), 3)] + [(), ("i",)]
        for number in range(int(rng.integers(2, 7))):
            plates = layouts[rng.integers(len(layouts))]
            node = Node(f"v{number}", plates, self.elements(plates))
            if sum(len(other.elements) for other in self.nodes) + len(node.elements) <= most:
                self.nodes.append(node)
        for place, node in enumerate(self.nodes):
            options = [
                read
                for other, parent in enumerate(self.nodes)
                for read in self.reads(node, parent, other < place)
            ]
            node.reads = [options[k] for k in rng.permutation(len(options))[: rng.integers(1, 4)]]
        self.cells = [(node.name, element) for node in self.nodes for element in node.elements]

    def elements(self, plates):
        if "r" in plates:
            return [(i, r) for i in range(2) for r in range(self.ragged[i])]
        return list(itertools.product(*(range(self.sizes[plate]) for plate in plates)))

    def reads(self, node, parent, earlier):
        def read(lag):
            indices = [f"t-{lag}" if plate == "t" and lag else plate for plate in parent.plates]

            def element(own):
                at = dict(zip(node.plates, own, strict=True))
                if lag and at["t"] < lag:
                    return None
                return tuple(at[plate] - lag * (plate == "t") for plate in parent.plates)

            return Read(
                parent, f"{parent.name}[{', '.join(indices)}]" if indices else parent.name, element, lag
            )

        inside = set(parent.plates) <= set(node.plates)
        if inside and earlier:
            yield read(0)
        if "t" in parent.plates and parent.plates == node.plates:
            yield from (read(1), read(2))
        if earlier and parent.plates == ("i",) and node.plates == ("n",):
            yield Read(parent, f"{parent.name}[g[n]]", lambda own: (self.groups[own[0]],))
        if earlier and parent.plates and not inside and "t" not in parent.plates:
            last = parent.elements[-1]
            yield Read(parent, f"{parent.name}[{', '.join(map(str, last))}]", lambda own: last)

    def text(self, statements):
        """`statements` has a (plates, text) for each declaration."""
        lines = [f"const {plate.upper()} = {size}" for plate, size in self.sizes.items()]
        lines += [
            "plate n in N { input g[n] : index[I] }",
            f"data g = {self.groups}",
            f"const R = {self.ragged}",
        ]
        for plates, statement in statements:
            opening = "".join(f"plate {p} in {'R[i]' if p == 'r' else p.upper()} {{ " for p in plates)
            lines.append(opening + statement + " }" * len(plates))
        return "\n".join(lines)

    def nested(self, node, values):
        """A value for each element, as the lists that `observe` takes."""
        if "r" in node.plates:
            return [values[: self.ragged[0]], values[self.ragged[0] :]]
        return np.array(values, dtype=object).reshape([self.sizes[plate] for plate in node.plates]).tolist()


def guarded(read, fallback):
    return f"({read.text} if t >= {read.lag} else {fallback})" if read.lag else read.text


def element_text(name, element):
    return f"{name}[{', '.join(map(str, element))}]" if element else name
