"""What the writers share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from plates.errors import FormatError
from plates.formats.builder import quoted
from plates.formats.network import NetworkTable, PlainNetwork
from plates.runtime.arrays import Array

_CONTROL = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def conditional_tables(network: PlainNetwork, format_name: str) -> dict[str, NetworkTable]:
    """The table of each variable, for the formats that hold only Bayesian networks and name their parts."""
    tables = {table.child: table for table in network.tables}
    advice = f"{format_name} holds only Bayesian networks; write .uai or .plate instead"
    if None in tables:
        raise FormatError(f"the model has factors, and {advice}")
    for name, states in network.variables.items():
        if name not in tables:
            raise FormatError(f"{quoted(name)} has no distribution, and {advice}")
        if len(set(map(str, states))) < len(states):
            raise FormatError(f"two states of {quoted(name)} would be spelt alike; rename one")
    refuse_names(network, _CONTROL, f"{format_name} cannot hold its control character")
    return {name: tables[name] for name in network.variables}


def refuse_names(network: PlainNetwork, unwritable: re.Pattern[str], reason: str) -> None:
    for name, states in network.variables.items():
        for text in (name, *map(str, states)):
            if unwritable.search(text):
                raise FormatError(f"rename {quoted(text)}: {reason}")


def caption(network: PlainNetwork, name: str) -> str:
    return _CONTROL.sub(" ", network.captions.get(name, name))


def identifiers(names: Sequence[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Distinct plain identifiers for the names, unchanged where they already are."""
    taken = {*names, *reserved}
    plain = {name for name in names if _IDENTIFIER.fullmatch(name)}.difference(reserved)
    result = {}
    for number, name in enumerate(names):
        identifier = name
        if name not in plain:
            identifier = re.sub("[^A-Za-z0-9_]", "_", name)
            identifier = identifier if identifier[:1].isalpha() else f"x{identifier}"
            while identifier in taken:
                identifier += f"_{number}"
            taken.add(identifier)
        result[name] = identifier
    return result


def number_rows(values: Array, separator: str = " ") -> list[str]:
    """Each row along the last axis, with the digits that read back to the same numbers."""
    rows = values.astype(float).reshape(-1, values.shape[-1] if values.ndim else 1).tolist()
    return [separator.join(map(repr, row)) for row in rows]
