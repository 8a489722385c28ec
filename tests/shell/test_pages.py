"""The live page's server and the report, without a browser."""

import json
import shlex
import threading
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

import plates
from plates.runtime import progress
from plates.shell.options import Drawing, Inference, Inputs
from plates.shell.page.explorer import Asked, Explorer
from tests.shell.test_display import HOSTILE, tags


def explorer_of(text, inference=None, **inputs):
    Path("m.plate").write_text(text)
    return Explorer(Path("m.plate"), Inputs(**inputs), inference or Inference(), Drawing())


def send(server, path, body=None, **headers):
    with closing(HTTPConnection(*server.server_address)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def test_only_the_page_itself_is_answered(watch):
    server = watch("coin.plate")
    own = f"http://127.0.0.1:{server.server_port}"
    assert server.server_address[0] == "127.0.0.1"
    assert "theta" in send(server, "/model", "{}", Origin=own)[1]
    for headers in {"Host": "elsewhere.test"}, {"Origin": "http://elsewhere.test"}, {"Origin": "null"}:
        assert send(server, "/model", "{}", **headers)[0] == send(server, "/", **headers)[0] == 403
    assert send(server, "/coin.plate")[0] == send(server, "/server.py")[0] == 404
    assert send(server, "/model", "not json")[0] == send(server, "/model", '{"file": 1}')[0] == 400


def test_work_that_nobody_waits_for_stops_and_leaves_no_trace(watch, monkeypatch):
    Path("m.plate").write_text("b ~ Normal(0, 1); observed y ~ Bernoulli(sigmoid(b)); data y = 1")
    options = Inference("gibbs", None, 0)
    server, query = watch("m.plate", options), json.dumps({"query": "E(b)"})
    begun, left, stopped, advance = *(threading.Event() for _ in range(3)), progress.Bar.advance

    def held(*arguments):
        begun.set()
        left.wait()
        try:
            advance(*arguments)
        except progress.Abandoned:
            stopped.set()
            raise

    monkeypatch.setattr(progress.Bar, "advance", held)
    with closing(HTTPConnection(*server.server_address)) as connection:
        connection.request("POST", "/answer", query)
        assert begun.wait(30)
    left.set()
    assert stopped.wait(30)
    alone = plates.load("m.plate").query("E(b)", **options.keywords())
    assert json.loads(send(server, "/answer", query)[1])["html"] == alone._repr_html_()


def test_the_command_prints_what_the_page_shows(cli):
    Path("t.csv").write_text("x\n1\n0\n0\n")
    explorer = explorer_of(Path("coin.plate").read_text(), data=[Path("t.csv")], values=["beta=1"])
    reply = explorer.answer(Asked(["alpha=4"], query="theta"))
    assert "Beta(5, 3)" in reply["html"] and "Beta(5, 3)" in cli(*shlex.split(reply["command"])[1:]).out


def test_a_query_s_own_evidence_outranks_the_page_s(folder):
    explorer = explorer_of(Path("sprinkler.plate").read_text())
    reply = explorer.answer(Asked(given=["grass = dry", "do(sprinkler = on)"], query="P(rain | grass = wet)"))
    assert "given grass = wet, do(sprinkler = on)" in reply["html"] and "0.2157" in reply["html"]


@pytest.mark.parametrize("labels", ["1,2", "2,5", "a b,if", "2024-01-01,2024-01-02"])
def test_every_state_and_element_can_be_written_as_evidence(folder, labels):
    Path("t.csv").write_text("k,y\n" + "".join(f"{label},1\n" for label in labels.split(",")))
    explorer = explorer_of("""
        c : index[K] ~ Categorical([0.3, 0.7])
        `odd name` : {"not so", c, 7} ~ [0.2, 0.3, 0.5]
        count : {5, 3} ~ [0.4, 0.6]
        plate k in K { z[k] ~ Bernoulli(0.4); observed y[k] ~ Normal(z[k], 1) }
        data "t.csv"
    """)
    cards = explorer.diagram(Asked(view="unrolled"))["cards"]
    assert set(cards) == {"c", "odd name", "count", "z[0]", "z[1]"}
    model = plates.load("m.plate")
    before = explorer.marginals(Asked(view="unrolled"))["contents"]
    for node, card in cards.items():
        for value, probability in zip(card["values"], before[node], strict=True):
            assert model.query(f"P({card['subject']} = {value})") == pytest.approx(probability)
            after = explorer.marginals(Asked(given=[f"{card['subject']} = {value}"], view="unrolled"))
            assert after["contents"].get(node, [1, 1, 1])[card["values"].index(value)] == 1


def test_a_model_that_is_only_for_drawing_has_no_cards(folder):
    reply = explorer_of(Path("vae.plate").read_text()).diagram(Asked())
    assert reply["svg"].startswith("<svg") and not reply["cards"]


def test_counts_slide_by_whole_numbers(folder):
    explorer = explorer_of(
        "const n = 5; const K = 2; const a = 2; plate k in K { x[k] ~ Binomial(n, 1 / a) }"
    )
    constants = explorer.model(Asked())["constants"]
    assert {item["name"]: item["whole"] for item in constants} == {"n": True, "K": True, "a": False}


@pytest.mark.parametrize(
    ("data", "place"),
    [
        ("data x = [1, 0,  # two, then\n  1, o]", "m.plate:3: x[3]"),
        ("data x = [[1], [0, 1]]", "m.plate:2: x"),
        ('\ndata "gone.csv"', "m.plate:3: cannot read"),
        ('data "t.csv"', "t.csv, row 3, column x"),
    ],
)
def test_a_fault_in_the_data_has_its_line(folder, data, place):
    Path("t.csv").write_text("x\n1\nbanana\n")
    with pytest.raises(plates.PlatesError) as raised:
        explorer_of("plate n in N { observed x[n] ~ Bernoulli(0.5) }\n" + data).model(Asked())
    assert place in str(raised.value)


def test_the_report_is_one_inert_file(cli):
    Path("m.plate").write_text(HOSTILE + "\nquery P(c)")
    cli("run", "m.plate", "--report", "m.html")
    found = tags(Path("m.html").read_text(encoding="utf-8"))
    assert {"svg", "table", "math"} <= set(found) and not {"script", "iframe"} & set(found)
