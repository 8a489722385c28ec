import pytest

from plates import limits
from plates.data.streaming import stream as streaming
from tests.scale.tables import write_parts


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Writes columns as a folder of parts, and lowers the limit until they are too many to hold."""

    def write(columns, parts=3, name="parts"):
        rows = len(next(iter(columns.values())))
        monkeypatch.setattr(limits, "table_bytes", 8 * rows - 1)
        monkeypatch.setattr(streaming, "PIECES_IN_LIMIT", 1)
        return write_parts(tmp_path / name, columns, parts)

    return write
