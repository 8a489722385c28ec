import threading
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from plates.shell.options import Drawing, Inference, Inputs
from plates.shell.watch import Watcher, make_server
from tests.shell.test_display import HOSTILE, tags


@pytest.fixture
def get(folder):
    """Asks a server of our own that watches the coin."""
    server = make_server(Watcher(Path("coin.plate"), Inputs(), Inference(), Drawing()), 0)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    assert server.server_address[0] == "127.0.0.1"

    def ask(path="/", **headers):
        with closing(HTTPConnection(*server.server_address)) as connection:
            connection.request("GET", path, headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode(), reply.getheader("ETag")

    yield ask
    server.shutdown()
    server.server_close()


def test_the_page_follows_the_model_and_its_table(get):
    _, page, tag = get()
    assert "Beta(9, 5)" in page and "<svg" in page
    assert get(**{"If-None-Match": tag})[:2] == (304, "")
    Path("coin.plate").write_text("theta ~ Bta(1, 1)")
    assert "coin.plate:1:9" in get()[1]
    Path("coin.plate").write_text(
        'theta ~ Beta(1, 1)\nplate n in N { observed x[n] ~ Bernoulli(theta) }\ndata "t.csv"\nquery theta'
    )
    assert "t.csv" in get()[1]
    Path("t.csv").write_text("x\n1\n1\n")
    assert "Beta(3, 1)" in get()[1]


def test_nothing_else_is_served(get):
    assert get("/coin.plate")[0] == 404
    status, page, _ = get(Host="elsewhere.test")
    assert status == 403 and "theta" not in page


def test_the_report_is_one_inert_file(cli):
    Path("m.plate").write_text(HOSTILE + "\nquery P(c)")
    cli("run", "m.plate", "--report", "m.html")
    found = tags(Path("m.html").read_text(encoding="utf-8"))
    assert {"svg", "table", "pre"} <= set(found) and not {"script", "img", "iframe"} & set(found)
