import numpy as np
import pytest
from scipy.special import logsumexp

from plates.exact.steps.exponentials import normalised, scale_in_place
from plates.runtime.kernels import Kernel


@pytest.mark.parametrize("columns", [7, 20_001])
def test_weights_agree_with_the_library(columns, monkeypatch):
    monkeypatch.setattr(Kernel, "_interpreted", np.inf)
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
        np.testing.assert_array_equal(scale_in_place(logs), peaks)
    np.testing.assert_allclose(logs, expected, rtol=1e-13, atol=1e-300)
