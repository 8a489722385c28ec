"""Any input gives a valid network or a PlatesError."""

import random
import re

import pytest
from numpy.testing import assert_allclose

from plates.errors import PlatesError
from plates.formats import load_network
from tests.formats.networks import GATES, SAMPLES

SEEDS = {**SAMPLES, "gates.xdsl": GATES}
INTRUDERS = [*'(){}[]<>|;,"%#/\\&=-0 \n', "/*", "//", "1e999", "1e308", "nan", "9" * 30, "²", "é", "\0"]


def mutated(text, rng):
    pieces = re.findall(r"<[^>]*>|[\w.]+|\s+|.", text)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(pieces) + 1)
        stop = start + rng.choice([0, 1, 1, 1, 2, 8])
        pieces[start:stop] = rng.choice(
            [[], [rng.choice(INTRUDERS)], [rng.choice(pieces)], pieces[start:stop] * 2]
        )
    return "".join(pieces)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SEEDS)
def test_mutated_files(tmp_path, name):
    rng = random.Random(name)
    for _ in range(300):
        (tmp_path / name).write_bytes(mutated(SEEDS[name], rng).encode())
        try:
            network = load_network(tmp_path / name)
        except PlatesError as error:
            assert name in str(error)
            continue
        assert network.statements()
        for table in network.tables:
            assert table.values.shape == tuple(len(network.variables[name]) for name in table.scope)
            assert (table.values >= 0).all()
            if table.child:
                assert_allclose(table.values.sum(axis=-1), 1, atol=0.0011)
