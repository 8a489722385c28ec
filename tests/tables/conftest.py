import pytest

from plates import limits
from plates.exact.network import query, rows
from plates.exact.tables import block, logarithms, plan, products, schedule


@pytest.fixture(params=["as shipped", "large tables", "rescaled", "little memory"])
def regime(request, monkeypatch):
    """Sends small models, which can be enumerated, down the paths that large ones take."""
    if request.param == "large tables":
        monkeypatch.setattr(schedule, "_SMALL", 0)
        monkeypatch.setattr(schedule, "_FUSED", 0)
        monkeypatch.setattr(products, "_EINSUM_CELLS", 0)
        monkeypatch.setattr(products, "_MATRIX_CELLS", 8)
        monkeypatch.setattr(logarithms, "_MATRIX_CELLS", 0)
        monkeypatch.setattr(logarithms, "_FEW_CELLS", 0)
        monkeypatch.setattr(plan, "_NO_CHOICE", 0)
        monkeypatch.setattr(query, "_SEARCHED_CELLS", 1)
        monkeypatch.setattr(query, "_SWEEPS", 0)
        monkeypatch.setattr(rows, "_SHARING_CELLS", 0)
    if request.param == "rescaled":
        monkeypatch.setattr(logarithms, "STEP_CELLS", 0)
        monkeypatch.setattr(logarithms, "_LOG_RANGE", 12)
        monkeypatch.setattr(query, "_LOG_MOST_STATES", -1)
    if request.param == "little memory":
        monkeypatch.setattr(limits, "memory", 6_000)
    block._block.cache_clear()
    return request.param
