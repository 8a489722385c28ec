import io
import json
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from plates import limits
from plates.__main__ import main
from plates.shell.options import Drawing, Inference, Inputs
from plates.shell.page.explorer import Explorer
from plates.shell.page.server import make_server

EXAMPLES = Path(__file__).parents[2] / "examples"


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, holding a few examples."""
    for name in "coin", "sprinkler", "gaussian_mixture", "vae", "elimination_chain", "hmm":
        shutil.copy(EXAMPLES / f"{name}.plate", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(folder, capsys, monkeypatch):
    """Runs the program in this process."""
    monkeypatch.setenv("PLATES_DEBUG", "1")
    monkeypatch.setattr(limits, "memory", limits.memory)
    monkeypatch.setattr(limits, "table_bytes", limits.table_bytes)

    def run(*arguments, lines="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(lines))
        result = Result(main(list(map(str, arguments))), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def watch(folder):
    """Starts a server of our own, as `plates watch` does."""
    servers = []

    def start(name, inference=None):
        servers.append(make_server(Explorer(Path(name), Inputs(), inference or Inference(), Drawing()), 0))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
