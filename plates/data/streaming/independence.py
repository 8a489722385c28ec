"""Whether the elements of a plate are independent, given all that lies outside it."""

from __future__ import annotations

from plates.language.program import Label, PlateIndex, Program, Reference, SizeOf
from plates.language.syntax import Node
from plates.language.trees import walk


def row_plate(program: Program) -> str | None:
    """The plate that holds every random variable, if its elements are alike and read nothing of each other."""
    declarations = program.declarations
    outermost = {item.plates[:1] for item in declarations.values() if item.in_joint}
    if len(outermost) != 1 or not (plates := outermost.pop()):
        return None
    return None if coupling(program, plates) else plates[0]


def coupling(program: Program, plates: tuple[str, ...]) -> str | None:
    """What ties the last plate's elements to each other or to their positions; None if they are alike and apart."""
    declarations, index = program.declarations, plates[-1]
    size, own = program.plates[index].size, tuple(map(PlateIndex, plates))
    if not isinstance(size, str):
        return f"the plate {index} has exactly {size} elements"
    for plate in program.plates.values():
        if plate.size == size and plate.index != index:
            return f"the plates {index} and {plate.index} both have the size {size}"
    for name, item in declarations.items():
        if index in item.plates and item.plates[: len(plates)] != plates:
            return f"{name} is shared across the plate {index} by rows that lie apart"
        if index in item.plates and (item.role == "param" or item.whole):
            return f"{name} has a value for each element of the plate {index}"
        if size in (*item.type.shape, item.type.size):
            return f"the type of {name} runs over {size}"
        if any(plate == index for parent in item.parents for plate, _ in parent.lags):
            return f"{name} looks back along the plate {index}, which makes it a chain"
        mentions = 0  # of the index, other than as the subscript of something in the same element
        for node in (node for root in (item.distribution, item.value) if root for node in walk(root)):
            mentions += node == own[-1]
            if isinstance(node, Reference) and index in declarations[node.name].plates:
                if node.indices[: len(own)] != own:
                    return f"{name} reads other elements of {node.name}"
                mentions -= 1
            elif reads_size(node, size):
                return f"{name} reads the size {size}"
        if mentions:
            return f"{name} depends on the position {index}"
    return None


def reads_size(node: Node, size: str) -> bool:
    return size == (
        node.size if isinstance(node, Label) else isinstance(node, Reference | SizeOf) and node.name
    )
