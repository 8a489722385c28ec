import numpy as np
import pytest
from scipy.special import logsumexp

from plates.compiler import kernel
from plates.exact.steps.exponentials import normalised, scale_in_place


@pytest.mark.parametrize("columns", [7, 20_001])
def test_weights_agree_with_the_library(columns, monkeypatch):
    monkeypatch.setattr(kernel, "_BREAK_EVEN", 0)
    rng = np.random.default_rng(0)
    logs, offsets = rng.normal(size=(3, columns)) * np.geomspace(1e-3, 1e3, columns), rng.normal(size=3)
    logs[0, 0], logs[2, 3] = -np.inf, -1e290
    total = logs + offsets[:, None]
    weights, by_state, log = normalised(logs, offsets)
    np.testing.assert_allclose(by_state, weights.sum(axis=1), rtol=1e-12)
    assert log == pytest.approx(logsumexp(total, axis=0).sum(), rel=1e-13)
    np.testing.assert_allclose(weights, np.exp(total - logsumexp(total, axis=0)), rtol=1e-11, atol=1e-300)

    logs[:, 1], logs[1, 2] = -np.inf, np.nan
    with np.errstate(all="ignore"):
        assert not np.isfinite(normalised(logs, offsets)[2])
        peaks = logs.max(axis=0)
        expected = np.exp(logs - peaks)
        found = scale_in_place(logs)
    assert not np.isfinite(found[1:3]).any() and np.array_equal(found[3:], peaks[3:])
    np.testing.assert_allclose(logs[:, 3:], expected[:, 3:], rtol=1e-13, atol=1e-300)
