"""A forward sample may vouch for evidence in a separated part, but never for impossible evidence."""

import numpy as np
import pytest

from plates.errors import ImpossibleEvidence
from plates.exact.network import forward_sample
from plates.exact.network.network import Network
from plates.exact.network.structure import Potential


def test_answers_are_the_same_before_and_after_the_sample_is_drawn(monkeypatch):
    monkeypatch.setattr(forward_sample, "DRAWS", 8)
    tables = [
        Potential((0,), np.array([0.3, 0.7]), 0),
        Potential((1,), np.array([1 - 1e-9, 1e-9]), 1),
        Potential((1, 2), np.array([[0.5, 0.5, 0], [0, 0.5, 0.5]]), 2),
        Potential((1, 3), np.eye(2), 3),
    ]
    network = Network("abcd", [2, 2, 3, 2], tables)
    for _ in range(100):
        for common_or_rare in ({2: 1, 3: 0}, {2: 2, 3: 1}):
            np.testing.assert_allclose(network.joint([0], common_or_rare), [0.3, 0.7])
        with pytest.raises(ImpossibleEvidence):
            network.joint([0], {2: 2, 3: 0})
    assert network._sample is not None
